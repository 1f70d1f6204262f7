//! A lease in the published forms, for a tool, agent or plugin written by others.

use std::collections::BTreeMap;

use prost::Message;
use serde_json::json;
use tonic::Status;

use crate::{
    api::{
        error::Result,
        link::prompt::{Prompt, judging},
    },
    engine::{Brief, Purpose},
    plan::NodeKind,
    proto::{
        self,
        gibson::{
            agent::v1 as agent, common::v1::TypedMap, component::v1::PollWorkResponse, plugin::v1::PluginInvokeRequest,
            tool::v1 as tool, types::v1::Task,
        },
        typed,
    },
    types::{Component, ComponentKind},
};

pub struct Payload<'a> {
    pub brief: &'a Brief,
    pub prompt: Prompt<'a>,
    pub component: &'a Component,
    pub grant: String,
    /// The URL at which the component reaches this server.
    pub server: String,
    /// Only an agent is told it.
    pub run_number: u64,
}

/// What a component is asked, whatever its kind.
enum Ask<'a> {
    Json { input: String, method: Option<&'a str> },
    Task(Box<Task>),
}

fn map<const N: usize>(entries: [(&str, String); N]) -> TypedMap {
    TypedMap { entries: entries.map(|(key, value)| (key.to_owned(), typed::of(value.into()))).into() }
}

impl<'a> Payload<'a> {
    pub fn work(&self) -> Result<PollWorkResponse> {
        let timeout_ms = self.brief.time_limit.map_or(0, |left| left.as_millis().max(1).try_into().unwrap_or(i64::MAX));
        let mut context = self.context();
        let (work_type, payload) = match self.ask()? {
            Ask::Json { input, method: None } => {
                ("execute_proto", proto::json::encode(&tool::ExecuteRequest { input_json: input, timeout_ms }))
            }
            Ask::Json { input, method: Some(method) } => {
                context.insert("method".to_owned(), method.to_owned());
                let request = PluginInvokeRequest {
                    plugin_name: self.component.name.to_string(),
                    method: method.to_owned(),
                    request: Some(prost_types::Any { type_url: String::new(), value: input.into() }),
                    deadline_ms: timeout_ms,
                };
                ("plugin_invoke", Ok(request.encode_to_vec()))
            }
            Ask::Task(task) => ("agent_execute", proto::json::encode(&self.agent_request(*task, timeout_ms))),
        };
        Ok(PollWorkResponse {
            work_id: self.brief.id.to_string(),
            work_type: work_type.to_owned(),
            payload: payload.map_err(|error| Status::invalid_argument(format!("the task cannot be sent: {error}")))?,
            context,
            timeout_ms,
        })
    }

    fn ask(&self) -> Result<Ask<'a>> {
        let (brief, prompt) = (self.brief, &self.prompt);
        Ok(match (&brief.plan.nodes[brief.node].kind, &brief.job) {
            (NodeKind::Tool { input, .. }, _) => Ask::Json { input: prompt.tool_input(input)?, method: None },
            (NodeKind::Plugin { method, params, .. }, _) => {
                Ask::Json { input: prompt.tool_input(params)?, method: Some(method) }
            }
            (NodeKind::Agent { goal, task, .. }, _) => {
                Ask::Task(Box::new(Task { goal: prompt.goal(goal)?, ..(**task).clone() }))
            }
            (_, Some(job)) => {
                let spec = brief.spec().ok_or_else(|| Status::internal("the job has no spec"))?;
                let question = prompt.question(spec, job, Some(&self.server))?;
                if self.component.kind != ComponentKind::Agent {
                    let method = job.verifier(spec).and_then(|verifier| verifier.method.as_deref());
                    return Ok(Ask::Json { input: question, method });
                }
                let context = [("job_id", json!(job.id)), ("pass", json!(job.passes.len() + 1))];
                Ask::Task(Box::new(Task {
                    goal: judging(&question),
                    context: context.map(|(key, value)| (key.to_owned(), typed::of(value))).into(),
                    ..Task::default()
                }))
            }
            _ => return Err(Status::internal("this kind of node has no work for a component")),
        })
    }

    fn agent_request(&self, mut task: Task, timeout_ms: i64) -> agent::ExecuteRequest {
        let (brief, run) = (self.brief, self.brief.id.run.to_string());
        if task.id.is_empty() {
            task.id = brief.id.to_string();
        }
        agent::ExecuteRequest {
            task: Some(task),
            timeout_ms,
            callback_endpoint: self.endpoint(),
            callback_token: self.grant.clone(),
            mission: Some(map([("id", run.clone()), ("name", brief.plan.name.clone())])),
            target: brief.origin.labels.get(super::mission::TARGET).map(|target| map([("id", target.clone())])),
            trace_id: trace_id(brief),
            parent_span_id: brief.trace().map(|trace| format!("{:016x}", trace.span)).unwrap_or_default(),
            mission_run_id: run,
            run_number: self.run_number.try_into().unwrap_or(i32::MAX),
            agent_run_id: brief.id.to_string(),
            job_id: brief.job.as_ref().map(|job| job.id.to_string()).unwrap_or_default(),
        }
    }

    fn endpoint(&self) -> String {
        self.server.split_once("://").map_or(&*self.server, |(_, authority)| authority).to_owned()
    }

    fn context(&self) -> BTreeMap<String, String> {
        let (brief, run) = (self.brief, self.brief.id.run);
        let node = &brief.plan.nodes[brief.node].id;
        let execution =
            json!({"mission_id": run, "mission_run_id": run, "mission_name": brief.plan.name, "node_id": node});
        let mut context = vec![
            ("mission_id", run.to_string()),
            ("trace_id", trace_id(brief)),
            ("agent", self.component.name.to_string()),
            ("capability_grant", self.grant.clone()),
            ("callback_token", self.grant.clone()),
            ("callback_endpoint", self.endpoint()),
            ("mission_execution_context_json", execution.to_string()),
        ];
        if brief.origin.purpose == Purpose::Call {
            context.push(("caller_tenant", brief.origin.tenant.to_string()));
            context.extend(brief.origin.labels.get(SOURCE_WORK).map(|work| (SOURCE_WORK, work.clone())));
        }
        context.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

/// The label of a call's run that names the work which made the call.
pub const SOURCE_WORK: &str = "source_work_id";

fn trace_id(brief: &Brief) -> String {
    brief.origin.trace.map_or(brief.id.run.0, |trace| trace.id).simple().to_string()
}
