//! The commands, as typed.

mod admin;
mod jobs;
mod mistakes;
pub mod operations;
mod runs;
mod saved_files;
mod servers;
mod steering;
mod terminal;
mod usage;

use crate::support::{Project, Upstream};

const CONFIG: &str = r#"
[connectors.forge]
kind = "git"
url = "upstream"

[tools.scanner]
command = ["./scan.sh"]
read = ["gates"]

[tools.verify-fix]
check = ["sh", "tests/check.sh"]
protect = ["tests/**"]

[agents.fixer]
driver = "command"
command = ["./agent.sh"]
read = ["gates"]

[banks.fixers]
agent = "fixer"
members = 1

[secrets]
ci-token = { env = "CI_TOKEN" }
"#;

const MISSION: &str = r#"
name: scan-fix-verify
version: "1.0.0"
target_ref: example.com
nodes:
  scan:
    id: scan
    type: NODE_TYPE_TOOL
    tool_config: {tool_name: scanner, input: {repo: acme/api}}
  fix:
    id: fix
    type: NODE_TYPE_JOB
    dependencies: [scan]
    timeout: 2h
    job_config:
      bank: fixers
      job:
        goal: Fix what the scan found.
        repositories:
          - {connector: connector/forge, project: acme/api, base_branch: main, deliverable: PUSH_BRANCH}
        credential_names: [ci-token]
        inputs: {from_nodes: [scan]}
        constraints: {max_turns: 40, max_budget_usd: 20}
      acceptance: {verifier_component: tool/verify-fix, passing_score: 0.8}
      max_passes: 3
entry_points: [scan]
exit_points: [fix]
"#;

/// One call of the scanner.
const SCAN: &str = r#"
name: scan
version: "1.0.0"
nodes:
  scan:
    id: scan
    type: NODE_TYPE_TOOL
    tool_config: {tool_name: scanner, input: {word: "{{vars.word}}"}}
"#;

/// A project whose job passes on its second turn, which waits for the gate `second-turn`.
async fn scan_fix_verify() -> (Project, Upstream) {
    let mut project = Project::new().await;
    project.env.insert("CI_TOKEN", "a-token-for-the-tests".into());
    project.write("muster.toml", CONFIG);
    project.write("mission.yaml", MISSION);
    project.write("scan.yaml", SCAN);
    project.script("scan.sh", r#"echo '{"findings": [{"title": "the answer is wrong"}]}'"#);
    project.script(
        "agent.sh",
        r#"case $(cat) in
             *"expected 42"*) gate second-turn; echo 42 > answer ;;
             *"the answer is wrong"*) echo 41 > answer ;;
           esac
           echo "finished turn $MUSTER_TURN""#,
    );
    let check = "grep -qx 42 answer || { echo expected 42; exit 1; }";
    let upstream = project.upstream("acme/api", &[("answer", "0\n"), ("tests/check.sh", check)]);
    (project, upstream)
}

#[track_caller]
fn assert_pushed_after_two_passes(run: &serde_json::Value, upstream: &Upstream) {
    let job = &run["nodes"]["fix"]["output"];
    assert_eq!(
        (&run["status"], &job["verdict"], &job["passes"]),
        (&"completed".into(), &"accomplished".into(), &2.into())
    );
    let branch = format!("job/{}", job["job_id"].as_str().unwrap());
    assert_eq!(upstream.branches(), [&branch, "main"]);
    assert_eq!(job["deliverables"][0]["commit"], upstream.git(&["rev-parse", &branch]));
    assert_eq!(upstream.git(&["show", &format!("{branch}:answer")]), "42");
}
