//! Delegating to agents, banks and jobs, and calling tools and plugins.

use std::time::Duration;

use musterd::{
    client::Client,
    proto::{
        gibson::{
            common::v1::{ErrorCode, TypedMap},
            component::v1::{self as component, CallToolRequest, PollWorkRequest, RegisterComponentRequest},
            daemon::v1::QueryPluginRequest,
            harness::v1::{self as harness, DelegateToAgentResponse, delegate_to_agent_request::Target},
            job::v1::{JobState, OpenJobRequest},
            types::v1::{ResultStatus, Task},
        },
        muster::{self, work_result::Outcome},
        typed,
    },
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Request, Status};

use super::{
    jobs::{opening, spec},
    stand_in::{failure, turn_ending_at, usual_answer},
    tenant::{Tenant, bank, connector, refused},
};
use crate::support::in_time;

type Answer = Result<DelegateToAgentResponse, Status>;

fn request(name: &str, goal: &str, target: Option<Target>) -> Request<harness::DelegateToAgentRequest> {
    let job = matches!(target, Some(Target::BankId(_))).then(|| spec("Overridden."));
    let task = Some(Task { goal: goal.into(), job, ..Default::default() });
    Request::new(harness::DelegateToAgentRequest { context: None, name: name.into(), task, target })
}

/// It is under way until the handle is dropped.
fn delegate(client: &Client, request: Request<harness::DelegateToAgentRequest>) -> AbortOnDropHandle<Answer> {
    let mut harness = client.harness();
    let answer = async move { Ok(in_time("the delegation", harness.delegate_to_agent(request)).await?.into_inner()) };
    AbortOnDropHandle::new(tokio::spawn(answer))
}

fn to_bank() -> Option<Target> {
    Some(Target::BankId("fixers".into()))
}

fn to_job(id: &str) -> Option<Target> {
    Some(Target::JobId(id.into()))
}

fn output(answer: &DelegateToAgentResponse) -> Value {
    typed::json(answer.result.as_ref().unwrap().output.as_ref().unwrap())
}

fn replying(reply: &str) -> Outcome {
    Outcome::Turn(muster::TurnResult { reply: reply.into(), ..turn_ending_at(1) })
}

/// A component written by someone else.
struct Instance(Client, String);

impl Instance {
    async fn of(tenant: &Tenant, kind: &str, name: &str) -> Self {
        let client = tenant.client_for(&format!("component/{kind}/{name}"), "", "").await;
        let request = RegisterComponentRequest { kind: kind.into(), name: name.into(), ..Default::default() };
        let id = client.components().register_component(request).await.unwrap().into_inner().instance_id;
        Self(client, id)
    }

    /// The id of its next piece of work, and a client with that work's grant.
    async fn work(&self) -> (String, Client) {
        let request = PollWorkRequest { instance_id: self.1.clone(), timeout_ms: 0 };
        let work = self.0.components().poll_work(request).await.unwrap().into_inner();
        (work.work_id, self.0.with_token(&work.context["capability_grant"]).unwrap())
    }
}

/// Makes `fixers` external, and gives each new member's base grant with the job that it has pulled.
async fn members_at_work<const N: usize>(tenant: &Tenant) -> [(Client, String); N] {
    tenant.apply(muster::BankConfig { external: true, ..bank() }, connector()).await;
    tenant.allow("can_send", "bank/fixers", "everyone").await;
    tenant.allow("can_execute", "agent/fixer", "everyone").await;
    let mut members = Vec::new();
    for _ in 0..N {
        let request = muster::AddMemberRequest { bank: "fixers".into(), ..Default::default() };
        let grant = tenant.client.tenant().add_member(request).await.unwrap().into_inner().grant.unwrap();
        let (member, job) = (tenant.client.with_token(&grant.token).unwrap(), tenant.open(opening(spec("Go."))).await);
        let pulled = member.harness().pull_job(harness::PullJobRequest::default()).await.unwrap().into_inner();
        assert_eq!(pulled.job.unwrap().id, job.id);
        members.push((member, job.id));
    }
    members.try_into().unwrap()
}

#[tokio::test]
async fn each_target_returns_the_text_of_its_own_turn() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let once = delegate(&tenant.client, request("fixer", "Say {{vars.x}}.", None));
    worker.step(usual_answer).await;
    assert_eq!(output(&once.await.unwrap().unwrap()), "Say {{vars.x}}.");

    let failing = delegate(&tenant.client, request("fixer", "Fail.", None));
    worker.step(|_| failure("it broke", false)).await;
    let failed = failing.await.unwrap().unwrap();
    assert_eq!(failed.result.unwrap().status(), ResultStatus::Failed);
    assert!(
        failed.error.is_some_and(|error| error.code() == ErrorCode::ChildAgentFailed && error.message == "it broke")
    );

    let first = delegate(&tenant.client, request("", "Begin.", to_bank()));
    let turn = worker.step(|_| replying("begun")).await;
    let first = first.await.unwrap().unwrap();
    assert_eq!((&output(&first)["text"], &first.member_id), (&json!("begun"), &turn.member_id));
    let job = tenant.job_now(&first.job_id).await;
    assert_eq!((job.state(), job.spec), (JobState::Waiting, Some(spec("Begin."))));

    let both = ["a", "b"].map(|goal| delegate(&tenant.client, request("fixer", goal, to_job(&job.id))));
    for _ in 0..2 {
        worker
            .step(|given| match &given.work {
                Some(muster::assignment::Work::Turn(turn)) => replying(&turn.message.to_uppercase()),
                other => panic!("expected a turn, got {other:?}"),
            })
            .await;
    }
    for (answer, text) in both.into_iter().zip(["A", "B"]) {
        assert_eq!(output(&answer.await.unwrap().unwrap())["text"], text);
    }
}

#[tokio::test]
async fn every_target_takes_can_execute_on_the_agent_that_would_run() {
    let tenant = Tenant::new().await;
    let (ada, job) = (tenant.client_for("user/ada", "member", "").await, tenant.open(opening(spec("Go."))).await);
    tenant.allow("can_send", "bank/fixers", "user/ada").await;
    tenant.allow("can_execute", "agent/other", "user/ada").await;
    for (name, target) in [("fixer", None), ("", to_bank()), ("other", to_bank()), ("other", to_job(&job.id))] {
        let answer = delegate(&ada, request(name, "Go.", target)).await.unwrap();
        refused(answer, Code::PermissionDenied, "can_execute on agent/fixer");
    }
}

#[tokio::test]
async fn an_ephemeral_run_is_stopped_with_its_wait_and_a_job_stays_open() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let given_up = delegate(&tenant.client, request("fixer", "Go.", None));
    let call = worker.assignment().await;
    drop(given_up);
    worker.told_to_cancel(&call).await;

    for target in [None, to_bank()] {
        let mut hurried = request("fixer", "Go.", target.clone());
        hurried.set_timeout(Duration::from_secs(2));
        let (answer, work) = (delegate(&tenant.client, hurried), worker.assignment().await);
        // On a slow machine, the client's own timer may come first.
        assert!(matches!(answer.await.unwrap().unwrap_err().code(), Code::DeadlineExceeded | Code::Cancelled));
        match target {
            None => worker.told_to_cancel(&work).await,
            Some(_) => assert!(worker.answer(&work, usual_answer(&work)).await),
        }
    }
    assert_eq!(tenant.all_jobs().await[0].state(), JobState::Waiting);
}

#[tokio::test]
async fn delegation_stops_at_a_depth_of_eight() {
    let tenant = Tenant::new().await;
    let agent = Instance::of(&tenant, "agent", "deep").await;
    let mut calls = vec![delegate(&tenant.client, request("deep", "Go.", None))];
    for _ in 0..8 {
        calls.push(delegate(&agent.work().await.1, request("deep", "Go on.", None)));
    }
    let (work_id, granted) = agent.work().await;
    refused(delegate(&granted, request("deep", "Go on.", None)).await.unwrap(), Code::ResourceExhausted, "depth of 8");

    let task_json = br#"{"Goal": "Go on."}"#.to_vec();
    let by_own_token = component::DelegateToAgentRequest { work_id, agent_name: "deep".into(), task_json };
    refused(agent.0.components().delegate_to_agent(by_own_token).await, Code::ResourceExhausted, "depth of 8");
}

#[tokio::test]
async fn a_member_cannot_wait_for_its_own_job_or_slot_even_through_an_agent() {
    let tenant = Tenant::new().await;
    let [(member, job)] = members_at_work(&tenant).await;
    let agent = Instance::of(&tenant, "agent", "helper").await;
    tenant.allow("can_execute", "agent/helper", "everyone").await;
    let _waiting = delegate(&member, request("helper", "Help.", None));
    for caller in [&member, &agent.work().await.1] {
        for (target, why) in [(to_job(&job), "is itself waiting"), (to_bank(), "every slot")] {
            refused(delegate(caller, request("", "Go.", target)).await.unwrap(), Code::FailedPrecondition, why);
        }
    }
    assert_eq!(tenant.all_jobs().await.len(), 1);

    let pinned = OpenJobRequest { member_id: tenant.job_now(&job).await.member_id, ..opening(spec("Go.")) };
    let idle = harness::ReportJobStateRequest { job_id: job, state: JobState::Waiting.into(), ..Default::default() };
    member.harness().report_job_state(idle).await.unwrap();
    refused(tenant.client.jobs().open_job(pinned).await, Code::ResourceExhausted, "full");
}

#[tokio::test]
async fn two_members_that_would_wait_for_each_other_are_not_left_to() {
    for on_jobs in [true, false] {
        let tenant = Tenant::new().await;
        let [(one, first), (other, second)] = members_at_work(&tenant).await;
        let ask = |member, job| delegate(member, request("", "Go.", if on_jobs { to_job(job) } else { to_bank() }));
        let (answer, ..) = futures_util::future::select_all([ask(&one, &second), ask(&other, &first)]).await;
        refused(answer.unwrap(), Code::FailedPrecondition, "could never end");
    }
}

#[tokio::test]
async fn a_tool_call_gives_its_output_or_its_error_and_keeps_to_the_missions_blocked_tools() {
    let tenant = Tenant::new().await;
    let (mut worker, agent) = (tenant.worker().await, Instance::of(&tenant, "agent", "triage").await);
    let node = json!({"type": "AGENT", "agent_config": {"agent_name": "triage", "task": {"goal": "Look."}}});
    tenant.start(&json!({"name": "m", "constraints": {"blocked_tools": ["verifier"]}, "nodes": {"look": node}})).await;
    let granted = agent.work().await.1;
    let call = async |client: &Client, tool: &str, input: &str, timeout_ms| {
        let request =
            CallToolRequest { tool_name: tool.into(), input_json: input.into(), timeout_ms, ..Default::default() };
        client.components().call_tool(request).await.map(tonic::Response::into_inner)
    };
    let input = r#"{"n":1,"text":"{{vars.x}}"}"#;
    let (called, _) = tokio::join!(call(&granted, "scanner", input, 0), worker.step(usual_answer));
    assert_eq!(called.unwrap().output_json, input);
    assert_eq!(call(&granted, "scanner", "", 100).await.unwrap().error.unwrap().code, "TOOL_TIMEOUT");

    refused(call(&granted, "scanner", "{", 0).await, Code::InvalidArgument, "input_json");
    refused(call(&granted, "verifier", "", 0).await, Code::PermissionDenied, "blocked_tools");
    refused(call(&agent.0, "scanner", "", 0).await, Code::PermissionDenied, "can_execute");
}

#[tokio::test]
async fn a_plugin_is_queried_and_its_failure_is_in_the_reply() {
    let tenant = Tenant::new().await;
    let plugin = Instance::of(&tenant, "plugin", "dns").await;
    let query = async |timeout_ms| {
        let params = Some(TypedMap { entries: [("host".to_owned(), typed::of("a.example".into()))].into() });
        let request = QueryPluginRequest { name: "dns".into(), method: "resolve".into(), params, timeout_ms };
        tenant.client.daemon().query_plugin(request).await.unwrap().into_inner()
    };
    let serve = async {
        let (work_id, result) = (plugin.work().await.0, br#"{"records": 2}"#.to_vec());
        plugin
            .0
            .components()
            .submit_result(component::SubmitResultRequest { work_id, result, error: None })
            .await
            .unwrap();
    };
    let (answer, ()) = tokio::join!(query(0), serve);
    assert_eq!(typed::json(&answer.result.unwrap()), json!({"records": 2}));
    assert_eq!(query(100).await.error, "timed out after 100ms");
}

#[tokio::test]
async fn a_component_gets_an_agents_result_as_json_and_a_name_that_nobody_has_fails_soon() {
    let tenant = Tenant::new().await;
    let (mut worker, caller) = (tenant.worker().await, tenant.client_for("component/agent/triage", "", "").await);
    let ask = async |agent: &str| {
        tenant.allow("can_execute", &format!("agent/{agent}"), "everyone").await;
        let task_json = br#"{"ID": "t", "Goal": "Look.", "Context": null, "Constraints": {"MaxTurns": 0}}"#.to_vec();
        let request = component::DelegateToAgentRequest { agent_name: agent.into(), task_json, ..Default::default() };
        let answer = caller.components().delegate_to_agent(request).await.unwrap().into_inner();
        serde_json::from_slice::<Value>(&answer.result_json).unwrap()
    };
    let slowly = async { in_time("the refusal", ask("fixre")).await };
    let (known, unknown) = tokio::join!(ask("fixer"), async {
        // The first call outlasts the time that the second is given, and is not mistaken for one that nobody serves.
        let (call, unknown) = (worker.assignment().await, slowly.await);
        assert!(worker.answer(&call, usual_answer(&call)).await);
        unknown
    });
    assert_eq!([&known["Status"], &known["Output"]], ["success", "Look."]);
    assert_eq!([&unknown["Status"], &unknown["error"]["code"]], ["failed", "NOT_FOUND"]);
}
