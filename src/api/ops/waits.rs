//! Who waits for whom. A caller that delegates cannot go on until it is answered, and keeps its slot meanwhile.
//!
//! Each run and each input records the chain of callers that wait for it. These checks only read those records, so a
//! delegation is checked again once it is stored: of two that close a circle at once, at least one then sees it.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::Arc,
};

use tokio::time::Instant;
use tonic::Status;

use super::Ops;
use crate::{
    api::error::Result,
    auth::{Caller, Scope},
    engine::{Job, Prompt, Queue, Run, Site, Step, Waiter},
    plan::NodeIndex,
    store::{Bank, JobFilter},
    types::{BankId, JobId, MemberId, RunId, Tenant, Trace, WorkId},
};

const MAX_DEPTH: usize = 8;
/// How many runs one check reads. A circle that is wider than this ends at its callers' deadlines.
const MAX_RUNS: usize = 200;

/// A caller who is about to wait.
pub(super) struct Wait {
    /// The outermost first, and the caller last. Empty for a caller who is doing no work of ours.
    pub chain: Vec<Waiter>,
    pub deadline: Instant,
    /// Those of the chain, as they were when the call came.
    runs: HashMap<RunId, Arc<Run>>,
    own_node: Option<NodeIndex>,
}

impl Wait {
    /// That of the caller's run. What its config defines may be served by no other workers.
    pub fn site(&self) -> Option<Site> {
        self.runs.get(&self.chain.last()?.run)?.origin.site.clone()
    }

    /// The span of the caller's lease.
    pub fn trace(&self) -> Option<Trace> {
        let run = self.runs.get(&self.chain.last()?.run)?;
        let (lease, _) = run.nodes[self.own_node?].lease()?;
        Some(run.origin.trace?.of_lease(WorkId { run: run.id, lease }))
    }

    /// The run of each caller in the chain, with its node if that is known.
    pub fn callers(&self) -> impl Iterator<Item = (&Run, Option<NodeIndex>)> {
        let own = self.chain.last().map(|own| own.run);
        self.runs.values().map(move |run| {
            (&**run, self.own_node.filter(|_| Some(run.id) == own).or((run.nodes.len() == 1).then_some(0)))
        })
    }
}

/// Who waits for what the job, or else the run, is doing now.
fn waiting_for<'a>(run: &'a Run, job: Option<&'a Job>) -> &'a [Waiter] {
    let Some(job) = job else { return &run.origin.waiters };
    match &job.prompt {
        _ if !is_at(run, job.id, Step::Turn) => &[],
        Prompt::Goal => &run.origin.waiters,
        Prompt::Input(input) => &input.waiters,
        Prompt::Report | Prompt::Rework(_) => &[],
    }
}

/// The same, with those whose inputs are still to be read.
fn held_up_by<'a>(run: &'a Run, job: Option<&'a Job>) -> impl Iterator<Item = Waiter> {
    let later = job.into_iter().flat_map(|job| &job.inbox).flat_map(|input| &input.waiters);
    waiting_for(run, job).iter().chain(later).cloned()
}

fn is_at(run: &Run, job: JobId, step: Step) -> bool {
    run.job(job).is_some_and(|(index, _, job)| {
        job.closing.is_none() && run.nodes[index].work.as_ref().is_some_and(|work| work.step == step)
    })
}

/// The open jobs that cannot go on.
type Stuck = HashMap<JobId, Option<Slot>>;

/// What a turn under way holds.
struct Slot {
    bank: BankId,
    member: MemberId,
}

impl Ops {
    /// `named` is the work or the job that the request says it is from, for credentials that do not say.
    pub(super) async fn wait_of(&self, caller: &Caller, named: &str, deadline: Instant) -> Result<Wait> {
        let Some((run, index)) = self.position_of(caller, named).await? else {
            return Ok(Wait { chain: Vec::new(), deadline, runs: HashMap::new(), own_node: None });
        };
        let job = run.nodes[index].job.as_deref();
        let mut chain = waiting_for(&run, job).to_vec();
        if chain.len() >= MAX_DEPTH {
            return Err(Status::resource_exhausted(format!("delegation is limited to a depth of {MAX_DEPTH}")));
        }
        let outer = self.store.read_runs(chain.iter().map(|waiter| waiter.run).collect()).await?;
        let mut runs: HashMap<_, _> = outer.into_values().flatten().map(|run| (run.id, run)).collect();
        chain.push(Waiter { run: run.id, node: run.plan.nodes[index].id.clone(), job: job.map(|job| job.id) });
        runs.insert(run.id, run);
        Ok(Wait { chain, deadline, runs, own_node: Some(index) })
    }

    async fn position_of(&self, caller: &Caller, named: &str) -> Result<Option<(Arc<Run>, NodeIndex)>> {
        if let Scope::Member { member, bank } = caller.scope {
            let mut members = self.store.members(bank).await?;
            members.retain(|each| each.id == member);
            let turns = self.turns_in_flight(&members).await?.into_iter().filter(|(holder, ..)| *holder == member);
            let likeliest = turns.max_by_key(|(_, run, index)| {
                let job = run.nodes[*index].job.as_deref();
                (job.is_some_and(|job| job.id.to_string() == named), waiting_for(run, job).len())
            });
            return Ok(likeliest.map(|(_, run, index)| (run, index)));
        }
        let Some(work) = caller.work().or_else(|| named.parse::<WorkId>().ok()) else { return Ok(None) };
        let run = self.store.read_run(work.run).await?.filter(|run| run.origin.tenant == caller.tenant);
        Ok(run.and_then(|run| {
            let index = run.node_of_lease(work.lease)?;
            let is_own =
                caller.work().is_some() || run.queue(index) == caller.component().cloned().map(Queue::Component);
            is_own.then_some((run, index))
        }))
    }

    /// Refuses to wait for a turn on `bank` that could only begin once the caller has been answered.
    pub(super) async fn refuse_endless(
        &self,
        tenant: &Tenant,
        wait: &Wait,
        bank: &Bank,
        job: Option<&Job>,
    ) -> Result<()> {
        let endless = |why: String| Err(Status::failed_precondition(format!("this wait could never end: {why}")));
        let stuck = self.stuck_behind(wait.chain.clone()).await?;
        if let Some(job) = job.filter(|job| stuck.contains_key(&job.id)) {
            return endless(format!("job {} is itself waiting for the answer", job.id));
        }
        let seat = job.and_then(|job| job.seat);
        let held = |stuck: &Stuck| {
            let slots = stuck.values().flatten();
            slots.filter(|slot| slot.bank == bank.id && seat.is_none_or(|seat| seat == slot.member)).count()
        };
        // An external member keeps a slot for each job that it has taken.
        if held(&stuck) == 0 || bank.spill && seat.is_none() || job.is_some_and(|job| job.external) {
            return Ok(());
        }

        let mut waiters = wait.chain.clone();
        let filter = JobFilter { bank: Some(bank.id), open: Some(true), ..Default::default() };
        let open = self.store.list_jobs(tenant, filter, MAX_RUNS as u64).await?;
        let runs = self.store.read_runs(open.iter().map(|(_, run)| *run).collect()).await?;
        for (id, run) in open.iter().filter_map(|(id, run)| Some((*id, runs.get(run)?.as_ref().ok()?))) {
            let queued = run.job(id).filter(|(index, _, other)| {
                is_at(run, id, Step::Turn) && run.nodes[*index].lease().is_none() && other.seat == seat
            });
            waiters.extend(queued.into_iter().flat_map(|(_, _, other)| held_up_by(run, Some(other))));
        }
        let members = match seat {
            Some(_) => 1,
            None if bank.external => self.store.members(bank.id).await?.iter().filter(|each| each.alive).count(),
            None => bank.members as usize,
        };
        if held(&self.stuck_behind(waiters).await?) >= members * bank.jobs_per_member as usize {
            return endless(format!("every slot of bank {} that could take it is held by a job that waits", bank.name));
        }
        Ok(())
    }

    /// The jobs among `waiters`, and among those who wait for them however indirectly.
    async fn stuck_behind(&self, mut waiters: Vec<Waiter>) -> Result<Stuck> {
        let (mut runs, mut seen, mut stuck) = (HashMap::new(), HashSet::new(), Stuck::new());
        while let Some(waiter) = waiters.pop().filter(|_| runs.len() < MAX_RUNS) {
            if !seen.insert((waiter.run, waiter.job)) {
                continue;
            }
            let run = match runs.entry(waiter.run) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(self.store.read_run(waiter.run).await?),
            };
            let Some(run) = run.as_ref().filter(|run| !run.status.has_ended()) else { continue };
            let Some((index, _, job)) = waiter.job.and_then(|job| run.job(job)) else {
                waiters.extend(held_up_by(run, None));
                continue;
            };
            // A job with no work under way has given up its wait.
            if let Some((_, holder)) = run.nodes[index].lease().filter(|_| job.closing.is_none()) {
                let bank = run.job_spec(index).map(|(_, bank)| bank.id);
                stuck.insert(job.id, bank.zip(holder.member).map(|(bank, member)| Slot { bank, member }));
                waiters.extend(held_up_by(run, Some(job)));
            }
        }
        Ok(stuck)
    }
}
