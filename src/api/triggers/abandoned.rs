//! Closing the merge requests that a run's sinks opened and did not land. A run that has ended does no work, so this is
//! a run of its own, which is not listed.

use serde_json::json;
use tonic::Status;

use super::Verdict;
use crate::{
    api::{error::Result, ops::Ops},
    engine::{Origin, Purpose},
    proto::gibson::mission::v1::MissionDefinition,
    store::Firing,
    types::{Principal, Role, RunId},
};

pub(super) async fn close_requests(ops: &Ops, firing: &Firing, run: RunId) -> Result<Verdict> {
    let gone = || Status::not_found("a merge request cannot be closed, since its run or its connector is gone");
    let (run, catalog) = (ops.store.load_run(run).await?.ok_or_else(gone)?, ops.store.catalog(&firing.tenant).await?);
    let repository = run.plan.looped.as_ref().and_then(|looped| looped.params.repository.as_ref()).ok_or_else(gone)?;
    let kind = catalog.connectors.get(repository.connector.trim_start_matches("connector/")).ok_or_else(gone)?.kind;
    let sinks = run.abandoned_requests().enumerate().map(|(position, (branch, into))| {
        let params = json!({
            "provider": kind.to_string(), "connector": repository.connector, "operation": "close_request",
            "project": repository.project, "branch": branch, "into": into,
        });
        json!({"id": format!("close-{position}"), "type": "sink", "params": params})
    });
    let loop_json = json!({"version": 1, "nodes": Vec::from_iter(sinks), "edges": []}).to_string();
    let (digest, plan) =
        ops.save_definition(MissionDefinition { name: "close".into(), loop_json, ..Default::default() }).await?;
    // The request is Muster's own, and is closed even if the run's starter has since lost every right.
    let origin = Origin::new(firing.tenant.clone(), Principal::operator(), Role::Admin, digest, catalog.revision);
    let (site, connectors) = (run.origin.site.clone(), run.origin.connectors.clone());
    ops.store.start_run(firing.run, Origin { purpose: Purpose::Call, site, connectors, ..origin }, plan).await?;
    Ok(Verdict::STARTED)
}
