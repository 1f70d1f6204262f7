use tonic::codegen::BoxStream;

use crate::proto::muster::{run_service_server::RunService, *};

service!(RunService {
    start_run(StartRunRequest) -> Run;
    get_run(GetRunRequest) -> Run;
    list_runs(ListRunsRequest) -> ListRunsResponse;
    watch_run(WatchRunRequest) -> BoxStream<RunEvent>;
    stop_run(StopRunRequest) -> Run;
    get_node(GetNodeRequest) -> Node;
    pause_run(PauseRunRequest) -> Run;
    resume_run(ResumeRunRequest) -> Run;
    retry_run(RetryRunRequest) -> Run;
    get_checkpoint(GetCheckpointRequest) -> Checkpoint;
    download_bundle(DownloadBundleRequest) -> BoxStream<Chunk>;
});
