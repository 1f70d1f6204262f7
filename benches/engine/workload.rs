//! The `loop` workload: a scan, three passes of a turn and a verifier, and a delivery. Each step gives 1 KiB.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use anyhow::{Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use musterd::{
    client::Client,
    plan,
    proto::muster::{
        ApplyConfigRequest, ApplyMissionRequest, BankConfig, ConnectorConfig, DownloadBundleRequest,
        GetCheckpointRequest, GetRunRequest, Run, StartRunRequest, start_run_request::Mission,
    },
    types::RunId,
};
use serde::Deserialize;

pub const IN_FLIGHT: u32 = 64;
pub const PASSES: u32 = 3;
pub const STEPS: u32 = 2 * PASSES + 2;
const PAYLOAD_BYTES: usize = 1024;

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

/// Pseudo-random text, the same in every process, so that compression cannot erase the payloads.
static NOISE: LazyLock<String> = LazyLock::new(|| {
    let mut bytes = vec![0; 3 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut bytes);
    BASE64_STANDARD.encode(bytes)
});

fn hash(key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

pub fn payload(run: &str, step: &str, pass: u32) -> &'static str {
    let start = hash((run, step, pass)) as usize % (NOISE.len() - PAYLOAD_BYTES);
    &NOISE[start..start + PAYLOAD_BYTES]
}

/// Pass 0 is the base.
pub fn commit(run: &str, pass: u32) -> String {
    format!("{:040x}", hash((run, pass)))
}

pub async fn apply(client: &Client) -> Result<()> {
    let bank = BankConfig {
        name: "fixers".into(),
        agent: "fixer".into(),
        members: 8,
        jobs_per_member: IN_FLIGHT / 8,
        ..Default::default()
    };
    let connector = ConnectorConfig {
        name: "git".into(),
        kind: "git".into(),
        url: "https://git.example".into(),
        ..Default::default()
    };
    let config = ApplyConfigRequest { banks: vec![bank], connectors: vec![connector], ..Default::default() };
    client.tenant().apply_config(config).await?;
    let definition = plan::load(MISSION).map_err(|problems| anyhow!("{problems:?}"))?.definition;
    client.tenant().apply_mission(ApplyMissionRequest { definition: Some(definition) }).await?;
    Ok(())
}

pub async fn run(client: &Client) -> Result<Run> {
    let (run_id, mission) = (RunId::generate().to_string(), Some(Mission::Name("loop".into())));
    Ok(client
        .runs()
        .start_run(StartRunRequest { run_id, mission, wait: true, ..Default::default() })
        .await?
        .into_inner())
}

#[derive(Deserialize)]
struct JobOutput<'a> {
    job_id: &'a str,
    verdict: &'a str,
    attempts: Vec<Attempt<'a>>,
    deliverables: [Deliverable<'a>; 1],
    delivery_log: &'a str,
}

#[derive(Deserialize)]
struct Attempt<'a> {
    passed: bool,
    report: &'a str,
    commits: Commits,
}

#[derive(Deserialize)]
struct Commits {
    api: String,
}

#[derive(Deserialize)]
struct Deliverable<'a> {
    commit: &'a str,
}

/// Fails unless the run holds what each of its steps gave.
pub fn check(run: &Run) -> Result<()> {
    ensure!(run.status == "completed" && run.nodes.len() == 2, "{run:?}");
    let (scan, job): (&str, JobOutput<'_>) =
        (serde_json::from_str(&run.nodes[0].output_json)?, serde_json::from_str(&run.nodes[1].output_json)?);
    let attempts_right = job.attempts.iter().zip(1..).all(|(attempt, pass)| {
        attempt.passed == (pass == PASSES)
            && attempt.report == payload(&run.id, "verify", pass)
            && attempt.commits.api == commit(&run.id, pass)
    });
    let right = scan == payload(&run.id, "scan", 0)
        && job.verdict == "accomplished"
        && job.attempts.len() == PASSES as usize
        && attempts_right
        && job.deliverables[0].commit == commit(&run.id, PASSES)
        && job.delivery_log == payload(&run.id, "deliver", 0);
    ensure!(right, "a wrong result: {run:?}");
    Ok(())
}

/// Reads a run and its checkpoint back from the database.
pub async fn check_stored(client: &Client, run: &Run) -> Result<()> {
    let stored = client.runs().get_run(GetRunRequest { run_id: run.id.clone() }).await?.into_inner();
    ensure!(stored == *run, "the stored run differs: {stored:?}");
    let job_id = serde_json::from_str::<JobOutput<'_>>(&run.nodes[1].output_json)?.job_id.to_owned();
    let mut checkpoint =
        client.runs().get_checkpoint(GetCheckpointRequest { job_id: job_id.clone() }).await?.into_inner();
    let part_id = checkpoint.repositories.pop().and_then(|repository| repository.bundle).unwrap_or_default().id;
    let bundle =
        client.runs().download_bundle(DownloadBundleRequest { job_id, part_id }).await?.into_inner().message().await?;
    ensure!(bundle.is_some_and(|chunk| chunk.data == payload(&run.id, "turn", PASSES)), "a wrong checkpoint");
    Ok(())
}
