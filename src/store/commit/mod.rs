//! The commit loop: the only writer of runs.
//!
//! It takes the commands that are waiting, decides them against cached runs, leases whatever work has a free slot, and
//! commits all of that together. Only then does it reply or dispatch. It never waits to fill a batch.
//!
//! The cache may be behind another replica. A change decided from an old state fails at the fence, and a refusal is
//! believed only once the run has been read again.

mod backend;
mod dispatch;
mod request;
mod round;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::mpsc, time::Instant};

pub use backend::Backend;
pub(super) use backend::Stored;
pub use dispatch::{Asker, Backlog, Capacity, LaneKey, Notice, Notices, Seat, Update, Waiting};
pub use request::{Action, Message, Request};
use round::Round;

use super::{Error, Result, Retention, cache::Cache, wake::Hint};
pub use super::{rows::Rows, wake::Wake};
use crate::{
    engine::{Command, Outcome, Release, Run, Status},
    types::{RunId, WorkId, WorkerId, limits::MIB},
};

const BATCH_REQUESTS: usize = 512;
const BATCH_BYTES: usize = 16 * MIB;
/// A run that waits for a person leaves the cache, unless it has more events than this to read again.
const QUICKLY_READ: u64 = 1_000;
/// How long a request is tried again through an outage, before its sender is told.
const PATIENCE: Duration = Duration::from_secs(5);
/// Another replica may end a cached run, and retention then delete it along with its fence.
const CACHE_LIFE: Duration = Duration::from_secs(Retention::SHORTEST.as_secs() / 2);

pub struct CommitLoop<B> {
    backend: B,
    wake: Arc<Wake>,
    runs: Cache<RunId, Arc<Run>>,
    dispatcher: dispatch::Dispatcher,
    requests: VecDeque<Request>,
    /// Leases that may be stored, and that nobody has heard of. Every batch begins by taking them back.
    unheard: BTreeSet<(WorkId, WorkerId)>,
    /// While the database rejects a batch: how many requests may go into the next.
    bisecting: Option<usize>,
    /// Batches in a row that found the database unavailable.
    outages: u32,
}

impl<B: Backend> CommitLoop<B> {
    pub async fn run(backend: B, wake: Arc<Wake>, mut inbox: mpsc::Receiver<Message>) {
        let mut this = Self {
            dispatcher: dispatch::Dispatcher::new(wake.clone()),
            backend,
            wake,
            runs: Cache::default(),
            requests: VecDeque::new(),
            unheard: BTreeSet::new(),
            bisecting: None,
            outages: 0,
        };
        let (mut settled, mut emptied) = (true, Instant::now());
        loop {
            if settled && this.requests.is_empty() {
                let Some(message) = inbox.recv().await else { return };
                this.receive(message);
            }
            while this.requests.len() < BATCH_REQUESTS
                && let Ok(message) = inbox.try_recv()
            {
                this.receive(message);
            }
            if emptied.elapsed() > CACHE_LIFE {
                (this.runs, emptied) = (Cache::default(), Instant::now());
            }
            settled = this.commit_batch().await;
            this.runs.trim();
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Request(request) => self.requests.push_back(*request),
            Message::Dispatch(update) => self.dispatcher.update(update),
        }
    }

    fn take_batch(&mut self) -> Vec<Request> {
        let mut bytes = 0;
        let candidates = self.requests.iter().take(self.bisecting.unwrap_or(BATCH_REQUESTS));
        let fitting = candidates.take_while(|request| {
            let fits = bytes < BATCH_BYTES;
            bytes += request.attachments.bytes();
            fits
        });
        let count = fitting.count();
        self.requests.drain(..count).collect()
    }

    /// Returns whether nothing is left over to try again.
    async fn commit_batch(&mut self) -> bool {
        let batch = self.take_batch();
        let mut round = Round::new(self.backend.now());
        match self.decide_and_write(&mut round, &batch).await {
            Ok(answers) => {
                self.outages = 0;
                self.unheard.clear();
                self.act(round, batch, answers);
                self.bisecting.take().is_none() && self.unheard.is_empty()
            }
            Err(error) => {
                self.recover(round, batch, error).await;
                false
            }
        }
    }

    async fn decide_and_write(&mut self, round: &mut Round, batch: &[Request]) -> Result<Vec<Result<()>>> {
        let give_back = |&(work, worker): &(WorkId, WorkerId)| {
            Request::internal(work.run, Command::Release { lease: work.lease, worker, cause: Release::Returned })
        };
        self.decide(round, &self.unheard.iter().map(give_back).collect::<Vec<_>>()).await?;
        let answers = self.decide(round, batch).await?;
        self.list_queued_work(round);
        if self.bisecting.is_none() {
            self.lease_waiting_work(round).await?;
        }
        let rows = self.rows(round);
        if !rows.events.is_empty() {
            self.backend.write(rows).await?;
        }
        Ok(answers)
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
        self.dispatcher.dismiss();
        self.dispatcher.ask_for_more();
    }

    /// Forgets what the failed batch decided, and puts back the requests that deserve another try.
    async fn recover(&mut self, round: Round, mut batch: Vec<Request>, error: Error) {
        round.changed().for_each(|(id, _)| self.runs.remove(&id));
        round.claims.into_iter().for_each(|claim| self.dispatcher.put_back(claim, None));
        batch.iter_mut().for_each(|request| request.first_tried = request.first_tried.or(Some(round.now)));

        for lease in round.leases {
            let (work, worker) = (lease.work, lease.claim.holder.worker);
            self.dispatcher.put_back(lease.claim, Some(work));
            self.unheard.extend(matches!(error, Error::Unavailable(_)).then_some((work, worker)));
        }
        match &error {
            Error::Conflict => tracing::debug!("another replica came first; deciding again"),
            Error::Rejected(_) if self.bisecting.is_none() && !batch.is_empty() || batch.len() > 1 => {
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
                self.dispatcher.dismiss();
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
