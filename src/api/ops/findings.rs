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
    types::{JobId, MemberId, Tenant, WorkId, WorkerId, limits::MIB},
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
        let error = match async { self.take_finding(caller, given?).await }.await {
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
        let given: Value = serde_json::from_slice(&request.finding).map_err(|error| invalid("finding", error))?;
        if !given.is_object() {
            return Err(invalid("finding", "must be a JSON object"));
        }
        let named = self.work_named(caller, &request.work_id).await?;
        Ok(component::SubmitFindingResponse {
            finding_id: self.take_finding(named.as_ref().unwrap_or(caller), given).await?,
        })
    }

    /// A component that calls with its own token says which of its work the finding belongs to.
    async fn work_named(&self, caller: &Caller, work_id: &str) -> Result<Option<Caller>> {
        if work_id.is_empty() || caller.scope != Scope::Subject {
            return Ok(None);
        }
        let (work, node) = self.leased_node(caller, work_id).await?;
        let job = node.job.map(|job| job.id);
        let mut named = caller.clone();
        named.scope = Scope::Work { run: work.run, lease: work.lease, job, actor: caller.actor(), may_close: false };
        Ok(Some(named))
    }

    /// A member cannot edit what the World already holds: it names a status, which waits for its job's verdict.
    async fn take_finding(&self, caller: &Caller, given: Value) -> Result<String> {
        let (new, found) = finding::new(self.mask(&caller.tenant).await?.value(given));
        if new.json.len() > FINDING_BYTES {
            return Err(invalid("finding", "is larger than the limit of 1 MiB"));
        }
        let (id, tenant) = (new.id.clone(), &caller.tenant);
        let is_new = self
            .store
            .findings(tenant, &[&id])
            .await?
            .pop()
            .is_none_or(|old| old.json == new.json && caller.member().is_none());
        let is_change = !is_new && caller.member().is_some();
        if !is_new && !is_change && !matches!(caller.scope, Scope::Work { job: None, .. }) {
            return Err(invalid(
                "finding.id",
                "the World has another finding with this id, which only a node's work can replace",
            ));
        }
        let turn = match caller.scope {
            Scope::Member { member, .. } => Some(self.only_turn_of(tenant, member).await?),
            _ => caller.work().zip(caller.position()).map(|(work, (_, job))| (work, job)),
        };
        match turn {
            Some((work, Some(job))) if is_change => {
                let change = JobCommand::FindingStatus { id: id.clone(), status: new.status };
                self.store.command(tenant, work.run, Command::Job(job, change)).await?;
            }
            Some((work, _)) => {
                let mut attachments = Attachments::default();
                attachments.findings.push(new);
                let command = Command::Found { lease: work.lease, findings: vec![found] };
                self.store.command_with(tenant, work.run, None, command, attachments).await?;
            }
            None => self.store.put_finding(tenant, &new).await?,
        }
        Ok(id)
    }

    /// The first turn of a job runs under the base grant, which names no job.
    async fn only_turn_of(&self, tenant: &Tenant, member: MemberId) -> Result<(WorkId, Option<JobId>)> {
        let leases = self.store.leases_of(WorkerId(member.0)).await?;
        let (Some(&work), 1) = (leases.keys().next(), leases.len()) else {
            return Err(tonic::Status::failed_precondition(
                "the member is not in exactly one turn; submit the finding under a turn's grant",
            ));
        };
        let run = self.store.load_run(work.run).await?.filter(|run| run.origin.tenant == *tenant);
        Ok((work, run.and_then(|run| Some(run.nodes[run.node_of_lease(work.lease)?].job.as_ref()?.id))))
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
