//! The gRPC services. A method that is not listed here answers UNIMPLEMENTED.

use tonic::{Request, Response, Status, Streaming, codegen::BoxStream, service::Routes};

use super::{error::Result, ops::Ops};
use crate::{
    auth::Caller,
    proto::{
        DESCRIPTOR_SET,
        gibson::{
            bank::v1::{self as bank, bank_service_server::*},
            component::v1::component_service_server::*,
            daemon::v1::{self as daemon, daemon_service_server::*},
            harness::v1::harness_callback_service_server::*,
            job::v1::{self as job, job_service_server::*},
            secrets::v1::{self as secrets, secrets_service_server::*},
        },
        muster::{self, run_service_server::*, tenant_service_server::*, worker_service_server::*},
    },
    types::limits::REQUEST_BYTES,
};

pub async fn routes(ops: &Ops) -> anyhow::Result<Routes> {
    let (health, health_service) = tonic_health::server::health_reporter();
    let reflection = || {
        let builder =
            tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTOR_SET);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let mut routes = Routes::builder();
    routes.add_service(health_service).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
    macro_rules! add {
        ($($server:ident),*) => {$(
            routes.add_service($server::new(ops.clone()).max_decoding_message_size(REQUEST_BYTES));
            health.set_serving::<$server<Ops>>().await;
        )*};
    }
    add!(RunServiceServer, TenantServiceServer, WorkerServiceServer, DaemonServiceServer, BankServiceServer);
    add!(JobServiceServer, SecretsServiceServer, ComponentServiceServer, HarnessCallbackServiceServer);
    Ok(routes.routes().prepare())
}

/// Implements each method by the operation of the same name.
macro_rules! service {
    ($service:ident { $($method:ident($request:ty) -> $response:ty;)* }) => {
        #[tonic::async_trait]
        impl $service for Ops {$(
            async fn $method(&self, mut request: Request<$request>) -> Result<Response<$response>> {
                let caller = request.extensions_mut().remove::<Caller>();
                let caller = caller.ok_or_else(|| Status::unauthenticated("this method needs a token"))?;
                Ops::$method(self, &caller, request.into_inner()).await.map(Response::new)
            }
        )*}
    };
}

service!(RunService {
    start_run(muster::StartRunRequest) -> muster::Run;
    get_run(muster::GetRunRequest) -> muster::Run;
    list_runs(muster::ListRunsRequest) -> muster::ListRunsResponse;
    watch_run(muster::WatchRunRequest) -> BoxStream<muster::RunEvent>;
    stop_run(muster::StopRunRequest) -> muster::Run;
    get_checkpoint(muster::GetCheckpointRequest) -> muster::Checkpoint;
    download_bundle(muster::DownloadBundleRequest) -> BoxStream<muster::Chunk>;
});

service!(TenantService {
    apply_config(muster::ApplyConfigRequest) -> muster::ApplyConfigResponse;
    apply_mission(muster::ApplyMissionRequest) -> muster::ApplyMissionResponse;
    issue_token(muster::IssueTokenRequest) -> muster::IssueTokenResponse;
});

service!(WorkerService {
    link(Streaming<muster::LinkRequest>) -> BoxStream<muster::LinkResponse>;
    upload(Streaming<muster::UploadRequest>) -> muster::UploadResponse;
    download(muster::DownloadRequest) -> BoxStream<muster::Chunk>;
});

service!(BankService {
    get_bank(bank::GetBankRequest) -> bank::GetBankResponse;
    list_banks(bank::ListBanksRequest) -> bank::ListBanksResponse;
    list_members(bank::ListMembersRequest) -> bank::ListMembersResponse;
    delete_bank(bank::DeleteBankRequest) -> bank::DeleteBankResponse;
});

service!(JobService {
    get_job(job::GetJobRequest) -> job::GetJobResponse;
    list_jobs(job::ListJobsRequest) -> job::ListJobsResponse;
    close_job(job::CloseJobRequest) -> job::CloseJobResponse;
});

service!(SecretsService {
    set_secret(secrets::SetSecretRequest) -> secrets::SetSecretResponse;
    get_secret(secrets::GetSecretRequest) -> secrets::GetSecretResponse;
    list_secrets(secrets::ListSecretsRequest) -> secrets::ListSecretsResponse;
    delete_secret(secrets::DeleteSecretRequest) -> secrets::DeleteSecretResponse;
});

service!(ComponentService {});
service!(HarnessCallbackService {});

#[tonic::async_trait]
impl DaemonService for Ops {
    async fn connect(&self, _: Request<daemon::ConnectRequest>) -> Result<Response<daemon::ConnectResponse>> {
        Ok(Response::new(daemon::ConnectResponse {
            daemon_version: env!("CARGO_PKG_VERSION").to_owned(),
            session_id: uuid::Uuid::now_v7().to_string(),
            grpc_address: self.address.to_string(),
        }))
    }

    async fn ping(&self, _: Request<daemon::PingRequest>) -> Result<Response<daemon::PingResponse>> {
        Ok(Response::new(daemon::PingResponse { timestamp: self.store.now().seconds() }))
    }
}
