use std::{env, fs, time::Duration};

use fastrand::Rng;
use musterd::{proto::muster::RunEvent, types::RunId};
use rustix::process::Signal;
use tokio::time::Instant;

use super::{
    audit::{self, Audit},
    cluster::Cluster,
    faults::{self, LEASE, Storm},
    load::{self, Kind, Load, Record},
    postgres::Postgres,
};
use crate::support::{Finished, Process};

/// Longer than a worker takes to look again for the folders of the dead.
const GRACE: Duration = Duration::from_secs(40);

fn setting(name: &str, default: usize) -> usize {
    let name = format!("MUSTER_CHAOS_{name}");
    env::var(&name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn nothing_is_lost_repeated_or_left_behind_through_kills_freezes_and_crashes_of_the_database() {
    let (seed, runs, faults) = (setting("SEED", 0), setting("RUNS", 20), setting("FAULTS", 8));
    let pause = Duration::from_secs(setting("PAUSE_S", 2) as u64);
    // Every push lists its remote's branches, so they are kept few.
    let (mut rng, remotes) = (Rng::with_seed(seed as u64), runs / 1_000 + 1);
    let mut postgres = Postgres::start().await;
    let mut cluster = Cluster::start(&postgres, LEASE, remotes).await;
    let (address, token) = (cluster.address.clone(), cluster.servers[0].token.clone());
    let (load, began) = (Load::new(rng.fork(), setting("JOB_PERCENT", 50), remotes), Instant::now());
    let (records, tally) = tokio::join!(
        load.drive(setting("CLIENTS", 4), &address, &token),
        faults::strike(&mut cluster, &mut postgres, &load, rng, Storm { runs, faults, pause })
    );

    let jobs = records.iter().filter(|record| record.kind != Kind::Graph).count();
    let pushes: usize = audit::branches(&cluster.remotes).values().map(|branch| branch.pushes.len()).sum();
    println!("seed {seed}: {} runs in {} s, {jobs} jobs, {pushes} pushes", records.len(), began.elapsed().as_secs());
    println!("{} faults, which cost {} leases: {tally:?}", tally.values().sum::<usize>(), load.lost_leases.get());
    let audit = Audit::of(&mut cluster, &records, GRACE).await;
    audit.counts().iter().for_each(|(what, count)| println!("{count} {what}"));
    assert_eq!(audit, Audit::default());

    each_counter_counts_what_is_planted(&mut cluster, records).await;
}

async fn each_counter_counts_what_is_planted(cluster: &mut Cluster, mut records: Vec<Record>) {
    let mut job = async |goal: &str| {
        let id = load::start(&cluster.client, &load::job(goal, 1, 0)).await;
        records.push(Record { events: load::follow(&cluster.client, &id).await, id, kind: Kind::Job { turns: 1 } });
    };
    job("turns 2 free").await;
    job("turns 1 free").await;
    let events = &mut records.last_mut().unwrap().events;
    let delivery = events.iter().position(|event| event.r#type == "job.delivered").unwrap();
    events.insert(delivery, events[delivery].clone());
    records.push(Record { id: RunId::generate().to_string(), kind: Kind::Graph, events: Vec::new() });

    let remote = &cluster.remotes[0];
    let branch = remote.branches().remove(0);
    let unchecked = remote.git(&["commit-tree", "-p", &branch, "-m", "Unchecked", &format!("{branch}^{{tree}}")]);
    remote.git(&["push", ".", &format!("{unchecked}:refs/heads/{branch}")]);
    let _stray = Process::start(cluster.mark.on(cluster.project.program("sleep")).arg("3600"));

    fs::create_dir(cluster.workers[0].own_folder().join("stray")).unwrap();

    let audit = Audit::of(cluster, &records, Duration::ZERO).await;
    assert!(audit.counts().iter().all(|(_, count)| *count > 0), "{audit:#?}");
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn a_rolling_restart_under_load_fails_no_run_and_watchers_see_each_event_once() {
    let postgres = Postgres::start().await;
    // Far longer than the test may take, so no work can move by expiry.
    let mut cluster = Cluster::start(&postgres, Duration::from_hours(1), 1).await;
    let (address, token) = (cluster.address.clone(), cluster.servers[0].token.clone());
    let (load, turns) = (Load::new(Rng::with_seed(0), 50, 1), cluster.servers.len() + cluster.workers.len());

    // It takes a turn after each restart, so its watchers have something to miss.
    let id = load::start(&cluster.client, &load::job(&format!("turns {turns} gated"), turns, 0)).await;
    let opened = cluster.servers[0].event(&id, |event| event.r#type == "job.opened").await;
    let job = opened.message.strip_prefix("opened job ").unwrap();
    let commands = [&["watch", id.as_str()][..], &["job", "events", job, "--json"][..]];
    let mut watchers = commands.map(|args| cluster.spawn(args));
    watchers[0].says("opened job").await;
    let roll = async {
        for turn in 0..turns {
            if let Some(server) = cluster.servers.get_mut(turn) {
                server.process.stop(Signal::TERM).await;
                server.restart().await;
            } else {
                let worker = &mut cluster.workers[turn - 2];
                worker.process.stop(Signal::TERM).await;
                worker.restart().await;
            }
            cluster.project.open_gate(&format!("turn-{}", turn + 1));
            watchers[0].says(&format!("pass {} of", turn + 1)).await;
        }
        load.is_over.set(true);
    };
    let (records, ()) = tokio::join!(load.drive(4, &address, &token), roll);

    let events = load::follow(&cluster.client, &id).await;
    let [watch, job_events] = watchers;
    let (watch, job_events) = (watch.finish().await.exits(0), job_events.finish().await.ok());
    let [watch_again, job_events_again] = commands.map(|args| cluster.spawn(args));
    assert_eq!(event_lines(&watch, &events), event_lines(&watch_again.finish().await.exits(0), &events));
    assert_eq!(event_lines(&watch, &events).iter().filter(|line| line.contains(": pass ")).count(), turns);
    assert_eq!(job_events, job_events_again.finish().await.ok());

    // The audit knows only the clients' jobs.
    cluster.remotes[0].git(&["branch", "--delete", "--force", &format!("job/{job}")]);
    assert_eq!(Audit::of(&mut cluster, &records, GRACE).await, Audit::default());
    assert!(records.len() >= turns && load.lost_leases.get() == 0);
}

/// The lines of `watch` that begin with a time. It mentions a wait only if that was long, so those are left out.
fn event_lines(watch: &Finished, events: &[RunEvent]) -> Vec<String> {
    let is_wait =
        |line: &str| events.iter().any(|event| event.r#type == "work.queued" && line.ends_with(&event.message));
    let is_event = |line: &str| line.split(' ').next().is_some_and(|time| humantime::parse_rfc3339(time).is_ok());
    watch.stderr.lines().filter(|line| is_event(line) && !is_wait(line)).map(str::to_owned).collect()
}
