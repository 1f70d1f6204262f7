//! A component and a member, as others would write them, whose every call the test makes.

use std::time::Duration;

use musterd::{
    client::Client,
    proto::{
        gibson::{
            bank::v1 as bank,
            component::v1 as component,
            harness::v1 as harness,
            job::v1::{Deliverable, DeliverableKind, Input, Job, JobState},
        },
        muster,
    },
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::tenant::Tenant;
use crate::support::in_time;

/// Heartbeats, until it is dropped.
fn beating(client: &Client, instance_id: &str) -> AbortOnDropHandle<()> {
    let (client, instance_id) = (client.clone(), instance_id.to_owned());
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut every = tokio::time::interval(Duration::from_millis(150));
        loop {
            every.tick().await;
            let request = component::HeartbeatRequest { instance_id: instance_id.clone(), ..Default::default() };
            client.components().heartbeat(request).await.ok();
        }
    }))
}

/// Asks until there is an answer, as the protocol has members do.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    in_time(what, async {
        let mut every = tokio::time::interval(Duration::from_millis(20));
        loop {
            every.tick().await;
            if let Some(answer) = ask().await {
                return answer;
            }
        }
    })
    .await
}

pub struct Instance {
    pub client: Client,
    pub id: String,
    pub heartbeats: AbortOnDropHandle<()>,
}

pub fn registration(name: &str) -> component::RegisterComponentRequest {
    let (kind, name) = name.split_once('/').unwrap();
    component::RegisterComponentRequest {
        kind: kind.into(),
        name: name.into(),
        version: "1.2".into(),
        ..Default::default()
    }
}

pub fn payload(work: &component::PollWorkResponse) -> Value {
    serde_json::from_slice(&work.payload).unwrap()
}

/// A tool's input, which for a verifier is the question.
pub fn input(work: &component::PollWorkResponse) -> Value {
    serde_json::from_str(payload(work)["inputJson"].as_str().unwrap()).unwrap()
}

impl Instance {
    pub async fn of(tenant: &Tenant, name: &str) -> Self {
        let client = tenant.client_for(&format!("component/{name}"), "", "").await;
        let id = client.components().register_component(registration(name)).await.unwrap().into_inner().instance_id;
        Self { heartbeats: beating(&client, &id), client, id }
    }

    pub async fn poll(&self, timeout_ms: i32) -> Result<component::PollWorkResponse, Status> {
        let request = component::PollWorkRequest { instance_id: self.id.clone(), timeout_ms };
        Ok(self.client.components().poll_work(request).await?.into_inner())
    }

    pub async fn work(&self) -> component::PollWorkResponse {
        eventually("work", async || Some(self.poll(0).await.unwrap()).filter(|work| !work.work_id.is_empty())).await
    }

    pub async fn submit(&self, work: &component::PollWorkResponse, result: Value) -> Result<(), Status> {
        let result = result.to_string().into();
        let request = component::SubmitResultRequest { work_id: work.work_id.clone(), result, error: None };
        self.client.components().submit_result(request).await.map(drop)
    }

    /// Answers a tool's next verification, and returns its question.
    pub async fn verify(&self, pass: bool, report: &str) -> Value {
        let (work, report) = (self.work().await, json!({"pass": pass, "score": 1, "report": report}));
        self.submit(&work, json!({"outputJson": report.to_string()})).await.unwrap();
        input(&work)
    }
}

pub struct Member {
    pub client: Client,
    pub id: String,
    pub grant: String,
    heartbeats: Option<AbortOnDropHandle<()>>,
}

pub struct Inputs(Streaming<harness::SubscribeInputResponse>);

impl Inputs {
    pub async fn next(&mut self) -> Input {
        in_time("an input", self.0.message()).await.unwrap().unwrap().input.unwrap()
    }
}

pub async fn credential(client: &Client, name: &str) -> Result<String, Status> {
    let request = harness::GetCredentialRequest { name: name.into(), context: None };
    match client.harness().get_credential(request).await?.into_inner().credential.and_then(|it| it.secret_data) {
        Some(harness::credential::SecretData::ApiKey(value)) => Ok(value),
        other => panic!("expected a key, got {other:?}"),
    }
}

impl Member {
    /// Of the bank `fixers`. It sends no heartbeats yet.
    pub async fn of(tenant: &Tenant) -> Self {
        let added = tenant.project.muster(&["token", "member", "fixers", "--json"]).await.exits(0).json();
        let [grant, id] = ["token", "member_id"].map(|key| added[key].as_str().unwrap().to_owned());
        Self { client: tenant.client.with_token(&grant).unwrap(), id, grant, heartbeats: None }
    }

    /// The same member, calling another replica.
    pub fn at(&self, address: &str) -> Self {
        let client = Client::connect(address, &self.grant).unwrap();
        Self { client, id: self.id.clone(), grant: self.grant.clone(), heartbeats: None }
    }

    pub fn set_alive(&mut self, alive: bool) {
        self.heartbeats = alive.then(|| beating(&self.client, &self.id));
    }

    /// Returns its `config_updates`.
    pub async fn heartbeat(&self, status: bank::MemberStatus) -> Value {
        let request = component::HeartbeatRequest { member: Some(status), ..Default::default() };
        json!(self.client.components().heartbeat(request).await.unwrap().into_inner().config_updates)
    }

    pub async fn listed(&self, tenant: &Tenant) -> bank::MemberStatus {
        let request = bank::ListMembersRequest { bank_id: "fixers".into(), ..Default::default() };
        let members = tenant.client.banks().list_members(request).await.unwrap().into_inner().members;
        members.into_iter().find(|member| member.id == self.id).unwrap().status.unwrap()
    }

    pub async fn try_pull(&self) -> Option<Job> {
        self.client.harness().pull_job(harness::PullJobRequest::default()).await.unwrap().into_inner().job
    }

    pub async fn pull(&self) -> Job {
        eventually("a job", async || self.try_pull().await).await
    }

    pub async fn subscribe(&self) -> Result<Inputs, Status> {
        Ok(Inputs(self.client.harness().subscribe_input(harness::SubscribeInputRequest::default()).await?.into_inner()))
    }

    pub async fn report(&self, job: &Job, state: JobState) -> Result<(), Status> {
        let request = harness::ReportJobStateRequest {
            job_id: job.id.clone(),
            state: state.into(),
            claude_session_id: "session-1".into(),
            ..Default::default()
        };
        self.client.harness().report_job_state(request).await.map(drop)
    }

    pub async fn turn(&self, job: &Job) {
        self.report(job, JobState::Working).await.unwrap();
        self.report(job, JobState::Waiting).await.unwrap();
    }

    pub async fn push(&self, job: &Job) -> Result<(), Status> {
        let kind = DeliverableKind::PushBranch.into();
        let deliverable = Some(Deliverable { kind, r#ref: format!("job/{}", job.id), ..Default::default() });
        let request = harness::ReportDeliverableRequest { job_id: job.id.clone(), deliverable, context: None };
        self.client.harness().report_deliverable(request).await.map(drop)
    }
}

/// Stores the secrets `ci`, `other` and `forge`, the last as the token of the connector `git`.
pub async fn store_secrets(tenant: &Tenant) {
    let config = muster::ApplyConfigRequest {
        secrets: ["ci", "other", "forge"].map(|name| (name.to_owned(), format!("{name}-value").into())).into(),
        connectors: vec![muster::ConnectorConfig { secret: "forge".into(), ..super::tenant::connector() }],
        ..Default::default()
    };
    tenant.client.tenant().apply_config(config).await.unwrap();
}
