use tonic::codegen::BoxStream;

use crate::proto::gibson::harness::v1::{harness_callback_service_server::HarnessCallbackService, *};

service!(HarnessCallbackService {
    open_job(OpenJobRequest, Headers) -> OpenJobResponse = open_job_by_callback;
    send_input(SendInputRequest, Headers) -> SendInputResponse = send_input_by_callback;
    close_job(CloseJobRequest, Headers) -> CloseJobResponse = close_job_by_callback;
    delegate_to_agent(DelegateToAgentRequest, Headers) -> DelegateToAgentResponse;
    pull_job(PullJobRequest) -> PullJobResponse;
    subscribe_input(SubscribeInputRequest) -> BoxStream<SubscribeInputResponse>;
    report_job_state(ReportJobStateRequest) -> ReportJobStateResponse;
    report_deliverable(ReportDeliverableRequest) -> ReportDeliverableResponse;
    put_session_context(PutSessionContextRequest) -> PutSessionContextResponse;
    get_session_context(GetSessionContextRequest) -> GetSessionContextResponse;
    delete_session_context(DeleteSessionContextRequest) -> DeleteSessionContextResponse;
    get_credential(GetCredentialRequest) -> GetCredentialResponse;
    submit_finding(SubmitFindingRequest) -> SubmitFindingResponse;
    get_mission_results(GetMissionResultsRequest) -> GetMissionResultsResponse;
    get_mission_status(GetMissionStatusRequest) -> GetMissionStatusResponse;
    get_mission_run_history(GetMissionRunHistoryRequest) -> GetMissionRunHistoryResponse;
});
