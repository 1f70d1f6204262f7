//! Approvals and reviews. A gate fixes the commits that it is about, and while it is parked it has no work.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Child, NodeEvent, Refusal, Report, Rework, Run, Status, Step, Task, Text, Tip, transition::Transition};
use crate::{
    plan::NodeIndex,
    types::{CommitId, NodeId, Principal, Timestamp, text},
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Gate {
    pub tips: Vec<Tip>,
    /// The latest review of those commits.
    pub review: Option<Report>,
    pub decision: Option<Decision>,
    pub parked_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub action: GateAction,
    pub by: Principal,
    /// A comment, or for a return what the agents are told.
    pub text: Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GateAction {
    Approve,
    /// Also for a failed review.
    Reject,
    Return,
    Accept,
    ReviewAgain,
}

/// A decision, and what its maker was looking at.
#[derive(Debug, Clone)]
pub struct GateCommand {
    pub node: NodeId,
    pub decision: Decision,
    /// When the gate parked. If it has parked again since, its approvers and findings may be others.
    pub parked_at: Option<Timestamp>,
    pub commits: BTreeSet<CommitId>,
    /// For a return: the subtickets that go back. Empty: all that were reviewed.
    pub only: BTreeSet<NodeId>,
}

impl Gate {
    pub fn commits(&self) -> BTreeSet<CommitId> {
        self.tips.iter().map(|tip| tip.commits.head.clone()).collect()
    }

    /// Whether its commits have been turned down, or have failed a review that nobody has overruled.
    fn holds_back(&self) -> bool {
        match self.decision.as_ref().map(|decision| decision.action) {
            Some(GateAction::Approve | GateAction::Accept) => false,
            Some(GateAction::Reject) => true,
            _ => self.review.as_ref().is_some_and(|review| !review.pass),
        }
    }
}

impl Run {
    /// When a parked approval is given up.
    pub(super) fn gate_limit(&self, index: NodeIndex) -> Option<Timestamp> {
        let node = Some(&self.nodes[index]).filter(|node| node.status == Status::Waiting)?;
        let Task::Approval { timeout, .. } = node.task.as_deref()? else { return None };
        Some(node.gate.as_ref()?.parked_at? + (*timeout)?)
    }

    pub(super) fn update_holding(&mut self, index: NodeIndex) {
        if self.nodes[index].gate.as_ref().is_some_and(|gate| gate.holds_back()) {
            self.holding.insert(index);
        } else {
            self.holding.remove(&index);
        }
    }

    /// As callers see it: a run that can do nothing until a gate is decided is waiting.
    pub fn shown_status(&self) -> Status {
        let waits = self.status == Status::Running && self.parked_nodes > 0 && self.running_nodes == 0;
        if waits { Status::Waiting } else { self.status }
    }
}

impl Transition<'_> {
    pub(super) fn ask_approval(&mut self, index: NodeIndex) {
        self.emit_for(index, NodeEvent::Shown(self.run.mergeable_tips()));
        self.emit_for(index, NodeEvent::Parked);
    }

    pub(super) fn ask_review(&mut self, index: NodeIndex) {
        let children = self.run.finished_children(self.run.ancestors([index]));
        self.emit_for(index, NodeEvent::Shown(children.iter().filter_map(Child::tip).collect()));
        self.queue(index, Step::Review);
    }

    pub(super) fn reviewed(&mut self, index: NodeIndex, report: &Report) {
        self.emit_for(index, NodeEvent::Reviewed(report.clone()));
        let node = &self.run.nodes[index];
        match node.task.as_deref() {
            _ if report.pass => self.complete(index, None),
            Some(Task::Review { max_rounds, .. }) if node.failed_reviews >= *max_rounds => {
                let findings = text::line(report.text.start(), 300);
                self.fail(
                    index,
                    format!("the review failed, and the rounds ran out (max_rounds is {max_rounds}): {findings}"),
                );
            }
            _ => self.emit_for(index, NodeEvent::Parked),
        }
    }

    pub(super) fn decide_gate(&mut self, command: &GateCommand) -> Result<(), Refusal> {
        let GateCommand { node, decision, parked_at, commits, only } = command;
        let index = *self.run.plan.index.get(node).ok_or(Refusal::NotParked)?;
        let state = &self.run.nodes[index];
        let in_time = self.run.gate_limit(index).into_iter().chain(self.run.run_limit()).all(|due| due > self.now);
        let gate =
            state.gate.as_ref().filter(|_| state.status == Status::Waiting && in_time).ok_or(Refusal::NotParked)?;
        let is_approval = matches!(state.task.as_deref(), Some(Task::Approval { .. }));
        match decision.action {
            _ if gate.parked_at != *parked_at => return Err(Refusal::StaleCommits),
            GateAction::Reject => {}
            action if is_approval != (action == GateAction::Approve) => return Err(Refusal::WrongGate(action)),
            _ if *commits != gate.commits() => return Err(Refusal::StaleCommits),
            _ => {}
        }
        let is_named = |child: &NodeIndex| {
            let names = |node: NodeIndex| only.contains(&self.run.plan.nodes[node].id);
            only.is_empty() || names(*child) || self.run.plan.nodes[*child].parent.is_some_and(names)
        };
        let children: Vec<_> = gate.tips.iter().map(|tip| self.run.plan.index[&tip.node]).filter(is_named).collect();
        if decision.action == GateAction::Return && children.is_empty() {
            return Err(Refusal::NothingToReturn);
        }

        self.emit_for(index, NodeEvent::Decided(decision.clone()));
        match decision.action {
            GateAction::Approve | GateAction::Accept => self.complete(index, None),
            GateAction::ReviewAgain => self.queue(index, Step::Review),
            GateAction::Return => {
                self.send_back(index, &children, &Rework { feedback: decision.text.clone(), onto: None })
            }
            GateAction::Reject => {
                let comment = Some(text::line(decision.text.start(), 300)).filter(|comment| !comment.is_empty());
                let comment = comment.map(|comment| format!(": {comment}")).unwrap_or_default();
                self.fail(index, format!("rejected by {}{comment}", decision.by));
            }
        }
        Ok(())
    }
}
