use musterd::{
    plan,
    proto::muster::{self, assignment::Work, start_run_request::Mission, work_result::Outcome},
    types::limits::OUTPUT_BYTES,
};
use serde_json::{Map, json};
use tokio_stream::StreamExt;
use tonic::Code;
use tonic_types::StatusExt;

use super::{
    stand_in::{self, failure, usual_answer},
    tenant::{Tenant, job_mission, node, output, refused, start_request, tool_mission, tool_node},
};

#[tokio::test]
async fn a_failure_blocks_what_depends_on_it_and_unrelated_branches_go_on() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let step = |name: &str, after: &[&str]| tool_node(json!({"name": name}), after);
    let nodes = json!({"bad": step("bad", &[]), "next": step("next", &["bad"]), "last": step("last", &["next", "good"]),
        "good": step("good", &[]), "after": step("after", &["good"])});
    let id = tenant.start(&json!({"name": "mixed", "nodes": nodes})).await;
    for _ in 0..3 {
        let is_bad = |work: &_| matches!(work, Some(Work::Tool(call)) if call.input_json.contains("bad"));
        worker.step(|call| if is_bad(&call.work) { failure("it broke", false) } else { usual_answer(call) }).await;
    }
    let run = tenant.ended(&id).await;
    let statuses = ["bad", "next", "last", "good", "after"].map(|id| node(&run, id).status.as_str());
    assert_eq!(statuses, ["failed", "blocked", "blocked", "completed", "completed"]);
    assert_eq!((run.status.as_str(), run.error()), ("failed", "node `bad` failed: it broke"));
}

#[tokio::test]
async fn variables_and_outputs_are_filled_once_and_a_missing_field_fails_the_node() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let nodes = json!({"a": tool_node(json!({"said": "{{vars.text}}"}), &[]),
        "b": tool_node(json!({"heard": "a said {{nodes.a.said}}"}), &["a"]),
        "c": tool_node(json!({"heard": "{{nodes.b.absent}}"}), &["b"])});
    let mut request = start_request(&json!({"name": "echo", "nodes": nodes}));
    refused(tenant.client.runs().start_run(request.clone()).await, Code::InvalidArgument, "needs a value for text");
    request.variables.insert("text".into(), "\"{{vars.text}}\"\0".into());
    let id = tenant.client.runs().start_run(request).await.unwrap().into_inner().id;
    worker.step(usual_answer).await;
    worker.step(usual_answer).await;
    let run = tenant.ended(&id).await;
    assert_eq!(output(&run, "b"), json!({"heard": "a said \"{{vars.text}}\"\0"}));
    assert!(node(&run, "c").error().contains("absent"), "{run:?}");
}

#[tokio::test]
async fn outputs_come_back_whole_up_to_the_limit_and_are_refused_past_it() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    for size in [1_000, 4_095, 42_000, 1 << 20, OUTPUT_BYTES, OUTPUT_BYTES + 1] {
        let id = tenant.start(&tool_mission()).await;
        let json = format!("\"é{}\"", "x".repeat(size - 2));
        worker.step(|_| Outcome::OutputJson(json.clone())).await;
        let run = tenant.ended(&id).await;
        if size <= OUTPUT_BYTES {
            assert!(node(&run, "scan").output_json == json, "{size} bytes");
        } else {
            assert!(run.error().contains("larger than the limit of 16 MiB"));
        }
    }
}

#[tokio::test]
async fn starting_a_run_again_under_its_id_starts_no_second_one() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let request = muster::StartRunRequest { wait: true, ..start_request(&tool_mission()) };
    let start = async |request| tenant.client.runs().start_run(request).await.map(tonic::Response::into_inner);
    let (first, second, _) = tokio::join!(start(request.clone()), start(request.clone()), worker.step(usual_answer));
    let first = first.unwrap();
    assert_eq!((first.status.as_str(), &first), ("completed", &second.unwrap()));
    assert_eq!(start(request.clone()).await.unwrap(), first);

    let other = muster::StartRunRequest { run_id: request.run_id, ..start_request(&job_mission(&[])) };
    refused(start(other).await, Code::AlreadyExists, "already has this id");
    assert_eq!(
        tenant.client.runs().list_runs(muster::ListRunsRequest::default()).await.unwrap().into_inner().runs.len(),
        1
    );
}

#[tokio::test]
async fn a_run_keeps_the_mission_it_started_with_and_the_next_gets_the_new_one() {
    let tenant = Tenant::new().await;
    let mut ids = Vec::new();
    for version in ["one", "two"] {
        let mission = json!({"name": "scan", "nodes": {"scan": tool_node(json!({"version": version}), &[])}});
        let definition = Some(plan::load(&mission.to_string()).unwrap().definition);
        tenant.client.tenant().apply_mission(muster::ApplyMissionRequest { definition }).await.unwrap();
        let by_name = muster::StartRunRequest { mission: Some(Mission::Name("scan".into())), ..Default::default() };
        ids.push((tenant.client.runs().start_run(by_name).await.unwrap().into_inner().id, version));
    }
    let mut worker = tenant.worker().await;
    for (id, version) in ids {
        assert!(worker.step(usual_answer).await.work_id.starts_with(&id), "older work goes first");
        assert_eq!(output(&tenant.ended(&id).await, "scan")["version"], version);
    }
}

#[tokio::test]
async fn a_run_that_could_not_succeed_is_refused_with_each_reason_and_stores_nothing() {
    let tenant = Tenant::new().await;
    let start = async |mission| tenant.client.runs().start_run(start_request(&mission)).await;
    refused(start(job_mission(&[("/job_config/bank", json!("fixer"))])).await, Code::NotFound, "did you mean `fixers`");
    let mission = job_mission(&[
        ("/job_config/job/repositories/0/deliverable", json!("MERGE_REQUEST")),
        ("/job_config/job/credential_names", json!(["absent"])),
    ]);
    let status = start(mission).await.unwrap_err();
    assert!(status.message().contains("nodes.fix.job_config.job.credential_names[0]: "), "{status}");
    let mut fields: Vec<_> =
        status.get_details_bad_request().unwrap().field_violations.into_iter().map(|each| each.field).collect();
    fields.sort();
    assert_eq!(
        fields,
        ["credential_names[0]", "repositories[0].deliverable"]
            .map(|field| format!("nodes.fix.job_config.spec.{field}"))
    );
    assert!(
        tenant.client.runs().list_runs(muster::ListRunsRequest::default()).await.unwrap().into_inner().runs.is_empty()
    );
}

#[tokio::test]
async fn runs_are_listed_newest_first_in_pages_and_events_resume_after_a_number() {
    let tenant = Tenant::new().await;
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.insert(0, tenant.start(&tool_mission()).await);
    }
    tenant.client.runs().stop_run(muster::StopRunRequest { run_id: ids[2].clone() }).await.unwrap();
    let list = async |request| tenant.client.runs().list_runs(request).await.unwrap().into_inner();
    let (mut listed, mut page_token) = (Vec::new(), String::new());
    for _ in 0..3 {
        let page = list(muster::ListRunsRequest { page_size: 2, page_token, ..Default::default() }).await;
        listed.extend(page.runs.into_iter().map(|run| run.id));
        page_token = page.next_page_token;
    }
    assert_eq!((&listed, page_token.as_str()), (&ids, ""));
    let cancelled = list(muster::ListRunsRequest { status: "cancelled".into(), ..Default::default() }).await.runs;
    assert_eq!(cancelled.iter().map(|run| &run.id).collect::<Vec<_>>(), [&ids[2]]);

    let rest = tenant.client.runs().watch_run(muster::WatchRunRequest { run_id: ids[2].clone(), since_seq: 2 }).await;
    let rest: Vec<_> = rest.unwrap().into_inner().map(Result::unwrap).collect().await;
    assert_eq!(rest, tenant.events(&ids[2]).await[2..]);
}

#[tokio::test]
async fn a_fan_out_wider_than_any_page_or_buffer_runs_each_node_once() {
    const WIDTH: usize = 5_000;
    let tenant = Tenant::new().await;
    let nodes: Map<_, _> = (0..WIDTH).map(|n| (format!("n{n}"), tool_node(json!({"n": n.to_string()}), &[]))).collect();
    let id = tenant.start(&json!({"name": "wide", "nodes": nodes})).await;
    let mut worker = tenant.worker_saying(muster::Hello { slots: 250, ..stand_in::hello() }).await;
    for _ in 0..WIDTH {
        let call = worker.assignment().await;
        let result = muster::WorkResult { outcome: Some(usual_answer(&call)), work_id: call.work_id };
        worker.send(muster::link_request::Message::Result(result));
        worker.forget_acks();
    }
    let run = tenant.ended(&id).await;
    assert!(run.nodes.iter().all(|node| node.output_json == format!(r#"{{"n":"{}"}}"#, &node.id[1..])));
    assert_eq!(run.seq as usize, 4 * WIDTH + 2);
}

#[tokio::test]
async fn an_open_job_keeps_its_verifier_when_its_mission_is_given_another() {
    let tenant = Tenant::new().await;
    let apply = async |verifier: &str| {
        let mut mission = job_mission(&[("/job_config/acceptance/verifier_component", json!(verifier))]);
        mission["name"] = "mend".into();
        let definition = Some(plan::load(&mission.to_string()).unwrap().definition);
        tenant.client.tenant().apply_mission(muster::ApplyMissionRequest { definition }).await.unwrap();
    };
    let mut worker = tenant.worker().await;
    apply("tool/verifier").await;
    let by_name = muster::StartRunRequest { mission: Some(Mission::Name("mend".into())), ..Default::default() };
    tenant.client.runs().start_run(by_name).await.unwrap();
    let turn = worker.assignment().await;
    apply("tool/scanner").await;
    worker.answer(&turn, usual_answer(&turn)).await;
    let work = worker.assignment().await.work;
    assert!(matches!(&work, Some(Work::Verification(check)) if check.tool == "verifier"), "{work:?}");
}
