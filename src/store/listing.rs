//! A tenant's runs of missions: how their indexes are asked, and how they are noticed as they start.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures_util::{Stream, TryStreamExt, stream};
use sea_orm::{
    ColumnTrait, EntityTrait, QueryFilter, QuerySelect, Select,
    sea_query::{Expr, ExprTrait},
};
use tokio::{sync::MutexGuard, time::sleep};
use uuid::Uuid;

use super::{Result, Store, entity::run, lock};
use crate::{
    engine::Status,
    types::{RunId, Tenant, Timestamp},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A run is dated when its commit begins, so it turns up with a time in the past: as a rule just past, and at worst
/// by as long as a commit may take. One look in `LONG_LOOK_EVERY` goes back that far.
const SHORT_LOOK: Duration = Duration::from_secs(1);
pub(super) const LONG_LOOK: Duration = Duration::from_secs(60);
const LONG_LOOK_EVERY: u64 = 25;

/// Conditions are spelt as in the partial indexes, which a bound value would not match.
const NOT_COMPLETED: &str = "status <> 'completed'";
const FAILED_OR_CANCELLED: &str = "status IN ('failed', 'cancelled')";

pub(super) fn listed(tenant: &str) -> Select<run::Entity> {
    run::Entity::find().filter(run::Column::Tenant.eq(tenant)).filter(Expr::col(run::Column::Listed))
}

pub(super) fn has_status(status: Status) -> Expr {
    let has = Expr::cust(format!("status = '{status}'"));
    match status {
        Status::Completed => has,
        Status::Failed | Status::Cancelled => has.and(Expr::cust(NOT_COMPLETED)).and(Expr::cust(FAILED_OR_CANCELLED)),
        _ => has.and(Expr::cust(NOT_COMPLETED)),
    }
}

pub(super) fn is_open() -> Expr {
    Expr::cust("status IN ('pending', 'running', 'waiting', 'paused')").and(Expr::cust(NOT_COMPLETED))
}

pub(super) fn within(time: &Range<i64>) -> Expr {
    run::Column::CreatedAt.gte(time.start).and(run::Column::CreatedAt.lt(time.end))
}

impl Store {
    /// The runs that are open now, and each that starts later on any replica. It looks only while it is being read.
    pub async fn open_and_later_runs(
        self: &Arc<Self>,
        tenant: &Tenant,
    ) -> Result<(Vec<RunId>, impl Stream<Item = Result<RunId>> + use<>)> {
        let now = self.now();
        let shared: Arc<SharedLooks> = {
            let mut looks = lock(&self.looks);
            looks.retain(|_, shared| shared.strong_count() > 0);
            let shared = looks.get(tenant).and_then(Weak::upgrade).unwrap_or_default();
            looks.insert(tenant.clone(), Arc::downgrade(&shared));
            shared
        };
        let mut rows = self.run_times(listed(tenant).filter(is_open())).await?;
        rows.extend_from_slice(&self.look_back(tenant, &shared[1], now - LONG_LOOK, now).await?.rows);
        rows.sort_by_key(|&(id, created_at, _)| (created_at, id));
        rows.dedup_by_key(|(id, ..)| *id);
        let open = rows.iter().filter(|(.., ended_at)| ended_at.is_none()).map(|(id, ..)| RunId(*id)).collect();
        let known = rows.into_iter().map(|(id, created_at, _)| (id, created_at)).collect();
        let lookout =
            Lookout { store: self.clone(), tenant: tenant.clone(), known, looks: 0, looked: [now; 2], shared };
        let later = stream::try_unfold(lookout, async |mut lookout| {
            lookout.look().await.map(|new| Some((stream::iter(new.into_iter().map(Ok)), lookout)))
        });
        Ok((open, later.try_flatten()))
    }

    /// A look that goes back to `from` or further, and began after `after`: someone else's, or else a new one.
    async fn look_back<'a>(
        &self,
        tenant: &Tenant,
        shared: &'a tokio::sync::Mutex<Look>,
        from: Timestamp,
        after: Timestamp,
    ) -> Result<MutexGuard<'a, Look>> {
        let mut look = shared.lock().await;
        if look.at <= after || look.from > from {
            let at = self.now().max(after);
            let rows = self.run_times(listed(tenant).filter(run::Column::CreatedAt.gte(from.0))).await?;
            *look = Look { at, from, rows };
        }
        Ok(look)
    }

    /// Each run's id, and when it was created and ended. Oldest first.
    async fn run_times(&self, query: Select<run::Entity>) -> Result<Vec<(Uuid, i64, Option<i64>)>> {
        let query = query.select_only().columns([run::Column::Id, run::Column::CreatedAt, run::Column::EndedAt]);
        let mut rows: Vec<(Uuid, i64, Option<i64>)> = query.into_tuple().all(self.reader()).await?;
        // Sorted here, or the database might choose its index for the order.
        rows.sort_by_key(|&(_, created_at, _)| created_at);
        Ok(rows)
    }
}

/// By tenant, the latest short look and the latest long one, so that one query serves all who are looking.
pub type Looks = Mutex<HashMap<Tenant, Weak<SharedLooks>>>;
type SharedLooks = [tokio::sync::Mutex<Look>; 2];

#[derive(Debug, Default)]
pub struct Look {
    at: Timestamp,
    from: Timestamp,
    rows: Vec<(Uuid, i64, Option<i64>)>,
}

struct Lookout {
    store: Arc<Store>,
    tenant: Tenant,
    /// The runs that a look could find again, with when each was created.
    known: HashMap<Uuid, i64>,
    looks: u64,
    /// When its latest short look began, and its latest long one.
    looked: [Timestamp; 2],
    shared: Arc<SharedLooks>,
}

impl Lookout {
    async fn look(&mut self) -> Result<Vec<RunId>> {
        sleep(LOOK_EVERY).await;
        self.looks += 1;
        let is_long = self.looks.is_multiple_of(LONG_LOOK_EVERY);
        let looked = &mut self.looked[usize::from(is_long)];
        let from = *looked - if is_long { LONG_LOOK } else { SHORT_LOOK };
        let look = self.store.look_back(&self.tenant, &self.shared[usize::from(is_long)], from, *looked).await?;
        *looked = look.at;
        if is_long {
            self.known.retain(|_, created_at| *created_at >= from.0);
        }
        let rows = look.rows.iter().filter(|(_, created_at, _)| *created_at >= from.0);
        let new = rows.filter(|(id, created_at, _)| self.known.insert(*id, *created_at).is_none());
        Ok(new.map(|(id, ..)| RunId(*id)).collect())
    }
}
