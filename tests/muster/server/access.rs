use musterd::{
    client::Client,
    proto::{
        DESCRIPTORS,
        gibson::{bank::v1 as bank, job::v1 as job},
        muster,
    },
};
use tokio_stream::StreamExt;
use tonic::{Code, Request, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use super::{
    stand_in::{self, StandIn},
    tenant::{Tenant, job_mission, refused, start_request, tool_mission},
};

async fn channel(tenant: &Tenant) -> Channel {
    Channel::from_shared(format!("http://{}", tenant.server.address)).unwrap().connect().await.unwrap()
}

/// Calls a method with an empty request.
async fn call(channel: &Channel, path: &str, headers: &[(&'static str, &str)]) -> Code {
    let mut request = Request::new(());
    for (name, value) in headers {
        request.metadata_mut().insert(*name, value.parse().unwrap());
    }
    let mut grpc = tonic::client::Grpc::new(channel.clone());
    grpc.ready().await.unwrap();
    let answer =
        grpc.server_streaming::<(), (), _>(request, path.parse().unwrap(), tonic_prost::ProstCodec::default()).await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn a_token_that_another_server_signed_or_that_nobody_did_is_refused() {
    let (tenant, elsewhere) = tokio::join!(Tenant::new(), Tenant::new());
    // The header says {"alg":"none"}.
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", tenant.server.token.split('.').nth(1).unwrap());
    for token in [&elsewhere.server.token, &unsigned] {
        let answer =
            call(&channel(&tenant).await, "/muster.v1.RunService/ListRuns", &[("x-capability-grant", token)]).await;
        assert_eq!(answer, Code::Unauthenticated);
    }
}

#[tokio::test]
async fn the_tenant_comes_from_the_token_and_sees_nothing_of_another() {
    let tenant = Tenant::new().await;
    let run_id = tenant.start(&job_mission(&[])).await;
    let job_id = tenant.job_id(&run_id).await;
    let rival = tenant.client_for("user/operator", "admin", "rival").await;

    refused(rival.runs().get_run(muster::GetRunRequest { run_id: run_id.clone() }).await, Code::NotFound, "no run");
    refused(rival.runs().stop_run(muster::StopRunRequest { run_id: run_id.clone() }).await, Code::NotFound, "no run");
    refused(
        rival.runs().watch_run(muster::WatchRunRequest { run_id: run_id.clone(), since_seq: 0 }).await,
        Code::NotFound,
        "no run",
    );
    refused(
        rival.runs().get_checkpoint(muster::GetCheckpointRequest { job_id: job_id.clone() }).await,
        Code::NotFound,
        "no job",
    );
    refused(
        rival.jobs().close_job(job::CloseJobRequest { job_id, verdict: 1, score: 1.0, ..Default::default() }).await,
        Code::NotFound,
        "no job",
    );
    refused(rival.banks().get_bank(bank::GetBankRequest { id: "fixers".into() }).await, Code::NotFound, "no bank");
    assert!(rival.runs().list_runs(muster::ListRunsRequest::default()).await.unwrap().into_inner().runs.is_empty());
    assert!(rival.jobs().list_jobs(job::ListJobsRequest::default()).await.unwrap().into_inner().jobs.is_empty());
    let reaching = muster::IssueTokenRequest {
        subject: "user/spy".into(),
        role: "admin".into(),
        tenant: "default".into(),
        ..Default::default()
    };
    refused(rival.tenant().issue_token(reaching).await, Code::PermissionDenied, "operator");

    let _worker = StandIn::link(tenant.client_for("worker/test", "", "rival").await, stand_in::hello()).await.unwrap();
    assert!(tenant.run(&run_id).await.nodes[0].summary.starts_with("waiting for a member"));
    let bearer = format!("Bearer {}", tenant.server.token);
    let (channel, path) = (channel(&tenant).await, "/muster.v1.RunService/ListRuns");
    for (named, code) in [("default", Code::Ok), ("rival", Code::PermissionDenied)] {
        assert_eq!(call(&channel, path, &[("authorization", &bearer), ("x-gibson-tenant", named)]).await, code);
    }
}

#[tokio::test]
async fn a_writer_is_refused_what_is_for_admins_with_the_relation_named() {
    let tenant = Tenant::new().await;
    let writer = tenant.client_for("user/writer", "writer", "").await;
    refused(
        writer.runs().start_run(start_request(&tool_mission())).await,
        Code::PermissionDenied,
        "can_execute on tool/scanner",
    );
    refused(writer.runs().start_run(start_request(&job_mission(&[]))).await, Code::NotFound, "can_send");
    refused(
        writer.tenant().apply_config(muster::ApplyConfigRequest::default()).await,
        Code::PermissionDenied,
        "admin role",
    );
    refused(
        writer.tenant().issue_token(muster::IssueTokenRequest::default()).await,
        Code::PermissionDenied,
        "admin role",
    );
    refused(
        StandIn::link(tenant.client.clone(), stand_in::hello()).await,
        Code::PermissionDenied,
        "muster token worker",
    );
}

#[tokio::test]
async fn an_expiring_token_ends_its_open_streams() {
    let tenant = Tenant::new().await;
    let run_id = tenant.start(&tool_mission()).await;
    let lifetime = Some(prost_types::Duration { seconds: 2, nanos: 0 });
    let request = muster::IssueTokenRequest {
        subject: "user/brief".into(),
        role: "member".into(),
        lifetime,
        ..Default::default()
    };
    let token = tenant.client.tenant().issue_token(request).await.unwrap().into_inner().token;
    let brief = Client::connect(&tenant.server.address, &token).unwrap();
    let watch = async || {
        let events = brief.runs().watch_run(muster::WatchRunRequest { run_id: run_id.clone(), since_seq: 0 }).await?;
        events.into_inner().collect::<Result<Vec<_>, _>>().await
    };
    refused(watch().await, Code::Unauthenticated, "expired");
    refused(brief.runs().list_runs(muster::ListRunsRequest::default()).await, Code::Unauthenticated, "expired");
}

#[tokio::test]
async fn health_and_reflection_know_every_service() {
    let tenant = Tenant::new().await;
    let channel = channel(&tenant).await;
    let question = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        host: String::new(),
    };
    let answers =
        ServerReflectionClient::new(channel.clone()).server_reflection_info(tokio_stream::once(question)).await;
    let answer = answers.unwrap().into_inner().message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(listed)) = answer else { panic!("{answer:?}") };
    for service in DESCRIPTORS.services().map(|service| service.full_name().to_owned()) {
        assert!(listed.service.iter().any(|listed| listed.name == service), "{service}");
        let health = HealthClient::new(channel.clone()).check(HealthCheckRequest { service }).await.unwrap();
        assert_eq!(health.into_inner().status(), ServingStatus::Serving);
    }
}
