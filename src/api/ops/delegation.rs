//! Giving a task to a new agent, to a bank or to an open job, and waiting for the answer.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tonic::Status;

use super::{
    Ops, accept,
    admission::JobFields,
    banks::bank_of,
    calls::{Call, Called, Cause, deadline},
    jobs::Message,
    opening::Opening,
    waits::Wait,
};
use crate::{
    api::{
        error::{Result, invalid, parse},
        headers::Headers,
        view,
    },
    auth::{Caller, JobRef, Need, permit},
    engine::{Event, InputKind, NodeEvent, Pause, Prompt, Run, Text},
    proto::{
        gibson::{
            common::v1::ErrorCode,
            component::v1 as component,
            harness::v1::{self as harness, HarnessError, delegate_to_agent_request::Target},
            mission::v1::{AgentNodeConfig, mission_node::Config},
            types::v1::{self as types, ResultError, ResultStatus, Task, TaskConstraints},
        },
        typed,
    },
    store::Bank,
    types::{Component, ComponentKind, JobId, tally},
};

/// A task as `ComponentService` has it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct JsonTask {
    #[serde(rename = "ID", alias = "id")]
    id: String,
    #[serde(alias = "goal")]
    goal: String,
    #[serde(alias = "context")]
    context: Option<Map<String, Value>>,
    #[serde(alias = "constraints")]
    constraints: Option<JsonConstraints>,
    #[serde(alias = "metadata")]
    metadata: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct JsonConstraints {
    #[serde(alias = "max_turns")]
    max_turns: i32,
    #[serde(alias = "max_tokens")]
    max_tokens: i32,
    #[serde(alias = "allowed_tools")]
    allowed_tools: Option<Vec<String>>,
    #[serde(alias = "blocked_tools")]
    blocked_tools: Option<Vec<String>>,
}

impl From<JsonTask> for Task {
    fn from(task: JsonTask) -> Self {
        let entries = |map: Option<Map<_, _>>| map.into_iter().flatten().map(|(key, value)| (key, typed::of(value)));
        let constraints = task.constraints.map(|set| TaskConstraints {
            max_turns: set.max_turns,
            max_tokens: set.max_tokens,
            allowed_tools: set.allowed_tools.unwrap_or_default(),
            blocked_tools: set.blocked_tools.unwrap_or_default(),
            ..Default::default()
        });
        let (context, metadata) = (entries(task.context).collect(), entries(task.metadata).collect());
        Self { id: task.id, goal: task.goal, context, constraints, metadata, job: None }
    }
}

/// How a turn ended.
struct Reply {
    text: Option<Text>,
    error: Option<String>,
}

/// `task.goal` wins over `task.job.goal`.
fn take_goal(task: &mut Task) -> Result<String> {
    let goals = [Some(&mut task.goal), task.job.as_mut().map(|job| &mut job.goal)].map(|goal| goal.map(std::mem::take));
    goals.into_iter().flatten().find(|goal| !goal.trim().is_empty()).ok_or_else(|| invalid("task.goal", "is required"))
}

/// A bank's jobs are run by its agent, so that is the one that the caller must be allowed to dispatch.
fn permit_agent_of(caller: &Caller, bank: &Bank, name: &str) -> Result<()> {
    permit(caller, Need::Execute(&Component { kind: ComponentKind::Agent, name: bank.agent.clone() }))?;
    if !name.is_empty() && name != &*bank.agent {
        return Err(invalid("name", format!("bank {} runs agent {}; name that, or none", bank.name, bank.agent)));
    }
    Ok(())
}

fn codes(cause: Cause) -> (ResultStatus, ErrorCode) {
    match cause {
        Cause::Failed => (ResultStatus::Failed, ErrorCode::ChildAgentFailed),
        Cause::TimedOut => (ResultStatus::Timeout, ErrorCode::AgentTimeout),
        Cause::Unserved => (ResultStatus::Failed, ErrorCode::NotFound),
    }
}

fn failure(code: ErrorCode, message: String) -> Option<ResultError> {
    Some(ResultError { code: code.into(), message, ..Default::default() })
}

impl Ops {
    pub async fn delegate_to_agent(
        &self,
        caller: &Caller,
        request: harness::DelegateToAgentRequest,
        headers: Headers,
    ) -> Result<harness::DelegateToAgentResponse> {
        accept(caller, Need::Participant, &request)?;
        let wait = self.wait_of(caller, &request.context.unwrap_or_default().task_id, deadline(&headers, None)).await?;
        let (name, task, key) = (&request.name, request.task.unwrap_or_default(), headers.key(""));
        match request.target {
            Some(Target::BankId(bank)) => self.delegate_to_bank(caller, &wait, (name, task), bank, key).await,
            Some(Target::JobId(job)) => self.delegate_to_job(caller, &wait, (name, task), &job, key).await,
            Some(Target::Ephemeral(_)) | None => {
                let agent = Component { kind: ComponentKind::Agent, name: parse("name", name)? };
                let Called { output, finding_ids } = self.call_agent(caller, &wait, agent, task).await?;
                let (status, output, error) = match output {
                    Ok(json) => (ResultStatus::Success, Some(typed::of_text(&json)), None),
                    Err((cause, why)) => {
                        let (status, code) = codes(cause);
                        (status, None, failure(code, why))
                    }
                };
                let result = types::Result { status: status.into(), output, finding_ids, error, ..Default::default() };
                let error = result.error.clone();
                let error =
                    error.map(|ResultError { code, message, .. }| HarnessError { code, message, retryable: false });
                Ok(harness::DelegateToAgentResponse { result: Some(result), error, ..Default::default() })
            }
        }
    }

    pub async fn delegate_from_component(
        &self,
        caller: &Caller,
        request: component::DelegateToAgentRequest,
        headers: Headers,
    ) -> Result<component::DelegateToAgentResponse> {
        accept(caller, Need::Component, &request)?;
        let agent = Component { kind: ComponentKind::Agent, name: parse("agent_name", &request.agent_name)? };
        let task: JsonTask = tally::parse(&request.task_json).map_err(|error| invalid("task_json", error))?;
        let wait = self.wait_of(caller, &request.work_id, deadline(&headers, None)).await?;
        let called = self.call_agent(caller, &wait, agent, task.into()).await?;
        let mut result = json!({"Status": "success", "Output": null, "Findings": called.finding_ids, "Metadata": {}});
        match called.output {
            Ok(json) => result["Output"] = tally::parse(&json).unwrap_or(Value::String(json)),
            Err((cause, message)) => {
                let (status, code) = codes(cause);
                result["Status"] = status.as_str_name().trim_start_matches("RESULT_STATUS_").to_lowercase().into();
                let code = code.as_str_name().trim_start_matches("ERROR_CODE_");
                result["error"] = json!({"code": code, "message": message, "retryable": false});
            }
        }
        Ok(component::DelegateToAgentResponse { result_json: result.to_string().into_bytes() })
    }

    async fn call_agent(&self, caller: &Caller, wait: &Wait, agent: Component, mut task: Task) -> Result<Called> {
        permit(caller, Need::Execute(&agent))?;
        let input = take_goal(&mut task)?;
        let timeout = task.constraints.as_ref().and_then(|set| set.max_duration?.try_into().ok());
        let timeout = timeout.filter(|timeout: &std::time::Duration| !timeout.is_zero());
        let config = AgentNodeConfig { agent_name: agent.name.to_string(), task: Some(task), ..Default::default() };
        self.call(caller, Call { component: agent, config: Config::AgentConfig(config), input, timeout }, wait).await
    }

    async fn delegate_to_bank(
        &self,
        caller: &Caller,
        wait: &Wait,
        (name, mut task): (&str, Task),
        bank_id: String,
        key: Option<&str>,
    ) -> Result<harness::DelegateToAgentResponse> {
        let bank = bank_of(caller, &*self.store.catalog(&caller.tenant).await?, &bank_id)?;
        permit(caller, Need::SendToBank(&bank))?;
        permit_agent_of(caller, &bank, name)?;
        let goal = take_goal(&mut task)?;
        let mut spec = task.job.unwrap_or_default();
        spec.goal = goal;
        spec.context.extend(task.context);
        self.refuse_endless(&caller.tenant, wait, &bank, None).await?;

        let opening = Opening {
            fields: JobFields { bank: "bank_id", spec: "task.job" },
            bank: bank_id,
            member: String::new(),
            spec,
            constraints: task.constraints,
            waiters: wait.chain.clone(),
            site: wait.site(),
            trace: wait.trace(),
        };
        let (run, job) = self.open(caller, opening, key).await?;
        self.await_turn(caller, wait, &bank, (&run, job), |prompt| *prompt == Prompt::Goal).await
    }

    async fn delegate_to_job(
        &self,
        caller: &Caller,
        wait: &Wait,
        (name, mut task): (&str, Task),
        job_id: &str,
        key: Option<&str>,
    ) -> Result<harness::DelegateToAgentResponse> {
        let (job, run) = self.job_of(caller, job_id).await?;
        let catalog = self.store.recent_catalog(&caller.tenant, run.origin.revision).await?;
        let target = JobRef::of(&run, job, &catalog);
        permit(caller, Need::SendToJob(target))?;
        let bank = target.bank.ok_or_else(|| Status::failed_precondition("the job's bank has been deleted"))?;
        permit_agent_of(caller, bank, name)?;
        let mut text = take_goal(&mut task)?;
        if task.constraints.is_some_and(|set| set != TaskConstraints::default()) {
            return Err(invalid("task.constraints", "a job's constraints are fixed when it opens"));
        }
        if !task.context.is_empty() {
            text += &format!("\n\n## Context\n\n{}", typed::object(&task.context));
        }
        self.refuse_endless(&caller.tenant, wait, bank, run.job(job).map(|(.., job)| job)).await?;

        let message = Message { text, kind: InputKind::Turn, waiters: wait.chain.clone() };
        let (run, sent) = self.send(caller, job_id, message, key).await?;
        let is_sent = move |prompt: &Prompt| matches!(prompt, Prompt::Input(input) if input.id.to_string() == sent.id);
        self.await_turn(caller, wait, bank, (&run, job), is_sent).await
    }

    /// The job stays open, however the wait ends.
    async fn await_turn(
        &self,
        caller: &Caller,
        wait: &Wait,
        bank: &Bank,
        (run, id): (&Arc<Run>, JobId),
        wanted: impl Fn(&Prompt) -> bool + Send + 'static,
    ) -> Result<harness::DelegateToAgentResponse> {
        let endless = async {
            self.refuse_endless(&caller.tenant, wait, bank, run.job(id).map(|(.., job)| job)).await?;
            std::future::pending().await
        };
        let ends_turn = move |run: &Run, event: &Event, _| Some((reply(run, event, id, &wanted)?, run.clone()));
        let answer = async {
            tokio::select! {
                biased;
                reply = self.first_of(caller, run.id, ends_turn) => reply,
                refusal = endless => refusal,
            }
        };
        let late = format!("the turn of job {id} did not end before the deadline; the job stays open");
        let (reply, run) = self.until(caller, wait, late, answer).await?;

        let job = self.show_job(&run, id).await?.unwrap_or_default();
        let mut output = view::job_outline(&job);
        if let Some(text) = &reply.text {
            output["text"] = (*self.store.read_text(run.id, text).await?).into();
        }
        let status = match (&reply.text, &reply.error) {
            (None, _) => ResultStatus::Cancelled,
            (_, Some(_)) => ResultStatus::Failed,
            _ => ResultStatus::Success,
        };
        let result = types::Result {
            status: status.into(),
            output: Some(typed::of(output)),
            error: reply.error.and_then(|why| failure(ErrorCode::ChildAgentFailed, why)),
            ..Default::default()
        };
        Ok(harness::DelegateToAgentResponse {
            result: Some(result),
            error: None,
            job_id: job.id,
            member_id: job.member_id,
        })
    }
}

/// The end of the job's turn for the `wanted` prompt, or its close.
fn reply(run: &Run, event: &Event, id: JobId, wanted: impl Fn(&Prompt) -> bool) -> Option<Reply> {
    let (Event::Node(node, event), (index, _, job)) = (event, run.job(id)?) else { return None };
    match event {
        _ if run.plan.nodes[index].id != *node => None,
        // The turn goes on once the quota has reset.
        NodeEvent::TurnEnded { pause: Some(Pause::Quota { .. }), .. } => None,
        NodeEvent::TurnEnded { pause: Some(Pause::Question(question)), .. } if wanted(&job.prompt) => {
            Some(Reply { text: Some(question.clone()), error: None })
        }
        NodeEvent::TurnEnded { reply, pause: Some(Pause::Limit(cap)), .. } if wanted(&job.prompt) => {
            Some(Reply { text: Some(reply.clone()), error: Some(cap.clone()) })
        }
        NodeEvent::TurnEnded { reply, error, .. } if wanted(&job.prompt) => {
            Some(Reply { text: Some(reply.clone()), error: error.clone() })
        }
        NodeEvent::JobClosed(closing) => {
            Some(Reply { text: None, error: Some(format!("the job closed before the turn ended: {}", closing.reason)) })
        }
        _ => None,
    }
}
