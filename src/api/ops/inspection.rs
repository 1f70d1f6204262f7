//! Reading runs and jobs for a person: all of their state, but only as much of each text as a page can show.

use std::{ops::Deref, pin::pin, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use tonic::Status;

use super::{
    Ops,
    runs::{READER, run_id},
};
use crate::{
    api::{
        error::{Result, parse_optional},
        view,
    },
    auth::{Caller, JobRef, Need, permit},
    engine::{Blob, Commits, Job, Run, Task, Text},
    plan::NodeIndex,
    proto::gibson::mission::v1::MissionDefinition,
    store::{Onlooker, Store},
    types::{JobId, Role, RunId},
};

const SHOWN_BYTES: usize = 64 * 1024;
const INBOX_PAGE: usize = 20;
/// A run's events wake their watchers on every replica, but its transcript only on the one that stored it.
const TRANSCRIPT_POLL: Duration = Duration::from_secs(2);

/// A run that the caller may read, or that has a job which they may.
pub struct Inspection {
    run: Arc<Run>,
    store: Arc<Store>,
}

pub struct Inbox {
    /// Each has a node that waits for a person.
    pub runs: Vec<Inspection>,
    pub next: Option<RunId>,
}

impl Deref for Inspection {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Inspection {
    pub fn summary(&self, index: NodeIndex) -> String {
        view::summary(&self.run, index)
    }

    /// Empty if it cannot be filled in.
    pub async fn goal(&self, job: JobId) -> Result<String> {
        let Some((index, planned, _)) = self.run.job(job) else { return Ok(String::new()) };
        Ok(view::goal_of(&self.store, &self.run, index, planned).await?.unwrap_or_default())
    }

    /// A file holds the goals of its jobs, which not every reader of its run may read. A stored one is for all members.
    pub fn shows_definition_to(&self, caller: &Caller) -> bool {
        let origin = &self.run.origin;
        origin.by == caller.principal
            || permit(caller, Need::Role(Role::Admin)).is_ok()
            || caller.catalog.missions.values().any(|mission| mission.plan == origin.plan)
    }

    pub async fn definition(&self, caller: &Caller) -> Result<MissionDefinition> {
        if !self.shows_definition_to(caller) {
            return Err(Status::permission_denied(
                "this run's file is not stored, so it is only for whoever started the run, and for admins",
            ));
        }
        Ok(self.store.definition(&self.run.origin.plan).await?)
    }

    /// A long one is cut, with a mark.
    pub async fn text(&self, text: &Text) -> Result<String> {
        match text {
            Text::Inline(text) => Ok(text.to_string()),
            Text::Stored { blob, .. } => self.start_of(*blob, SHOWN_BYTES).await,
        }
    }

    async fn start_of(&self, blob: Blob, limit: usize) -> Result<String> {
        let mut bytes = pin!(self.store.read_blob(self.run.id, blob)).try_next().await?.unwrap_or_default();
        bytes.truncate(limit);
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        if blob.size > bytes.len() as u64 {
            text +=
                &format!("\n[cut] These are the first {} KiB of {} KiB.", bytes.len() / 1024, blob.size.div_ceil(1024));
        }
        Ok(text)
    }

    /// Ends once the run has changed since it was read.
    pub fn changed(&self) -> impl Future<Output = ()> + Send + use<> {
        let (mut subscription, seq) = (self.store.subscribe(self.run.id), self.run.seq);
        async move { subscription.events_after(seq).await }
    }

    /// The same, or once its agents may have said more.
    pub fn changed_or_spoke(&self) -> impl Future<Output = ()> + Send + use<> {
        let (changed, mut said) = (self.changed(), self.store.transcript_changes(self.run.id));
        let is_live = !self.run.status.has_ended();
        async move {
            tokio::select! {
                () = changed => {}
                _ = tokio::time::timeout(TRANSCRIPT_POLL, said.changed()), if is_live => {}
            }
        }
    }

    /// What it takes to decide the gate at `index`.
    pub fn to_decide(&self, index: NodeIndex) -> Need<'_> {
        match self.run.nodes[index].task.as_deref() {
            Some(Task::Approval { approvers, .. }) => Need::Approve(approvers),
            _ => Need::Overrule { starter: &self.run.origin.by },
        }
    }

    /// Whether the caller may decide a gate that is about this commit.
    fn is_put_to(&self, caller: &Caller, commit: &str) -> bool {
        self.run.nodes.iter().enumerate().any(|(index, node)| {
            node.gate.iter().flat_map(|gate| &gate.tips).any(|tip| tip.commits.head.as_str() == commit)
                && permit(caller, self.to_decide(index)).is_ok()
        })
    }
}

fn commits_at<'a>(job: &'a Job, repository: &str, head: &str) -> Option<&'a Commits> {
    let checkpoints = job.passes.iter().map(|pass| &pass.checkpoint).chain([&job.checkpoint]).rev().flatten();
    checkpoints.filter_map(|checkpoint| checkpoint.repositories.get(repository)).find(|each| each.head.as_str() == head)
}

fn onlooker(caller: &Caller) -> Result<Onlooker<'_>> {
    permit(caller, READER)?;
    let banks = caller.catalog.banks.values().filter(|bank| permit(caller, Need::ReadBank(bank)).is_ok());
    Ok(Onlooker { tenant: &caller.tenant, principal: &caller.principal, banks: banks.map(|bank| bank.id).collect() })
}

impl Ops {
    fn inspection(&self, run: Arc<Run>) -> Inspection {
        Inspection { run, store: self.store.clone() }
    }

    pub async fn inspect_run(&self, caller: &Caller, id: &str) -> Result<Inspection> {
        permit(caller, READER)?;
        Ok(self.inspection(self.mission_run_of(caller, run_id(id)?).await?))
    }

    pub async fn inspect_job(&self, caller: &Caller, id: &str) -> Result<(JobId, Inspection)> {
        permit(caller, READER)?;
        self.job_of(caller, id).await.map(|(job, run)| (job, self.inspection(run)))
    }

    /// From a job's base to one of its checkpoints. For whoever may read the job, or is asked to judge that commit.
    pub async fn read_diff(&self, caller: &Caller, job: &str, repository: &str, commit: &str) -> Result<String> {
        permit(caller, READER)?;
        let absent = || Status::not_found("there is no such diff, or it is only for those who may read its job");
        let job = job.parse().map_err(|_| absent())?;
        let run = self.store.run_of_job(&caller.tenant, job).await?.ok_or_else(absent)?;
        let run = self.inspection(self.run_of(caller, run).await?);
        if permit(caller, Need::ReadJob(JobRef::of(&run, job, &caller.catalog))).is_err()
            && !run.is_put_to(caller, commit)
        {
            return Err(absent());
        }
        let commits = run.job(job).and_then(|(.., job)| commits_at(job, repository, commit)).ok_or_else(absent)?;
        match commits.diff {
            Some(diff) => run.start_of(diff, usize::MAX).await,
            None => Ok(String::new()),
        }
    }

    /// Oldest first.
    pub async fn inbox(&self, caller: &Caller, after: &str) -> Result<Inbox> {
        let after = parse_optional("after", after)?;
        let mut ids = self.store.asking_runs(&onlooker(caller)?, after, INBOX_PAGE as u64 + 1).await?;
        let next = ids.get(INBOX_PAGE).map(|_| ids[INBOX_PAGE - 1]);
        ids.truncate(INBOX_PAGE);
        let mut runs = self.store.read_runs(ids.clone()).await?;
        let runs = ids.iter().filter_map(|id| runs.remove(id)?.ok());
        Ok(Inbox { runs: runs.map(|run| self.inspection(run)).collect(), next })
    }

    pub async fn inbox_size(&self, caller: &Caller) -> Result<u64> {
        Ok(self.store.count_asks(&onlooker(caller)?).await?)
    }

    pub async fn queue_length(&self, caller: &Caller, bank: &str) -> Result<u64> {
        permit(caller, READER)?;
        let bank = super::banks::bank_of(caller, &*self.store.catalog(&caller.tenant).await?, bank)?;
        Ok(self.store.count_queued(&caller.tenant, bank.id).await?)
    }
}
