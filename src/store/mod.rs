//! Everything that is stored, on SQLite or PostgreSQL. Replicas share nothing else.

mod access;
mod audit;
mod backup;
mod blobs;
mod board;
mod cache;
mod catalog;
mod catalogs;
mod claims;
mod clock;
pub mod commit;
mod definitions;
mod dialect;
mod enrolments;
mod entity;
mod error;
mod findings;
mod firings;
mod happenings;
mod history;
mod listing;
mod loop_rows;
mod memos;
mod metrics;
#[path = "../../migrations/mod.rs"]
mod migrations;
mod outsiders;
mod places;
mod plans;
mod poll;
mod queries;
mod reading;
mod relay;
mod retention;
mod rows;
mod schema;
mod sealed;
mod search;
mod sessions;
mod sign_ins;
mod spans;
mod spending;
mod sweep;
mod tallies;
mod transcripts;
mod triggers;
mod turns;
mod waiting;
mod wake;
mod workers;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

pub use access::{Object, Permission, Relation, Revocation};
pub use audit::{Action, AuditRecord, Deed};
pub use backup::{back_up, restore};
pub use blobs::{Attachments, NewBlob};
pub use board::{Comment, PublishedReport, Ticket, TicketFilter, Window};
pub use catalog::{
    AgentProfile, Bank, Catalog, Connector, ConnectorKind, Edit, Entries, Mission, Parking, Secret, Setting, Target,
};
pub use commit::{Capacity, Notice, Notices, Seat};
pub use dialect::Location;
pub use enrolments::Enrolment;
pub use error::{Error, Result};
pub use findings::Finding;
pub use firings::{Cause, Firing, FiringState};
pub use happenings::{Happening, Writer};

pub use outsiders::{Holding, Lessee, LiveWorker, Profile};
pub use places::Place;
pub use queries::{JobFilter, RunFilter, RunSummary};
pub use reading::JobEvent;
pub use relay::Listener;
pub use retention::Retention;

pub use sealed::{Sealed, forget_served_key, sealed_in};
pub use search::{Names, RunSearch};
pub use sessions::SessionKey;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
pub use transcripts::{Speaker, Spoken, TranscriptRow};
pub use triggers::{AppliedLoop, DEFAULT_ZONE};
pub use turns::Turns;
pub use waiting::Onlooker;
pub use wake::Subscription;
pub use workers::Member;

use crate::types::{Tenant, Timestamp};

/// Senders wait once this many messages are ahead of them.
const INBOX: usize = 4_096;

#[derive(Debug, Clone)]
pub struct Settings {
    /// Silence after which a worker's work goes to someone else.
    pub lease: Duration,
    /// How long work waits when no worker can do it.
    pub worker_wait: Duration,
    pub retention: Retention,
}

#[derive(Debug)]
pub struct Store {
    pub settings: Settings,
    database: dialect::Database,
    reader: turns::Pool,
    writer: turns::Pool,
    clock: clock::Clock,
    writable: watch::Sender<bool>,
    plans: plans::Plans,
    definitions: plans::Definitions,
    readings: reading::Readings,
    looks: listing::Looks,
    catalogs: catalogs::Catalogs,
    wake: Arc<wake::Wake>,
    relay: relay::Relay,
    evaluated: watch::Sender<BTreeSet<Tenant>>,
    memos: memos::Memos,
    bells: firings::Bells,
    desks: transcripts::Desks,
    metrics: OnceLock<metrics::Metrics>,
    inbox: mpsc::Sender<commit::Message>,
}

impl Store {
    /// Opens the database and adds the store's own tasks to `tasks`. None of them ends unless it panics.
    pub async fn open(location: &Location, settings: Settings, tasks: &mut JoinSet<()>) -> Result<Arc<Self>> {
        let database = dialect::Database::connect(location).await?;
        let transaction = schema::lock(&database).await?;
        schema::migrate(&transaction, None).await?;
        transaction.commit().await?;
        let (inbox, messages) = mpsc::channel(INBOX);
        let store = Arc::new(Self {
            settings,
            clock: clock::Clock::new(database.now().await?),
            reader: turns::Pool::reading(&database.reader),
            writer: turns::Pool::writing(&database.writer),
            database,
            writable: watch::Sender::new(true),
            plans: Mutex::default(),
            definitions: Mutex::default(),
            readings: Mutex::default(),
            looks: Mutex::default(),
            catalogs: Mutex::default(),
            wake: Arc::default(),
            relay: relay::Relay::default(),
            evaluated: watch::Sender::default(),
            memos: Default::default(),
            bells: firings::Bells::default(),
            desks: Default::default(),
            metrics: OnceLock::new(),
            inbox,
        });
        tasks.spawn(commit::CommitLoop::run(commit::Stored::new(store.clone()), store.wake.clone(), messages));
        tasks.spawn(store.clone().poll_progress());
        tasks.spawn(store.clone().poll_timers());
        tasks.spawn(store.clone().poll_clock());
        tasks.spawn(store.clone().poll_workers());
        tasks.spawn(store.clone().enforce_retention());
        tasks.spawn(store.clone().keep_tallies());
        if store.database.is_shared() {
            tasks.spawn(store.clone().exchange_hints());
            tasks.spawn(store.clone().poll_catalogs());
        }
        Ok(store)
    }

    /// To be called once the tasks have been stopped.
    pub async fn close(&self) {
        self.database.close().await;
    }

    /// The database's time, so that all replicas agree on it.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// Whether the database would have taken a write when it was last asked, which is every second.
    pub fn writable(&self) -> watch::Receiver<bool> {
        self.writable.subscribe()
    }

    /// The tenants that have had work for the server itself. Whoever stops serving one takes it out.
    pub fn evaluated_tenants(&self) -> &watch::Sender<BTreeSet<Tenant>> {
        &self.evaluated
    }

    fn ask_for_evaluator(&self, tenant: &Tenant) {
        self.evaluated.send_if_modified(|tenants| !tenants.contains(tenant) && tenants.insert(tenant.clone()));
    }

    fn reader(&self) -> &turns::Pool {
        &self.reader
    }

    fn writer(&self) -> &turns::Pool {
        &self.writer
    }
}

/// No critical section here can leave its data half changed, so a panic elsewhere need not spread.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
