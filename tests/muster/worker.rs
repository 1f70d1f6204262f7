//! Tools, turns, verification and delivery, through the CLI with real git and the real sandbox.

mod agents;
mod connectors;
mod forge;
mod lifetime;
mod protocol;
mod tools;
mod turns;
mod verification;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};

use crate::support::{Project, Upstream, in_time};

const SECRET: &str = "correct-horse-battery";

const TENANT: &str = r#"
[connectors.forge]
kind = "git"
url = "upstream"

[banks.fixers]
agent = "fixer"
members = 1

[secrets]
ci-token = { env = "CI_TOKEN" }
"#;

const PROGRAMS: &str = r#"
[tools.check]
check = ["./check.sh"]
read = ["gates"]
protect = ["tests/**"]

[agents.fixer]
driver = "command"
command = ["./agent.sh"]
read = ["gates"]
"#;

/// A job on `acme/api` whose check passes once `answer` holds 42.
struct Job {
    project: Project,
    upstream: Upstream,
    mission: Value,
}

impl Job {
    async fn new(agent: &str) -> Self {
        let mut project = Project::new().await;
        project.env.insert("CI_TOKEN", SECRET.into());
        project.write("muster.toml", format!("{TENANT}{PROGRAMS}"));
        project.script("agent.sh", agent);
        project.script("check.sh", "grep -qx 42 answer || { echo expected 42; exit 1; }");
        let files = [("answer", "0\n"), ("tests/spec", "strict\n"), (".gitignore", "cache\n")];
        let upstream = project.upstream("acme/api", &files);
        let config = json!({
            "bank": "fixers",
            "job": {"goal": "Find the answer", "repositories": [repository("acme/api")], "credential_names": ["ci-token"]},
            "acceptance": {"verifier_component": "tool/check", "passing_score": 0.8},
            "max_passes": 2,
        });
        let node = json!({"id": "fix", "type": "NODE_TYPE_JOB", "timeout": "1h", "job_config": config});
        Self { project, upstream, mission: json!({"name": "fix", "version": "1.0.0", "nodes": {"fix": node}}) }
    }

    fn config(&mut self) -> &mut Value {
        &mut self.mission["nodes"]["fix"]["job_config"]
    }

    /// Replaces text in `muster.toml`.
    fn configure(&self, old: &str, new: &str) {
        let config = fs::read_to_string(self.project.path("muster.toml")).unwrap();
        assert!(config.contains(old), "{config}");
        self.project.write("muster.toml", config.replacen(old, new, 1));
    }

    /// Leaves the server without a worker, for `muster worker --config worker.toml` to be it.
    fn separate_the_worker(&mut self) {
        self.configure(PROGRAMS, "");
        self.project.write("worker.toml", format!("[worker]\nallow = [\"upstream\"]\n{PROGRAMS}"));
    }

    /// The job node, once the run has ended.
    async fn run(&self) -> Value {
        self.project.write("mission.json", self.mission.to_string());
        self.project.muster(&["run", "mission.json", "--json"]).await.json()["nodes"]["fix"].take()
    }

    /// Starts it on the running server, and returns the run's id.
    async fn start(&self) -> String {
        self.project.write("mission.json", self.mission.to_string());
        self.project.muster(&["run", "mission.json", "--detach"]).await.ok()
    }

    async fn finish(&self, run: &str) -> Value {
        self.project.muster(&["watch", run, "--json"]).await.json()["nodes"]["fix"].take()
    }

    /// Checks that the node completed after `passes` with its accepted commit pushed, and returns the branch.
    #[track_caller]
    fn assert_delivered(&self, node: &Value, passes: usize) -> String {
        let output = &node["output"];
        assert_eq!((&node["status"], &output["passes"]), (&json!("completed"), &json!(passes)), "{node:#}");
        let branch = format!("job/{}", output["job_id"].as_str().unwrap());
        assert_eq!(output["attempts"][passes - 1]["commits"]["api"], self.upstream.git(&["rev-parse", &branch]));
        branch
    }

    #[track_caller]
    fn assert_failed(&self, node: &Value, words: &str) {
        assert_eq!(node["status"], "failed", "{node:#}");
        assert_says(node, words);
        assert_eq!(self.upstream.branches(), ["main"]);
    }

    fn show(&self, branch: &str, file: &str) -> String {
        self.upstream.git(&["show", &format!("{branch}:{file}")])
    }

    /// Every file of this name in the workers' folders.
    fn files_named(&self, name: &str) -> Vec<PathBuf> {
        fn walk(folder: &Path, name: &str, found: &mut Vec<PathBuf>) {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if entry.file_name() == name {
                    found.push(entry.path());
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    walk(&entry.path(), name, found);
                }
            }
        }
        let mut found = Vec::new();
        walk(&self.project.data_dir().join("work"), name, &mut found);
        found
    }

    /// Waits for a tool or an agent to `touch` this file.
    async fn touched(&self, name: &str) {
        until(name, || !self.files_named(name).is_empty()).await;
    }
}

fn repository(project: &str) -> Value {
    json!({"connector": "connector/forge", "project": project, "base_branch": "main", "deliverable": "PUSH_BRANCH"})
}

#[track_caller]
fn assert_says(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "`{words}` is not in {value:#}");
}

/// For what sends no event: a file, or a process.
async fn until(what: &str, holds: impl Fn() -> bool) {
    in_time(what, async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// Whether `word` is in the arguments of any process.
fn in_arguments(word: &str) -> bool {
    let mut arguments =
        fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| fs::read(entry.path().join("cmdline")));
    arguments.any(|arguments| String::from_utf8_lossy(&arguments).contains(word))
}
