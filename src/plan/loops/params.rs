//! The params of each node type, once their references and templates are filled in. A run stores them as JSON.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::types::service::{Authors, Sink, Source};

pub const WEBHOOK_SCHEMES: [&str; 4] = ["github", "gitlab", "slack", "jira"];
pub const EVENTS: [&str; 9] = [
    "run.completed",
    "run.failed",
    "run.cancelled",
    "run.ended",
    "ticket.created",
    "ticket.updated",
    "ticket.commented",
    "finding.created",
    "finding.updated",
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "params", rename_all = "snake_case")]
pub enum Params {
    Trigger(Trigger),
    Source(Source),
    Transform(Transform),
    Script(Script),
    Shell(Shell),
    Agent(Agent),
    Subticket(Subticket),
    Gate(Gate),
    Sink(Sink),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Trigger {
    Schedule {
        cron: String,
        timezone: Option<String>,
        key: Option<String>,
    },
    Webhook {
        secret: String,
        #[schemars(extend("enum" = WEBHOOK_SCHEMES))]
        scheme: String,
        /// By default, `collaborators`.
        authors: Option<Authors>,
        filter: Option<String>,
        key: Option<String>,
    },
    Event {
        #[schemars(extend("enum" = EVENTS))]
        event: String,
        filter: Option<String>,
        key: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transform {
    pub operation: TransformOperation,
    /// CEL over `item`.
    pub expression: Option<String>,
    /// By default, the only input.
    pub items: Option<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TransformOperation {
    Filter,
    Map,
    Passthrough,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Script {
    /// Python.
    pub code: String,
    pub timeout_s: Option<f64>,
    /// The script's own, which it reads from `params`.
    #[serde(flatten)]
    pub own: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Shell {
    pub command: Option<ShellCommand>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub timeout_s: Option<f64>,
    #[serde(default)]
    pub detach: bool,
    pub ttl_s: Option<f64>,
    /// The id of a node whose detached process is to end.
    pub stop: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum ShellCommand {
    /// For `sh -c`.
    Line(String),
    Arguments(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub prompt: String,
    pub model: Option<String>,
    pub output_schema: Option<Value>,
    pub for_each: Option<Vec<Value>>,
    pub max_items: Option<u32>,
    pub concurrency: Option<u32>,
    /// `false` makes it a job with tools, on a bank.
    pub sandbox: Option<bool>,
    pub max_turns: Option<u32>,
    pub timeout_s: Option<f64>,
    pub bank: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subticket {
    pub title: Option<String>,
    /// Its brief.
    pub scope: Option<String>,
    pub model: Option<String>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub merge_into_parent: bool,
    pub base: Option<Base>,
    pub bank: Option<String>,
    pub checks: Option<Vec<String>>,
    pub max_passes: Option<u32>,
    pub for_each: Option<Vec<Value>>,
    pub max_items: Option<u32>,
}

/// What an agent may do unasked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    #[default]
    Auto,
    /// A person allows each tool call.
    Ask,
    /// Read-only.
    Plan,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    Chain,
    Orchestrator,
    /// The branch of that subticket.
    From(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Gate {
    HumanApproval {
        message: Option<String>,
        /// Users, as `ada` or `user/ada`.
        #[serde(default)]
        approvers: Vec<String>,
        timeout_s: Option<f64>,
    },
    AdversarialReview {
        model: Option<String>,
        criteria: Option<String>,
        max_rounds: Option<u32>,
    },
    KillSwitch {
        /// CEL. Without it, always.
        when: Option<String>,
    },
}

/// A Loop's own `params`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pipeline {
    pub name: Option<String>,
    pub repository: Option<PipelineRepository>,
    pub bank: Option<String>,
    pub model: Option<String>,
    pub checks: Option<Vec<String>>,
    #[serde(default)]
    pub resource_caps: ResourceCaps,
    pub goal: Option<Goal>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PipelineRepository {
    pub connector: String,
    pub project: String,
    pub base_branch: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResourceCaps {
    /// For each goal, or else in any 24 hours.
    pub max_runs: Option<u32>,
    pub max_tokens: Option<u64>,
    pub max_cost_usd: Option<f64>,
    pub max_wall_clock_s: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Goal {
    pub description: Option<String>,
    /// CEL over the run's nodes. The Loop is fired again until it holds.
    pub until: String,
}

/// A phase, as the console draws it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub id: String,
    pub title: Option<String>,
    pub nodes: Vec<String>,
}
