//! What a run must satisfy before it starts, so that it does not fail for a reason that was known all along.

use std::collections::BTreeMap;

use tonic::{Code, Status};

use super::{banks::bank_of, secrets::withheld};
use crate::{
    api::error::{Result, invalid, no_such, violations},
    auth::{Caller, Need, permit},
    engine::{BankBinding, Origin},
    plan::{DeliverableKind, JobSpec, Node, NodeKind, Plan},
    proto::rules::Violation,
    store::Catalog,
    types::{Component, ComponentKind, limits::MIB},
};

const VARIABLES_BYTES: usize = MIB;

struct Admission<'a> {
    caller: &'a Caller,
    catalog: &'a Catalog,
    origin: Origin,
    unmet: Vec<Violation>,
}

/// Checks the plan against the caller's rights and the tenant's catalog, and fixes what the run will use.
pub fn admit(
    caller: &Caller,
    catalog: &Catalog,
    (digest, plan): (String, &Plan),
    variables: BTreeMap<String, String>,
) -> Result<Origin> {
    if variables.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > VARIABLES_BYTES {
        return Err(invalid("variables", "together they are larger than the limit of 1 MiB"));
    }
    let missing: Vec<_> = plan.variables.iter().filter(|name| !variables.contains_key(*name)).cloned().collect();
    if !missing.is_empty() {
        return Err(invalid("variables", format!("the mission needs a value for {}", missing.join(", "))));
    }
    // The run outlives revocations up to this catalog's, which may be newer than the one that let the caller in.
    caller.stands(catalog)?;
    let actor = caller.actor();
    let origin = Origin {
        variables,
        ..Origin::new(caller.tenant.clone(), actor.principal, actor.role, digest, catalog.revision)
    };
    let mut admission = Admission { caller, catalog, origin, unmet: Vec::new() };
    let unsupported = |field: &String| Violation { field: field.clone(), message: cannot("this field") };
    admission.unmet.extend(plan.unsupported.iter().map(unsupported));
    plan.nodes.iter().try_for_each(|node| admission.node(node))?;
    if admission.unmet.is_empty() {
        Ok(admission.origin)
    } else {
        Err(violations(Code::FailedPrecondition, &admission.unmet))
    }
}

fn cannot(what: &str) -> String {
    format!("this version of Muster cannot run {what}")
}

impl Admission<'_> {
    fn refuse(&mut self, node: &Node, field: &str, message: String) {
        self.unmet.push(Violation { field: format!("nodes.{}.{field}", node.id), message });
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        if node.retry.is_some() {
            self.refuse(node, "retry_policy", cannot("retry policies"));
        }
        if node.inputs.iter().any(|edge| edge.condition.is_some()) {
            self.refuse(node, "edges.condition", cannot("edge conditions"));
        }
        match &node.kind {
            NodeKind::Tool { tool, .. } => {
                permit(self.caller, Need::Execute(&Component { kind: ComponentKind::Tool, name: tool.clone() }))
            }
            NodeKind::Job(spec) => self.job(node, spec),
            other => {
                self.refuse(node, "type", cannot(&format!("{} nodes", <&str>::from(other))));
                Ok(())
            }
        }
    }

    fn job(&mut self, node: &Node, spec: &JobSpec) -> Result<()> {
        let catalog = self.catalog;
        let bank = bank_of(self.caller, catalog, &spec.bank).map_err(|unknown| {
            let unknown = unknown.message();
            Status::not_found(format!("nodes.{}: {unknown}; banks are defined under [banks] in muster.toml", node.id))
        })?;
        permit(self.caller, Need::SendToBank(&bank))?;
        let binding = BankBinding {
            id: bank.id,
            name: bank.name.clone(),
            agent: bank.agent.clone(),
            stale_limit: bank.stale_limit,
        };
        self.origin.banks.insert(spec.bank.clone(), binding);

        if let Some(verifier) = spec.acceptance.as_ref().map(|acceptance| &acceptance.verifier) {
            permit(self.caller, Need::Execute(verifier))?;
            if verifier.kind != ComponentKind::Tool {
                self.refuse(node, "verifier_component", cannot(&format!("{} verifiers", verifier.kind)));
            } else if let Some(protection) = catalog.protections.get(&*verifier.name) {
                self.origin.protections.insert(verifier.name.clone(), (**protection).clone());
            }
        }
        for repository in &spec.repositories {
            if !catalog.connectors.contains_key(&*repository.connector) {
                let unknown =
                    no_such("connector", &repository.connector, catalog.connectors.keys().map(String::as_str));
                self.refuse(node, "repositories", format!("{unknown}; define it under [connectors] in muster.toml"));
            } else if repository.deliverable == DeliverableKind::MergeRequest {
                let message = format!(
                    "connector `{}` is plain git and has no MERGE_REQUEST; use PUSH_BRANCH",
                    repository.connector
                );
                self.refuse(node, "repositories", message);
            }
        }
        for secret in &spec.credential_names {
            permit(self.caller, Need::Resolve { secret })?;
            if let Some(reason) = withheld(catalog, secret) {
                self.refuse(node, "credential_names", reason);
            }
        }
        if !spec.world_nodes.is_empty() {
            self.refuse(node, "inputs", cannot("jobs with World ids as inputs"));
        }
        Ok(())
    }
}
