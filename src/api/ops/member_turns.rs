//! How an external member takes a job, and says what it has done with it.

use std::time::Duration;

use tonic::Status;

use super::{Ops, accept, members::holder};
use crate::{
    api::{
        error::{Result, invalid},
        link::{prompt::Prompt, result},
        view,
    },
    auth::{Caller, Need},
    engine::{Brief, Command, JobCommand, Queue, Refusal, Reported, Step},
    proto::{
        gibson::{
            bank::v1::MemberState,
            harness::v1 as proto,
            job::v1::{DeliverableKind, Job, JobState},
        },
        muster::{self, work_result::Outcome},
        typed,
    },
    store::{self, Bank, Catalog, Holding},
    types::{MemberId, WorkId, limits::DESCRIPTION_BYTES},
};

impl Ops {
    pub async fn pull_job(&self, caller: &Caller, request: proto::PullJobRequest) -> Result<proto::PullJobResponse> {
        accept(caller, Need::BaseGrant, &request)?;
        let (member, bank) = self.hear_member(caller).await?;
        let (ops, caller) = (self.clone(), caller.clone());
        let job = self.hand_over(async move { ops.pull(&caller, member, &bank).await }).await?;
        Ok(proto::PullJobResponse { job, error: None })
    }

    async fn pull(&self, caller: &Caller, member: MemberId, bank: &Bank) -> Result<Option<(Brief, Job)>> {
        let said = self.store.profile(holder(member).worker).await?.and_then(|profile| profile.state.try_into().ok());
        if matches!(said, Some(MemberState::Draining | MemberState::NeedsSignIn)) {
            return Ok(None);
        }
        let cap = bank.jobs_per_member as usize;
        for queue in [Queue::Member(member), Queue::Bank(bank.id)] {
            if self.open_jobs_of(member).await? >= cap {
                break;
            }
            let queues = [queue];
            let claim = self.store.claim(&caller.tenant, &queues, holder(member), None, Duration::ZERO);
            let Some(brief) = claim.await? else { continue };
            let job = brief.job.as_ref().expect("a turn has a job").id;
            let holding = Holding { job, run: brief.id.run, begun: brief.id.lease };
            let taken = async {
                self.store.hold(member, holding).await?;
                // Another call of the member's, on any replica, may have taken the same slot.
                if self.open_jobs_of(member).await? > cap {
                    return Ok(None);
                }
                self.dispatch(&brief, self.as_pulled(&brief, &caller.catalog)).await
            };
            let taken = taken.await;
            if !matches!(taken, Ok(Some(_))) {
                self.store.let_go(member, holding).await.ok();
                self.give_back(&brief).await?;
            }
            return Ok(taken?.map(|job| (brief, job)));
        }
        Ok(None)
    }

    /// A job takes up a slot for as long as it is open, because the member keeps its checkout.
    pub(super) async fn open_jobs_of(&self, member: MemberId) -> Result<usize> {
        let mut open = 0;
        for (holding, pulled) in self.pulled_by(member).await? {
            let (held, (_, job)) = (pulled.is_held_by(member), pulled.parts());
            open += usize::from(held && job.closing.is_none());
            // The others stay until a heartbeat has told of them.
            if !held && (job.is_accomplished() || job.seat.is_none()) {
                self.store.let_go(member, holding).await?;
            }
        }
        Ok(open)
    }

    /// The job, with all that its first turn on this member needs in its goal.
    async fn as_pulled(&self, brief: &Brief, catalog: &Catalog) -> Result<Job> {
        let gone = || Status::internal("the job is not in its run");
        let (run, id) =
            (self.store.load_run(brief.id.run).await?.ok_or_else(gone)?, brief.job.as_ref().ok_or_else(gone)?.id);
        let (definition, (_, planned, state)) =
            (self.store.definition(&run.origin.plan).await?, run.job(id).ok_or_else(gone)?);
        let mut job = view::job(&self.store, &run, id, &definition).await?.ok_or_else(gone)?;
        let spec = job.spec.get_or_insert_default();
        let prompt = Prompt::read(&self.store, brief).await?;
        spec.goal = prompt.message(planned, state).await?;
        if state.checkpoint.is_some() {
            spec.goal = format!("{}\n\n## Latest message\n\n{}", prompt.opening(planned)?, spec.goal);
        }
        // These say where a forge's token goes, so the job's opener has no say in them.
        spec.context.retain(|key, _| !key.starts_with("connector."));
        for (written, repository) in spec.repositories.iter_mut().zip(&planned.repositories) {
            written.name = repository.name.to_string();
            let Some(connector) = catalog.connectors.get(&*repository.connector) else {
                return Err(Status::not_found(format!("there is no connector `{}`", repository.connector)));
            };
            let values = [("base_url", Some(&connector.url)), ("credential", connector.secret.as_ref())];
            spec.context.extend(values.into_iter().filter_map(|(key, value)| {
                Some((format!("connector.{}.{key}", written.connector_ref), typed::of(value?.as_str().into())))
            }));
        }
        Ok(job)
    }

    /// A turn has begun once it is pulled or reported as WORKING, and WAITING ends only a turn that has. So a report
    /// that is sent twice cannot end the next turn.
    pub async fn report_job_state(
        &self,
        caller: &Caller,
        request: proto::ReportJobStateRequest,
    ) -> Result<proto::ReportJobStateResponse> {
        accept(caller, Need::BaseGrant, &request)?;
        let (member, _) = self.hear_member(caller).await?;
        let pulled = self.job_of_member(caller, &request.job_id).await?;
        let (job, run, node) = (pulled.parts().1, pulled.run.id, &pulled.run.nodes[pulled.node]);
        if let Some(closing) = job.closing.as_ref().filter(|_| !job.is_accomplished()) {
            return Err(store::Error::from(Refusal::JobClosed(closing.verdict)).into());
        }
        let (state, mask) = (request.state(), self.mask(&caller.tenant).await?);
        let tell = async |command| self.store.command(&caller.tenant, run, Command::Job(job.id, command)).await;
        if !request.claude_session_id.is_empty() && job.session.as_ref() != Some(&request.claude_session_id) {
            tell(JobCommand::Session(mask.text(short("claude_session_id", request.claude_session_id)?))).await?;
        }
        let Some((lease, _)) = node.lease().filter(|(_, by)| *by == holder(member)) else {
            return Ok(proto::ReportJobStateResponse::default());
        };
        let begun = self.store.holding(member, job.id).await?.is_some_and(|holding| holding.begun == lease);
        match (state, begun, node.work.as_ref().map(|work| work.step)) {
            (JobState::Working, false, _) => {
                self.store.hold(member, Holding { job: job.id, run, begun: lease }).await?
            }
            (JobState::Waiting, true, Some(Step::Deliver)) if request.error.is_empty() => {
                drop(tell(JobCommand::WrappedUp).await?)
            }
            (JobState::Waiting, true, step) => {
                let outcome = match step {
                    Some(Step::Deliver) => {
                        Outcome::Failure(muster::Failure { message: request.error, retryable: false })
                    }
                    _ => Outcome::Turn(muster::TurnResult {
                        reply: request.reply,
                        error: request.error,
                        ..Default::default()
                    }),
                };
                let result = result::read(&self.store, run, &mask, Some(outcome)).await?;
                self.store.answer(&caller.tenant, holder(member).worker, WorkId { run, lease }, result).await?;
            }
            _ => {}
        }
        Ok(proto::ReportJobStateResponse::default())
    }

    pub async fn report_deliverable(
        &self,
        caller: &Caller,
        request: proto::ReportDeliverableRequest,
    ) -> Result<proto::ReportDeliverableResponse> {
        accept(caller, Need::BaseGrant, &request)?;
        self.hear_member(caller).await?;
        let pulled = self.job_of_member(caller, &request.job_id).await?;
        let (deliverable, mask) = (request.deliverable.unwrap_or_default(), self.mask(&caller.tenant).await?);
        let merge_request = match deliverable.kind() {
            DeliverableKind::MergeRequest => true,
            DeliverableKind::PushBranch => false,
            DeliverableKind::None => return Ok(proto::ReportDeliverableResponse::default()),
            DeliverableKind::Unspecified => {
                return Err(invalid("deliverable.kind", "use PUSH_BRANCH or MERGE_REQUEST"));
            }
        };
        let field = |name: &str, value| short(&format!("deliverable.{name}"), value).map(|value| mask.text(value));
        let mut reported = Reported {
            merge_request,
            reference: field("ref", deliverable.r#ref)?,
            url: field("url", deliverable.url)?,
            repository: field("repository", deliverable.repository)?,
            commit: field("commit", deliverable.commit)?,
        };
        if let ("", [only]) = (reported.repository.as_str(), &pulled.parts().0.repositories[..]) {
            reported.repository = only.name.to_string();
        }
        self.store
            .command(&caller.tenant, pulled.run.id, Command::Job(pulled.id, JobCommand::Report(reported)))
            .await?;
        Ok(proto::ReportDeliverableResponse::default())
    }
}

fn short(field: &str, value: String) -> Result<String> {
    if value.len() > DESCRIPTION_BYTES || value.contains(char::is_control) {
        return Err(invalid(
            field,
            format!("use at most {} KiB, without control characters", DESCRIPTION_BYTES / 1024),
        ));
    }
    Ok(value)
}
