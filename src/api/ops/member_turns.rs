//! How an external member takes a job, and says what it has done with it.

use std::time::Duration;

use tonic::Status;

use super::{
    Ops, accept,
    members::{holder, of_job},
};
use crate::{
    api::{
        error::{Result, invalid},
        link::{prompt::Prompt, result},
        view,
    },
    auth::{Caller, Need},
    engine::{Brief, Command, MemberReport, Progress, Queue, Refusal, Reported},
    proto::{
        gibson::{
            bank::v1::MemberState,
            harness::v1 as proto,
            job::v1::{DeliverableKind, Job, JobState},
        },
        muster::{self, work_result::Outcome},
        typed,
    },
    store::{Attachments, Bank, Catalog, Holding},
    types::{JobId, MemberId, RunId, Tenant, limits::DESCRIPTION_BYTES},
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
        let lanes = [Queue::Member(member), Queue::Bank(bank.id)].map(|queue| (caller.tenant.clone(), queue));
        // Most pulls find nothing, and this is all that they cost.
        let have_work = self.store.have_work(lanes.each_ref()).await?;
        if have_work == [false; 2] {
            return Ok(None);
        }
        let said = self.store.profile(holder(member).worker).await?.and_then(|profile| profile.state.try_into().ok());
        let cap = bank.jobs_per_member as usize;
        if matches!(said, Some(MemberState::Draining | MemberState::NeedsSignIn))
            || self.has_open_jobs(&caller.tenant, member, cap).await?
        {
            return Ok(None);
        }
        let mut brief = None;
        for (lane, has_work) in lanes.iter().zip(have_work) {
            if has_work && brief.is_none() {
                brief = self.store.claim(lane, holder(member), None, Duration::ZERO).await?;
            }
        }
        let Some(brief) = brief else { return Ok(None) };
        self.store.remember_job(&brief);
        let taken = async {
            // Another call of the member's, on any replica, may have taken the same slot.
            if self.has_open_jobs(&caller.tenant, member, cap + 1).await? {
                return Ok(None);
            }
            self.dispatch(&brief, self.as_pulled(&brief, &caller.catalog)).await
        };
        let taken = taken.await;
        if !matches!(taken, Ok(Some(_))) {
            let job = brief.job.as_ref().expect("a turn has a job").id;
            self.store.let_go(member, Holding { job, run: brief.id.run, begun: brief.id.lease }).await.ok();
            self.give_back(&brief).await?;
        }
        Ok(taken?.map(|job| (brief, job)))
    }

    /// Runs are read only if the quick count leaves it open.
    async fn has_open_jobs(&self, tenant: &Tenant, member: MemberId, count: usize) -> Result<bool> {
        Ok(self.store.count_open_holdings(tenant, member).await? >= count && self.open_jobs_of(member).await? >= count)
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
            (self.store.read_run(brief.id.run).await?.ok_or_else(gone)?, brief.job.as_ref().ok_or_else(gone)?.id);
        let (definition, (_, planned, state)) =
            (self.store.shared_definition(&run.origin.plan).await?, run.job(id).ok_or_else(gone)?);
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

    pub async fn report_job_state(
        &self,
        caller: &Caller,
        request: proto::ReportJobStateRequest,
    ) -> Result<proto::ReportJobStateResponse> {
        accept(caller, Need::BaseGrant, &request)?;
        let about = self.reported_on(caller, &request.job_id).await?;
        let (state, mask) = (request.state(), self.mask(&caller.tenant).await?);
        let session = Some(mask.text(short("claude_session_id", request.claude_session_id)?));
        let (progress, attachments) = match state {
            JobState::Waiting => {
                let turn = muster::TurnResult { reply: request.reply, error: request.error, ..Default::default() };
                let (outcome, attachments) =
                    result::read(&self.store, about.2, &mask, Some(Outcome::Turn(turn))).await?;
                (Some(Progress::Waiting(Box::new(outcome))), attachments)
            }
            _ => ((state == JobState::Working).then_some(Progress::Working), Attachments::default()),
        };
        let report = MemberReport::State { session: session.filter(|session| !session.is_empty()), progress };
        self.pass_on(caller, about, report, attachments).await?;
        Ok(proto::ReportJobStateResponse::default())
    }

    /// Whether the job is this member's is for its run to say.
    async fn reported_on(&self, caller: &Caller, id: &str) -> Result<(MemberId, JobId, RunId)> {
        let (member, _) = self.hear_member(caller).await?;
        let unknown = || of_job(id, Refusal::NoSuchJob.into());
        let job = id.parse().map_err(|_| unknown())?;
        Ok((member, job, self.store.run_of_job(&caller.tenant, job).await?.ok_or_else(unknown)?))
    }

    async fn pass_on(
        &self,
        caller: &Caller,
        (member, job, run): (MemberId, JobId, RunId),
        report: MemberReport,
        attachments: Attachments,
    ) -> Result<()> {
        let told = self.store.tell(&caller.tenant, run, None, Command::Member(job, member, report), attachments);
        told.await.map_err(|error| of_job(&job.to_string(), error))
    }

    pub async fn report_deliverable(
        &self,
        caller: &Caller,
        request: proto::ReportDeliverableRequest,
    ) -> Result<proto::ReportDeliverableResponse> {
        accept(caller, Need::BaseGrant, &request)?;
        let about = self.reported_on(caller, &request.job_id).await?;
        let (deliverable, mask) = (request.deliverable.unwrap_or_default(), self.mask(&caller.tenant).await?);
        let merge_request = match deliverable.kind() {
            DeliverableKind::MergeRequest => true,
            DeliverableKind::PushBranch => false,
            DeliverableKind::None => {
                return self.job_of_member(caller, &request.job_id).await.map(|_| Default::default());
            }
            DeliverableKind::Unspecified => {
                return Err(invalid("deliverable.kind", "use PUSH_BRANCH or MERGE_REQUEST"));
            }
        };
        let field = |name: &str, value| short(&format!("deliverable.{name}"), value).map(|value| mask.text(value));
        let reported = Reported {
            merge_request,
            reference: field("ref", deliverable.r#ref)?,
            url: field("url", deliverable.url)?,
            repository: field("repository", deliverable.repository)?,
            commit: field("commit", deliverable.commit)?,
        };
        self.pass_on(caller, about, MemberReport::Delivered(reported), Attachments::default()).await?;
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
