//! What the holder of a lease must be told. It refers to large values; reading them is left to the caller.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Holder, Job, Origin, Run, Step, Text};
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
        let is_first_turn = node.job.as_ref().is_some_and(|job| job.checkpoint.is_none());
        let named = match (&self.plan.nodes[index].kind, step) {
            (NodeKind::Tool { input, .. }, _) => input.nodes(),
            (NodeKind::Job(spec), Step::Turn | Step::Verify) if is_first_turn || step == Step::Verify => {
                spec.goal.nodes().into_iter().chain(spec.from_nodes.iter().copied()).collect()
            }
            _ => Vec::new(),
        };
        Some(Brief {
            id: WorkId { run: self.id, lease },
            holder,
            step,
            time_limit: self.time_limit(index).map(|due| due.since(now)),
            origin: self.origin.clone(),
            plan: self.plan.clone(),
            node: index,
            job: node.job.clone(),
            outputs: named.into_iter().filter_map(|from| Some((from, self.output(from)?))).collect(),
        })
    }
}
