//! What an external member says of a job that it has pulled.
//!
//! A turn has begun once it is pulled or reported as working, and only a turn that has begun can end. So a report that
//! is sent twice cannot end the next turn.

use super::{
    Job, JobCommand, NodeEvent, Note, Outcome, Refusal, Release, Reported, Step, TurnOutcome, transition::Transition,
};
use crate::{
    plan::NodeIndex,
    types::{JobId, MemberId},
};

#[derive(Debug, Clone)]
pub enum MemberReport {
    State {
        session: Option<String>,
        progress: Option<Progress>,
    },
    /// It has pushed a branch or opened a merge request.
    Delivered(Reported),
    /// It does not know of the job, although it has this lease.
    Forgot(u32),
}

#[derive(Debug, Clone)]
pub enum Progress {
    Working,
    /// With the outcome of a turn, even if it was the wrap-up.
    Waiting(Box<Outcome>),
}

/// How an external member came by its job's latest lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Receipt {
    Pulled,
    /// On its stream, where it may have been lost.
    Sent,
    Acknowledged,
}

impl Job {
    /// Whether the member has the job, or had it when it closed.
    pub fn belongs_to(&self, member: MemberId) -> Result<(), Refusal> {
        if !self.external || self.member != Some(member) {
            return Err(Refusal::NoSuchJob);
        }
        self.seat.map(drop).ok_or(Refusal::Requeued)
    }
}

impl Transition<'_> {
    pub(super) fn hear_member(&mut self, id: JobId, member: MemberId, report: &MemberReport) -> Result<(), Refusal> {
        let (index, spec, job) = self.run.job(id).ok_or(Refusal::NoSuchJob)?;
        job.belongs_to(member)?;
        if let Some(closing) = job.closing.as_ref().filter(|_| !job.is_accomplished() || self.job(index).id != id) {
            return Err(Refusal::JobClosed(closing.verdict));
        }
        let lease = self.run.nodes[index].lease().filter(|(_, by)| by.member == Some(member)).map(|(lease, _)| lease);
        match report {
            MemberReport::State { session, progress } => {
                if let Some(session) = session {
                    self.obey_for_job(id, &JobCommand::Session(session.clone()))?;
                }
                if let (Some(progress), Some(_)) = (progress, lease) {
                    self.note_progress(index, progress);
                }
            }
            MemberReport::Delivered(reported) => {
                let mut reported = reported.clone();
                if let ("", [only]) = (reported.repository.as_str(), &spec.repositories[..]) {
                    reported.repository = only.name.to_string();
                }
                self.report(index, &reported)?;
            }
            MemberReport::Forgot(forgotten) if lease == Some(*forgotten) => {
                self.release(index, Release::Lost);
                self.unseat(index);
            }
            MemberReport::Forgot(_) => return Err(Refusal::Stale),
        }
        Ok(())
    }

    fn note_progress(&mut self, index: NodeIndex, progress: &Progress) {
        let has_begun = self.job(index).receipt != Some(Receipt::Sent);
        match (progress, has_begun) {
            (Progress::Working, false) => self.emit_for(index, NodeEvent::Note(Note::Begun)),
            (Progress::Waiting(outcome), true) => match (self.step(index), &**outcome) {
                (Step::Deliver, Outcome::Turn(TurnOutcome { error: Some(message), .. })) => {
                    self.finish(index, &Outcome::Failed { message: message.clone(), retryable: false })
                }
                // The node waits a little longer for its reports.
                (Step::Deliver, Outcome::Turn(_)) if self.job(index).wrapped_up_at.is_none() => {
                    self.emit_for(index, NodeEvent::Note(Note::WrappedUp))
                }
                (Step::Deliver, Outcome::Turn(_)) => {}
                (_, outcome) => self.finish(index, outcome),
            },
            _ => {}
        }
    }

    /// Ends a lease from outside. A member would drop the inputs of a job whose pull it never saw answered.
    pub(super) fn take_back(&mut self, index: NodeIndex, cause: &Release) {
        let was_pulled = self.run.nodes[index].job.as_ref().is_some_and(|job| job.receipt == Some(Receipt::Pulled));
        self.release(index, cause.clone());
        if was_pulled && *cause == Release::Returned {
            self.unseat(index);
        }
    }

    fn unseat(&mut self, index: NodeIndex) {
        if self.run.nodes[index].work.is_some() {
            self.emit_for(index, NodeEvent::Note(Note::Unseated));
        }
    }
}
