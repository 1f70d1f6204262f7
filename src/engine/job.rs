//! A job as the fold of its node's events.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Checkpoint, Commits, Deliverable, Input, NodeEvent, Note, Origin, Pass, Pause, PermissionAnswer, PermissionRequest,
    Prompt, Protection, Receipt, Report, Reported, Rework, Spent, Status, Step, Text, Tip,
};
use crate::{
    plan::{JobSpec, Verifier},
    types::{CommitId, JobId, MemberId, Name, Principal, Score, Timestamp, WorkerId},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: JobId,
    /// As in its run's origin.
    pub server: Option<Arc<str>>,
    pub opened_at: Timestamp,
    pub last_input_at: Timestamp,
    pub(super) active_at: Timestamp,
    /// Who took the latest turn.
    pub member: Option<MemberId>,
    pub worker: Option<WorkerId>,
    /// The only member that may take its next turn.
    pub seat: Option<MemberId>,
    /// An external member has it, and keeps its commits and conversation to itself.
    pub external: bool,
    /// While that member holds its lease.
    pub receipt: Option<Receipt>,
    pub session: Option<String>,
    /// What the latest turn was, or is, given.
    pub prompt: Prompt,
    /// Inputs that no turn has been given yet.
    pub inbox: VecDeque<Input>,
    /// The last pass failed, and no turn has been given its report.
    report_due: bool,
    pub turns: u32,
    pub spent: Spent,
    /// Its agent calls a model through the gateway.
    pub metered: bool,
    /// What its last turn passed to `finish_ticket`, or else replied.
    pub handoff: Option<Text>,
    /// Why its last turn ended early, until the next is queued or, after a quota, has ended.
    pub pause: Option<Pause>,
    /// Those of the turn that is running, each with its answer.
    pub permissions: Vec<(PermissionRequest, Option<PermissionAnswer>)>,
    /// It was sent back, and no turn has been given this yet.
    pub(super) rework: Option<Rework>,
    /// The branches that its checkout has for it to merge.
    pub others: Vec<Tip>,
    /// Those of them that it is told of because they have changed since it built on them.
    pub outpaced_by: Vec<Tip>,
    /// Every commit by others that it was given to build on.
    pub inherited: Vec<CommitId>,
    /// What it had when it was last sent back. Others may have built on that, so it stays in its history.
    pub handed_in: Option<Arc<Checkpoint>>,
    /// It began with the work of a job in the run that this one retries.
    pub adopted: bool,
    /// Its checks were overridden after it had failed. This is how a retry closes the job that adopts its work.
    pub(super) late_override: Option<Closing>,
    pub(super) conflicts: u32,
    /// How many passes it had when it was last reopened.
    pub(super) reopened_at_pass: Option<usize>,
    pub reopenings: u32,
    /// Its latest commit has been merged.
    pub landed: bool,
    /// How the latest turn ended, if badly.
    pub turn_error: Option<String>,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub protection: Option<Protection>,
    pub passes: Vec<Pass>,
    /// What the verifiers before the present one have said in this pass.
    pub checks: Vec<Report>,
    pub closing: Option<Closing>,
    pub closed_at: Option<Timestamp>,
    pub deliverables: Vec<Deliverable>,
    pub delivery_log: Option<Text>,
    /// What an external member reported, each with whether that was after the close.
    pub reported: Vec<(Reported, bool)>,
    pub(super) wrapped_up_at: Option<Timestamp>,
    /// The status that it gives to findings, by their ids.
    pub finding_changes: BTreeMap<String, i32>,
    /// It was accomplished and delivered, so those changes have taken effect.
    pub completed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Accomplished,
    Failed,
    Abandoned,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Closing {
    pub verdict: Verdict,
    /// `None`: nobody gave one.
    pub score: Option<Score>,
    /// `None`: the job's node.
    pub by: Option<Principal>,
    pub reason: String,
}

impl Job {
    pub(super) fn new(id: JobId, origin: &Origin, protection: Option<Protection>, at: Timestamp) -> Self {
        Self {
            id,
            server: origin.server.clone(),
            opened_at: at,
            last_input_at: at,
            active_at: at,
            member: None,
            worker: None,
            seat: origin.member,
            external: false,
            receipt: None,
            session: None,
            prompt: Prompt::Goal,
            inbox: VecDeque::new(),
            report_due: false,
            turns: 0,
            spent: Spent::default(),
            metered: false,
            handoff: None,
            pause: None,
            permissions: Vec::new(),
            rework: None,
            others: Vec::new(),
            outpaced_by: Vec::new(),
            inherited: Vec::new(),
            handed_in: None,
            adopted: false,
            late_override: None,
            conflicts: 0,
            reopened_at_pass: None,
            reopenings: 0,
            landed: false,
            turn_error: None,
            checkpoint: None,
            protection,
            passes: Vec::new(),
            checks: Vec::new(),
            closing: None,
            closed_at: None,
            deliverables: Vec::new(),
            delivery_log: None,
            reported: Vec::new(),
            wrapped_up_at: None,
            finding_changes: BTreeMap::new(),
            completed: false,
        }
    }

    /// `step` is that of the node's work before the event.
    pub(super) fn apply(&mut self, event: &NodeEvent, step: Option<Step>, at: Timestamp) {
        self.active_at = at;
        if !matches!(event, NodeEvent::Note(_)) {
            self.permissions.clear();
            self.receipt = match event {
                NodeEvent::Leased { holder, .. } if holder.external && holder.member.is_some() => {
                    Some(if self.external && self.seat == holder.member { Receipt::Sent } else { Receipt::Pulled })
                }
                _ => None,
            };
        }
        match event {
            NodeEvent::Queued(Step::Turn) if step != Some(Step::Turn) && self.turns > 0 => {
                self.pause = None;
                if let Some(rework) = self.rework.take() {
                    (self.prompt, self.report_due, self.last_input_at) = (Prompt::Rework(rework.feedback), false, at);
                } else if std::mem::take(&mut self.report_due) {
                    (self.prompt, self.last_input_at) = (Prompt::Report, at);
                } else if let Some(input) = self.inbox.pop_front() {
                    self.prompt = Prompt::Input(input);
                }
            }
            NodeEvent::Leased { holder, .. } if step == Some(Step::Turn) => {
                (self.member, self.worker, self.external) = (holder.member, Some(holder.worker), holder.external);
                self.seat = if holder.external { holder.member } else { self.seat };
            }
            NodeEvent::TurnEnded { reply, error, checkpoint, pause, handoff } => {
                self.turns += u32::from(!matches!(pause, Some(Pause::Quota { .. })));
                (self.pause, self.handoff) = (pause.clone(), Some(handoff.as_ref().unwrap_or(reply).clone()));
                self.checks.clear();
                self.turn_error = error.clone();
                self.checkpoint = checkpoint.clone().or(self.checkpoint.take());
            }
            NodeEvent::Checked(report) if self.closing.is_none() => self.checks.push(report.clone()),
            NodeEvent::Reopened => {
                (self.closing, self.closed_at, self.completed, self.landed) = (None, None, false, false);
                self.reopened_at_pass = Some(self.passes.len());
                self.reopenings += 1;
                self.handed_in.clone_from(&self.checkpoint);
                self.outpaced_by.clear();
                self.deliverables.clear();
            }
            NodeEvent::Judged { judgement, protection } => {
                self.report_due = !judgement.is_accepted() && judgement.error().is_none();
                let (checkpoint, earlier) = (self.checkpoint.clone(), std::mem::take(&mut self.checks));
                self.passes.push(Pass { judgement: judgement.clone(), checkpoint, earlier, spent: self.spent });
                self.protection = self.protection.take().or(protection.clone());
            }
            NodeEvent::JobClosed(closing) => (self.closing, self.closed_at) = (Some(closing.clone()), Some(at)),
            NodeEvent::Delivered { deliverables, log } => {
                (self.deliverables, self.delivery_log) = (deliverables.clone(), Some(log.clone()));
            }
            NodeEvent::Ended { status, .. } => self.completed = *status == Status::Completed,
            NodeEvent::Note(note) => self.note(note, at),
            _ => {}
        }
    }

    fn note(&mut self, note: &Note, at: Timestamp) {
        match note {
            Note::Input(input) => {
                self.inbox.push_back(input.clone());
                self.last_input_at = at;
            }
            Note::FindingStatus { id, status } => drop(self.finding_changes.insert(id.clone(), *status)),
            Note::Session(session) => self.session = Some(session.clone()),
            Note::Reported(reported) => {
                self.reported.retain(|(earlier, _)| earlier != reported);
                self.reported.push((reported.clone(), self.closing.is_some()));
            }
            Note::Begun => self.receipt = Some(Receipt::Acknowledged),
            Note::WrappedUp => self.wrapped_up_at = Some(at),
            Note::Unseated => self.seat = None,
            Note::Asked(request) => self.permissions.push((request.clone(), None)),
            Note::Answered(answer) => {
                let asked = self.permissions.iter_mut().filter(|(request, _)| request.key == answer.key);
                asked.for_each(|(_, given)| *given = Some(answer.clone()));
            }
            Note::SentBack(rework) => {
                self.conflicts += u32::from(rework.onto.is_some());
                self.offer(rework.onto.as_slice());
                self.rework = Some(Rework::clone(rework));
            }
            Note::Outpaced(tips) => {
                self.offer(tips);
                self.outpaced_by.clone_from(tips);
            }
            Note::Landed => self.landed = true,
            Note::Overridden(closing) => self.late_override = Some(closing.clone()),
            Note::Adopted
            | Note::Found(_)
            | Note::SessionLost(_)
            | Note::Unhosted
            | Note::Reserved(_)
            | Note::Settled(_)
            | Note::Shared(_)
            | Note::Summary(_) => {}
        }
    }

    /// Puts `tips` in its checkout, each in place of an older one of the same branch.
    pub(super) fn offer(&mut self, tips: &[Tip]) {
        let branches: HashSet<_> = tips.iter().map(|tip| &tip.branch).collect();
        self.others.retain(|old| !branches.contains(&old.branch));
        self.others.extend_from_slice(tips);
        self.inherited.extend(tips.iter().map(|tip| tip.commits.head.clone()));
    }

    /// Who judges its work next.
    pub fn verifier<'a>(&self, spec: &'a JobSpec) -> Option<&'a Verifier> {
        spec.verifiers().get(self.checks.len())
    }

    /// None of its own turns has been kept.
    pub fn is_fresh(&self) -> bool {
        self.checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.lease == 0)
    }

    /// The conversation to go on with. A first turn that was not kept leaves only an id behind.
    pub fn conversation(&self) -> Option<&String> {
        self.session.as_ref().filter(|_| self.turns > 0 || self.adopted || !self.is_fresh())
    }

    /// Since it opened, or was last reopened.
    pub fn passes_used(&self) -> usize {
        self.passes.len() - self.reopened_at_pass.unwrap_or(0)
    }

    pub fn question(&self) -> Option<&Text> {
        if let (Some(Pause::Question(question)), None) = (&self.pause, &self.closing) { Some(question) } else { None }
    }

    pub fn is_accomplished(&self) -> bool {
        self.closing.as_ref().is_some_and(|closing| closing.verdict == Verdict::Accomplished)
    }

    /// That of its last pass, if that gave one.
    pub(super) fn score(&self) -> Option<Score> {
        self.passes.last()?.judgement.score()
    }

    /// The commit of each repository.
    pub fn heads(&self) -> impl Iterator<Item = &CommitId> {
        self.checkpoint.iter().flat_map(|checkpoint| checkpoint.repositories.values()).map(|commits| &commits.head)
    }

    pub fn commits(&self, repository: &Name) -> Option<&Commits> {
        self.checkpoint.as_ref()?.repositories.get(repository)
    }
}
