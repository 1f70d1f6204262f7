//! Reading runs outside the commit loop. A large run is kept as it was last read, so that the next reader folds only
//! the events that have been stored since. Each reader waits for a query that began after it came, so none is behind.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};

use super::{
    Error, Result, Retention, Store,
    cache::Cache,
    dialect::PER_STATEMENT,
    entity::{event, run},
    history, lock,
};
use crate::{
    engine::{Event, NodeEvent, Run},
    types::{JobId, RunId, Timestamp},
};

/// With fewer events and nodes than this, a run is read as quickly as it is brought up to date.
const LARGE: usize = 100;
/// For so long, a run that was open cannot have been deleted.
const LIFE: Duration = Duration::from_secs(Retention::SHORTEST.as_secs() / 2);

pub type Readings = Mutex<Cache<RunId, Shared>>;
/// Readers of one run take turns, so that they fold each event once between them.
type Shared = Arc<tokio::sync::Mutex<Option<Reading>>>;

#[derive(Debug)]
pub struct Reading {
    run: Arc<Run>,
    began: Instant,
    /// It has all that was stored by then.
    asked: Instant,
    bytes: usize,
    /// The key of each of its rows of events.
    rows: Vec<i64>,
    /// For each job, the numbers of its node's events, and how many passes it had after each.
    jobs: HashMap<JobId, Vec<(u64, usize)>>,
}

/// An event of a job's node, from while that was the node's job.
pub struct JobEvent {
    pub seq: u64,
    pub at: Timestamp,
    pub event: NodeEvent,
    /// How many passes the job had after it.
    pub passes: usize,
}

impl Reading {
    fn is_large(&self) -> bool {
        self.run.seq >= LARGE as u64 || self.run.nodes.len() >= LARGE
    }
}

impl Store {
    /// The run as stored at this moment. Whoever keeps it makes the next reader copy it.
    pub async fn read_run(&self, id: RunId) -> Result<Option<Arc<Run>>> {
        self.read(id, |reading| reading.run.clone()).await
    }

    /// Those of `ids` that exist. A run that cannot be read does not keep the others from being read.
    pub async fn read_runs(&self, ids: Vec<RunId>) -> Result<HashMap<RunId, Result<Arc<Run>>>> {
        let ids = BTreeSet::from_iter(ids);
        let (kept, others): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| lock(&self.readings).peek(id).is_some());
        let mut runs = Vec::new();
        for id in kept {
            runs.push((id, self.read_run(id).await));
        }
        for ids in others.chunks(PER_STATEMENT) {
            let asked = Instant::now();
            let rows = self.event_rows(ids).await?;
            for rows in rows.chunk_by(|a, b| a.run == b.run) {
                let id = RunId(rows[0].run);
                let read = self.read_on(None, rows, asked).await.map(|reading| {
                    let reading = reading?;
                    let run = reading.run.clone();
                    if reading.is_large() {
                        let bytes = reading.bytes;
                        self.keep(id, run.nodes.len(), bytes, Arc::new(Some(reading).into()));
                    }
                    Some(run)
                });
                runs.push((id, read));
            }
        }
        let found = runs.into_iter().filter_map(|(id, read)| match read.transpose()? {
            Err(error @ Error::Unavailable(_)) => Some(Err(error)),
            read => Some(Ok((id, read))),
        });
        found.collect()
    }

    /// Those up to where `run` stands, oldest first. Only the rows that hold them are read.
    pub async fn events_of_job(&self, run: &Run, job: JobId) -> Result<Vec<JobEvent>> {
        let places = |reading: &Reading| {
            let wanted = reading.jobs.get(&job).into_iter().flatten().copied().filter(|(seq, _)| *seq <= run.seq);
            let wanted: HashMap<_, _> = wanted.collect();
            let row_of = |seq: &u64| reading.rows[reading.rows.partition_point(|row| *row <= *seq as i64) - 1];
            (Vec::from_iter(BTreeSet::from_iter(wanted.keys().map(row_of))), wanted)
        };
        let (keys, wanted) = self.read(run.id, places).await?.unwrap_or_default();
        let mut events = Vec::new();
        for keys in keys.chunks(PER_STATEMENT) {
            let rows = event::Entity::find().filter(event::Column::Run.eq(run.id.0));
            let rows = rows.filter(event::Column::Seq.is_in(keys.to_vec())).order_by_asc(event::Column::Seq);
            for row in rows.all(self.reader()).await? {
                let (at, all) = history::events_in(&row)?;
                for (seq, event) in (row.seq.unsigned_abs()..).zip(all) {
                    if let (Some(&passes), Event::Node(_, event)) = (wanted.get(&seq), event) {
                        events.push(JobEvent { seq, at, event, passes });
                    }
                }
            }
        }
        Ok(events)
    }

    async fn read<T>(&self, id: RunId, look: impl FnOnce(&Reading) -> T) -> Result<Option<T>> {
        let shared = {
            let mut readings = lock(&self.readings);
            let shared = readings.get_mut(&id).cloned();
            shared.unwrap_or_else(|| {
                let shared = Shared::default();
                readings.insert(id, 0, 0, shared.clone());
                shared
            })
        };
        let arrived = Instant::now();
        let mut kept = shared.lock().await;
        let is_fresh = kept.as_ref().is_some_and(|reading| reading.asked > arrived);
        let caught_up = if is_fresh { Ok(()) } else { self.catch_up(id, &mut kept).await };
        match kept.as_ref().filter(|reading| reading.is_large()) {
            Some(reading) => self.keep(id, reading.run.nodes.len(), reading.bytes, shared.clone()),
            None => lock(&self.readings).remove(&id),
        }
        caught_up.map(|()| kept.as_ref().map(look))
    }

    fn keep(&self, id: RunId, nodes: usize, bytes: usize, shared: Shared) {
        let mut readings = lock(&self.readings);
        readings.insert(id, nodes, bytes, shared);
        readings.trim();
    }

    async fn catch_up(&self, id: RunId, kept: &mut Option<Reading>) -> Result<()> {
        let asked = Instant::now();
        kept.take_if(|reading| reading.began.elapsed() > LIFE);
        if let Some(created_at) = kept.as_ref().and_then(|kept| kept.run.ended_at.and(Some(kept.run.created_at))) {
            // It may have been deleted, and its id used again.
            let row = run::Entity::find_by_id(id.0).one(self.reader()).await?;
            kept.take_if(|_| row.is_none_or(|row| row.created_at != created_at.0));
        }
        let seq = kept.as_ref().map_or(0, |reading| reading.run.seq);
        let rows = history::rows_after(id, seq).all(self.reader()).await?;
        if !rows.is_empty() {
            *kept = self.read_on(kept.take(), &rows, asked).await?;
        }
        kept.iter_mut().for_each(|reading| reading.asked = asked);
        Ok(())
    }

    async fn read_on(&self, so_far: Option<Reading>, rows: &[event::Model], asked: Instant) -> Result<Option<Reading>> {
        let (mut run, began, mut bytes, mut keys, mut jobs) = match so_far {
            Some(Reading { run, began, bytes, rows, jobs, .. }) => {
                (Some(Arc::unwrap_or_clone(run)), began, bytes, rows, jobs)
            }
            None => (None, asked, 0, Vec::new(), HashMap::new()),
        };
        let note = |run: &Run, event: &Event, _: Timestamp| {
            if let Event::Node(node, _) = event
                && let Some(job) = &run.nodes[run.plan.index[node]].job
            {
                jobs.entry(job.id).or_insert_with(Vec::new).push((run.seq, job.passes.len()));
            }
        };
        self.fold(&mut run, rows, note).await?;
        keys.extend(rows.iter().map(|row| row.seq));
        bytes += rows.iter().map(|row| row.body.len()).sum::<usize>();
        Ok(run.map(|run| Reading { run: Arc::new(run), began, asked, bytes, rows: keys, jobs }))
    }
}
