//! Leased work. A node has at most one piece at a time, and one result is accepted for each lease.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Judgement, NodeEvent, Outcome, Refusal, Run, Verdict, transition::Transition};
use crate::{
    plan::{NodeIndex, NodeKind},
    types::{BankId, Component, ComponentKind, Malformed, MemberId, Name, NodeId, Timestamp, WorkerId},
};

/// How often one piece of work is tried when its worker is lost, or its failure may pass.
pub const MAX_TRIES: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq)]
pub struct Work {
    pub step: Step,
    pub state: WorkState,
    pub changed_at: Timestamp,
    pub failed_tries: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Call,
    Turn,
    Verify,
    Deliver,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WorkState {
    Queued,
    Leased { lease: u32, holder: Holder },
    Delayed { until: Timestamp },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holder {
    pub worker: WorkerId,
    /// Whose slot a turn takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<MemberId>,
}

/// Why a lease ended without a result that counts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Release {
    /// The worker never received it, or gave it back. This is not a try.
    Returned,
    /// The worker was silent for a whole lease.
    Lost,
    Failed(String),
}

/// Where work waits, within a tenant.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    Component(Component),
    Bank(BankId),
    /// Served by the workers that have this agent, without waiting for a member's slot.
    Delivery(Name),
}

impl Queue {
    pub fn of_tool(name: Name) -> Self {
        Self::Component(Component { kind: ComponentKind::Tool, name })
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Component(component) => component.fmt(f),
            Self::Bank(bank) => write!(f, "bank/{bank}"),
            Self::Delivery(agent) => write!(f, "delivery/{agent}"),
        }
    }
}

impl FromStr for Queue {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        match text.split_once('/') {
            Some(("bank", bank)) => bank.parse().map(Self::Bank),
            Some(("delivery", agent)) => agent.parse().map(Self::Delivery),
            _ => text.parse().map(Self::Component),
        }
    }
}

impl Work {
    /// A node's work after one of its events.
    pub(super) fn after(work: Option<Self>, event: &NodeEvent, at: Timestamp) -> Option<Self> {
        let failed_tries = work.as_ref().map_or(0, |work| work.failed_tries);
        let (step, state, failed_tries) = match event {
            NodeEvent::Queued(step) => (*step, WorkState::Queued, failed_tries),
            &NodeEvent::Leased { lease, holder } => (work?.step, WorkState::Leased { lease, holder }, failed_tries),
            NodeEvent::Released { cause, retry_at } => {
                let state = retry_at.map_or(WorkState::Queued, |until| WorkState::Delayed { until });
                (work?.step, state, failed_tries + u32::from(*cause != Release::Returned))
            }
            _ => return None,
        };
        Some(Self { step, state, changed_at: at, failed_tries })
    }

    pub(super) fn retry_at(&self) -> Option<Timestamp> {
        match self.state {
            WorkState::Delayed { until } => Some(until),
            _ => None,
        }
    }
}

impl Run {
    /// The queue that the node's work belongs to, whether or not it is waiting there.
    pub fn queue(&self, index: NodeIndex) -> Option<Queue> {
        match (self.nodes[index].work.as_ref()?.step, &self.plan.nodes[index].kind) {
            (Step::Call, NodeKind::Tool { tool, .. }) => Some(Queue::of_tool(tool.clone())),
            (Step::Turn, _) => Some(Queue::Bank(self.job_spec(index)?.1.id)),
            (Step::Verify, NodeKind::Job(spec)) => Some(Queue::Component(spec.acceptance.as_ref()?.verifier.clone())),
            (Step::Deliver, _) => Some(Queue::Delivery(self.job_spec(index)?.1.agent.clone())),
            _ => None,
        }
    }

    /// Who could do the node's work, in words that follow "waiting for".
    pub fn needs(&self, index: NodeIndex) -> Option<String> {
        Some(match (self.queue(index)?, self.job_spec(index)) {
            (Queue::Bank(_), Some((_, bank))) => format!("a member of bank {} (agent {})", bank.name, bank.agent),
            (Queue::Delivery(agent), _) => format!("a worker with agent/{agent}"),
            (queue, _) => format!("a worker with {queue}"),
        })
    }
}

impl Transition<'_> {
    pub(super) fn waiting_in(&self, node: &NodeId, queue: &Queue) -> Result<NodeIndex, Refusal> {
        let index = *self.run.plan.index.get(node).ok_or(Refusal::Stale)?;
        let queued = self.run.nodes[index].work.as_ref().is_some_and(|work| work.state == WorkState::Queued);
        (queued && self.run.queue(index).as_ref() == Some(queue)).then_some(index).ok_or(Refusal::Stale)
    }

    pub(super) fn held_by(&self, lease: u32, worker: WorkerId) -> Result<NodeIndex, Refusal> {
        let holds = |index: &NodeIndex| self.run.nodes[*index].lease().is_some_and(|(_, by)| by.worker == worker);
        self.run.node_of_lease(lease).filter(holds).ok_or(Refusal::Stale)
    }

    pub(super) fn queue(&mut self, index: NodeIndex, step: Step) {
        self.emit_for(index, NodeEvent::Queued(step));
    }

    pub(super) fn lease(&mut self, index: NodeIndex, holder: Holder) {
        if !self.expire(index) {
            self.emit_for(index, NodeEvent::Leased { lease: self.run.last_lease + 1, holder });
        }
    }

    pub(super) fn finish(&mut self, index: NodeIndex, outcome: &Outcome) {
        if self.expire(index) {
            return;
        }
        match (self.step(index), outcome) {
            (Step::Call, Outcome::Output(output)) => self.complete(index, Some(output.clone())),
            (Step::Turn, Outcome::Turn(turn)) => self.turn_ended(index, turn),
            (Step::Verify, Outcome::Verification { report, protection }) => self.reported(index, report, protection),
            (Step::Deliver, Outcome::Delivery { deliverables, log }) => self.delivered(index, deliverables, log),
            (_, Outcome::Interrupted) => self.release(index, Release::Returned),
            (_, Outcome::Failed { message, retryable: true }) => self.release(index, Release::Failed(message.clone())),
            (_, Outcome::Failed { message, retryable: false }) => self.work_failed(index, message.clone()),
            _ => self.work_failed(index, "the worker sent the result of another kind of work".to_owned()),
        }
    }

    pub(super) fn release(&mut self, index: NodeIndex, cause: Release) {
        let failed_tries = self.run.nodes[index].work.as_ref().map_or(0, |work| work.failed_tries);
        let last_try = failed_tries + 1 >= MAX_TRIES;
        match cause {
            Release::Lost if last_try => self.abandon(index, format!("its worker was lost {MAX_TRIES} times")),
            Release::Failed(message) if last_try => self.work_failed(index, format!("{message} ({MAX_TRIES} tries)")),
            Release::Failed(_) => {
                let retry_at = Some(self.now + FIRST_RETRY * 2u32.pow(failed_tries));
                self.emit_for(index, NodeEvent::Released { cause, retry_at });
            }
            Release::Lost | Release::Returned => self.emit_for(index, NodeEvent::Released { cause, retry_at: None }),
        }
    }

    pub(super) fn give_up_waiting(&mut self, index: NodeIndex, queue: &Queue) {
        let needs = self.run.needs(index).unwrap_or_else(|| queue.to_string());
        self.abandon(index, format!("gave up waiting for {needs}: start a worker whose config has it"));
    }

    /// The work itself failed, and trying it again would not help.
    pub(super) fn work_failed(&mut self, index: NodeIndex, message: String) {
        match self.step(index) {
            Step::Call => self.fail(index, message),
            Step::Turn => self.close(index, Verdict::Failed, format!("the agent's turn failed: {message}")),
            Step::Verify => self.judged(index, Judgement::Error(message), None),
            Step::Deliver => self.fail(index, format!("delivery failed: {message}")),
        }
    }

    fn step(&self, index: NodeIndex) -> Step {
        self.run.nodes[index].work.as_ref().expect("a leased node has work").step
    }
}
