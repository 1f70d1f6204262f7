//! Two replicas behind one address, three workers with a data folder each, and the remotes that they push to.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use musterd::client::Client;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::process::Command;

use super::postgres::Postgres;
use crate::support::{
    Process, Project, Server, Upstream,
    proxy::{self, Cut},
};

const TENANT: &str = r#"
[connectors.git]
kind = "git"
url = "upstream"

[banks.fixers]
agent = "fixer"
members = 12
"#;

const WORKER: &str = r#"
[worker]
allow = ["upstream"]
slots = 8

[tools.scanner]
command = ["./tool.sh"]

[tools.verifier]
command = ["./verifier.sh"]

[agents.fixer]
driver = "command"
command = ["./agent.sh"]
read = ["gates"]
"#;

/// Each execution draws a nonce, which tells it from any other try at the same work, and leaves a daemon behind.
const EXECUTION: &str = r#"
nonce=$(od -An -N8 -tx8 /dev/urandom); nonce=${nonce# }
setsid sleep 3600 </dev/null >/dev/null 2>&1 &
sleep 0.1"#;

const TOOL: &str = r#"printf '{"nonce": "%s", "input": %s}' "$nonce" "$(cat)""#;

/// The goal says after how many turns the verifier is to be content, and whether each turn waits for a gate.
const AGENT: &str = r#"
[ -e goal ] || grep -om1 'turns [0-9]* [a-z]*' > goal
read -r _ _ manner < goal
[ "$manner" != gated ] || gate "turn-$MUSTER_TURN"
echo "$nonce" >> turns; echo "$nonce""#;

/// Its report is the commit that it saw.
const VERIFIER: &str = r#"
read -r _ wanted _ < goal; read -r commit < .git/HEAD
pass=false; [ "$(wc -l < turns)" != "$wanted" ] || pass=true
printf '{"pass": %s, "score": 1, "report": "%s"}' "$pass" "$commit""#;

pub struct Cluster {
    pub servers: Vec<Server>,
    pub workers: Vec<Worker>,
    pub remotes: Vec<Upstream>,
    pub address: String,
    /// The operator, at that address.
    pub client: Client,
    /// What is to become of the next commit.
    pub cut: Arc<Mutex<Option<Cut>>>,
    pub mark: Mark,
    pub project: Project,
}

pub struct Worker {
    pub process: Process,
    /// Where it keeps its mirrors and checkouts.
    pub folder: PathBuf,
    command: Command,
}

/// Tells the cluster's processes from all others. It is their limit on file locks, which Linux ignores, and which
/// descendants keep through a new session, namespace or environment.
#[derive(Clone, Copy)]
pub struct Mark(pub u64);

impl Mark {
    pub fn on(self, mut command: Command) -> Command {
        let limit = Rlimit { current: Some(self.0), maximum: Some(self.0) };
        // SAFETY: one system call, with no allocation.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Locks, limit)?)) };
        command
    }
}

impl Cluster {
    pub async fn start(postgres: &Postgres, lease: Duration, remotes: usize) -> Self {
        let mut project = Project::new().await;
        project.env.insert("MUSTER_DATABASE_URL", postgres.url.as_str().into());
        project.env.insert("MUSTER_LEASE", format!("{}s", lease.as_secs()).into());
        project.env.insert("MUSTER_DRAIN", "500ms".into());
        let cut = Arc::new(Mutex::new(None::<Cut>));
        let armed = cut.clone();
        proxy::cut_commits(&mut project, move || armed.lock().unwrap().take()).await;
        project.write("muster.toml", TENANT);
        project.write("worker.toml", WORKER);
        project.script("tool.sh", &format!("{EXECUTION}\n{TOOL}"));
        project.script("agent.sh", &format!("{EXECUTION}\n{AGENT}"));
        project.script("verifier.sh", VERIFIER);
        let remotes: Vec<_> = (0..remotes).map(|number| project.upstream(&format!("acme/{number}"), &[])).collect();
        for remote in &remotes {
            remote.git(&["config", "core.logAllRefUpdates", "true"]);
            remote.git(&["config", "receive.autogc", "false"]);
        }

        let mark = Mark(getrandom::u64().unwrap() >> 8);
        let mut servers = Vec::new();
        for _ in 0..2 {
            servers.push(Server::start(mark.on(project.command(&["serve", "--no-worker"])), project.data_dir()).await);
        }
        let address = proxy::balance(servers.iter().map(|server| server.address.clone()).collect()).await;
        let token = project.muster(&["token", "worker", "test"]).await.ok();
        let mut workers = Vec::new();
        for number in 0..3 {
            let data_dir = project.path(format!("../worker-{number}"));
            let mut command = mark.on(project.command(&["worker", "--config", "worker.toml", "--server", &address]));
            command.env("MUSTER_TOKEN", &token).env("MUSTER_DATA_DIR", &data_dir);
            workers.push(Worker { process: Process::start(&mut command), folder: data_dir.join("work"), command });
        }
        for worker in &mut workers {
            worker.process.says("worker ready").await;
        }
        let client = Client::connect(&address, &servers[0].token).unwrap();
        Self { servers, workers, remotes, address, client, cut, mark, project }
    }

    /// A command of the operator, which knows only the one address.
    pub fn spawn(&self, args: &[&str]) -> Process {
        let mut command = self.project.command(args);
        Process::start(command.env("MUSTER_SERVER", &self.address).env("MUSTER_TOKEN", &self.servers[0].token))
    }
}

impl Worker {
    /// Starts it again, after it has ended.
    pub async fn restart(&mut self) {
        self.process = Process::start(&mut self.command);
        self.process.says("worker ready").await;
    }

    /// Each start makes a folder, named by a new id that sorts last.
    pub fn own_folder(&self) -> PathBuf {
        let names = fs::read_dir(&self.folder).unwrap().flatten().map(|entry| entry.file_name());
        self.folder.join(names.filter(|name| name != "mirrors").max().unwrap())
    }
}
