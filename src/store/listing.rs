//! A tenant's runs of missions: counted, numbered, paged by position, and noticed as they start.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{Stream, TryStreamExt, stream};
use sea_orm::{
    ColumnTrait, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select,
    sea_query::{BinOper, Expr, ExprTrait, Func},
};
use tokio::time::sleep;
use uuid::Uuid;

use super::{Result, RunSummary, Store, entity::run};
use crate::{
    engine::Status,
    types::{RunId, Tenant, Timestamp},
};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A run is dated when its commit begins, so it turns up with a time in the past: as a rule just past, and at worst
/// by as long as a commit may take. One look in `LONG_LOOK_EVERY` goes back that far.
const SHORT_LOOK: Duration = Duration::from_secs(1);
const LONG_LOOK: Duration = Duration::from_secs(60);
const LONG_LOOK_EVERY: u64 = 25;

#[derive(Debug, Clone, Default)]
pub struct RunSearch {
    pub name: Option<String>,
    /// Matches the whole name in any case, with `*` for any text and `?` for one character.
    pub pattern: Option<String>,
    pub status: Option<Status>,
    pub open_only: bool,
}

fn listed(tenant: &str) -> Select<run::Entity> {
    run::Entity::find().filter(run::Column::Tenant.eq(tenant)).filter(run::Column::Listed.eq(true))
}

fn name_like(pattern: &str) -> Expr {
    let escaped = pattern.replace('!', "!!").replace('%', "!%").replace('_', "!_");
    let pattern = Func::lower(Expr::value(escaped.replace('*', "%").replace('?', "_")));
    let pattern = pattern.binary(BinOper::Escape, Expr::Constant('!'.into()));
    Func::lower(Expr::col(run::Column::Name)).binary(BinOper::Like, pattern)
}

impl RunSearch {
    fn query(&self, tenant: &Tenant) -> Select<run::Entity> {
        listed(tenant)
            .apply_if(self.name.as_ref(), |query, name| query.filter(run::Column::Name.eq(name)))
            .apply_if(self.pattern.as_ref(), |query, pattern| query.filter(name_like(pattern)))
            .apply_if(self.status, |query, status| query.filter(run::Column::Status.eq(status.to_string())))
            .apply_if(self.open_only.then_some(()), |query, ()| query.filter(run::Column::EndedAt.is_null()))
    }
}

impl Store {
    pub async fn count_runs(&self, tenant: &Tenant, search: &RunSearch) -> Result<u64> {
        Ok(search.query(tenant).count(self.reader()).await?)
    }

    /// Newest first.
    pub async fn search_runs(
        &self,
        tenant: &Tenant,
        search: &RunSearch,
        (offset, limit): (usize, usize),
    ) -> Result<Vec<RunSummary>> {
        let query = search.query(tenant).order_by_desc(run::Column::CreatedAt).order_by_desc(run::Column::Id);
        Ok(query.offset(offset as u64).limit(limit as u64).all(self.reader()).await?)
    }

    /// A run's place among those of its name, from 1. It is counted on reading, so that starting one takes no lock.
    pub async fn run_number(&self, tenant: &Tenant, name: &str, (at, id): (Timestamp, RunId)) -> Result<u64> {
        let position = Expr::tuple([Expr::col(run::Column::CreatedAt), Expr::col(run::Column::Id)]);
        let query = listed(tenant).filter(run::Column::Name.eq(name));
        Ok(query.filter(position.lte(Expr::tuple([at.0.into(), id.0.into()]))).count(self.reader()).await?)
    }

    /// The runs that are open now, and each that starts later on any replica. It looks only while it is being read.
    pub async fn open_and_later_runs(
        self: &Arc<Self>,
        tenant: &Tenant,
    ) -> Result<(Vec<RunId>, impl Stream<Item = Result<RunId>> + use<>)> {
        let now = self.now();
        let recent = run::Column::CreatedAt.gte((now - LONG_LOOK).0);
        let rows = self.run_times(listed(tenant).filter(recent.or(run::Column::EndedAt.is_null()))).await?;
        let open = rows.iter().filter(|(.., ended_at)| ended_at.is_none()).map(|(id, ..)| RunId(*id)).collect();
        let known = rows.into_iter().map(|(id, created_at, _)| (id, created_at)).collect();
        let lookout =
            Lookout { store: self.clone(), tenant: tenant.clone(), known, looks: 0, looked: now, looked_long: now };
        let later = stream::try_unfold(lookout, async |mut lookout| {
            lookout.look().await.map(|new| Some((stream::iter(new.into_iter().map(Ok)), lookout)))
        });
        Ok((open, later.try_flatten()))
    }

    /// Each run's id, and when it was created and ended. Oldest first.
    async fn run_times(&self, query: Select<run::Entity>) -> Result<Vec<(Uuid, i64, Option<i64>)>> {
        let query = query.select_only().columns([run::Column::Id, run::Column::CreatedAt, run::Column::EndedAt]);
        Ok(query.order_by_asc(run::Column::CreatedAt).into_tuple().all(self.reader()).await?)
    }
}

struct Lookout {
    store: Arc<Store>,
    tenant: Tenant,
    /// The runs that a look could find again, with when each was created.
    known: HashMap<Uuid, i64>,
    looks: u64,
    looked: Timestamp,
    looked_long: Timestamp,
}

impl Lookout {
    async fn look(&mut self) -> Result<Vec<RunId>> {
        sleep(LOOK_EVERY).await;
        self.looks += 1;
        let now = self.store.now().max(self.looked);
        let mut from = std::mem::replace(&mut self.looked, now) - SHORT_LOOK;
        if self.looks.is_multiple_of(LONG_LOOK_EVERY) {
            from = std::mem::replace(&mut self.looked_long, now) - LONG_LOOK;
            self.known.retain(|_, created_at| *created_at >= from.0);
        }
        let rows = self.store.run_times(listed(&self.tenant).filter(run::Column::CreatedAt.gte(from.0))).await?;
        let new = rows.into_iter().filter(|&(id, created_at, _)| self.known.insert(id, created_at).is_none());
        Ok(new.map(|(id, ..)| RunId(id)).collect())
    }
}
