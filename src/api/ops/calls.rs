//! One call of a tool, a plugin or an agent, as a run of one node that lasts only while its caller waits.

use std::{sync::Arc, time::Duration};

use serde::de::IgnoredAny;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::{Ops, accept, admission::unblocked, jobs::too_long, opening::mission_of_one, waits::Wait};
use crate::{
    api::{
        error::{Result, invalid, parse, violations},
        headers::Headers,
        view,
    },
    auth::{Caller, Need, permit},
    engine::{self, Command, Origin, Purpose, Queue},
    plan::NodeKind,
    proto::{
        gibson::{
            component::v1::{CallToolRequest, CallToolResponse, ComponentError},
            daemon::v1::{QueryPluginRequest, QueryPluginResponse},
            mission::v1::{MissionNode, NodeType, PluginNodeConfig, ToolNodeConfig, mission_node::Config},
        },
        typed,
    },
    types::{Component, ComponentKind, Name, Role, RunId, Tenant, limits},
};

/// For a caller who sets no deadline.
const LONGEST_WAIT: Duration = Duration::from_hours(1);
/// How long before the caller's deadline a wait is given up, so that the answer can still say why.
const MARGIN: Duration = Duration::from_millis(50);
/// How long a call waits for its component to be started, since a name that nobody has is most often a mistake.
const START_UP: Duration = Duration::from_secs(5);

pub(super) struct Call {
    pub component: Component,
    pub config: Config,
    /// A goal, or JSON.
    pub input: String,
    /// The call's own. Passing it is a failure of the call, and not of the request.
    pub timeout: Option<Duration>,
}

/// How a call ended.
pub(super) struct Called {
    /// Its output as JSON, or why there is none.
    pub output: std::result::Result<String, (Cause, String)>,
    pub finding_ids: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Failed,
    TimedOut,
    /// Nothing that is running has its name.
    Unserved,
}

/// Stops a run that nobody waits for any more, also when the request is dropped.
struct StopOnDrop<'a> {
    ops: &'a Ops,
    caller: &'a Caller,
    run: Option<RunId>,
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        let Some(run) = self.run else { return };
        let (store, tenant) = (self.ops.store.clone(), self.caller.tenant.clone());
        let stop = Command::Stop { by: self.caller.principal.clone() };
        self.ops.tasks.spawn(async move { store.command(&tenant, run, stop).await.ok() });
    }
}

/// When a caller who has just asked stops waiting.
pub(super) fn deadline(headers: &Headers, timeout: Option<Duration>) -> Instant {
    let longest = timeout.map_or(LONGEST_WAIT, |timeout| timeout + LONGEST_WAIT);
    Instant::now() + headers.timeout.map_or(longest, |left| left.saturating_sub(MARGIN))
}

fn timeout_ms(milliseconds: i64) -> Result<Option<Duration>> {
    let timeout = u64::try_from(milliseconds).map_err(|_| invalid("timeout_ms", "must be at least 0"))?;
    Ok((timeout > 0).then(|| Duration::from_millis(timeout).min(Duration::from_hours(24 * 365))))
}

/// What waits for a tool may have forbidden it.
fn permit_tool(wait: &Wait, tool: &Name) -> Result<()> {
    let lists = |names: &[String]| names.iter().any(|name| name.strip_prefix("tool/").unwrap_or(name) == &**tool);
    for (run, node) in wait.callers() {
        unblocked(&run.plan, ComponentKind::Tool, tool).map_err(|why| Status::permission_denied(why.message()))?;
        if let Some(NodeKind::Agent { task, .. }) = node.map(|node| &run.plan.nodes[node].kind)
            && let Some(set) = &task.constraints
            && (lists(&set.blocked_tools) || !set.allowed_tools.is_empty() && !lists(&set.allowed_tools))
        {
            return Err(Status::permission_denied(format!("the task's constraints do not allow tool `{tool}`")));
        }
    }
    Ok(())
}

impl Ops {
    pub async fn call_tool(
        &self,
        caller: &Caller,
        request: CallToolRequest,
        headers: Headers,
    ) -> Result<CallToolResponse> {
        accept(caller, Need::Component, &request)?;
        let component = Component { kind: ComponentKind::Tool, name: parse("tool_name", &request.tool_name)? };
        let input = Some(request.input_json).filter(|json| !json.is_empty()).unwrap_or_else(|| "{}".to_owned());
        serde_json::from_str::<IgnoredAny>(&input).map_err(|error| invalid("input_json", error))?;
        let config = Config::ToolConfig(ToolNodeConfig { tool_name: request.tool_name, ..Default::default() });
        let timeout = timeout_ms(request.timeout_ms)?;
        let wait = self.wait_of(caller, &request.work_id, deadline(&headers, timeout)).await?;
        permit_tool(&wait, &component.name)?;

        let called = self.call(caller, Call { component, config, input, timeout }, &wait).await?;
        Ok(match called.output {
            Ok(output_json) => CallToolResponse { output_json, error: None },
            Err((cause, message)) => {
                let code = match cause {
                    Cause::Failed => "TOOL_EXEC_FAILED",
                    Cause::TimedOut => "TOOL_TIMEOUT",
                    Cause::Unserved => "TOOL_NOT_FOUND",
                };
                let error =
                    Some(ComponentError { code: code.to_owned(), message, retryable: cause == Cause::TimedOut });
                CallToolResponse { output_json: String::new(), error }
            }
        })
    }

    pub async fn query_plugin(
        &self,
        caller: &Caller,
        request: QueryPluginRequest,
        headers: Headers,
    ) -> Result<QueryPluginResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let began = Instant::now();
        let component = Component { kind: ComponentKind::Plugin, name: parse("name", &request.name)? };
        let input = typed::object(&request.params.unwrap_or_default().entries).to_string();
        let config = PluginNodeConfig { plugin_name: request.name, method: request.method, ..Default::default() };
        let timeout = timeout_ms(request.timeout_ms)?;
        let wait = self.wait_of(caller, "", deadline(&headers, timeout)).await?;

        let call = Call { component, config: Config::PluginConfig(config), input, timeout };
        let (result, error) = match self.call(caller, call, &wait).await?.output {
            Ok(json) => (Some(typed::of_text(&json)), String::new()),
            Err((_, error)) => (None, error),
        };
        Ok(QueryPluginResponse { result, error, duration_ms: began.elapsed().as_millis() as i64 })
    }

    pub(super) async fn call(&self, caller: &Caller, call: Call, wait: &Wait) -> Result<Called> {
        permit(caller, Need::Execute(&call.component))?;
        if call.input.len() > limits::OUTPUT_BYTES {
            return Err(Status::resource_exhausted(format!("the input {}", too_long())));
        }
        let node_type = match call.component.kind {
            ComponentKind::Tool => NodeType::Tool,
            ComponentKind::Agent => NodeType::Agent,
            ComponentKind::Plugin => NodeType::Plugin,
        };
        // The run has a limit of its own, in case this server is lost before it can stop it.
        let patience = Duration::from_mins(wait.deadline.duration_since(Instant::now()).as_secs() / 60 + 2);
        let timeout = call.timeout.unwrap_or(patience).try_into().ok();
        let node = MissionNode { r#type: node_type.into(), config: Some(call.config), timeout, ..Default::default() };
        let (definition, compiled) = self.compile(mission_of_one("call", node)).await?;
        let plan = Arc::new(compiled.map_err(|mut flaws| {
            for flaw in &mut flaws {
                flaw.field = flaw.field.split_once("_config.").map_or("", |(_, field)| field).to_owned();
            }
            violations(Code::InvalidArgument, &flaws)
        })?);
        let catalog = self.store.catalog(&caller.tenant).await?;
        let origin = self.admit(caller, &catalog, (String::new(), &plan), Default::default()).await?;
        let origin = Origin {
            plan: self.store.save_plan(&definition, plan.clone()).await?,
            purpose: Purpose::Call,
            labels: caller
                .work()
                .map(|work| (view::payload::SOURCE_WORK.to_owned(), work.to_string()))
                .into_iter()
                .collect(),
            input: Some(call.input.into()),
            waiters: wait.chain.clone(),
            site: wait.site(),
            trace: wait.trace().or(origin.trace),
            ..origin
        };

        let id = RunId::generate();
        let mut subscription = self.store.subscribe(id);
        let mut stop = StopOnDrop { ops: self, caller, run: Some(id) };
        self.store.start_run(id, origin, plan).await?;
        let late = format!("{} did not answer before the deadline, and is stopped", call.component);
        let end = async {
            tokio::select! {
                biased;
                ended = subscription.ended() => Ok(ended?),
                unserved = self.unserved(&caller.tenant, &call.component) => unserved.map(|()| None),
            }
        };
        let Some(run) = self.until(caller, wait, late, end).await? else {
            let why = format!("no worker or registered component has {}", call.component);
            return Ok(Called { output: Err((Cause::Unserved, why)), finding_ids: Vec::new() });
        };
        stop.run = None;

        let node = &run.nodes[0];
        let took = node.started_at.zip(node.ended_at).map(|(started, ended)| ended.since(started));
        let timed_out = run.plan.nodes[0].timeout.is_some_and(|limit| took >= Some(limit));
        let output = match run.output(0).filter(|_| node.status == engine::Status::Completed) {
            Some(output) => Ok(view::output_json(&self.store, id, &output).await?),
            None => Err((
                if timed_out { Cause::TimedOut } else { Cause::Failed },
                node.error.clone().unwrap_or_else(|| format!("{} gave no output", call.component)),
            )),
        };
        Ok(Called { output, finding_ids: node.findings.iter().map(|found| found.id.clone()).collect() })
    }

    /// Returns only if nobody has the component, even after some time to start.
    async fn unserved(&self, tenant: &Tenant, component: &Component) -> Result<()> {
        let queue = Queue::Component(component.clone());
        tokio::time::sleep(START_UP).await;
        if self.store.live_workers(tenant).await?.iter().any(|worker| worker.queues.contains(&queue)) {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    /// `answer`, unless the caller's deadline or an interruption comes first.
    pub(super) async fn until<T>(
        &self,
        caller: &Caller,
        wait: &Wait,
        late: String,
        answer: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            answer = answer => answer,
            interruption = self.interruption(caller) => Err(interruption),
            () = tokio::time::sleep_until(wait.deadline) => Err(Status::deadline_exceeded(late)),
        }
    }
}
