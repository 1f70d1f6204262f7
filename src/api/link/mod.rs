//! A worker's stream. Results go to the commit loop as they come, and what it decides goes back.
//!
//! Any failure simply ends the stream: the worker dials again, says what it holds, and resends what was not
//! acknowledged.

mod assignment;
mod description;
mod hello;
mod job_work;
mod landing;
mod loop_work;
mod model_calls;
mod models;
mod parking;
mod presence;
mod programs;
pub(super) mod prompt;
pub(super) mod result;
mod services;
mod sign_in;

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Mutex,
    time::Duration,
};

use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming, codegen::BoxStream};

use super::{
    error::{Result, invalid, parse},
    ops::Ops,
};
use crate::{
    auth::{Caller, Need, permit},
    engine::{Outcome, Release},
    proto::muster::{self, link_request::Message as Inbound, link_response::Message as Outbound},
    store::{Attachments, Notice, Notices, Turns, lock},
    types::{BankId, MemberId, WorkId},
};

/// Messages on their way to a worker that is slow to read.
const OUTBOX: usize = 256;

struct Link {
    ops: Ops,
    caller: Caller,
    worker: hello::Worker,
    notices: Notices,
    outbox: mpsc::Sender<Result<muster::LinkResponse>>,
    /// Work that the worker has and has not answered, with the member whose slot it takes.
    held: Mutex<HashMap<WorkId, Option<MemberId>>>,
    /// The subscription banks that it has a login for.
    logins: Mutex<HashSet<BankId>>,
    /// Locked while the worker's capacity is being changed.
    stance: tokio::sync::Mutex<Stance>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stance {
    #[default]
    Serving,
    /// It finishes what it has, on this stream or the next.
    Draining,
    /// It has said goodbye.
    Leaving,
}

impl Ops {
    pub async fn link(
        &self,
        caller: &Caller,
        inbound: Streaming<muster::LinkRequest>,
    ) -> Result<BoxStream<muster::LinkResponse>> {
        permit(caller, Need::Worker)?;
        let (outbox, outbound) = mpsc::channel(OUTBOX);
        let (ops, caller) = (self.clone(), caller.clone());
        self.tasks.spawn(Turns::passed_to(async move {
            if let Err(status) = Link::serve(ops, caller, inbound, outbox.clone()).await {
                tracing::debug!(%status, "a worker's link ended");
                timeout(Duration::from_secs(1), outbox.send(Err(status))).await.ok();
            }
        }));
        Ok(Box::pin(ReceiverStream::new(outbound)))
    }
}

impl Link {
    async fn serve(
        ops: Ops,
        caller: Caller,
        mut inbound: Streaming<muster::LinkRequest>,
        outbox: mpsc::Sender<Result<muster::LinkResponse>>,
    ) -> Result<()> {
        let Some(Inbound::Hello(hello)) = next(&ops, &mut inbound).await? else {
            return Err(invalid("hello", "a link must open with it"));
        };
        let held = Mutex::new(hello::held(&hello.held)?);
        let logins = Mutex::new(hello.signed_in.iter().map(|bank| parse("signed_in", bank)).collect::<Result<_>>()?);
        let worker = hello::Worker::new(&caller, hello)?;
        let (notices, noticed) = mpsc::unbounded_channel();
        let link = Self { ops, caller, worker, notices, outbox, held, logins, stance: Default::default() };

        let (heartbeats, heard) = watch::channel(muster::Heartbeat::default());
        let exchange = async {
            let (changes, orders) = (link.ops.store.worker_changes(), link.sign_in_channel());
            link.arrive().await?;
            tokio::select! {
                biased;
                failed = link.tell(noticed) => failed.map(|never| match never {}),
                ended = link.listen(inbound, heartbeats) => ended,
                failed = link.stay_present(heard, changes) => failed.map(|never| match never {}),
                failed = link.pass_on_orders(orders) => failed.map(|never| match never {}),
            }
        };
        let ended = tokio::select! {
            biased;
            ended = exchange => ended,
            interruption = link.ops.interruption(&link.caller) => Err(interruption),
        };
        let store = &link.ops.store;
        store.detach(link.worker.id, link.notices.clone()).await?;
        if *link.stance.lock().await == Stance::Leaving {
            let unanswered = store.leases_of(link.worker.id).await?.into_keys().collect();
            store.take_back(link.worker.id, unanswered, Release::Returned).await?;
        }
        ended
    }

    async fn listen(
        &self,
        mut inbound: Streaming<muster::LinkRequest>,
        heartbeats: watch::Sender<muster::Heartbeat>,
    ) -> Result<()> {
        while let Some(message) = next(&self.ops, &mut inbound).await? {
            match message {
                Inbound::Result(result) => {
                    let work: WorkId = parse("work_id", &result.work_id)?;
                    let mask = self.ops.mask(&self.caller.tenant).await?;
                    let result = result::read(&self.ops.store, work.run, &mask, result.outcome).await?;
                    self.park(work, &result.0).await?;
                    self.finish(work, result).await?;
                }
                Inbound::Heartbeat(heartbeat) => drop(heartbeats.send_replace(heartbeat)),
                Inbound::Drain(_) => self.drain().await?,
                Inbound::SignIn(news) => self.hear(news).await?,
                Inbound::Goodbye(_) => self.leave().await?,
                Inbound::Hello(_) => return Err(invalid("hello", "a link has only one")),
            }
        }
        Ok(())
    }

    async fn finish(&self, work: WorkId, result: (Outcome, Attachments)) -> Result<()> {
        lock(&self.held).remove(&work);
        Ok(self.ops.store.finish(&self.caller.tenant, self.worker.id, work, result, &self.notices).await?)
    }

    async fn tell(&self, mut noticed: mpsc::UnboundedReceiver<Notice>) -> Result<Infallible> {
        while let Some(notice) = noticed.recv().await {
            let message = match notice {
                Notice::Assign(brief) if let Some(later) = self.put_off(&brief).await? => {
                    self.finish(brief.id, (later, Attachments::default())).await?;
                    continue;
                }
                Notice::Assign(brief) => match self.assignment(&brief).await {
                    Ok(assignment) => {
                        lock(&self.held).insert(brief.id, brief.holder.member);
                        if assignment.model.is_some() {
                            self.ops.expect_calls(&self.caller, &brief);
                        }
                        Outbound::Assignment(assignment)
                    }
                    Err(status) if status.code() == tonic::Code::Unavailable => return Err(status),
                    Err(status) => {
                        let failed = Outcome::Failed { message: status.message().to_owned(), retryable: false };
                        self.finish(brief.id, (failed, Attachments::default())).await?;
                        continue;
                    }
                },
                Notice::Ack { work, accepted } => Outbound::Ack(muster::Ack { work_id: work.to_string(), accepted }),
                Notice::Cancel(work) => Outbound::Cancel(work.to_string()),
                Notice::JobClosed(job) => Outbound::ReleaseJob(job.to_string()),
                Notice::Failed(error) => return Err(error.into()),
            };
            self.send(message).await?;
        }
        Err(Status::unavailable("the server is stopping"))
    }

    async fn send(&self, message: Outbound) -> Result<()> {
        let response = Ok(muster::LinkResponse { message: Some(message) });
        // Notices pile up meanwhile, so the wait has an end.
        let sent = self.outbox.send_timeout(response, self.ops.store.settings.lease).await;
        sent.map_err(|_| Status::unavailable("the worker has hung up, or read nothing for a whole lease"))
    }
}

/// `None` once the worker has closed its side.
async fn next(ops: &Ops, inbound: &mut Streaming<muster::LinkRequest>) -> Result<Option<Inbound>> {
    let heard = timeout(ops.store.settings.lease, inbound.message()).await;
    let request = heard.map_err(|_| Status::unavailable("the worker was silent for a whole lease"))??;
    request.map(|request| request.message.ok_or_else(|| invalid("message", "this server does not know it"))).transpose()
}
