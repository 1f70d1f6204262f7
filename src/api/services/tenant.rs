use crate::proto::muster::{tenant_service_server::TenantService, *};

service!(TenantService {
    apply_config(ApplyConfigRequest) -> ApplyConfigResponse;
    apply_mission(ApplyMissionRequest) -> ApplyMissionResponse;
    issue_token(IssueTokenRequest) -> IssueTokenResponse;
    validate_job(ValidateJobRequest) -> ValidateJobResponse;
    add_member(AddMemberRequest) -> AddMemberResponse;
});
