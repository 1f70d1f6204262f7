//! The tables that the commit loop writes, behind a connection that fails in every way that a real one can.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture, pending};
use musterd::{
    engine::{Changes, CommandId, Event, Run},
    plan::Plan,
    store::{
        Error, Result,
        commit::{Backend, Rows},
    },
    types::{RunId, Timestamp, WorkerId},
};
use serde::Deserialize;

use super::{Shared, World};

#[derive(Default)]
pub struct Database {
    pub plans: BTreeMap<RunId, Arc<Plan>>,
    /// The fold of the stored events.
    pub runs: BTreeMap<RunId, Run>,
    pub statuses: BTreeMap<RunId, String>,
    pub work: BTreeMap<(RunId, String), WorkRow>,
    pub timers: BTreeMap<RunId, Timestamp>,
    /// Statements whose connection was lost, and that are still running.
    late: Vec<Rows>,
}

#[derive(Debug, PartialEq)]
pub enum WorkRow {
    Queued { queue: String, since: Timestamp },
    Leased { lease: u32, worker: WorkerId },
}

#[derive(Deserialize)]
struct Commit {
    at: Timestamp,
    commands: Vec<CommandId>,
    events: Vec<Event>,
}

impl World {
    pub fn finish_late_commit(&mut self) {
        if let Some(rows) = self.database.late.pop() {
            self.commit(rows).ok();
        }
    }

    fn commit(&mut self, rows: Rows) -> Result<()> {
        let (database, witness) = (&mut self.database, &mut self.witness);
        let next = |run| database.runs.get(&RunId(run)).map_or(1, |run| run.seq as i64 + 1);
        assert!(rows.events.iter().all(|row| row.seq <= next(row.run)), "a commit follows one that was never stored");
        if rows.events.iter().any(|row| row.seq != next(row.run)) {
            witness.saw("two replicas collided");
            return Err(Error::Conflict);
        }
        for row in &rows.events {
            let (id, commit) = (RunId(row.run), serde_json::from_slice::<Commit>(&row.body).unwrap());
            if let Event::Started(origin) = &commit.events[0] {
                database.runs.insert(id, Run::new(id, origin.clone(), database.plans[&id].clone()));
            }
            let run = database.runs.get_mut(&id).unwrap();
            witness.committed(id, &row.body, &commit.commands);
            run.remember(&commit.commands);
            for event in &commit.events {
                witness.event(run, event);
                run.apply(event, commit.at).unwrap();
            }
        }
        for row in rows.work {
            let work = match (row.queue, row.lease.zip(row.worker)) {
                (Some(queue), None) => WorkRow::Queued { queue, since: Timestamp(row.since) },
                (None, Some((lease, worker))) => WorkRow::Leased { lease: lease as u32, worker: WorkerId(worker) },
                neither => panic!("work is either queued or leased, not {neither:?}"),
            };
            database.work.insert((RunId(row.run), row.node), work);
        }
        rows.work_gone.into_iter().for_each(|(run, node)| drop(database.work.remove(&(RunId(run), node))));
        database.statuses.extend(rows.runs.into_iter().map(|row| (RunId(row.id), row.status)));
        database.timers.extend(rows.timers.iter().map(|row| (RunId(row.run), Timestamp(row.due))));
        database.timers.retain(|run, _| !rows.timers_gone.contains(&(run.0,)));
        rows.events.iter().for_each(|row| database.assert_findable(RunId(row.run)));
        Ok(())
    }
}

impl Database {
    /// Only these rows can bring a run back after a crash.
    fn assert_findable(&self, id: RunId) {
        let run = &self.runs[&id];
        assert_eq!(self.timers.get(&id).copied(), run.next_deadline(), "the timer is not the run's next deadline");
        assert_eq!(self.statuses[&id], run.shown_status().to_string(), "the listed status is not the run's");
        for (index, node) in run.nodes.iter().enumerate() {
            let leased = node.lease().map(|(lease, holder)| WorkRow::Leased { lease, worker: holder.worker });
            let since = run.seniority(index);
            let queued = run.waiting_in(index).map(|(_, queue)| WorkRow::Queued { queue: queue.to_string(), since });
            let row = self.work.get(&(id, run.plan.nodes[index].id.to_string()));
            assert_eq!(row, leased.or(queued).as_ref(), "the row of work is not the node's");
        }
    }
}

/// Each round trip yields twice, so that anything can happen while the question or the answer is on its way.
pub struct Connection {
    pub world: Shared,
    /// How far its clock is ahead.
    pub skew: Duration,
    /// Each write on its way has a copy.
    pub writes: Rc<()>,
}

fn lost<T>() -> Result<T> {
    Err(Error::Unavailable("the connection was lost".to_owned()))
}

impl Backend for Connection {
    const SECOND_BATCH: usize = 1;

    type Written = LocalBoxFuture<'static, Result<()>>;

    fn now(&self) -> Timestamp {
        self.world.borrow().now + self.skew
    }

    async fn read(&mut self, ids: &[RunId]) -> Result<HashMap<RunId, Result<Run>>> {
        pending!();
        let found = {
            let world = &mut *self.world.borrow_mut();
            let runs = ids.iter().filter_map(|id| Some((*id, Ok(world.database.runs.get(id)?.clone())))).collect();
            if world.fault("a read failed", 20) { lost() } else { Ok(runs) }
        };
        pending!();
        found
    }

    fn write(&mut self, rows: Rows) -> Self::Written {
        let shared = self.world.clone();
        if Rc::strong_count(&self.writes) > 1 {
            shared.borrow_mut().witness.saw("two batches were written at once");
        }
        let writing = self.writes.clone();
        let write = async move {
            let _writing = writing;
            pending!();
            while shared.borrow_mut().fault("a commit was slow", 300) {
                pending!();
            }
            let written = {
                let world = &mut *shared.borrow_mut();
                if world.fault("a commit was lost", 15) {
                    lost()
                } else if world.fault("the database rejected a commit", 3) {
                    Err(Error::Rejected("a value is too large".to_owned()))
                } else if world.fault("a commit's answer was lost", 25) {
                    world.commit(rows).and(lost())
                } else if world.fault("a commit was stored after its sender gave up", 15) {
                    world.database.late.push(rows);
                    lost()
                } else {
                    world.commit(rows)
                }
            };
            pending!();
            written
        };
        write.boxed_local()
    }

    async fn back_off(&mut self, _: Duration) {
        pending!();
    }

    /// What a replica has decided must be what any other reads back.
    fn committed(&self, run: &Run, _: &Changes) {
        let stored = &self.world.borrow().database.runs[&run.id];
        let differing = || stored.nodes.iter().zip(&run.nodes).find(|(stored, decided)| stored != decided);
        assert!(stored.seq > run.seq || stored == run, "the stored events give another run: {:?}", differing());
    }
}
