use tonic::codegen::BoxStream;

use crate::proto::gibson::job::v1::{job_service_server::JobService, *};

service!(JobService {
    open_job(OpenJobRequest, Headers) -> OpenJobResponse;
    send_input(SendInputRequest, Headers) -> SendInputResponse;
    close_job(CloseJobRequest, Headers) -> CloseJobResponse;
    get_job(GetJobRequest) -> GetJobResponse;
    list_jobs(ListJobsRequest) -> ListJobsResponse;
    stream_job_events(StreamJobEventsRequest) -> BoxStream<StreamJobEventsResponse>;
});
