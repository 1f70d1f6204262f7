//! What a Loop's sources read, and its sinks write.

mod faults;
mod marker;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    faults::Fault,
    marker::{MERGED_BY, Marker, is_own_write},
};
use super::{Malformed, Timestamp, repository::ConnectorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Provider {
    Github,
    Gitlab,
    Gitea,
    Jira,
    Slack,
    /// The board.
    Kanban,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub provider: Provider,
    pub connector: Option<String>,
    /// On a forge, `issues` (the default), `pull_requests`, `merge_requests` or `collaborators`.
    /// The others have one each: Jira `search`, Slack `history` and the board `tickets`.
    pub operation: Option<String>,
    pub max_items: Option<u32>,
    /// For the board.
    pub status: Option<String>,
    /// For the board: the id of a ticket whose children are wanted.
    pub parent: Option<String>,
    /// On a forge: a path such as `acme/api`.
    pub project: Option<String>,
    /// On a forge. By default, `open`.
    pub state: Option<ItemState>,
    /// On a forge: an item must have all of these.
    pub labels: Option<Vec<String>>,
    /// On a forge. By default, `collaborators`.
    pub authors: Option<Authors>,
    /// For `collaborators`: the ids of the users to ask about.
    pub users: Option<Vec<u64>>,
    /// On a forge or Slack: only what changed since a date, a time, or a while before the run, such as `24h`.
    pub since: Option<String>,
    /// For Jira.
    pub jql: Option<String>,
    /// For Jira: more fields to have in `raw`.
    pub fields: Option<Vec<String>>,
    /// For Slack: the channel's id.
    pub channel: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ItemState {
    Open,
    /// Merged or not.
    Closed,
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Authors {
    Collaborators,
    Anyone,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    pub provider: Provider,
    pub connector: Option<String>,
    pub operation: SinkOperation,
    pub title: Option<String>,
    /// By default, the only input.
    pub body: Option<Value>,
    /// On the board: the ticket to comment on, or the parent of new ones. By default, the run's own.
    pub ticket: Option<String>,
    /// For `create_tickets`. By default, the only input.
    pub items: Option<Value>,
    /// For `merge`: `orchestrator`, or a branch. For `close_request`: the request's target.
    pub into: Option<String>,
    /// For `close_request`: where the request comes from.
    pub branch: Option<String>,
    pub via: Option<Via>,
    /// On a forge, a path such as `acme/api`. For a new Jira issue, the project's key.
    pub project: Option<String>,
    /// What to comment on: an issue's number, or its key in Jira.
    pub issue: Option<ItemId>,
    /// Instead of `issue`: the number of a pull request.
    pub pull_request: Option<ItemId>,
    /// The same as `pull_request`.
    pub merge_request: Option<ItemId>,
    /// For `create_issue`.
    pub labels: Option<Vec<String>>,
    /// For a new Jira issue. By default, `Task`.
    pub issue_type: Option<String>,
    /// For Slack: the channel's id.
    pub channel: Option<String>,
    /// For Slack: the id of the message to reply to.
    pub thread_ts: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(untagged, expecting = "a number or a key")]
pub enum ItemId {
    #[strum(to_string = "{0}")]
    Number(u64),
    #[strum(to_string = "{0}")]
    Text(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SinkOperation {
    Comment,
    CreateTickets,
    PublishReport,
    Merge,
    CreateIssue,
    PostMessage,
    CloseRequest,
}

/// How a merge reaches its branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Push,
    MergeRequest,
}

impl Provider {
    /// `None` for the board.
    pub fn connector_kind(self) -> Option<ConnectorKind> {
        self.to_string().parse().ok()
    }

    pub fn is_forge(self) -> bool {
        self.connector_kind().is_some_and(ConnectorKind::is_forge)
    }
}

impl Source {
    pub fn wants_collaborators(&self) -> bool {
        self.operation.as_deref() == Some("collaborators")
    }

    pub fn wants_requests(&self) -> bool {
        matches!(self.operation.as_deref(), Some("pull_requests" | "merge_requests"))
    }
}

/// A duration counts back from `now`. A date alone starts at midnight UTC.
pub fn parse_since(since: &str, now: Timestamp) -> Result<Timestamp, Malformed> {
    let instant = since.parse::<jiff::Timestamp>().or_else(|_| format!("{since}T00:00Z").parse());
    let instant = instant.map(|instant| Timestamp(instant.as_microsecond()));
    let expected = "a duration such as 24h, a date, or a time with its offset such as 2026-01-31T08:00:00Z";
    instant
        .or_else(|_| humantime::parse_duration(since).map(|ago| now - ago))
        .map_err(|_| Malformed::new(since, expected))
}

/// Whether the author of a forge's issue, request or comment is a collaborator, if the item itself settles that.
pub fn shows_collaborator(item: &Value) -> Option<bool> {
    // An item that was imported into Gitea belongs to whoever imported it.
    if item["original_author"].as_str().is_some_and(|name| !name.is_empty()) {
        return Some(false);
    }
    // Any other word proves nothing: GitHub uses those for members whose membership is private, as it is by default.
    matches!(item["author_association"].as_str(), Some("OWNER" | "MEMBER" | "COLLABORATOR")).then_some(true)
}
