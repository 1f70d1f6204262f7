//! Results, status and history, typed and as JSON.

use musterd::proto::{
    gibson::{common::v1::ErrorCode, component::v1 as component, harness::v1::*},
    muster::work_result::Outcome,
    typed,
};
use serde_json::{Value, json};
use tonic::Code;

use super::{
    stand_in::usual_answer,
    tenant::{Tenant, job_mission, output, refused, tool_mission, tool_node},
};

#[tokio::test]
async fn results_and_history_carry_the_outputs_that_show_prints_with_findings_and_metrics() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let mut mission = job_mission(&[("/dependencies", json!(["scan"]))]);
    mission["nodes"]["scan"] = tool_node(json!({}), &[]);
    let id = tenant.start(&mission).await;
    let found = json!({"findings": [{"title": "open port", "severity": "high"}]});
    worker.step(|_| Outcome::OutputJson(found.to_string())).await;
    let request = GetMissionStatusRequest { mission_id: id.clone(), context: None };
    let status = tenant.client.harness().get_mission_status(request).await.unwrap().into_inner().status.unwrap();
    assert_eq!((status.status(), status.progress, &*status.phase), (MissionStatus::Running, 0.5, "fix"));
    assert_eq!(status.finding_counts, [("high".into(), 1)].into());
    for _ in 0..7 {
        worker.step(usual_answer).await;
    }
    let run = tenant.ended(&id).await;
    let outputs = json!({"fix": output(&run, "fix"), "scan": output(&run, "scan")});
    assert_eq!(outputs["fix"]["attempts"].as_array().unwrap().len(), 3);

    for reader in [tenant.client.clone(), tenant.client_for("component/agent/triage", "", "").await] {
        let request = GetMissionResultsRequest { mission_id: id.clone(), context: None };
        let result = reader.harness().get_mission_results(request).await.unwrap().into_inner().result.unwrap();
        let metrics = result.metrics.unwrap();
        assert_eq!((typed::object(&result.output), &*result.findings[0].title), (outputs.clone(), "open port"));
        assert_eq!((metrics.tool_calls, metrics.agent_calls, metrics.findings_count), (4, 3, 1));
        let context = Some(ContextInfo { mission_id: id.clone(), ..Default::default() });
        let history = reader
            .harness()
            .get_mission_run_history(GetMissionRunHistoryRequest { context, ..Default::default() })
            .await;
        let entry = history.unwrap().into_inner().runs.remove(0);
        assert_eq!((entry.run_number, entry.output, entry.findings), (1, result.output, result.findings));

        let request = component::GetMissionResultsRequest { mission_id: id.clone(), ..Default::default() };
        let json = reader.components().get_mission_results(request).await.unwrap().into_inner().result_json;
        let json: Value = serde_json::from_slice(&json).unwrap();
        assert_eq!((&json["output"], &json["status"]), (&outputs, &"completed".into()));
        assert_eq!(
            (&json["findings"][0]["severity"], &json["findings"][0]["status"]),
            (&"high".into(), &"open".into())
        );
        assert!(json["completed_at"].as_str().unwrap().parse::<prost_types::Timestamp>().is_ok());
        assert_eq!(json["metrics"]["duration"].as_i64().unwrap() / 1_000_000, metrics.duration_ms);
    }
}

#[tokio::test]
async fn history_is_paged_newest_first_and_a_page_ends_before_it_grows_too_large() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    for bytes in [700_000, 700_000, 1, 1, 1] {
        tenant.start(&tool_mission()).await;
        worker.step(|_| Outcome::OutputJson(json!("x".repeat(bytes)).to_string())).await;
    }
    let mut request =
        component::GetMissionRunHistoryRequest { name: "scan".into(), page_size: 3, ..Default::default() };
    let mut pages = Vec::new();
    while pages.is_empty() || !request.page_token.is_empty() {
        let page = tenant.client.components().get_mission_run_history(request.clone()).await.unwrap().into_inner();
        let runs: Vec<Value> = serde_json::from_slice(&page.runs_json).unwrap();
        pages.push(runs.iter().map(|run| run["run_number"].clone()).collect::<Value>());
        request.page_token = page.next_page_token;
    }
    assert_eq!(pages, [json!([5, 4, 3]), json!([2]), json!([1])]);
    let nameless = tenant.client.harness().get_mission_run_history(GetMissionRunHistoryRequest::default()).await;
    refused(nameless, Code::InvalidArgument, "name the mission");
}

#[tokio::test]
async fn another_tenants_run_is_not_found_in_either_form() {
    let tenant = Tenant::new().await;
    let mission_id = tenant.start(&tool_mission()).await;
    let stranger = tenant.client_for("user/eve", "admin", "other").await;
    let request = GetMissionResultsRequest { mission_id: mission_id.clone(), context: None };
    let answer = stranger.harness().get_mission_results(request).await.unwrap().into_inner();
    assert_eq!((answer.result, answer.error.unwrap().code()), (None, ErrorCode::NotFound));
    let request = component::GetMissionStatusRequest { mission_id, ..Default::default() };
    refused(stranger.components().get_mission_status(request).await, Code::NotFound, "no run");
}
