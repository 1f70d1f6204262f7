//! The job node: turn, verify, repeat, close.
//!
//! Only a verifier's report, or someone who may close the job, decides it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use uuid::Builder;

use super::{
    Checkpoint, Closing, Commits, Job, JobCommand, Judgement, NodeEvent, Note, Pause, Protection, Refusal, Report,
    Step, TurnOutcome, Verdict, transition::Transition,
};
use crate::{
    plan::{JobSpec, NodeIndex},
    types::{BankId, JobId, limits, text},
};

const UNCHECKED: &str = "finished, with no checks to pass";

/// The error of the job's latest turn, if its repositories are still as it found them.
fn failed_before_any_commit(job: &Job) -> Option<&str> {
    let checkpoint = job.checkpoint.as_ref()?;
    let is_untouched = !checkpoint.repositories.is_empty() && checkpoint.bundles().next().is_none();
    job.turn_error.as_deref().filter(|_| is_untouched)
}

impl Transition<'_> {
    pub(super) fn job(&self, index: NodeIndex) -> &Job {
        self.run.nodes[index].job.as_ref().expect("the node's job has opened")
    }

    pub(super) fn spec(&self, index: NodeIndex) -> &JobSpec {
        self.run.job_spec(index).expect("a run binds the bank of each job node").0
    }

    /// Sorted by time like any other id, and unique through the run and the place in its history.
    pub(super) fn new_job_id(&self) -> JobId {
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.run.id.0.as_bytes()).update(&self.run.seq.to_le_bytes());
        let mut unique = [0; 10];
        hasher.finalize_xof().fill(&mut unique);
        JobId(Builder::from_unix_timestamp_millis(self.now.0.unsigned_abs() / 1_000, &unique).into_uuid())
    }

    pub(super) fn open_job(&mut self, index: NodeIndex) {
        self.emit_for(index, NodeEvent::JobOpened(self.new_job_id()));
        if !self.adopt(index) {
            self.queue(index, Step::Turn);
        } else if let Some(closing) = self.adopted_override(index) {
            self.wrap_up(index, closing);
        } else if self.spec(index).verifiers().is_empty() {
            self.close(index, Verdict::Accomplished, UNCHECKED.to_owned());
        } else {
            self.queue(index, Step::Verify);
        }
    }

    pub(super) fn turn_ended(&mut self, index: NodeIndex, turn: &TurnOutcome) {
        let checkpoint = match turn.refusal {
            Some(_) => None,
            None => match self.checkpoint_of(index, turn) {
                Ok(checkpoint) => Some(Arc::new(checkpoint)),
                Err(problem) => return self.work_failed(index, format!("its checkpoint {problem}")),
            },
        };
        let TurnOutcome { reply, error, pause, handoff, .. } = turn.clone();
        // Work that was refused is told so first, whatever else there is to wait for.
        let pause = pause.filter(|pause| turn.refusal.is_none() || matches!(pause, Pause::Limit(_)));
        self.emit_for(index, NodeEvent::TurnEnded { reply, error, checkpoint, pause: pause.clone(), handoff });
        let acceptance = self.spec(index).acceptance.as_ref().map(|acceptance| acceptance.verifiers.len());
        match (pause, &turn.refusal, acceptance) {
            (Some(Pause::Limit(cap)), ..) => self.close(index, Verdict::Failed, cap),
            (Some(Pause::Quota { wait, reason }), ..) => self.postpone(index, wait, &reason),
            (_, Some(refusal), Some(_)) => self.judged(index, Judgement::Refused(refusal.as_str().into()), None),
            (_, Some(refusal), None) => self.close(index, Verdict::Failed, refusal.clone()),
            _ if self.has_input_to_read(index) => self.queue(index, Step::Turn),
            (Some(Pause::Question(_)), ..) => {
                // No answer could be given a turn.
                self.exhausted(index).into_iter().for_each(|cap| self.close(index, Verdict::Failed, cap))
            }
            (None, None, Some(0)) => match &turn.error {
                Some(error) => self.close(index, Verdict::Failed, error.clone()),
                None => self.close(index, Verdict::Accomplished, UNCHECKED.to_owned()),
            },
            (None, None, Some(_)) => self.queue(index, Step::Verify),
            // Someone who may close the job decides.
            (None, None, None) => {}
        }
    }

    fn checkpoint_of(&self, index: NodeIndex, turn: &TurnOutcome) -> Result<Checkpoint, String> {
        let mut repositories = BTreeMap::new();
        let kept_here = self.spec(index).repositories.iter().filter(|_| !self.job(index).external);
        for name in kept_here.map(|repository| &repository.name) {
            let new = turn.repositories.iter().find(|new| new.name == *name);
            let new = new.ok_or_else(|| format!("lacks repository `{name}`"))?;
            let old = self.job(index).commits(name);
            if old.is_some_and(|old| old.base != new.base) {
                return Err(format!("moved the base of repository `{name}`"));
            }
            let unchanged = old.filter(|old| (&old.base, &old.head) == (&new.base, &new.head));
            let bundle = unchanged.and_then(|old| old.bundle).or(new.bundle).filter(|_| new.head != new.base);
            let diff = unchanged.and_then(|old| old.diff).or(new.diff);
            if bundle.is_none() && new.head != new.base {
                return Err(format!("lacks the bundle of repository `{name}`"));
            }
            repositories.insert(name.clone(), Commits { base: new.base.clone(), head: new.head.clone(), bundle, diff });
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
        if accepted && self.job(index).checks.len() + 1 < self.spec(index).verifiers().len() {
            self.emit_for(index, NodeEvent::Checked(report.clone()));
            return self.queue(index, Step::Verify);
        }
        let judgement = if accepted { Judgement::Accepted } else { Judgement::Rejected };
        let protection = self.job(index).protection.is_none().then(|| protection.clone());
        self.judged(index, judgement(report.clone()), protection);
    }

    pub(super) fn judged(&mut self, index: NodeIndex, judgement: Judgement, protection: Option<Protection>) {
        let (accepted, error) = (judgement.is_accepted(), judgement.error().map(|error| text::line(error, 300)));
        self.emit_for(index, NodeEvent::Judged { judgement, protection });
        let (spec, job) = (self.spec(index), self.job(index));
        let passes = job.passes_used() as u32;
        let max_passes = spec.acceptance.as_ref().map_or(1, |acceptance| acceptance.max_passes);
        if accepted && passes < max_passes && self.has_input_to_read(index) {
            // Closing now would drop what someone has said since the turn.
            self.queue(index, Step::Turn);
        } else if let Some(error) = failed_before_any_commit(job).filter(|_| accepted) {
            let reason = format!("nothing was done: the check passes on the base, and {}", text::line(error, 300));
            self.close(index, Verdict::Failed, reason);
        } else if accepted {
            self.close(index, Verdict::Accomplished, format!("accepted on pass {passes} of {max_passes}"));
        } else if passes >= max_passes {
            let cause = error.map(|error| format!("; the verifier failed: {error}")).unwrap_or_default();
            self.close(index, Verdict::Failed, format!("the passes ran out (max_passes is {max_passes}){cause}"));
        } else if error.is_some() {
            // The agent could learn nothing from this, so the same commits are checked again.
            self.queue(index, Step::Verify);
        } else {
            self.next_turn(index);
        }
    }

    /// The cap that allows the job no more turns, in words.
    pub(super) fn exhausted(&self, index: NodeIndex) -> Option<String> {
        let is_metered = self.job(index).metered;
        self.run.out_of_turns(index).or_else(|| self.run.out_of_budget(index).filter(|_| is_metered))
    }

    pub(super) fn next_turn(&mut self, index: NodeIndex) {
        match self.exhausted(index) {
            Some(cap) => self.close(index, Verdict::Failed, cap),
            None => self.queue(index, Step::Turn),
        }
    }

    /// Closes the job as its node, with the score of the last pass if that gave one.
    pub(super) fn close(&mut self, index: NodeIndex, verdict: Verdict, reason: String) {
        let score = self.job(index).score();
        self.wrap_up(index, Closing { verdict, score, by: None, reason });
    }

    pub(super) fn obey_for_job(&mut self, id: JobId, command: &JobCommand) -> Result<(), Refusal> {
        let (index, _, job) = self.run.job(id).ok_or(Refusal::NoSuchJob)?;
        match (command, &job.closing) {
            (JobCommand::Session(_), _) if job.is_accomplished() => {}
            (JobCommand::OverrideChecks { by, reason, commit }, _) => {
                self.override_checks(id, by, reason, commit.as_ref())?
            }
            (_, Some(closing)) => return Err(Refusal::JobClosed(closing.verdict)),

            (JobCommand::Session(session), None) if job.session.as_ref() == Some(session) => {}
            (JobCommand::Session(session), None) => {
                if let Some(lost) = job.conversation().filter(|_| !job.external).cloned() {
                    self.emit_for(index, NodeEvent::Note(Note::SessionLost(lost)));
                }
                self.emit_for(index, NodeEvent::Note(Note::Session(session.clone())));
            }
            (JobCommand::AnswerPermission(answer), None) => self.answer_permission(index, answer)?,

            (JobCommand::Send(input), None) => self.send(index, input)?,
            (JobCommand::FindingStatus { id, status }, None) => self.change_finding(index, id, *status)?,
            (&JobCommand::Close { verdict, score, ref by, ref commits }, None) => {
                let mut reason = format!("closed as {verdict} by {by}");
                if verdict == Verdict::Accomplished {
                    if commits.as_ref().is_some_and(|seen| *seen != job.heads().cloned().collect::<BTreeSet<_>>()) {
                        return Err(Refusal::MovedOn);
                    }
                    reason.extend(job.heads().map(|head| format!(", at {}", head.short())));
                }
                self.wrap_up(index, Closing { verdict, score: Some(score), by: Some(by.clone()), reason });
            }
        }
        Ok(())
    }

    pub(super) fn abandon_jobs_of(&mut self, bank: BankId) {
        for index in 0..self.run.nodes.len() {
            let open = self.run.nodes[index].open_job().is_some();
            if let Some((_, binding)) = self.run.job_spec(index).filter(|(_, binding)| open && binding.id == bank) {
                self.close(index, Verdict::Abandoned, format!("bank {} was deleted", binding.name));
            }
        }
    }
}
