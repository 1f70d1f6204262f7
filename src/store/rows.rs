//! The rows that one commit writes, derived from what the engine decided.

use uuid::Uuid;

use super::{
    NewBlob,
    entity::{blob, event, job, run, timer, work},
    history,
};
use crate::{
    engine::{Changes, Run, Status, WorkState},
    plan::NodeIndex,
    types::Timestamp,
};

/// Runs must be added in the order of their ids, so that replicas take the fences in one order.
#[derive(Debug, Default)]
pub struct Rows {
    pub events: Vec<event::Model>,
    pub blobs: Vec<blob::Model>,
    pub runs: Vec<run::Model>,
    pub jobs: Vec<job::Model>,
    pub work: Vec<work::Model>,
    pub work_gone: Vec<(Uuid, String)>,
    pub timers: Vec<timer::Model>,
    pub timers_gone: Vec<(Uuid,)>,
}

/// A run's changes since its last commit.
#[derive(Debug)]
pub struct Uncommitted {
    pub changes: Changes,
    pub blobs: Vec<NewBlob>,
    stored_seq: u64,
    stored_status: Status,
    stored_deadline: Option<Timestamp>,
}

impl Uncommitted {
    /// No changes yet, to a run that is as stored.
    pub fn of(run: &Run) -> Self {
        Self {
            changes: Changes::default(),
            blobs: Vec::new(),
            stored_seq: run.seq,
            stored_status: run.status,
            stored_deadline: run.next_deadline(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.changes.events.is_empty()
    }

    pub fn first_seq(&self) -> u64 {
        self.stored_seq + 1
    }
}

impl Rows {
    pub fn add(&mut self, run: &Run, uncommitted: &Uncommitted, now: Timestamp) {
        let (id, changes) = (run.id.0, &uncommitted.changes);
        self.events.push(event::Model {
            run: id,
            seq: uncommitted.first_seq() as i64,
            body: history::encode(changes, now),
        });
        self.blobs.extend(uncommitted.blobs.iter().flat_map(|blob| blob.rows(run.id)));
        if run.status != uncommitted.stored_status {
            self.runs.push(run_row(run));
        }
        self.jobs.extend(changes.jobs.iter().filter_map(|&index| job_row(run, index)));
        for &index in &changes.work {
            match work_row(run, index) {
                Some(row) => self.work.push(row),
                None => self.work_gone.push((id, run.plan.nodes[index].id.to_string())),
            }
        }
        match run.next_deadline() {
            deadline if deadline == uncommitted.stored_deadline => {}
            Some(due) => self.timers.push(timer::Model { run: id, due: due.0 }),
            None => self.timers_gone.push((id,)),
        }
    }
}

fn run_row(run: &Run) -> run::Model {
    run::Model {
        id: run.id.0,
        created_at: run.created_at.0,
        ended_at: run.ended_at.map(|at| at.0),
        tenant: run.origin.tenant.to_string(),
        name: run.plan.name.clone(),
        started_by: run.origin.by.to_string(),
        status: run.status.to_string(),
        error: run.error.clone(),
    }
}

fn job_row(run: &Run, index: NodeIndex) -> Option<job::Model> {
    let job = run.nodes[index].job.as_ref()?;
    let bank = run.job_spec(index)?.1.id.0;
    Some(job::Model {
        tenant: run.origin.tenant.to_string(),
        id: job.id.0,
        run: run.id.0,
        bank,
        open: job.closing.is_none(),
    })
}

/// Work that is waiting to be tried again has a timer instead of a row.
fn work_row(run: &Run, index: NodeIndex) -> Option<work::Model> {
    let node = &run.nodes[index];
    let work = node.work.as_ref()?;
    let (lease, worker, queue) = match work.state {
        WorkState::Queued => (None, None, Some(run.queue(index)?.to_string())),
        WorkState::Leased { lease, holder } => (Some(lease.into()), Some(holder.worker.0), None),
        WorkState::Delayed { .. } => return None,
    };
    Some(work::Model {
        run: run.id.0,
        node: run.plan.nodes[index].id.to_string(),
        since: node.started_at?.0,
        changed_at: work.changed_at.0,
        lease,
        worker,
        tenant: run.origin.tenant.to_string(),
        queue,
    })
}
