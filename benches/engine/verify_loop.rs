//! The `loop` workload: a scan, three passes of a turn and a verifier, and a delivery. Each step gives 1 KiB.

use anyhow::{Result, ensure};
use musterd::{
    client::Client,
    proto::muster::{
        ApplyConfigRequest, BankConfig, ConnectorConfig, DownloadBundleRequest, GetCheckpointRequest, GetRunRequest,
        Run,
    },
};
use serde::Deserialize;

use crate::{
    payload::{commit, payload},
    stage,
};

pub const IN_FLIGHT: u32 = 64;
pub const PASSES: u32 = 3;
pub const STEPS: u32 = 2 * PASSES + 2;
pub const MEMBERS: u32 = 8;
pub const FORGE: &str = "https://git.example";

const MISSION: &str = r#"
name: loop
nodes:
  scan:
    type: NODE_TYPE_TOOL
    tool_config: {tool_name: scanner, input: {repo: acme/api}}
  fix:
    type: NODE_TYPE_JOB
    dependencies: [scan]
    timeout: 2h
    job_config:
      bank: fixers
      job:
        goal: Fix what the scan found.
        repositories: [{connector: connector/git, project: acme/api, base_branch: main, deliverable: PUSH_BRANCH}]
        inputs: {from_nodes: [scan]}
        constraints: {max_turns: 40}
      acceptance: {verifier_component: tool/verifier, passing_score: 0.8}
      max_passes: 3
"#;

pub async fn apply(client: &Client) -> Result<()> {
    let bank = BankConfig {
        name: "fixers".into(),
        agent: "fixer".into(),
        members: MEMBERS,
        jobs_per_member: IN_FLIGHT / MEMBERS,
        ..Default::default()
    };
    let connector = ConnectorConfig { name: "git".into(), kind: "git".into(), url: FORGE.into(), ..Default::default() };
    let config = ApplyConfigRequest { banks: vec![bank], connectors: vec![connector], ..Default::default() };
    client.tenant().apply_config(config).await?;
    stage::apply(client, MISSION).await
}

#[derive(Deserialize)]
struct JobOutput<'a> {
    job_id: &'a str,
    verdict: &'a str,
    attempts: Vec<Attempt<'a>>,
    deliverables: [Deliverable<'a>; 1],
    #[serde(default)]
    delivery_log: Option<&'a str>,
}

#[derive(Deserialize)]
struct Attempt<'a> {
    passed: bool,
    report: &'a str,
    commits: Commits,
}

#[derive(Deserialize)]
struct Commits {
    api: Option<String>,
}

#[derive(Deserialize)]
struct Deliverable<'a> {
    commit: &'a str,
    url: &'a str,
}

/// Fails unless the run holds what each of its steps gave. An external member keeps its commits to itself.
pub fn check(run: &Run, external: bool) -> Result<()> {
    ensure!(run.status == "completed" && run.nodes.len() == 2, "{run:?}");
    let (scan, job): (&str, JobOutput<'_>) =
        (serde_json::from_str(&run.nodes[0].output_json)?, serde_json::from_str(&run.nodes[1].output_json)?);
    let attempts_right = job.attempts.iter().zip(1..).all(|(attempt, pass)| {
        attempt.passed == (pass == PASSES)
            && attempt.report == payload(&run.id, "verify", pass)
            && attempt.commits.api == (!external).then(|| commit(&run.id, pass))
    });
    let right = scan == payload(&run.id, "scan", 0)
        && job.verdict == "accomplished"
        && job.attempts.len() == PASSES as usize
        && attempts_right
        && job.deliverables[0].commit == commit(&run.id, PASSES)
        && if external { job.deliverables[0].url } else { job.delivery_log.unwrap_or_default() }
            .ends_with(payload(&run.id, "deliver", 0));
    ensure!(right, "a wrong result: {run:?}");
    Ok(())
}

/// Reads a run and its checkpoint back from the database.
pub async fn check_stored(client: &Client, run: &Run, external: bool) -> Result<()> {
    let stored = client.runs().get_run(GetRunRequest { run_id: run.id.clone() }).await?.into_inner();
    ensure!(stored == *run, "the stored run differs: {stored:?}");
    if external {
        return Ok(());
    }
    let job_id = serde_json::from_str::<JobOutput<'_>>(&run.nodes[1].output_json)?.job_id.to_owned();
    let mut checkpoint =
        client.runs().get_checkpoint(GetCheckpointRequest { job_id: job_id.clone() }).await?.into_inner();
    let part_id = checkpoint.repositories.pop().and_then(|repository| repository.bundle).unwrap_or_default().id;
    let bundle =
        client.runs().download_bundle(DownloadBundleRequest { job_id, part_id }).await?.into_inner().message().await?;
    ensure!(bundle.is_some_and(|chunk| chunk.data == payload(&run.id, "turn", PASSES)), "a wrong checkpoint");
    Ok(())
}
