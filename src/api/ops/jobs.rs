//! Reading jobs, sending them input, and closing them.

use std::{future::ready, pin::pin, sync::Arc};

use futures_util::{StreamExt, TryStreamExt};
use tonic::{Status, codegen::BoxStream};
use uuid::Uuid;

use super::{
    Ops, accept,
    opening::{key_reused, keyed_id},
    page, page_size,
};
use crate::{
    api::{
        error::{Result, invalid, parse_optional},
        headers::Headers,
        view,
    },
    auth::{Caller, JobRef, Need, permit},
    engine::{Command, Event, Input, InputKind, JobCommand, NodeEvent, Note, Output, Run, Verdict, Waiter},
    proto::gibson::{
        harness::v1 as harness,
        job::v1::{self as proto, JobState, JobVerdict},
    },
    store::{Attachments, JobFilter},
    types::{CommitId, JobId, Role, RunId, Score, Timestamp, limits, text},
};

/// How many pages of candidates one call looks through, for filters that only a job's own events can answer.
const MAX_SCANS: usize = 20;

fn no_such_job(id: &str) -> Status {
    Status::not_found(format!("there is no job `{}`", text::line(id, 80)))
}

pub(super) fn too_long() -> String {
    format!("is larger than the limit of {} MiB", limits::OUTPUT_BYTES / limits::MIB)
}

/// The check of a stream that shows the job. One whose bank is deleted is about to close, and its readers are told so.
pub(super) fn still_reads(run: Arc<Run>, job: JobId) -> impl Fn(&Caller) -> Result<()> {
    move |caller| match JobRef::of(&run, job, &caller.catalog) {
        JobRef { bank: None, .. } => Ok(()),
        job => permit(caller, Need::ReadJob(job)),
    }
}

/// An input that is still to be sent.
pub(super) struct Message {
    pub text: String,
    pub kind: InputKind,
    pub waiters: Vec<Waiter>,
}

impl Message {
    fn new(text: String, kind: i32) -> Self {
        let kind = if kind == proto::InputKind::Answer as i32 { InputKind::Answer } else { InputKind::Turn };
        Self { text, kind, waiters: Vec::new() }
    }
}

impl Ops {
    /// A job that the caller may read, and its run.
    pub(super) async fn job_of(&self, caller: &Caller, id: &str) -> Result<(JobId, Arc<Run>)> {
        let job = id.parse().map_err(|_| no_such_job(id))?;
        let run = self.store.run_of_job(&caller.tenant, job).await?.ok_or_else(|| no_such_job(id))?;
        let run = self.run_of(caller, run).await?;
        let catalog = self.store.recent_catalog(&caller.tenant, run.origin.revision).await?;
        permit(caller, Need::ReadJob(JobRef::of(&run, job, &catalog))).map_err(|_| no_such_job(id))?;
        Ok((job, run))
    }

    pub async fn get_job(&self, caller: &Caller, request: proto::GetJobRequest) -> Result<proto::GetJobResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let (job, run) = self.job_of(caller, &request.job_id).await?;
        Ok(proto::GetJobResponse { job: self.show_job(&run, job).await? })
    }

    pub(super) async fn show_job(&self, run: &Run, job: JobId) -> Result<Option<proto::Job>> {
        view::job(&self.store, run, job, &*self.store.shared_definition(&run.origin.plan).await?).await
    }

    pub async fn list_jobs(&self, caller: &Caller, request: proto::ListJobsRequest) -> Result<proto::ListJobsResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let size = page_size(request.page_size);
        let state = Some(request.state()).filter(|state| *state != JobState::Unspecified);
        let catalog = self.store.catalog(&caller.tenant).await?;
        let mut filter = JobFilter {
            bank: match catalog.bank(&request.bank_id) {
                Some(bank) => Some(bank.id),
                None => parse_optional("bank_id", &request.bank_id)?,
            },
            open: state.map(|state| state != JobState::Closed),
            before: parse_optional("page_token", &request.page_token)?,
        };
        let wanted = |job: &proto::Job| {
            state.is_none_or(|state| job.state() == state)
                && (request.member_id.is_empty() || job.member_id == request.member_id)
        };

        let mut jobs = Vec::new();

        for _ in 0..MAX_SCANS {
            let candidates = self.store.list_jobs(&caller.tenant, filter.clone(), size as u64 + 1).await?;
            let runs = self.store.read_runs(candidates.iter().map(|(_, run)| *run).collect()).await?;
            for (job, run) in &candidates {
                let Some(Ok(run)) = runs.get(run) else { continue };
                if permit(caller, Need::ReadJob(JobRef::of(run, *job, &catalog))).is_ok() {
                    jobs.extend(self.show_job(run, *job).await?.filter(wanted));
                }
            }
            if jobs.len() > size || candidates.len() <= size {
                let (jobs, next_page_token) = page(jobs, size, |job| job.id.clone());
                return Ok(proto::ListJobsResponse { jobs, next_page_token });
            }
            filter.before = candidates.last().map(|(job, _)| *job);
        }
        Ok(proto::ListJobsResponse {
            jobs,
            next_page_token: filter.before.map(|job| job.to_string()).unwrap_or_default(),
        })
    }

    pub async fn stream_job_events(
        &self,
        caller: &Caller,
        request: proto::StreamJobEventsRequest,
    ) -> Result<BoxStream<proto::StreamJobEventsResponse>> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let (job, run) = self.job_of(caller, &request.job_id).await?;
        let (store, run_id) = (self.store.clone(), run.id);
        let mut history = view::JobHistory::new(&run, job, request.since_seq);
        // The run may outlast the job, so `None` marks the end.
        let show = move |run: &Run, event: &Event, at, shown: &mut Vec<_>| {
            shown.extend(history.read(run, event, at).into_iter().map(Some));
            shown.extend(history.is_over().then_some(None));
        };
        let entries = self.follow_with(caller, run_id, Box::new(show)).await?;
        let entries = entries.map(Result::transpose).take_while(|entry| ready(entry.is_some())).filter_map(ready);
        let events = entries.and_then(move |entry| {
            let store = store.clone();
            async move { Ok(proto::StreamJobEventsResponse { event: Some(entry.complete(&store, run_id).await?) }) }
        });
        Ok(self.interruptible_unless(caller, still_reads(run, job), events))
    }

    /// Its attempts, verdict and deliverables, as in its node's output.
    pub async fn job_json(&self, caller: &Caller, id: &str) -> Result<String> {
        permit(caller, Need::Role(Role::Member))?;
        let (job, run) = self.job_of(caller, id).await?;
        let job = run.job(job).map(|(.., job)| Output::Job(Arc::new(job.clone())));
        view::output_json(&self.store, run.id, &job.ok_or_else(|| no_such_job(id))?).await
    }

    pub async fn send_input(
        &self,
        caller: &Caller,
        request: proto::SendInputRequest,
        headers: Headers,
    ) -> Result<proto::SendInputResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let (message, key) = (Message::new(request.message, request.kind), headers.key(&request.idempotency_key));
        Ok(proto::SendInputResponse { input: Some(self.send(caller, &request.job_id, message, key).await?.1) })
    }

    pub async fn send_input_by_callback(
        &self,
        caller: &Caller,
        request: harness::SendInputRequest,
        headers: Headers,
    ) -> Result<harness::SendInputResponse> {
        accept(caller, Need::Component, &request)?;
        let (message, key) = (Message::new(request.message, request.kind), headers.key(&request.idempotency_key));
        let (_, input) = self.send(caller, &request.job_id, message, key).await?;
        Ok(harness::SendInputResponse { input: Some(input), error: None })
    }

    /// Returns the run after it, and the input as it was first queued.
    pub(super) async fn send(
        &self,
        caller: &Caller,
        job_id: &str,
        Message { text, kind, waiters }: Message,
        key: Option<&str>,
    ) -> Result<(Arc<Run>, proto::Input)> {
        let (job, run) = self.job_of(caller, job_id).await?;
        let catalog = self.store.recent_catalog(&caller.tenant, run.origin.revision).await?;
        permit(caller, Need::SendToJob(JobRef::of(&run, job, &catalog)))?;
        if text.len() > limits::OUTPUT_BYTES {
            return Err(invalid("message", too_long()));
        }
        let id = key.map_or_else(Uuid::now_v7, |key| keyed_id(caller, &format!("send {job}"), key));
        let text = self.mask(&caller.tenant).await?.text(text);
        let (actor, mut attachments) = (caller.pass_on()?, Attachments::default());
        let stored = attachments.text(text.clone());
        let input = Input {
            id,
            kind,
            text: stored,
            sender: actor.principal,
            role: actor.role,
            hops: actor.hops,
            revision: actor.revision,
            waiters,
        };
        let command = Command::Job(job, JobCommand::Send(input.clone()));
        let run_id = run.id;
        // Or the next reader would have to copy it.
        drop(run);
        let run = self.store.command_with(&caller.tenant, run_id, Some(&id.to_string()), command, attachments).await?;

        let mut sent_at = run.job(job).map_or_else(|| self.store.now(), |(.., job)| job.last_input_at);
        if key.is_some() {
            let is_input = move |_: &Run, event: &Event, at| match event {
                Event::Node(_, NodeEvent::Note(Note::Input(input))) if input.id == id => Some((input.clone(), at)),
                _ => None,
            };
            let (first, at) = self.first_of(caller, run.id, is_input).await?;
            if first.kind != kind || *self.store.read_text(run.id, &first.text).await? != *text {
                return Err(key_reused());
            }
            sent_at = at;
        }
        Ok((run, proto::Input { message: text, ..view::input(job, &input, sent_at) }))
    }

    /// What `pick` makes of the first of the run's events that it wants, past or still to come.
    pub(super) async fn first_of<T: Send + 'static>(
        &self,
        caller: &Caller,
        run: RunId,
        pick: impl Fn(&Run, &Event, Timestamp) -> Option<T> + Send + 'static,
    ) -> Result<T> {
        let show = move |run: &Run, event: &Event, at, shown: &mut Vec<_>| shown.extend(pick(run, event, at));
        let first = pin!(self.follow_with(caller, run, Box::new(show)).await?).try_next().await?;
        first.ok_or_else(|| Status::internal("the run ended without the event that was waited for"))
    }

    pub async fn close_job(
        &self,
        caller: &Caller,
        request: proto::CloseJobRequest,
        headers: Headers,
    ) -> Result<proto::CloseJobResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let key = headers.key(&request.idempotency_key);
        let verdict = (request.verdict(), request.score);
        let job = self.close(caller, &request.job_id, verdict, request.commits.as_deref(), key).await?;
        Ok(proto::CloseJobResponse { job })
    }

    pub async fn close_job_by_callback(
        &self,
        caller: &Caller,
        request: harness::CloseJobRequest,
        headers: Headers,
    ) -> Result<harness::CloseJobResponse> {
        accept(caller, Need::Component, &request)?;
        let key = headers.key(&request.idempotency_key);
        let job = self.close(caller, &request.job_id, (request.verdict(), request.score), None, key).await?;
        Ok(harness::CloseJobResponse { job, error: None })
    }

    async fn close(
        &self,
        caller: &Caller,
        job_id: &str,
        (verdict, score): (JobVerdict, f64),
        commits: Option<&str>,
        key: Option<&str>,
    ) -> Result<Option<proto::Job>> {
        let (job, run) = self.job_of(caller, job_id).await?;
        let catalog = self.store.recent_catalog(&caller.tenant, run.origin.revision).await?;
        permit(caller, Need::CloseJob(JobRef::of(&run, job, &catalog)))?;
        let verdict = match verdict {
            JobVerdict::Accomplished => Verdict::Accomplished,
            JobVerdict::Failed => Verdict::Failed,
            JobVerdict::Abandoned | JobVerdict::Unspecified => Verdict::Abandoned,
        };
        if verdict == Verdict::Accomplished && run.job(job).is_some_and(|(index, ..)| run.child(index).is_some()) {
            // This overrides its checks, which only a person may.
            permit(caller, Need::UserRole(Role::Writer))?;
        }
        let score = Score::try_from(score).map_err(|error| invalid("score", error))?;
        // Another verdict under the same key is no repeat, and finds the job closed.
        let key = key.map(|key| keyed_id(caller, &format!("close {job} {verdict} {}", score.get()), key).to_string());
        let commits = commits
            .map(|all| all.split_whitespace().map(str::parse::<CommitId>).collect::<std::result::Result<_, _>>());
        let commits = commits.transpose().map_err(|error| invalid("commits", error))?;
        let close = Command::Job(job, JobCommand::Close { verdict, score, by: caller.principal.clone(), commits });
        let run = self.store.command_with(&caller.tenant, run.id, key.as_deref(), close, Default::default()).await?;
        self.show_job(&run, job).await
    }
}
