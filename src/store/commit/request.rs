//! The ways into the commit loop.

use std::sync::Arc;

use tokio::{sync::oneshot, time::Instant};

use super::{Capacity, Notice, Notices, dispatch::Update};
use crate::{
    engine::{Command, CommandId, Holder, Origin, Outcome, Run},
    plan::Plan,
    store::{Attachments, Error, Result, Store},
    types::{RunId, Tenant, WorkId, WorkerId},
};

pub enum Message {
    Request(Box<Request>),
    Dispatch(Update),
}

pub struct Request {
    pub run: RunId,
    /// Another tenant's run does not exist for this request. `None` for the server's own.
    pub tenant: Option<Tenant>,
    pub id: Option<CommandId>,
    pub action: Action,
    pub attachments: Attachments,
    pub received: Instant,
    /// It was in a batch that failed, and may have been stored all the same.
    pub tried: bool,
    reply: Reply,
}

pub enum Action {
    Start(Arc<Origin>, Arc<Plan>),
    Decide(Command),
}

enum Reply {
    Caller(oneshot::Sender<Result<Arc<Run>>>),
    Worker(Notices, WorkId),
    Nobody,
}

impl Request {
    fn new(run: RunId, tenant: Option<Tenant>, id: Option<CommandId>, action: Action) -> Self {
        let attachments = Attachments::default();
        Self { run, tenant, id, action, attachments, received: Instant::now(), tried: false, reply: Reply::Nobody }
    }

    pub fn internal(run: RunId, command: Command) -> Self {
        Self::new(run, None, None, Action::Decide(command))
    }

    /// A sender that has gone away is not an error.
    pub fn answer(self, answer: Result<Arc<Run>>) {
        match (self.reply, answer) {
            (Reply::Caller(caller), answer) => drop(caller.send(answer)),
            (Reply::Worker(notices, _), Err(error @ Error::Unavailable(_))) => {
                drop(notices.send(Notice::Failed(error)))
            }
            (Reply::Worker(notices, work), answer) => {
                drop(notices.send(Notice::Ack { work, accepted: answer.is_ok() }))
            }
            (Reply::Nobody, _) => {}
        }
    }
}

impl Store {
    /// Starts a run. If that very run was started before, it is returned as it now stands.
    pub async fn start_run(&self, id: RunId, origin: Origin, plan: Arc<Plan>) -> Result<Arc<Run>> {
        self.ask(Request::new(id, Some(origin.tenant.clone()), None, Action::Start(Arc::new(origin), plan))).await
    }

    /// Commits a caller's command, and returns the run after it.
    pub async fn command(&self, tenant: &Tenant, run: RunId, command: Command) -> Result<Arc<Run>> {
        let id = CommandId::of_request(uuid::Uuid::now_v7().as_u64_pair().1);
        self.ask(Request::new(run, Some(tenant.clone()), Some(id), Action::Decide(command))).await
    }

    /// Commits the server's own commands. One that is refused has been overtaken, which is no error.
    pub(in crate::store) async fn command_all(
        &self,
        commands: impl IntoIterator<Item = (RunId, Command)>,
    ) -> Result<()> {
        let asked =
            commands.into_iter().map(async |(run, command)| self.ask(Request::internal(run, command)).await.err());
        let errors = futures_util::future::join_all(asked).await;
        errors.into_iter().flatten().find(|error| !matches!(error, Error::Refused(_))).map_or(Ok(()), Err)
    }

    /// Hands in a worker's result. The acknowledgement comes through `notices`.
    pub async fn finish(
        &self,
        tenant: &Tenant,
        worker: WorkerId,
        work: WorkId,
        (outcome, attachments): (Outcome, Attachments),
        notices: &Notices,
    ) -> Result<()> {
        let action = Action::Decide(Command::Finish { lease: work.lease, worker, outcome });
        let request = Request::new(work.run, Some(tenant.clone()), Some(CommandId::of_result(work.lease)), action);
        let reply = Reply::Worker(notices.clone(), work);
        self.send(Message::Request(Box::new(Request { attachments, reply, ..request }))).await
    }

    /// Makes `notices` the worker's link, in place of any other, with no capacity yet. Once this returns, nothing
    /// more is leased through an older link of this replica.
    pub async fn attach(
        &self,
        tenant: Tenant,
        worker: WorkerId,
        held: Vec<(WorkId, Holder)>,
        notices: Notices,
    ) -> Result<()> {
        let (done, attached) = oneshot::channel();
        self.send(Message::Dispatch(Update::Attach { tenant, worker, held, notices, done })).await?;
        attached.await.map_err(|_| Error::stopping())
    }

    pub async fn offer(&self, worker: WorkerId, notices: Notices, capacity: Capacity) -> Result<()> {
        self.send(Message::Dispatch(Update::Offer { worker, notices, capacity })).await
    }

    pub async fn detach(&self, worker: WorkerId, notices: Notices) -> Result<()> {
        self.send(Message::Dispatch(Update::Detach { worker, notices })).await
    }

    pub(in crate::store) async fn report_backlog(&self, found: Vec<super::Backlog>) -> Result<()> {
        self.send(Message::Dispatch(Update::Found(found))).await
    }

    async fn ask(&self, request: Request) -> Result<Arc<Run>> {
        let (caller, answer) = oneshot::channel();
        self.send(Message::Request(Box::new(Request { reply: Reply::Caller(caller), ..request }))).await?;
        answer.await.map_err(|_| Error::stopping())?
    }

    async fn send(&self, message: Message) -> Result<()> {
        self.inbox.send(message).await.map_err(|_| Error::stopping())
    }
}
