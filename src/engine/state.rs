//! A run as the fold of its events.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{BankBinding, CommandId, Event, Job, NodeEvent, Origin, Text, Work, WorkState};
use crate::{
    plan::{JobSpec, NodeIndex, NodeKind, Plan},
    types::{JobId, RunId, Timestamp},
};

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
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
    pub ended_at: Option<Timestamp>,
    /// In the plan's order.
    pub nodes: Vec<NodeState>,
    /// How many events there have been.
    pub seq: u64,
    pub(super) commands: HashSet<CommandId>,
    pub(super) last_lease: u32,
    pub(super) live_leases: HashMap<u32, NodeIndex>,
    pub(super) deadlines: BTreeSet<(Timestamp, NodeIndex)>,
    pub(super) open_nodes: usize,
    jobs: HashMap<JobId, NodeIndex>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeState {
    pub status: Status,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// JSON. A job node's output is made from its job instead.
    pub output: Option<Text>,
    pub error: Option<String>,
    /// The one piece of work that the node is waiting for.
    pub work: Option<Work>,
    pub job: Option<Arc<Job>>,
    pub(super) ended_inputs: usize,
    deadline: Option<Timestamp>,
}

/// A stored event that does not fit its run.
#[derive(Debug, Clone, thiserror::Error)]
#[error("event {0} does not follow from those before it")]
pub struct Corrupt(pub u64);

impl Run {
    /// A run before its first event.
    pub fn new(id: RunId, origin: Arc<Origin>, plan: Arc<Plan>) -> Self {
        Self {
            id,
            origin,
            status: Status::Pending,
            error: None,
            created_at: Timestamp::default(),
            ended_at: None,
            nodes: vec![NodeState::default(); plan.nodes.len()],
            seq: 0,
            commands: HashSet::new(),
            last_lease: 0,
            live_leases: HashMap::new(),
            deadlines: BTreeSet::new(),
            open_nodes: plan.nodes.len(),
            jobs: HashMap::new(),
            plan,
        }
    }

    pub fn remember(&mut self, commands: &[CommandId]) {
        self.commands.extend(commands);
    }

    pub fn apply(&mut self, event: &Event, at: Timestamp) -> Result<(), Corrupt> {
        self.seq += 1;
        match event {
            Event::Started(_) => (self.status, self.created_at) = (Status::Running, at),
            Event::Ended { status, error } => {
                (self.status, self.error, self.ended_at) = (*status, error.clone(), Some(at));
            }
            Event::Node(id, event) => {
                let index = self.plan.index.get(id).copied();
                index.and_then(|index| self.apply_to_node(index, event, at)).ok_or(Corrupt(self.seq))?;
            }
        }
        Ok(())
    }

    fn apply_to_node(&mut self, index: NodeIndex, event: &NodeEvent, at: Timestamp) -> Option<()> {
        if let Some((lease, _)) = self.nodes[index].lease() {
            self.live_leases.remove(&lease);
        }
        if let NodeEvent::JobOpened(id) = event {
            let (spec, _) = self.job_spec(index)?;
            let verifier = spec.acceptance.as_ref().map(|acceptance| &acceptance.verifier.name);
            let protection = verifier.and_then(|name| self.origin.protections.get(name)).cloned();
            self.nodes[index].job = Some(Arc::new(Job::new(*id, protection, at)));
            self.jobs.insert(*id, index);
        }
        let node = &mut self.nodes[index];
        node.work = Work::after(node.work.take(), event, at);
        if let Some(job) = &mut node.job {
            Arc::make_mut(job).apply(event, at);
        }
        match event {
            NodeEvent::Started => (node.status, node.started_at) = (Status::Running, Some(at)),
            NodeEvent::Leased { lease, .. } => {
                self.last_lease = *lease;
                self.live_leases.insert(*lease, index);
            }
            NodeEvent::Ended { status, output, error } => {
                (node.status, node.ended_at) = (*status, Some(at));
                (node.output, node.error) = (output.clone(), error.clone());
                self.open_nodes = self.open_nodes.checked_sub(1)?;
                for &next in &self.plan.nodes[index].outputs {
                    self.nodes[next].ended_inputs += 1;
                }
            }
            _ => {}
        }
        self.reschedule(index);
        Some(())
    }

    fn reschedule(&mut self, index: NodeIndex) {
        let retry_at = self.nodes[index].work.as_ref().and_then(Work::retry_at);
        let deadline = [retry_at, self.time_limit(index), self.stale_at(index)].into_iter().flatten().min();
        let previous = std::mem::replace(&mut self.nodes[index].deadline, deadline);
        if previous != deadline {
            previous.map(|due| self.deadlines.remove(&(due, index)));
            self.deadlines.extend(deadline.map(|due| (due, index)));
        }
    }

    /// When the node's timeout, or its job's deadline, ends it. Accepted work is delivered however late it is.
    pub(super) fn time_limit(&self, index: NodeIndex) -> Option<Timestamp> {
        let node = &self.nodes[index];
        if node.status.has_ended() || node.job.as_ref().is_some_and(|job| job.closing.is_some()) {
            return None;
        }
        let started_at = node.started_at?;
        let constraints = self.job_spec(index).map(|(spec, _)| &spec.constraints);
        let spans = [self.plan.nodes[index].timeout, constraints.and_then(|limits| limits.max_duration)];
        let ends = spans.into_iter().flatten().map(|span| started_at + span);
        ends.chain(constraints.and_then(|limits| limits.deadline)).min()
    }

    /// When an open job that nobody is working on is given up.
    pub(super) fn stale_at(&self, index: NodeIndex) -> Option<Timestamp> {
        let node = &self.nodes[index];
        let job = node.job.as_ref().filter(|job| job.closing.is_none() && node.lease().is_none())?;
        Some(job.active_at + self.job_spec(index)?.1.stale_limit)
    }

    /// When the run next needs a [`Tick`](super::Command::Tick).
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|(due, _)| *due)
    }

    /// A job, with its node and what that node asks for.
    pub fn job(&self, id: JobId) -> Option<(NodeIndex, &JobSpec, &Job)> {
        let index = *self.jobs.get(&id)?;
        Some((index, self.job_spec(index)?.0, self.nodes[index].job.as_ref()?))
    }

    pub fn node_of_lease(&self, lease: u32) -> Option<NodeIndex> {
        self.live_leases.get(&lease).copied()
    }

    /// What a job node asks for, and the bank that it runs on.
    pub fn job_spec(&self, index: NodeIndex) -> Option<(&JobSpec, &BankBinding)> {
        match &self.plan.nodes[index].kind {
            NodeKind::Job(spec) => Some((spec, self.origin.banks.get(&spec.bank)?)),
            _ => None,
        }
    }
}

impl NodeState {
    /// The number and holder of the live lease on the node's work.
    pub fn lease(&self) -> Option<(u32, super::Holder)> {
        match self.work.as_ref()?.state {
            WorkState::Leased { lease, holder } => Some((lease, holder)),
            _ => None,
        }
    }
}
