//! The two replicas, the network in front of them, and their polls.

use std::{
    pin::Pin,
    task::{Context, Waker},
    time::Duration,
};

use musterd::{
    engine::{Command, Release},
    store::commit::{Backlog, CommitLoop, Message, Request, Update, Waiting},
    types::{Tenant, WorkId},
};
use tokio::sync::mpsc;

use super::{
    Shared, World,
    database::{Connection, WorkRow},
    worker::Worker,
};

pub struct Cluster {
    world: Shared,
    replicas: Vec<Replica>,
    /// Messages on their way, each to a replica.
    network: Vec<(usize, Message)>,
}

struct Replica {
    inbox: mpsc::Sender<Message>,
    commit_loop: Pin<Box<dyn Future<Output = ()>>>,
    restarts: u32,
}

impl Replica {
    fn start(world: &Shared, number: usize, restarts: u32) -> Self {
        let (inbox, messages) = mpsc::channel(1 << 16);
        let connection = Connection {
            world: world.clone(),
            skew: Duration::from_millis(30 * number as u64),
            writes: Default::default(),
        };
        Self { inbox, commit_loop: Box::pin(CommitLoop::run(connection, Default::default(), messages)), restarts }
    }
}

impl Cluster {
    pub fn new(world: &Shared) -> Self {
        let replicas = (0..2).map(|number| Replica::start(world, number, 0)).collect();
        Self { world: world.clone(), replicas, network: Vec::new() }
    }

    pub fn advance(&mut self, replica: usize) {
        let polled = self.replicas[replica].commit_loop.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert!(polled.is_pending(), "a commit loop has ended");
    }

    /// `kill -9`.
    pub fn restart(&mut self, replica: usize) {
        self.replicas[replica] = Replica::start(&self.world, replica, self.restarts(replica) + 1);
    }

    pub fn restarts(&self, replica: usize) -> u32 {
        self.replicas[replica].restarts
    }

    pub fn send_now(&mut self, replica: usize, message: impl Into<Message>) {
        assert!(self.replicas[replica].inbox.try_send(message.into()).is_ok(), "the inbox is full");
    }

    pub fn send(&mut self, world: &mut World, replica: usize, message: impl Into<Message>) {
        if world.fault("a message was delayed", 200) {
            self.network.push((replica, message.into()));
        } else {
            self.send_now(replica, message);
        }
    }

    pub fn deliver_one(&mut self, world: &mut World) {
        if !self.network.is_empty() && (!world.stormy || world.chance(30)) {
            let (replica, message) = self.network.swap_remove(world.rng.usize(..self.network.len()));
            self.send_now(replica, message);
        }
    }

    pub fn deliver_all(&mut self, world: &mut World) {
        while !self.network.is_empty() {
            self.deliver_one(world);
        }
    }

    /// Finds waiting work and due timers.
    pub fn poll(&mut self, replica: usize, world: &mut World) {
        let found = world.database.work.iter().filter_map(|((run, node), row)| {
            let WorkRow::Queued { queue, since } = row else { return None };
            let waiting = Waiting { since: *since, run: *run, node: node.parse().unwrap(), last_member: None };
            Some(Backlog { lane: (Tenant::default(), queue.parse().unwrap()), waiting: vec![waiting], more: false })
        });
        let found = Update::Found(found.collect());
        self.send(world, replica, found);
        for (run, _) in world.database.timers.iter().filter(|(_, due)| **due <= world.now) {
            self.send_now(replica, Request::internal(*run, Command::Tick));
        }
    }

    /// Takes back the leases of dead workers, those that a worker does not list, and some of workers that are only slow.
    pub fn expire_leases(&mut self, world: &mut World, workers: &[Worker]) {
        let leases = world.database.work.iter().filter_map(|((run, _), row)| match *row {
            WorkRow::Leased { lease, worker } => Some((WorkId { run: *run, lease }, worker)),
            WorkRow::Queued { .. } => None,
        });
        for (work, worker) in leases.collect::<Vec<_>>() {
            let (cause, replica) = match workers.iter().find(|alive| alive.id == worker) {
                Some(alive) if !alive.holds(work) => (Release::Returned, alive.replica()),
                Some(_) if !world.fault("a live worker lost its lease", 60) => continue,
                _ => (Release::Lost, None),
            };
            let replica = replica.unwrap_or_else(|| world.rng.usize(..2));
            let release = Command::Release { lease: work.lease, worker, cause };
            self.send(world, replica, Request::internal(work.run, release));
        }
    }
}
