//! The checked graph that the engine runs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    loops::{Loop, LoopNode, LoopRole, params::Mode},
    template::{JsonTemplate, Template},
};
use crate::{
    proto::gibson::types::v1::Task,
    types::{Component, Money, Name, NodeId, Score, Timestamp},
};

/// A node's position in [`Plan::nodes`]. It is never stored.
pub type NodeIndex = usize;

/// An acyclic graph in which every reference resolves.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub name: String,
    /// `mission.goal` in CEL.
    pub description: String,
    /// The id or name of the target that its runs have by default. May be empty.
    pub target_ref: String,
    /// Each node comes after its inputs, and a parallel node before its sub-nodes.
    pub nodes: Vec<Node>,
    pub index: HashMap<NodeId, NodeIndex>,
    /// The variables that its text refers to. A run must be given all of them.
    pub variables: BTreeSet<String>,
    pub constraints: MissionConstraints,
    /// The repositories that tool and agent nodes start in.
    pub workspace: Vec<WorkspaceRepository>,
    /// Paths of valid fields that are set, and that the plan does not carry. A run is refused while there are any.
    pub unsupported: Vec<String>,
    /// `None` for a mission.
    pub looped: Option<Arc<Loop>>,
    /// How many JSON values it was built from. They take far more memory than their text.
    pub values: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub id: NodeId,
    pub kind: NodeKind,
    /// One edge for each node that this one waits for, in the plan's order.
    pub inputs: Vec<Edge>,
    /// The nodes that wait for this one.
    pub outputs: Vec<NodeIndex>,
    /// The parallel node that this is a sub-node of.
    pub parent: Option<NodeIndex>,
    pub timeout: Option<Duration>,
    pub retry: Option<RetryPolicy>,
    /// The ancestors that its CEL expressions name, and in a Loop its references and templates.
    pub(super) named: Vec<NodeIndex>,
    /// Whether one of them uses `nodes` as a whole.
    pub(super) reads_inputs: bool,
}

impl Node {
    /// The copy of a node with `for_each` that works on one item. It may read all that `self` may.
    pub fn item(&self, position: usize, parent: NodeIndex) -> Self {
        let (id, parent) = (self.id.item(position), Some(parent));
        Self {
            id,
            kind: self.kind.clone(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            parent,
            timeout: None,
            retry: None,
            named: Vec::new(),
            reads_inputs: false,
        }
    }

    /// Such as `tool` or `gate`.
    pub fn type_name(&self) -> &'static str {
        self.role().map_or_else(|| (&self.kind).into(), LoopRole::node_type)
    }

    pub fn role(&self) -> Option<LoopRole> {
        if let NodeKind::Loop(node) = &self.kind { Some(node.role) } else { None }
    }

    /// The instant by which its job or its agent's task must be done.
    pub fn deadline(&self) -> Option<Timestamp> {
        match &self.kind {
            NodeKind::Job(spec) => spec.constraints.deadline,
            NodeKind::Agent { task, .. } => task.constraints.as_ref()?.deadline.map(Into::into),
            _ => None,
        }
    }

    /// The nodes that its condition, aggregator and incoming edge conditions read, a join's sources and a parallel
    /// node's sub-nodes; in a Loop, those that its params name. In the plan's order.
    pub fn reads(&self) -> Vec<NodeIndex> {
        let mut reads: BTreeSet<_> = self.named.iter().copied().collect();
        if self.reads_inputs {
            reads.extend(self.inputs.iter().map(|edge| edge.from));
        }
        if let NodeKind::Join { wait_for: merged, .. } | NodeKind::Parallel { sub_nodes: merged, .. } = &self.kind {
            reads.extend(merged);
        }
        reads.into_iter().collect()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Edge {
    pub from: NodeIndex,
    /// Its position among the `edges` as they are written, or else 0.
    pub place: usize,
    /// The answer of the condition node `from` that leads here.
    pub branch: Option<bool>,
    /// A CEL expression that must hold for the edge to be taken.
    pub condition: Option<String>,
}

#[derive(Debug, Clone, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum NodeKind {
    Agent {
        agent: Name,
        goal: Template,
        context: Map<String, Value>,
        /// As written, but with `max_turns` held to the mission's cap. Its goal is not filled in.
        task: Box<Task>,
        limits: Box<Constraints>,
    },
    Tool {
        tool: Name,
        input: JsonTemplate,
    },
    Plugin {
        plugin: Name,
        method: String,
        params: JsonTemplate,
    },
    Condition {
        expression: String,
    },
    /// A `max_concurrency` of `None` sets no bound.
    Parallel {
        sub_nodes: Vec<NodeIndex>,
        max_concurrency: Option<u32>,
    },
    Join {
        wait_for: Vec<NodeIndex>,
        strategy: MergeStrategy,
    },
    Job(Box<JobSpec>),
    Loop(LoopNode),
}

#[derive(Debug, Clone, PartialEq)]
pub enum MergeStrategy {
    Concat,
    Reduce,
    First,
    Last,
    /// A CEL expression over `sources`.
    Custom(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct RetryPolicy {
    /// At least 1.
    pub max_retries: u32,
    pub backoff: Backoff,
    pub initial_delay: Duration,
    pub max_delay: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Backoff {
    Constant,
    Linear,
    Exponential { multiplier: f64 },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    /// A bank's name or id.
    pub bank: String,
    #[serde(skip)]
    pub goal: Template,
    pub repositories: Vec<Repository>,
    pub credential_names: Vec<String>,
    /// Ancestors whose outputs the job is given.
    #[serde(skip)]
    pub from_nodes: Vec<NodeIndex>,
    pub world_nodes: Vec<String>,
    pub context: BTreeMap<String, Value>,
    /// `None`: the job waits for someone who may close it.
    pub acceptance: Option<Acceptance>,
    /// In place of its bank's.
    pub model: Option<String>,
    pub mode: Mode,
    pub constraints: Constraints,
}

impl JobSpec {
    pub fn verifiers(&self) -> &[Verifier] {
        self.acceptance.as_ref().map_or(&[], |acceptance| &acceptance.verifiers)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    /// Unique within the job.
    pub name: Name,
    /// Without the `connector/` prefix.
    pub connector: Name,
    /// A relative path with no `..`, which is appended to the connector's URL.
    pub project: String,
    /// `None`: the default branch.
    pub base_branch: Option<String>,
    pub deliverable: DeliverableKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeliverableKind {
    PushBranch,
    MergeRequest,
    None,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    /// Each must accept the work, in this order. With none, the end of a turn is enough.
    pub verifiers: Vec<Verifier>,
    pub passing_score: Score,
    /// At least 1.
    pub max_passes: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verifier {
    pub component: Component,
    /// Of a plugin.
    pub method: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Constraints {
    pub max_turns: Option<u32>,
    /// Binds metered agents only.
    pub max_budget: Option<Money>,
    pub max_tokens: Option<u64>,
    /// Only an agent node has one.
    pub max_tokens_per_call: Option<u32>,
    pub deadline: Option<Timestamp>,
    /// Counted from the job's opening.
    pub max_duration: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct WorkspaceRepository {
    /// Unique within the workspace.
    pub name: Name,
    /// Must lie under one of the tenant's connectors.
    pub url: String,
    /// `None`: the default branch.
    pub branch: Option<String>,
    /// Must be that connector's secret.
    pub credential_name: Option<String>,
}

/// What binds the whole run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MissionConstraints {
    pub max_duration: Option<Duration>,
    /// For each job and agent node.
    pub max_turns_per_agent: Option<u32>,
    pub max_cost: Option<Money>,
    pub max_tokens: Option<u64>,
    pub max_tokens_per_call: Option<u32>,
    /// In lower case. No tool or agent whose `domains` reach one of them may run.
    pub blocked_domains: Vec<String>,
    /// The run fails once it has found more.
    pub max_findings: Option<u32>,
    /// Findings below this `gibson.types.v1.FindingSeverity` are not kept.
    pub severity_threshold: Option<i32>,
    /// Findings without evidence are not kept.
    pub require_evidence: bool,
    pub blocked_tools: Vec<String>,
}
