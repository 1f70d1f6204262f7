//! Each limit, through each door, on a server with 1 GiB.

use futures_util::future::join_all;
use musterd::{
    proto::muster::{self, work_result::Outcome},
    types::limits::{self, MIB},
};
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::json;

use super::{alias_bomb, capped, conditions, slow_expression, under_cap};
use crate::{
    server::{
        outsiders::Instance,
        tenant::{Tenant, node, tool_mission, tool_node},
    },
    support::{Process, http},
};

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut bytes);
    encode_varint(content.len() as u64, &mut bytes);
    [&bytes, content].concat()
}

/// Sends bytes that no typed client could afford to build, announced as `length`. Returns the refusal's message.
async fn refusal(tenant: &Tenant, method: &str, length: usize, message: &[u8]) -> String {
    let call = http().post(format!("http://{}/{method}", tenant.server.address)).bearer_auth(&tenant.server.token);
    let body = [&[0][..], &(length as u32).to_be_bytes(), message].concat();
    let answer = call.header("content-type", "application/grpc-web").body(body).send().await.unwrap();
    percent_encoding::percent_decode(answer.headers()["grpc-message"].as_bytes()).decode_utf8_lossy().into_owned()
}

async fn assert_nothing_is_stored(tenant: &Tenant) {
    assert_eq!(tenant.project.muster(&["runs", "--json"]).await.json(), json!([]));
    let stored = tenant.client.daemon().list_mission_definitions(tonic::Request::new(Default::default())).await;
    assert_eq!(stored.unwrap().into_inner().total, 0);
}

#[tokio::test]
async fn a_file_past_a_limit_is_refused_by_name_by_validate_run_and_apply() {
    let tenant = capped().await;
    let agent = "{id: a, type: agent, params: {prompt: x, model: m, for_each: [1], max_items: 10001}}";
    let long_conditions = conditions(vec![format!("{}true", "true && ".repeat(500)); 300]);
    for (file, limit) in [
        (long_conditions.to_string(), "the expressions together are over the limit of 1 MiB"),
        (format!("name: m\ndescription: {}", "x".repeat(limits::DEFINITION_BYTES)), "8 MiB"),
        (alias_bomb(&"x".repeat(100), 12), "with its aliases, the definition is over the limit of 8 MiB"),
        (alias_bomb("[[], []]", 5), "limit of 1000000 values"),
        (alias_bomb("{}", 1) + "version: 1\nnodes: [" + &"*a0,".repeat(20_001) + "]", "limit of 20000 nodes"),
        (format!("name: m\nx-a: {}", "[".repeat(10_000)), "limit of 32 levels"),
        (format!("version: 1\nnodes: [{agent}]"), "`max_items`: is over the limit of 10000"),
    ] {
        tenant.project.write("m.yaml", file);
        for command in ["validate", "run", "apply"] {
            let refused = Process::start(&mut under_cap(&tenant.project, &[command, "m.yaml"])).finish().await.exits(2);
            assert!([&refused.stdout, &refused.stderr].iter().any(|said| said.contains(limit)), "{limit}: {refused:?}");
        }
    }
    assert_nothing_is_stored(&tenant).await;
}

#[tokio::test]
async fn a_message_that_would_unfold_to_gigabytes_is_refused_before_it_is_decoded() {
    let tenant = capped().await;
    let of_node = |node: &[u8]| field(6, &[field(1, b"p"), field(2, node)].concat());
    let of_loop = |json: String| field(1000, json.as_bytes());
    let tool_input = |json: String| field(6, &field(2, &[field(1, b"x"), field(2, json.as_bytes())].concat()));
    for (definition, limit) in [
        (field(3, &vec![b'x'; limits::DEFINITION_BYTES]), "at most 8 MiB"),
        (of_node(&field(9, &field(1, b"").repeat(4_000_000))), "limit of 20000 nodes"),
        (field(7, b"").repeat(8_000_000), "limit of 2000000 values"),
        (of_node(&(0..200).fold(Vec::new(), |node, _| field(9, &field(1, &node)))), "limit of 32 levels"),
        (of_loop(format!("[{}0]", "[0],".repeat(2_000_000))), "limit of 1000000 values"),
        (of_loop("[".repeat(1_000)), "limit of 32 levels"),
        (
            [field(2, b"m"), of_node(&[field(1, b"p"), tool_input("[".repeat(300_000))].concat())].concat(),
            "limit of 1000000 values",
        ),
    ] {
        let message = field(1, &definition);
        let said = refusal(&tenant, "muster.v1.TenantService/ApplyMission", message.len(), &message).await;
        assert!(said.contains(limit), "{limit}: {said}");
    }
    for (method, length, limit) in [
        ("muster.v1.RunService/StartRun", limits::REQUEST_BYTES + 1, "limit of 64 MiB"),
        ("gibson.daemon.v1.DaemonService/Ping", MIB, "limit of 64 KiB for a method that needs no token"),
        ("grpc.health.v1.Health/Check", MIB, "limit of 64 KiB"),
    ] {
        let said = refusal(&tenant, method, length, b"").await;
        assert!(said.contains(limit), "{limit}: {said}");
    }
    assert_nothing_is_stored(&tenant).await;
}

#[tokio::test]
async fn runaway_expressions_that_come_together_fail_their_nodes_and_nothing_else() {
    let tenant = capped().await;
    let grown = |text: &str, times| format!("['{text}']{}[0]", ".map(s, s + s + s + s)".repeat(times));
    let growing = (format!("size({}) > 0", grown(&"a".repeat(100), 20)), "cost limit of 256 MiB");
    let others = [
        (slow_expression(), "cost limit of 1s of processor time"),
        (format!("{}.matches('(a{{1,200}}){{1,200}}b')", grown("a", 9)), "cost limit of 256 MiB"),
        (format!("'x'.matches({})", grown("\\\\pL", 9)), "limit of 4096 bytes"),
        (format!("'x'.matches({})", grown("(?i)\\\\p{Any}", 4)), "limit of 32 classes"),
    ];
    join_all(std::iter::repeat_n(growing, 8).chain(others).map(async |(expression, limit)| {
        let run = tenant.ended(&tenant.start(&conditions([&expression])).await).await;
        assert!(node(&run, "n0").error().contains(limit), "{limit}: {run:?}");
    }))
    .await;
    assert_eq!(tenant.ended(&tenant.start(&conditions(["true"])).await).await.status, "completed");
}

#[tokio::test]
async fn a_result_past_a_limit_fails_its_node_and_one_of_too_many_values_fails_its_reader() {
    let tenant = capped().await;
    let mut worker = tenant.worker().await;
    let dense = format!("[{}0]", "[],".repeat(limits::VALUES / 4));
    let reader =
        json!({"type": "CONDITION", "dependencies": ["scan"], "condition_config": {"expression": "has(nodes.scan.x)"}});
    let mission = json!({"name": "read", "nodes": {"scan": tool_node(json!({}), &[]), "read": reader}});
    for (output, failing, limit) in [
        (format!("{}1", " ".repeat(limits::OUTPUT_BYTES)), "scan", "limit of 16 MiB"),
        (format!(r#"{{"findings": {dense}}}"#), "scan", "limit of 2000000 values"),
        (dense.clone(), "read", "limit of 2000000 values"),
    ] {
        let run_id = tenant.start(&mission).await;
        worker.step(|_| Outcome::OutputJson(output)).await;
        tenant.events(&run_id).await;
        let request = muster::GetNodeRequest { run_id, node_id: failing.into() };
        let failed = tenant.client.runs().get_node(request).await.unwrap().into_inner();
        assert!(failed.error().contains(limit) && failed.output_json.is_empty(), "{limit}: {}", failed.error());
    }
    drop(worker);

    let tool = Instance::of(&tenant, "tool/outside").await;
    let mut mission = tool_mission();
    mission["nodes"]["scan"]["tool_config"]["tool_name"] = json!("outside");
    let id = tenant.start(&mission).await;
    let (work_id, result) = (tool.work().await.work_id, format!(r#"{{"more": {dense}}}"#).into());
    let request = musterd::proto::gibson::component::v1::SubmitResultRequest { work_id, result, error: None };
    tool.client.components().submit_result(request).await.unwrap();
    assert!(node(&tenant.ended(&id).await, "scan").error().contains("limit of 2000000 values"));
}

#[tokio::test]
async fn a_webhook_of_too_many_values_is_refused_and_not_stored() {
    const SECRET: &str = "a-secret-for-the-tests";
    let tenant = capped().await;
    let project = &tenant.project;
    project.spawn(&["secret", "set", "hook"]).feed(SECRET.as_bytes()).await.finish().await.ok();
    let trigger = "{id: t, type: trigger, params: {kind: webhook, secret: hook, scheme: gitlab}}";
    project.write("hook.yaml", format!("version: 1\nnodes: [{trigger}]"));
    project.muster(&["apply", "hook.yaml"]).await.exits(0);
    for (lists, status, said) in [(1_000_000, 400, "limit of 250000 values"), (10, 202, "stored\n")] {
        let post = http().post(format!("http://{}/hooks/default/hook", tenant.server.address));
        let post = post.header("x-gitlab-token", SECRET).header("webhook-id", "the same");
        let answer = post.body(format!("[{}0]", "[0],".repeat(lists))).send().await.unwrap();
        assert_eq!(answer.status(), status);
        assert!(answer.text().await.unwrap().contains(said));
    }
}
