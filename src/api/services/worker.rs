use tonic::{Streaming, codegen::BoxStream};

use crate::proto::muster::{worker_service_server::WorkerService, *};

service!(WorkerService {
    link(Streaming<LinkRequest>) -> BoxStream<LinkResponse>;
    upload(Streaming<UploadRequest>) -> UploadResponse;
    download(DownloadRequest) -> BoxStream<Chunk>;
});
