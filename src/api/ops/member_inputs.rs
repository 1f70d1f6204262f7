//! An external member's stream of inputs. Each is a lease, so one that a stream failed to deliver is there for the next.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, codegen::BoxStream};
use uuid::Uuid;

use super::{Ops, accept, members::holder, sign_in::Channel};
use crate::{
    api::{error::Result, link::prompt::Prompt, view},
    auth::{Actor, Caller, Grant, Need},
    engine::{self, Brief, Job, Outcome, Queue, Receipt, Step},
    plan::{JobSpec, NodeKind},
    proto::{
        gibson::{
            bank::v1::StreamSignInResponse,
            harness::v1::{SubscribeInputRequest, SubscribeInputResponse},
            job::v1::{Input, InputKind},
        },
        muster::{SignInNews, sign_in_order::Kind, sign_in_relay::Message},
    },
    store::Turns,
    types::{MemberId, WorkId},
};

const WRAP_UP_TIME: Duration = Duration::from_mins(30);
/// How long a new stream waits for the server to notice that the last one has ended.
const HANDOVER: Duration = Duration::from_secs(1);

struct Relay {
    ops: Ops,
    caller: Caller,
    member: MemberId,
    id: Uuid,
    outbox: mpsc::Sender<Result<SubscribeInputResponse>>,
}

impl Ops {
    pub async fn subscribe_input(
        &self,
        caller: &Caller,
        request: SubscribeInputRequest,
    ) -> Result<BoxStream<SubscribeInputResponse>> {
        accept(caller, Need::BaseGrant, &request)?;
        let ((member, _), (outbox, inputs)) = (self.hear_member(caller).await?, mpsc::channel(1));
        let relay = Relay { ops: self.clone(), caller: caller.clone(), member, id: Uuid::now_v7(), outbox };
        let asked = Instant::now();
        while let Err(status) = relay.stay_the_only_one().await {
            if asked.elapsed() > HANDOVER {
                return Err(status);
            }
            sleep(HANDOVER / 20).await;
        }
        let interruption = self.interruption(caller);
        let orders = Channel::open(self, &caller.tenant, holder(member).worker);
        self.tasks.spawn(Turns::passed_to(async move {
            let failure = tokio::select! {
                Err(status) = relay.run() => Some(status),
                Err(status) = relay.keep() => Some(status),
                Err(status) = relay.sign_in(orders) => Some(status),
                _ = interruption => None,
                () = relay.outbox.closed() => None,
            };
            relay.ops.store.end_stream(member, relay.id).await.ok();
            if let Some(status) = failure {
                relay.outbox.try_send(Err(status)).ok();
            }
        }));
        Ok(self.interruptible(caller, ReceiverStream::new(inputs)))
    }
}

impl Relay {
    async fn stay_the_only_one(&self) -> Result<()> {
        let kept = self.ops.store.keep_stream(self.member, self.id, self.ops.slice() * 3).await?;
        kept.then_some(()).ok_or_else(|| Status::already_exists("this member already has a stream of inputs"))
    }

    async fn keep(&self) -> Result<Infallible> {
        loop {
            sleep(self.ops.slice()).await;
            self.stay_the_only_one().await?;
        }
    }

    async fn run(&self) -> Result<Infallible> {
        let (store, caller, holder) = (&self.ops.store, &self.caller, holder(self.member));
        let (lane, mut seen) = ((caller.tenant.clone(), Queue::Seated(self.member)), HashSet::<WorkId>::new());
        loop {
            let mut leases = Vec::from_iter(store.leases_of(holder.worker).await?);
            leases.sort_by_key(|&(work, since)| (since, work));
            seen.retain(|work| leases.iter().any(|(live, _)| live == work));
            for (work, _) in leases {
                if seen.insert(work) {
                    self.send_again(work).await?;
                }
            }
            // An open stream is no sign of life, and must not keep work from the members that are alive.
            if !store.knows_instance(&caller.tenant, &caller.principal, holder.worker).await? {
                sleep(self.ops.slice()).await;
                continue;
            }
            let until = Instant::now() + self.ops.slice();
            while let Some(wait) = until.checked_duration_since(Instant::now())
                && let Some(brief) = store.claim(&lane, holder, Some(WRAP_UP_TIME), wait).await?
            {
                seen.insert(brief.id);
                self.send(&brief).await?;
            }
        }
    }

    /// A sign-in's inputs are no leases, and are stored nowhere. The protocol has no way back for the address.
    async fn sign_in(&self, mut channel: Channel) -> Result<Infallible> {
        loop {
            let order = channel.order().await;
            let mut answer =
                SignInNews { bank_id: order.bank_id.clone(), order_id: order.id.clone(), ..Default::default() };
            let said = match order.kind() {
                Kind::Start => Some((InputKind::Turn, "start".to_owned())),
                Kind::Code => Some((InputKind::Answer, order.code)),
                Kind::Follow | Kind::Forget | Kind::Unspecified => None,
            };
            if let Some((kind, message)) = said {
                let (job_id, sent_at) = ("sign-in".to_owned(), Some(self.ops.store.now().into()));
                let input = Input { id: order.id, job_id, kind: kind.into(), message, sent_at, ..Input::default() };
                self.outbox.send(Ok(SubscribeInputResponse { input: Some(input) })).await.ok();
            } else {
                let code_prompt = "Open the address in the member's own output, and paste the code".to_owned();
                answer.step = Some(StreamSignInResponse { code_prompt, ..Default::default() });
            }
            channel.send(Message::News(answer)).await?;
        }
    }

    /// Unless the member has acknowledged it, or got it by pulling.
    async fn send_again(&self, work: WorkId) -> Result<()> {
        let store = &self.ops.store;
        let run = store.read_run(work.run).await?;
        match run.and_then(|run| run.brief(run.node_of_lease(work.lease)?, store.now())) {
            Some(brief) if job_of(&brief).receipt == Some(Receipt::Sent) => self.send(&brief).await,
            _ => Ok(()),
        }
    }

    async fn send(&self, brief: &Brief) -> Result<()> {
        let Some(input) = self.ops.dispatch(brief, self.input(brief)).await? else { return Ok(()) };
        self.outbox.send(Ok(SubscribeInputResponse { input: Some(input) })).await.ok();
        if brief.step == Step::Deliver && job_of(brief).has_reported(spec_of(brief)) {
            let nothing = Outcome::Delivery { deliverables: Vec::new(), log: "".into() };
            self.ops.answer_for_holder(brief, nothing).await?;
        }
        Ok(())
    }

    async fn input(&self, brief: &Brief) -> Result<Input> {
        let (job, origin) = (job_of(brief), &brief.origin);
        let of_the_node = |name: &str, kind: InputKind| {
            let input = view::node_input(origin, job.id, name, job.closed_at.unwrap_or(job.last_input_at));
            (Input { kind: kind.into(), ..input }, Actor::starter_of(origin))
        };
        let (input, sender) = match &job.prompt {
            _ if brief.step == Step::Deliver => of_the_node("wrap-up", InputKind::WrapUp),
            engine::Prompt::Goal => of_the_node("goal", InputKind::Turn),
            engine::Prompt::Report | engine::Prompt::Rework(_) => {
                of_the_node(&format!("report/{}", job.passes.len()), InputKind::Turn)
            }
            engine::Prompt::Input(sent) => (view::input(job.id, sent, job.last_input_at), Actor::sender_of(sent)),
        };
        let message = match brief.step {
            Step::Deliver => "The job is closed as accomplished. Deliver the work as it stands.".to_owned(),
            _ => Prompt::read(&self.ops.store, brief).await?.message(spec_of(brief), job).await?,
        };
        let grant = Grant::turn(&origin.tenant, self.member, brief.id, job.id, sender);
        Ok(Input { message, grant: self.ops.sign(brief, grant).await?, ..input })
    }
}

fn job_of(brief: &Brief) -> &Job {
    brief.job.as_ref().expect("a member's work belongs to a job")
}

fn spec_of(brief: &Brief) -> &JobSpec {
    let NodeKind::Job(spec) = &brief.plan.nodes[brief.node].kind else { unreachable!("a job has a job node") };
    spec
}
