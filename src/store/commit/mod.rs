//! The commit loop: the only writer of runs.
//!
//! It takes the commands that are waiting, decides them against cached runs, leases whatever work has a free slot, and
//! commits all of that together. Only then does it reply or dispatch. It never waits to fill a batch.
//!
//! Under load it decides a second batch while the first is being written. The two share no run, so either may fail alone.
//!
//! The cache may be behind another replica. A change decided from an old state fails at the fence, and a refusal is
//! believed only once the run has been read again.

mod backend;
mod conclusion;
mod dispatch;
mod request;
mod round;

use std::{
    collections::{BTreeSet, VecDeque},
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

pub use backend::Backend;
pub(super) use backend::Stored;
pub use dispatch::{Asker, Backlog, Capacity, LaneKey, Notice, Notices, Seat, Update, Waiting};
use futures_util::FutureExt;
pub use request::{Action, Message, Request};
use round::Round;
use tokio::{sync::mpsc, time::Instant};

use super::{Result, Retention, cache::Cache};
pub use super::{rows::Rows, wake::Wake};
use crate::{
    engine::{Command, Release, Run},
    types::{RunId, WorkId, WorkerId, limits::MIB},
};

const BATCH_REQUESTS: usize = 512;
const BATCH_BYTES: usize = 16 * MIB;

/// Another replica may end a cached run, and retention then delete it along with its fence.
const CACHE_LIFE: Duration = Duration::from_secs(Retention::SHORTEST.as_secs() / 2);

pub struct CommitLoop<B: Backend> {
    backend: B,
    wake: Arc<Wake>,
    runs: Cache<RunId, Arc<Run>>,
    emptied_at: Instant,
    dispatcher: dispatch::Dispatcher,
    requests: VecDeque<Request>,
    /// At most two. In the cache, their runs are ahead of the database.
    writing: Vec<Write<B>>,
    /// There may be work to lease or take back, even if no request waits.
    stirred: bool,
    /// Leases that may be stored, and that nobody has heard of. Every batch begins by taking them back.
    unheard: BTreeSet<(WorkId, WorkerId)>,
    /// While the database rejects a batch: how many requests may go into the next.
    bisecting: Option<usize>,
    /// Batches in a row that found the database unavailable.
    outages: u32,
}

struct Write<B: Backend> {
    round: Round,
    batch: Vec<Request>,
    answers: Vec<Result<()>>,
    written: B::Written,
}

enum News {
    /// With its position among the writes.
    Written(usize, Result<()>),
    Message(Option<Message>),
    BatchIsDue,
}

impl<B: Backend> CommitLoop<B> {
    pub async fn run(backend: B, wake: Arc<Wake>, mut inbox: mpsc::Receiver<Message>) {
        let mut this = Self {
            dispatcher: dispatch::Dispatcher::new(wake.clone()),
            backend,
            wake,
            runs: Cache::default(),
            emptied_at: Instant::now(),
            requests: VecDeque::new(),
            writing: Vec::new(),
            stirred: false,
            unheard: BTreeSet::new(),
            bisecting: None,
            outages: 0,
        };
        loop {
            match poll_fn(|context| this.poll_news(context, &mut inbox)).await {
                News::Written(position, written) => this.end_write(position, written).await,
                News::Message(Some(message)) => this.receive(message).await,
                News::Message(None) => return,
                News::BatchIsDue => {}
            }
            while this.requests.len() < BATCH_REQUESTS
                && let Ok(message) = inbox.try_recv()
            {
                this.receive(message).await;
            }
            if this.batch_is_due() {
                this.begin_batch().await;
            }
        }
    }

    fn poll_news(&mut self, context: &mut Context<'_>, inbox: &mut mpsc::Receiver<Message>) -> Poll<News> {
        for (position, write) in self.writing.iter_mut().enumerate() {
            if let Poll::Ready(written) = write.written.poll_unpin(context) {
                return Poll::Ready(News::Written(position, written));
            }
        }
        if self.batch_is_due() {
            Poll::Ready(News::BatchIsDue)
        } else if self.requests.len() < BATCH_REQUESTS {
            inbox.poll_recv(context).map(News::Message)
        } else {
            Poll::Pending
        }
    }

    async fn receive(&mut self, message: Message) {
        match message {
            Message::Request(request) => self.requests.push_back(*request),
            Message::Dispatch(update) => {
                // A new link reads its worker's leases, so none may be on their way to the database.
                while matches!(update, Update::Attach { .. })
                    && let Some(write) = self.writing.first_mut()
                {
                    let written = (&mut write.written).await;
                    self.end_write(0, written).await;
                }
                self.dispatcher.update(update);
                self.stirred = true;
            }
        }
    }

    fn batch_is_due(&self) -> bool {
        match &self.writing[..] {
            [] => self.stirred || !self.requests.is_empty(),
            [first] if self.bisecting.is_none() && self.outages == 0 && self.emptied_at.elapsed() < CACHE_LIFE => {
                self.requests.iter().filter(|request| !first.round.has(request.run)).nth(B::SECOND_BATCH - 1).is_some()
            }
            _ => false,
        }
    }

    fn take_batch(&mut self) -> Vec<Request> {
        let (mut batch, mut bytes, most) = (Vec::new(), 0, self.bisecting.unwrap_or(BATCH_REQUESTS));
        for request in std::mem::take(&mut self.requests) {
            let is_held_up = self.writing.iter().any(|write| write.round.has(request.run));
            if is_held_up || batch.len() >= most || bytes >= BATCH_BYTES {
                self.requests.push_back(request);
            } else {
                bytes += request.attachments.bytes();
                batch.push(request);
            }
        }
        batch
    }

    async fn begin_batch(&mut self) {
        if self.writing.is_empty() && self.emptied_at.elapsed() >= CACHE_LIFE {
            (self.runs, self.emptied_at) = (Cache::default(), Instant::now());
        }
        self.stirred = false;
        let batch = self.take_batch();
        let mut round = Round::new(self.backend.now(), self.bisecting.is_some(), std::mem::take(&mut self.unheard));
        match self.decide_batch(&mut round, &batch).await {
            Ok(answers) if round.changed().next().is_some() => {
                let rows = self.rows(&round);
                let written = self.backend.write(rows);
                self.writing.push(Write { round, batch, answers, written });
            }
            answers => self.conclude(round, batch, answers).await,
        }
    }

    async fn decide_batch(&mut self, round: &mut Round, batch: &[Request]) -> Result<Vec<Result<()>>> {
        let give_back = |&(work, worker): &(WorkId, WorkerId)| {
            Request::internal(work.run, Command::Release { lease: work.lease, worker, cause: Release::Returned })
        };
        let given_back: Vec<_> = round.unheard.iter().map(give_back).collect();
        self.decide(round, &given_back).await?;
        let answers = self.decide(round, batch).await?;
        self.list_queued_work(round);
        if !round.is_bisected {
            self.lease_waiting_work(round).await?;
            self.dispatcher.dismiss(false);
        }
        Ok(answers)
    }

    async fn end_write(&mut self, position: usize, written: Result<()>) {
        let Write { round, batch, answers, .. } = self.writing.remove(position);
        self.stirred = true;
        self.conclude(round, batch, written.map(|()| answers)).await;
    }
}
