use std::fs;

use musterd::proto::{
    gibson::{
        component::v1 as component,
        harness::v1 as harness,
        secrets::v1::{DeleteSecretRequest, ListSecretsRequest, SetSecretRequest},
    },
    muster::{self, act_request::Act},
};
use sea_orm::{ConnectionTrait, Database, Statement};
use serde_json::json;
use tonic::Code;

use super::{
    stand_in::{self, usual_answer},
    tenant::{Tenant, bank, connector, job_mission, refused, start_request, tool_mission},
};

async fn set(tenant: &Tenant, name: &str, value: &str) -> i64 {
    let request = SetSecretRequest { name: name.into(), value: value.into(), category: 0 };
    tenant.client.secrets().set_secret(request).await.unwrap().into_inner().metadata.unwrap().version
}

#[tokio::test]
async fn each_assignment_carries_the_secrets_it_needs_and_no_others() {
    let tenant = Tenant::new().await;
    for name in ["listed", "unlisted", "forge"] {
        set(&tenant, name, &format!("value of {name}")).await;
    }
    tenant.apply(bank(), muster::ConnectorConfig { secret: "forge".into(), ..connector() }).await;
    let mut worker = tenant.worker().await;
    tenant.start(&job_mission(&[("/job_config/job/credential_names", json!(["listed"]))])).await;
    let turn = worker.step(usual_answer).await;
    assert_eq!(Vec::from_iter(turn.secrets), [("listed".to_owned(), "value of listed".into())]);
    assert_eq!(turn.connectors[0].token, "value of forge");
    assert!(worker.assignment().await.secrets.is_empty(), "the verifier gets none of the job's credentials");
}

#[tokio::test]
async fn a_connectors_token_is_never_a_credential_or_a_tools_secret() {
    let tenant = Tenant::new().await;
    set(&tenant, "forge", "the token").await;
    tenant.apply(bank(), muster::ConnectorConfig { secret: "forge".into(), ..connector() }).await;
    let greedy = start_request(&job_mission(&[("/job_config/job/credential_names", json!(["forge"]))]));
    refused(tenant.client.runs().start_run(greedy).await, Code::FailedPrecondition, "the token of connector `git`");

    let mut hello = stand_in::hello();
    hello.tools[0].secrets.push("forge".into());
    let _worker = tenant.worker_saying(hello).await;
    let run = tenant.ended(&tenant.start(&tool_mission()).await).await;
    assert!(run.error().contains("the token of connector `git`"), "{run:?}");
}

#[tokio::test]
async fn secrets_are_versioned_listed_and_deleted() {
    let tenant = Tenant::new().await;
    assert_eq!([set(&tenant, "a", "1").await, set(&tenant, "a", "1").await, set(&tenant, "a", "2").await], [1, 1, 2]);
    set(&tenant, "b", "1").await;
    let list = async |page_token| {
        let request = ListSecretsRequest { page_size: 1, page_token, ..Default::default() };
        tenant.client.secrets().list_secrets(request).await.unwrap().into_inner()
    };
    let second = list(list(String::new()).await.next_page_token).await;
    assert_eq!((second.secrets[0].name.as_str(), second.total, second.next_page_token.as_str()), ("b", 2, ""));
    let delete = async || tenant.client.secrets().delete_secret(DeleteSecretRequest { name: "a".into() }).await;
    delete().await.unwrap();
    refused(delete().await, Code::NotFound, "no secret `a`");
}

#[tokio::test]
async fn secrets_are_stored_encrypted_and_the_server_starts_only_with_their_key() {
    let mut tenant = Tenant::new().await;
    set(&tenant, "token", "plain-as-day").await;
    tenant.server.kill().await;
    let database = Database::connect(tenant.database_url()).await.unwrap();
    let query =
        Statement::from_string(database.get_database_backend(), "SELECT body FROM catalog WHERE kind = 'secret'");
    let body: Vec<u8> = database.query_one_raw(query).await.unwrap().unwrap().try_get_by_index(0).unwrap();
    let body = String::from_utf8(body).unwrap();
    assert!(!body.contains("plain-as-day") && !body.contains("cGxhaW4tYXMtZGF5"), "{body}");

    let (key, serve) = (tenant.project.data_dir().join("key"), ["serve", "--listen", "127.0.0.1:0"]);
    fs::remove_file(&key).unwrap();
    tenant.project.muster(&serve).await.exits(1).said("the database holds secrets");
    assert!(!key.exists());
    fs::write(&key, "another key, long enough to be taken for one").unwrap();
    tenant.project.muster(&serve).await.exits(1).said("were not stored with the key");
}

#[tokio::test]
async fn a_workers_token_fetches_no_secret_by_name_and_none_once_its_lease_is_over() {
    let tenant = Tenant::new().await;
    set(&tenant, "listed", "open sesame").await;
    let (mut worker, client) = (tenant.worker().await, tenant.client_for("worker/test", "", "").await);
    tenant.start(&job_mission(&[("/job_config/job/credential_names", json!(["listed"]))])).await;
    let turn = worker.assignment().await;
    let request = component::GetCredentialRequest { work_id: turn.work_id.clone(), name: "listed".into() };
    refused(client.components().get_credential(request).await, Code::PermissionDenied, "");
    let request = harness::GetCredentialRequest { context: None, name: "listed".into() };
    refused(client.harness().get_credential(request).await, Code::PermissionDenied, "");

    let fetch = || muster::ActRequest { work_id: turn.work_id.clone(), act: Some(Act::Credential("listed".into())) };
    assert_eq!(client.attempts().act(fetch()).await.unwrap().into_inner().text, "open sesame");
    worker.answer(&turn, usual_answer(&turn)).await;
    refused(client.attempts().act(fetch()).await, Code::FailedPrecondition, "");
}
