use tonic::{Request, Response, codegen::BoxStream};

use crate::api::error::Result;
use crate::proto::gibson::daemon::v1::{daemon_service_server::DaemonService, *};

service!(DaemonService {
    query_plugin(QueryPluginRequest, Headers) -> QueryPluginResponse;
    create_mission_definition(CreateMissionDefinitionRequest) -> CreateMissionDefinitionResponse;
    update_mission_definition(UpdateMissionDefinitionRequest) -> UpdateMissionDefinitionResponse;
    get_mission_definition(GetMissionDefinitionRequest) -> GetMissionDefinitionResponse;
    list_mission_definitions(ListMissionDefinitionsRequest) -> ListMissionDefinitionsResponse;
    get_mission_graph(GetMissionGraphRequest) -> GetMissionGraphResponse;
    get_mission_layout(GetMissionLayoutRequest) -> GetMissionLayoutResponse;
    save_mission_layout(SaveMissionLayoutRequest) -> SaveMissionLayoutResponse;
    create_target(CreateTargetRequest) -> CreateTargetResponse;
    get_target(GetTargetRequest) -> GetTargetResponse;
    list_targets(ListTargetsRequest) -> ListTargetsResponse;
    update_target(UpdateTargetRequest) -> UpdateTargetResponse;
    delete_target(DeleteTargetRequest) -> DeleteTargetResponse;
    create_mission(CreateMissionRequest) -> CreateMissionResponse;
    run_mission(RunMissionRequest) -> BoxStream<RunMissionResponse>;
    resume_mission(ResumeMissionRequest) -> BoxStream<ResumeMissionResponse>;
    pause_mission(PauseMissionRequest) -> PauseMissionResponse;
    stop_mission(StopMissionRequest) -> StopMissionResponse;
    list_missions(ListMissionsRequest) -> ListMissionsResponse;
    get_mission_history(GetMissionHistoryRequest) -> GetMissionHistoryResponse;
    status(StatusRequest) -> StatusResponse;
    subscribe(SubscribeRequest) -> BoxStream<SubscribeResponse>;
    list_agents(ListAgentsRequest) -> ListAgentsResponse;
    list_tools(ListToolsRequest) -> ListToolsResponse;
    list_plugins(ListPluginsRequest) -> ListPluginsResponse;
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
