//! The rows that one commit writes, derived from what the engine decided.

use std::collections::{BTreeMap, HashSet};

use uuid::Uuid;

use super::{
    Attachments, AuditRecord, Comment, Happening,
    board::ticket,
    entity::{blob, event, finding, job, run, timer, work},
    firings::firing,
    happenings::Doings,
    history,
    outsiders::holding,
    spending,
};
use crate::{
    engine::{Changes, Event, NodeEvent, Note, Purpose, Run, Spent, Status, WorkState},
    plan::NodeIndex,
    types::{JobId, Timestamp},
};

/// Runs must be added in the order of their ids, so that replicas take the fences in one order.
#[derive(Debug, Default)]
pub struct Rows {
    pub events: Vec<event::Model>,
    pub blobs: Vec<blob::Model>,
    pub runs: Vec<run::Model>,
    pub jobs: Vec<job::Model>,
    pub spending: Vec<spending::share::Model>,
    pub work: Vec<work::Model>,
    pub work_gone: Vec<(Uuid, String)>,
    pub holdings: Vec<holding::Model>,
    /// Each a member and a job.
    pub holdings_gone: Vec<(Uuid, Uuid)>,
    pub timers: Vec<timer::Model>,
    pub timers_gone: Vec<(Uuid,)>,
    pub findings: Vec<finding::Model>,
    /// Each a tenant, an id and a status.
    pub finding_statuses: Vec<(String, String, i32)>,
    pub tickets: Vec<ticket::Model>,
    pub comments: Vec<Comment>,
    pub audit: Vec<AuditRecord>,
    pub firings: Vec<firing::Model>,
    /// These are not stored. They become the firings of whatever triggers listen for them.
    pub(super) doings: Vec<Doings>,
}

/// A run's changes since its last commit.
#[derive(Debug)]
pub struct Uncommitted {
    pub changes: Changes,
    pub attachments: Attachments,
    stored_seq: u64,
    stored_status: Status,
    stored_findings: usize,
    stored_spent: Spent,
    stored_asks: usize,
    stored_deadline: Option<Timestamp>,
}

impl Uncommitted {
    /// No changes yet, to a run that is as stored.
    pub fn of(run: &Run) -> Self {
        Self {
            changes: Changes::default(),
            attachments: Attachments::default(),
            stored_seq: run.seq,
            stored_status: run.shown_status(),
            stored_findings: run.findings,
            stored_spent: run.spent,
            stored_asks: run.asking().len(),
            stored_deadline: run.next_deadline(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.changes.events.is_empty()
    }

    pub fn had_ended(&self) -> bool {
        self.stored_status.has_ended()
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
        self.blobs.extend(uncommitted.attachments.blobs.iter().flat_map(|blob| blob.rows(run.id)));
        let has_spent = run.spent != uncommitted.stored_spent;
        // Once a run has ended, its rows are added to the sums of its banks, and what it spent there stays as it is.
        if has_spent && !uncommitted.had_ended() {
            self.spending.extend(spending::rows(run));
        }
        if uncommitted.stored_seq == 0
            || has_spent
            || run.asking().len() != uncommitted.stored_asks
            || (run.shown_status(), run.findings) != (uncommitted.stored_status, uncommitted.stored_findings)
        {
            self.runs.push(run_row(run));
        }
        self.jobs.extend(changes.jobs.iter().filter_map(|&job| job_row(run, job)));
        let happenings = self.add_findings(run, uncommitted);
        self.add_effects(run, uncommitted, happenings, now);
        for &index in &changes.work {
            self.add_holding(run, index);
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

    /// A job that is lost or fails keeps its row until its member has been told.
    fn add_holding(&mut self, run: &Run, index: NodeIndex) {
        let node = &run.nodes[index];
        let Some((job, member)) = node.job.as_ref().and_then(|job| Some((job, job.member.filter(|_| job.external)?)))
        else {
            return;
        };
        if let Some((lease, _)) = node.lease().filter(|_| job.receipt.is_some()) {
            self.holdings.push(holding::Model { member: member.0, job: job.id.0, run: run.id.0, begun: lease.into() });
        } else if node.work.is_none() && job.is_accomplished() {
            self.holdings_gone.push((member.0, job.id.0));
        }
    }

    /// Of the findings that came with its commands, those that the run kept; and what its delivered jobs changed.
    fn add_findings(&mut self, run: &Run, uncommitted: &Uncommitted) -> Vec<Happening> {
        let (tenant, earlier) = (&run.origin.tenant, (self.findings.len(), self.finding_statuses.len()));
        if !uncommitted.attachments.findings.is_empty() {
            let kept = uncommitted.changes.events.iter().flat_map(|event| match event {
                Event::Node(_, NodeEvent::Note(Note::Found(findings))) => findings.as_slice(),
                _ => &[],
            });
            let kept: HashSet<_> = kept.map(|found| &found.id).collect();
            let findings = uncommitted.attachments.findings.iter().filter(|finding| kept.contains(&finding.id));
            self.findings.extend(findings.map(|finding| finding.row(tenant)));
        }
        let ended = uncommitted.changes.events.iter().filter_map(|event| match event {
            Event::Node(node, NodeEvent::Ended { .. }) => run.nodes[run.plan.index[node]].job.as_ref(),
            _ => None,
        });
        let changes = ended.filter(|job| job.completed).flat_map(|job| &job.finding_changes);
        self.finding_statuses.extend(changes.map(|(id, status)| (tenant.to_string(), id.clone(), *status)));
        let found = self.findings[earlier.0..].iter().map(|row| (&row.id, row.status));
        let changed = self.finding_statuses[earlier.1..].iter().map(|(_, id, status)| (id, *status));
        found.chain(changed).map(|(id, status)| Happening::FindingUpdated { id: id.clone(), status }).collect()
    }

    /// Leaves one change for each finding, which is all that one statement may make to a row.
    pub fn merged(mut self) -> Self {
        self.merge_tickets();
        let mut findings: BTreeMap<_, _> =
            self.findings.drain(..).map(|row| ((row.tenant.clone(), row.id.clone()), row)).collect();
        let statuses: BTreeMap<_, _> =
            self.finding_statuses.drain(..).map(|(tenant, id, status)| ((tenant, id), status)).collect();
        for (key, status) in statuses {
            match findings.get_mut(&key) {
                Some(row) => row.status = status,
                None => self.finding_statuses.push((key.0, key.1, status)),
            }
        }
        Self { findings: findings.into_values().collect(), ..self }
    }
}

fn run_row(run: &Run) -> run::Model {
    run::Model {
        id: run.id.0,
        created_at: run.created_at.0,
        ended_at: run.ended_at.map(|at| at.0),
        findings: run.findings as i64,
        asks: run.asking().len() as i64,
        cost: run.spent.cost.micros(),
        tokens: run.spent.tokens.try_into().unwrap_or(i64::MAX),
        listed: run.origin.purpose == Purpose::Mission,
        tenant: run.origin.tenant.to_string(),
        name: run.plan.name.clone(),
        started_by: run.origin.by.to_string(),
        status: run.shown_status().to_string(),
        error: run.error.clone(),
    }
}

fn job_row(run: &Run, id: JobId) -> Option<job::Model> {
    let (index, _, job) = run.job(id)?;
    let bank = run.job_spec(index)?.1.id.0;
    Some(job::Model {
        tenant: run.origin.tenant.to_string(),
        id: job.id.0,
        run: run.id.0,
        bank,
        open: job.closing.is_none(),
        closed_at: job.closed_at.map(|at| at.0),
        closed_by: job.closing.as_ref().and_then(|closing| Some(closing.by.as_ref()?.to_string())),
        verdict: job.closing.as_ref().map(|closing| closing.verdict.to_string()),
    })
}

/// Work that waits to be tried again, or for its run to be resumed, has no row.
fn work_row(run: &Run, index: NodeIndex) -> Option<work::Model> {
    let node = &run.nodes[index];
    let work = node.work.as_ref()?;
    let (lease, worker, tenant, queue) = match work.state {
        WorkState::Queued => {
            run.waiting_in(index).map(|(tenant, queue)| (None, None, tenant, Some(queue.to_string())))?
        }
        WorkState::Leased { lease, holder } => {
            (Some(lease.into()), Some(holder.worker.0), run.origin.tenant.clone(), None)
        }
        WorkState::Delayed { .. } => return None,
    };
    Some(work::Model {
        run: run.id.0,
        node: run.plan.nodes[index].id.to_string(),
        since: run.seniority(index).0,
        changed_at: work.changed_at.0,
        lease,
        worker,
        tenant: tenant.to_string(),
        queue,
    })
}
