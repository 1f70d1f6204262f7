//! Reading and deciding the gates that a run is parked at.

use tonic::Status;

use super::{
    Ops, accept,
    runs::{READER, run_id},
};
use crate::{
    api::error::{Result, invalid, no_such, parse},
    auth::{Caller, Need, permit},
    engine::{self, Command, Decision, GateAction, GateCommand, Run, Task, Tip},
    plan::NodeIndex,
    proto::muster,
    store::{Action, Attachments, Deed},
    types::{limits::MIB, text},
};

const TEXT_BYTES: usize = MIB;

impl Ops {
    pub async fn list_gates(
        &self,
        caller: &Caller,
        request: muster::ListGatesRequest,
    ) -> Result<muster::ListGatesResponse> {
        accept(caller, READER, &request)?;
        let run = self.mission_run_of(caller, run_id(&request.run_id)?).await?;
        let ticket_id = run.origin.ticket.as_ref().map(|ticket| ticket.id.to_string()).unwrap_or_default();
        Ok(muster::ListGatesResponse { gates: self.parked_gates(&run).await?, ticket_id })
    }

    pub(in crate::api) async fn parked_gates(&self, run: &Run) -> Result<Vec<muster::Gate>> {
        let mut gates = Vec::new();
        for (node, planned) in run.nodes.iter().zip(&run.plan.nodes) {
            let Some(gate) = node.gate.as_ref().filter(|_| node.status == engine::Status::Waiting) else { continue };
            let (kind, text, approvers) = match (node.task.as_deref(), &gate.review) {
                (Some(Task::Approval { message, approvers, .. }), _) => ("human_approval", message, &approvers[..]),
                (_, Some(review)) => ("adversarial_review", &review.text, &[][..]),
                _ => continue,
            };
            gates.push(muster::Gate {
                node_id: planned.id.to_string(),
                kind: kind.to_owned(),
                text: self.store.read_text(run.id, text).await?.to_string(),
                approvers: approvers.iter().map(ToString::to_string).collect(),
                commits: gate.tips.iter().map(|tip| commit(run, tip)).collect(),
                parked_at: gate.parked_at.map(Into::into),
            });
        }
        Ok(gates)
    }

    pub async fn decide_gate(
        &self,
        caller: &Caller,
        request: muster::DecideGateRequest,
    ) -> Result<muster::DecideGateResponse> {
        accept(caller, READER, &request)?;
        let run = self.mission_run_of(caller, run_id(&request.run_id)?).await?;
        let unknown =
            || Status::not_found(no_such("node", &request.node_id, run.plan.nodes.iter().map(|node| &*node.id)));
        let index = *run.plan.index.get(request.node_id.as_str()).ok_or_else(unknown)?;
        let action: GateAction = request
            .action
            .parse()
            .map_err(|_| invalid("action", "use approve, reject, return, accept or review_again"))?;
        permit(
            caller,
            match (run.nodes[index].task.as_deref(), action) {
                (Some(Task::Approval { approvers, .. }), _) => Need::Approve(approvers),
                (Some(Task::Review { .. }), _)
                | (_, GateAction::Return | GateAction::Accept | GateAction::ReviewAgain) => {
                    Need::Overrule { starter: &run.origin.by }
                }
                // It has not parked, so its approvers are not known yet.
                _ => {
                    return Err(Status::failed_precondition(format!(
                        "node `{}` is not a gate that waits for a decision",
                        request.node_id
                    )));
                }
            },
        )?;
        if request.text.len() > TEXT_BYTES {
            return Err(invalid("text", "it is larger than the limit of 1 MiB"));
        }
        if action != GateAction::Return && !request.only.is_empty() {
            return Err(invalid("only", "it goes with `return` alone"));
        }
        if let Some(name) = request.only.iter().find(|name| !run.plan.index.contains_key(name.as_str())) {
            return Err(invalid("only", no_such("node", name, run.plan.nodes.iter().map(|node| &*node.id))));
        }

        let said = self.mask(&caller.tenant).await?.text(request.text);
        let said = if action == GateAction::Return { self.feedback(&run, index, said).await? } else { said };
        let mut attachments = Attachments::default();
        let command = GateCommand {
            node: run.plan.nodes[index].id.clone(),
            decision: Decision { action, by: caller.principal.clone(), text: attachments.text(said) },
            parked_at: run.nodes[index].gate.as_ref().and_then(|gate| gate.parked_at),
            commits: request.commits.iter().map(|commit| parse("commits", commit)).collect::<Result<_>>()?,
            only: request.only.iter().map(|node| parse("only", node)).collect::<Result<_>>()?,
        };
        let detail = text::line(&format!("{action} {} {}", command.node, request.commits.join(" ")), 1_000);
        let deed = Deed { action: Action::DecideGate, object: format!("run/{}", run.id), detail };
        attachments.audit.push(deed.record(&caller.tenant, &caller.principal, self.store.now()));
        let id = run.id;
        // Or the next reader would have to copy it.
        drop(run);
        let key = Some(format!("gate {} {}", caller.principal, request.idempotency_key))
            .filter(|_| !request.idempotency_key.is_empty());
        self.store.tell(&caller.tenant, id, key.as_deref(), Command::Gate(Box::new(command)), attachments).await?;

        Ok(muster::DecideGateResponse {})
    }

    /// What the agents are told when their work is returned.
    async fn feedback(&self, run: &Run, index: NodeIndex, said: String) -> Result<String> {
        let mut parts = vec!["A review has returned your work. Mend what concerns your part.".to_owned()];
        if let Some(review) = run.nodes[index].gate.as_ref().and_then(|gate| gate.review.as_ref()) {
            parts.push(format!("## Findings\n\n{}", self.store.read_text(run.id, &review.text).await?));
        }
        parts.extend((!said.trim().is_empty()).then(|| format!("## Feedback\n\n{said}")));
        Ok(parts.join("\n\n"))
    }
}

fn commit(run: &Run, tip: &Tip) -> muster::GateCommit {
    muster::GateCommit {
        node_id: tip.node.to_string(),
        job_id: run.nodes[run.plan.index[&tip.node]].job.as_ref().map(|job| job.id.to_string()).unwrap_or_default(),
        title: tip.title.clone(),
        branch: tip.branch.clone(),
        commit: tip.commits.head.to_string(),
        start_commit: tip.start.to_string(),
    }
}
