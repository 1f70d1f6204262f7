//! What is done to the cluster. A seed fixes the order, the victims and the pauses.

use std::{cell::RefCell, collections::BTreeMap, fs, time::Duration};

use fastrand::Rng;

use rustix::process::Signal;

use tokio::time::{Instant, sleep};

use super::{
    cluster::{Cluster, Worker},
    load::Load,
    postgres::Postgres,
};
use crate::support::{in_time, proxy::Cut};

pub const LEASE: Duration = Duration::from_secs(3);
const LOOK: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    ServerKilled,
    WorkerKilled,
    ServerFrozen,
    LeaseHolderFrozen,
    CommitCut(Cut),
    DatabaseCrashed,
}

/// These take turns, shuffled anew each time round. The database crashes by a clock of its own, and so during any of them.
const ROUND: [Fault; 7] = [
    Fault::ServerKilled,
    Fault::WorkerKilled,
    Fault::ServerFrozen,
    Fault::LeaseHolderFrozen,
    Fault::CommitCut(Cut::NeverSent),
    Fault::CommitCut(Cut::SentLate),
    Fault::CommitCut(Cut::AnswerLost),
];

pub type Tally = BTreeMap<Fault, usize>;

pub struct Storm {
    /// The fewest runs and faults after which it may end.
    pub runs: usize,
    pub faults: usize,
    /// The longest pause between two faults of the round.
    pub pause: Duration,
}

/// Goes on until every kind has struck, there have been `faults` in all, and `runs` have started. Then it ends the load.
pub async fn strike(
    cluster: &mut Cluster,
    postgres: &mut Postgres,
    load: &Load,
    mut rng: Rng,
    Storm { runs, faults, pause }: Storm,
) -> Tally {
    let (tally, mut clock) = (RefCell::new(Tally::new()), rng.fork());
    let count = |fault: Fault| {
        eprintln!("chaos: {fault:?}, after {} runs", load.started.get());
        let mut tally = tally.borrow_mut();
        *tally.entry(fault).or_default() += 1;
        let is_enough = tally.len() > ROUND.len() && tally.values().sum::<usize>() >= faults;
        is_enough && load.started.get() >= runs
    };

    let in_turn = async {
        let mut round = Vec::new();
        while !load.is_over.get() {
            if round.is_empty() {
                round.extend(ROUND);
                rng.shuffle(&mut round);
            }
            let fault = round.pop().unwrap();
            sleep(pause.mul_f64(rng.f64())).await;
            in_time("a fault", inflict(fault, cluster, load, rng.fork())).await;
            load.is_over.set(count(fault));
        }
    };
    let crashes = async {
        let mut due = Instant::now() + Duration::from_secs(5);
        while !load.is_over.get() {
            if Instant::now() >= due {
                due = Instant::now() + Duration::from_secs(clock.u64(5..=40));
                postgres.crash().await;
                count(Fault::DatabaseCrashed);
            }
            sleep(LOOK).await;
        }
    };
    tokio::join!(in_turn, crashes);
    tally.into_inner()
}

async fn inflict(fault: Fault, cluster: &mut Cluster, load: &Load, mut rng: Rng) {
    let (server, worker) = (rng.usize(..cluster.servers.len()), rng.usize(..cluster.workers.len()));
    let (server, downtime) = (&mut cluster.servers[server], Duration::from_millis(rng.u64(..1_000)));
    match fault {
        Fault::ServerKilled => {
            server.process.assert_running();
            server.kill().await;
            sleep(downtime).await;
            // It gives up if the database goes while it starts, and a supervisor would then start it again.
            while !server.try_restart().await {
                sleep(LOOK).await;
            }
        }
        Fault::WorkerKilled => {
            let worker = &mut cluster.workers[worker];
            worker.process.assert_running();
            worker.process.kill().await;
            sleep(downtime).await;
            worker.restart().await;
        }
        Fault::ServerFrozen => {
            server.process.signal(Signal::STOP);
            sleep(LEASE + downtime).await;
            server.process.signal(Signal::CONT);
        }
        Fault::LeaseHolderFrozen => {
            for worker in cluster.workers.iter().cycle().skip(worker) {
                if freeze(worker, load).await {
                    break;
                }
                sleep(LOOK).await;
            }
        }
        Fault::CommitCut(cut) => {
            *cluster.cut.lock().unwrap() = Some(cut);
            while cluster.cut.lock().unwrap().is_some() {
                sleep(LOOK).await;
            }
        }
        Fault::DatabaseCrashed => unreachable!("it is not in the round"),
    }
}

/// Freezes a worker that seems busy until a client hears of a lost lease, and says whether one did.
async fn freeze(worker: &Worker, load: &Load) -> bool {
    worker.process.signal(Signal::STOP);
    let mut has_lost = false;
    if fs::read_dir(worker.own_folder()).unwrap().next().is_some() {
        // A loss that is heard of sooner comes from an earlier fault.
        sleep(LEASE / 2).await;
        let (before, deadline) = (load.lost_leases.get(), Instant::now() + 3 * LEASE);
        while !has_lost && Instant::now() < deadline {
            sleep(LOOK).await;
            has_lost = load.lost_leases.get() > before;
        }
    }
    worker.process.signal(Signal::CONT);
    has_lost
}
