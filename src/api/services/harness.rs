use crate::proto::gibson::harness::v1::{harness_callback_service_server::HarnessCallbackService, *};

service!(HarnessCallbackService {
    submit_finding(SubmitFindingRequest) -> SubmitFindingResponse;
});
