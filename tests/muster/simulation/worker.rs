//! A worker as the protocol has it: it holds leases, asks before each model call, and resends a result until it is
//! acknowledged.

use std::{collections::BTreeMap, sync::Arc};

use musterd::{
    engine::{Brief, Charge, Command, CommandId, Outcome, Queue, Run, Spent, Step},
    store::{
        Attachments, Capacity, Notice, Notices, Result, Seat,
        commit::{Action, Request, Update},
    },
    types::{MemberId, Money, Tenant, WorkId, WorkerId},
};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::{World, cluster::Cluster, definitions::CHECKS, people::BANK, results};

const MOST_FOR_A_CALL_USD: f64 = 0.2;

pub struct Worker {
    pub id: WorkerId,
    link: Option<Link>,
    held: BTreeMap<WorkId, Held>,
}

struct Link {
    replica: usize,
    restarts: u32,
    notices: Notices,
    noticed: mpsc::UnboundedReceiver<Notice>,
}

struct Held {
    brief: Brief,
    calls: u32,
    /// A call that it has asked to make.
    asked: Option<(Charge, oneshot::Receiver<Result<Arc<Run>>>)>,
    unsettled: Vec<Charge>,
    result: Option<Outcome>,
    is_sent: bool,
}

impl Worker {
    pub fn new(world: &mut World) -> Self {
        Self { id: WorkerId(Uuid::from_u128(world.rng.u128(..))), link: None, held: BTreeMap::new() }
    }

    /// `kill -9`, and a new one in its place.
    pub fn replace(&mut self, world: &mut World, cluster: &mut Cluster) {
        self.hang_up(world, cluster);
        *self = Self::new(world);
    }

    pub fn holds(&self, work: WorkId) -> bool {
        self.held.contains_key(&work)
    }

    pub fn replica(&self) -> Option<usize> {
        self.link.as_ref().map(|link| link.replica)
    }

    pub fn step(&mut self, world: &mut World, cluster: &mut Cluster) {
        let is_up = self.link.as_ref().is_some_and(|link| link.restarts == cluster.restarts(link.replica));
        if !is_up || !self.listen(world) || world.fault("a link broke, and what it carried was lost", 10) {
            self.hang_up(world, cluster);
            return self.dial(world, cluster);
        }
        let Some(link) = &self.link else { return };
        for (work, held) in &mut self.held {
            if world.stormy && world.chance(40) {
                continue;
            }
            match &held.result {
                None => held.work(world, cluster, link.replica),
                Some(_) if held.is_sent && !world.fault("a result was sent twice", 150) => {}
                Some(outcome) => {
                    let result = (outcome.clone(), Attachments::default());
                    let request = Request::result(&Tenant::default(), self.id, *work, result);
                    cluster.send(world, link.replica, request.acknowledged_through(&link.notices, *work));
                    held.is_sent = true;
                }
            }
        }
    }

    /// Returns whether the link still stands.
    fn listen(&mut self, world: &mut World) -> bool {
        while let Some(notice) = self.link.as_mut().and_then(|link| link.noticed.try_recv().ok()) {
            match notice {
                Notice::Assign(brief) => {
                    world.witness.assigned(&brief);
                    let held = Held {
                        brief: *brief,
                        calls: 0,
                        asked: None,
                        unsettled: Vec::new(),
                        result: None,
                        is_sent: false,
                    };
                    self.held.insert(held.brief.id, held);
                }
                Notice::Ack { work, accepted } => {
                    world.witness.acknowledged(work, accepted);
                    self.held.remove(&work);
                }
                Notice::Cancel(work) => self.held.get_mut(&work).into_iter().for_each(|held| {
                    held.result.get_or_insert(Outcome::Interrupted);
                }),
                Notice::Failed(_) => return false,
                _ => {}
            }
        }
        true
    }

    fn hang_up(&mut self, world: &mut World, cluster: &mut Cluster) {
        if let Some(Link { replica, notices, .. }) = self.link.take() {
            cluster.send(world, replica, Update::Detach { worker: self.id, notices });
        }
    }

    fn dial(&mut self, world: &mut World, cluster: &mut Cluster) {
        let ((notices, noticed), worker, replica) = (mpsc::unbounded_channel(), self.id, world.rng.usize(..2));
        self.held.values_mut().for_each(|held| held.is_sent = false);
        let held = self.held.iter().map(|(work, held)| (*work, held.brief.holder)).collect();
        let (tenant, done) = (Tenant::default(), oneshot::channel().0);
        cluster.send_now(replica, Update::Attach { tenant, worker, held, notices: notices.clone(), done });
        let tools = CHECKS.map(|check| check.parse().unwrap());
        let capacity = Capacity {
            slots: 2,
            remote_slots: 2,
            queues: [Queue::Server, Queue::Worker, Queue::Delivery(BANK)].into_iter().chain(tools).collect(),
            seats: vec![Seat { member: MemberId(worker.0), bank: BANK, slots: 1 }],
            ..Capacity::default()
        };
        cluster.send_now(replica, Update::Offer { worker, notices: notices.clone(), capacity });
        self.link = Some(Link { replica, restarts: cluster.restarts(replica), notices, noticed });
    }
}

impl Held {
    fn work(&mut self, world: &mut World, cluster: &mut Cluster, replica: usize) {
        let work = self.brief.id;
        if let Some((call, answer)) = &mut self.asked {
            let run = match answer.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => return,
                answer => answer.ok().and_then(Result::ok),
            };
            match run.as_ref().and_then(|run| Some(run.is_reserved(run.node_of_lease(work.lease)?, call))) {
                Some(true) => {
                    let cost = Money::from_usd(MOST_FOR_A_CALL_USD * world.rng.f64()).unwrap();
                    world.witness.billed(&world.database.runs[&work.run], cost);
                    self.unsettled.push(Charge { call: call.call, spent: Spent::of_call(100, cost, true) });
                }
                Some(false) => self.result = Some(results::out_of_budget(world, &self.brief)),
                None => {}
            }
            self.asked = None;
            return;
        }
        let calls_a_model = self.brief.step == Step::Turn || self.brief.holder.remote;
        let most = Spent::of_call(200, Money::from_usd(MOST_FOR_A_CALL_USD).unwrap(), true);
        let next = (calls_a_model && world.chance(45)).then_some(Charge { call: self.calls, spent: most });
        if next.is_some() || !self.unsettled.is_empty() {
            let meter = Action::Decide(Command::Meter { lease: work.lease, settled: self.unsettled.clone(), next });
            let key = Some(CommandId::of_request(world.rng.u64(..)));
            let (request, answer) = Request::new(work.run, Some(Tenant::default()), key, meter).with_reply();
            cluster.send(world, replica, request);
            (self.asked, self.calls) = (next.map(|next| (next, answer)), self.calls + 1);
        }
        if next.is_none() {
            self.result = Some(results::perform(world, &self.brief));
        }
    }
}
