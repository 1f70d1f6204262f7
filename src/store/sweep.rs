//! Finds work and jobs that have lost what they depend on: a worker, any worker at all, or their bank.

use std::collections::HashSet;

use sea_orm::{
    ColumnTrait, EntityTrait, QueryFilter, QuerySelect, QueryTrait,
    sea_query::{Expr, ExprTrait, SelectStatement},
};
use uuid::Uuid;

use super::{
    Result, Store,
    dialect::PER_STATEMENT,
    entity::{job, member, work, worker},
    poll::PAGE,
    wake::Hint,
};
use crate::{
    engine::{Command, Queue, Release},
    types::{BankId, RunId, Timestamp, WorkerId},
};

impl Store {
    /// `clean_at` is when every lease was last found to have a live worker.
    pub(super) async fn sweep(&self, clean_at: &mut Timestamp) -> Result<()> {
        self.find_tenants_to_evaluate().await?;
        self.abandon_jobs_of_deleted_banks().await?;
        self.unseat_jobs_of_absent_members().await?;
        // A restart or an outage silences every worker, and must fail nothing.
        if self.clock.may_expire(self.settings.lease) {
            let now = self.now();
            self.expire_leases(now, clean_at).await?;
            self.expire_members(now).await?;
            self.unhost_runs_of_dead_workers(now).await?;
            self.fail_unserved_work(now).await?;
            self.forget_outsiders(now).await?;
        }
        Ok(())
    }

    /// For work that another replica, or an earlier server, has queued.
    async fn find_tenants_to_evaluate(&self) -> Result<()> {
        let queued = work::Entity::find().filter(work::Column::Queue.is_not_null());
        let queued = queued.filter(work::Column::Queue.eq(Queue::Server.to_string()));
        let tenants = queued.select_only().column(work::Column::Tenant).distinct().into_tuple::<String>();
        let tenants = tenants.all(self.reader()).await?;
        tenants.iter().filter_map(|tenant| tenant.parse().ok()).for_each(|tenant| self.ask_for_evaluator(&tenant));
        Ok(())
    }

    /// While an old transaction is open, the scan also reads every lease that has ended since. So it is made when a
    /// worker has died, and otherwise once in a lease.
    async fn expire_leases(&self, now: Timestamp, clean_at: &mut Timestamp) -> Result<()> {
        let died = worker::Entity::find().filter(worker::Column::ExpiresAt.between(clean_at.0, now.0));
        if (*clean_at..*clean_at + self.settings.lease).contains(&now) && died.one(self.reader()).await?.is_none() {
            return Ok(());
        }
        let leased = work::Entity::find().filter(work::Column::Worker.is_not_null());
        let lost = leased.filter(work::Column::Worker.not_in_subquery(live_workers(now))).limit(PAGE);
        let lost = lost.all(self.reader()).await?;
        if lost.is_empty() {
            *clean_at = now;
        }
        let releases = lost.into_iter().filter_map(|row| {
            let (lease, worker) = (row.lease?.try_into().ok()?, WorkerId(row.worker?));
            Some((RunId(row.run), Command::Release { lease, worker, cause: Release::Lost }))
        });
        self.command_all(releases).await
    }

    async fn expire_members(&self, now: Timestamp) -> Result<()> {
        let dead = member::Column::Worker.not_in_subquery(live_workers(now));
        if member::Entity::find().filter(dead.clone()).one(self.reader()).await?.is_some() {
            member::Entity::delete_many().filter(dead).exec(self.writer()).await?;
            self.wake.hint_all(Hint::Workers);
        }
        Ok(())
    }

    async fn unhost_runs_of_dead_workers(&self, now: Timestamp) -> Result<()> {
        let queued = work::Entity::find().filter(work::Column::Queue.is_not_null());
        let mut orphans = Vec::new();
        for row in queued.filter(work::Column::Queue.like("%host/%")).limit(PAGE).all(self.reader()).await? {
            let name = row.queue.unwrap_or_default();
            let Some(host) = name.rsplit_once("host/").and_then(|(_, host)| host.parse::<Uuid>().ok()) else {
                continue;
            };
            let live =
                worker::Entity::find().filter(worker::Column::Id.eq(host)).filter(worker::Column::ExpiresAt.gte(now.0));
            if let (None, Ok(node), Ok(queue)) = (live.one(self.reader()).await?, row.node.parse(), name.parse()) {
                orphans.push((RunId(row.run), Command::Unserved { node, queue }));
            }
        }
        self.command_all(orphans).await
    }

    /// Work that waits for one member goes back to its bank once that member is gone.
    async fn unseat_jobs_of_absent_members(&self) -> Result<()> {
        let rows = work::Entity::find()
            .filter(work::Column::Queue.is_not_null())
            .filter(work::Column::Queue.starts_with("member/"));
        let rows = rows.all(self.reader()).await?;
        if rows.is_empty() {
            return Ok(());
        }
        let members = member::Entity::find().select_only().column(member::Column::Id).into_tuple::<Uuid>();
        let members: HashSet<_> = members.all(self.reader()).await?.into_iter().collect();
        let orphans = rows.into_iter().filter_map(|row| match row.queue?.parse().ok()? {
            Queue::Member(member) | Queue::Seated(member) if members.contains(&member.0) => None,
            queue => Some((RunId(row.run), Command::Unserved { node: row.node.parse().ok()?, queue })),
        });
        self.command_all(orphans).await
    }

    /// Work may wait for a busy worker as long as it takes, but only `worker_wait` for one to exist.
    async fn fail_unserved_work(&self, now: Timestamp) -> Result<()> {
        let long_ago = (now - self.settings.worker_wait).0;
        let (forgotten, remembered): (Vec<_>, Vec<_>) =
            worker::Entity::find().all(self.reader()).await?.into_iter().partition(|row| row.expires_at < long_ago);
        if !forgotten.is_empty() {
            worker::Entity::delete_many().filter(worker::Column::ExpiresAt.lt(long_ago)).exec(self.writer()).await?;
        }
        // A member's seated work waits only while it has no stream of inputs, however busy it is.
        let pinned = work::Column::Queue.like("member/%").and(work::Column::Queue.not_like("%/seated"));
        let overdue = work::Entity::find().filter(work::Column::Queue.is_not_null()).filter(pinned.not());
        let overdue = overdue.filter(work::Column::ChangedAt.lt(long_ago));
        let lanes = overdue.clone().select_only().columns([work::Column::Tenant, work::Column::Queue]).distinct();
        for (tenant, name) in lanes.into_tuple::<(String, String)>().all(self.reader()).await? {
            let serves = |row: &worker::Model| row.tenant == tenant && row.queues.split(' ').any(|queue| queue == name);
            let Some(queue) =
                name.parse::<Queue>().ok().filter(|queue| *queue != Queue::Server && !remembered.iter().any(serves))
            else {
                continue;
            };
            let rows = overdue.clone().filter(work::Column::Tenant.eq(tenant)).filter(work::Column::Queue.eq(name));
            let failures = rows.limit(PAGE).all(self.reader()).await?.into_iter().filter_map(|row| {
                Some((RunId(row.run), Command::Unserved { node: row.node.parse().ok()?, queue: queue.clone() }))
            });
            self.command_all(failures).await?;
        }
        Ok(())
    }

    /// Also reaches jobs that open after the deletion, in runs that started before it.
    pub async fn abandon_jobs_of_deleted_banks(&self) -> Result<()> {
        for banks in self.deleted_banks().await?.chunks(PER_STATEMENT) {
            let open = job::Entity::find().filter(Expr::col(job::Column::Open));
            let open = open.filter(job::Column::Bank.is_in(banks.iter().map(|bank| bank.0)));
            let open = open.select_only().columns([job::Column::Run, job::Column::Bank]).distinct().limit(PAGE);
            let open = open.into_tuple::<(Uuid, Uuid)>().all(self.reader()).await?;
            self.command_all(open.into_iter().map(|(run, bank)| (RunId(run), Command::BankDeleted(BankId(bank)))))
                .await?;
        }
        Ok(())
    }
}

fn live_workers(now: Timestamp) -> SelectStatement {
    let live = worker::Entity::find().filter(worker::Column::ExpiresAt.gte(now.0));
    live.select_only().column(worker::Column::Id).into_query()
}
