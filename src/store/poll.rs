//! The replica's regular look at the database. What it finds becomes ordinary commands and wake-ups.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use sea_orm::{
    ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect,
    sea_query::{Expr, ExprTrait, Query},
};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{
    Error, Result, Store,
    commit::{Backlog, Waiting},
    dialect::PER_STATEMENT,
    entity::{event, run, timer, work},
};
use crate::{
    engine::Command,
    types::{RunId, Timestamp},
};

/// Rows that one read of a poll takes on.
pub(super) const PAGE: u64 = 1_024;
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

impl Store {
    pub(super) fn poll_interval(&self) -> Duration {
        (self.settings.lease / 5).min(Duration::from_secs(1))
    }

    /// Follows what other replicas commit: at each hint, and regularly in case hints are lost.
    pub(super) async fn poll_progress(self: Arc<Self>) {
        loop {
            timeout(self.poll_interval(), self.wake.progress.notified()).await.ok();
            if let Err(error) = tokio::try_join!(self.find_waiting_work(), self.wake_watchers()) {
                tracing::debug!(%error, "cannot poll for progress");
            }
        }
    }

    pub(super) async fn poll_timers(self: Arc<Self>) {
        loop {
            let wait = self.fire_timers().await.inspect_err(|error| tracing::debug!(%error, "cannot fire timers"));
            sleep(wait.unwrap_or(self.poll_interval())).await;
        }
    }

    pub(super) async fn poll_clock(self: Arc<Self>) {
        loop {
            let now = timeout(PROBE_TIMEOUT, self.database.now()).await.unwrap_or_else(|_| Err(Error::silent()));
            match &now {
                Ok(now) => self.clock.set(*now, self.settings.lease),
                Err(_) => self.clock.lose_touch(),
            }
            if self.writable.send_if_modified(|writable| std::mem::replace(writable, now.is_ok()) != now.is_ok()) {
                match now {
                    Ok(_) => tracing::warn!("ready again: the database takes writes"),
                    Err(error) => tracing::warn!("not ready: {error}"),
                }
            }
            sleep(self.poll_interval()).await;
        }
    }

    pub(super) async fn poll_workers(self: Arc<Self>) {
        let mut clean_at = Timestamp::default();
        loop {
            if let Err(error) = self.sweep(&mut clean_at).await {
                tracing::debug!(%error, "cannot look for lost work");
            }
            sleep(self.poll_interval()).await;
        }
    }

    /// Returns how long to wait before looking again.
    async fn fire_timers(&self) -> Result<Duration> {
        let now = self.now();
        let horizon = now + self.poll_interval();
        let soon = timer::Entity::find().filter(timer::Column::Due.lte(horizon.0)).order_by_asc(timer::Column::Due);
        let soon = soon.limit(PAGE).all(self.reader()).await?;
        let (due, later) = soon.split_at(soon.partition_point(|timer| timer.due <= now.0));
        self.command_all(due.iter().map(|timer| (RunId(timer.run), Command::Tick))).await?;
        let next =
            if due.len() as u64 == PAGE { now } else { later.first().map_or(horizon, |timer| Timestamp(timer.due)) };
        Ok(next.since(self.now()))
    }

    async fn find_waiting_work(&self) -> Result<()> {
        let mut by_tenant = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (tenant, queue) in self.wake.served_lanes() {
            by_tenant.entry(tenant).or_default().insert(queue.to_string(), queue);
        }
        let mut found = Vec::new();
        for (tenant, mut queues) in by_tenant {
            // A full page may be all of one queue, so the others are asked for again.
            while !queues.is_empty() {
                let query = work::Entity::find().filter(work::Column::Tenant.eq(&*tenant));
                let query = query.filter(work::Column::Queue.is_in(queues.keys())).order_by_asc(work::Column::Since);
                let rows = query.limit(PAGE).all(self.reader()).await?;
                let more = rows.len() as u64 == PAGE;
                for name in rows.iter().filter_map(|row| row.queue.as_ref()).collect::<BTreeSet<_>>() {
                    let Some(queue) = queues.remove(name) else { continue };
                    let waiting =
                        rows.iter().filter(|row| row.queue.as_ref() == Some(name)).filter_map(waiting).collect();
                    found.push(Backlog { lane: (tenant.clone(), queue), waiting, more });
                }
                if !more {
                    break;
                }
            }
        }

        if found.is_empty() { Ok(()) } else { self.report_backlog(found).await }
    }

    /// Also covers a commit of this replica whose answer was lost.
    async fn wake_watchers(&self) -> Result<()> {
        let mut head = Query::select();
        head.expr(Expr::col(event::Column::Seq).max()).from(event::Entity);
        head.and_where(Expr::col((event::Entity, event::Column::Run)).equals((run::Entity, run::Column::Id)));
        for ids in self.wake.watched_runs().chunks(PER_STATEMENT) {
            let query = run::Entity::find().select_only().columns([run::Column::Id, run::Column::EndedAt]);
            let query = query.expr(Expr::from(head.clone())).filter(run::Column::Id.is_in(ids.iter().map(|id| id.0)));
            for (id, ended_at, head) in query.into_tuple::<(Uuid, Option<i64>, i64)>().all(self.reader()).await? {
                self.wake.run_polled(RunId(id), head.unsigned_abs(), ended_at.is_some());
            }
        }
        Ok(())
    }
}

pub(super) fn waiting(row: &work::Model) -> Option<Waiting> {
    Some(Waiting { since: Timestamp(row.since), run: RunId(row.run), node: row.node.parse().ok()?, last_member: None })
}
