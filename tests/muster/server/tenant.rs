//! A running server whose tenant has the bank `fixers` and the connector `git`, and missions to run on it.

use musterd::{
    client::Client,
    plan,
    proto::muster::{self, start_run_request::Mission},
    types::RunId,
};
use serde_json::{Value, json};
use tokio_stream::StreamExt;
use tonic::Status;

use super::stand_in::{self, StandIn};
use crate::support::{Project, Server, in_time};

pub struct Tenant {
    pub server: Server,
    pub project: Project,
    /// The operator.
    pub client: Client,
}

pub fn bank() -> muster::BankConfig {
    muster::BankConfig { name: "fixers".into(), agent: "fixer".into(), members: 1, ..Default::default() }
}

pub fn connector() -> muster::ConnectorConfig {
    muster::ConnectorConfig {
        name: "git".into(),
        kind: "git".into(),
        url: "https://git.example".into(),
        ..Default::default()
    }
}

/// A mission of one job node, `fix`, with `changes` made to that node by JSON pointer.
pub fn job_mission(changes: &[(&str, Value)]) -> Value {
    let mut node = json!({"type": "NODE_TYPE_JOB", "job_config": {
        "bank": "fixers",
        "job": {"goal": "Fix it.", "repositories": [{"connector": "git", "project": "acme/api", "deliverable": "PUSH_BRANCH"}]},
        "acceptance": {"verifier_component": "tool/verifier", "passing_score": 0.8},
        "max_passes": 3,
    }});
    for (pointer, value) in changes {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        node.pointer_mut(parent).unwrap()[key] = value.clone();
    }
    json!({"name": "fix", "nodes": {"fix": node}})
}

pub fn tool_node(input: Value, dependencies: &[&str]) -> Value {
    json!({"type": "NODE_TYPE_TOOL", "tool_config": {"tool_name": "scanner", "input": input}, "dependencies": dependencies})
}

pub fn tool_mission() -> Value {
    json!({"name": "scan", "nodes": {"scan": tool_node(json!({"repo": "api"}), &[])}})
}

pub fn start_request(mission: &Value) -> muster::StartRunRequest {
    let mission = Some(Mission::Definition(plan::load(&mission.to_string()).unwrap().definition));
    muster::StartRunRequest { run_id: RunId::generate().to_string(), mission, ..Default::default() }
}

pub fn node<'a>(run: &'a muster::Run, id: &str) -> &'a muster::Node {
    run.nodes.iter().find(|node| node.id == id).unwrap()
}

pub fn output(run: &muster::Run, id: &str) -> Value {
    serde_json::from_str(&node(run, id).output_json).unwrap()
}

#[track_caller]
pub fn refused<T>(answer: Result<T, Status>, code: tonic::Code, words: &str) {
    let Err(status) = answer else { panic!("expected {code:?} with `{words}`, but the call succeeded") };
    assert!(status.code() == code && status.message().contains(words), "expected {code:?} with `{words}`: {status:?}");
}

impl Tenant {
    pub async fn new() -> Self {
        Self::serving(&[]).await
    }

    pub async fn serving(arguments: &[&str]) -> Self {
        Self::of(Project::new().await, arguments).await
    }

    pub async fn of(project: Project, arguments: &[&str]) -> Self {
        let server = project.serve(arguments).await;
        let tenant = Self { client: server.client(), server, project };
        tenant.apply(bank(), connector()).await;
        tenant
    }

    pub async fn apply(&self, bank: muster::BankConfig, connector: muster::ConnectorConfig) {
        let config =
            muster::ApplyConfigRequest { banks: vec![bank], connectors: vec![connector], ..Default::default() };
        self.client.tenant().apply_config(config).await.unwrap();
    }

    pub async fn token(&self, subject: &str, role: &str, tenant: &str) -> String {
        let request = muster::IssueTokenRequest {
            subject: subject.into(),
            role: role.into(),
            tenant: tenant.into(),
            ..Default::default()
        };
        self.client.tenant().issue_token(request).await.unwrap().into_inner().token
    }

    pub async fn client_for(&self, subject: &str, role: &str, tenant: &str) -> Client {
        Client::connect(&self.server.address, &self.token(subject, role, tenant).await).unwrap()
    }

    pub async fn worker(&self) -> StandIn {
        self.worker_saying(stand_in::hello()).await
    }

    pub async fn worker_saying(&self, hello: muster::Hello) -> StandIn {
        StandIn::link(self.client_for("worker/test", "", "").await, hello).await.unwrap()
    }

    pub async fn start(&self, mission: &Value) -> String {
        self.client.runs().start_run(start_request(mission)).await.unwrap().into_inner().id
    }

    pub async fn run(&self, run_id: &str) -> muster::Run {
        self.client.runs().get_run(muster::GetRunRequest { run_id: run_id.into() }).await.unwrap().into_inner()
    }

    /// All of the run's events, once it has ended.
    pub async fn events(&self, run_id: &str) -> Vec<muster::RunEvent> {
        let request = muster::WatchRunRequest { run_id: run_id.into(), since_seq: 0 };
        let events = self.client.runs().watch_run(request).await.unwrap().into_inner();
        in_time("the run's end", events.map(Result::unwrap).collect()).await
    }

    pub async fn ended(&self, run_id: &str) -> muster::Run {
        self.events(run_id).await;
        self.run(run_id).await
    }

    pub async fn job_id(&self, run_id: &str) -> String {
        output(&self.run(run_id).await, "fix")["job_id"].as_str().unwrap().to_owned()
    }
}
