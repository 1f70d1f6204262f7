//! Counts broken promises from what the clients were told, the remotes' reflogs, /proc and the disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use musterd::proto::muster::{self, RunEvent};
use tokio::time::{Instant, sleep};

use super::{
    cluster::Cluster,
    load::{self, Kind, MAX_PASSES, Record},
};
use crate::{server::tenant::output, support::Upstream};

/// Each entry says what is wrong, and where.
#[derive(Debug, Default, PartialEq)]
pub struct Audit {
    /// Acknowledged, and then missing, unfinished, with another history than its client saw, or without its push.
    pub lost_runs: Vec<String>,
    /// It ended otherwise than it would have without faults.
    pub failed_runs: Vec<String>,
    /// A client's events had a gap or a repeat.
    pub broken_streams: Vec<String>,
    pub results_accepted_twice: Vec<String>,
    pub duplicate_pushes: Vec<String>,
    pub unverified_pushes: Vec<String>,
    pub leaked_processes: Vec<String>,
    pub leaked_checkouts: Vec<PathBuf>,
}

/// What a remote has of one branch.
#[derive(Default)]
pub struct Branch {
    /// The commit of each entry in its reflog.
    pub pushes: Vec<String>,
    /// The nonces of the turns that its commit holds.
    turns: Vec<String>,
}

impl Audit {
    /// The servers and workers still run, and are idle. They have `grace` to clear up after the last run.
    pub async fn of(cluster: &mut Cluster, records: &[Record], grace: Duration) -> Self {
        let (mut audit, branches) = (Self::default(), branches(&cluster.remotes));
        let mut verified = BTreeSet::new();
        for record in records {
            let request = muster::GetRunRequest { run_id: record.id.clone() };
            match load::persist(async || cluster.client.runs().get_run(request.clone()).await).await {
                Some(run) if run.get_ref().ended_at.is_some() => {
                    audit.check_events(record, &load::follow(&cluster.client, &record.id).await);
                    verified.extend(audit.check_outcome(record, run.get_ref(), &branches));
                }
                run => audit.lost_runs.push(format!("{} is {:?}", record.id, run.map(tonic::Response::into_inner))),
            }
        }
        for (name, Branch { pushes, .. }) in &branches {
            audit.duplicate_pushes.extend(pushes.iter().skip(1).map(|commit| format!("{name} at {commit}")));
            let unverified = pushes.iter().filter(|&commit| !verified.contains(&(name.clone(), commit.clone())));
            audit.unverified_pushes.extend(unverified.map(|commit| format!("{name} at {commit}")));
        }
        let deadline = Instant::now() + grace;
        loop {
            (audit.leaked_processes, audit.leaked_checkouts) = (processes(cluster), checkouts(cluster));
            if audit.leaked_processes.is_empty() && audit.leaked_checkouts.is_empty() || Instant::now() >= deadline {
                return audit;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn counts(&self) -> [(&'static str, usize); 8] {
        [
            ("lost runs", self.lost_runs.len()),
            ("failed runs", self.failed_runs.len()),
            ("streams with a gap or a repeat", self.broken_streams.len()),
            ("results accepted twice", self.results_accepted_twice.len()),
            ("duplicate pushes", self.duplicate_pushes.len()),
            ("unverified pushes", self.unverified_pushes.len()),
            ("leaked processes", self.leaked_processes.len()),
            ("leaked checkouts", self.leaked_checkouts.len()),
        ]
    }

    fn check_events(&mut self, Record { id, kind, events }: &Record, stored: &[RunEvent]) {
        if !events.iter().map(|event| event.seq).eq(1..=stored.len() as u64) {
            self.broken_streams.push(format!("{id}: {:?}", Vec::from_iter(events.iter().map(|event| event.seq))));
        } else if events != stored {
            self.lost_runs.push(format!("{id} was shown as {events:?}, and is stored as {stored:?}"));
        }
        // A result takes up its node's lease, and a node has one lease at a time.
        let (mut leased, mut ended) = (BTreeSet::new(), BTreeSet::new());
        for RunEvent { r#type, node_id: node, seq, status, .. } in events {
            let is_sound = match r#type.as_str() {
                "work.leased" => leased.insert(node) && !ended.contains(node),
                "work.released" | "job.turn" | "job.pass" | "job.delivered" => leased.remove(node),
                "node.ended" if *kind == Kind::Graph && status == "completed" => {
                    leased.remove(node) && ended.insert(node)
                }
                "node.ended" | "run.ended" => ended.insert(node),
                _ => true,
            };
            self.results_accepted_twice.extend((!is_sound).then(|| format!("{id} at event {seq}")));
        }
    }

    /// Returns the job's branch and the commit that its verifier passed, if there is one.
    fn check_outcome(
        &mut self,
        Record { id, kind, events }: &Record,
        run: &muster::Run,
        branches: &BTreeMap<String, Branch>,
    ) -> Option<(String, String)> {
        let Kind::Job { turns } = *kind else {
            let nonce = || output(run, "a")["nonce"].take();
            if run.status != "completed" {
                self.failed_runs.push(format!("{run:?}"));
            } else if run.nodes.iter().skip(1).any(|node| output(run, &node.id)["input"]["after"] != nonce()) {
                self.results_accepted_twice.push(format!("{id} went on from another result of `a` than it kept"));
            }
            return None;
        };
        let replies =
            Vec::from_iter(events.iter().filter(|event| event.r#type == "job.turn").map(|it| it.reply.trim()));
        let passes = Vec::from_iter(events.iter().filter_map(|event| event.pass.as_ref()));
        let (status, steps) = (if turns <= MAX_PASSES { "completed" } else { "failed" }, turns.min(MAX_PASSES));
        if replies.len().max(passes.len()) > steps {
            self.results_accepted_twice.push(format!("{id} has the turns {replies:?} and the passes {passes:?}"));
        } else if (run.status.as_str(), replies.len(), passes.len()) != (status, steps, steps) {
            self.failed_runs.push(format!("{run:?}"));
        }
        let commit = passes.iter().find(|pass| pass.passed)?.report.clone();
        let name = format!("job/{}", output(run, "fix")["job_id"].as_str().unwrap());
        match branches.get(&name) {
            None if run.status == "completed" => self.lost_runs.push(format!("{id} completed, and {name} is missing")),
            Some(Branch { turns, .. }) if *turns != replies => {
                self.results_accepted_twice.push(format!("{id} accepted the turns {replies:?}, and pushed {turns:?}"));
            }
            _ => {}
        }
        Some((name, commit))
    }
}

/// By name, each branch that has been written since its remote was made.
pub fn branches(remotes: &[Upstream]) -> BTreeMap<String, Branch> {
    let mut branches = BTreeMap::<String, Branch>::new();
    for remote in remotes {
        let (names, logs) = (remote.branches(), remote.path.join("logs/refs/heads"));
        for name in names.iter().filter(|name| *name != "main" || logs.join("main").exists()) {
            let reflog = fs::read_to_string(logs.join(name)).unwrap();
            let commits = reflog.lines().map(|entry| entry.split(' ').nth(1).unwrap().to_owned());
            branches.entry(name.clone()).or_default().pushes.extend(commits);
        }
        let jobs = Vec::from_iter(names.iter().map(String::as_str).filter(|name| name.starts_with("job/")));
        if !jobs.is_empty() {
            for line in remote.git(&[&["grep", "-e", "."][..], &jobs[..], &["--", "turns"][..]].concat()).lines() {
                let (name, nonce) = line.split_once(":turns:").unwrap();
                branches.get_mut(name).unwrap().turns.push(nonce.to_owned());
            }
        }
    }
    branches
}

/// All that bear the cluster's mark, but for the servers and workers themselves.
fn processes(cluster: &mut Cluster) -> Vec<String> {
    let servers = cluster.servers.iter_mut().map(|server| &mut server.process);
    let ours = servers.chain(cluster.workers.iter_mut().map(|worker| &mut worker.process));
    let ours = Vec::from_iter(ours.map(|process| process.assert_running().to_string()));
    let leaked = |folder: &Path| {
        let read = |file: &str| fs::read_to_string(folder.join(file)).ok();
        let (limits, stat) = (read("limits")?, read("stat")?);
        let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
        let is_ours = |pid: &str| ours.iter().any(|ours| ours == pid);
        // An orphan that has ended only waits for init.
        let is_gone = fields[0] == "Z" && !is_ours(fields[1]);
        let is_leaked = limits.contains(&cluster.mark.0.to_string()) && !is_gone && !is_ours(stat.split(' ').next()?);
        is_leaked.then(|| format!("{stat}: {:?}", read("cmdline")))
    };
    entries(Path::new("/proc")).filter_map(|folder| leaked(&folder)).collect()
}

/// All that is in the workers' folders and the temporary folder, but for mirrors and each live worker's empty folder.
fn checkouts(cluster: &Cluster) -> Vec<PathBuf> {
    let mut found = Vec::from_iter(entries(Path::new(&cluster.project.env["TMPDIR"])));
    for worker in &cluster.workers {
        let own = worker.own_folder();
        found.extend(entries(&worker.folder).filter(|path| *path != own && !path.ends_with("mirrors")));
        found.extend(entries(&own));
    }
    found
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path())
}
