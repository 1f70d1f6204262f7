//! Everything that is fixed when a run starts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Adoptable, Found, Protection, Text};
use crate::types::{
    BankId, Component, JobId, MemberId, Money, Name, NodeId, Principal, Role, RunId, Tenant, TicketId, Timestamp, Trace,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub tenant: Tenant,
    /// Whom the run acts for.
    pub by: Principal,
    pub role: Role,
    /// The digest under which the mission's definition is stored.
    pub plan: String,
    /// The tenant's catalog that the run was checked against.
    pub revision: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub variables: BTreeMap<String, String>,
    /// By the name or id that the mission uses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub banks: BTreeMap<String, BankBinding>,
    /// By verifier, as its workers last offered it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protections: BTreeMap<Name, Protection>,
    /// The URL of each connector that its jobs use, so that no later edit sends their work elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub connectors: BTreeMap<Name, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub site: Option<Site>,
    /// The URL of the server that it was started on, which links to its jobs start with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Purpose,
    /// Takes the place of the one node's goal or JSON input, and is no template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input: Option<Arc<str>>,
    /// The member that the run's jobs are pinned to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<MemberId>,
    /// Who waits for this run, the outermost first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiters: Vec<Waiter>,
    /// The run under whose grant it was started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_under: Option<RunId>,
    /// Through how many grants the rights of `by` came to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hops: u32,
    /// What callers want back when they read the run, such as its target. No rule looks at these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The run stays pending until it is resumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: bool,
    /// The nodes that completed in the run that this one retries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept: BTreeMap<NodeId, Kept>,
    /// The subtickets that finished there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adoptable: BTreeMap<NodeId, Adoptable>,
    /// For a retry: the run that the retries began with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_try: Option<FirstTry>,
    /// A Loop's run has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ticket: Option<OwningTicket>,
    /// `None`: it was started by hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub firing: Option<Firing>,
    /// The span that it was started under. `None`: it is not traced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<Trace>,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Everything that the engine does is a run. Only missions are listed as such.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Mission,
    /// A job that was opened directly.
    Job,
    /// One call of a tool, agent or plugin.
    Call,
}

/// The config that a run was started with. Projects that share a data folder may use the same names for different
/// things, so what this config defines is run only by workers that have it too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub id: Name,
    pub components: BTreeSet<Component>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwningTicket {
    pub id: TicketId,
    /// The orchestrator's branch.
    pub branch: String,
    /// It was made for the run, and its status follows the run's.
    pub follows: bool,
}

impl OwningTicket {
    /// The one that a run gets if it is given none.
    pub fn made_for(run: RunId) -> Self {
        let id = TicketId(run.0);
        Self { id, branch: id.branch(), follows: true }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FirstTry {
    pub run: RunId,
    pub at: Timestamp,
}

/// What started a Loop's run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    /// The Loop's other triggers are skipped. `None`: all of them complete.
    pub trigger: Option<NodeId>,
    /// The trigger's output, as JSON. `None`: the run's variables.
    pub payload: Option<Text>,
    /// The outputs of a goal's last run, as a JSON object by node id.
    pub previous: Option<Text>,
    /// How many runs its goal has had before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_runs: u32,
    /// How many events in a row have led to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depth: u32,
    /// The digest of its trigger's `key`, which it holds while it lives.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// A run, or one of its jobs, that has delegated and waits for the answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiter {
    pub run: RunId,
    pub node: NodeId,
    pub job: Option<JobId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BankBinding {
    pub id: BankId,
    pub name: Name,
    pub agent: Name,
    pub stale_limit: Duration,
    /// The cap of a job that has none of its own. `None`: the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_budget: Option<Money>,
    /// Its agent was last seen to be one that calls a model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metered: bool,
    /// Its members take no turn until they have signed in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signs_in: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub output: Option<Text>,
    pub findings: Vec<Found>,
}

impl Origin {
    /// Of a mission that names no bank and takes no variable.
    pub fn new(tenant: Tenant, by: Principal, role: Role, plan: String, revision: i64) -> Self {
        Self {
            tenant,
            by,
            role,
            plan,
            revision,
            variables: BTreeMap::new(),
            banks: BTreeMap::new(),
            protections: BTreeMap::new(),
            connectors: BTreeMap::new(),
            site: None,
            server: None,
            purpose: Purpose::Mission,
            input: None,
            member: None,
            waiters: Vec::new(),
            started_under: None,
            hops: 0,
            labels: BTreeMap::new(),
            held: false,
            kept: BTreeMap::new(),
            adoptable: BTreeMap::new(),
            first_try: None,
            ticket: None,
            firing: None,
            trace: None,
        }
    }

    /// Whether a start with this origin can be a repeat of the one that had `first`.
    pub fn repeats(&self, first: &Self) -> bool {
        (&self.tenant, &self.by, self.purpose, &self.variables, &self.input)
            == (&first.tenant, &first.by, first.purpose, &first.variables, &first.input)
    }
}
