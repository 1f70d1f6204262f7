//! What an agent asks for through its worker: people's answers, credentials, and other agents' work.

use musterd::proto::{
    gibson::job::v1::{JobState, StreamJobEventsRequest},
    muster::{self, act_request::Act, assignment::Work, turn_result::Pause, work_result::Outcome},
};
use serde_json::json;
use tokio_stream::StreamExt;
use tonic::Code;

use super::{
    metered::{bank_on, capped, charge, paused},
    permissions::{grant, set_secret},
    stand_in::usual_answer,
    tenant::{Tenant, job_mission, node, output, refused, start_request, tool_mission},
};
use crate::support::{Collector, Project, http, in_time};

fn delegation(key: &str, agent: &str, bank: &str) -> Act {
    let (key, agent, bank) = (key.into(), agent.into(), bank.into());
    Act::Delegate(muster::Delegation { key, agent, bank, goal: "Help.".into(), ..Default::default() })
}

#[tokio::test]
async fn a_question_parks_the_job_until_someone_answers_it() {
    let (tenant, mut worker) = Tenant::metered().await;
    let id = tenant.start(&job_mission(&[("/job_config/max_passes", json!(1))])).await;
    let turn = worker.assignment().await;
    worker.act(&turn, Act::Session("talk-1".into())).await.unwrap().unwrap();
    worker.answer(&turn, paused(Pause::Question("Which database?".into()))).await;

    let job = tenant.job_id(&id).await;
    let (command, shown) = (format!("muster job send {job} ANSWER"), tenant.shown(&["job", "show", &job]).await);
    assert_eq!([&shown["state"], &shown["question"]], ["waiting", "Which database?"]);
    assert!(shown["summary"].as_str().unwrap().contains(&command), "{shown}");
    assert!(node(&tenant.run(&id).await, "fix").summary.contains(&command));
    tenant.project.muster(&["job", "send", &job, "SQLite"]).await.ok();
    let answered = worker.turn().await;
    assert_eq!((&*answered.message, &*answered.session), ("SQLite", "talk-1"));
    worker.verify(json!({"pass": true, "score": 1})).await;
    worker.deliver().await;

    assert_eq!(tenant.ended(&id).await.status, "completed");
    let events = tenant.client.jobs().stream_job_events(StreamJobEventsRequest { job_id: job, since_seq: 0 }).await;
    let mut events = events.unwrap().into_inner().map(|next| next.unwrap().event.unwrap());
    assert!(events.any(|event| event.state() == JobState::Waiting && event.message == "Which database?").await);
}

#[tokio::test]
async fn a_tool_call_waits_for_a_person_who_may_send_to_the_job() {
    let (tenant, mut worker) = Tenant::metered().await;
    let id = tenant.start(&job_mission(&[])).await;
    let (turn, job) = (worker.assignment().await, tenant.job_id(&id).await);
    let ask = |key: &str| {
        let input_json = json!({"command": format!("rm {key}")}).to_string();
        Act::Permission(muster::PermissionRequest { key: key.into(), tool: "Bash".into(), input_json })
    };
    grant(&tenant.client, "can_read bank/fixers user/ada").await;
    for (key, verb) in [("one", "allow"), ("two", "deny")] {
        let waiting = worker.act(&turn, ask(key));
        let event = tenant.server.event(&id, |event| event.message.contains(&format!("rm {key}"))).await;
        let request_id = tenant.job_now(&job).await.permission_request_id;
        assert!(event.summary.contains(&format!("muster job allow|deny {job} {request_id}")), "{event:?}");

        let answer = muster::AnswerPermissionRequest {
            job_id: job.clone(),
            request_id: request_id.clone(),
            allow: true,
            ..Default::default()
        };
        for (subject, role, words) in [("user/ada", "writer", "can_send"), ("service/bot", "admin", "as a user")] {
            let client = tenant.client_for(subject, role, "").await;
            refused(client.supervision().answer_permission(answer.clone()).await, Code::PermissionDenied, words);
        }
        tenant.project.muster(&["job", verb, &job, "0000000000"]).await.exits(1).said("no request `0000000000`");
        tenant.project.muster(&["job", verb, &job, &request_id, "--message", "as I say"]).await.ok();
        for asked in [waiting, worker.act(&turn, ask(key))] {
            let answer = in_time("the answer", asked).await.unwrap().unwrap();
            assert_eq!((answer.allowed, &*answer.text), (verb == "allow", "as I say"));
        }
    }

    let orphan = worker.act(&turn, ask("three"));
    tenant.server.event(&id, |event| event.message.contains("rm three")).await;
    tenant.project.muster(&["stop", &id]).await.ok();
    refused(in_time("the refusal", orphan).await.unwrap(), Code::FailedPrecondition, "does not hold the lease");
}

#[tokio::test]
async fn an_agent_fetches_only_its_jobs_credentials_and_each_read_is_on_record() {
    let (tenant, mut worker) = Tenant::metered().await;
    set_secret(&tenant, "listed", "open sesame").await;
    set_secret(&tenant, "other", "abracadabra").await;
    let id = tenant.start(&job_mission(&[("/job_config/job/credential_names", json!(["listed"]))])).await;
    let turn = worker.assignment().await;
    assert_eq!(worker.act(&turn, Act::Credential("listed".into())).await.unwrap().unwrap().text, "open sesame");
    for name in ["other", "model-key", "unknown"] {
        refused(
            worker.act(&turn, Act::Credential(name.into())).await.unwrap(),
            Code::PermissionDenied,
            "credential_names",
        );
    }
    let audit = muster::ListAuditRequest { action: "read_secret".into(), ..Default::default() };
    let latest = tenant.client.access().list_audit(audit).await.unwrap().into_inner().records.remove(0);
    assert_eq!((&*latest.object, latest.detail), ("secret/listed", format!("for job {}", tenant.job_id(&id).await)));

    worker.answer(&turn, usual_answer(&turn)).await;
    let check = worker.assignment().await;
    refused(
        worker.act(&check, Act::Credential("listed".into())).await.unwrap(),
        Code::FailedPrecondition,
        "only a job's turn",
    );
}

#[tokio::test]
async fn a_findings_status_takes_effect_once_the_job_is_accomplished() {
    let (tenant, mut worker) = Tenant::metered().await;
    tenant.start(&tool_mission()).await;
    worker.step(|_| Outcome::OutputJson(json!({"findings": [{"id": "leak"}]}).to_string())).await;
    let id = tenant.start(&job_mission(&[])).await;
    let turn = worker.assignment().await;
    let change = |id: &str, status: &str| {
        worker.act(&turn, Act::Finding(muster::FindingChange { id: id.into(), status: status.into() }))
    };
    refused(change("leek", "fixed").await.unwrap(), Code::NotFound, "no finding `leek`");
    refused(change("leak", "gone").await.unwrap(), Code::InvalidArgument, "open, confirmed, closed, false_positive");
    change("leak", "fixed").await.unwrap().unwrap();
    worker.answer(&turn, usual_answer(&turn)).await;
    worker.verify(json!({"pass": true, "score": 1})).await;
    worker.deliver().await;
    let delivered = output(&tenant.ended(&id).await, "fix")["deliverables"][1].clone();
    assert_eq!(delivered, json!({"kind": "finding_status", "ref": "leak", "status": "closed"}));
}

#[tokio::test]
async fn a_delegation_shares_the_budget_of_all_that_waits_for_it() {
    let bank = muster::BankConfig { jobs_per_member: 2, ..bank_on("sonnet") };
    let (tenant, mut worker) = Tenant::new().await.with_models(bank, "claude-code").await;
    let id = tenant.start(&capped(json!({"max_budget_usd": 4}))).await;
    let turn = worker.assignment().await;
    worker.meter(&turn, &[charge(1, 1.0)], None).await.unwrap();
    let outer = worker.act(&turn, delegation("a", "", "fixers"));
    let middle = worker.assignment().await;
    let inner = worker.act(&middle, delegation("b", "helper", ""));
    let call = worker.assignment().await;

    // A call in flight counts at its most, until it is settled.
    worker.meter(&call, &[], Some(charge(100, 2.5))).await.unwrap();
    assert_eq!(tenant.run(&id).await.cost_usd, 3.5);
    worker.meter(&call, &[charge(100, 1.0)], None).await.unwrap();
    let (made, refusal) = worker.spend_all(&call, charge(0, 1.0)).await;
    assert_eq!((made, &*refusal), (2, "the budget ran out (max_budget_usd is 4), for the work that delegated this"));
    assert!(worker.meter(&turn, &[], Some(charge(2, 0.1))).await.unwrap().contains("max_budget_usd is 4"));

    worker.answer(&call, usual_answer(&call)).await;
    assert_eq!(in_time("the reply", inner).await.unwrap().unwrap().text, "Help.");
    let Some(Work::Turn(delegated)) = &middle.work else { panic!("{middle:?}") };
    worker.answer(&middle, paused(Pause::Question("With what?".into()))).await;
    let reply = in_time("the reply", outer).await.unwrap().unwrap();
    assert_eq!((&*reply.text, &reply.job_id), ("With what?", &delegated.job_id));
    let repeated = worker.act(&turn, delegation("a", "", "fixers")).await.unwrap().unwrap();
    assert_eq!(repeated, reply);

    let run = tenant.run(&id).await;
    assert_eq!((run.cost_usd, output(&run, "fix")["cost_usd"].as_f64()), (4.0, Some(4.0)));
    assert_eq!(tenant.job_now(&reply.job_id).await.cost_usd, 3.0);
    // The bank is charged only for its own jobs' calls.
    assert_eq!(tenant.shown(&["bank", "show", "fixers"]).await["cost_usd"], 1.0);
}

#[tokio::test]
async fn an_agent_delegates_with_the_rights_of_whoever_began_its_turn() {
    let (tenant, mut worker) = Tenant::metered().await;
    for words in ["can_send bank/fixers user/ada", "can_execute tool/verifier user/ada"] {
        grant(&tenant.client, words).await;
    }
    let ada = tenant.client_for("user/ada", "writer", "").await;
    ada.runs().start_run(start_request(&job_mission(&[]))).await.unwrap();
    let turn = worker.assignment().await;
    let lacks = "user/ada lacks can_execute on agent/helper";
    refused(worker.act(&turn, delegation("a", "helper", "")).await.unwrap(), Code::PermissionDenied, lacks);
    grant(&tenant.client, "can_execute agent/fixer user/ada").await;
    refused(
        worker.act(&turn, delegation("b", "", "fixers")).await.unwrap(),
        Code::FailedPrecondition,
        "could never end",
    );
}

#[tokio::test]
async fn a_delegate_joins_its_callers_trace_and_the_metrics_count_each_dollar_once() {
    let (mut project, collector) = (Project::new().await, Collector::start());
    project.env.insert("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.clone().into());
    let tenant = Tenant::of(project, &["--metrics-listen", "127.0.0.1:0"]).await;
    let (mut tenant, mut worker) = tenant.with_models(bank_on("sonnet"), "claude-code").await;
    tenant.start(&job_mission(&[])).await;
    let turn = worker.assignment().await;
    let reply = worker.act(&turn, delegation("a", "helper", ""));
    let call = worker.assignment().await;
    // The second call is never settled, and is charged its most.
    worker.meter(&call, &[charge(1, 0.25)], Some(charge(2, 1.0))).await.unwrap();
    worker.answer(&call, usual_answer(&call)).await;
    in_time("the reply", reply).await.unwrap().unwrap();

    let delegated = collector.span("run").await;
    assert_eq!(turn.traceparent, format!("00-{}-{}-01", delegated.trace, delegated.parent));
    let metrics = http().get(tenant.server.process.says("metrics at ").await).send().await.unwrap();
    let metrics = metrics.text().await.unwrap();
    assert!(
        metrics.contains("muster_cost_usd_total 1.25\n") && metrics.contains("muster_tokens_total 2000\n"),
        "{metrics}"
    );
}
