//! Deciding one command, and collecting what the store must write for it.

use std::collections::BTreeSet;

use super::{Command, CommandId, Event, NodeEvent, Note, Refusal, Run, Span, Spent};
use crate::{
    plan::NodeIndex,
    types::{JobId, Timestamp, WorkerId},
};

/// What commands have done to one run since its last commit.
#[derive(Debug, Default)]
pub struct Changes {
    pub commands: Vec<CommandId>,
    pub events: Vec<Event>,
    /// Nodes whose work appeared, moved or went.
    pub work: BTreeSet<NodeIndex>,
    /// Jobs that opened or closed.
    pub jobs: BTreeSet<JobId>,
    /// Subtickets whose [`Child`](super::Child) may have changed.
    pub children: BTreeSet<NodeIndex>,
    /// Leases that are over, whether by their result or not.
    pub ended_leases: Vec<(u32, WorkerId)>,
    /// Those that have ended, if the run is traced.
    pub spans: Vec<Span>,
    /// For the run's own model calls, without those of its delegates.
    pub charged: Spent,
}

/// A run in the middle of a decision. Each file of rules adds its methods to this.
pub(super) struct Transition<'a> {
    pub run: &'a mut Run,
    pub now: Timestamp,
    pub changes: &'a mut Changes,
}

impl Run {
    /// Emits the first events of a [new](Self::new) run.
    pub fn start(&mut self, now: Timestamp, changes: &mut Changes) {
        let mut transition = Transition { run: self, now, changes };
        transition.emit(Event::Started(transition.run.origin.clone()));
        transition.advance();
    }

    /// A refused or repeated command leaves both the run and `changes` as they were.
    pub fn decide(
        &mut self,
        id: Option<CommandId>,
        command: &Command,
        now: Timestamp,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        if id.is_some_and(|id| self.commands.contains(&id)) {
            return Ok(());
        }
        let seq = self.seq;
        let mut transition = Transition { run: self, now, changes };
        transition.obey(command)?;
        transition.advance();
        if self.seq > seq {
            self.commands.extend(id);
            changes.commands.extend(id);
        }
        Ok(())
    }
}

impl Transition<'_> {
    fn obey(&mut self, command: &Command) -> Result<(), Refusal> {
        match command {
            Command::Lease { node, queue, holder, within } => {
                self.lease(self.waiting_in(node, queue)?, *holder, *within)
            }
            Command::Found { lease, findings } => {
                self.keep_findings(self.run.node_of_lease(*lease).ok_or(Refusal::Stale)?, findings)
            }
            Command::Finish { lease, worker, outcome } => self.finish(self.held_by(*lease, *worker)?, outcome),
            Command::Release { lease, worker, cause } => self.take_back(self.held_by(*lease, *worker)?, cause),
            Command::Unserved { node, queue } => self.give_up_waiting(self.waiting_in(node, queue)?, queue),
            Command::Meter { lease, settled, next } => {
                self.meter(self.run.node_of_lease(*lease).ok_or(Refusal::Stale)?, settled, *next)
            }
            Command::Share { node, share } => self.share(node, share)?,
            Command::AskPermission { lease, request } => {
                self.ask_permission(self.run.node_of_lease(*lease).ok_or(Refusal::Stale)?, request)?
            }
            Command::Gate(command) => self.decide_gate(command)?,
            Command::Tick => self.tick(),
            Command::Stop { by } => self.stop(by)?,
            Command::Pause { by } => self.pause(by)?,
            Command::Resume { by } => self.resume(by)?,
            Command::Job(job, command) => self.obey_for_job(*job, command)?,
            Command::Member(job, member, report) => self.hear_member(*job, *member, report)?,
            Command::BankDeleted(bank) => self.abandon_jobs_of(*bank),
        }
        Ok(())
    }

    pub fn emit(&mut self, event: Event) {
        self.run.end_spans(&event, self.now, &mut self.changes.spans);
        let spent = self.run.spent;
        self.run.apply(&event, self.now).expect("the rules emit only events that fit the run");
        if !matches!(event, Event::Node(_, NodeEvent::Note(Note::Shared(_)))) {
            self.changes.charged += self.run.spent - spent;
        }
        self.changes.events.push(event);
    }

    pub fn emit_for(&mut self, index: NodeIndex, event: NodeEvent) {
        let node = &self.run.nodes[index];
        let is_note = matches!(event, NodeEvent::Note(_));
        if matches!(event, NodeEvent::Queued(_) | NodeEvent::Note(Note::Unseated)) || node.work.is_some() && !is_note {
            self.changes.work.insert(index);
        }
        let of_ticket = matches!(
            event,
            NodeEvent::JobOpened(_) | NodeEvent::Ended { .. } | NodeEvent::Note(Note::SentBack(_) | Note::Landed)
        );
        if of_ticket && self.run.is_subticket(index) {
            self.changes.children.insert(index);
        }
        let host = self.run.host;
        self.changes.jobs.extend(match &event {
            NodeEvent::JobOpened(job) => Some(*job),
            NodeEvent::JobClosed(_) | NodeEvent::Reopened => node.job.as_ref().map(|job| job.id),
            _ => None,
        });
        self.changes
            .ended_leases
            .extend(node.lease().filter(|_| !is_note).map(|(lease, holder)| (lease, holder.worker)));
        self.emit(Event::Node(self.run.plan.nodes[index].id.clone(), event));
        if self.run.host != host {
            // The other shell nodes that wait have changed their queue.
            self.changes.work.extend((0..self.run.nodes.len()).filter(|&other| self.run.nodes[other].work.is_some()));
        }
    }
}
