//! What tools, agents and verifiers are given to read.

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use serde::Serialize;
use serde_json::value::RawValue;
use tonic::Status;

use crate::{
    api::{error::Result, view},
    engine::{Brief, Job, Judgement},
    plan::{FillError, JobSpec, JsonTemplate, NodeIndex, Scope},
    proto::gibson::job::v1::DeliverableKind,
    store::Store,
    types::{CommitId, JobId, Name, NodeId, limits},
};

/// A brief, with the outputs that it names read from the store.
pub struct Prompt<'a> {
    store: &'a Arc<Store>,
    brief: &'a Brief,
    /// As JSON.
    outputs: BTreeMap<NodeIndex, String>,
}

/// What a verifier is asked.
#[derive(Serialize)]
struct Question<'a> {
    job_id: JobId,
    goal: String,
    pass: usize,
    inputs: Vec<&'a NodeId>,
    input_values: BTreeMap<&'a NodeId, &'a RawValue>,
    deliverables: Vec<Planned<'a>>,
    commits: BTreeMap<&'a Name, &'a CommitId>,
}

/// What will be delivered if the work passes.
#[derive(Serialize)]
struct Planned<'a> {
    kind: i32,
    r#ref: String,
    url: &'static str,
    repository: &'a Name,
    commit: &'a CommitId,
}

fn within_limit(what: &str, text: String) -> Result<String> {
    if text.len() > limits::OUTPUT_BYTES {
        let limit = limits::OUTPUT_BYTES / limits::MIB;
        return Err(Status::resource_exhausted(format!("{what} is larger than the limit of {limit} MiB")));
    }
    Ok(text)
}

impl<'a> Prompt<'a> {
    pub async fn read(store: &'a Arc<Store>, brief: &'a Brief) -> Result<Self> {
        let mut outputs = BTreeMap::new();
        for (&node, output) in &brief.outputs {
            outputs.insert(node, view::output_json(store, brief.id.run, output).await?);
        }
        Ok(Self { store, brief, outputs })
    }

    /// Parses only the outputs that a template reaches into.
    fn fill<T>(
        &self,
        nodes: Vec<NodeIndex>,
        fill: impl FnOnce(&Scope<'_>) -> std::result::Result<T, FillError>,
    ) -> Result<T> {
        let parsed = nodes.into_iter().filter_map(|node| Some((node, self.outputs.get(&node)?))).map(|(node, json)| {
            let id = &self.brief.plan.nodes[node].id;
            let unusable = |error| Status::failed_precondition(format!("the output of `{id}` cannot be used: {error}"));
            Ok((node, serde_json::from_str(json).map_err(unusable)?))
        });
        let scope = Scope { variables: &self.brief.origin.variables, outputs: &parsed.collect::<Result<_>>()? };
        fill(&scope).map_err(|error| Status::failed_precondition(error.to_string()))
    }

    pub fn tool_input(&self, input: &JsonTemplate) -> Result<String> {
        Ok(self.fill(input.nodes(), |scope| input.fill(scope))?.to_string())
    }

    fn goal(&self, spec: &JobSpec) -> Result<String> {
        self.fill(spec.goal.nodes(), |scope| spec.goal.fill(scope))
    }

    fn inputs(&self, spec: &JobSpec) -> impl Iterator<Item = (&NodeId, &str)> {
        spec.from_nodes
            .iter()
            .filter_map(|node| Some((&self.brief.plan.nodes[*node].id, self.outputs.get(node)?.as_str())))
    }

    /// The goal and the inputs until a turn has been kept, and then the last report.
    pub async fn message(&self, spec: &JobSpec, job: &Job) -> Result<String> {
        let mut message = String::new();
        if job.checkpoint.is_none() {
            message = self.goal(spec)?;
            if !spec.context.is_empty() {
                write!(message, "\n\n## Context\n\n{}", serde_json::json!(spec.context)).ok();
            }
            for (node, json) in self.inputs(spec) {
                write!(message, "\n\n## Output of node {node}\n\n{json}").ok();
            }
            message = within_limit("the job's goal with its inputs", message)?;
        }
        let Some(judgement) = job.passes.last().map(|pass| &pass.judgement) else { return Ok(message) };
        let mut parts = vec![message];
        if let Some(report) = judgement.text() {
            parts.push(self.store.read_text(self.brief.id.run, report).await?.to_string());
        }
        // A report that is empty, or that says "pass", would leave the agent wondering why it is back.
        if let (Judgement::Rejected(report), Some(acceptance)) = (judgement, &spec.acceptance) {
            if report.pass {
                parts.push(format!("The work scored {}, and needs {}.", report.score, acceptance.passing_score));
            } else if report.text.start().trim().is_empty() {
                parts.push(format!("The verifier failed the work with score {}, and gave no report.", report.score));
            }
        }
        parts.retain(|part| !part.is_empty());
        Ok(parts.join("\n\n"))
    }

    pub fn question(&self, spec: &JobSpec, job: &Job) -> Result<String> {
        let values = self.inputs(spec).map(|(node, json)| serde_json::from_str(json).map(|value| (node, value)));
        let planned = job.to_deliver(spec).map(|(repository, commit)| Planned {
            kind: DeliverableKind::PushBranch.into(),
            r#ref: job.id.branch(),
            url: "",
            repository: &repository.name,
            commit,
        });
        let question = Question {
            job_id: job.id,
            goal: self.goal(spec)?,
            pass: job.passes.len() + 1,
            inputs: self.inputs(spec).map(|(node, _)| node).collect(),
            input_values: values
                .collect::<std::result::Result<_, _>>()
                .map_err(|error| Status::data_loss(error.to_string()))?,
            deliverables: planned.collect(),
            commits: job.checkpoint.as_ref().map(|checkpoint| checkpoint.heads()).unwrap_or_default(),
        };
        Ok(serde_json::to_string(&question).expect("all keys are text"))
    }
}
