use musterd::proto::muster::{self, assignment::Work};
use serde_json::json;
use tonic::Code;

use super::{
    stand_in::{self, failure, usual_answer},
    tenant::{Tenant, bank, connector, job_mission, node, output, refused, start_request, tool_mission, tool_node},
};

#[tokio::test]
async fn a_pause_lets_running_work_finish_and_holds_back_all_that_follows() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let run_id = tenant.start(&job_mission(&[])).await;
    let turn = worker.assignment().await;
    let pause = async || tenant.client.runs().pause_run(muster::PauseRunRequest { run_id: run_id.clone() }).await;
    let resume = async || tenant.client.runs().resume_run(muster::ResumeRunRequest { run_id: run_id.clone() }).await;
    refused(resume().await, Code::FailedPrecondition, "the run is running");
    assert_eq!(pause().await.unwrap().into_inner().status, "paused");
    refused(pause().await, Code::FailedPrecondition, "the run is paused");

    assert!(worker.answer(&turn, usual_answer(&turn)).await);
    let newer = tenant.start(&tool_mission()).await;
    assert!(worker.step(usual_answer).await.work_id.starts_with(&newer), "the paused run's check is not given out");
    assert_eq!(node(&tenant.run(&run_id).await, "fix").summary, "the run is paused");

    resume().await.unwrap();
    worker.verify(json!({"pass": true, "score": 1})).await;
    worker.deliver().await;
    assert_eq!(tenant.ended(&run_id).await.status, "completed");
}

#[tokio::test]
async fn a_retry_is_a_new_run_that_keeps_what_completed() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let long = "x".repeat(10_000);
    let nodes = json!({"a": tool_node(json!({"text": long}), &[]), "b": tool_node(json!({"from": "{{nodes.a.text}}"}), &["a"]),
        "c": tool_node(json!({}), &["b"])});
    let run_id = tenant.start(&json!({"name": "chain", "nodes": nodes})).await;
    let retry = async || {
        let request = muster::RetryRunRequest { run_id: run_id.clone(), new_run_id: String::new() };
        tenant.client.runs().retry_run(request).await
    };
    refused(retry().await, Code::FailedPrecondition, "only a failed or cancelled one");
    worker.step(usual_answer).await;
    worker.step(|_| failure("it broke", false)).await;
    let failed = tenant.ended(&run_id).await;

    let again = retry().await.unwrap().into_inner();
    assert!(again.id != run_id && node(&again, "a").summary.starts_with("kept"));
    let call = worker.step(usual_answer).await;
    let expected = json!({"from": long}).to_string();
    assert!(matches!(call.work, Some(Work::Tool(call)) if call.input_json == expected));
    worker.step(usual_answer).await;
    let again = tenant.ended(&again.id).await;
    assert_eq!((again.status.as_str(), output(&again, "a")), ("completed", output(&failed, "a")));
    assert_eq!(tenant.run(&run_id).await, failed);
}

#[tokio::test]
async fn work_that_is_kept_for_a_site_goes_only_to_its_workers() {
    let tenant = Tenant::new().await;
    let at = |site: &str, only_site| muster::Hello { site: site.into(), only_site, ..stand_in::hello() };
    let mut elsewhere = tenant.worker_saying(at("other", false)).await;
    let site = Some(muster::Site { id: "home".into(), components: vec!["tool/scanner".into()] });
    let request = muster::StartRunRequest { site, ..start_request(&tool_mission()) };
    let kept = tenant.client.runs().start_run(request).await.unwrap().into_inner();
    assert!(kept.nodes[0].summary.ends_with("from the run's own muster.toml"), "{kept:?}");

    let mut home = tenant.worker_saying(at("home", true)).await;
    assert!(home.step(usual_answer).await.work_id.starts_with(&kept.id));
    for _ in 0..2 {
        let anyones = tenant.start(&tool_mission()).await;
        assert!(elsewhere.step(usual_answer).await.work_id.starts_with(&anyones));
    }
}

#[tokio::test]
async fn a_job_keeps_its_connectors_url_and_gets_no_token_that_is_for_another() {
    let tenant = Tenant::new().await;
    tenant.start(&job_mission(&[])).await;
    let moved = muster::ConnectorConfig { url: "https://other.example".into(), secret: "token".into(), ..connector() };
    let secrets = [("token".to_owned(), "for the other host".into())].into();
    let config = muster::ApplyConfigRequest { connectors: vec![moved], secrets, ..Default::default() };
    tenant.client.tenant().apply_config(config).await.unwrap();
    let given = tenant.worker().await.assignment().await.connectors.remove(0);
    assert_eq!((given.url, given.token.len()), (connector().url, 0));
}

#[tokio::test]
async fn a_waiting_job_goes_on_with_its_banks_new_agent() {
    let tenant = Tenant::new().await;
    let id = tenant.start(&job_mission(&[])).await;
    tenant.apply(muster::BankConfig { agent: "renamed".into(), ..bank() }, connector()).await;
    let mut hello = stand_in::hello();
    hello.agents[0].name = "renamed".into();
    let mut worker = tenant.worker_saying(hello).await;
    assert_eq!(worker.turn().await.agent, "renamed");
    worker.verify(json!({"pass": true, "score": 1})).await;
    worker.deliver().await;
    assert_eq!(tenant.ended(&id).await.status, "completed");
}

#[tokio::test]
async fn a_retry_merges_again_what_a_join_had_to_do_without() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let join = json!({"type": "JOIN", "join_config": {"wait_for": ["a", "b"], "strategy": "CONCAT"}});
    let nodes =
        json!({"a": tool_node(json!({"n": "a"}), &[]), "b": tool_node(json!({"n": "b"}), &["a"]), "both": join});
    let run_id = tenant.start(&json!({"name": "merge", "nodes": nodes})).await;
    worker.step(usual_answer).await;
    worker.step(|_| failure("it broke", false)).await;
    assert_eq!(output(&tenant.ended(&run_id).await, "both"), json!([{"n": "a"}]));

    let again = tenant.client.runs().retry_run(muster::RetryRunRequest { run_id, new_run_id: String::new() }).await;
    worker.step(usual_answer).await;
    assert_eq!(output(&tenant.ended(&again.unwrap().into_inner().id).await, "both"), json!([{"n": "a"}, {"n": "b"}]));
}

#[tokio::test]
async fn what_follows_a_sub_node_that_ran_out_of_time_is_blocked_and_not_skipped() {
    let tenant = Tenant::new().await;
    let mut slow = tool_node(json!({}), &[]);
    slow["id"] = json!("slow");
    let group = json!({"type": "PARALLEL", "timeout": "200ms", "parallel_config": {"sub_nodes": [slow]}});
    let id = tenant
        .start(&json!({"name": "late", "nodes": {"group": group, "after": tool_node(json!({}), &["slow"])}}))
        .await;
    let run = tenant.ended(&id).await;
    assert_eq!(["group", "slow", "after"].map(|id| node(&run, id).status.as_str()), ["failed", "cancelled", "blocked"]);
}

#[test]
fn a_graph_that_could_wait_for_its_own_slot_is_refused() {
    let tool = |id: &str, after: &[&str]| json!({"id": id, "type": "TOOL", "tool_config": {"tool_name": "t"}, "dependencies": after});
    let inner = json!({"id": "inner", "type": "PARALLEL", "parallel_config": {"sub_nodes": [tool("a", &["b"])]}});
    let mission = |cap: u32| {
        let config = json!({"max_concurrency": cap, "sub_nodes": [inner, tool("b", &[])]});
        musterd::plan::load(
            &json!({"name": "m", "nodes": {"outer": {"type": "PARALLEL", "parallel_config": config}}}).to_string(),
        )
    };
    assert!(mission(1).unwrap_err()[0].message.contains("holds a slot"));
    assert!(mission(0).is_ok());
}

#[tokio::test]
async fn neither_a_message_nor_a_new_config_nor_a_restart_lifts_a_pause() {
    let mut tenant = Tenant::new().await;
    let run_id = tenant.start(&job_mission(&[])).await;
    tenant.client.runs().pause_run(muster::PauseRunRequest { run_id: run_id.clone() }).await.unwrap();
    tenant.project.muster(&["job", "send", &tenant.job_id(&run_id).await, "Go on."]).await.exits(0);
    tenant.apply(bank(), connector()).await;
    tenant.server.kill().await;
    tenant.server.restart().await;
    tenant.client = tenant.server.client();

    let mut worker = tenant.worker().await;
    let newer = tenant.start(&job_mission(&[])).await;
    assert!(worker.assignment().await.work_id.starts_with(&newer), "the paused run's turn was given out");
    assert_eq!(tenant.run(&run_id).await.status, "paused");
}
