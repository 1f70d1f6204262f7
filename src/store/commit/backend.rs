//! All that the commit loop asks of the world, so that a simulation can stand in for it.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::TryFutureExt;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Rows;
use crate::{
    engine::{Changes, Run},
    store::{Error, Result, Store, dialect::BatchWriter, spans},
    telemetry,
    types::{RunId, Timestamp},
};

/// A connection that has been silent for this long is taken for lost.
const SILENCE: Duration = Duration::from_secs(30);

pub trait Backend {
    /// Fewer requests than this are not worth a statement of their own while another is being written.
    const SECOND_BATCH: usize = 8;

    type Written: Future<Output = Result<()>> + Unpin;

    fn now(&self) -> Timestamp;

    /// Those of `ids` that exist.
    fn read(&mut self, ids: &[RunId]) -> impl Future<Output = Result<HashMap<RunId, Result<Run>>>>;

    /// Stores all of `rows`, or none. After [`Error::Unavailable`] it is not known which.
    fn write(&mut self, rows: Rows) -> Self::Written;

    /// Waits out an outage.
    fn back_off(&mut self, wait: Duration) -> impl Future<Output = ()>;

    fn committed(&self, run: &Run, changes: &Changes);
}

pub(in crate::store) struct Stored {
    store: Arc<Store>,
    writer: Arc<BatchWriter>,
}

impl Stored {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, writer: Arc::default() }
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(SILENCE, call).await.unwrap_or_else(|_| Err(Error::silent()))
}

async fn write(store: Arc<Store>, writer: Arc<BatchWriter>, mut rows: Rows) -> Result<()> {
    in_time(store.add_firings_to(&mut rows, store.now())).await?;
    let (fires, began) = (!rows.firings.is_empty(), Instant::now());
    let written = in_time(writer.write(&store.database, rows)).await;
    store.metrics.get().inspect(|metrics| metrics.wrote(began, &written));
    if fires && written.is_ok() {
        store.bells.stored.notify_one();
    }
    written
}

impl Backend for Stored {
    type Written = Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>;

    fn now(&self) -> Timestamp {
        self.store.now()
    }

    async fn read(&mut self, ids: &[RunId]) -> Result<HashMap<RunId, Result<Run>>> {
        in_time(self.store.load_runs(ids)).await
    }

    /// In a task of its own, so that it goes on while the loop decides.
    fn write(&mut self, rows: Rows) -> Self::Written {
        let task = AbortOnDropHandle::new(tokio::spawn(write(self.store.clone(), self.writer.clone(), rows)));
        Box::pin(task.unwrap_or_else(|_| Err(Error::stopping())))
    }

    async fn back_off(&mut self, wait: Duration) {
        // Workers could not be heard either, so what was concluded from their silence no longer holds.
        self.store.clock.lose_touch();
        sleep(wait).await;
    }

    fn committed(&self, run: &Run, changes: &Changes) {
        if changes
            .work
            .iter()
            .any(|&index| run.nodes[index].work.as_ref().is_some_and(|work| work.step.is_evaluation()))
        {
            self.store.ask_for_evaluator(&run.origin.tenant);
        }
        self.store.metrics.get().inspect(|metrics| metrics.committed(changes));
        telemetry::record(changes.spans.iter().map(|span| spans::describe(run, span)));
    }
}
