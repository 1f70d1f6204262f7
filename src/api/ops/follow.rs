//! A run's events as a stream. Each follower reads the store at its own pace, so a slow one holds up nobody.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tonic::{Status, codegen::BoxStream};

use super::{Ops, runs::no_such_run};
use crate::{
    api::error::Result,
    auth::Caller,
    engine::{Event, Run},
    store::{Store, Subscription},
    types::{RunId, Timestamp},
};

impl Ops {
    /// What `show` makes of each event from the first, given the run as that event left it. It ends with the run.
    pub(in crate::api) async fn follow<Shown: IntoIterator<Item: Send + 'static>>(
        &self,
        caller: &Caller,
        id: RunId,
        show: impl FnMut(&Run, &Event, Timestamp) -> Shown + Send + 'static,
    ) -> Result<BoxStream<Shown::Item>> {
        let show = collecting(show);
        Ok(self.interruptible(caller, self.follow_with(caller, id, show).await?))
    }

    /// The same, for a caller that sees to the stream's interruption itself.
    pub(in crate::api) async fn follow_with<T: Send + 'static>(
        &self,
        caller: &Caller,
        id: RunId,
        show: Show<T>,
    ) -> Result<impl Stream<Item = Result<T>> + Send + use<T>> {
        let subscription = self.store.subscribe(id);
        let mut follower = Follower { store: self.store.clone(), id, subscription, run: None, behind: true, show };
        let first = follower.read().await?;
        if follower.run.as_ref().is_none_or(|run| run.origin.tenant != caller.tenant) {
            return Err(no_such_run(&id.to_string()));
        }
        let later = stream::try_unfold(follower, |mut follower| async {
            Ok(follower.next().await?.map(|shown| (shown, follower)))
        });
        let batches = stream::once(std::future::ready(Ok::<_, Status>(first))).chain(later);
        Ok(batches.map_ok(|shown| stream::iter(shown).map(Ok)).try_flatten())
    }
}

/// Adds what it makes of an event to the list.
pub type Show<T> = Box<dyn FnMut(&Run, &Event, Timestamp, &mut Vec<T>) + Send>;

fn collecting<Shown: IntoIterator>(
    mut show: impl FnMut(&Run, &Event, Timestamp) -> Shown + Send + 'static,
) -> Show<Shown::Item> {
    Box::new(move |run, event, at, shown| shown.extend(show(run, event, at)))
}

struct Follower<T> {
    store: Arc<Store>,
    id: RunId,
    subscription: Subscription,
    /// As of the last event read.
    run: Option<Run>,
    behind: bool,
    show: Show<T>,
}

impl<T> Follower<T> {
    /// `None` once the run has ended. A member's late report is the only event that can follow that.
    async fn next(&mut self) -> Result<Option<Vec<T>>> {
        let Some(seq) = self.run.as_ref().filter(|run| !run.status.has_ended()).map(|run| run.seq) else {
            return Ok(None);
        };
        if !self.behind {
            self.subscription.events_after(seq).await;
        }
        self.read().await.map(Some)
    }

    async fn read(&mut self) -> Result<Vec<T>> {
        let (mut shown, show) = (Vec::new(), &mut self.show);
        self.behind =
            self.store.follow(self.id, &mut self.run, |run, event, at| show(run, event, at, &mut shown)).await?;
        Ok(shown)
    }
}
