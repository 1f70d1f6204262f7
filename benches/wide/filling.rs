//! A store of a million runs. The oldest and the newest are real, and those between are copies made by SQL. A copy has
//! the rows that lists find it by, and no events.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use sea_orm::{ConnectOptions, ConnectionTrait, Database, DatabaseConnection, Statement};

use crate::{
    shapes::{self, APPROVAL, Shape},
    stage::{Place, Setting, Stage, call},
};

/// Of usual runs, and of closed jobs, at each end.
pub const REAL: usize = 60;
/// The runs that are like no other: one failed, one of a rare name, one that waits, and one of a Loop.
pub const ODD: usize = 4;
const DAY: i64 = 86_400_000_000;

const NIGHTLY: &str = "
version: 1
params: {name: nightly}
nodes:
  - {id: go, type: trigger, params: {kind: schedule, cron: 0 0 29 2 *}}
  - {id: report, type: sink, params: {provider: kanban, operation: publish_report, body: Fine.}}
  - {id: comment, type: sink, params: {provider: kanban, operation: comment, body: Fine.}}
edges: [{source: go, target: report}, {source: go, target: comment}]
";

pub struct Filled {
    pub stage: Stage,
    /// That of the Loop's run. It has all the comments.
    pub ticket: String,
    /// The first job after the oldest page's.
    pub old_job: String,
}

async fn run(stage: &Stage, name: &str, status: &str) -> Result<Option<String>> {
    let run = call!(stage.client.runs(), start_run, {"name": name, "wait": true});
    ensure!(run.status == status, "a run of {name} is {}: {:?}", run.status, run.error);
    Ok(run.ticket_id)
}

async fn job(stage: &Stage, bank: &str, closed: bool) -> Result<String> {
    let id =
        call!(stage.client.jobs(), open_job, {"bank_id": bank, "spec": {"goal": "Go."}}).job.unwrap_or_default().id;
    if closed {
        call!(stage.client.jobs(), close_job, {"job_id": id, "verdict": "JOB_VERDICT_FAILED"});
    }
    Ok(id)
}

/// Returns the last job.
async fn usual_work(stage: &Stage) -> Result<String> {
    let mut last = String::new();
    for _ in 0..REAL {
        run(stage, "usual", "completed").await?;
        last = job(stage, "usual", true).await?;
    }
    Ok(last)
}

pub async fn fill(setting: &Setting, runs: u32) -> Result<Filled> {
    // What is rare is also the oldest, which a scan would find last.
    let (stage, one) = (Stage::new(setting).await?, Shape::Chain.inputs(1));
    let banks = ["usual", "rare"]
        .map(|name| serde_json::json!({"name": name, "agent": "agent", "members": 1, "external": true}));
    call!(stage.client.tenant(), apply_config, {"banks": banks});
    call!(stage.client.tenant(), add_member, {"bank": "usual"});
    call!(stage.client.settings(), set_setting, {"name": "loop_script_sandbox", "value": "bwrap"});
    stage.apply(&shapes::mission("usual", &one).replace(">= 0", "/ 0 == 1")).await?;
    run(&stage, "usual", "failed").await?;
    let asking = shapes::looped("asking", &one, |_| APPROVAL);
    for file in [&shapes::mission("usual", &one), &shapes::mission("rare", &one), &asking, NIGHTLY] {
        stage.apply(file).await?;
    }
    run(&stage, "rare", "completed").await?;
    stage.parked(&stage.start("asking").await?, 1).await?;
    let ticket = run(&stage, "nightly", "completed").await?.unwrap_or_default();
    job(&stage, "rare", true).await?;
    job(&stage, "usual", false).await?;
    let old_job = usual_work(&stage).await?;

    let place = stage.stop().await?;
    let database = open(&place).await?;
    copy(&database, place.postgres.is_some(), runs).await?;
    let stage = place.serve().await?;
    // A server that had made these runs would have tallied them as it went. This is the last that it sees to.
    let unsummed = Statement::from_string(database.get_database_backend(), "SELECT 1 FROM spending LIMIT 1 OFFSET 10");
    while database.query_one_raw(unsummed.clone()).await?.is_some() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    if stage.place.postgres.is_some() {
        // As autovacuum would have.
        database.execute_unprepared("VACUUM ANALYZE").await?;
    }
    usual_work(&stage).await?;
    Ok(Filled { stage, ticket, old_job })
}

async fn open(place: &Place) -> Result<DatabaseConnection> {
    let file = || format!("sqlite://{}", place.folder.path().join("data/muster.db").display());
    let mut options = ConnectOptions::new(place.postgres.clone().unwrap_or_else(file));
    let database = Database::connect(options.max_connections(1).clone()).await?;
    if place.postgres.is_none() {
        database.execute_unprepared("PRAGMA cache_size = -500000; PRAGMA synchronous = OFF").await?;
    }
    Ok(database)
}

/// Spreads the copies over the past year, and puts what is there before them. Each run has a job, a share of its bank's
/// spending and an audit record. One in ten has a ticket, a comment, a report and a firing.
async fn copy(database: &DatabaseConnection, is_postgres: bool, runs: u32) -> Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros() as i64;
    let at = format!("{} + CAST(n AS bigint) * {}", now - 365 * DAY, 364 * DAY / i64::from(runs));
    let id = match is_postgres {
        true => format!("CAST('{:012x}' || lpad(to_hex(n), 20, '0') AS uuid)", now / 1_000),
        false => format!("unhex(printf('{:012x}%020x', n))", now / 1_000),
    };
    for (table, time) in [
        ("runs", "created_at"),
        ("tickets", "created_at"),
        ("reports", "created_at"),
        ("comments", "created_at"),
        ("audit", "at"),
    ] {
        database.execute_unprepared(&format!("UPDATE {table} SET {time} = {time} - {}", 400 * DAY)).await?;
    }
    let job = "jobs WHERE NOT open ORDER BY id DESC";
    // Each is a table, how rare its rows are, the real row, the columns that are copied, and those that are not.
    type Table<'a> = (&'a str, u32, &'a str, &'a str, &'a [(&'a str, &'a str)]);
    let tables: [Table<'_>; 8] = [
        (
            "runs",
            1,
            "runs WHERE name = 'rare'",
            "findings, listed, tenant, started_by",
            &[
                ("id", &id),
                ("created_at", &at),
                ("ended_at", &at),
                ("name", "CASE WHEN n % 5 = 0 THEN 'other-' || n / 5 % 10 ELSE 'usual' END"),
                ("status", "CASE WHEN n % 11 = 0 THEN 'cancelled' ELSE 'completed' END"),
            ],
        ),
        ("jobs", 1, job, "tenant, bank, open, verdict", &[("id", &id), ("run", &id), ("closed_at", &at)]),
        ("spending", 1, job, "bank", &[("member", "bank"), ("run", &id), ("cost", "1000"), ("tokens", "1")]),
        (
            "audit",
            1,
            "audit WHERE action = 'issue_token'",
            "tenant, \"by\", action, object, detail",
            &[("id", &id), ("at", &at)],
        ),
        (
            "tickets",
            10,
            "tickets WHERE status = 'done'",
            "tenant, title, status, branch, created_by, body",
            &[("id", &id), ("run", &id), ("created_at", &at), ("updated_at", &at)],
        ),
        ("comments", 10, "comments", "tenant, ticket, created_by, body", &[("id", &id), ("created_at", &at)]),
        ("reports", 10, "reports", "tenant, run, title, body", &[("id", &id), ("ticket", &id), ("created_at", &at)]),
        (
            "firings",
            10,
            "runs WHERE name = 'nightly'",
            "tenant, name",
            &[
                ("id", &id),
                ("run", &id),
                ("at", &at),
                ("number", "n"),
                ("node", "'go'"),
                ("state", "'started'"),
                ("detail", "''"),
            ],
        ),
    ];
    for (table, step, real, copied, made) in tables {
        let (columns, values): (Vec<_>, Vec<_>) = made.iter().copied().unzip();
        let (columns, values) = (columns.join(", "), values.join(", "));
        let sql = format!(
            "WITH RECURSIVE numbers (n) AS (SELECT {step} UNION ALL SELECT n + {step} FROM numbers WHERE n + {step} <= {runs}) \
             INSERT INTO {table} ({copied}, {columns}) SELECT {copied}, {values} \
             FROM (SELECT * FROM {real} LIMIT 1) AS one CROSS JOIN numbers"
        );
        let made = database.execute_unprepared(&sql).await?.rows_affected();
        ensure!(made == u64::from(runs / step), "{made} rows went into {table}");
    }
    database.execute_unprepared(if is_postgres { "VACUUM ANALYZE" } else { "PRAGMA wal_checkpoint(TRUNCATE)" }).await?;
    Ok(())
}
