//! Events from now on: of one run, or of all the tenant's.

use std::{collections::HashSet, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Status, codegen::BoxStream};

use super::{Ops, accept, runs::run_id};
use crate::{
    api::{error::Result, view},
    auth::{Caller, Need},
    engine::{Event, Run},
    proto::gibson::daemon::v1::{MissionEvent, SubscribeRequest, SubscribeResponse},
    types::{Role, RunId},
};

/// How many open runs are read at once when a subscription begins.
const RUNS_PER_READ: usize = 200;

impl Ops {
    /// The published events that come after the run's event number `since`, until it ends.
    pub(super) async fn mission_events<T: From<MissionEvent> + Send + 'static>(
        &self,
        caller: &Caller,
        id: RunId,
        since: u64,
    ) -> Result<BoxStream<T>> {
        let show = move |run: &Run, event: &Event, at| {
            (run.seq > since).then(|| view::mission::event(run, event, at)).flatten().map(T::from)
        };
        self.follow(caller, id, show).await
    }

    pub async fn subscribe(&self, caller: &Caller, request: SubscribeRequest) -> Result<BoxStream<SubscribeResponse>> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let events = match request.mission_id.as_str() {
            "" => self.tenant_events(caller).await?,
            id => {
                let id = run_id(id)?;
                self.mission_events(caller, id, self.mission_run_of(caller, id).await?.seq).await?
            }
        };
        let types: HashSet<_> = request.event_types.into_iter().collect();
        let wanted = move |event: &SubscribeResponse| types.is_empty() || types.contains(&event.event_type);
        Ok(Box::pin(events.try_filter(move |event| std::future::ready(wanted(event)))))
    }

    /// Each run is followed as any watcher follows it, so commits do nothing for a subscriber.
    async fn tenant_events(&self, caller: &Caller) -> Result<BoxStream<SubscribeResponse>> {
        let (open, later) = self.store.open_and_later_runs(&caller.tenant).await?;
        let mut so_far = Vec::with_capacity(open.len());
        for ids in open.chunks(RUNS_PER_READ) {
            so_far.extend(self.store.load_runs(ids).await?.into_values().flatten().map(|run| Ok((run.id, run.seq))));
        }
        let subscriber = Arc::new((self.clone(), caller.clone()));
        let runs = stream::iter(so_far).chain(later.map_ok(|id| (id, 0)).map_err(Status::from));
        let each = runs.and_then(move |(id, since)| {
            let subscriber = subscriber.clone();
            async move { subscriber.0.mission_events::<SubscribeResponse>(&subscriber.1, id, since).await }
        });
        Ok(self.interruptible(caller, each.try_flatten_unordered(None)))
    }
}
