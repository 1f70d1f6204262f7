//! How many runs began in each span of the past, so that a count or a deep page reads spans instead of runs.
//!
//! Commits do nothing for this. Any replica tallies a span once no run can be added to it, and retention tallies it
//! again as it deletes. What has no tally yet is counted when it is asked for, so every count is exact.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use sea_orm::{
    ColumnTrait, ConnectionTrait, DatabaseTransaction, EntityTrait, QueryFilter, QueryOrder, QuerySelect, Select,
    sea_query::{Expr, ExprTrait},
};
use tokio::time::sleep;

use super::{
    Result, Store, dialect,
    entity::{entity, run},
    listing::{LONG_LOOK, listed, within},
    schema,
};
use crate::engine::Status;

/// About this many runs make a span.
const SPAN: u64 = 4_096;
const EVERY: Duration = Duration::from_mins(1);
/// Spans that had open runs are tallied again on one look in so many.
const AGAIN_EVERY: u64 = 10;
/// The name under which all of a span's runs are tallied. No mission has it.
pub(super) const ALL: &str = "";
/// The status of runs that had not ended when they were tallied.
pub(super) const OPEN: &str = "open";

entity!(
    /// The listed runs of one name and status that were created from `since` and before `until`.
    tally, "tallies" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub tenant: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub since: i64,
        #[sea_orm(primary_key, auto_increment = false)]
        pub status: String,
        pub until: i64,
        pub runs: i64,
    }
);

pub(super) fn of_tenant(tenant: &str) -> Select<tally::Entity> {
    tally::Entity::find().filter(tally::Column::Tenant.eq(tenant))
}

/// The time before which all of the tenant's runs are tallied.
pub(super) async fn horizon(db: &impl ConnectionTrait, tenant: &str) -> Result<i64> {
    Ok(of_tenant(tenant).order_by_desc(tally::Column::Since).one(db).await?.map_or(0, |last| last.until))
}

/// `transaction` must hold [`schema::lock`], which keeps replicas from tallying what another is deleting.
async fn tally_span(transaction: &DatabaseTransaction, tenant: &str, span: Range<i64>) -> Result<()> {
    let groups = listed(tenant).filter(within(&span)).select_only().columns([run::Column::Name, run::Column::Status]);
    let groups = groups.expr(Expr::cust("COUNT(*)")).group_by(run::Column::Status).group_by(run::Column::Name);
    let mut counts = BTreeMap::<_, i64>::new();
    for (name, status, runs) in groups.into_tuple::<(String, String, i64)>().all(transaction).await? {
        let status = if status.parse().is_ok_and(Status::has_ended) { status } else { OPEN.to_owned() };
        if name != ALL {
            *counts.entry((name, status.clone())).or_default() += runs;
        }
        *counts.entry((ALL.to_owned(), status)).or_default() += runs;
    }
    let old = tally::Column::Tenant.eq(tenant).and(tally::Column::Since.eq(span.start));
    tally::Entity::delete_many().filter(old).exec(transaction).await?;
    let rows = counts.into_iter().map(|((name, status), runs)| tally::Model {
        tenant: tenant.to_owned(),
        name,
        since: span.start,
        status,
        until: span.end,
        runs,
    });
    let rows: Vec<_> = rows.collect();
    dialect::insert(transaction, rows, None).await
}

/// Tallies again the spans of runs that `transaction`, which holds [`schema::lock`], has deleted.
pub(super) async fn forget(transaction: &DatabaseTransaction, deleted: &[run::Model]) -> Result<()> {
    let mut done: Vec<(&str, Range<i64>)> = Vec::new();
    for run in deleted {
        if !run.listed || done.iter().any(|(tenant, span)| *tenant == run.tenant && span.contains(&run.created_at)) {
            continue;
        }
        let span = of_tenant(&run.tenant).filter(tally::Column::Since.lte(run.created_at));
        let span = span.order_by_desc(tally::Column::Since).one(transaction).await?;
        if let Some(span) = span.filter(|span| span.until > run.created_at) {
            tally_span(transaction, &run.tenant, span.since..span.until).await?;
            done.push((&run.tenant, span.since..span.until));
        }
    }
    Ok(())
}

impl Store {
    pub(super) async fn keep_tallies(self: Arc<Self>) {
        for look in 1_u64.. {
            let tallied = self.tally_all(look.is_multiple_of(AGAIN_EVERY)).await;
            if let Err(error) = tallied.and(self.sum_up_spending().await) {
                tracing::debug!(%error, "cannot tally; trying again later");
            }
            sleep(EVERY).await;
        }
    }

    async fn tally_all(&self, again: bool) -> Result<()> {
        let mut tenant = String::new();
        while let Some(next) = self.tenant_after(&tenant).await? {
            tenant = next;
            while self.tally_next(&tenant).await? {}
            if again {
                self.tally_open_spans(&tenant).await?;
            }
        }
        Ok(())
    }

    /// Of those that have a listed run.
    async fn tenant_after(&self, tenant: &str) -> Result<Option<String>> {
        let later = run::Entity::find().filter(Expr::col(run::Column::Listed)).filter(run::Column::Tenant.gt(tenant));
        let later = later.select_only().column(run::Column::Tenant).order_by_asc(run::Column::Tenant);
        Ok(later.into_tuple::<String>().one(self.reader()).await?)
    }

    /// Returns whether there were runs enough for a span.
    async fn tally_next(&self, tenant: &str) -> Result<bool> {
        let since = horizon(self.reader(), tenant).await?;
        let settled = listed(tenant).filter(within(&(since + 1..(self.now() - LONG_LOOK).0)));
        let next = settled.select_only().column(run::Column::CreatedAt).order_by_asc(run::Column::CreatedAt);
        let Some(until) = next.offset(SPAN).into_tuple::<i64>().one(self.reader()).await? else { return Ok(false) };
        let transaction = schema::lock(&self.database).await?;
        if horizon(&transaction, tenant).await? == since {
            tally_span(&transaction, tenant, since..until).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }

    async fn tally_open_spans(&self, tenant: &str) -> Result<()> {
        let open = of_tenant(tenant).filter(tally::Column::Name.eq(ALL)).filter(tally::Column::Status.eq(OPEN));
        for span in open.clone().all(self.reader()).await? {
            let transaction = schema::lock(&self.database).await?;
            if let Some(span) = open.clone().filter(tally::Column::Since.eq(span.since)).one(&transaction).await? {
                tally_span(&transaction, tenant, span.since..span.until).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }
}
