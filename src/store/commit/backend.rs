//! All that the commit loop asks of the world, so that a simulation can stand in for it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};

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
    fn now(&self) -> Timestamp;

    /// Those of `ids` that exist.
    fn read(&mut self, ids: &[RunId]) -> impl Future<Output = Result<HashMap<RunId, Result<Run>>>>;

    /// Stores all of `rows`, or none. After [`Error::Unavailable`] it is not known which.
    fn write(&mut self, rows: Rows) -> impl Future<Output = Result<()>>;

    /// Waits out an outage.
    fn back_off(&mut self, wait: Duration) -> impl Future<Output = ()>;

    fn committed(&self, run: &Run, changes: &Changes);
}

pub(in crate::store) struct Stored {
    store: Arc<Store>,
    writer: BatchWriter,
}

impl Stored {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, writer: BatchWriter::default() }
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(SILENCE, call).await.unwrap_or_else(|_| Err(Error::silent()))
}

impl Backend for Stored {
    fn now(&self) -> Timestamp {
        self.store.now()
    }

    async fn read(&mut self, ids: &[RunId]) -> Result<HashMap<RunId, Result<Run>>> {
        in_time(self.store.load_runs(ids)).await
    }

    async fn write(&mut self, mut rows: Rows) -> Result<()> {
        in_time(self.store.add_firings_to(&mut rows, self.store.now())).await?;
        let fires = !rows.firings.is_empty();
        let began = Instant::now();
        let written = in_time(self.writer.write(&self.store.database, rows)).await;
        self.store.metrics.get().inspect(|metrics| metrics.wrote(began, &written));
        written?;
        if fires {
            self.store.bells.stored.notify_one();
        }
        Ok(())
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
