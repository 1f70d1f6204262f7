//! The spans of a traced run: the run, its nodes, their passes and each lease.
//!
//! They follow from the events, like all else. So a span that one replica began is ended by any other.

use super::{Event, Holder, Judgement, NodeEvent, Release, Run, Spent, Status, Step};
use crate::{
    plan::NodeIndex,
    types::{JobId, Timestamp, Trace, WorkId},
};

/// A span that has ended. It holds no text of a user, an agent or a tool.
#[derive(Debug, Clone)]
pub struct Span {
    pub own: Trace,
    pub parent: Trace,
    pub of: Subject,
    pub node: Option<NodeIndex>,
    pub began_at: Timestamp,
    pub ended_at: Timestamp,
    pub outcome: &'static str,
}

#[derive(Debug, Clone, Copy)]
pub enum Subject {
    Run(Spent),
    Node(Spent),
    Pass { job: JobId, number: usize },
    Lease { id: WorkId, step: Step, holder: Holder },
}

/// Those that a node has begun and not ended.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct OpenSpans {
    node: Option<(Trace, Timestamp)>,
    pass: Option<(Trace, Timestamp)>,
}

fn ends_pass(event: &NodeEvent) -> bool {
    matches!(event, NodeEvent::Judged { .. } | NodeEvent::JobClosed(_) | NodeEvent::Ended { .. })
}

fn outcome_of_lease(event: &NodeEvent) -> &'static str {
    match event {
        NodeEvent::Released { cause: Release::Lost, .. } => "lost",
        NodeEvent::Released { cause: Release::Returned, .. } => "returned",
        NodeEvent::Released { cause: Release::Postponed(_), .. } => "postponed",
        NodeEvent::Released { cause: Release::Failed(_), .. }
        | NodeEvent::Retrying { .. }
        | NodeEvent::TurnEnded { error: Some(_), .. }
        | NodeEvent::Judged { judgement: Judgement::Error(_), .. }
        | NodeEvent::Ended { status: Status::Failed, .. } => "failed",
        NodeEvent::JobClosed(_) | NodeEvent::Rewound { .. } | NodeEvent::Ended { status: Status::Cancelled, .. } => {
            "interrupted"
        }
        _ => "done",
    }
}

impl Run {
    /// The node's part in the fold of `event`.
    pub(super) fn track_spans(&mut self, index: NodeIndex, event: &NodeEvent, at: Timestamp) {
        let Some(trace) = self.origin.trace else { return };
        let (run, seq, node) = (self.id, self.seq, &mut self.nodes[index]);
        let begun = |kind: &str| (trace.within(run, kind, seq), at);
        let takes_passes = node.open_job().is_some() && node.landing.is_none();
        let open = node.spans.get_or_insert_default();
        if matches!(event, NodeEvent::Started | NodeEvent::Queued(_)) {
            open.node.get_or_insert_with(|| begun("node"));
        }
        if takes_passes && matches!(event, NodeEvent::Queued(Step::Turn | Step::Verify)) {
            open.pass.get_or_insert_with(|| begun("pass"));
        }
        if ends_pass(event) {
            open.pass = None;
        }
        if matches!(event, NodeEvent::Ended { .. }) {
            node.spans = None;
        }
    }

    /// Adds the spans that `event` is about to end.
    pub(super) fn end_spans(&self, event: &Event, ended_at: Timestamp, spans: &mut Vec<Span>) {
        let Some(caller) = self.origin.trace else { return };
        let run = caller.within(self.id, "run", 0);
        let mut end = |(own, began_at): (Trace, Timestamp), parent, of, node, outcome: &'static str| {
            spans.push(Span { own, parent, of, node, began_at, ended_at, outcome })
        };
        let (index, event) = match event {
            Event::Node(id, event) => (self.plan.index[id], event),
            Event::Ended { status, .. } => {
                return end((run, self.created_at), caller, Subject::Run(self.spent), None, (*status).into());
            }
            _ => return,
        };
        let open = |index: NodeIndex| self.nodes[index].spans.as_deref();
        let node = &self.nodes[index];
        let Some(&OpenSpans { node: Some(of_node), pass }) = open(index) else { return };
        if let (Some((lease, holder)), Some(work)) = (node.lease(), &node.work)
            && !matches!(event, NodeEvent::Note(_))
        {
            let id = WorkId { run: self.id, lease };
            let (of, parent) = (Subject::Lease { id, step: work.step, holder }, pass.unwrap_or(of_node).0);
            end((caller.of_lease(id), work.changed_at), parent, of, Some(index), outcome_of_lease(event));
        }
        if let (Some(pass), Some(job), true) = (pass, &node.job, ends_pass(event)) {
            let outcome: &'static str = match event {
                NodeEvent::Judged { judgement, .. } => judgement.into(),
                _ => "unjudged",
            };
            end(pass, of_node.0, Subject::Pass { job: job.id, number: job.passes.len() + 1 }, Some(index), outcome);
        }
        if let NodeEvent::Ended { status, .. } = event {
            let outer = self.plan.nodes[index].parent.and_then(|outer| open(outer)?.node);
            let parent = outer.map_or(run, |(outer, _)| outer);
            end(of_node, parent, Subject::Node(node.spent), Some(index), (*status).into());
        }
    }
}
