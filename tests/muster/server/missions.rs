//! Runs through the published `DaemonService`.

use musterd::{
    proto::gibson::{
        common::v1::{TypedMap, typed_value::Kind},
        daemon::v1::*,
        mission::v1::MissionConstraints,
    },
    types::RunId,
};
use serde_json::{Value, json};
use tokio_stream::StreamExt;
use tonic::{Code, Streaming};

use super::{
    definitions::define,
    stand_in::{failure, usual_answer},
    tenant::{Tenant, refused, tool_mission, tool_node},
};
use crate::support::in_time;

fn two_steps() -> Value {
    json!({"name": "two", "nodes": {"a": tool_node(json!({}), &[]), "b": tool_node(json!({}), &["a"])}})
}

/// An event as its type, and its node or else the run's status.
fn told(event_type: &str, node_id: &str, data: &Option<TypedMap>) -> String {
    match &data.as_ref().unwrap().entries["status"].kind {
        Some(Kind::StringValue(status)) if node_id.is_empty() => format!("{event_type} {status}"),
        _ => format!("{event_type} {node_id}"),
    }
}

async fn all<T>(stream: Streaming<T>) -> Vec<T> {
    in_time("the stream's end", stream.map(Result::unwrap).collect()).await
}

async fn next(events: &mut Streaming<SubscribeResponse>) -> (String, String) {
    let event = in_time("an event", events.message()).await.unwrap().unwrap().event;
    let Some(subscribe_response::Event::MissionEvent(event)) = event else { panic!("{event:?}") };
    (told(&event.event_type, &event.node_id, &event.data), event.mission_id)
}

#[tokio::test]
async fn run_mission_streams_each_node_and_ends_with_the_result() {
    let tenant = Tenant::new().await;
    let (mut daemon, mut worker) = (tenant.client.daemon(), tenant.worker().await);
    let request = RunMissionRequest {
        mission_definition_id: define(&tenant, &two_steps()).await,
        mission_id: RunId::generate().to_string(),
        ..Default::default()
    };
    let events = daemon.run_mission(request.clone()).await.unwrap().into_inner();
    worker.step(usual_answer).await;
    worker.step(|_| failure("no route", false)).await;
    let events = all(events).await;
    assert_eq!(
        events.iter().map(|event| told(&event.event_type, &event.node_id, &event.data)).collect::<Vec<_>>(),
        ["status running", "node.started a", "node.completed a", "node.started b", "node.failed b", "status failed"]
    );
    assert!(events.iter().all(|event| event.mission_id == request.mission_id));
    assert!(events[4].error.contains("no route") && events[5].error.contains("no route"));
    assert_eq!(events[5].result.as_ref().map(|result| (result.nodes_executed, result.nodes_failed)), Some((2, 1)));
    assert_eq!(all(daemon.run_mission(request.clone()).await.unwrap().into_inner()).await, events);

    let lost = RunMissionRequest { target_id: "nowhere".into(), ..request.clone() };
    refused(daemon.run_mission(lost).await, Code::NotFound, "no target");
    let shared = RunMissionRequest { memory_continuity: "shared".into(), ..request };
    refused(daemon.run_mission(shared).await, Code::InvalidArgument, "memory_continuity");
}

#[tokio::test]
async fn a_created_mission_waits_to_be_resumed_under_its_own_constraints() {
    let tenant = Tenant::new().await;
    let (mut daemon, mut worker) = (tenant.client.daemon(), tenant.worker().await);
    let mut mission = tool_mission();
    mission["constraints"] = json!({"max_findings": 9, "max_duration": "3600.5s", "blocked_tools": ["scanner"]});
    let given = MissionConstraints {
        max_duration: Some(prost_types::Duration { seconds: 600, nanos: 0 }),
        blocked_tools: vec!["other".into()],
        ..Default::default()
    };
    let request = CreateMissionRequest {
        name: "nightly".into(),
        mission_definition_id: define(&tenant, &mission).await,
        constraints: Some(given.clone()),
        metadata: [("ticket".into(), "7".into())].into(),
        ..Default::default()
    };
    let created = daemon.create_mission(request.clone()).await.unwrap().into_inner().mission.unwrap();
    assert_eq!((created.status(), &*created.name, created.run_number), (MissionStatus::Pending, "nightly", 1));
    assert_eq!(created.constraints, Some(MissionConstraints { max_findings: 9, ..given }));
    let listed = daemon.list_missions(ListMissionsRequest::default()).await.unwrap().into_inner().missions.remove(0);
    assert_eq!((&*listed.status, listed.metadata), ("pending", request.metadata));
    assert_eq!(listed.mission_definition_id, request.mission_definition_id);

    let events = daemon.resume_mission(ResumeMissionRequest { mission_id: created.id, ..Default::default() }).await;
    worker.step(usual_answer).await;
    let events = all(events.unwrap().into_inner()).await;
    assert_eq!(
        events.iter().map(|event| told(&event.event_type, &event.node_id, &event.data)).collect::<Vec<_>>(),
        ["status running", "node.started scan", "node.completed scan", "status completed"]
    );
}

#[tokio::test]
async fn a_subscriber_to_one_run_sees_it_paused_resumed_and_stopped_and_nothing_earlier() {
    let tenant = Tenant::new().await;
    let mut daemon = tenant.client.daemon();
    let mission_id = tenant.start(&tool_mission()).await;
    let request = SubscribeRequest { mission_id: mission_id.clone(), event_types: Vec::new() };
    let mut events = daemon.subscribe(request).await.unwrap().into_inner();
    let pause = PauseMissionRequest { mission_id: mission_id.clone(), force: false };
    let resume = ResumeMissionRequest { mission_id: mission_id.clone(), ..Default::default() };
    refused(daemon.resume_mission(resume.clone()).await, Code::FailedPrecondition, "running");
    assert!(daemon.pause_mission(pause.clone()).await.unwrap().into_inner().success);
    refused(daemon.pause_mission(pause).await, Code::FailedPrecondition, "paused");
    let resumed = daemon.resume_mission(resume).await.unwrap().into_inner();
    for (mission_id, success) in [(mission_id, true), (RunId::generate().to_string(), false)] {
        let stopped = daemon.stop_mission(StopMissionRequest { mission_id, force: false }).await.unwrap();
        assert_eq!(stopped.into_inner().success, success);
    }
    for expected in ["mission.paused paused", "mission.resumed running", "node.failed scan", "status failed"] {
        assert_eq!(next(&mut events).await.0, expected);
    }
    assert_eq!(all(events).await, []);
    let resumed = all(resumed).await;
    assert_eq!((resumed.len(), &*resumed[2].result.as_ref().unwrap().status), (3, "cancelled"));
}

/// The runs are started on the tenant's own server, and the subscriber is on the one at `address`.
async fn subscribes_to_the_tenant(tenant: &Tenant, address: &str) {
    let mut worker = tenant.worker().await;
    tenant.start(&tool_mission()).await;
    worker.step(usual_answer).await;
    let open = tenant.start(&two_steps()).await;
    worker.step(usual_answer).await;
    let request =
        SubscribeRequest { event_types: vec!["status".into(), "node.completed".into()], ..Default::default() };
    let subscriber = musterd::client::Client::connect(address, &tenant.server.token).unwrap();
    let mut events = subscriber.daemon().subscribe(request).await.unwrap().into_inner();

    let stranger = tenant.client_for("user/eve", "admin", "other").await;
    stranger.runs().start_run(super::tenant::start_request(&tool_mission())).await.unwrap();
    worker.step(usual_answer).await;
    for expected in ["node.completed b", "status completed"] {
        assert_eq!(next(&mut events).await, (expected.into(), open.clone()));
    }
    for _ in 0..2 {
        let later = tenant.start(&tool_mission()).await;
        worker.step(usual_answer).await;
        for expected in ["status running", "node.completed scan", "status completed"] {
            assert_eq!(next(&mut events).await, (expected.into(), later.clone()));
        }
    }
}

#[tokio::test]
async fn a_subscriber_to_the_tenant_gets_each_new_event_of_its_types_once() {
    let tenant = Tenant::new().await;
    subscribes_to_the_tenant(&tenant, &tenant.server.address).await;
}

#[tokio::test]
async fn runs_are_listed_by_pattern_and_status_and_numbered_within_their_name() {
    let tenant = Tenant::new().await;
    let mut daemon = tenant.client.daemon();
    let mut ids = Vec::new();
    for name in ["Scan_API", "Scan_API", "scan-api", "Scan_API"] {
        ids.push(tenant.start(&json!({"name": name, "nodes": tool_mission()["nodes"]})).await);
    }
    daemon.stop_mission(StopMissionRequest { mission_id: ids[0].clone(), force: false }).await.unwrap();
    let cases = [
        ("n_a", "", false, 3),
        ("scan?api", "", true, 3),
        ("*-API", "", false, 1),
        ("%", "", false, 0),
        ("", "cancelled", false, 1),
    ];
    for (pattern, status, active_only, total) in cases {
        let (name_pattern, status_filter) = (pattern.into(), status.into());
        let request = ListMissionsRequest { name_pattern, status_filter, active_only, limit: 2, offset: 0 };
        let page = daemon.list_missions(request).await.unwrap().into_inner();
        assert_eq!((page.total, page.missions.len()), (total, total.min(2) as usize), "{pattern}");
    }
    let mut history = async |offset| {
        let request = GetMissionHistoryRequest { name: "Scan_API".into(), limit: 2, offset };
        let page = daemon.get_mission_history(request).await.unwrap().into_inner();
        assert_eq!(page.total, 3);
        page.runs.into_iter().map(|run| (run.run_number, run.mission_id, run.previous_run_id)).collect::<Vec<_>>()
    };
    assert_eq!(history(0).await, [(3, ids[3].clone(), ids[1].clone()), (2, ids[1].clone(), ids[0].clone())]);
    assert_eq!(history(2).await, [(1, ids[0].clone(), String::new())]);
    assert_eq!(history(9).await, []);
    let status = daemon.status(StatusRequest {}).await.unwrap().into_inner();
    assert_eq!((status.running, status.mission_count, status.active_mission_count), (true, 4, 3));
    let _worker = tenant.worker().await;
    assert_eq!((status.agent_count, daemon.status(StatusRequest {}).await.unwrap().into_inner().agent_count), (0, 1));
}

mod full {
    use super::*;

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn a_subscriber_gets_the_events_that_another_replica_commits() {
        let tenant = Tenant::new().await;
        let second = tenant.project.serve(&[]).await;
        subscribes_to_the_tenant(&tenant, &second.address).await;
    }
}
