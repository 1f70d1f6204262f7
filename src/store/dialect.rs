//! All that differs between PostgreSQL and SQLite: connecting, the clock, hints, and how a batch is bound.

use std::{
    path::PathBuf,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use sea_orm::{
    ConnectOptions, ConnectionTrait, DatabaseConnection, DbBackend, EntityTrait, IntoActiveModel, Iterable,
    PrimaryKeyToColumn, QueryResult,
    sea_query::OnConflict,
    sqlx::{
        self, AssertSqlSafe, Connection, PgConnection, PgPool, Postgres, QueryBuilder, Sqlite, Transaction,
        postgres::PgListener,
        sqlite::{SqliteJournalMode, SqliteSynchronous},
    },
};
use tokio::sync::watch;

use super::{Error, Result, lock, rows::Rows};
use crate::types::Timestamp;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A firewall may have dropped a connection that was idle for longer, without telling either end.
const LONGEST_IDLE: Duration = Duration::from_mins(1);
const HINT_CHANNEL: &str = "muster";

/// Rows or ids in one statement, well inside both databases' limits on parameters.
pub const PER_STATEMENT: usize = 500;

/// About a third of what fills SQLite's log.
const ROWS_PER_CHECKPOINT: usize = 4_000;

/// When a write was last refused as read-only.
static DEMOTED: LazyLock<watch::Sender<Option<Instant>>> = LazyLock::new(Default::default);

/// After a failover, the connections that this process has lead to the former primary, and only new ones find the next.
pub fn drop_connections() {
    DEMOTED.send_replace(Some(Instant::now()));
}

#[derive(Debug, Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

#[derive(Debug)]
pub struct Database {
    pub reader: DatabaseConnection,
    /// On SQLite this is one connection, so that writers queue here instead of polling for the file's lock.
    pub writer: DatabaseConnection,
}

impl Database {
    pub async fn connect(location: &Location) -> Result<Self> {
        Ok(match location {
            Location::Postgres(url) => {
                let mut options = ConnectOptions::new(url);
                options.map_sqlx_postgres_before_acquire(|_, connection| {
                    let is_newer = DEMOTED.borrow().is_none_or(|demoted| connection.age < demoted.elapsed());
                    Box::pin(async move { Ok(is_newer) })
                });
                let pool = match connect(options.max_connections(8)).await {
                    Ok(pool) => pool,
                    Err(error) => return Err(why_unreachable(url).await.unwrap_or(error)),
                };
                Self { reader: pool.clone(), writer: pool }
            }
            Location::Sqlite(file) => {
                let (mut options, file) = (ConnectOptions::new("sqlite:"), file.clone());
                options.map_sqlx_sqlite_opts(move |sqlite| {
                    let durable = sqlite.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
                    // Pages that are written again and again are copied to the file the less often.
                    durable.pragma("wal_autocheckpoint", "4096").filename(&file).create_if_missing(true)
                });
                let writer = connect(options.max_connections(1)).await?;
                Self { reader: connect(options.max_connections(4)).await?, writer }
            }
        })
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(match self.postgres() {
            Some(pool) => Snapshot::Postgres(pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?),
            None => Snapshot::Sqlite(self.reader.get_sqlite_connection_pool().begin().await?),
        })
    }

    pub async fn close(&self) {
        for pool in [&self.reader, &self.writer] {
            // Everything was committed, so a failure here loses nothing.
            pool.close_by_ref().await.ok();
        }
    }

    fn postgres(&self) -> Option<&PgPool> {
        (self.reader.get_database_backend() == DbBackend::Postgres).then(|| self.reader.get_postgres_connection_pool())
    }

    /// The time, once the database has shown that it would take a write, as a heartbeat is.
    pub async fn now(&self) -> Result<Timestamp> {
        self.writer.execute_unprepared("UPDATE workers SET expires_at = expires_at WHERE 1 = 0").await?;
        let Some(pool) = self.postgres() else { return Ok(SystemTime::now().into()) };
        let micros = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";
        Ok(Timestamp(sqlx::query_scalar(micros).fetch_one(pool).await?))
    }

    /// Whether other replicas can exist.
    pub fn is_shared(&self) -> bool {
        self.postgres().is_some()
    }

    pub async fn send_hint(&self, hint: &str) -> Result<()> {
        if let Some(pool) = self.postgres() {
            sqlx::query("SELECT pg_notify($1, $2)").bind(HINT_CHANNEL).bind(hint).execute(pool).await?;
        }
        Ok(())
    }

    /// Passes on hints until the connection fails.
    pub async fn receive_hints(&self, mut receive: impl FnMut(&str)) -> Result<()> {
        let Some(pool) = self.postgres() else { return std::future::pending().await };
        let mut demoted = DEMOTED.subscribe();
        let mut listener = PgListener::connect_with(pool).await?;
        listener.listen(HINT_CHANNEL).await?;
        loop {
            tokio::select! {
                hint = listener.recv() => receive(hint?.payload()),
                _ = demoted.changed() => return Ok(()),
            }
        }
    }
}

/// The database as of its first query, whatever is committed later.
pub enum Snapshot {
    Postgres(Transaction<'static, Postgres>),
    Sqlite(Transaction<'static, Sqlite>),
}

impl Snapshot {
    /// Each row is read when it is asked for.
    pub fn rows(&mut self, sql: String) -> BoxStream<'_, sqlx::Result<QueryResult>> {
        let sql = AssertSqlSafe(sql);
        match self {
            Self::Postgres(within) => sqlx::query(sql).fetch(&mut **within).map_ok(QueryResult::from).boxed(),
            Self::Sqlite(within) => sqlx::query(sql).fetch(&mut **within).map_ok(QueryResult::from).boxed(),
        }
    }
}

/// Its rows are each column's table, name and type, table by table.
pub fn columns_query(backend: DbBackend) -> &'static str {
    match backend {
        DbBackend::Postgres => {
            "SELECT table_name::text, column_name::text, data_type::text \
             FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name) \
             WHERE table_schema = current_schema() AND table_type = 'BASE TABLE' ORDER BY table_name, ordinal_position"
        }
        _ => {
            "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c \
             WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' ORDER BY t.name, c.cid"
        }
    }
}

/// A pool says only that it timed out.
async fn why_unreachable(url: &str) -> Option<Error> {
    let options: sqlx::postgres::PgConnectOptions = url.parse().ok()?;
    let cause = match tokio::time::timeout(CONNECT_TIMEOUT, PgConnection::connect_with(&options)).await {
        Ok(connected) => connected.err()?.to_string(),
        Err(_) => "it did not answer".to_owned(),
    };
    let place = format!("PostgreSQL at {}:{}", options.get_host(), options.get_port());
    Some(Error::Unavailable(format!("{place}: {cause}; check that it runs, and check --database-url")))
}

async fn connect(options: &mut ConnectOptions) -> Result<DatabaseConnection> {
    options
        .sqlx_logging(false)
        .acquire_timeout(CONNECT_TIMEOUT)
        .test_before_acquire_if_idle_for(Duration::from_millis(50));
    Ok(sea_orm::Database::connect(options.clone()).await?)
}

/// The commit loop's way to the database.
#[derive(Debug, Default)]
pub struct BatchWriter {
    /// Outside the pool, which would spend a round trip on every return. Each with its last use. They are made anew after an outage.
    connections: Mutex<Vec<(PgConnection, Instant)>>,
    /// The rows written to SQLite since its log was last copied.
    logged: AtomicUsize,
}

impl BatchWriter {
    /// Stores all of `rows`, or none.
    pub async fn write(&self, database: &Database, rows: Rows) -> Result<()> {
        let Some(pool) = database.postgres() else {
            return self.write_to_sqlite(database, &rows).await;
        };
        let idle = lock(&self.connections).pop().filter(|(_, used)| used.elapsed() < LONGEST_IDLE);
        let mut connection = match idle {
            Some((connection, _)) => connection,
            None => connect_for_batches(pool).await?,
        };
        let written = for_postgres(&rows).build().execute(&mut connection).await.map(drop).map_err(Error::from);
        match written {
            Err(Error::Unavailable(_)) => lock(&self.connections).clear(),
            _ => lock(&self.connections).push((connection, Instant::now())),
        }
        written
    }

    async fn write_to_sqlite(&self, database: &Database, rows: &Rows) -> Result<()> {
        let (mut script, count) = for_sqlite(rows);
        // Only small batches come again in the same shape.
        let script = script.build().persistent(count <= 8);
        let mut transaction = database.writer.get_sqlite_connection_pool().begin().await?;
        script.execute(&mut *transaction).await?;
        transaction.commit().await?;
        if self.logged.fetch_add(count, Ordering::Relaxed) > ROWS_PER_CHECKPOINT {
            self.logged.store(0, Ordering::Relaxed);
            // Whatever this leaves, a commit has to copy once the log is full.
            let reader = database.reader.clone();
            tokio::spawn(async move { reader.execute_unprepared("PRAGMA wal_checkpoint(PASSIVE)").await.ok() });
        }
        Ok(())
    }
}

async fn connect_for_batches(pool: &PgPool) -> Result<PgConnection> {
    let mut connection = PgConnection::connect_with(&pool.connect_options()).await?;
    // Every row is found by its key. Left alone, the planner would scan `work` because it looks small, and keep
    // that plan as dead rows pile up.
    let by_key = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; \
                  SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off";
    sqlx::raw_sql(by_key).execute(&mut connection).await?;
    Ok(connection)
}

macro_rules! insert {
    ($change:ident, $table:ident($first:ident $(, $column:ident)*) $($on_conflict:literal)?) => {
        $change!(
            $table,
            concat!(
                "INSERT INTO ", stringify!($table),
                " (\"", stringify!($first), $("\", \"", stringify!($column),)* "\") SELECT * FROM "
            ),
            [$first $(, $column)*],
            concat!(" WHERE true ", $($on_conflict)?)
        )
    };
}

/// All of a batch but its events. `$change` puts the values of a list of [`Rows`] between two pieces of SQL, as a table
/// whose columns are `column1` and so on. `$delete` joins that table with another.
macro_rules! changes {
    ($change:ident, $delete:ident) => {
        insert!($change, blobs(run, id, chunk, data));
        insert!($change,
            runs(id, created_at, ended_at, findings, cost, tokens, asks, listed, tenant, name, started_by, status, error)
            "ON CONFLICT (id) DO UPDATE SET ended_at = excluded.ended_at, status = excluded.status, \
             error = excluded.error, findings = excluded.findings, cost = excluded.cost, tokens = excluded.tokens, \
             asks = excluded.asks");
        insert!($change, jobs(tenant, id, run, bank, open, closed_at, closed_by, verdict)
            "ON CONFLICT (tenant, id) DO UPDATE SET open = excluded.open, closed_at = excluded.closed_at, \
             closed_by = excluded.closed_by, verdict = excluded.verdict");
        insert!($change, spending(bank, member, run, cost, tokens)
            "ON CONFLICT (bank, member, run) DO UPDATE SET cost = excluded.cost, tokens = excluded.tokens");
        insert!($change, work(run, node, since, changed_at, lease, worker, tenant, queue)
            "ON CONFLICT (run, node) DO UPDATE SET since = excluded.since, changed_at = excluded.changed_at, \
             lease = excluded.lease, worker = excluded.worker, tenant = excluded.tenant, queue = excluded.queue");
        $delete!(work_gone, [0, 1], "work", "run = column1 AND node = column2");
        insert!($change, holdings(member, job, run, begun)
            "ON CONFLICT (member, job) DO UPDATE SET begun = excluded.begun");
        $delete!(holdings_gone, [0, 1], "holdings", "member = column1 AND job = column2");
        insert!($change, timers(run, due) "ON CONFLICT (run) DO UPDATE SET due = excluded.due");
        $delete!(timers_gone, [0], "timers", "run = column1");
        insert!($change, findings(tenant, id, status, body)
            "ON CONFLICT (tenant, id) DO UPDATE SET status = excluded.status, body = excluded.body");
        $change!(finding_statuses, "UPDATE findings SET status = column3 FROM ", [0, 1, 2],
            " WHERE tenant = column1 AND id = column2");
        insert!($change,
            tickets(tenant, id, parent, run, node, created_at, updated_at, title, status, branch, created_by, body, handoff)
            "ON CONFLICT (tenant, id) DO UPDATE SET run = excluded.run, updated_at = excluded.updated_at, \
             status = excluded.status, handoff = excluded.handoff");
        insert!($change, comments(tenant, id, ticket, created_at, created_by, body));
        insert!($change, audit(tenant, at, id, by, action, object, detail));
        insert!($change, firings(id, run, at, tenant, name, node, key, state, detail, cause) "ON CONFLICT DO NOTHING");
    };
}

/// One statement with an array for each column, naming only the tables that change.
fn for_postgres(rows: &Rows) -> QueryBuilder<Postgres> {
    let mut sql = QueryBuilder::new("WITH batch AS (SELECT)");
    macro_rules! statement {
        ($list:ident, $head:expr, [$($column:tt),+], $tail:expr) => {{
            let mut arrays = sql.push($head).push("unnest(").separated(", ");
            $(arrays.push_bind(rows.$list.iter().map(|row| &row.$column).collect::<Vec<_>>());)+
            sql.push(") AS given (column1");
            for number in 2..=[$(stringify!($column)),+].len() {
                sql.push(", column").push(number);
            }
            sql.push(")").push($tail);
        }};
    }
    macro_rules! change {
        ($list:ident, $($statement:tt)+) => {
            if !rows.$list.is_empty() {
                sql.push(concat!(", change_", stringify!($list), " AS ("));
                statement!($list, $($statement)+);
                sql.push(")");
            }
        };
    }
    macro_rules! delete {
        ($list:ident, $columns:tt, $table:literal, $on:literal) => {
            change!($list, concat!("DELETE FROM ", $table, " USING "), $columns, concat!(" WHERE ", $on))
        };
    }
    changes!(change, delete);
    // The main statement runs first, so the fence is passed before any other row is locked.
    sql.push(" ");
    insert!(statement, events(run, seq, body));
    sql
}

/// One script, since each call is a trip to the connection's thread. With it comes the number of its rows.
fn for_sqlite(rows: &Rows) -> (QueryBuilder<Sqlite>, usize) {
    let (mut sql, mut count) = (QueryBuilder::new(""), 0);
    macro_rules! change {
        ($list:ident, $head:expr, [$($column:tt),+], $tail:expr) => {
            for some in rows.$list.chunks(PER_STATEMENT) {
                count += some.len();
                sql.push($head).push("(").push_values(some, |mut values, row| {
                    $(values.push_bind(&row.$column);)+
                });
                sql.push(") AS given").push($tail).push(";");
            }
        };
    }
    // For a plain list of pairs, SQLite would scan the table.
    macro_rules! delete {
        ($list:ident, $columns:tt, $table:literal, $on:literal) => {
            change!(
                $list,
                concat!("DELETE FROM ", $table, " WHERE rowid IN (SELECT ", $table, ".rowid FROM "),
                $columns,
                concat!(" CROSS JOIN ", $table, " ON ", $on, ")")
            )
        };
    }
    insert!(change, events(run, seq, body));
    changes!(change, delete);
    (sql, count)
}

/// A row of one of our tables.
pub trait Row: sea_orm::ModelTrait + IntoActiveModel<<Self::Entity as EntityTrait>::ActiveModel> {}

impl<M> Row for M where M: sea_orm::ModelTrait + IntoActiveModel<<M::Entity as EntityTrait>::ActiveModel> {}

pub async fn insert<M: Row>(db: &impl ConnectionTrait, rows: Vec<M>, on_conflict: Option<OnConflict>) -> Result<()>
where
    M::Entity: EntityTrait<Model = M>,
{
    let mut rows = rows.into_iter().map(IntoActiveModel::into_active_model).peekable();
    while rows.peek().is_some() {
        let mut statement = M::Entity::insert_many(rows.by_ref().take(PER_STATEMENT));
        if let Some(on_conflict) = &on_conflict {
            statement = statement.on_conflict(on_conflict.clone());
        }
        statement.exec_without_returning(db).await?;
    }
    Ok(())
}

/// Inserts each row, or replaces the one with its key.
pub async fn upsert<M: Row>(db: &impl ConnectionTrait, rows: Vec<M>) -> Result<()>
where
    M::Entity: EntityTrait<Model = M>,
{
    type Key<M> = <<M as sea_orm::ModelTrait>::Entity as EntityTrait>::PrimaryKey;
    let values = <M::Entity as EntityTrait>::Column::iter().filter(|&column| Key::<M>::from_column(column).is_none());
    let replace = OnConflict::columns(Key::<M>::iter()).update_columns(values).to_owned();
    insert(db, rows, Some(replace)).await
}

/// Inserts each row whose key is free.
pub async fn insert_missing<M: Row>(db: &impl ConnectionTrait, rows: Vec<M>) -> Result<()>
where
    M::Entity: EntityTrait<Model = M>,
{
    insert(db, rows, Some(OnConflict::new().do_nothing().to_owned())).await
}
