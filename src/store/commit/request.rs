//! The ways into the commit loop.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{Capacity, Notice, Notices, dispatch::Update};
use crate::{
    engine::{Command, CommandId, Holder, Origin, Outcome, Release, Run},
    plan::Plan,
    store::{Attachments, Error, Result, Store, Turns},
    types::{RunId, Tenant, Timestamp, WorkId, WorkerId},
};

pub enum Message {
    Request(Box<Request>),
    Dispatch(Update),
}

impl From<Request> for Message {
    fn from(request: Request) -> Self {
        Self::Request(Box::new(request))
    }
}

impl From<Update> for Message {
    fn from(update: Update) -> Self {
        Self::Dispatch(update)
    }
}

pub struct Request {
    pub run: RunId,
    /// Another tenant's run does not exist for this request. `None` for the server's own.
    pub tenant: Option<Tenant>,
    pub id: Option<CommandId>,
    pub action: Action,
    pub attachments: Attachments,
    /// When it was first in a batch that failed, and that may have been stored all the same.
    pub first_tried: Option<Timestamp>,
    reply: Reply,
    /// Its tenant's place in the loop's queue.
    turn: Option<OwnedSemaphorePermit>,
}

#[allow(clippy::large_enum_variant, reason = "nearly all are commands, and a request is boxed already")]
pub enum Action {
    Start(Arc<Origin>, Arc<Plan>),
    Decide(Command),
}

type Look = Box<dyn FnOnce(Result<&Arc<Run>>) + Send + Sync>;

enum Reply {
    /// Looks at the run within the loop.
    Look(Look),
    Worker(Notices, WorkId),
    Nobody,
}

impl Request {
    pub fn new(run: RunId, tenant: Option<Tenant>, id: Option<CommandId>, action: Action) -> Self {
        let attachments = Attachments::default();
        Self { run, tenant, id, action, attachments, first_tried: None, reply: Reply::Nobody, turn: None }
    }

    pub fn result(
        tenant: &Tenant,
        worker: WorkerId,
        work: WorkId,
        (outcome, attachments): (Outcome, Attachments),
    ) -> Self {
        let action = Action::Decide(Command::Finish { lease: work.lease, worker, outcome });
        Self {
            attachments,
            ..Self::new(work.run, Some(tenant.clone()), Some(CommandId::of_result(work.lease)), action)
        }
    }

    pub fn internal(run: RunId, command: Command) -> Self {
        Self::new(run, None, None, Action::Decide(command))
    }

    /// With the run as it is after the command.
    pub fn with_reply(self) -> (Self, oneshot::Receiver<Result<Arc<Run>>>) {
        self.with_look(Arc::clone)
    }

    fn with_look<T: Send + 'static>(
        self,
        look: impl FnOnce(&Arc<Run>) -> T + Send + Sync + 'static,
    ) -> (Self, oneshot::Receiver<Result<T>>) {
        let (caller, answer) = oneshot::channel();
        let reply = Reply::Look(Box::new(move |run| drop(caller.send(run.map(look)))));
        (Self { reply, ..self }, answer)
    }

    /// A caller's command. A repeat under the same `key` changes nothing, and succeeds as the first did.
    fn command(tenant: &Tenant, run: RunId, key: Option<&str>, command: Command) -> Self {
        let mut bits = uuid::Uuid::now_v7().as_u64_pair().1.to_le_bytes();
        if let Some(key) = key {
            blake3::Hasher::new().update(key.as_bytes()).finalize_xof().fill(&mut bits);
        }
        let id = CommandId::of_request(u64::from_le_bytes(bits));
        Self::new(run, Some(tenant.clone()), Some(id), Action::Decide(command))
    }

    pub fn acknowledged_through(self, notices: &Notices, work: WorkId) -> Self {
        Self { reply: Reply::Worker(notices.clone(), work), ..self }
    }

    pub fn is_expiry(&self) -> bool {
        matches!(self.action, Action::Decide(Command::Release { cause: Release::Lost, .. }))
    }

    pub fn answer(self, answer: Result<&Arc<Run>>) {
        match (self.reply, answer) {
            (Reply::Look(look), answer) => look(answer),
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
        self.start_run_with(id, origin, plan, Attachments::default()).await
    }

    pub async fn start_run_with(
        &self,
        id: RunId,
        origin: Origin,
        plan: Arc<Plan>,
        attachments: Attachments,
    ) -> Result<Arc<Run>> {
        let request = Request::new(id, Some(origin.tenant.clone()), None, Action::Start(Arc::new(origin), plan));
        self.ask(Request { attachments, ..request }).await
    }

    /// Commits a caller's command, and returns the run after it.
    pub async fn command(&self, tenant: &Tenant, run: RunId, command: Command) -> Result<Arc<Run>> {
        self.command_with(tenant, run, None, command, Attachments::default()).await
    }

    /// The same, returning only what `look` finds, which must be quick. While a caller holds a run the loop has to
    /// copy it for the next command, and that adds up in a large one.
    pub async fn command_and_look<T: Send + 'static>(
        &self,
        tenant: &Tenant,
        run: RunId,
        command: Command,
        look: impl FnOnce(&Arc<Run>) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        self.ask_and_look(Request::command(tenant, run, None, command), look).await
    }

    /// Like [`Self::command`]. A repeat under the same `key` changes nothing, and succeeds as the first did.
    pub async fn command_with(
        &self,
        tenant: &Tenant,
        run: RunId,
        key: Option<&str>,
        command: Command,
        attachments: Attachments,
    ) -> Result<Arc<Run>> {
        self.ask(Request { attachments, ..Request::command(tenant, run, key, command) }).await
    }

    /// The same, for a caller who has no use for the run, and so need not make the loop copy it.
    pub async fn tell(
        &self,
        tenant: &Tenant,
        run: RunId,
        key: Option<&str>,
        command: Command,
        attachments: Attachments,
    ) -> Result<()> {
        self.ask_and_look(Request { attachments, ..Request::command(tenant, run, key, command) }, |_| ()).await
    }

    /// Commits the result of a lease, for a holder that has no link.
    pub async fn answer(
        &self,
        tenant: &Tenant,
        worker: WorkerId,
        work: WorkId,
        result: (Outcome, Attachments),
    ) -> Result<()> {
        self.ask_and_look(Request::result(tenant, worker, work, result), |_| ()).await
    }

    /// Commits the server's own commands. One that is refused has been overtaken, which is no error.
    pub(in crate::store) async fn command_all(
        &self,
        commands: impl IntoIterator<Item = (RunId, Command)>,
    ) -> Result<()> {
        let asked = commands
            .into_iter()
            .map(async |(run, command)| self.ask_and_look(Request::internal(run, command), |_| ()).await.err());
        let errors = futures_util::future::join_all(asked).await;
        for error in errors.into_iter().flatten() {
            match error {
                Error::Refused(_) => {}
                // One such run must not hold up all the others.
                Error::Unreadable(_) => tracing::error!(%error, "a run cannot go on"),
                error => return Err(error),
            }
        }
        Ok(())
    }

    /// Hands in a worker's result. The acknowledgement comes through `notices`.
    pub async fn finish(
        &self,
        tenant: &Tenant,
        worker: WorkerId,
        work: WorkId,
        result: (Outcome, Attachments),
        notices: &Notices,
    ) -> Result<()> {
        self.send(Request::result(tenant, worker, work, result).acknowledged_through(notices, work)).await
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
        self.send(Update::Attach { tenant, worker, held, notices, done }).await?;
        attached.await.map_err(|_| Error::stopping())
    }

    pub async fn offer(&self, worker: WorkerId, notices: Notices, capacity: Capacity) -> Result<()> {
        self.send(Update::Offer { worker, notices, capacity }).await
    }

    pub async fn detach(&self, worker: WorkerId, notices: Notices) -> Result<()> {
        self.send(Update::Detach { worker, notices }).await
    }

    pub(in crate::store) async fn report_backlog(&self, found: Vec<super::Backlog>) -> Result<()> {
        self.send(Update::Found(found)).await
    }

    async fn ask(&self, request: Request) -> Result<Arc<Run>> {
        self.ask_and_look(request, Arc::clone).await
    }

    async fn ask_and_look<T: Send + 'static>(
        &self,
        request: Request,
        look: impl FnOnce(&Arc<Run>) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        let (request, answer) = request.with_look(look);
        self.send(request).await?;
        answer.await.map_err(|_| Error::stopping())?
    }

    pub(in crate::store) async fn send(&self, message: impl Into<Message>) -> Result<()> {
        let mut message = message.into();
        if let Message::Request(request) = &mut message {
            request.turn = Turns::for_command(request.attachments.bytes()).await;
        }
        self.inbox.send(message).await.map_err(|_| Error::stopping())
    }
}
