//! Leased work. A node has at most one piece at a time, and one result is accepted for each lease.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Judgement, NodeEvent, Note, Outcome, Pause, Queue, Refusal, Report, Verdict, origin::is_default,
    transition::Transition,
};
use crate::{
    plan::NodeIndex,
    types::{MemberId, NodeId, Score, Timestamp, WorkerId},
};

const LONGEST_RETRY: Duration = Duration::from_secs(120);
/// Long enough for a weekly quota.
pub(super) const LONGEST_POSTPONEMENT: Duration = Duration::from_hours(8 * 24);
const SHORTEST_POSTPONEMENT: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq)]
pub struct Work {
    pub step: Step,
    pub state: WorkState,
    pub changed_at: Timestamp,
    pub failed_tries: u32,
    /// When its lease fails if it has not been answered.
    pub until: Option<Timestamp>,
    /// Since when it has been put off, and for what most lately.
    pub postponed: Option<(Timestamp, Arc<str>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Step {
    /// Evaluate the conditions on the edges into a node that has not started.
    Guard,
    /// Fill in the params of a Loop's node.
    Prepare,
    /// Work out a condition, a join, or the output of a node that has others do its work.
    Evaluate,
    /// Run a tool, an agent or a plugin once.
    Call,
    Turn,
    Verify,
    Deliver,
    Review,
    Merge,
    /// Move a branch to a merge that has passed its checks.
    Land,
}

impl Step {
    /// Whether the server does it itself.
    pub fn is_evaluation(self) -> bool {
        matches!(self, Self::Guard | Self::Prepare | Self::Evaluate)
    }

    /// How often it is tried when its worker is lost, or its failure may pass. Accepted work has been paid for, so its
    /// delivery outlasts a forge's outage of about twenty minutes.
    pub fn max_tries(self) -> u32 {
        if matches!(self, Self::Deliver | Self::Merge | Self::Land) { 16 } else { 5 }
    }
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<MemberId>,
    /// A component or member that someone else wrote.
    #[serde(default, skip_serializing_if = "is_default")]
    pub external: bool,
    /// It takes one of the slots for calls of models and services.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote: bool,
    /// What a Muster worker runs programs in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandbox: Option<Sandbox>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Sandbox {
    Bwrap,
    Landlock,
}

/// Why a lease ended without a result that counts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Release {
    /// The worker never received it, or gave it back. This is not a try.
    Returned,
    /// The worker was silent for a whole lease.
    Lost,
    Failed(String),
    /// What it waits for. This is not a try either.
    Postponed(String),
}

impl Work {
    /// A node's work after one of its events.
    pub(super) fn after(work: Option<Self>, event: &NodeEvent, at: Timestamp) -> Option<Self> {
        let failed_tries = work.as_ref().map_or(0, |work| work.failed_tries);
        let mut answer_by = None;
        let mut postponed = work.as_ref().and_then(|work| work.postponed.clone());
        let (step, state, failed_tries) = match event {
            NodeEvent::Note(_) => return work,
            NodeEvent::TurnEnded { pause: Some(Pause::Quota { .. }), .. } => {
                (Step::Turn, WorkState::Queued, failed_tries)
            }
            NodeEvent::Queued(step) => (*step, WorkState::Queued, failed_tries),
            &NodeEvent::Leased { lease, holder, until } => {
                answer_by = until;
                (work?.step, WorkState::Leased { lease, holder }, failed_tries)
            }
            NodeEvent::Released { cause, retry_at } => {
                let state = retry_at.map_or(WorkState::Queued, |until| WorkState::Delayed { until });
                if let Release::Postponed(reason) = cause {
                    postponed = Some((postponed.map_or(at, |(since, _)| since), reason.as_str().into()));
                } else if *cause != Release::Returned {
                    postponed = None;
                }
                (work?.step, state, failed_tries + u32::from(matches!(cause, Release::Lost | Release::Failed(_))))
            }
            _ => return None,
        };
        Some(Self { step, state, changed_at: at, failed_tries, until: answer_by, postponed })
    }

    pub fn retry_at(&self) -> Option<Timestamp> {
        match self.state {
            WorkState::Delayed { until } => Some(until),
            _ => None,
        }
    }
}

impl Transition<'_> {
    pub(super) fn waiting_in(&self, node: &NodeId, queue: &Queue) -> Result<NodeIndex, Refusal> {
        let index = *self.run.plan.index.get(node).ok_or(Refusal::Stale)?;
        let waiting = self.run.waiting_in(index).filter(|(_, there)| there == queue);
        waiting.map(|_| index).ok_or(Refusal::Stale)
    }

    pub(super) fn held_by(&self, lease: u32, worker: WorkerId) -> Result<NodeIndex, Refusal> {
        let holds = |index: &NodeIndex| self.run.nodes[*index].lease().is_some_and(|(_, by)| by.worker == worker);
        self.run.node_of_lease(lease).filter(holds).ok_or(Refusal::Stale)
    }

    pub(super) fn queue(&mut self, index: NodeIndex, step: Step) {
        self.emit_for(index, NodeEvent::Queued(step));
    }

    pub(super) fn lease(&mut self, index: NodeIndex, holder: Holder, within: Option<Duration>) {
        if !self.expire(index) {
            let own_limit = match self.step(index) {
                Step::Call => self.run.plan.nodes[index].timeout.is_some(),
                step => step == Step::Turn,
            };
            let until = within.filter(|_| !own_limit).map(|within| self.now + within);
            self.emit_for(index, NodeEvent::Leased { lease: self.run.last_lease + 1, holder, until });
        }
    }

    pub(super) fn finish(&mut self, index: NodeIndex, outcome: &Outcome) {
        if self.expire(index) {
            return;
        }
        match (self.step(index), outcome) {
            (Step::Guard, Outcome::Guard { untaken }) => {
                self.emit_for(index, NodeEvent::Guarded { untaken: untaken.clone() })
            }
            (Step::Prepare | Step::Call | Step::Evaluate, Outcome::Output(output)) => {
                self.complete(index, Some(output.clone()))
            }
            (Step::Call, Outcome::OutputWithFindings(output, findings)) => {
                self.keep_findings(index, findings);
                self.complete(index, Some(output.clone()));
            }
            (Step::Prepare, Outcome::Prepared(task)) => self.prepared(index, task),
            (Step::Prepare, Outcome::Abort) => self.abort(index),
            (Step::Prepare | Step::Call | Step::Evaluate, Outcome::Ran { output, summary, error }) => {
                self.ran(index, output.clone(), summary, error.clone())
            }
            (Step::Review, Outcome::Verification { report, .. }) => self.reviewed(index, report),
            (Step::Merge | Step::Land, Outcome::Landing(outcome)) => self.go_on_landing(index, outcome),
            (Step::Verify, Outcome::Verification { report, .. }) if self.run.nodes[index].landing.is_some() => {
                self.merge_checked(index, report)
            }
            (Step::Turn, Outcome::Turn(turn)) => self.turn_ended(index, turn),
            (Step::Verify, Outcome::Verification { report, protection }) => self.reported(index, report, protection),
            (Step::Deliver, Outcome::Delivery { deliverables, log }) => self.delivered(index, deliverables, log),
            (Step::Land, Outcome::Postponed { wait, reason }) => self.wait_for_forge(index, *wait, reason),
            (_, Outcome::Postponed { wait, reason }) => self.postpone(index, *wait, reason),
            (_, Outcome::Interrupted) => self.release(index, Release::Returned),
            (_, Outcome::Failed { message, retryable: true }) => self.release(index, Release::Failed(message.clone())),
            (_, Outcome::Failed { message, retryable: false }) => self.work_failed(index, message.clone()),
            _ => self.work_failed(index, "the worker sent the result of another kind of work".to_owned()),
        }
    }

    pub(super) fn release(&mut self, index: NodeIndex, cause: Release) {
        let failed_tries = self.run.nodes[index].work.as_ref().map_or(0, |work| work.failed_tries);
        let tries = self.step(index).max_tries();
        let last_try = failed_tries + 1 >= tries;
        match cause {
            Release::Lost if last_try => self.abandon(index, format!("its worker was lost {tries} times")),
            Release::Failed(message) if last_try => self.work_failed(index, format!("{message} ({tries} tries)")),
            Release::Failed(_) => {
                let retry_at = Some(self.now + (FIRST_RETRY * 2u32.pow(failed_tries)).min(LONGEST_RETRY));
                self.emit_for(index, NodeEvent::Released { cause, retry_at });
            }
            Release::Lost | Release::Returned | Release::Postponed(_) => {
                self.emit_for(index, NodeEvent::Released { cause, retry_at: None })
            }
        }
    }

    pub(super) fn postpone(&mut self, index: NodeIndex, wait: Duration, reason: &str) {
        let postponed = self.run.nodes[index].work.as_ref().and_then(|work| work.postponed.as_ref());
        if postponed.is_some_and(|(since, _)| self.now.since(*since) >= LONGEST_POSTPONEMENT) {
            let waited = humantime::format_duration(LONGEST_POSTPONEMENT);
            return self.abandon(index, format!("gave up after {waited} of waiting for {reason}"));
        }
        let retry_at = Some(self.now + wait.clamp(SHORTEST_POSTPONEMENT, LONGEST_POSTPONEMENT));
        self.emit_for(index, NodeEvent::Released { cause: Release::Postponed(reason.to_owned()), retry_at });
    }

    pub(super) fn give_up_waiting(&mut self, index: NodeIndex, queue: &Queue) {
        match queue {
            Queue::Seated(_) if self.step(index) == Step::Deliver => self.deliver_without_member(index),
            _ if matches!(self.run.queue_anywhere(index), Some(Queue::Host(_))) => {
                self.emit_for(index, NodeEvent::Note(Note::Unhosted))
            }
            Queue::Member(_) | Queue::Seated(_) => self.emit_for(index, NodeEvent::Note(Note::Unseated)),
            _ => {
                let needs = self.run.needs(index).unwrap_or_else(|| queue.to_string());
                let signs_in =
                    self.step(index) == Step::Turn && self.run.job_spec(index).is_some_and(|(_, bank)| bank.signs_in);
                let remedy = if signs_in { "" } else { ": start a worker whose config has it" };
                self.abandon(index, format!("gave up waiting for {needs}{remedy}"));
            }
        }
    }

    /// The work itself failed, and trying it again would not help.
    pub(super) fn work_failed(&mut self, index: NodeIndex, message: String) {
        match self.step(index) {
            Step::Guard | Step::Prepare | Step::Evaluate | Step::Call | Step::Merge | Step::Land => {
                self.fail(index, message)
            }
            Step::Review => {
                let text = format!("The review gave no verdict: {message}");
                self.reviewed(index, &Report { pass: false, score: Score::default(), text: text.as_str().into() })
            }
            Step::Verify if self.run.nodes[index].landing.is_some() => {
                self.fail(index, format!("nothing landed, because the merge could not be checked: {message}"))
            }
            Step::Turn => self.close(index, Verdict::Failed, format!("the agent's turn failed: {message}")),
            Step::Verify => self.judged(index, Judgement::Error(message), None),
            Step::Deliver if self.job(index).external => self.fail(index, format!("delivery failed: {message}")),
            Step::Deliver => {
                let job = self.job(index).id;
                self.fail(index, format!("delivery failed: {message}; `muster job checkout {job} DIR` gives the work"));
            }
        }
    }

    pub(super) fn step(&self, index: NodeIndex) -> Step {
        self.run.nodes[index].work.as_ref().expect("a leased node has work").step
    }
}
