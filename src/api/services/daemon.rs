use tonic::{Request, Response};

use crate::api::error::Result;
use crate::proto::gibson::daemon::v1::{daemon_service_server::DaemonService, *};

service!(DaemonService {
    query_plugin(QueryPluginRequest, Headers) -> QueryPluginResponse;
    renew_capability_grant(RenewCapabilityGrantRequest) -> RenewCapabilityGrantResponse;
}
    // These two need no token.
    async fn connect(&self, _: Request<ConnectRequest>) -> Result<Response<ConnectResponse>> {
        Ok(Response::new(ConnectResponse {
            daemon_version: env!("CARGO_PKG_VERSION").to_owned(),
            session_id: uuid::Uuid::now_v7().to_string(),
            grpc_address: self.address.to_string(),
        }))
    }

    async fn ping(&self, _: Request<PingRequest>) -> Result<Response<PingResponse>> {
        Ok(Response::new(PingResponse { timestamp: self.store.now().seconds() }))
    }
);
