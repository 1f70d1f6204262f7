//! Leasing for callers that ask for work, where a linked worker is sent it. They wait in the commit loop, so a result
//! and the lease that follows it are one commit for them too.

use std::time::Duration;

use sea_orm::{
    ColumnTrait, ConnectionTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait, Select,
    sea_query::{Expr, Query},
};
use tokio::{sync::oneshot, time::timeout};

use super::{
    Error, Result, Store,
    commit::{Asker, Backlog, LaneKey, Update},
    entity::work,
    poll::waiting,
};
use crate::engine::{Brief, Holder};

/// How many pieces of work one read offers, in case others take the first.
const CANDIDATES: u64 = 16;

fn queued_in((tenant, queue): &LaneKey) -> Select<work::Entity> {
    work::Entity::find().filter(work::Column::Tenant.eq(&**tenant)).filter(work::Column::Queue.eq(queue.to_string()))
}

impl Store {
    /// Leases the oldest work in `lane`, waiting up to `wait` for some. It fails unless it is answered `within` that
    /// long. A lease whose caller has hung up is taken back.
    pub async fn claim(
        &self,
        lane: &LaneKey,
        holder: Holder,
        within: Option<Duration>,
        wait: Duration,
    ) -> Result<Option<Brief>> {
        let brief = self.ask_for_work(lane, holder, within, wait).await?;
        // In a shorter wait, no poll may have found what another replica has queued.
        if brief.is_some() || wait > self.poll_interval() {
            return Ok(brief);
        }
        self.claim_stored(lane, holder, within).await
    }

    /// For each of `lanes`, whether any work waits there.
    pub async fn have_work(&self, lanes: [&LaneKey; 2]) -> Result<[bool; 2]> {
        let mut both = Query::select();
        both.exprs(lanes.map(|lane| Expr::exists(queued_in(lane).select_only().expr(Expr::cust("1")).into_query())));
        let row = self.reader().query_one(&both).await?.ok_or_else(Error::silent)?;
        Ok([row.try_get_by_index(0)?, row.try_get_by_index(1)?])
    }

    async fn claim_stored(&self, lane: &LaneKey, holder: Holder, within: Option<Duration>) -> Result<Option<Brief>> {
        let rows = queued_in(lane).order_by_asc(work::Column::Since).limit(CANDIDATES).all(self.reader()).await?;
        if rows.is_empty() {
            return Ok(None);
        }
        let (more, waiting) = (rows.len() as u64 == CANDIDATES, rows.iter().filter_map(waiting).collect());
        self.send(Update::Open(Backlog { lane: lane.clone(), waiting, more })).await?;
        self.ask_for_work(lane, holder, within, Duration::ZERO).await
    }

    async fn ask_for_work(
        &self,
        lane: &LaneKey,
        holder: Holder,
        within: Option<Duration>,
        wait: Duration,
    ) -> Result<Option<Brief>> {
        let ((reply, mut answer), waits) = (oneshot::channel(), !wait.is_zero());
        self.send(Update::Ask(lane.clone(), Asker { holder, within, waits, reply })).await?;
        if waits {
            if let Ok(answered) = timeout(wait, &mut answer).await {
                return Ok(answered.ok().map(|brief| *brief));
            }
            // Its lease may be in the middle of a commit, so only the loop can say that there is none.
            self.send(Update::Hurry(lane.clone(), holder)).await?;
        }
        Ok(answer.await.ok().map(|brief| *brief))
    }
}
