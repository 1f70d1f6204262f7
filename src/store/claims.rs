//! Leasing for callers that ask for work, where a linked worker is sent it.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use futures_util::future::select_all;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{Error, Result, Store, commit::LaneKey, entity::work, lock};
use crate::{
    engine::{Brief, Command, Holder, Queue},
    types::{NodeId, RunId, Tenant},
};

/// How many pieces of work one read offers, in case others take the first.
const CANDIDATES: u64 = 16;

/// The queues that callers are waiting on.
#[derive(Debug, Default)]
pub struct Claimers(Mutex<HashMap<LaneKey, watch::Sender<()>>>);

impl Claimers {
    pub fn wake(&self, lanes: impl Iterator<Item = LaneKey>) {
        let waiting = lock(&self.0);
        if !waiting.is_empty() {
            lanes.filter_map(|lane| waiting.get(&lane)).for_each(|claimers| claimers.send_replace(()));
        }
    }

    pub fn lanes(&self) -> Vec<LaneKey> {
        let mut waiting = lock(&self.0);
        waiting.retain(|_, claimers| claimers.receiver_count() > 0);
        waiting.keys().cloned().collect()
    }
}

impl Store {
    /// Leases the oldest work in `queues`, waiting up to `wait` for some. It fails unless it is answered `within` that
    /// long. A lease whose caller has hung up is taken back.
    pub async fn claim(
        &self,
        tenant: &Tenant,
        queues: &[Queue],
        holder: Holder,
        within: Option<Duration>,
        wait: Duration,
    ) -> Result<Option<Brief>> {
        let deadline = Instant::now() + wait;
        let subscribe =
            |queue: &Queue| lock(&self.claimers.0).entry((tenant.clone(), queue.clone())).or_default().subscribe();
        let mut signals: Vec<_> = queues.iter().map(subscribe).collect();
        while !signals.is_empty() {
            let oldest = work::Entity::find().filter(work::Column::Tenant.eq(&**tenant));
            let oldest = oldest.filter(work::Column::Queue.is_in(queues.iter().map(Queue::to_string)));
            let rows = oldest.order_by_asc(work::Column::Since).limit(CANDIDATES).all(self.reader()).await?;
            let more = rows.len() as u64 == CANDIDATES;
            for row in rows {
                let (Ok(node), Some(Ok(queue))) = (row.node.parse::<NodeId>(), row.queue.map(|queue| queue.parse()))
                else {
                    continue;
                };
                let run = match self
                    .command(tenant, RunId(row.run), Command::Lease { node: node.clone(), queue, holder, within })
                    .await
                {
                    Err(Error::Refused(_) | Error::Unreadable(_)) => continue,
                    leased => leased?,
                };
                let brief = run.plan.index.get(&node).and_then(|&index| run.brief(index, self.now()));
                if let Some(brief) = brief.filter(|brief| brief.holder == holder) {
                    return Ok(Some(brief));
                }
            }
            let queued = select_all(signals.iter_mut().map(|signal| Box::pin(signal.changed())));
            if Instant::now() >= deadline || !more && timeout_at(deadline, queued).await.is_err() {
                break;
            }
        }
        Ok(None)
    }
}
