//! What the holder of a lease must be told. It refers to large values; reading them is left to the caller.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Allowance, BankBinding, Child, FirstTry, Gate, Holder, Job, Landing, Origin, Prompt, Run, Status, Step, Task, Text,
};
use crate::{
    plan::{DeliverableKind, JobSpec, NodeIndex, NodeKind, Plan, loops::LoopRole},
    types::{Timestamp, Trace, WorkId},
};

#[derive(Debug, Clone)]
pub struct Brief {
    pub id: WorkId,
    pub holder: Holder,
    pub step: Step,
    /// What is left of the node's time.
    pub time_limit: Option<Duration>,
    pub allowance: Allowance,
    pub origin: Arc<Origin>,
    pub run_created_at: Timestamp,
    pub plan: Arc<Plan>,
    pub node: NodeIndex,
    /// While a merge is checked or landed, its [`Landing::candidate`].
    pub job: Option<Arc<Job>>,
    pub task: Option<Arc<Task>>,
    /// Of a `for_each`, as JSON.
    pub item: Option<Text>,
    /// For an item, what it reads in place of other nodes' outputs.
    pub excerpt: Option<Text>,
    pub landing: Option<Arc<Landing>>,
    /// The subtickets that a new one follows, or that a review is about.
    pub children: Vec<Child>,
    /// The outputs that the work's text and inputs name.
    pub outputs: BTreeMap<NodeIndex, Output>,
    /// For a guard or an evaluation: each node that it reads, with or without an output.
    pub upstream: BTreeMap<NodeIndex, Upstream>,
}

#[derive(Debug, Clone)]
pub struct Upstream {
    /// Skipped, if its edge into this node is not taken.
    pub status: Status,
    pub findings: usize,
    /// Sorts nodes by when they ended.
    pub ended_seq: u64,
}

#[derive(Debug, Clone)]
pub enum Output {
    Json(Text),
    Job(Arc<Job>),
    Child(Child),
    Gate(Arc<Gate>),
}

impl Brief {
    /// What the job that is worked on or verified asks for.
    pub fn spec(&self) -> Option<&JobSpec> {
        match (&self.plan.nodes[self.node].kind, self.task.as_deref()) {
            (NodeKind::Job(spec), _) => Some(spec),
            (_, Some(Task::Job(task))) => {
                Some(task.merge.as_ref().filter(|_| self.landing.is_some()).map_or(&task.spec, |merge| &merge.spec))
            }
            (_, Some(Task::Merge(task))) => Some(&task.spec),
            _ => None,
        }
    }

    pub fn bank(&self) -> Option<&BankBinding> {
        match self.task.as_deref() {
            Some(Task::Job(task)) => Some(&task.bank),
            _ => self.origin.banks.get(&self.spec()?.bank),
        }
    }

    /// The span of its lease.
    pub fn trace(&self) -> Option<Trace> {
        self.origin.trace.map(|trace| trace.of_lease(self.id))
    }

    /// What a sink's writes are named after, so that a retry finds what an earlier run has written.
    pub fn first_try(&self) -> FirstTry {
        self.origin.first_try.unwrap_or(FirstTry { run: self.id.run, at: self.run_created_at })
    }

    /// The node as it was written: for an item of a `for_each`, its parent.
    pub fn written(&self) -> NodeIndex {
        self.plan.nodes[self.node].parent.filter(|_| self.item.is_some()).unwrap_or(self.node)
    }
}

impl Run {
    pub fn output(&self, index: NodeIndex) -> Option<Output> {
        let node = &self.nodes[index];
        match (&node.output, &node.job, self.plan.nodes[index].role()) {
            (_, Some(job), None) => Some(Output::Job(job.clone())),
            (Some(json), ..) => Some(Output::Json(json.clone())),
            (None, Some(_), _) => self.child(index).filter(|_| node.status == Status::Completed).map(Output::Child),
            (None, None, _) => node.gate.clone().map(Output::Gate),
        }
    }

    /// What the node's verifiers judge: its merge if it is landing, and otherwise its job.
    pub fn under_test(&self, index: NodeIndex) -> Option<(&JobSpec, &Arc<Job>)> {
        let node = &self.nodes[index];
        match &node.landing {
            Some(landing) => Some((&node.merge_task()?.spec, &landing.candidate)),
            None => Some((self.job_spec(index)?.0, node.job.as_ref()?)),
        }
    }

    /// `None` unless the node's work is leased.
    pub fn brief(&self, index: NodeIndex, now: Timestamp) -> Option<Brief> {
        let node = &self.nodes[index];
        let (lease, holder) = node.lease()?;
        let step = node.work.as_ref()?.step;
        let planned = &self.plan.nodes[index];
        let needs_goal = step == Step::Verify
            || node.job.as_ref().is_some_and(|job| job.is_fresh() || job.prompt == Prompt::Goal || job.external);
        let mut upstream = BTreeMap::new();
        let written = planned.parent.filter(|_| node.item.is_some()).unwrap_or(index);
        let inputs = || planned.inputs.iter().map(|edge| edge.from);
        let named = match (&planned.kind, step) {
            (NodeKind::Loop(_), Step::Prepare) if node.item.is_some() => Vec::new(),
            (NodeKind::Loop(_), Step::Prepare) => {
                let reads = self.plan.nodes[written].reads().into_iter().chain(inputs());
                upstream.extend(reads.map(|from| (from, self.upstream(from, written))));
                upstream.keys().copied().collect()
            }
            (NodeKind::Loop(_), Step::Call | Step::Review) => inputs().collect(),
            (NodeKind::Loop(_), Step::Evaluate) => node.items.clone(),
            (_, Step::Guard | Step::Evaluate) => {
                let guarded = planned.inputs.iter().filter(|edge| edge.condition.is_some()).map(|edge| edge.from);
                upstream
                    .extend(planned.reads().into_iter().chain(guarded).map(|from| (from, self.upstream(from, index))));
                upstream.keys().copied().collect()
            }
            (NodeKind::Tool { input, .. } | NodeKind::Plugin { params: input, .. }, _) => input.nodes(),
            (NodeKind::Agent { goal, .. }, _) => goal.nodes(),
            (NodeKind::Job(spec), Step::Turn | Step::Verify) if needs_goal => {
                spec.goal.nodes().into_iter().chain(spec.from_nodes.iter().copied()).collect()
            }
            (NodeKind::Job(spec), Step::Deliver)
                if spec.repositories.iter().any(|each| each.deliverable == DeliverableKind::MergeRequest) =>
            {
                spec.goal.nodes()
            }
            _ => Vec::new(),
        };
        let children = match (planned.role(), step) {
            (Some(LoopRole::Subticket), Step::Prepare) if node.item.is_some() => {
                self.nodes[written].items_follow.clone()
            }
            (Some(LoopRole::Subticket), Step::Prepare) => self.predecessors(index),
            (Some(LoopRole::Review), Step::Prepare) => self.finished_children(self.ancestors([index])),
            (_, Step::Review) => node
                .gate
                .iter()
                .flat_map(|gate| &gate.tips)
                .filter_map(|tip| self.child(self.plan.index[&tip.node]))
                .collect(),
            _ => Vec::new(),
        };
        Some(Brief {
            id: WorkId { run: self.id, lease },
            holder,
            step,
            time_limit: self
                .time_limit(index)
                .into_iter()
                .chain(node.work.as_ref()?.until)
                .min()
                .map(|due| due.since(now)),
            allowance: self.allowance(index),
            origin: self.origin.clone(),
            run_created_at: self.created_at,
            plan: self.plan.clone(),
            node: index,
            job: self.under_test(index).map(|(_, job)| job.clone()),
            task: node.task.clone(),
            item: node.item.clone(),
            excerpt: node.item.as_ref().and(self.nodes[written].each()).map(|each| each.excerpt.clone()),
            landing: node.landing.clone(),
            children,
            outputs: named.into_iter().filter_map(|from| Some((from, self.output(from)?))).collect(),
            upstream,
        })
    }

    fn upstream(&self, from: NodeIndex, to: NodeIndex) -> Upstream {
        let node = &self.nodes[from];
        let untaken = self.nodes[to].untaken.iter().flatten().any(|id| *id == self.plan.nodes[from].id);
        let inputs = &self.plan.nodes[to].inputs;
        let edge = inputs.binary_search_by_key(&from, |edge| edge.from).map(|position| &inputs[position]);
        let other_branch = node.status == Status::Completed && edge.is_ok_and(|edge| !self.is_on_branch(edge));
        let status = if untaken || other_branch { Status::Skipped } else { node.status };
        Upstream { status, findings: node.findings.len(), ended_seq: node.ended_seq }
    }
}
