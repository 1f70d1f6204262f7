//! Fair turns at what tenants share: the commit loop, the pools of connections, and the processors.
//!
//! Each of those serves in order of arrival. A tenant may have only a few places in its queue, and the rest of its
//! flood waits here, so another tenant is never behind more than those few. The server's own work takes no turns.

use std::{ops::Deref, sync::Arc, time::Duration};

use sea_orm::{
    ConnAcquireErr, ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr, ExecResult,
    QueryResult, Statement, TransactionTrait,
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinError,
    time::timeout,
};

use crate::types::bulk;

/// Two of the commit loop's batches: one that is being written, and the next.
const COMMANDS: u32 = 1_024;
/// A command takes one more place for each of these that it carries.
const BYTES_PER_PLACE: usize = 64 * 1024;
const QUERIES: usize = 6;
const WRITES: usize = 4;
const THREADS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(5);

tokio::task_local! {
    static TURNS: Turns;
}

/// One tenant's places.
#[derive(Debug, Clone)]
pub struct Turns {
    places: Arc<Places>,
    is_streaming: bool,
}

#[derive(Debug)]
struct Places {
    commands: Arc<Semaphore>,
    queries: Semaphore,
    writes: Semaphore,
    threads: Arc<Semaphore>,
}

impl Default for Turns {
    fn default() -> Self {
        let places = Places {
            commands: Arc::new(Semaphore::new(COMMANDS as usize)),
            queries: Semaphore::new(QUERIES),
            writes: Semaphore::new(WRITES),
            threads: Arc::new(Semaphore::new(THREADS)),
        };
        Self { places: Arc::new(places), is_streaming: false }
    }
}

impl Turns {
    fn current() -> Option<Self> {
        TURNS.try_with(Self::clone).ok()
    }

    /// Whatever `call` asks of the store takes these turns.
    pub fn taken_by<F: Future>(&self, call: F) -> impl Future<Output = F::Output> + use<F> {
        TURNS.scope(self.clone(), call)
    }

    /// The same, for one poll of a reply's stream.
    pub fn taken_by_stream<T>(&self, poll: impl FnOnce() -> T) -> T {
        TURNS.sync_scope(Self { is_streaming: true, ..self.clone() }, poll)
    }

    /// For a task that a call starts.
    pub fn passed_to<F: Future>(task: F) -> impl Future<Output = F::Output> + use<F> {
        TURNS.scope(Self::current().unwrap_or_default(), task)
    }

    /// Runs `work` off the threads that serve requests.
    pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
        let turn = match Self::current() {
            Some(turns) => turns.places.threads.clone().acquire_owned().await.ok(),
            None => None,
        };
        bulk::spawn(move || {
            let _turn = turn;
            work()
        })
        .await
    }

    /// To be kept until the command is answered.
    pub(super) async fn for_command(bytes: usize) -> Option<OwnedSemaphorePermit> {
        let commands = TURNS.try_with(|turns| turns.places.commands.clone()).ok()?;
        commands.acquire_many_owned((1 + bytes / BYTES_PER_PLACE).min(COMMANDS as usize) as u32).await.ok()
    }
}

/// A pool of connections at which calls take turns.
#[derive(Debug, Clone)]
pub(super) struct Pool {
    connections: DatabaseConnection,
    places: fn(&Places) -> &Semaphore,
}

impl Pool {
    pub fn reading(connections: &DatabaseConnection) -> Self {
        Self { connections: connections.clone(), places: |places| &places.queries }
    }

    pub fn writing(connections: &DatabaseConnection) -> Self {
        Self { connections: connections.clone(), places: |places| &places.writes }
    }

    pub async fn begin(&self) -> Result<DatabaseTransaction, DbErr> {
        self.in_turn(self.connections.begin()).await
    }

    async fn in_turn<T>(&self, statement: impl Future<Output = Result<T, DbErr>>) -> Result<T, DbErr> {
        let Some(turns) = Turns::current() else { return statement.await };
        // Or in an outage each call would wait for all before it to fail.
        let turn = timeout(PATIENCE, (self.places)(&turns.places).acquire()).await;
        let _turn = turn.map_err(|_| DbErr::ConnectionAcquire(ConnAcquireErr::Timeout))?;
        statement.await
    }

    /// A stream whose reader has stopped is not polled any more, and would keep the connection that it was using. So its
    /// queries run in tasks of their own.
    fn detached(&self) -> Option<(Self, Turns)> {
        let turns = Turns::current().filter(|turns| turns.is_streaming)?;
        Some((self.clone(), turns))
    }
}

async fn apart<T: Send + 'static>(
    turns: Turns,
    query: impl Future<Output = Result<T, DbErr>> + Send + 'static,
) -> Result<T, DbErr> {
    let task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(turns.taken_by(query)));
    task.await.map_err(|error| DbErr::Custom(error.to_string()))?
}

impl Deref for Pool {
    type Target = DatabaseConnection;

    fn deref(&self) -> &DatabaseConnection {
        &self.connections
    }
}

#[tonic::async_trait]
impl ConnectionTrait for Pool {
    fn get_database_backend(&self) -> DbBackend {
        self.connections.get_database_backend()
    }

    fn support_returning(&self) -> bool {
        self.connections.support_returning()
    }

    async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
        self.in_turn(self.connections.execute_raw(statement)).await
    }

    async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
        self.in_turn(self.connections.execute_unprepared(sql)).await
    }

    async fn query_one_raw(&self, query: Statement) -> Result<Option<QueryResult>, DbErr> {
        match self.detached() {
            Some((pool, turns)) => {
                apart(turns, async move { pool.in_turn(pool.connections.query_one_raw(query)).await }).await
            }
            None => self.in_turn(self.connections.query_one_raw(query)).await,
        }
    }

    async fn query_all_raw(&self, query: Statement) -> Result<Vec<QueryResult>, DbErr> {
        match self.detached() {
            Some((pool, turns)) => {
                apart(turns, async move { pool.in_turn(pool.connections.query_all_raw(query)).await }).await
            }
            None => self.in_turn(self.connections.query_all_raw(query)).await,
        }
    }
}
