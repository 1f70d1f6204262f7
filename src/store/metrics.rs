//! Prometheus metrics. Counters are of this replica's commits, and gauges of the whole database.
//!
//! Every label has a fixed set of values, so there is a fixed number of series, and none names a tenant.

use std::{
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use sea_orm::{ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter, QuerySelect, sea_query::Expr};
use tokio::{sync::Mutex, time::timeout};

use super::{
    Error, Result, Store,
    entity::{run, work, worker},
};
use crate::{
    engine::{Changes, Event, NodeEvent, Queue},
    types::Timestamp,
};

/// Well within the ten seconds that Prometheus gives a scrape.
const PATIENCE: Duration = Duration::from_secs(3);
const QUEUES: [&str; 6] = ["turn", "component", "delivery", "program", "remote", "server"];

type ByLabel<Metric> = Family<[(&'static str, &'static str); 1], Metric>;

#[derive(Debug)]
struct Tally(&'static str, ByLabel<Counter>);

impl Tally {
    /// Each series starts at zero, or `increase` would miss its first step.
    fn new(registry: &mut Registry, name: &str, help: &str, label: &'static str, values: &[&'static str]) -> Self {
        let family = ByLabel::<Counter>::default();
        values.iter().for_each(|&value| drop(family.get_or_create(&[(label, value)])));
        registry.register(name, help, family.clone());
        Self(label, family)
    }

    fn count(&self, value: &'static str) {
        self.1.get_or_create(&[(self.0, value)]).inc();
    }
}

#[derive(Debug)]
pub(super) struct Metrics {
    /// Locked for a whole scrape, so that scrapers together hold one connection at most.
    registry: Mutex<Registry>,
    started: Counter,
    ended: Tally,
    passes: Tally,
    verdicts: Tally,
    released: Tally,
    cost: Counter<f64, AtomicU64>,
    tokens: Counter,
    commits: Tally,
    commit_time: Histogram,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("muster");
        let (started, tokens): (Counter, Counter) = Default::default();
        let cost = Counter::<f64, AtomicU64>::default();
        let commit_time = Histogram::new(exponential_buckets(0.00025, 2.0, 16));
        registry.register("runs_started", "Runs that were started", started.clone());
        registry.register("cost_usd", "Dollars charged for model calls", cost.clone());
        registry.register("tokens", "Tokens charged for model calls", tokens.clone());
        registry.register("commit_duration_seconds", "Time to store one batch", commit_time.clone());
        let mut tally = |name: &str, help: &str, label: &'static str, values: &[&'static str]| {
            Tally::new(&mut registry, name, help, label, values)
        };
        let ended = tally("runs_ended", "Runs that ended", "status", &["completed", "failed", "cancelled"]);
        let passes = tally("passes", "Passes of jobs", "judgement", &["accepted", "rejected", "refused", "error"]);
        let verdicts = tally("verdicts", "Jobs that closed", "verdict", &["accomplished", "failed", "abandoned"]);
        let causes = ["returned", "lost", "failed", "postponed"];
        let released = tally("work_released", "Work that went back to its queue", "cause", &causes);
        let commits = tally("commits", "Batches that were written", "result", &["stored", "conflict", "failed"]);
        let registry = Mutex::new(registry);
        Self { registry, started, ended, passes, verdicts, released, cost, tokens, commits, commit_time }
    }

    pub fn wrote(&self, since: Instant, result: &Result<()>) {
        self.commits.count(match result {
            Ok(()) => "stored",
            Err(Error::Conflict) => "conflict",
            Err(_) => "failed",
        });
        if result.is_ok() {
            self.commit_time.observe(since.elapsed().as_secs_f64());
        }
    }

    pub fn committed(&self, changes: &Changes) {
        for event in &changes.events {
            match event {
                Event::Started(_) => _ = self.started.inc(),
                Event::Ended { status, .. } => self.ended.count((*status).into()),
                Event::Node(_, NodeEvent::Judged { judgement, .. }) => self.passes.count(judgement.into()),
                Event::Node(_, NodeEvent::JobClosed(closing)) => self.verdicts.count(closing.verdict.into()),
                Event::Node(_, NodeEvent::Released { cause, .. }) => self.released.count(cause.into()),
                _ => {}
            }
        }
        self.cost.inc_by(changes.charged.cost.usd());
        self.tokens.inc_by(changes.charged.tokens);
    }
}

/// One of [`QUEUES`].
fn kind(queue: &Queue) -> &'static str {
    match queue {
        Queue::Bank(_) | Queue::Member(_) | Queue::Seated(_) => "turn",
        Queue::Component(_) => "component",
        Queue::Delivery(_) => "delivery",
        Queue::Worker | Queue::Host(_) => "program",
        Queue::Remote => "remote",
        Queue::Server => "server",
        Queue::At(_, queue) => kind(queue),
    }
}

impl Store {
    /// Nothing is counted before this is called.
    pub fn keep_metrics(&self) {
        self.metrics.get_or_init(Metrics::new);
    }

    /// As OpenMetrics text. While the database cannot be read, its gauges are left out.
    pub async fn metrics(&self) -> String {
        let counters = self.metrics.get_or_init(Metrics::new).registry.lock().await;
        let mut gauges = Registry::with_prefix("muster");
        let writable = *self.writable.borrow();
        gauges.register("database_writable", "Whether the database takes writes", ConstGauge::new(i64::from(writable)));
        if let Ok(Err(error)) = timeout(PATIENCE, self.read_gauges(&mut gauges)).await {
            tracing::debug!(%error, "cannot read the gauges");
        }
        let mut all = String::new();
        let written = text::encode_registry(&mut all, &counters).and_then(|()| text::encode(&mut all, &gauges));
        written.expect("a string takes any text");
        all
    }

    async fn read_gauges(&self, registry: &mut Registry) -> Result<()> {
        let queues = work::Entity::find().select_only().column(work::Column::Queue).group_by(work::Column::Queue);
        let queues = queues.expr(Expr::cust("COUNT(*)")).expr(Expr::cust("MIN(changed_at)"));
        let queues = queues.into_tuple::<(Option<String>, i64, i64)>().all(self.reader()).await?;
        let alive = worker::Entity::find().filter(worker::Column::ExpiresAt.gt(self.now().0));
        // Each replica has a row as well, for its evaluator.
        let workers = alive.filter(worker::Column::Queues.ne(Queue::Server.to_string())).count(self.reader()).await?;
        // Spelt as in the partial index, which a bound value would not match.
        let asking = run::Entity::find().filter(Expr::cust("asks > 0")).count(self.reader()).await?;

        let (depth, wait) = (ByLabel::<Gauge>::default(), ByLabel::<Gauge<f64, AtomicU64>>::default());
        for name in QUEUES {
            let is_of_kind = |queue: &str| queue.parse::<Queue>().is_ok_and(|queue| kind(&queue) == name);
            let rows: Vec<_> = queues.iter().filter(|(queue, ..)| queue.as_deref().is_some_and(is_of_kind)).collect();
            let oldest = rows.iter().map(|row| self.now().since(Timestamp(row.2))).max().unwrap_or_default();
            depth.get_or_create(&[("queue", name)]).set(rows.iter().map(|row| row.1).sum());
            wait.get_or_create(&[("queue", name)]).set(oldest.as_secs_f64());
        }
        let leased: i64 = queues.iter().filter(|row| row.0.is_none()).map(|row| row.1).sum();
        registry.register("queue_depth", "Work that waits for a slot", depth);
        registry.register("queue_wait_seconds", "How long the oldest of it has waited", wait);
        registry.register("work_leased", "Work that is being done", ConstGauge::new(leased));
        registry.register("workers", "Workers and components heard from within a lease", ConstGauge::new(workers));
        registry.register("runs_asking", "Runs that wait for a person", ConstGauge::new(asking));
        Ok(())
    }
}
