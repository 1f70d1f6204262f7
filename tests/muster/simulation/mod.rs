//! Two real commit loops over a faulty store, with workers and people, all driven by one seed.
//!
//! `MUSTER_SEEDS=0..100000` runs more seeds, and `MUSTER_SEEDS=7..8` replays one.

mod cluster;
mod database;
mod definitions;
mod people;
mod promises;
mod results;
mod worker;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    env,
    num::NonZero,
    ops::Range,
    panic,
    rc::Rc,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use musterd::types::Timestamp;

use self::{cluster::Cluster, database::Database, people::People, promises::Witness, worker::Worker};

const RUNS: usize = 3;
const STORMY_STEPS: usize = 2_500;
const CALM_ROUNDS: usize = 5_000;

/// Everything outside the replicas and the workers.
struct World {
    rng: Rng,
    now: Timestamp,
    /// Faults happen only while this is set.
    stormy: bool,
    database: Database,
    witness: Witness,
}

type Shared = Rc<RefCell<World>>;

impl World {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn fault(&mut self, name: &'static str, per_thousand: u32) -> bool {
        let strikes = self.stormy && self.rng.u32(..1_000) < per_thousand;
        if strikes {
            self.witness.saw(name);
        }
        strikes
    }
}

struct Simulation {
    world: Shared,
    cluster: Cluster,
    workers: Vec<Worker>,
    people: People,
}

impl Simulation {
    fn run(seed: u64) -> Witness {
        let (rng, now) = (Rng::with_seed(seed), Timestamp(1_800_000_000_000_000));
        let (database, witness) = Default::default();
        let world = Rc::new(RefCell::new(World { rng, now, stormy: true, database, witness }));
        let workers = (0..3).map(|_| Worker::new(&mut world.borrow_mut())).collect();
        let people = People::new(&mut world.borrow_mut(), RUNS);
        let mut this = Self { cluster: Cluster::new(&world), world, workers, people };
        (0..STORMY_STEPS).for_each(|_| this.step());
        this.calm_down();
        let world = &mut *this.world.borrow_mut();
        world.witness.all_has_ended(&world.database);
        std::mem::take(&mut world.witness)
    }

    fn step(&mut self) {
        let (choice, replica) = {
            let rng = &mut self.world.borrow_mut().rng;
            (rng.u32(..100), rng.usize(..2))
        };
        if choice < 40 {
            return self.cluster.advance(replica);
        }
        let (world, cluster) = (&mut *self.world.borrow_mut(), &mut self.cluster);
        let worker = world.rng.usize(..self.workers.len());
        match choice {
            40..75 => self.workers[worker].step(world, cluster),
            75..88 => cluster.deliver_one(world),
            88..92 => cluster.poll(replica, world),
            92..97 => self.people.step(world, cluster),
            97 => cluster.expire_leases(world, &self.workers),
            _ if world.fault("a replica was killed", 60) => cluster.restart(replica),
            _ if world.fault("a worker was killed", 60) => self.workers[worker].replace(world, cluster),
            _ if world.fault("the clock jumped", 20) => {
                world.now = world.now + Duration::from_mins(world.rng.u64(..90))
            }
            _ if world.fault("the clock went back", 10) => {
                world.now = world.now - Duration::from_secs(world.rng.u64(..600))
            }
            _ => {
                world.now = world.now + Duration::from_millis(world.rng.u64(..3_000));
                world.finish_late_commit();
            }
        }
    }

    /// With no more faults, every run must end, and none may need a timeout to get its work done.
    fn calm_down(&mut self) {
        self.world.borrow_mut().stormy = false;
        let mut idle_rounds = 0;
        for _ in 0..CALM_ROUNDS {
            let commits = self.world.borrow().witness.commits;
            (0..16).for_each(|turn| self.cluster.advance(turn / 8));
            let (world, cluster) = (&mut *self.world.borrow_mut(), &mut self.cluster);
            world.finish_late_commit();
            self.workers.iter_mut().for_each(|worker| worker.step(world, cluster));
            self.people.step(world, cluster);
            cluster.deliver_all(world);
            idle_rounds = if world.witness.commits == commits { idle_rounds + 1 } else { 0 };
            match idle_rounds {
                _ if self.people.are_done(world) => return,
                2 | 12 => (0..2).for_each(|replica| cluster.poll(replica, world)),
                8 => cluster.expire_leases(world, &self.workers),
                40 => {
                    assert!(world.database.work.is_empty(), "work is stranded: {:?}", world.database.work);
                    let due = world.database.timers.values().min().expect("a run waits for nothing");
                    (world.now, idle_rounds) = (world.now.max(*due) + Duration::from_secs(1), 0);
                }
                _ => {}
            }
        }
        panic!("the runs go on for ever");
    }
}

/// What some seeds came to.
#[derive(Default)]
struct Summary {
    /// In how many seeds each fault and outcome occurred.
    seen: BTreeMap<String, u64>,
    commits: usize,
    failed: BTreeSet<u64>,
}

impl Summary {
    /// It uses every core, and gives up after a few failures.
    fn of(seeds: Range<u64>) -> Self {
        let shared = Mutex::new((seeds, Self::default()));
        let next = || {
            let (seeds, summary) = &mut *shared.lock().unwrap();
            seeds.next().filter(|_| summary.failed.len() < 5)
        };
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
                scope.spawn(|| {
                    while let Some(seed) = next() {
                        let witness = panic::catch_unwind(|| Simulation::run(seed)).ok();
                        shared.lock().unwrap().1.add(seed, witness);
                    }
                });
            }
        });
        shared.into_inner().unwrap().1
    }

    fn add(&mut self, seed: u64, witness: Option<Witness>) {
        let Some(witness) = witness else {
            eprintln!("seed {seed} fails");
            return self.failed.extend([seed]);
        };
        self.commits += witness.commits;
        witness.seen.into_iter().for_each(|outcome| *self.seen.entry(outcome).or_default() += 1);
    }
}

#[test]
fn the_promises_hold_under_every_kind_of_fault_and_every_run_ends() {
    let seeds = env::var("MUSTER_SEEDS").unwrap_or_else(|_| "0..200".to_owned());
    let (first, end) = seeds.split_once("..").expect("MUSTER_SEEDS is FIRST..END");
    let (seeds, began) = (first.parse().unwrap()..end.parse::<u64>().unwrap(), Instant::now());
    let Summary { seen, commits, failed } = Summary::of(seeds.clone());
    assert!(failed.is_empty(), "these seeds fail, and later ones may: {failed:?}");
    let count = seeds.count();
    println!("{count} seeds pass in {:.0?}, with {} runs and {commits} commits", began.elapsed(), count * RUNS);
    seen.iter().for_each(|(outcome, seeds)| println!("{seeds:>8} seeds: {outcome}"));
    let missed: Vec<_> = promises::MUST_OCCUR.iter().filter(|outcome| !seen.contains_key(**outcome)).collect();
    assert!(missed.is_empty() || count < 200, "these never happened: {missed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let histories = || (0..8).map(|seed| Simulation::run(seed).history.finalize().to_string()).collect::<Vec<_>>();
    let first = histories();
    assert_eq!(first, histories());
    assert_eq!(BTreeSet::from_iter(&first).len(), first.len());
}
