//! Each replica's own workers, which take conditions, joins and the like off the commit loop. A tenant has one to itself
//! while it has such work, so that no tenant waits behind another's.
//!
//! An evaluation has no effects, so after any failure the evaluator hands back what it holds and starts afresh.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{Code, Status};

use super::{error::Result, ops::Ops, prepare, view};
use crate::{
    engine::{Brief, Outcome, Queue, Release, Step},
    plan::{Evaluation, EvaluationError, Input, NodeIndex},
    store::{Attachments, Capacity, Notice, Notices, lock},
    types::{Principal, Tenant, WorkId, WorkerId, bulk, limits::MIB},
};

const SLOTS: u32 = 4;
/// All the outputs that one evaluation reads.
pub(super) const INPUT_BYTES: usize = 64 * MIB;
const PAUSE: Duration = Duration::from_millis(500);

/// After which an evaluator with nothing to do ends.
const IDLE: Duration = Duration::from_mins(10);
/// Inputs of which an evaluator holds only one set at a time.
const LARGE_BYTES: u64 = 4 * MIB as u64;

struct Evaluator {
    ops: Ops,
    tenant: Tenant,
    id: WorkerId,
    notices: Notices,
    /// Work that it was given, and whose result has not been acknowledged.
    held: Mutex<HashSet<WorkId>>,
    large: tokio::sync::Mutex<()>,
}

/// Serves until the server stops.
pub async fn run(ops: Ops) {
    let wanted = ops.store.evaluated_tenants();
    let (mut changes, mut served, mut evaluators) = (wanted.subscribe(), HashSet::new(), JoinSet::new());
    loop {
        for tenant in changes.borrow_and_update().iter().filter(|&tenant| served.insert(tenant.clone())) {
            evaluators.spawn(serve_tenant(ops.clone(), tenant.clone()));
        }
        tokio::select! {
            () = ops.stopping.cancelled() => break,
            _ = changes.changed() => {}
            Some(Ok(idle)) = evaluators.join_next() => {
                served.remove(&idle);
                // Work that has come since is found by the next sweep.
                wanted.send_if_modified(|tenants| tenants.remove(&idle));
            }
        }
    }
    while evaluators.join_next().await.is_some() {}
}

/// Ends when the tenant has been idle for a while.
async fn serve_tenant(ops: Ops, tenant: Tenant) -> Tenant {
    let id = WorkerId::generate();
    loop {
        let (notices, noticed) = mpsc::unbounded_channel();
        let (held, large) = Default::default();
        let evaluator = Evaluator { ops: ops.clone(), tenant: tenant.clone(), id, notices, held, large };
        let ended = ops.stopping.run_until_cancelled(evaluator.serve(noticed)).await;
        // If this fails, the leases are found missing later, or expire.
        evaluator.leave().await.ok();
        let Some(Err(status)) = ended else { return tenant };
        tracing::debug!(%status, "an evaluator starts again");
        ops.stopping.run_until_cancelled(sleep(PAUSE)).await;
    }
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    bulk::spawn(work).await.map_err(|_| Status::internal("the server met a bug; its log has the details"))?
}

impl Evaluator {
    async fn serve(&self, noticed: mpsc::UnboundedReceiver<Notice>) -> Result<()> {
        self.ops.store.attach(self.tenant.clone(), self.id, Vec::new(), self.notices.clone()).await?;
        tokio::select! {
            failed = self.stay_present() => failed.map(|never| match never {}),
            ended = self.work(noticed) => ended,
        }
    }

    async fn stay_present(&self) -> Result<Infallible> {
        let store = &self.ops.store;
        let subject: Principal = "service/evaluator".parse().expect("a valid principal");
        loop {
            store.heartbeat(&self.tenant, self.id, &subject, &[Queue::Server]).await?;
            let capacity = Capacity { slots: SLOTS, queues: vec![Queue::Server], ..Capacity::default() };
            store.offer(self.id, self.notices.clone(), capacity).await?;
            sleep(store.settings.lease / 3).await;

            // A commit whose outcome was unknown can leave a lease of which nobody was told.
            let mut leases = store.leases_of(self.id).await?;
            let overdue = store.now() - store.settings.lease;
            leases.retain(|work, since| *since < overdue && !lock(&self.held).contains(work));
            store.take_back(self.id, leases.into_keys().collect(), Release::Returned).await?;
        }
    }

    async fn work(&self, mut noticed: mpsc::UnboundedReceiver<Notice>) -> Result<()> {
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(answered) = running.next() => answered?,
                notice = timeout(IDLE, noticed.recv()) => match notice {
                    Ok(Some(Notice::Assign(brief))) => {
                        lock(&self.held).insert(brief.id);
                        running.push(self.answer(brief.into()));
                    }
                    Ok(Some(Notice::Ack { work, .. })) => drop(lock(&self.held).remove(&work)),
                    Ok(Some(Notice::Failed(error))) => return Err(error.into()),
                    Err(_) if running.is_empty() => return Ok(()),
                    // An evaluation is short, so a cancelled one runs to its end and is refused.
                    _ => {}
                },
            }
        }
    }

    async fn answer(&self, brief: Arc<Brief>) -> Result<()> {
        let result = match self.evaluate(brief.clone()).await {
            Ok(result) => result,
            Err(status) if status.code() == Code::Unavailable => return Err(status),
            Err(status) => {
                (Outcome::Failed { message: status.message().to_owned(), retryable: false }, Attachments::default())
            }
        };
        Ok(self.ops.store.finish(&brief.origin.tenant, self.id, brief.id, result, &self.notices).await?)
    }

    async fn evaluate(&self, brief: Arc<Brief>) -> Result<(Outcome, Attachments)> {
        let is_large = brief.outputs.values().map(view::output_bytes).sum::<u64>() > LARGE_BYTES;
        let _alone = if is_large { Some(self.large.lock().await) } else { None };
        if brief.step == Step::Evaluate && brief.task.is_some() {
            return prepare::gather(&self.ops, &brief).await;
        }
        let inputs = self.inputs(&brief).await?;
        if brief.step == Step::Prepare {
            return Box::pin(prepare::prepare(&self.ops, brief, inputs)).await;
        }
        let evaluate = move || {
            let (plan, variables) = (&*brief.plan, &brief.origin.variables);
            let evaluation =
                Evaluation { plan, node: brief.node, run: brief.id.run, variables, inputs: &inputs, previous: None };
            let mut attachments = Attachments::default();
            let outcome = match brief.step {
                Step::Guard => Outcome::Guard { untaken: evaluation.untaken()? },
                _ => Outcome::Output(attachments.text(evaluation.output()?)),
            };
            Ok::<_, EvaluationError>((outcome, attachments))
        };
        blocking(move || evaluate().map_err(|error| Status::failed_precondition(error.to_string()))).await
    }

    async fn inputs(&self, brief: &Brief) -> Result<BTreeMap<NodeIndex, Input>> {
        let inputs = brief.upstream.iter().map(|(&node, upstream)| {
            let (status, ended_seq) = (upstream.status.into(), upstream.ended_seq);
            (node, Input { status, ended_seq, output: None, findings_count: upstream.findings })
        });
        let mut inputs: BTreeMap<_, _> = inputs.collect();
        let only = brief.plan.nodes[brief.node].chosen_source(&inputs).filter(|_| brief.step == Step::Evaluate);
        let outputs = || brief.outputs.iter().filter(|(node, _)| only.is_none_or(|only| only == **node));
        if outputs().map(|(_, output)| view::output_bytes(output)).sum::<u64>() > INPUT_BYTES as u64 {
            let message = format!("the outputs that it reads exceed the limit of {} MiB", INPUT_BYTES / MIB);
            return Err(Status::resource_exhausted(message));
        }
        for (node, output) in outputs() {
            let json = view::output_json(&self.ops.store, brief.id.run, output).await?;
            inputs.entry(*node).and_modify(|input| input.output = Some(json));
        }
        Ok(inputs)
    }

    async fn leave(&self) -> Result<()> {
        let store = &self.ops.store;
        store.detach(self.id, self.notices.clone()).await?;
        let unanswered = store.leases_of(self.id).await?.into_keys().collect();
        Ok(store.take_back(self.id, unanswered, Release::Returned).await?)
    }
}
