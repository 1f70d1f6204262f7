//! What a run must satisfy before it starts, so that it does not fail for a reason that was known all along.

use std::{collections::BTreeMap, sync::Arc};

use tonic::{Code, Status};

use super::{Ops, banks::bank_of, secrets::withheld, workspace};
use crate::{
    api::error::{Result, invalid, no_such, violations},
    api::models,
    auth::{Caller, Need, permit},
    engine::{BankBinding, Origin},
    plan::{DeliverableKind, JobSpec, Node, NodeKind, Plan},
    proto::{
        gibson::job::v1 as proto,
        rules::{MAX_VIOLATIONS, Violation},
    },
    store::{Bank, Catalog},
    telemetry,
    types::{Component, ComponentKind, Name, limits::MIB, text},
};

const VARIABLES_BYTES: usize = MIB;
/// Of one run. Each costs a query.
const WORLD_IDS: usize = 1_000;

/// What a job names in its tenant. A spec that does not compile has these too, so a form is told everything at once.
pub(super) struct JobNames<'a> {
    pub bank: &'a str,
    /// Each repository's connector, and whether it asks for a merge request.
    pub repositories: Vec<(&'a str, bool)>,
    pub credential_names: &'a [String],
    pub world_ids: &'a [String],
    pub verifier: Option<Component>,
}

/// Where a request has a job's bank and its spec.
pub(super) struct JobFields<'a> {
    pub bank: &'a str,
    pub spec: &'a str,
}

/// The checks of one run, and what they have fixed and found so far.
pub(super) struct Admission<'a> {
    pub caller: &'a Caller,
    pub catalog: &'a Catalog,
    pub origin: Origin,
    /// Still to be looked up, each with its field.
    world_ids: Vec<(String, &'a str)>,
    pub unmet: Vec<(Code, Violation)>,
}

impl Ops {
    /// Checks the plan against the caller's rights and the tenant's catalog, and fixes what the run will use.
    /// It makes no query unless a job names World ids.
    pub(in crate::api) async fn admit(
        &self,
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
            return Err(invalid("variables", format!("the run needs a value for {}", missing.join(", "))));
        }
        let mut admission = Admission::new(caller, catalog)?;
        admission.plan(plan);
        admission.look_up_world_ids(self).await?;
        Ok(Origin {
            plan: digest,
            variables,
            server: Some(self.url(None).into()),
            ..admission.decide(Code::FailedPrecondition)?
        })
    }
}

impl<'a> JobNames<'a> {
    pub fn written(bank: &'a str, spec: &'a proto::JobSpec) -> Self {
        let repositories = spec.repositories.iter().map(|each| {
            let connector = each.connector_ref.strip_prefix("connector/").unwrap_or(&each.connector_ref);
            (connector, each.deliverable() == proto::DeliverableKind::MergeRequest)
        });
        let verifier = spec.acceptance.as_ref().and_then(|set| crate::plan::verifier(&set.verifier_component));
        Self {
            bank,
            repositories: repositories.collect(),
            credential_names: &spec.credential_names,
            world_ids: &spec.inputs,
            verifier: verifier.map(|(component, _)| component),
        }
    }

    fn of(spec: &'a JobSpec) -> Self {
        let repositories = spec.repositories.iter();
        Self {
            bank: &spec.bank,
            repositories: repositories
                .map(|each| (&*each.connector, each.deliverable == DeliverableKind::MergeRequest))
                .collect(),
            credential_names: &spec.credential_names,
            world_ids: &spec.world_nodes,
            verifier: spec.verifiers().first().map(|verifier| verifier.component.clone()),
        }
    }
}

impl<'a> Admission<'a> {
    pub fn new(caller: &'a Caller, catalog: &'a Catalog) -> Result<Self> {
        // The run outlives revocations up to this catalog's, which may be newer than the one that let the caller in.
        caller.stands(catalog)?;
        let actor = caller.pass_on()?;
        let origin = Origin::new(caller.tenant.clone(), actor.principal, actor.role, String::new(), catalog.revision);
        let origin = Origin {
            hops: actor.hops,
            started_under: caller.work().map(|work| work.run),
            trace: telemetry::place_run(),
            ..origin
        };
        Ok(Self { caller, catalog, origin, world_ids: Vec::new(), unmet: Vec::new() })
    }

    /// A caller who lacks a right is told only that. `otherwise` is the code for what is merely wrong.
    pub fn decide(self, otherwise: Code) -> Result<Origin> {
        let gravest_first = [Code::PermissionDenied, Code::NotFound, Code::FailedPrecondition, Code::ResourceExhausted];
        let unknown_bank = self.origin.banks.is_empty().then_some(Code::NotFound);
        let mut codes = unknown_bank.into_iter().chain(gravest_first);
        let Some(code) = codes.find(|code| self.unmet.iter().any(|(each, _)| each == code)) else {
            return Ok(self.origin);
        };
        let shown: Vec<_> = self.unmet.into_iter().filter(|(each, _)| *each == code).map(|(_, each)| each).collect();
        Err(violations(if code == Code::FailedPrecondition { otherwise } else { code }, &shown))
    }

    pub fn refuse(&mut self, field: impl ToString, message: impl Into<String>) {
        self.require(|| field.to_string(), Err::<(), _>(Status::failed_precondition(message)));
    }

    pub fn require<T>(&mut self, field: impl FnOnce() -> String, checked: Result<T>) -> Option<T> {
        let note = |refusal: Status| {
            if self.unmet.len() < MAX_VIOLATIONS {
                self.unmet.push((refusal.code(), Violation { field: field(), message: refusal.message().to_owned() }));
            }
        };
        checked.map_err(note).ok()
    }

    /// All that can be checked without a query.
    pub fn plan(&mut self, plan: &'a Plan) {
        for field in &plan.unsupported {
            self.refuse(field, "this version of Muster cannot run this field");
        }
        if let Err(Violation { field, message }) = workspace::locate(self.catalog, plan) {
            self.refuse(field, message);
        }
        self.pipeline(plan);
        self.families(plan, None, &[]);
        plan.nodes.iter().for_each(|node| self.node(plan, node));
    }

    fn node(&mut self, plan: &Plan, node: &'a Node) {
        let field = |field: &str| format!("nodes.{}.{field}", node.id);
        self.require(|| format!("nodes.{}", node.id), models::foresee(self.catalog, plan, node).map_err(unfit));
        let (kind, name, name_field) = match &node.kind {
            NodeKind::Tool { tool, .. } => (ComponentKind::Tool, tool, "tool_config.tool_name"),
            NodeKind::Agent { agent, .. } => (ComponentKind::Agent, agent, "agent_config.agent_name"),
            NodeKind::Plugin { plugin, .. } => (ComponentKind::Plugin, plugin, "plugin_config.plugin_name"),
            NodeKind::Job(spec) => {
                let fields = JobFields { bank: &field("job_config.bank_ref"), spec: &field("job_config.spec") };
                self.job(&fields, JobNames::of(spec));
                let Some(verifier) = spec.verifiers().first().map(|verifier| &verifier.component) else { return };
                let verifier_field = || field("job_config.spec.acceptance.verifier_component");
                self.require(verifier_field, unblocked(plan, verifier.kind, &verifier.name));
                return;
            }
            NodeKind::Parallel { .. } if node.retry.is_some() => {
                return self.refuse(field("retry_policy"), "a parallel node is not retried; put this on its sub-nodes");
            }
            NodeKind::Parallel { .. } | NodeKind::Condition { .. } | NodeKind::Join { .. } => return,
            NodeKind::Loop(looped) => return self.loop_node(plan, &field(""), &looped.literal),
        };
        self.require(|| field(name_field), permit(self.caller, Need::Execute(&Component { kind, name: name.clone() })));
        self.require(|| field(name_field), unblocked(plan, kind, name));
    }

    /// The one check of a job, however it comes to be opened. Returns its bank, if the caller may send to that.
    pub fn job(&mut self, at: &JobFields<'_>, names: JobNames<'a>) -> Option<Arc<Bank>> {
        let (caller, catalog) = (self.caller, self.catalog);
        let field = |field: &str| format!("{}.{field}", at.spec);
        let bank = self.bind_bank(at.bank, names.bank);
        names
            .verifier
            .into_iter()
            .for_each(|verifier| self.verifier(&field("acceptance.verifier_component"), verifier));
        for (position, (connector, merge_request)) in names.repositories.into_iter().enumerate() {
            let field = |name: &str| field(&format!("repositories[{position}].{name}"));
            self.repository_connector(&field("connector_ref"), connector);
            if merge_request && bank.as_ref().is_some_and(|bank| !bank.external) {
                self.forge(&field("deliverable"), connector, "PUSH_BRANCH");
            }
        }
        for (position, secret) in names.credential_names.iter().enumerate() {
            let usable = permit(caller, Need::Resolve { secret })
                .and_then(|()| withheld(catalog, secret).map_or(Ok(()), |why| Err(Status::failed_precondition(why))));
            self.require(|| field(&format!("credential_names[{position}]")), usable);
        }
        let world_ids = names.world_ids.iter().enumerate().take(WORLD_IDS + 1);
        self.world_ids.extend(world_ids.map(|(position, id)| (field(&format!("inputs[{position}]")), id.as_str())));
        bank
    }

    pub fn bind_bank(&mut self, field: &str, name: &str) -> Option<Arc<Bank>> {
        let bank = bank_of(self.caller, self.catalog, name);
        let bank = bank.and_then(|bank| permit(self.caller, Need::SendToBank(&bank)).map(|()| bank));
        let bank = self.require(|| field.to_owned(), bank)?;
        let Bank { id, stale_limit, .. } = *bank;
        let binding = BankBinding {
            id,
            name: bank.name.clone(),
            agent: bank.agent.clone(),
            stale_limit,
            max_budget: bank.max_budget,
            metered: models::is_metered(self.catalog, &bank),
            signs_in: bank.signs_in(),
        };
        self.origin.banks.insert(name.to_owned(), binding);
        Some(bank)
    }

    pub fn verifier(&mut self, field: &str, verifier: Component) {
        self.require(|| field.to_owned(), permit(self.caller, Need::Execute(&verifier)));
        let protection = self.catalog.protections.get(&*verifier.name).filter(|_| verifier.kind == ComponentKind::Tool);
        self.origin.protections.extend(protection.map(|protection| (verifier.name, (**protection).clone())));
    }

    pub fn connector(&mut self, field: &str, name: &str) {
        if let (Ok(name), Some(known)) = (name.parse(), self.catalog.connectors.get(name)) {
            self.origin.connectors.insert(name, known.url.clone());
        } else {
            let unknown = no_such("connector", name, self.catalog.connectors.keys().map(String::as_str));
            self.refuse(field, format!("{unknown}; define it under [connectors] in muster.toml"));
        }
    }

    pub async fn look_up_world_ids(&mut self, ops: &Ops) -> Result<()> {
        let ids = std::mem::take(&mut self.world_ids);
        if let Some((field, _)) = ids.get(WORLD_IDS) {
            self.refuse(field, format!("a run may name at most {WORLD_IDS} World ids"));
            return Ok(());
        }
        for (field, id) in ids {
            if ops.world_json(&self.caller.tenant, id).await?.is_none() {
                self.refuse(field, format!("there is no World node `{}`", text::line(id, 80)));
            }
        }
        Ok(())
    }
}

/// What is wrong with a model is no reason to say that its bank was not found.
pub(super) fn unfit(status: Status) -> Status {
    Status::failed_precondition(status.message())
}

/// Refuses a tool that the mission forbids.
pub(super) fn unblocked(plan: &Plan, kind: ComponentKind, name: &Name) -> Result<()> {
    if kind == ComponentKind::Tool && plan.constraints.blocked_tools.iter().any(|blocked| **blocked == **name) {
        return Err(Status::failed_precondition(format!("tool `{name}` is among the mission's blocked_tools")));
    }
    Ok(())
}
