//! What a trigger gives its run as its output, and its `filter` and `key` as `payload`.

use serde_json::{Map, Value, json};
use tonic::Status;

use crate::{
    api::{error::Result, ops::Ops, view},
    engine::Run,
    store::{Cause, Happening},
    types::{Tenant, TicketId, limits::OUTPUT_BYTES, tally},
};

fn gone() -> Status {
    Status::not_found("what the event is about is gone")
}

fn parsed(json: &str) -> Result<Value> {
    tally::parse(&*crate::types::json::exact(json))
        .map_err(|error| Status::failed_precondition(format!("an output cannot be used: {error}")))
}

/// With the name of the event, if it has one.
pub(super) async fn of(ops: &Ops, tenant: &Tenant, cause: &Cause) -> Result<(Option<String>, Value)> {
    match cause {
        Cause::Schedule { instant } => Ok((None, json!({"scheduled_at": instant.to_string()}))),
        Cause::Webhook { event, json } => Ok((event.clone(), parsed(json)?)),
        Cause::Event { happening, run, .. } => {
            let mut payload = subject(ops, tenant, happening).await?;
            (payload["event"], payload["by_run"]) = (json!(happening.name()), json!(run));
            Ok((Some(happening.name().to_owned()), payload))
        }
        Cause::Goal { .. } | Cause::Abandonment { .. } => Err(Status::internal("this firing has no trigger")),
    }
}

async fn subject(ops: &Ops, tenant: &Tenant, happening: &Happening) -> Result<Value> {
    Ok(match happening {
        Happening::RunEnded { id, .. } => {
            let run = ops.store.load_run(*id).await?.ok_or_else(gone)?;
            let (outputs, ticket) = (outputs(ops, &run).await?, run.origin.ticket.as_ref().map(|ticket| ticket.id));
            json!({"run": {
                "id": id, "name": run.plan.name, "status": run.status.to_string(), "error": run.error,
                "started_by": run.origin.by.to_string(), "ticket": ticket, "outputs": outputs,
            }})
        }
        Happening::TicketCreated { id, status } | Happening::TicketUpdated { id, status } => {
            let mut ticket = ticket(ops, tenant, *id).await?;
            ticket["status"] = json!(status);
            json!({"ticket": ticket})
        }
        Happening::TicketCommented { ticket: id, comment } => {
            let comment = ops.store.comment(tenant, *comment).await?.ok_or_else(gone)?;
            let ticket = ticket(ops, tenant, *id).await?;
            json!({"ticket": ticket, "comment": view::board::comment_json(&comment)})
        }
        Happening::FindingCreated { id, status } | Happening::FindingUpdated { id, status } => {
            let mut finding = ops.store.findings(tenant, &[id]).await?.pop().ok_or_else(gone)?;
            finding.status = *status;
            json!({"finding": view::finding::json(&finding)})
        }
    })
}

async fn ticket(ops: &Ops, tenant: &Tenant, id: TicketId) -> Result<Value> {
    view::board::ticket_json(&ops.store, &ops.store.ticket(tenant, id).await?.ok_or_else(gone)?).await
}

/// A run's outputs by node id. One that would take them past the limit for an output is replaced by a note.
pub(super) async fn outputs(ops: &Ops, run: &Run) -> Result<Value> {
    let (mut outputs, mut room) = (Map::new(), OUTPUT_BYTES as u64);
    for (index, node) in run.plan.nodes.iter().enumerate() {
        let Some(output) = run.output(index).filter(|_| run.nodes[index].item.is_none()) else { continue };
        let value = match room.checked_sub(view::output_bytes(&output)) {
            Some(left) => {
                room = left;
                parsed(&view::output_json(&ops.store, run.id, &output).await?)?
            }
            None => json!({"omitted": "the run's outputs exceed 16 MiB"}),
        };
        outputs.insert(node.id.to_string(), value);
    }
    Ok(outputs.into())
}
