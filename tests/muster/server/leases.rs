use musterd::proto::muster::{
    self, assignment::Work, link_request::Message as Request, new_part::Content, work_result::Outcome,
};
use serde_json::json;
use tokio_stream::StreamExt;
use tonic::Code;

use super::{
    stand_in::{self, StandIn, turn_ending_at, usual_answer},
    tenant::{Tenant, job_mission, node, output, refused, tool_mission},
};

#[tokio::test]
async fn a_lost_workers_turn_goes_to_another_and_uses_up_no_pass() {
    let tenant = Tenant::serving(&["--lease", "1s"]).await;
    let mut lost = tenant.worker().await;
    let id = tenant.start(&job_mission(&[("/job_config/max_passes", json!(1))])).await;
    let turn = lost.assignment().await;
    let hello = lost.hang_up();

    let mut other = tenant.worker().await;
    let again = other.assignment().await;
    assert_eq!(again.work, turn.work, "the same job and turn");
    assert_ne!(again.work_id, turn.work_id);
    let mut returned = tenant.worker_saying(muster::Hello { tools: Vec::new(), agents: Vec::new(), ..hello }).await;
    returned.told_to_cancel(&turn).await;
    assert!(!returned.answer(&turn, Outcome::Turn(turn_ending_at(7))).await, "a stale result");

    assert!(other.answer(&again, usual_answer(&again)).await);
    other.verify(json!({"pass": true, "score": 1})).await;
    other.deliver().await;
    let job = output(&tenant.ended(&id).await, "fix");
    assert_eq!((&job["verdict"], &job["passes"], &job["turns"]), (&json!("accomplished"), &json!(1), &json!(1)));
}

#[tokio::test]
async fn heartbeats_keep_what_they_list_and_lose_what_they_do_not() {
    let tenant = Tenant::serving(&["--lease", "1s"]).await;
    let mut worker = tenant.worker().await;
    let kept_run = tenant.start(&tool_mission()).await;
    let kept = worker.assignment().await;
    let dropped_run = tenant.start(&tool_mission()).await;
    // Each loss takes a lease, so by the end the other work has outlasted several.
    for _ in 0..5 {
        let dropped = worker.assignment().await;
        assert!(dropped.work_id.starts_with(&dropped_run));
        worker.held.lock().unwrap().remove(&dropped.work_id);
    }
    assert!(tenant.ended(&dropped_run).await.error().contains("lost 5 times"));
    assert!(worker.answer(&kept, usual_answer(&kept)).await);
    assert_eq!(tenant.ended(&kept_run).await.status, "completed");
}

#[tokio::test]
async fn a_result_that_is_sent_again_gets_the_first_reply_and_changes_nothing() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let id = tenant.start(&tool_mission()).await;
    let call = worker.step(|_| Outcome::OutputJson("1".into())).await;
    let first = tenant.ended(&id).await;
    assert!(worker.answer(&call, Outcome::OutputJson("2".into())).await);
    assert_eq!(tenant.run(&id).await, first);
}

#[tokio::test]
async fn only_the_holder_of_a_lease_can_answer_it() {
    let tenant = Tenant::new().await;
    let mut holder = tenant.worker().await;
    let id = tenant.start(&tool_mission()).await;
    let call = holder.assignment().await;
    for (subject, of_tenant) in [("worker/other", ""), ("worker/test", "rival")] {
        let client = tenant.client_for(subject, "", of_tenant).await;
        let mut other = StandIn::link(client, holder.hello.clone()).await.unwrap();
        assert!(!other.answer(&call, Outcome::OutputJson("\"other\"".into())).await);
    }
    assert!(holder.answer(&call, Outcome::OutputJson("\"holder\"".into())).await);
    assert_eq!(output(&tenant.ended(&id).await, "scan"), "holder");
}

#[tokio::test]
async fn a_worker_that_says_goodbye_hands_its_work_and_its_members_on_at_once() {
    let tenant = Tenant::serving(&["--lease", "1h"]).await;
    let mut leaving = tenant.worker().await;
    let mut staying = tenant.worker().await;
    tenant.start(&job_mission(&[])).await;
    let turn = leaving.assignment().await;
    leaving.send(Request::Goodbye(muster::Goodbye {}));
    assert!(leaving.answer(&turn, Outcome::Interrupted(muster::Interrupted {})).await);
    assert_eq!(staying.turn().await.number, 1);
}

#[tokio::test]
async fn work_that_no_worker_can_do_says_so_and_fails_in_the_end() {
    let tenant = Tenant::serving(&["--lease", "1s", "--worker-wait", "1s"]).await;
    let mut busy = tenant.worker_saying(muster::Hello { slots: 1, ..stand_in::hello() }).await;
    tenant.start(&tool_mission()).await;
    let first = busy.assignment().await;
    let patient = tenant.start(&tool_mission()).await;
    let mut mission = tool_mission();
    mission["nodes"]["scan"]["tool_config"]["tool_name"] = json!("absent");
    let id = tenant.start(&mission).await;

    let queued = tenant.server.event(&id, |event| event.r#type == "work.queued").await;
    assert_eq!(queued.summary, "waiting for a worker with tool/absent");
    assert!(node(&tenant.ended(&id).await, "scan").error().contains("gave up waiting for a worker with tool/absent"));
    assert!(busy.answer(&first, usual_answer(&first)).await);
    busy.step(usual_answer).await;
    assert_eq!(tenant.ended(&patient).await.status, "completed", "work may wait for a busy worker");
}

#[tokio::test]
async fn a_checkpoint_that_names_a_part_nobody_uploaded_is_not_kept() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let id = tenant.start(&job_mission(&[])).await;
    let part = muster::Part { id: uuid::Uuid::now_v7().to_string(), size: 10 };
    let state = Some(muster::NewPart { content: Some(Content::Uploaded(part)) });
    worker.step(|_| Outcome::Turn(muster::TurnResult { state, ..turn_ending_at(1) })).await;
    assert!(tenant.ended(&id).await.error().contains("was not uploaded"));
}

#[tokio::test]
async fn a_large_checkpoint_travels_in_chunks_and_only_under_a_live_lease() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    tenant.start(&job_mission(&[])).await;
    let turn = worker.assignment().await;
    let bundle: Vec<u8> = (0..2_500_000u32).map(|position| (position % 251) as u8).collect();
    let pieces = bundle.chunks(700_000).map(|data| muster::UploadRequest {
        work_id: turn.work_id.clone(),
        repository: "api".into(),
        data: data.to_vec().into(),
    });
    let pieces: Vec<_> = pieces.collect();
    let stranger = tenant.client_for("worker/stranger", "", "").await;
    refused(
        stranger.worker().upload(tokio_stream::iter(pieces.clone())).await,
        Code::FailedPrecondition,
        "does not hold",
    );
    let part = worker.client.worker().upload(tokio_stream::iter(pieces)).await.unwrap().into_inner().part.unwrap();
    let mut result = turn_ending_at(1);
    result.repositories[0].bundle = Some(muster::NewPart { content: Some(Content::Uploaded(part.clone())) });
    assert!(worker.answer(&turn, Outcome::Turn(result)).await);

    let check = worker.assignment().await;
    assert!(
        matches!(&check.work, Some(Work::Verification(check)) if check.repositories[0].bundle.as_ref() == Some(&part))
    );
    let under = |work_id: &str| muster::DownloadRequest { work_id: work_id.into(), part_id: part.id.clone() };
    let chunks = worker.client.worker().download(under(&check.work_id)).await.unwrap().into_inner();
    assert!(chunks.map(|chunk| chunk.unwrap().data).collect::<Vec<_>>().await.concat() == bundle);
    refused(worker.client.worker().download(under(&turn.work_id)).await, Code::FailedPrecondition, "does not hold");
}
