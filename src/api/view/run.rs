//! A run and its nodes' outputs.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{finding, loops, summary::summary};
use crate::{
    api::error::Result,
    engine::{Job, Output, Purpose, Run, Spent, Status, Text, Verdict},
    plan::{NodeIndex, NodeKind},
    proto::muster,
    store::{RunSummary, Store},
    types::{CommitId, JobId, Money, Name, RunId, Score, Tenant, Timestamp, limits},
};

pub async fn run(store: &Arc<Store>, run: &Run) -> Result<muster::Run> {
    let mut nodes = Vec::with_capacity(run.nodes.len());
    let mut budget = limits::RUN_OUTPUTS_BYTES;
    for index in 0..run.nodes.len() {
        let left = budget.checked_sub(run.output(index).as_ref().map_or(0, output_bytes));
        budget = left.unwrap_or(budget);
        nodes.push(node(store, run, index, left.is_some()).await?);
    }
    Ok(muster::Run {
        id: run.id.to_string(),
        name: run.plan.name.clone(),
        status: run.shown_status().to_string(),
        error: run.error.clone(),
        cost_usd: run.spent.cost.usd(),
        tokens: run.spent.tokens,
        started_by: run.origin.by.to_string(),
        created_at: Some(run.created_at.into()),
        ended_at: run.ended_at.map(Into::into),
        nodes,
        seq: run.seq,
        ticket_id: run.origin.ticket.as_ref().map(|ticket| ticket.id.to_string()),
        goal: super::goal(store, run).await?,
    })
}

pub async fn node(store: &Arc<Store>, run: &Run, index: NodeIndex, with_output: bool) -> Result<muster::Node> {
    let (node, state) = (&run.plan.nodes[index], &run.nodes[index]);
    let mut spent = state.spent;
    run.sub_nodes(index).iter().for_each(|&sub_node| spent += run.nodes[sub_node].spent);
    let has_run_an_agent = matches!(node.kind, NodeKind::Agent { .. }) && state.status == Status::Completed;
    Ok(muster::Node {
        cost_usd: spent.cost.usd(),
        tokens: spent.tokens,
        unmetered: state
            .job
            .as_ref()
            .map_or(has_run_an_agent && spent.tokens == 0, |job| job.turns > 0 && !job.metered),
        id: node.id.to_string(),
        kind: node.type_name().to_owned(),
        status: state.status.to_string(),
        summary: summary(run, index),
        error: state.error.clone(),
        output_json: match run.output(index) {
            Some(output) if with_output => output_json(store, run.id, &output).await?,
            Some(_) => {
                r#"{"omitted":"the run's outputs exceed 256 MiB; RunService/GetNode gives this one"}"#.to_owned()
            }
            None => String::new(),
        },
        started_at: state.started_at.map(Into::into),
        ended_at: state.ended_at.map(Into::into),
        // A script's is not its worker's own, and only its summary names it.
        sandbox: match node.type_name() {
            "script" => {
                summary(run, index).strip_prefix("[sandbox=").and_then(|rest| Some(rest.split_once(']')?.0.into()))
            }
            _ => state.sandbox.map(|sandbox| sandbox.to_string()),
        },
    })
}

/// About how much [`output_json`] would read.
pub fn output_bytes(output: &Output) -> u64 {
    match output {
        Output::Json(json) => json.size(),
        Output::Job(job) => job.passes.iter().filter_map(|pass| pass.judgement.text()).map(Text::size).sum(),
        Output::Child(child) => child.job.handoff.as_ref().map_or(0, Text::size),
        Output::Gate(gate) => gate.review.as_ref().map_or(0, |review| review.text.size()),
    }
}

/// A node of the World: a finding, a ticket, a published report, or by a closed job's id its reports and deliverables.
pub async fn world_json(store: &Arc<Store>, tenant: &Tenant, id: &str) -> Result<Option<String>> {
    if let Some(found) = store.findings(tenant, &[id]).await?.pop() {
        return Ok(Some(finding::json(&found).to_string()));
    }
    let job = closed_job_json(store, tenant, id).await?;
    let Some(mut on_board) = super::board::world_json(store, tenant, id).await? else { return Ok(job) };
    // A subticket's ticket has the id of its job.
    if let Some(job) = job {
        on_board["job"] = serde_json::from_str(&job).unwrap_or_default();
    }
    Ok(Some(on_board.to_string()))
}

async fn closed_job_json(store: &Arc<Store>, tenant: &Tenant, id: &str) -> Result<Option<String>> {
    let Ok(id) = id.parse() else { return Ok(None) };
    let Some(run) = store.run_of_job(tenant, id).await? else { return Ok(None) };
    let run = store.read_run(run).await?.filter(|run| run.origin.purpose == Purpose::Mission);
    let Some((run, (_, _, job))) = run.as_ref().and_then(|run| Some((run.id, run.job(id)?))) else { return Ok(None) };
    let output = job.closing.as_ref().map(|_| Output::Job(Arc::new(job.clone())));
    let Some(output) = output else { return Ok(None) };
    output_json(store, run, &output).await.map(Some)
}

pub fn listed_run(row: RunSummary) -> muster::Run {
    muster::Run {
        id: row.id.to_string(),
        name: row.name,
        status: row.status,
        error: row.error,
        cost_usd: Money::from_micros(row.cost.unsigned_abs()).usd(),
        tokens: row.tokens.unsigned_abs(),
        started_by: row.started_by,
        created_at: Some(Timestamp(row.created_at).into()),
        ended_at: row.ended_at.map(|at| Timestamp(at).into()),
        nodes: Vec::new(),
        seq: 0,
        ticket_id: None,
        goal: None,
    }
}

pub async fn output_json(store: &Arc<Store>, run: RunId, output: &Output) -> Result<String> {
    match output {
        Output::Json(json) => Ok(store.read_text(run, json).await?.to_string()),
        Output::Job(job) => Ok(serde_json::to_string(&job_output(store, run, job).await?).expect("all keys are text")),
        Output::Child(child) => Ok(loops::child(store, run, child).await?.to_string()),
        Output::Gate(gate) => Ok(loops::gate(store, run, gate).await?.to_string()),
    }
}

#[derive(Serialize)]
struct JobOutput<'a> {
    job_id: JobId,
    verdict: Option<Verdict>,
    score: Option<Score>,
    passes: usize,
    turns: u32,
    report: Option<Arc<str>>,
    cost_usd: f64,
    tokens: u64,
    metered: bool,

    console_url: Option<String>,
    attempts: Vec<Attempt<'a>>,
    deliverables: Vec<Deliverable<'a>>,
    delivery_log: Option<Arc<str>>,
}

#[derive(Serialize)]
struct Attempt<'a> {
    pass: usize,
    passed: bool,
    score: Option<Score>,
    report: Option<Arc<str>>,
    error: Option<&'a str>,
    commits: BTreeMap<&'a Name, &'a CommitId>,
    /// Of its turns and its verification.
    cost_usd: f64,
    tokens: u64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Deliverable<'a> {
    Code { kind: &'static str, repository: &'a str, r#ref: String, commit: &'a str, url: &'a str },
    Finding { kind: &'static str, r#ref: &'a str, status: String },
}

async fn job_output<'a>(store: &Arc<Store>, run: RunId, job: &'a Job) -> Result<JobOutput<'a>> {
    let mut attempts = Vec::with_capacity(job.passes.len());
    let mut before = Spent::default();
    for (pass, number) in job.passes.iter().zip(1..) {
        let spent = pass.spent - std::mem::replace(&mut before, pass.spent);
        attempts.push(Attempt {
            pass: number,
            passed: pass.judgement.is_accepted(),
            score: pass.judgement.score(),
            report: read(store, run, pass.judgement.text()).await?,
            error: pass.judgement.error(),
            cost_usd: spent.cost.usd(),
            tokens: spent.tokens,
            commits: pass.checkpoint.as_ref().map(|checkpoint| checkpoint.heads()).unwrap_or_default(),
        });
    }
    let kind = |merge_request| if merge_request { "merge_request" } else { "push_branch" };
    let pushed = job.deliverables.iter().map(|pushed| Deliverable::Code {
        kind: kind(pushed.merge_request),
        repository: &pushed.repository,
        r#ref: job.id.branch(),
        commit: pushed.commit.as_str(),
        url: &pushed.url,
    });
    let reported = job.reported.iter().map(|(reported, _)| Deliverable::Code {
        kind: kind(reported.merge_request),
        repository: &reported.repository,
        r#ref: reported.reference.clone(),
        commit: &reported.commit,
        url: &reported.url,
    });
    let changes = job.finding_changes.iter().filter(|_| job.completed).map(|(id, status)| Deliverable::Finding {
        kind: "finding_status",
        r#ref: id,
        status: finding::status_word(*status),
    });
    let deliverables = pushed.chain(reported).chain(changes).filter(|_| job.is_accomplished());
    Ok(JobOutput {
        job_id: job.id,
        verdict: job.closing.as_ref().map(|closing| closing.verdict),
        score: job.closing.as_ref().and_then(|closing| closing.score),
        passes: attempts.len(),
        turns: job.turns,
        report: attempts.last().and_then(|attempt| attempt.report.clone()),
        cost_usd: job.spent.cost.usd(),
        tokens: job.spent.tokens,
        metered: job.metered,
        console_url: job.server.as_ref().map(|server| format!("{server}/jobs/{}", job.id)),
        attempts,
        deliverables: deliverables.collect(),
        delivery_log: read(store, run, job.delivery_log.as_ref()).await?,
    })
}

async fn read(store: &Arc<Store>, run: RunId, text: Option<&Text>) -> Result<Option<Arc<str>>> {
    let Some(text) = text else { return Ok(None) };
    Ok(Some(store.read_text(run, text).await?))
}
