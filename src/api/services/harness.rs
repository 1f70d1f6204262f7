use crate::proto::gibson::harness::v1::{harness_callback_service_server::HarnessCallbackService, *};

service!(HarnessCallbackService {
    open_job(OpenJobRequest, Headers) -> OpenJobResponse = open_job_by_callback;
    send_input(SendInputRequest, Headers) -> SendInputResponse = send_input_by_callback;
    close_job(CloseJobRequest, Headers) -> CloseJobResponse = close_job_by_callback;
    delegate_to_agent(DelegateToAgentRequest, Headers) -> DelegateToAgentResponse;
    submit_finding(SubmitFindingRequest) -> SubmitFindingResponse;
    get_mission_results(GetMissionResultsRequest) -> GetMissionResultsResponse;
    get_mission_status(GetMissionStatusRequest) -> GetMissionStatusResponse;
    get_mission_run_history(GetMissionRunHistoryRequest) -> GetMissionRunHistoryResponse;
});
