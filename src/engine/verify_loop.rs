//! The job node: turn, verify, repeat, close, deliver.
//!
//! Only a verifier's report or someone who may close the job decides it. What is delivered is the checkpoint that
//! stood at that moment, because a closed job takes no more turns.

use std::{collections::BTreeMap, sync::Arc};

use uuid::Builder;

use super::{
    Checkpoint, Closing, Commits, Deliverable, Job, Judgement, NodeEvent, Protection, Refusal, Report, Step, Text,
    TurnOutcome, Verdict, transition::Transition,
};
use crate::{
    plan::{JobSpec, NodeIndex},
    types::{BankId, JobId, Principal, Score, limits, text},
};

impl Transition<'_> {
    fn job(&self, index: NodeIndex) -> &Job {
        self.run.nodes[index].job.as_ref().expect("the node's job has opened")
    }

    fn spec(&self, index: NodeIndex) -> &JobSpec {
        self.run.job_spec(index).expect("a run binds the bank of each job node").0
    }

    pub(super) fn open_job(&mut self, index: NodeIndex) {
        // Sorted by time like any other id, and unique through the run and the place in its history.
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.run.id.0.as_bytes()).update(&self.run.seq.to_le_bytes());
        let mut unique = [0; 10];
        hasher.finalize_xof().fill(&mut unique);
        let id = Builder::from_unix_timestamp_millis(self.now.0.unsigned_abs() / 1_000, &unique).into_uuid();
        self.emit_for(index, NodeEvent::JobOpened(JobId(id)));
        self.queue(index, Step::Turn);
    }

    pub(super) fn turn_ended(&mut self, index: NodeIndex, turn: &TurnOutcome) {
        let checkpoint = match turn.refusal {
            Some(_) => None,
            None => match self.checkpoint_of(index, turn) {
                Ok(checkpoint) => Some(Arc::new(checkpoint)),
                Err(problem) => return self.work_failed(index, format!("its checkpoint {problem}")),
            },
        };
        self.emit_for(index, NodeEvent::TurnEnded { reply: turn.reply.clone(), error: turn.error.clone(), checkpoint });
        match (&turn.refusal, self.spec(index).acceptance.is_some()) {
            (Some(refusal), true) => self.judged(index, Judgement::Refused(refusal.as_str().into()), None),
            (Some(refusal), false) => self.close(index, Verdict::Failed, refusal.clone()),
            (None, true) => self.queue(index, Step::Verify),
            // Someone who may close the job decides.
            (None, false) => {}
        }
    }

    fn checkpoint_of(&self, index: NodeIndex, turn: &TurnOutcome) -> Result<Checkpoint, String> {
        let mut repositories = BTreeMap::new();
        for name in self.spec(index).repositories.iter().map(|repository| &repository.name) {
            let new = turn.repositories.iter().find(|new| new.name == *name);
            let new = new.ok_or_else(|| format!("lacks repository `{name}`"))?;
            let old = self.job(index).commits(name);
            if old.is_some_and(|old| old.base != new.base) {
                return Err(format!("moved the base of repository `{name}`"));
            }
            let unchanged = old.filter(|old| old.head == new.head).and_then(|old| old.bundle);
            let bundle = unchanged.or(new.bundle).filter(|_| new.head != new.base);
            if bundle.is_none() && new.head != new.base {
                return Err(format!("lacks the bundle of repository `{name}`"));
            }
            repositories.insert(name.clone(), Commits { base: new.base.clone(), head: new.head.clone(), bundle });
        }
        let parts = repositories.values().filter_map(|commits| commits.bundle).chain(turn.state);
        if parts.map(|blob| blob.size).fold(0, u64::saturating_add) > limits::CHECKPOINT_BYTES {
            return Err(format!("is larger than the limit of {} MiB", limits::CHECKPOINT_BYTES >> 20));
        }
        let lease = self.run.nodes[index].lease().map_or(0, |(lease, _)| lease);
        Ok(Checkpoint { lease, repositories, state: turn.state })
    }

    pub(super) fn reported(&mut self, index: NodeIndex, report: &Report, protection: &Protection) {
        let acceptance = self.spec(index).acceptance.as_ref();
        let accepted = report.pass && acceptance.is_some_and(|acceptance| report.score >= acceptance.passing_score);
        let judgement = if accepted { Judgement::Accepted } else { Judgement::Rejected };
        let protection = self.job(index).protection.is_none().then(|| protection.clone());
        self.judged(index, judgement(report.clone()), protection);
    }

    pub(super) fn judged(&mut self, index: NodeIndex, judgement: Judgement, protection: Option<Protection>) {
        let (accepted, error) = (judgement.is_accepted(), judgement.error().map(|error| text::line(error, 300)));
        self.emit_for(index, NodeEvent::Judged { judgement, protection });
        let (spec, job) = (self.spec(index), self.job(index));
        let passes = job.passes.len() as u32;
        let max_passes = spec.acceptance.as_ref().map_or(1, |acceptance| acceptance.max_passes);
        if accepted {
            self.close(index, Verdict::Accomplished, format!("accepted on pass {passes} of {max_passes}"));
        } else if passes >= max_passes {
            let cause = error.map(|error| format!("; the verifier failed: {error}")).unwrap_or_default();
            self.close(index, Verdict::Failed, format!("the passes ran out (max_passes is {max_passes}){cause}"));
        } else if error.is_some() {
            // The agent could learn nothing from this, so the same commits are checked again.
            self.queue(index, Step::Verify);
        } else if let Some(max_turns) = spec.constraints.max_turns.filter(|&max_turns| job.turns >= max_turns) {
            self.close(index, Verdict::Failed, format!("the turns ran out (max_turns is {max_turns})"));
        } else {
            self.queue(index, Step::Turn);
        }
    }

    /// Closes the job as its node, with the score of the last pass if that gave one.
    pub(super) fn close(&mut self, index: NodeIndex, verdict: Verdict, reason: String) {
        let score = self.job(index).passes.last().and_then(|pass| pass.judgement.score());
        self.wrap_up(index, Closing { verdict, score, by: None, reason });
    }

    pub(super) fn close_by_hand(
        &mut self,
        job: JobId,
        verdict: Verdict,
        score: Score,
        by: &Principal,
    ) -> Result<(), Refusal> {
        let (index, _, job) = self.run.job(job).ok_or(Refusal::NoSuchJob)?;
        if let Some(closing) = &job.closing {
            return Err(Refusal::JobClosed(closing.verdict));
        }
        let reason = format!("closed as {verdict} by {by}");
        self.wrap_up(index, Closing { verdict, score: Some(score), by: Some(by.clone()), reason });
        Ok(())
    }

    pub(super) fn abandon_jobs_of(&mut self, bank: BankId) {
        for index in 0..self.run.nodes.len() {
            let open = self.run.nodes[index].job.as_ref().is_some_and(|job| job.closing.is_none());
            if let Some((_, binding)) = self.run.job_spec(index).filter(|(_, binding)| open && binding.id == bank) {
                self.close(index, Verdict::Abandoned, format!("bank {} was deleted", binding.name));
            }
        }
    }

    fn wrap_up(&mut self, index: NodeIndex, closing: Closing) {
        let failure = (closing.verdict != Verdict::Accomplished).then(|| closing.reason.clone());
        self.emit_for(index, NodeEvent::JobClosed(closing));
        if let Some(reason) = failure {
            self.fail(index, reason);
        } else if self.job(index).to_deliver(self.spec(index)).next().is_some() {
            self.queue(index, Step::Deliver);
        } else {
            self.complete(index, None);
        }
    }

    pub(super) fn delivered(&mut self, index: NodeIndex, deliverables: &[Deliverable], log: &Text) {
        let accepted: BTreeMap<_, _> =
            self.job(index).to_deliver(self.spec(index)).map(|(repository, head)| (&repository.name, head)).collect();
        let pushed: BTreeMap<_, _> = deliverables.iter().map(|pushed| (&pushed.repository, &pushed.commit)).collect();
        if pushed != accepted || pushed.len() != deliverables.len() {
            return self.work_failed(index, "the worker did not report exactly the accepted commits".to_owned());
        }
        self.emit_for(index, NodeEvent::Delivered { deliverables: deliverables.to_vec(), log: log.clone() });
        self.complete(index, None);
    }
}
