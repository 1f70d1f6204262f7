//! Grants, revocation, the audit record and masking.

use musterd::{
    client::Client,
    proto::{
        gibson::{bank::v1 as bank, job::v1 as job, secrets::v1 as secrets},
        muster::{self, revoke_tokens_request::Which, work_result::Outcome},
    },
};
use serde_json::json;
use tokio_stream::StreamExt;
use tonic::{Code, Status};

use super::{
    stand_in::{failure, reported, turn_ending_at, usual_answer},
    tenant::{Tenant, job_mission, output, refused, start_request, tool_mission, tool_node},
};
use crate::support::in_time;

/// From `RELATION OBJECT SUBJECT`.
fn permission(words: &str) -> muster::Permission {
    let [relation, object, subject] = words.split(' ').map(str::to_owned).collect::<Vec<_>>().try_into().unwrap();
    muster::Permission { relation, object, subject, ..Default::default() }
}

pub async fn grant(client: &Client, words: &str) {
    client.access().grant(permission(words)).await.unwrap();
}

async fn revoke(client: &Client, words: &str) {
    client.access().revoke(permission(words)).await.unwrap();
}

pub async fn revoke_tokens(client: &Client, which: Which) -> Result<(), Status> {
    client.access().revoke_tokens(muster::RevokeTokensRequest { which: Some(which) }).await.map(drop)
}

pub async fn set_secret(tenant: &Tenant, name: &str, value: &str) {
    let request = secrets::SetSecretRequest { name: name.into(), value: value.into(), category: 0 };
    tenant.client.secrets().set_secret(request).await.unwrap();
}

async fn start(client: &Client, mission: &serde_json::Value) -> Result<String, Status> {
    Ok(client.runs().start_run(start_request(mission)).await?.into_inner().id)
}

async fn list_runs(client: &Client) -> Result<(), Status> {
    client.runs().list_runs(muster::ListRunsRequest::default()).await.map(drop)
}

/// Opens a stream, and returns how it will end.
async fn watch(client: &Client, run_id: &str) -> impl Future<Output = Result<Vec<muster::RunEvent>, Status>> + use<> {
    let events = client.runs().watch_run(muster::WatchRunRequest { run_id: run_id.into(), since_seq: 0 }).await;
    in_time("the stream's end", events.unwrap().into_inner().collect())
}

#[tokio::test]
async fn each_relation_opens_what_it_names_and_no_more() {
    let tenant = Tenant::new().await;
    let (admin, ada) = (&tenant.client, tenant.client_for("user/ada", "writer", "").await);
    set_secret(&tenant, "key", "open sesame").await;
    let mission = job_mission(&[("/job_config/job/credential_names", json!(["key"]))]);
    let others = tenant.job_id(&tenant.start(&mission).await).await;
    let read = async |id: &str| ada.jobs().get_job(job::GetJobRequest { job_id: id.into() }).await;
    let banks = async || ada.banks().list_banks(bank::ListBanksRequest::default()).await.unwrap().into_inner().banks;

    refused(start(&ada, &mission).await, Code::NotFound, "no bank `fixers`");
    refused(read(&others).await, Code::NotFound, "no job");
    assert!(banks().await.is_empty());
    grant(admin, "can_read bank/fixers user/ada").await;
    read(&others).await.unwrap();
    assert_eq!(banks().await.len(), 1);
    for (missing, words) in [
        ("can_send on bank/fixers", "can_send bank/fixers user/ada"),
        ("can_execute on tool/verifier", "can_execute tool/verifier everyone"),
        ("can_resolve on secret/key", "can_resolve secret/key user/ada"),
    ] {
        refused(start(&ada, &mission).await, Code::PermissionDenied, missing);
        refused(ada.access().grant(permission(words)).await, Code::PermissionDenied, "user/ada lacks");
        grant(admin, words).await;
    }
    let own = tenant.job_id(&start(&ada, &mission).await.unwrap()).await;
    let close = job::CloseJobRequest { job_id: own.clone(), verdict: 1, score: 1.0, ..Default::default() };
    refused(ada.jobs().close_job(close).await, Code::PermissionDenied, "can_close");

    revoke(admin, "can_send bank/fixers user/ada").await;
    revoke(admin, "can_read bank/fixers user/ada").await;
    refused(read(&others).await, Code::NotFound, "no job");
    read(&own).await.expect("its opener reads a job");
}

#[tokio::test]
async fn a_grant_that_could_never_hold_is_refused_and_none_passes_to_a_namesake() {
    let tenant = Tenant::new().await;
    let admin = &tenant.client;
    for (words, code, why) in [
        ("can_fly bank/fixers everyone", Code::InvalidArgument, "relation"),
        ("can_send tool/scanner everyone", Code::InvalidArgument, "bank/NAME"),
        ("can_send bank/fixer everyone", Code::NotFound, "did you mean `fixers`"),
        ("can_send bank/fixers worker/one", Code::InvalidArgument, "subject"),
        ("can_resolve secret/none everyone", Code::NotFound, "no secret"),
    ] {
        refused(admin.access().grant(permission(words)).await, code, why);
    }
    refused(admin.access().revoke(permission("can_send bank/fixers user/ada")).await, Code::NotFound, "no grant");

    set_secret(&tenant, "key", "open sesame").await;
    for words in ["can_send bank/fixers user/ada", "can_resolve secret/key user/bob", "can_execute agent/a everyone"] {
        grant(admin, words).await;
    }
    let objects = async |client: &Client| {
        let listed = client.access().list_grants(muster::ListGrantsRequest::default()).await.unwrap().into_inner();
        listed.grants.into_iter().map(|grant| grant.object).collect::<Vec<_>>()
    };
    assert_eq!(objects(&tenant.client_for("user/ada", "member", "").await).await, ["agent/a", "bank/fixers"]);
    admin.banks().delete_bank(bank::DeleteBankRequest { id: "fixers".into() }).await.unwrap();
    admin.secrets().delete_secret(secrets::DeleteSecretRequest { name: "key".into() }).await.unwrap();
    tenant.apply(super::tenant::bank(), super::tenant::connector()).await;
    set_secret(&tenant, "key", "another").await;
    assert_eq!(objects(admin).await, ["agent/a"]);
}

#[tokio::test]
async fn a_run_dispatches_nothing_more_once_its_starter_has_lost_the_right() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let mission = json!({"name": "two", "nodes": {"a": tool_node(json!({}), &[]), "b": tool_node(json!({}), &["a"])}});
    for why in ["user/ada lacks can_execute on tool/scanner", "user/ada, who has been revoked"] {
        grant(&tenant.client, "can_execute tool/scanner user/ada").await;
        let run_id = start(&tenant.client_for("user/ada", "writer", "").await, &mission).await.unwrap();
        let first = worker.assignment().await;
        if why.contains("lacks") {
            revoke(&tenant.client, "can_execute tool/scanner user/ada").await;
        } else {
            revoke_tokens(&tenant.client, Which::Subject("user/ada".into())).await.unwrap();
        }
        assert!(worker.answer(&first, usual_answer(&first)).await);
        let run = tenant.ended(&run_id).await;
        assert!(run.error().contains(why), "{run:?}");
    }
    let run_id = start(&tenant.client_for("user/ada", "writer", "").await, &tool_mission()).await.unwrap();
    worker.step(usual_answer).await;
    assert_eq!(tenant.ended(&run_id).await.status, "completed", "a later token starts afresh");
}

#[tokio::test]
async fn revoking_a_token_ends_its_streams_and_leaves_the_subjects_others() {
    let tenant = Tenant::new().await;
    let run_id = tenant.start(&tool_mission()).await;
    let token = tenant.token("user/ada", "member", "").await;
    let (lost, kept) = (tenant.client.with_token(&token).unwrap(), tenant.client_for("user/ada", "member", "").await);
    let stream = watch(&lost, &run_id).await;

    let rival = tenant.client_for("user/eve", "admin", "rival").await;
    refused(revoke_tokens(&rival, Which::Token(token.clone())).await, Code::NotFound, "no such token");
    refused(revoke_tokens(&tenant.client, Which::Token(run_id)).await, Code::NotFound, "no such token");
    revoke_tokens(&tenant.client, Which::Token(token)).await.unwrap();
    refused(stream.await, Code::Unauthenticated, "revoked");
    refused(list_runs(&lost).await, Code::Unauthenticated, "revoked");
    list_runs(&kept).await.unwrap();
}

/// `address` is the replica that the reader calls.
async fn follows_a_job_until_can_read_is_revoked(tenant: &Tenant, address: &str) {
    let job_id = tenant.job_id(&tenant.start(&job_mission(&[])).await).await;
    grant(&tenant.client, "can_read bank/fixers user/bob").await;
    let bob = Client::connect(address, &tenant.token("user/bob", "member", "").await).unwrap();
    let events = bob.jobs().stream_job_events(job::StreamJobEventsRequest { job_id, since_seq: 0 }).await.unwrap();
    revoke(&tenant.client, "can_read bank/fixers user/bob").await;
    let ended = in_time("the stream's end", events.into_inner().collect::<Result<Vec<_>, _>>()).await;
    refused(ended, Code::NotFound, "no job");
}

#[tokio::test]
async fn revoking_a_relation_ends_the_streams_that_needed_it() {
    let tenant = Tenant::new().await;
    follows_a_job_until_can_read_is_revoked(&tenant, &tenant.server.address).await;
}

#[tokio::test]
async fn the_command_line_grants_and_revokes_and_the_audit_record_shows_who_did_what() {
    let tenant = Tenant::new().await;
    let muster = async |line: &str| tenant.project.muster(&line.split(' ').collect::<Vec<_>>()).await.exits(0);
    set_secret(&tenant, "key", "open sesame").await;
    let mut worker = tenant.worker().await;
    muster("grant can_send bank/fixers user/ada").await;
    assert_eq!(muster("grants --json").await.json()[0]["subject"], "user/ada");
    let run_id = tenant.start(&job_mission(&[("/job_config/job/credential_names", json!(["key"]))])).await;
    worker.assignment().await;
    let job_id = tenant.job_id(&run_id).await;
    let close = job::CloseJobRequest {
        job_id: job_id.clone(),
        verdict: job::JobVerdict::Failed.into(),
        score: 0.0,
        ..Default::default()
    };
    tenant.client.jobs().close_job(close).await.unwrap();
    muster("revoke can_send bank/fixers user/ada").await;
    let id = muster("token user ada --role member --json").await.json()["id"].as_str().unwrap().to_owned();
    muster(&format!("revoke token {id}")).await;
    muster("revoke subject user/ada").await;

    let (mut records, mut page_token) = (Vec::new(), String::new());
    loop {
        let request = muster::ListAuditRequest { page_size: 2, page_token, ..Default::default() };
        let page = tenant.client.access().list_audit(request).await.unwrap().into_inner();
        records.extend(page.records.into_iter().map(|each| format!("{} {} {}", each.by, each.action, each.object)));
        page_token = page.next_page_token;
        if page_token.is_empty() {
            break;
        }
    }
    let expected = [
        "user/operator revoke user/ada".to_owned(),
        format!("user/operator revoke token/{id}"),
        format!("user/operator issue_token token/{id}"),
        "user/operator revoke bank/fixers".to_owned(),
        format!("user/operator close job/{job_id}"),
        "worker/test read_secret secret/key".to_owned(),
        "user/operator grant bank/fixers".to_owned(),
    ];
    assert_eq!(records[..7], expected);
    assert_eq!(muster("audit --action close --json").await.json().as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_secret_is_masked_in_whatever_a_worker_reports_though_it_was_never_sent_there() {
    const VALUE: &str = "open \"sésame\"";
    let tenant = Tenant::new().await;
    set_secret(&tenant, "key", VALUE).await;
    set_secret(&tenant, "unlucky", "score").await;
    let mut worker = tenant.worker().await;

    let scan = tenant.start(&tool_mission()).await;
    worker.step(|_| Outcome::OutputJson(r#"{"said": "<open \"s\u00e9same\">"}"#.into())).await;
    assert_eq!(output(&tenant.ended(&scan).await, "scan"), json!({"said": "<***>"}));
    let failed = tenant.start(&tool_mission()).await;
    worker.step(|_| failure(&format!("sent {}", json!({"key": VALUE})), false)).await;
    assert!(tenant.ended(&failed).await.error().contains(r#"sent {"key":"***"}"#));

    let fix = tenant.start(&job_mission(&[("/job_config/max_passes", json!(1))])).await;
    worker.step(|_| Outcome::Turn(muster::TurnResult { reply: VALUE.into(), ..turn_ending_at(1) })).await;
    worker.step(|_| reported(&json!({"pass": false, "score": 0, "report": format!("<{VALUE}>")}))).await;
    let shown = format!("{:?} {:?}", tenant.events(&fix).await, tenant.run(&fix).await);
    assert!(shown.contains("<***>") && !shown.contains("same"), "{shown}");
}

mod full {
    use super::*;

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn a_grant_or_revocation_holds_on_another_replica_as_soon_as_it_returns() {
        let tenant = Tenant::new().await;
        let second = tenant.project.serve(&[]).await;
        let ada = Client::connect(&second.address, &tenant.token("user/ada", "writer", "").await).unwrap();
        // Each call also refreshes the second replica's catalog, just before the first changes it.
        refused(start(&ada, &tool_mission()).await, Code::PermissionDenied, "can_execute");
        grant(&tenant.client, "can_execute tool/scanner user/ada").await;
        let run_id = start(&ada, &tool_mission()).await.unwrap();
        revoke(&tenant.client, "can_execute tool/scanner user/ada").await;
        refused(start(&ada, &tool_mission()).await, Code::PermissionDenied, "can_execute");

        let stream = watch(&ada, &run_id).await;
        revoke_tokens(&tenant.client, Which::Subject("user/ada".into())).await.unwrap();
        refused(stream.await, Code::Unauthenticated, "revoked");

        let ada = ada.with_token(&tenant.token("user/ada", "writer", "").await).unwrap();
        list_runs(&ada).await.expect("a token issued since is good at once");
        revoke_tokens(&tenant.client, Which::Subject("user/ada".into())).await.unwrap();
        refused(list_runs(&ada).await, Code::Unauthenticated, "revoked");
        follows_a_job_until_can_read_is_revoked(&tenant, &second.address).await;
    }
}
