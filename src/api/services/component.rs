use crate::proto::gibson::component::v1::{component_service_server::ComponentService, *};

service!(ComponentService {
    submit_finding(SubmitFindingRequest) -> SubmitFindingResponse = submit_finding_as_json;
});
