//! What tools, agents and verifiers are given to read.

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};
use tonic::Status;

use crate::{
    api::{error::Result, view},
    engine::{self, Brief, Job, Judgement, Pause, Step, Task},
    plan::{self, FillError, JobSpec, JsonTemplate, NodeIndex, NodeKind, Scope, Template},
    store::Store,
    types::{CommitId, JobId, Name, limits, tally::Tally},
};

/// A brief, with the outputs that it names read from the store.
pub struct Prompt<'a> {
    store: &'a Arc<Store>,
    brief: &'a Brief,
    /// As JSON.
    outputs: BTreeMap<NodeIndex, String>,
    /// Takes the place of a goal or a JSON input, and is no template.
    verbatim: Option<Arc<str>>,
    /// The World nodes that a job is given, as JSON by id.
    world: Vec<(&'a str, String)>,
}

/// What a verifier is asked.
#[derive(Serialize)]
struct Question<'a> {
    job_id: JobId,
    goal: String,
    pass: usize,
    inputs: Vec<&'a str>,
    input_values: BTreeMap<&'a str, &'a RawValue>,
    deliverables: Vec<Planned<'a>>,
    commits: BTreeMap<&'a Name, &'a CommitId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bundle_url: Option<BTreeMap<&'a Name, String>>,
}

/// What will be delivered if the work passes, or what an external member has pushed already.
#[derive(Serialize)]
struct Planned<'a> {
    kind: i32,
    r#ref: String,
    url: &'a str,
    repository: &'a str,
    commit: &'a str,
}

pub fn within_limit(what: &str, text: String) -> Result<String> {
    if text.len() > limits::OUTPUT_BYTES {
        let limit = limits::OUTPUT_BYTES / limits::MIB;
        return Err(Status::resource_exhausted(format!("{what} is larger than the limit of {limit} MiB")));
    }
    Ok(text)
}

fn opens(job: &Job) -> bool {
    job.is_fresh() || job.prompt == engine::Prompt::Goal
}

fn with_context(goal: String, context: Value) -> String {
    if context == json!({}) { goal } else { format!("{goal}\n\n## Context\n\n{context}") }
}

/// The goal of an agent that verifies. Its last line is the question: JSON has line breaks only between its tokens.
pub fn judging(question: &str) -> String {
    let answer = r#"{"pass": true or false, "score": 0 to 1, "report": "what must change"}"#;
    let question = question.replace(['\n', '\r'], " ");
    format!("Judge whether this job's work meets its goal. Answer with only {answer}.\n\n{question}")
}

impl<'a> Prompt<'a> {
    pub async fn read(store: &'a Arc<Store>, brief: &'a Brief) -> Result<Self> {
        if brief.outputs.values().map(view::output_bytes).sum::<u64>() > limits::RUN_OUTPUTS_BYTES {
            let limit = limits::RUN_OUTPUTS_BYTES >> 20;
            return Err(Status::resource_exhausted(format!(
                "the outputs that it reads exceed the limit of {limit} MiB"
            )));
        }
        let mut world = Vec::new();
        if let (NodeKind::Job(spec), Step::Turn | Step::Verify) = (&brief.plan.nodes[brief.node].kind, brief.step) {
            for id in &spec.world_nodes {
                let json = view::world_json(store, &brief.origin.tenant, id).await?;
                world.push((
                    id.as_str(),
                    json.ok_or_else(|| Status::not_found(format!("the World has no node `{id}`")))?,
                ));
            }
        }
        let mut outputs = BTreeMap::new();
        for (&node, output) in &brief.outputs {
            outputs.insert(node, view::output_json(store, brief.id.run, output).await?);
        }
        let verbatim = match brief.task.as_deref() {
            Some(Task::Job(task)) => Some(store.read_text(brief.id.run, &task.goal).await?),
            Some(Task::Merge(task)) => Some(format!("Land the finished subtickets on {}.", task.target()).into()),
            _ => brief.origin.input.clone(),
        };
        Ok(Self { store, brief, outputs, verbatim, world })
    }

    /// Parses only the outputs that a template reaches into.
    fn fill<T>(
        &self,
        nodes: Vec<NodeIndex>,
        fill: impl FnOnce(&Scope<'_>) -> std::result::Result<T, FillError>,
    ) -> Result<T> {
        let mut tally = Tally::default();
        let parsed = nodes.into_iter().filter_map(|node| Some((node, self.outputs.get(&node)?))).map(|(node, json)| {
            let id = &self.brief.plan.nodes[node].id;
            let unusable = |error| Status::failed_precondition(format!("the output of `{id}` cannot be used: {error}"));
            Ok((node, tally.parse(crate::types::json::exact(json).as_bytes()).map_err(unusable)?))
        });
        let outputs = parsed.collect::<Result<_>>()?;
        let scope = Scope::new(&self.brief.origin.variables, &outputs);
        fill(&scope).map_err(|error| Status::failed_precondition(error.to_string()))
    }

    pub fn tool_input(&self, input: &JsonTemplate) -> Result<String> {
        match &self.verbatim {
            Some(verbatim) => Ok(verbatim.to_string()),
            None => Ok(self.fill(input.nodes(), |scope| input.fill(scope))?.to_string()),
        }
    }

    /// For a Loop's node: the output of each node with an edge to it, as an id and JSON.
    pub fn upstream(&self) -> impl Iterator<Item = (&str, &str)> {
        self.outputs.iter().map(|(node, json)| (&*self.brief.plan.nodes[*node].id, json.as_str()))
    }

    /// A job's or an agent node's.
    pub fn goal(&self, goal: &Template) -> Result<String> {
        match &self.verbatim {
            Some(verbatim) => Ok(verbatim.to_string()),
            None => self.fill(goal.nodes(), |scope| goal.fill(scope)),
        }
    }

    /// What a command agent reads when it runs as a node.
    pub fn task(&self, goal: &Template, context: &Map<String, Value>) -> Result<String> {
        within_limit("the agent's goal with its context", with_context(self.goal(goal)?, json!(context)))
    }

    /// Each as a heading, an id and JSON.
    fn inputs(&self, spec: &JobSpec) -> impl Iterator<Item = (&'static str, &str, &str)> {
        let outputs = spec.from_nodes.iter().filter_map(|node| {
            Some(("Output of node", &*self.brief.plan.nodes[*node].id, self.outputs.get(node)?.as_str()))
        });
        outputs.chain(self.world.iter().map(|(id, json)| ("World node", *id, json.as_str())))
    }

    /// A job's first message: its goal, context and inputs.
    pub fn opening(&self, spec: &JobSpec) -> Result<String> {
        let mut message = with_context(self.goal(&spec.goal)?, json!(spec.context));
        for (heading, id, json) in self.inputs(spec) {
            write!(message, "\n\n## {heading} {id}\n\n{json}").ok();
        }
        within_limit("the job's goal with its inputs", message)
    }

    /// The opening for a turn whose message lacks it, in case the agent has lost its conversation.
    pub fn reminder(&self, spec: &JobSpec, job: &Job) -> Result<String> {
        if opens(job) { Ok(String::new()) } else { self.opening(spec) }
    }

    /// What the turn is given: the opening until a turn has been kept, and then a report or someone's input.
    pub async fn message(&self, spec: &JobSpec, job: &Job) -> Result<String> {
        let mut parts = Vec::new();
        if opens(job) {
            parts.push(self.opening(spec)?);
        }
        let judgement = job.passes.last().map(|pass| &pass.judgement).filter(|_| job.prompt == engine::Prompt::Report);
        let said = match &job.prompt {
            engine::Prompt::Input(input) => Some(&input.text),
            engine::Prompt::Rework(feedback) => Some(feedback),
            _ => judgement.and_then(Judgement::text),
        };
        if let Some(said) = said {
            parts.push(self.store.read_text(self.brief.id.run, said).await?.to_string());
        }
        if matches!(job.prompt, engine::Prompt::Rework(_)) {
            parts.push(view::merge_first(
                "The steps before yours have changed since you built on them.",
                &job.outpaced_by,
            ));
        }
        // A report that is empty, or that says "pass", would leave the agent wondering why it is back.
        if let (Some(Judgement::Rejected(report)), Some(acceptance)) = (judgement, &spec.acceptance) {
            if report.pass {
                parts.push(format!("The work scored {}, and needs {}.", report.score, acceptance.passing_score));
            } else if report.text.start().trim().is_empty() {
                parts.push(format!("The verifier failed the work with score {}, and gave no report.", report.score));
            }
        }
        // Last, since a message's first line may become a commit's subject.
        if matches!(job.pause, Some(Pause::Quota { .. })) {
            parts.push("A usage limit interrupted you at this, and has now been lifted. Go on.".to_owned());
        }
        parts.retain(|part| !part.is_empty());
        Ok(parts.join("\n\n"))
    }

    /// `server` is the URL from which a verifier written by others gets the commits.
    pub fn question(&self, spec: &JobSpec, job: &Job, server: Option<&str>) -> Result<String> {
        let bundled = job.checkpoint.iter().flat_map(|checkpoint| &checkpoint.repositories);
        let bundled = bundled.filter(|(_, commits)| commits.bundle.is_some()).map(|(name, _)| name);
        let values = self.inputs(spec).map(|(_, node, json)| serde_json::from_str(json).map(|value| (node, value)));
        let planned = job.to_deliver(spec).map(|(repository, commit)| Planned {
            kind: view::deliverable_kind(repository.deliverable == plan::DeliverableKind::MergeRequest).into(),
            r#ref: job.id.branch(),
            url: "",
            repository: &repository.name,
            commit: commit.as_str(),
        });
        let reported = job.reported.iter().map(|(reported, _)| Planned {
            kind: view::deliverable_kind(reported.merge_request).into(),
            r#ref: reported.reference.clone(),
            url: &reported.url,
            repository: &reported.repository,
            commit: &reported.commit,
        });
        let question = Question {
            job_id: job.id,
            goal: self.goal(&spec.goal)?,
            pass: job.passes.len() + 1,
            inputs: self.inputs(spec).map(|(_, id, _)| id).collect(),
            input_values: values
                .collect::<std::result::Result<_, _>>()
                .map_err(|error| Status::data_loss(error.to_string()))?,
            deliverables: planned.chain(reported).collect(),
            commits: job.checkpoint.as_ref().map(|checkpoint| checkpoint.heads()).unwrap_or_default(),
            bundle_url: server
                .map(|server| bundled.map(|name| (name, format!("{server}/bundles/{}/{name}", job.id))).collect()),
        };
        Ok(serde_json::to_string(&question).expect("all keys are text"))
    }
}
