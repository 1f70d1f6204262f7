//! Wake-ups. Waiters subscribe first and read afterwards, so a wake-up never has to carry anything or be reliable:
//! within a replica it follows the commit, and between replicas it is a hint on top of the regular poll.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use uuid::Uuid;

use super::{Store, commit::LaneKey, lock};
use crate::{engine::Run, types::RunId};

/// Hints that arise within this long of each other are sent as one.
const HINT_SPACING: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Hint {
    /// Runs have new events, and perhaps new work.
    Progress,
    /// What some worker should hold has changed: a lease, or a bank's members.
    Workers,
}

#[derive(Debug, Default)]
pub struct Wake {
    runs: Mutex<HashMap<RunId, Watched>>,
    lanes: Mutex<Vec<LaneKey>>,
    pub(super) progress: Notify,
    workers: watch::Sender<()>,
    unsent: [AtomicBool; 2],
    to_send: Notify,
}

#[derive(Debug, Default)]
struct Watched {
    /// The key of the latest row of events.
    head: watch::Sender<u64>,
    end: watch::Sender<End>,
}

#[derive(Debug, Clone, Default)]
enum End {
    #[default]
    NotYet,
    Here(Arc<Run>),
    Elsewhere,
}

/// A subscription to one run.
#[derive(Debug)]
pub struct Subscription {
    store: Arc<Store>,
    run: RunId,
    head: watch::Receiver<u64>,
    end: watch::Receiver<End>,
}

impl Subscription {
    /// Returns once events after `seq` are stored.
    pub async fn events_after(&mut self, seq: u64) {
        self.head.wait_for(|head| *head > seq).await.ok();
    }

    /// Waits for the run's end, without waking for the steps before it.
    pub async fn ended(&mut self) -> super::Result<Option<Arc<Run>>> {
        let end = self.end.wait_for(|end| !matches!(end, End::NotYet)).await.map(|end| end.clone());
        match end {
            Ok(End::Here(run)) => Ok(Some(run)),
            _ => Ok(self.store.load_run(self.run).await?.map(Arc::new)),
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut runs = lock(&self.store.wake.runs);
        // Let go under the lock, so that of two leaving at once the second sees that it is the last.
        self.head = watch::channel(0).1;
        if runs.get(&self.run).is_some_and(|watched| watched.head.receiver_count() == 0) {
            runs.remove(&self.run);
        }
    }
}

impl Wake {
    pub(super) fn run_changed(&self, run: &Arc<Run>, head: u64) {
        self.announce(run.id, head, run.status.has_ended().then(|| End::Here(run.clone())));
    }

    /// What a poll found out about a watched run.
    pub(super) fn run_polled(&self, run: RunId, head: u64, ended: bool) {
        self.announce(run, head, ended.then_some(End::Elsewhere));
    }

    fn announce(&self, run: RunId, head: u64, end: Option<End>) {
        if let Some(watched) = lock(&self.runs).get(&run) {
            watched.head.send_if_modified(|known| std::mem::replace(known, head.max(*known)) < head);
            end.map(|end| watched.end.send_replace(end));
        }
    }

    pub(super) fn watched_runs(&self) -> Vec<RunId> {
        lock(&self.runs).keys().copied().collect()
    }

    /// Sets the queues that polls look at.
    pub(super) fn serve(&self, lanes: Vec<LaneKey>) {
        *lock(&self.lanes) = lanes;
    }

    pub(super) fn serve_also(&self, lane: LaneKey) {
        lock(&self.lanes).push(lane);
    }

    pub(super) fn served_lanes(&self) -> Vec<LaneKey> {
        lock(&self.lanes).clone()
    }

    pub(super) fn hint_self(&self, hint: Hint) {
        match hint {
            Hint::Progress => self.progress.notify_one(),
            Hint::Workers => self.workers.send_replace(()),
        }
    }

    pub(super) fn hint_others(&self, hint: Hint) {
        if !self.unsent[hint as usize].swap(true, Ordering::AcqRel) {
            self.to_send.notify_one();
        }
    }

    pub(super) fn hint_all(&self, hint: Hint) {
        self.hint_self(hint);
        self.hint_others(hint);
    }
}

impl Store {
    pub fn subscribe(self: &Arc<Self>, run: RunId) -> Subscription {
        let mut runs = lock(&self.wake.runs);
        let watched = runs.entry(run).or_default();
        Subscription { store: self.clone(), run, head: watched.head.subscribe(), end: watched.end.subscribe() }
    }

    /// Changes whenever a link should check its worker's leases and members before the next heartbeat.
    pub fn worker_changes(&self) -> watch::Receiver<()> {
        self.wake.workers.subscribe()
    }

    /// Exchanges hints with the other replicas. They travel outside commits, where they would serialize them.
    pub(super) async fn exchange_hints(self: Arc<Self>) {
        let replica = Uuid::now_v7().to_string();
        let send = async {
            loop {
                self.wake.to_send.notified().await;
                for hint in [Hint::Progress, Hint::Workers] {
                    if self.wake.unsent[hint as usize].swap(false, Ordering::AcqRel) {
                        self.database.send_hint(&format!("{replica} {hint}")).await.ok();
                    }
                }
                sleep(HINT_SPACING).await;
            }
        };
        let receive = async {
            loop {
                let ended = self.database.receive_hints(|text| {
                    self.relay.receive(text);
                    let foreign = text.split_once(' ').filter(|(sender, _)| *sender != replica);
                    foreign
                        .and_then(|(_, hint)| hint.parse().ok())
                        .into_iter()
                        .for_each(|hint| self.wake.hint_self(hint));
                });
                let ended = ended.await;
                tracing::debug!(?ended, "not listening for hints");
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::join!(send, receive);
    }
}
