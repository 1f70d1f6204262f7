//! What the holder of a lease must be told. It refers to large values; reading them is left to the caller.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Holder, Job, Origin, Run, Status, Step, Text};
use crate::{
    plan::{NodeIndex, NodeKind, Plan},
    types::{Timestamp, WorkId},
};

#[derive(Debug, Clone)]
pub struct Brief {
    pub id: WorkId,
    pub holder: Holder,
    pub step: Step,
    /// What is left of the node's time.
    pub time_limit: Option<Duration>,
    pub origin: Arc<Origin>,
    pub plan: Arc<Plan>,
    pub node: NodeIndex,
    pub job: Option<Arc<Job>>,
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
}

impl Run {
    pub fn output(&self, index: NodeIndex) -> Option<Output> {
        let node = &self.nodes[index];
        node.job.clone().map(Output::Job).or_else(|| node.output.clone().map(Output::Json))
    }

    /// `None` unless the node's work is leased.
    pub fn brief(&self, index: NodeIndex, now: Timestamp) -> Option<Brief> {
        let node = &self.nodes[index];
        let (lease, holder) = node.lease()?;
        let step = node.work.as_ref()?.step;
        let planned = &self.plan.nodes[index];
        let needs_goal =
            step == Step::Verify || node.job.as_ref().is_some_and(|job| job.checkpoint.is_none() || job.external);
        let mut upstream = BTreeMap::new();
        let named = match (&planned.kind, step) {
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
            origin: self.origin.clone(),
            plan: self.plan.clone(),
            node: index,
            job: node.job.clone(),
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
