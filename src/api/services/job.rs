use crate::proto::gibson::job::v1::{job_service_server::JobService, *};

service!(JobService {
    get_job(GetJobRequest) -> GetJobResponse;
    list_jobs(ListJobsRequest) -> ListJobsResponse;
    close_job(CloseJobRequest) -> CloseJobResponse;
});
