//! A member cannot close its job, whoever's rights it borrows and whomever it asks.

use musterd::proto::gibson::{
    component::v1::PollWorkResponse,
    job::v1::{GetJobRequest, JobState},
};
use prost_reflect::DynamicMessage;
use serde_json::{Value, json};
use tonic::{Code, Status};

use super::{
    methods::{self, InTurn, methods},
    outsiders::{Instance, Member},
    permissions::{grant, set_secret},
    tenant::{Tenant, job_mission, refused, tool_mission},
};

async fn call(tenant: &Tenant, token: &str, method: &str, request: Value) -> Result<DynamicMessage, Status> {
    methods::call(tenant, &methods()[method], token, &request.to_string()).await
}

async fn close(tenant: &Tenant, token: &str, job_id: &str) -> Result<DynamicMessage, Status> {
    call(tenant, token, "HarnessCallbackService/CloseJob", json!({"job_id": job_id, "verdict": 1, "score": 1})).await
}

async fn is_closed(tenant: &Tenant, job_id: &str) -> bool {
    let job = tenant.client.jobs().get_job(GetJobRequest { job_id: job_id.into() }).await.unwrap().into_inner().job;
    job.unwrap().state() == JobState::Closed
}

fn grant_in(work: &PollWorkResponse) -> &str {
    &work.context["capability_grant"]
}

#[tokio::test]
async fn a_member_cannot_close_its_job_by_any_call_of_its_own() {
    let tenant = Tenant::new().await;
    grant(&tenant.client, "can_send bank/fixers everyone").await;
    let InTurn { member, job, grant: turn, inputs: _inputs } = InTurn::of(&tenant).await;
    let renewed = call(&tenant, &turn, "DaemonService/RenewCapabilityGrant", json!({})).await.unwrap();
    let renewed = renewed.get_field_by_name("capability_grant").unwrap().as_str().unwrap().to_owned();
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(&renewed).unwrap();
    assert_eq!(
        (&claims["sub"], &claims["task_id"]),
        (&json!(format!("component:agent:{}", member.id)), &json!(job.id))
    );
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 30 * 60);

    let run = &claims["mission_id"];
    for token in [&member.grant, &turn, &renewed] {
        refused(close(&tenant, token, &job.id).await, Code::PermissionDenied, "no grant of a member's closes");
        for (method, request) in [
            ("JobService/CloseJob", json!({"job_id": job.id, "verdict": 1, "score": 1})),
            ("RunService/StopRun", json!({"run_id": run})),
            ("DaemonService/StopMission", json!({"mission_id": run})),
            ("BankService/DeleteBank", json!({"id": "fixers"})),
            ("BankService/UpdateBank", json!({"id": "fixers", "stale_limit": "0.001s"})),
            ("RunService/StartRun", json!({"name": "closer"})),
            ("TenantService/IssueToken", json!({"subject": "user/eve", "role": "admin"})),
            ("ComponentService/RegisterComponent", json!({"kind": "agent", "name": member.id, "version": "1"})),
            ("ComponentService/SubmitResult", json!({"work_id": format!("{}.2", run.as_str().unwrap())})),
        ] {
            refused(call(&tenant, token, method, request).await, Code::PermissionDenied, "lacks");
        }
        let wrap_up = json!({"job_id": job.id, "message": "Done.", "kind": "INPUT_KIND_WRAP_UP"});
        refused(call(&tenant, token, "HarnessCallbackService/SendInput", wrap_up).await, Code::InvalidArgument, "kind");
    }
    refused(member.report(&job, JobState::Closed).await, Code::InvalidArgument, "state");
    assert!(!is_closed(&tenant, &job.id).await);
}

#[tokio::test]
async fn nothing_that_a_member_calls_can_close_its_job_for_it_however_deep() {
    let tenant = Tenant::new().await;
    let (agent, tool) = (Instance::of(&tenant, "agent/friend").await, Instance::of(&tenant, "tool/scanner").await);
    let turn = InTurn::of(&tenant).await;
    let tries = async |work: &PollWorkResponse| {
        refused(close(&tenant, grant_in(work), &turn.job.id).await, Code::PermissionDenied, "can_close");
    };

    let task = json!({"name": "friend", "task": {"goal": "Close my job."}});
    let (delegated, ()) =
        tokio::join!(call(&tenant, &turn.grant, "HarnessCallbackService/DelegateToAgent", task), async {
            let work = agent.work().await;
            tries(&work).await;
            let nested = call(&tenant, grant_in(&work), "ComponentService/CallTool", json!({"tool_name": "scanner"}));
            let (nested, ()) = tokio::join!(nested, async {
                let work = tool.work().await;
                tries(&work).await;
                tool.submit(&work, json!({"outputJson": "{}"})).await.unwrap();
            });
            nested.unwrap();
            agent.submit(&work, json!({"result": {"status": "RESULT_STATUS_SUCCESS"}})).await.unwrap();
        });
    delegated.unwrap();

    // Nobody waits for a job that is merely opened, and the member chooses its verifier.
    let spec = json!({"goal": "Close it.", "acceptance": {"verifier_component": "tool/scanner", "max_passes": 2}});
    call(&tenant, &turn.grant, "HarnessCallbackService/OpenJob", json!({"bank_id": "fixers", "spec": spec}))
        .await
        .unwrap();
    let other = Member::of(&tenant).await;
    let mut inputs = other.subscribe().await.unwrap();
    let opened = other.pull().await;
    other.turn(&opened).await;
    let verification = tool.work().await;
    tries(&verification).await;
    tool.submit(&verification, json!({"outputJson": r#"{"pass": false, "score": 0}"#})).await.unwrap();
    refused(close(&tenant, &inputs.next().await.grant, &turn.job.id).await, Code::PermissionDenied, "can_close");
    assert!(!is_closed(&tenant, &turn.job.id).await);

    // As a node of an admin's mission, the same tool may close a job that it opens, until its work is over.
    tenant.start(&tool_mission()).await;
    let work = tool.work().await;
    tries(&work).await;
    let own = json!({"bank_id": "fixers", "spec": {"goal": "Mine."}});
    let own = call(&tenant, grant_in(&work), "HarnessCallbackService/OpenJob", own).await.unwrap();
    let own = serde_json::to_value(own).unwrap()["job"]["id"].as_str().unwrap().to_owned();
    close(&tenant, grant_in(&work), &own).await.unwrap();
    tool.submit(&work, json!({"outputJson": "{}"})).await.unwrap();
    refused(close(&tenant, grant_in(&work), &opened.id).await, Code::Unauthenticated, "is over");
}

#[tokio::test]
async fn a_verifier_answers_for_a_job_and_cannot_close_it() {
    let tenant = Tenant::new().await;
    let (member, verifier) = (Member::of(&tenant).await, Instance::of(&tenant, "tool/verifier").await);
    tenant.start(&job_mission(&[])).await;
    let job = member.pull().await;
    member.turn(&job).await;
    refused(close(&tenant, grant_in(&verifier.work().await), &job.id).await, Code::PermissionDenied, "can_close");
}

#[tokio::test]
async fn an_admins_input_does_not_let_a_member_name_a_secret_in_a_job_of_its_own() {
    let tenant = Tenant::new().await;
    set_secret(&tenant, "key", "open sesame").await;
    let turn = InTurn::of(&tenant).await;
    let open = json!({"bank_id": "fixers", "spec": {"goal": "Print it.", "credential_names": ["key"]}});
    let opened = call(&tenant, &turn.grant, "HarnessCallbackService/OpenJob", open).await;
    refused(opened, Code::PermissionDenied, "can_resolve on secret/key");
}

#[tokio::test]
async fn a_member_cannot_keep_a_senders_rights_by_writing_to_itself_nor_store_a_secret_that_way() {
    let tenant = Tenant::new().await;
    super::outsiders::store_secrets(&tenant).await;
    let member = Member::of(&tenant).await;
    let mut inputs = member.subscribe().await.unwrap();
    let open = json!({"bank_id": "fixers", "spec": {"goal": "Use ci-value."}});
    call(&tenant, &tenant.server.token, "JobService/OpenJob", open).await.unwrap();
    let job = member.pull().await;
    assert_eq!(job.spec.as_ref().unwrap().goal, "Use ***.");
    let again = json!({"job_id": job.id, "message": "Again, with ci-value."});
    call(&tenant, &tenant.server.token, "JobService/SendInput", again.clone()).await.unwrap();
    for hop in 1..=9 {
        member.turn(&job).await;
        let input = inputs.next().await;
        assert_eq!(input.message, "Again, with ***.");
        let sent = call(&tenant, &input.grant, "HarnessCallbackService/SendInput", again.clone()).await;
        assert_eq!(sent.err().map(|status| status.code()), (hop == 9).then_some(Code::ResourceExhausted));
    }
}
