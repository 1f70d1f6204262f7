//! One tenant's flood, or one reader's stall, leaves the others alone.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use musterd::{
    client::Client,
    proto::muster::{self, link_request::Message, read_transcript_request::Of},
    types::limits::REQUEST_BYTES,
};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::sleep};
use tonic::{Code, Status, Streaming, transport::Endpoint};

use super::{conditions, slow_expression};
use crate::{
    server::{
        outsiders::eventually,
        stand_in::{self, usual_answer},
        tenant::{Tenant, refused, start_request, tool_mission},
    },
    support::{http, in_time},
};

async fn list(client: &Client) -> Result<usize, Status> {
    Ok(client.runs().list_runs(muster::ListRunsRequest::default()).await?.into_inner().runs.len())
}

async fn watch(client: &Client, run_id: &str) -> Result<Streaming<muster::RunEvent>, Status> {
    Ok(client.runs().watch_run(muster::WatchRunRequest { run_id: run_id.into(), since_seq: 0 }).await?.into_inner())
}

async fn run_to_end(client: &Client, mission: &serde_json::Value) -> muster::Run {
    let request = muster::StartRunRequest { wait: true, ..start_request(mission) };
    in_time("a run", client.runs().start_run(request)).await.unwrap().into_inner()
}

/// A client that takes 16 bytes of each reply, and no more until it is read.
fn stalling(tenant: &Tenant, token: &str) -> Client {
    let endpoint = Endpoint::from_shared(format!("http://{}", tenant.server.address)).unwrap();
    Client::new(endpoint.initial_stream_window_size(16).connect_lazy(), token).unwrap()
}

#[tokio::test]
async fn at_its_limit_of_calls_a_tenant_is_refused_while_its_workers_and_other_tenants_are_served() {
    let tenant = Tenant::serving(&["--max-calls", "2"]).await;
    let (other, worker) =
        (tenant.client_for("user/bo", "admin", "other").await, tenant.client_for("worker/w", "", "").await);
    let (client, mission) = (&tenant.client, tool_mission());
    let waiting = join_all([0, 1].map(async |_| {
        // It may meet the call that looks for the limit.
        let request = muster::StartRunRequest { wait: true, ..start_request(&mission) };
        eventually("a place", async || client.runs().start_run(request.clone()).await.ok()).await
    }));
    let meanwhile = async {
        let refusal = eventually("the limit", async || list(client).await.err()).await;
        refused::<()>(
            Err(refusal),
            Code::ResourceExhausted,
            "limit of 2 calls in flight; try again, or raise the server's --max-calls",
        );
        assert_eq!(list(&other).await.unwrap(), 0);
        let mut worker = stand_in::StandIn::link(worker, stand_in::hello()).await.unwrap();
        worker.step(usual_answer).await;
        worker.step(usual_answer).await;
    };
    tokio::join!(waiting, meanwhile);
    assert_eq!(eventually("a place", async || list(client).await.ok()).await, 2);
}

#[tokio::test]
async fn a_stream_keeps_its_place_until_its_reader_hangs_up() {
    let tenant = Tenant::serving(&["--max-streams", "1"]).await;
    let id = tenant.start(&tool_mission()).await;
    let first = watch(&tenant.client, &id).await.unwrap();
    refused(watch(&tenant.client, &id).await, Code::ResourceExhausted, "--max-streams");
    assert_eq!(list(&tenant.client).await.unwrap(), 1);
    drop(first);
    eventually("a place", async || watch(&tenant.client, &id).await.ok()).await;
}

#[tokio::test]
async fn large_requests_fill_only_their_own_tenants_memory_and_small_ones_still_pass() {
    let tenant = Tenant::serving(&["--max-request-memory", "128MiB"]).await;
    let other = tenant.client_for("user/bo", "admin", "other").await;
    let mut large = conditions(["true"]);
    large["description"] = "x".repeat(100_000).into();
    let begun = format!(
        "POST /muster.v1.RunService/StartRun HTTP/1.1\r\nhost: test\r\ncontent-type: application/grpc-web\r\n\
         authorization: Bearer {}\r\ncontent-length: {}\r\n\r\n\0",
        tenant.server.token,
        REQUEST_BYTES + 5
    );
    let (hog, refusal) = eventually("the limit", async || {
        let mut hog = TcpStream::connect(&tenant.server.address).await.unwrap();
        hog.write_all(&[begun.as_bytes(), &(REQUEST_BYTES as u32).to_be_bytes()].concat()).await.unwrap();
        list(&tenant.client).await.unwrap();
        Some((hog, tenant.client.runs().start_run(start_request(&large)).await.err()?))
    })
    .await;
    refused::<()>(Err(refusal), Code::ResourceExhausted, "128 MiB for requests in flight");
    assert_eq!(run_to_end(&other, &large).await.status, "completed");
    assert_eq!(run_to_end(&tenant.client, &conditions(["true"])).await.status, "completed");
    drop(hog);
    eventually("room", async || tenant.client.runs().start_run(start_request(&large)).await.ok()).await;
}

#[tokio::test]
async fn minutes_of_one_tenants_expressions_do_not_come_before_anothers() {
    let tenant = Tenant::new().await;
    let other = tenant.client_for("user/bo", "admin", "other").await;
    let flood = tenant.start(&conditions(vec![slow_expression(); 40])).await;
    assert_eq!(run_to_end(&other, &conditions(["true"])).await.status, "completed");
    let waiting = tenant.run(&flood).await.nodes.iter().filter(|node| node.status != "failed").count();
    assert!(waiting > 20, "{waiting}");
}

#[tokio::test]
async fn readers_that_stop_in_mid_stream_keep_no_connection_to_the_database() {
    let tenant = Tenant::new().await;
    let (mut worker, id) = (tenant.worker().await, tenant.start(&tool_mission()).await);
    let work = worker.assignment().await;
    let entries = vec![muster::LogEntry { kind: "text".into(), text: "x".repeat(100), tool: String::new() }];
    worker
        .client
        .attempts()
        .log(muster::LogRequest { work_id: work.work_id.clone(), offset: 0, entries })
        .await
        .unwrap();
    let stalling = stalling(&tenant, &tenant.server.token);
    let mut readers = Vec::new();
    for _ in 0..20 {
        let request = muster::ReadTranscriptRequest { of: Some(Of::RunId(id.clone())), since_seq: 0, follow: true };
        readers.push(stalling.supervision().read_transcript(request).await.unwrap().into_inner());
    }
    assert!(worker.answer(&work, usual_answer(&work)).await);
    assert_eq!(tenant.ended(&id).await.status, "completed");
    assert_eq!(readers[0].message().await.unwrap().unwrap().entry.unwrap().text.len(), 100);
    let ready = http().get(format!("http://{}/readyz", tenant.server.address)).send().await.unwrap();
    assert_eq!(ready.status(), 200);
}

#[tokio::test]
async fn a_worker_that_talks_and_never_reads_is_cut_off() {
    let mut project = crate::support::Project::new().await;
    project.env.insert("MUSTER_LOG", "musterd::api::link=debug".into());
    let mut tenant = Tenant::of(project, &["--lease", "2s"]).await;
    let deaf = stalling(&tenant, &tenant.token("worker/deaf", "", "").await);
    // Each job that it claims to keep is answered with a notice to let go of it.
    let kept_jobs = Vec::from_iter((0..2_000).map(|_| musterd::types::JobId::generate().to_string()));
    let heartbeat = Message::Heartbeat(muster::Heartbeat { kept_jobs, ..Default::default() });
    let heartbeats = stream::repeat(heartbeat).then(|heartbeat| sleep(Duration::from_millis(200)).map(|()| heartbeat));
    let said = stream::iter([Message::Hello(stand_in::hello())]).chain(heartbeats);
    let said = said.map(|message| muster::LinkRequest { message: Some(message) });
    let _unread = deaf.worker().link(said).await.unwrap();
    tenant.server.process.says("read nothing for a whole lease").await;
}
