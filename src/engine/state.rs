//! What is known of a run.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{
    BankBinding, Call, Child, CommandId, Found, Gate, Holder, Job, Landing, Origin, Sandbox, Share, Spent, Task, Text,
    Work, WorkState, spans::OpenSpans,
};
use crate::{
    plan::{
        JobSpec, NodeIndex, NodeKind, Plan,
        loops::{LoopRole, params::Params},
    },
    types::{BankId, CommitId, JobId, MemberId, NodeId, RunId, Timestamp, WorkerId},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[default]
    Pending,
    Running,
    Waiting,
    Paused,
    Completed,
    Failed,
    Cancelled,
    /// A node on a branch that was not taken.
    Skipped,
    /// A node with a failure upstream.
    Blocked,
}

impl Status {
    /// Whether it blocks the nodes that follow.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Blocked | Self::Cancelled)
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Waiting | Self::Paused)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub id: RunId,
    pub origin: Arc<Origin>,
    pub plan: Arc<Plan>,
    pub status: Status,
    pub error: Option<String>,
    pub created_at: Timestamp,
    /// When it stopped being pending.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// In the plan's order.
    pub nodes: Vec<NodeState>,
    /// How many events there have been.
    pub seq: u64,
    /// The number of findings of all its nodes.
    pub findings: usize,
    pub spent: Spent,
    /// By its own jobs, for each bank and member.
    pub spent_by: BTreeMap<(BankId, Option<MemberId>), Spent>,
    pub(super) spent_outside_jobs: Spent,
    /// The latest of each attempt that a node has delegated.
    pub(super) shares: HashMap<(NodeIndex, (RunId, u32)), Share>,
    /// The worker that runs its shell nodes, if they must share one.
    pub(super) host: Option<WorkerId>,
    /// Whether they must, because one of them detaches.
    pub(super) detaches: bool,
    pub(super) commands: HashSet<CommandId>,
    pub(super) last_lease: u32,
    pub(super) live_leases: HashMap<u32, NodeIndex>,
    pub(super) deadlines: BTreeSet<(Timestamp, NodeIndex)>,
    /// Pending nodes that wait for nothing but their turn, each after its parallel node.
    pub(super) ready: BTreeSet<(Option<NodeIndex>, NodeIndex)>,
    pub(super) open_nodes: usize,
    pub(super) running_nodes: usize,
    pub(super) parked_nodes: usize,
    /// The nodes that wait for a person.
    pub(super) asking: BTreeSet<NodeIndex>,
    /// The gates that hold their commits back.
    pub(super) holding: BTreeSet<NodeIndex>,
    /// Rewound nodes that wait for subtickets besides their inputs.
    pub(super) awaiting: BTreeMap<NodeIndex, Vec<NodeIndex>>,
    /// By target, the nodes that are landing on it. Only the first is at work, or they would keep moving it for each other.
    pub(super) landings: BTreeMap<String, VecDeque<NodeIndex>>,
    /// The merges of `merge_into_parent`, each with the number of its event.
    pub(super) parent_merges: HashMap<CommitId, u64>,
    pub(super) jobs: HashMap<JobId, NodeIndex>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeState {
    pub status: Status,
    /// Of its latest try.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// JSON. A job node's output is made from its job instead.
    pub output: Option<Text>,
    pub error: Option<String>,
    /// The one piece of work that the node is waiting for.
    pub work: Option<Work>,
    pub job: Option<Arc<Job>>,
    /// The jobs of its earlier tries.
    pub past_jobs: Vec<Arc<Job>>,
    pub findings: Vec<Found>,
    /// That of its latest lease to have one.
    pub sandbox: Option<Sandbox>,
    /// Of a Loop's node, once it is prepared.
    pub task: Option<Arc<Task>>,
    /// The sub-node of each item of its `for_each`.
    pub items: Vec<NodeIndex>,
    /// The subtickets that all those items follow, as they were when it was prepared. One may be sent back at any time.
    pub(super) items_follow: Vec<Child>,
    /// Of such a sub-node, as JSON.
    pub item: Option<Text>,
    pub gate: Option<Arc<Gate>>,
    /// How many reviews it has made, through all its rewindings.
    pub reviews: u32,
    pub(super) failed_reviews: u32,
    pub landing: Option<Arc<Landing>>,
    /// The merges that it has made, through all its rewindings.
    pub(super) merges: Vec<CommitId>,
    /// A worker has been asked to open its merge request into this branch.
    pub(super) requested_into: Option<Arc<str>>,
    /// How it ended, in its work's own words.
    pub summary: Option<Arc<str>>,
    /// By all its tries.
    pub spent: Spent,
    /// The model calls of its lease.
    pub calls: BTreeMap<u32, Call>,
    /// By those of them that are settled.
    pub(super) lease_spent: Spent,
    pub retries: u32,
    pub retry_at: Option<Timestamp>,
    /// The inputs whose edge is not taken, once the conditions have been evaluated.
    pub(super) untaken: Option<Vec<NodeId>>,
    /// The number of the event that ended it.
    pub(super) ended_seq: u64,
    /// Likewise, that first started a Loop's node. Jobs open in no fixed order, as they are prepared side by side.
    pub(super) dispatched_seq: Option<u64>,
    pub(super) ended_inputs: usize,
    pub(super) running_sub_nodes: u32,
    pub(super) ended_sub_nodes: usize,
    pub(super) failed_sub_nodes: usize,
    pub(super) deadline: Option<Timestamp>,
    pub(super) spans: Option<Box<OpenSpans>>,
}

impl Run {
    /// A run before its first event.
    pub fn new(id: RunId, origin: Arc<Origin>, plan: Arc<Plan>) -> Self {
        let roots = plan.nodes.iter().enumerate().filter(|(_, node)| node.inputs.is_empty() && node.parent.is_none());
        let detaches = plan.nodes.iter().any(|node| {
matches!(&node.kind, NodeKind::Loop(node) if matches!(&*node.literal, Params::Shell(shell) if shell.detach))
});
        Self {
            id,
            origin,
            status: Status::Pending,
            error: None,
            created_at: Timestamp::default(),
            started_at: None,
            ended_at: None,
            nodes: vec![NodeState::default(); plan.nodes.len()],
            seq: 0,
            findings: 0,
            spent: Spent::default(),
            spent_by: BTreeMap::new(),
            spent_outside_jobs: Spent::default(),
            shares: HashMap::new(),
            host: None,
            detaches,
            running_nodes: 0,
            parked_nodes: 0,
            asking: BTreeSet::new(),
            holding: BTreeSet::new(),
            awaiting: BTreeMap::new(),
            landings: BTreeMap::new(),
            parent_merges: HashMap::new(),
            commands: HashSet::new(),
            last_lease: 0,
            live_leases: HashMap::new(),
            deadlines: BTreeSet::new(),
            ready: roots.map(|(index, _)| (None, index)).collect(),
            open_nodes: plan.nodes.len(),
            jobs: HashMap::new(),
            plan,
        }
    }

    /// A job, with its node and what that node asks for.
    pub fn job(&self, id: JobId) -> Option<(NodeIndex, &JobSpec, &Job)> {
        let index = *self.jobs.get(&id)?;
        let node = &self.nodes[index];
        Some((index, self.job_spec(index)?.0, node.job.iter().chain(&node.past_jobs).find(|job| job.id == id)?))
    }

    pub fn node_of_lease(&self, lease: u32) -> Option<NodeIndex> {
        self.live_leases.get(&lease).copied()
    }

    /// What a job node asks for, and the bank that it runs on.
    pub fn job_spec(&self, index: NodeIndex) -> Option<(&JobSpec, &BankBinding)> {
        match &self.plan.nodes[index].kind {
            NodeKind::Job(spec) => Some((spec, self.origin.banks.get(&spec.bank)?)),
            _ => self.nodes[index].job_task().map(|task| (&task.spec, &task.bank)),
        }
    }

    /// Those of a parallel node, or of a `for_each`.
    pub fn sub_nodes(&self, index: NodeIndex) -> &[NodeIndex] {
        match &self.plan.nodes[index].kind {
            NodeKind::Parallel { sub_nodes, .. } => sub_nodes,
            _ => &self.nodes[index].items,
        }
    }

    pub fn ended_sub_nodes(&self, index: NodeIndex) -> usize {
        self.nodes[index].ended_sub_nodes
    }

    /// The completed nodes that a retry keeps: all but those with something upstream that it runs again.
    pub fn worth_keeping(&self) -> Vec<NodeIndex> {
        let (mut stale_inputs, mut again) = (vec![false; self.nodes.len()], vec![false; self.nodes.len()]);
        for (index, node) in self.plan.nodes.iter().enumerate() {
            stale_inputs[index] = node.inputs.iter().any(|edge| again[edge.from])
                || node.parent.is_some_and(|parent| stale_inputs[parent]);
            // What a gate saw, or a merge landed, was the old run's jobs. A subticket gets a new one, which may adopt its work.
            let holds_commits = self.child(index).is_some()
                || self.nodes[index].gate.as_ref().is_some_and(|gate| !gate.tips.is_empty())
                || node.role() == Some(LoopRole::Merge);
            if stale_inputs[index] || holds_commits || self.nodes[index].status.is_failure() {
                std::iter::successors(Some(index), |&inner| self.plan.nodes[inner].parent)
                    .for_each(|outer| again[outer] = true);
            }
        }
        (0..self.nodes.len()).filter(|&index| !again[index] && self.nodes[index].status == Status::Completed).collect()
    }

    /// The share of its nodes that have ended, from 0 to 1.
    pub fn progress(&self) -> f64 {
        1.0 - self.open_nodes as f64 / self.nodes.len() as f64
    }
}

impl NodeState {
    /// The number and holder of the live lease on the node's work.
    pub fn lease(&self) -> Option<(u32, Holder)> {
        match self.work.as_ref()?.state {
            WorkState::Leased { lease, holder } => Some((lease, holder)),
            _ => None,
        }
    }

    pub fn open_job(&self) -> Option<&Job> {
        self.job.as_deref().filter(|job| job.closing.is_none())
    }
}
