//! Reading and closing jobs.

use tonic::Status;

use super::{Ops, accept, page, page_size};
use crate::{
    api::{
        error::{Result, invalid, parse_optional},
        view,
    },
    auth::{Caller, JobRef, Need, permit},
    engine::{Command, JobCommand, Run, Verdict},
    proto::gibson::job::v1::{self as proto, JobState, JobVerdict},
    store::JobFilter,
    types::{JobId, Role, Score, text},
};

/// How many pages of candidates one call looks through, for filters that only a job's own events can answer.
const MAX_SCANS: usize = 20;

fn no_such_job(id: &str) -> Status {
    Status::not_found(format!("there is no job `{}`", text::line(id, 80)))
}

impl Ops {
    /// A job that the caller may read, and its run.
    pub(super) async fn job_of(&self, caller: &Caller, id: &str) -> Result<(JobId, Run)> {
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
        let definition = self.store.definition(&run.origin.plan).await?;
        Ok(proto::GetJobResponse { job: view::job(&run, job, &definition) })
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
        let mut definitions = std::collections::HashMap::new();
        for _ in 0..MAX_SCANS {
            let candidates = self.store.list_jobs(&caller.tenant, filter.clone(), size as u64 + 1).await?;
            let runs = self.store.load_runs(&candidates.iter().map(|(_, run)| *run).collect::<Vec<_>>()).await?;
            for (job, run) in &candidates {
                let Some(Ok(run)) = runs.get(run) else { continue };
                if permit(caller, Need::ReadJob(JobRef::of(run, *job, &catalog))).is_ok() {
                    if !definitions.contains_key(&run.origin.plan) {
                        definitions.insert(run.origin.plan.clone(), self.store.definition(&run.origin.plan).await?);
                    }
                    jobs.extend(view::job(run, *job, &definitions[&run.origin.plan]).filter(wanted));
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

    pub async fn close_job(&self, caller: &Caller, request: proto::CloseJobRequest) -> Result<proto::CloseJobResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let (job, run) = self.job_of(caller, &request.job_id).await?;
        let catalog = self.store.recent_catalog(&caller.tenant, run.origin.revision).await?;
        permit(caller, Need::CloseJob(JobRef::of(&run, job, &catalog)))?;
        let verdict = match request.verdict() {
            JobVerdict::Accomplished => Verdict::Accomplished,
            JobVerdict::Failed => Verdict::Failed,
            JobVerdict::Abandoned | JobVerdict::Unspecified => Verdict::Abandoned,
        };
        let score = Score::try_from(request.score).map_err(|error| invalid("score", error))?;
        let definition = self.store.definition(&run.origin.plan).await?;
        let close = Command::Job(job, JobCommand::Close { verdict, score, by: caller.principal.clone() });
        let run = self.store.command(&caller.tenant, run.id, close).await?;
        Ok(proto::CloseJobResponse { job: view::job(&run, job, &definition) })
    }
}
