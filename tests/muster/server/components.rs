use musterd::proto::{
    gibson::{component::v1 as component, daemon::v1 as daemon, plugin::v1::PluginInvokeRequest},
    muster,
};
use prost::Message;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::Code;

use super::{
    outsiders::{Instance, credential, input, payload, registration, store_secrets},
    stand_in::{self, commit},
    tenant::{Tenant, job_mission, node, output, refused, tool_mission},
};

fn mission(node: Value) -> Value {
    json!({"name": "one", "nodes": {"it": node}})
}

fn agent_mission() -> Value {
    let task = json!({"goal": "Look.", "context": {"depth": "shallow"}});
    mission(json!({"type": "NODE_TYPE_AGENT", "agent_config": {"agent_name": "scout", "task": task}}))
}

#[tokio::test]
async fn only_a_token_issued_for_a_name_registers_polls_and_submits_for_it() {
    let tenant = Tenant::new().await;
    let (scanner, other) = (Instance::of(&tenant, "tool/scanner").await, Instance::of(&tenant, "tool/other").await);
    for name in ["tool/scanner", "agent/other"] {
        refused(other.client.components().register_component(registration(name)).await, Code::PermissionDenied, name);
    }
    let id = tenant.start(&tool_mission()).await;
    let impostor = Instance { id: scanner.id.clone(), ..other };
    refused(impostor.poll(1).await, Code::NotFound, "register again");
    let work = scanner.work().await;
    refused(impostor.submit(&work, json!({"outputJson": "0"})).await, Code::NotFound, "does not have");

    assert_eq!((&*work.work_type, input(&work)), ("execute_proto", json!({"repo": "api"})));
    assert!((290_000..=300_000).contains(&work.timeout_ms));
    assert_eq!((&work.context["mission_id"], &work.context["callback_endpoint"]), (&id, &tenant.server.address));
    scanner.submit(&work, json!({"output_json": "1", "unknown": true})).await.unwrap();
    scanner.submit(&work, json!({"outputJson": "2"})).await.unwrap();
    assert_eq!(output(&tenant.ended(&id).await, "scan"), json!(1));
    assert_eq!(scanner.poll(1).await.unwrap().work_id, "");
}

#[tokio::test]
async fn an_agent_gets_its_task_and_a_grant_that_ends_with_the_work() {
    let tenant = Tenant::new().await;
    let scout = Instance::of(&tenant, "agent/scout").await;
    let id = tenant.start(&agent_mission()).await;
    let work = scout.work().await;
    let request = payload(&work);
    assert_eq!((&*work.work_type, work.timeout_ms), ("agent_execute", 0));
    assert_eq!((&request["task"]["goal"], &request["runNumber"]), (&json!("Look."), &json!(1)));
    assert_eq!(request["task"]["context"], json!({"depth": {"stringValue": "shallow"}}));
    assert_eq!(request["callbackToken"], work.context["capability_grant"]);

    let granted = tenant.client.with_token(&work.context["callback_token"]).unwrap();
    let renew = async || granted.daemon().renew_capability_grant(daemon::RenewCapabilityGrantRequest::default()).await;
    renew().await.unwrap();
    scout.submit(&work, json!({"result": {"output": {"stringValue": r#"{"open": 2}"#}}})).await.unwrap();
    assert_eq!(output(&tenant.ended(&id).await, "it"), json!({"open": 2}));
    refused(renew().await, Code::Unauthenticated, "is over");
}

#[tokio::test]
async fn a_plugin_gets_a_binary_request_and_answers_with_plain_json() {
    let tenant = Tenant::new().await;
    let plugin = Instance::of(&tenant, "plugin/hosts").await;
    let config = json!({"plugin_name": "hosts", "method": "look_up", "params": {"host": "a"}});
    let id = tenant.start(&mission(json!({"type": "NODE_TYPE_PLUGIN", "plugin_config": config}))).await;
    let work = plugin.work().await;
    let request = PluginInvokeRequest::decode(&*work.payload).unwrap();
    assert_eq!([&work.work_type, &work.context["method"], &request.method], ["plugin_invoke", "look_up", "look_up"]);
    assert_eq!(request.request.unwrap().value, br#"{"host":"a"}"#);
    assert!((50_000..=60_000).contains(&work.timeout_ms));
    plugin.submit(&work, json!({"ports": [80]})).await.unwrap();
    assert_eq!(output(&tenant.ended(&id).await, "it"), json!({"ports": [80]}));
}

#[tokio::test]
async fn every_form_of_error_fails_the_node_and_shows_no_secret() {
    let tenant = Tenant::new().await;
    store_secrets(&tenant).await;
    let scout = Instance::of(&tenant, "agent/scout").await;
    let outer = component::ComponentError { code: "DOWN".into(), message: "sent ci-value".into(), retryable: false };
    for (result, error, expected) in [
        (json!({"result": {}}), Some(outer), "DOWN: sent ***"),
        (json!({"error": {"message": "inner"}}), None, "inner"),
        (json!({"result": {"error": {"message": "deeper"}}}), None, "deeper"),
        (json!({"result": {"status": "RESULT_STATUS_TIMEOUT"}}), None, "TIMEOUT"),
        (json!([]), None, "not a gibson.agent.v1.ExecuteResponse"),
    ] {
        let id = tenant.start(&agent_mission()).await;
        let work_id = scout.work().await.work_id;
        let request = component::SubmitResultRequest { work_id, result: result.to_string().into(), error };
        scout.client.components().submit_result(request).await.unwrap();
        let run = tenant.ended(&id).await;
        assert!(node(&run, "it").error().contains(expected), "{run:?}");
    }
}

#[tokio::test]
async fn a_silent_instance_is_forgotten_and_loses_its_work_to_another() {
    let tenant = Tenant::serving(&["--lease", "1s"]).await;
    let lost = Instance::of(&tenant, "tool/scanner").await;
    let id = tenant.start(&tool_mission()).await;
    let first = lost.work().await;
    lost.heartbeats.abort();
    let other = Instance::of(&tenant, "tool/scanner").await;
    // Its long poll alone keeps it known.
    other.heartbeats.abort();
    let again = other.work().await;
    other.submit(&again, json!({"outputJson": "2"})).await.unwrap();

    refused(lost.submit(&first, json!({"outputJson": "1"})).await, Code::FailedPrecondition, "moved on");
    refused(lost.poll(1).await, Code::NotFound, "register again");
    let heartbeat = component::HeartbeatRequest { instance_id: lost.id.clone(), ..Default::default() };
    assert!(!lost.client.components().heartbeat(heartbeat).await.unwrap().into_inner().registered);
    assert_eq!(output(&tenant.ended(&id).await, "scan"), json!(2));
}

#[tokio::test]
async fn the_lists_have_live_instances_and_what_workers_offer_within_the_tenant() {
    let tenant = Tenant::new().await;
    let (_worker, plugin) = (tenant.worker().await, Instance::of(&tenant, "plugin/hosts").await);
    let _tool = Instance::of(&tenant, "tool/lint").await;
    let mut service = tenant.client.daemon();
    let tools = service.list_tools(daemon::ListToolsRequest {}).await.unwrap().into_inner().tools;
    assert_eq!(tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(), ["lint", "scanner", "verifier"]);
    let agents = service.list_agents(daemon::ListAgentsRequest::default()).await.unwrap().into_inner().agents;
    assert_eq!(agents.iter().map(|agent| &agent.name).collect::<Vec<_>>(), ["fixer"]);
    let plugins = service.list_plugins(daemon::ListPluginsRequest {}).await.unwrap().into_inner().plugins;
    assert_eq!([&plugins[0].id, &plugins[0].version, &plugins[0].health], [&plugin.id, "1.2", "healthy"]);

    let stranger = tenant.client_for("user/eve", "admin", "other").await;
    assert_eq!(stranger.daemon().list_tools(daemon::ListToolsRequest {}).await.unwrap().into_inner().tools, []);
}

#[tokio::test]
async fn a_nodes_timeout_replaces_the_default_wait_and_a_call_names_its_source() {
    let tenant = Tenant::new().await;
    let (scout, scanner) = (Instance::of(&tenant, "agent/scout").await, Instance::of(&tenant, "tool/scanner").await);
    let mut slow = tool_mission();
    slow["nodes"]["scan"]["timeout"] = json!("2h");
    tenant.start(&slow).await;
    assert!(scanner.work().await.timeout_ms > 3_600_000);

    tenant.start(&agent_mission()).await;
    let task = scout.work().await;
    let mut granted = tenant.client.with_token(&task.context["capability_grant"]).unwrap().components();
    let call =
        component::CallToolRequest { tool_name: "scanner".into(), input_json: "[1]".into(), ..Default::default() };
    let (called, ()) = tokio::join!(granted.call_tool(call), async {
        let work = scanner.work().await;
        assert_eq!([&work.context["source_work_id"], &work.context["caller_tenant"]], [&task.work_id, "default"]);
        scanner.submit(&work, json!({"outputJson": input(&work).to_string()})).await.unwrap();
    });
    assert_eq!(called.unwrap().into_inner().output_json, "[1]");
}

#[tokio::test]
async fn work_is_not_lost_to_a_poll_whose_caller_has_hung_up() {
    let tenant = Tenant::new().await;
    let scout = Instance::of(&tenant, "agent/scout").await;
    let mut poll = tonic::Request::new(component::PollWorkRequest { instance_id: scout.id.clone(), timeout_ms: 0 });
    poll.metadata_mut().insert("grpc-timeout", "200m".parse().unwrap());
    scout.client.components().poll_work(poll).await.unwrap_err();
    let id = tenant.start(&agent_mission()).await;
    scout.submit(&scout.work().await, json!({"result": {"output": {"stringValue": "seen"}}})).await.unwrap();
    assert_eq!(output(&tenant.ended(&id).await, "it"), "seen");
}

async fn get(url: &str, token: &str) -> String {
    let (host, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let (mut stream, mut response) = (TcpStream::connect(host).await.unwrap(), String::new());
    let head =
        format!("GET /{path} HTTP/1.1\r\nhost: {host}\r\nauthorization: Bearer {token}\r\nconnection: close\r\n\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn a_verifier_reads_the_commits_under_its_grant_while_it_verifies() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker_saying(muster::Hello { tools: Vec::new(), ..stand_in::hello() }).await;
    let verifier = Instance::of(&tenant, "tool/verifier").await;
    tenant.start(&job_mission(&[])).await;
    worker.turn().await;
    let work = verifier.work().await;
    let (question, grant) = (input(&work), &work.context["capability_grant"]);
    let url = question["bundle_url"]["api"].as_str().unwrap();
    assert_eq!(question["commits"]["api"], commit(1));
    assert!(get(url, grant).await.ends_with("\r\n\r\nbundle 1"));
    assert!(get(&format!("{url}2"), grant).await.starts_with("HTTP/1.1 404"));
    assert!(get(url, &tenant.token("component/tool/verifier", "", "").await).await.starts_with("HTTP/1.1 403"));
    verifier.submit(&work, json!({"outputJson": r#"{"pass": true, "score": 1}"#})).await.unwrap();
    assert!(get(url, grant).await.starts_with("HTTP/1.1 401"));
    assert_eq!(worker.deliver().await.repositories[0].head_commit, commit(1));
}

#[tokio::test]
async fn agents_and_plugins_verify_too() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let report = json!({"pass": true, "score": 1});
    let verified_by = |name: &str| job_mission(&[("/job_config/acceptance/verifier_component", json!(name))]);

    let (agent, id) = (Instance::of(&tenant, "agent/judge").await, tenant.start(&verified_by("agent/judge")).await);
    let job = worker.turn().await.job_id;
    let work = agent.work().await;
    let task = &payload(&work)["task"];
    let question: Value = serde_json::from_str(task["goal"].as_str().unwrap().lines().last().unwrap()).unwrap();
    assert_eq!((&question["job_id"], &task["context"]["pass"]), (&json!(job), &json!({"intValue": "1"})));
    agent.submit(&work, json!({"result": {"output": {"stringValue": report.to_string()}}})).await.unwrap();
    worker.deliver().await;
    assert_eq!(tenant.ended(&id).await.status, "completed");

    let (plugin, id) = (Instance::of(&tenant, "plugin/ci").await, tenant.start(&verified_by("plugin/ci/check")).await);
    worker.turn().await;
    let work = plugin.work().await;
    assert_eq!(work.context["method"], "check");
    plugin.submit(&work, report).await.unwrap();
    worker.deliver().await;
    assert_eq!(tenant.ended(&id).await.status, "completed");
}

#[tokio::test]
async fn a_plugin_reads_only_secrets_that_it_was_granted_and_never_a_connectors() {
    let tenant = Tenant::new().await;
    store_secrets(&tenant).await;
    let plugin = Instance::of(&tenant, "plugin/hosts").await;
    for object in ["secret/ci", "secret/other"] {
        let (relation, subject) = ("can_resolve".into(), "component/plugin/hosts".into());
        let permission = muster::Permission { relation, object: object.into(), subject, ..Default::default() };
        tenant.client.access().grant(permission).await.unwrap();
    }
    let request = component::GetCredentialRequest { name: "ci".into(), ..Default::default() };
    let answer = plugin.client.components().get_credential(request).await.unwrap().into_inner().credential_json;
    assert_eq!(serde_json::from_slice::<Value>(&answer).unwrap()["value"], "ci-value");
    refused(credential(&plugin.client, "forge").await, Code::PermissionDenied, "can_resolve");
    let connector = muster::ConnectorConfig { secret: "other".into(), ..super::tenant::connector() };
    tenant.apply(super::tenant::bank(), connector).await;
    refused(credential(&plugin.client, "other").await, Code::PermissionDenied, "token of connector");

    let request = muster::ListAuditRequest { action: "read_secret".into(), ..Default::default() };
    let records = tenant.client.access().list_audit(request).await.unwrap().into_inner().records;
    let reads: Vec<_> = records.iter().map(|record| [&record.by, &record.object]).collect();
    assert_eq!(reads, [["component/plugin/hosts", "secret/ci"]]);
}
