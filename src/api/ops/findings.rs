//! The World: submitting findings, and reading those of a run.

use serde_json::Value;

use super::{Ops, accept};
use crate::{
    api::{
        error::{Result, invalid},
        view::{self, finding},
    },
    auth::{Caller, Need, Scope},
    engine::{Command, JobCommand, Run},
    proto::gibson::{common::v1::ErrorCode, component::v1 as component, harness::v1 as harness},
    store::Attachments,
    types::{JobId, MemberId, Tenant, WorkId, limits::MIB, tally},
};

const FINDING_BYTES: usize = MIB;

impl Ops {
    pub async fn submit_finding(
        &self,
        caller: &Caller,
        request: harness::SubmitFindingRequest,
    ) -> Result<harness::SubmitFindingResponse> {
        accept(caller, Need::Component, &request)?;
        let given =
            request.finding.as_ref().map(finding::from_message).ok_or_else(|| invalid("finding", "is required"));
        let task = request.context.unwrap_or_default().task_id;
        let error = match async { self.take_finding(caller, &task, given?).await }.await {
            Err(status) if status.code() == tonic::Code::InvalidArgument => Some(harness::HarnessError {
                code: ErrorCode::InvalidArgument.into(),
                message: status.message().to_owned(),
                retryable: false,
            }),
            taken => taken.map(|_| None)?,
        };
        Ok(harness::SubmitFindingResponse { error })
    }

    pub async fn submit_finding_as_json(
        &self,
        caller: &Caller,
        request: component::SubmitFindingRequest,
    ) -> Result<component::SubmitFindingResponse> {
        accept(caller, Need::Component, &request)?;
        let given: Value = tally::parse(&request.finding).map_err(|error| invalid("finding", error))?;
        if !given.is_object() {
            return Err(invalid("finding", "must be a JSON object"));
        }
        Ok(component::SubmitFindingResponse { finding_id: self.take_finding(caller, &request.work_id, given).await? })
    }

    /// A component that calls with its own token says which of its work the finding belongs to.
    async fn work_named(&self, caller: &Caller, work_id: &str) -> Result<Option<Caller>> {
        if work_id.parse::<WorkId>().is_err() || caller.scope != Scope::Subject {
            return Ok(None);
        }
        let (work, node) = self.leased_node(caller, work_id).await?;
        let job = node.job.map(|job| job.id);
        let mut named = caller.clone();
        named.scope = Scope::Work { run: work.run, lease: work.lease, job, actor: caller.actor(), may_close: false };
        Ok(Some(named))
    }

    /// A member cannot edit what the World already holds: it names a status, which waits for its job's verdict.
    /// `task` is the work or the job that the request says it is from.
    async fn take_finding(&self, caller: &Caller, task: &str, given: Value) -> Result<String> {
        let named = self.work_named(caller, task).await?;
        let (caller, names_status) = (named.as_ref().unwrap_or(caller), !given["status"].is_null());
        let (new, found) = finding::new(self.mask(&caller.tenant).await?.value(given));
        if new.json.len() > FINDING_BYTES {
            return Err(invalid("finding", "is larger than the limit of 1 MiB"));
        }
        let (id, tenant) = (new.id.clone(), &caller.tenant);
        let old = self.store.findings(tenant, &[&id]).await?.pop();
        let is_change = old.is_some() && caller.member().is_some();
        if let Some(old) = old.filter(|_| !is_change && !matches!(caller.scope, Scope::Work { job: None, .. })) {
            // A repeat succeeds without a write, which would undo a change of status.
            let taken = "the World has another finding with this id, which only a node's work can replace";
            return if old.json == new.json { Ok(id) } else { Err(invalid("finding.id", taken)) };
        }
        let turn = match caller.scope {
            Scope::Member { member, .. } => Some(self.turn_of(member, task).await?),
            _ => caller.work().zip(caller.position()).map(|(work, (_, job))| (work, job)),
        };
        match turn {
            Some(_) if is_change && !names_status => {}
            Some((work, Some(job))) if is_change => {
                let change = JobCommand::FindingStatus { id: id.clone(), status: new.status };
                self.store.command(tenant, work.run, Command::Job(job, change)).await?;
            }
            Some((work, _)) => {
                let mut attachments = Attachments::default();
                attachments.findings.push(new);
                let command = Command::Found { lease: work.lease, findings: vec![found] };
                self.store.tell(tenant, work.run, None, command, attachments).await?;
            }
            None => self.store.put_finding(tenant, &new).await?,
        }
        Ok(id)
    }

    /// The first turn of a job runs under the base grant, which names no job.
    async fn turn_of(&self, member: MemberId, task: &str) -> Result<(WorkId, Option<JobId>)> {
        let pulled = self.pulled_by(member).await?.into_iter().filter_map(|(_, job)| {
            let (lease, _) = job.run.nodes[job.node].lease().filter(|(_, holder)| holder.member == Some(member))?;
            Some((WorkId { run: job.run.id, lease }, Some(job.id)))
        });
        match pulled
            .filter(|(_, job)| task.parse().ok().is_none_or(|named: JobId| named.0 == member.0 || Some(named) == *job))
            .collect::<Vec<_>>()[..]
        {
            [turn] => Ok(turn),
            _ => Err(tonic::Status::failed_precondition(
                "set `context.task_id` to a job that the member is taking a turn of",
            )),
        }
    }

    /// As JSON, each with its present status.
    pub(in crate::api) async fn finding_values(&self, run: &Run) -> Result<Vec<Value>> {
        let ids: Vec<_> = run.nodes.iter().flat_map(|node| &node.findings).map(|found| found.id.as_str()).collect();
        let mut values: Vec<_> =
            self.store.findings(&run.origin.tenant, &ids).await?.iter().map(finding::json).collect();
        values.iter_mut().for_each(|value| value["mission_id"] = run.id.to_string().into());
        Ok(values)
    }

    pub(in crate::api) async fn world_json(&self, tenant: &Tenant, id: &str) -> Result<Option<String>> {
        view::world_json(&self.store, tenant, id).await
    }
}
