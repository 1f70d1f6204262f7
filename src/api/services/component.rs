use crate::proto::gibson::component::v1::component_service_server::ComponentService;

service!(ComponentService {});
