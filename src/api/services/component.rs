use crate::proto::gibson::component::v1::{component_service_server::ComponentService, *};

service!(ComponentService {
    call_tool(CallToolRequest, Headers) -> CallToolResponse;
    delegate_to_agent(DelegateToAgentRequest, Headers) -> DelegateToAgentResponse = delegate_from_component;
    register_component(RegisterComponentRequest) -> RegisterComponentResponse;
    heartbeat(HeartbeatRequest) -> HeartbeatResponse;
    poll_work(PollWorkRequest) -> PollWorkResponse;
    submit_result(SubmitResultRequest) -> SubmitResultResponse;
    get_credential(GetCredentialRequest) -> GetCredentialResponse = get_component_credential;
    submit_finding(SubmitFindingRequest) -> SubmitFindingResponse = submit_finding_as_json;
    get_mission_results(GetMissionResultsRequest) -> GetMissionResultsResponse = get_mission_results_json;
    get_mission_status(GetMissionStatusRequest) -> GetMissionStatusResponse = get_mission_status_json;
    get_mission_run_history(GetMissionRunHistoryRequest) -> GetMissionRunHistoryResponse = get_mission_run_history_json;
});
