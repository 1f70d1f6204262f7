//! Who holds an attempt, and what its model calls cost.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tonic::Status;

use super::{Ops, accept};
use crate::{
    api::error::{Result, invalid, parse},
    auth::{Caller, Need},
    engine::{Brief, Charge, Command, Refusal, Run, Share, Spent, Waiter},
    plan::NodeIndex,
    proto::muster,
    store::{self, Speaker, lock},
    types::{Money, Principal, Tenant, WorkId},
};

/// Past this many, they are read again as they are needed.
const REMEMBERED: usize = 10_000;
const CHARGES_PER_REQUEST: usize = 10_000;
/// Of tokens, and of millionths of a dollar. No call uses more, and sums of these cannot overflow.
const LARGEST_CHARGE: u64 = 1 << 40;

/// What stays the same for as long as a lease lasts, so that no model call has to read its whole run.
pub struct Attempt {
    tenant: Tenant,
    holder: Principal,
    pub speaker: Speaker,
    index: NodeIndex,
    payers: Vec<Waiter>,
}

pub type Attempts = Arc<Mutex<HashMap<WorkId, Arc<Attempt>>>>;

pub(super) fn not_held(caller: &Caller, work: WorkId) -> Status {
    Status::failed_precondition(format!("{} does not hold the lease {work}", caller.principal))
}

fn charge(charge: muster::Charge) -> Charge {
    let (tokens, cost) = (charge.tokens.min(LARGEST_CHARGE), charge.cost_micros.min(LARGEST_CHARGE));
    Charge { call: charge.call, spent: Spent::of_call(tokens, Money::from_micros(cost), charge.turn) }
}

impl Ops {
    /// The run and the node whose work the caller holds under this lease, as they are now.
    pub(super) async fn leased_run(&self, caller: &Caller, work: WorkId) -> Result<(Arc<Run>, NodeIndex)> {
        let run = self.run_of(caller, work.run).await?;
        let index = run.node_of_lease(work.lease).ok_or_else(|| not_held(caller, work))?;
        match run.nodes[index].lease() {
            Some((_, holder)) if self.store.subject_of(holder.worker).await?.as_ref() == Some(&caller.principal) => {
                Ok((run, index))
            }
            _ => Err(not_held(caller, work)),
        }
    }

    /// One that the caller holds, or has held.
    async fn attempt(&self, caller: &Caller, work_id: &str) -> Result<Arc<Attempt>> {
        let work = parse("work_id", work_id)?;
        let known = lock(&self.attempts).get(&work).cloned();
        if let Some(known) = known.filter(|known| known.tenant == caller.tenant && known.holder == caller.principal) {
            return Ok(known);
        }
        let (run, index) = self.leased_run(caller, work).await?;
        let job = run.nodes[index].job.as_ref().zip(run.job_spec(index)).map(|(job, (_, bank))| (job.id, bank.id));
        let attempt = Arc::new(Attempt {
            tenant: caller.tenant.clone(),
            holder: caller.principal.clone(),
            speaker: Speaker { work, node: run.plan.nodes[index].id.clone(), job },
            index,
            payers: run.payers(index).to_vec(),
        });
        self.remember(attempt.clone());
        Ok(attempt)
    }

    /// For work that is being sent to `worker`. Otherwise each item of a `for_each` would read the whole run.
    pub fn expect_calls(&self, worker: &Caller, brief: &Brief) {
        // The brief of a merge's check does not have the node's own job.
        if brief.landing.is_none() {
            let job = brief.job.as_ref().zip(brief.bank()).map(|(job, bank)| (job.id, bank.id));
            self.remember(Arc::new(Attempt {
                tenant: worker.tenant.clone(),
                holder: worker.principal.clone(),
                speaker: Speaker { work: brief.id, node: brief.plan.nodes[brief.node].id.clone(), job },
                index: brief.node,
                payers: brief.origin.payers(brief.job.as_deref()).to_vec(),
            }));
        }
    }

    fn remember(&self, attempt: Arc<Attempt>) {
        let mut attempts = lock(&self.attempts);
        if attempts.len() >= REMEMBERED {
            attempts.clear();
        }
        attempts.insert(attempt.speaker.work, attempt);
    }

    pub(super) async fn live_attempt(&self, caller: &Caller, work_id: &str) -> Result<Arc<Attempt>> {
        let attempt = self.attempt(caller, work_id).await?;
        let work = attempt.speaker.work;
        self.store.lease_is_live(work).await?.then_some(attempt).ok_or_else(|| not_held(caller, work))
    }

    pub async fn meter(&self, caller: &Caller, request: muster::MeterRequest) -> Result<muster::MeterResponse> {
        accept(caller, Need::Worker, &request)?;
        if request.settled.len() > CHARGES_PER_REQUEST {
            return Err(invalid("settled", format!("may list at most {CHARGES_PER_REQUEST} calls")));
        }
        let attempt = self.attempt(caller, &request.work_id).await?;
        let (settled, next) = (request.settled.into_iter().map(charge).collect(), request.next.map(charge));
        let refusal = if attempt.payers.is_empty() {
            let index = attempt.index;
            let refusal = move |run: &Arc<Run>| run.refusal_of(index, &next?);
            self.commit_calls(caller, &attempt, settled, next, refusal).await?
        } else {
            self.meter_delegated(caller, &attempt, settled, next).await?
        };
        Ok(muster::MeterResponse { refusal: refusal.unwrap_or_default() })
    }

    /// Each step can be repeated, and the call is not made until the last is stored.
    async fn meter_delegated(
        &self,
        caller: &Caller,
        attempt: &Attempt,
        settled: Vec<Charge>,
        next: Option<Charge>,
    ) -> Result<Option<String>> {
        let run = self.commit_calls(caller, attempt, settled, None, Arc::clone).await?;
        let refusal = self.charge_payers(attempt, &run).await?;
        let Some(next) = next else { return Ok(None) };
        if let Some(refusal) = refusal.filter(|_| !run.is_reserved(attempt.index, &next)) {
            return Ok(Some(format!("{refusal}, for the work that delegated this")));
        }
        let run = self.commit_calls(caller, attempt, Vec::new(), Some(next), Arc::clone).await?;
        self.charge_payers(attempt, &run).await?;
        Ok(run.refusal_of(attempt.index, &next))
    }

    async fn commit_calls<T: Send + 'static>(
        &self,
        caller: &Caller,
        attempt: &Attempt,
        settled: Vec<Charge>,
        next: Option<Charge>,
        look: impl FnOnce(&Arc<Run>) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        let work = attempt.speaker.work;
        let command = Command::Meter { lease: work.lease, settled, next };
        // The same commit may have ended the lease.
        let look = move |run: &Arc<Run>| run.node_of_lease(work.lease).map(|_| look(run));
        match self.store.command_and_look(&caller.tenant, work.run, command, look).await {
            Ok(Some(found)) => Ok(found),
            Ok(None) | Err(store::Error::Refused(Refusal::Stale)) => Err(not_held(caller, work)),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the first cap that one of them has reached.
    async fn charge_payers(&self, attempt: &Attempt, run: &Run) -> Result<Option<String>> {
        let (mut refusal, mut charged) = (None, vec![run.id]);
        for payer in &attempt.payers {
            let share = Share {
                from: (run.id, attempt.speaker.work.lease),
                seq: run.seq,
                total: run.nodes[attempt.index].lease_total(),
                job: payer.job,
                for_run: !charged.contains(&payer.run),
            };
            charged.push(payer.run);
            let command = Command::Share { node: payer.node.clone(), share };
            let after = self.store.command(&attempt.tenant, payer.run, command).await?;
            refusal = refusal.or_else(|| after.out_of_budget(*after.plan.index.get(&payer.node)?));
        }
        Ok(refusal)
    }
}
