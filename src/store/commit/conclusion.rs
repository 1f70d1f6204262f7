//! What follows a batch's commit, or its failure.

use std::{sync::Arc, time::Duration};

use super::{Action, Backend, CommitLoop, Request, round::Round};
use crate::{
    engine::{Command, Outcome, Run, Status},
    store::{Error, Result, wake::Hint},
};

/// A run that waits for a person leaves the cache, unless it has more events than this to read again.
const QUICKLY_READ: u64 = 1_000;
/// How long a request is tried again through an outage, before its sender is told.
const PATIENCE: Duration = Duration::from_secs(5);

impl<B: Backend> CommitLoop<B> {
    /// `answers` has one for each request of a batch that is stored.
    pub(super) async fn conclude(&mut self, round: Round, batch: Vec<Request>, answers: Result<Vec<Result<()>>>) {
        match answers {
            Ok(answers) => {
                self.outages = 0;
                if round.is_bisected {
                    (self.bisecting, self.stirred) = (None, true);
                }
                self.act(round, batch, answers);
                self.stirred |= !self.unheard.is_empty();
            }
            Err(error) => {
                self.recover(round, batch, error).await;
                self.stirred = true;
            }
        }
        self.runs.trim_up_to(|id| self.writing.iter().any(|write| write.round.has(*id)));
    }

    /// Everything that had to wait for the commit.
    fn act(&mut self, mut round: Round, batch: Vec<Request>, answers: Vec<Result<()>>) {
        // Acknowledgements go first: a worker keeps a turn's checkout only once it knows that the turn counted.
        for (request, answer) in batch.into_iter().zip(answers) {
            let run = answer.and_then(|()| self.runs.peek(&request.run).ok_or_else(Error::stopping));
            request.answer(run);
        }
        for (id, uncommitted) in round.changed() {
            let Some(run) = self.runs.peek(&id) else { continue };
            self.dispatcher.call_off(run, &uncommitted.changes);
            self.wake.run_changed(run, uncommitted.first_seq());
            self.backend.committed(run, &uncommitted.changes);
        }
        for lease in std::mem::take(&mut round.leases) {
            let (run, worker) = (self.runs.peek(&lease.work.run), lease.claim.holder.worker);
            if let Some(brief) = run.and_then(|run| run.brief(lease.node, round.now))
                && !self.dispatcher.assign(lease.claim, brief)
            {
                self.unheard.insert((lease.work, worker));
            }
        }
        if round.changed().next().is_some() {
            self.wake.hint_others(Hint::Progress);
        }
        for id in round.seen() {
            let rests = |run: &Arc<Run>| run.shown_status() == Status::Waiting && run.seq < QUICKLY_READ;
            if self.runs.peek(&id).is_some_and(|run| run.status.has_ended() || rests(run)) {
                self.runs.remove(&id);
            }
        }
        self.dispatcher.ask_for_more();
    }

    /// Forgets what the failed batch decided, and puts back the requests that deserve another try.
    async fn recover(&mut self, round: Round, mut batch: Vec<Request>, error: Error) {
        round.changed().for_each(|(id, _)| self.runs.remove(&id));
        self.unheard.extend(round.unheard);
        round.claims.into_iter().for_each(|claim| self.dispatcher.put_back(claim, None));
        batch.iter_mut().for_each(|request| request.first_tried = request.first_tried.or(Some(round.now)));

        for lease in round.leases {
            let (work, worker) = (lease.work, lease.claim.holder.worker);
            self.dispatcher.put_back(lease.claim, Some(work));
            self.unheard.extend(matches!(error, Error::Unavailable(_)).then_some((work, worker)));
        }
        match &error {
            Error::Conflict => tracing::debug!("another replica came first; deciding again"),
            Error::Rejected(_) if !round.is_bisected && !batch.is_empty() || batch.len() > 1 => {
                self.bisecting = Some(batch.len().div_ceil(2));
            }
            Error::Rejected(_) if !batch.is_empty() => {
                tracing::error!(%error, run = %batch[0].run, "a command cannot be stored");
                self.bisecting = None;
                batch = batch.pop().and_then(|request| fail_instead(request, &error)).into_iter().collect();
            }
            _ => {
                tracing::warn!(%error, "cannot commit");
                let given_up = Some(self.backend.now() - PATIENCE);
                for request in batch.extract_if(.., |request| request.is_expiry() || request.first_tried < given_up) {
                    request.answer(Err(error.clone()));
                }
                self.dispatcher.dismiss(true);
                // A connection that merely went stale costs no wait.
                self.backend.back_off(Duration::from_millis(10) * (2u32.pow(self.outages.min(6)) - 1)).await;
                self.outages += 1;
            }
        }
        batch.into_iter().rev().for_each(|request| self.requests.push_front(request));
    }
}

/// A worker would resend an unstorable result for ever, so it becomes a failure. Any other sender is told.
fn fail_instead(mut request: Request, error: &Error) -> Option<Request> {
    if let Action::Decide(Command::Finish { outcome, .. }) = &mut request.action
        && !matches!(outcome, Outcome::Failed { .. })
    {
        *outcome = Outcome::Failed { message: format!("its result cannot be stored: {error}"), retryable: false };
        request.attachments = Default::default();
        return Some(request);
    }
    request.answer(Err(error.clone()));
    None
}
