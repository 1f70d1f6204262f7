//! What a Loop's sources read, and its sinks write.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Malformed, TicketId, TicketStatus, Timestamp,
    repository::{ConnectorKind, check_branch, check_project},
};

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

/// A param, and what is wrong with it.
pub type Fault = (&'static str, String);

/// Which params apply, with a space between them. One that ends in `!` is required.
type Applicable = &'static str;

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
    /// `is_set` says whether a param was written, even if its value is not known yet.
    pub fn faults(&self, is_set: &dyn Fn(&str) -> bool) -> Vec<Fault> {
        let (operations, applicable): (&[&str], Applicable) = match self.provider {
            Provider::Kanban => (&["tickets"], "status parent"),
            Provider::Jira => (&["search"], "connector! jql! fields"),
            Provider::Slack => (&["history"], "connector! channel! since"),
            _ if self.wants_collaborators() => (&["collaborators"], "connector! project! users!"),
            _ => (&["issues", "pull_requests", "merge_requests"], "connector! project! state labels authors since"),
        };
        let all = "connector status parent project state labels authors users since jql fields channel";
        let mut faults = misplaced(all, applicable, &format!("a {} source", self.provider), is_set);
        let known = |operation: &str| check(operations.contains(&operation), operation, "an operation of this source");
        let operation = fault("operation", &self.operation, known);
        faults.extend(operation.map(|(param, fault)| (param, format!("{fault}; use {}", operations.join(", ")))));
        faults.extend(fault("project", &self.project, check_project));
        faults.extend(fault("status", &self.status, |status| status.parse::<TicketStatus>().map(drop)));
        faults.extend(fault("parent", &self.parent, |id| id.parse::<TicketId>().map(drop)));
        faults.extend(fault("since", &self.since, |since| parse_since(since, Timestamp::default()).map(drop)));
        faults.extend(fault("jql", &self.jql, |jql| check(!jql.trim().is_empty(), jql, "a query")));
        faults.extend(fault("channel", &self.channel, check_channel));
        faults.extend(label_fault(&self.labels, self.provider));
        faults
    }

    pub fn wants_collaborators(&self) -> bool {
        self.operation.as_deref() == Some("collaborators")
    }

    pub fn wants_requests(&self) -> bool {
        matches!(self.operation.as_deref(), Some("pull_requests" | "merge_requests"))
    }
}

impl Sink {
    /// As [`Source::faults`].
    pub fn faults(&self, is_set: &dyn Fn(&str) -> bool) -> Vec<Fault> {
        use SinkOperation::*;
        let Self { provider, operation, .. } = *self;
        let operations: &[(SinkOperation, Applicable)] = match provider {
            Provider::Kanban => &[
                (Comment, "body ticket"),
                (CreateTickets, "items ticket"),
                (PublishReport, "title body ticket"),
                (Merge, "into via"),
            ],
            Provider::Jira => &[
                (Comment, "connector! issue! body"),
                (CreateIssue, "connector! project! title! body labels issue_type"),
            ],
            Provider::Slack => &[(PostMessage, "connector! channel! thread_ts body")],
            _ => &[
                (Comment, "connector! project! issue pull_request merge_request body"),
                (CreateIssue, "connector! project! title! body labels"),
                (CloseRequest, "connector! project! branch! into!"),
            ],
        };
        let Some((_, applicable)) = operations.iter().find(|(known, _)| *known == operation) else {
            let known: Vec<_> = operations.iter().map(|(known, _)| known.to_string()).collect();
            return vec![("operation", format!("a {provider} sink cannot {operation}; use {}", known.join(", ")))];
        };
        let all = "connector title body ticket items into branch via project issue pull_request merge_request labels \
                   issue_type channel thread_ts";
        let mut faults = misplaced(all, applicable, &format!("a {provider} sink's {operation}"), is_set);
        let subjects =
            [("issue", &self.issue), ("pull_request", &self.pull_request), ("merge_request", &self.merge_request)];
        if provider.is_forge() && operation == Comment && subjects.iter().filter(|(name, _)| is_set(name)).count() != 1
        {
            faults.push(("issue", "a comment needs exactly one of `issue`, `pull_request` and `merge_request`".into()));
        }
        for (param, id) in subjects {
            faults.extend(fault(param, &id.as_ref().map(ItemId::to_string), |id| match provider {
                Provider::Jira => check(is_word(id, "_-"), id, "an issue's key, such as OPS-12"),
                _ => check(id.bytes().all(|digit| digit.is_ascii_digit()) && !id.is_empty(), id, "a number"),
            }));
        }
        faults.extend(fault("project", &self.project, |project| match provider {
            Provider::Jira => check(is_word(project, "_"), project, "a project's key, such as OPS"),
            _ => check_project(project),
        }));
        faults.extend(fault("title", &self.title, |title| check(!title.trim().is_empty(), title, "a title")));
        faults.extend(fault("channel", &self.channel, check_channel));
        faults.extend(fault("branch", &self.branch, check_branch));
        faults.extend(fault("into", &self.into, check_branch).filter(|_| operation == CloseRequest));
        faults.extend(fault("ticket", &self.ticket, |id| id.parse::<TicketId>().map(drop)));
        faults.extend(fault("thread_ts", &self.thread_ts, |ts| check(is_word(ts, "."), ts, "a message's id")));
        faults.extend(label_fault(&self.labels, provider));
        faults
    }
}

fn misplaced(all: &'static str, applicable: Applicable, node: &str, is_set: &dyn Fn(&str) -> bool) -> Vec<Fault> {
    let faults = all.split(' ').filter_map(|param| {
        match (
            applicable.split(' ').find_map(|listed| listed.strip_prefix(param).filter(|rest| rest.len() < 2)),
            is_set(param),
        ) {
            (None, true) => Some((
                param,
                format!("does not apply to {node}, which takes {}", applicable.replace('!', "").replace(' ', ", ")),
            )),
            (Some("!"), false) => Some((param, format!("is required for {node}"))),
            _ => None,
        }
    });
    faults.collect()
}

fn fault(param: &'static str, value: &Option<String>, check: impl Fn(&str) -> Result<(), Malformed>) -> Option<Fault> {
    Some((param, check(value.as_deref()?).err()?.to_string()))
}

fn check(valid: bool, found: &str, expected: &'static str) -> Result<(), Malformed> {
    valid.then_some(()).ok_or_else(|| Malformed::new(found, expected))
}

fn is_word(text: &str, also: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
}

fn check_channel(channel: &str) -> Result<(), Malformed> {
    let is_id = is_word(channel, "") && !channel.contains(char::is_lowercase);
    check(is_id, channel, "a channel's id, such as C0123456789; Slack shows it in the channel's details")
}

/// The forges part labels at commas, so such a label would stand for two others.
fn label_fault(labels: &Option<Vec<String>>, provider: Provider) -> Option<Fault> {
    let (parting, expected) =
        if provider == Provider::Jira { (' ', "a label without spaces") } else { (',', "a label without commas") };
    let bad = labels.iter().flatten().find(|label| label.trim().is_empty() || label.contains(parting))?;
    Some(("labels", Malformed::new(bad, expected).to_string()))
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

/// Stands in all that Muster writes to a service. By it a write is found again, and told from a person's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker(String);

/// The last line of a merge commit that a forge makes for Muster, whose committer is the forge.
pub const MERGED_BY: &str = "Merged-by: Muster";

const MARKER_PREFIX: &str = "muster:";
const MARKER_DIGITS: usize = 24;

impl Marker {
    /// The same parts give the same marker, and cannot be read from it.
    pub fn new(parts: &[&str]) -> Self {
        let hash = blake3::hash(parts.join("\0").as_bytes());
        Self(format!("{MARKER_PREFIX}{}", &hash.to_hex()[..MARKER_DIGITS]))
    }

    pub fn is_in(&self, text: &str) -> bool {
        text.contains(&self.0)
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether Muster wrote this comment, message, or description of an issue or a merge request. Ask it only of the text
/// that an event is about: a person may label, or comment on, an issue that Muster opened. A reply may also
/// quote the marker, along with the rest.
pub fn is_own_write(text: &str) -> bool {
    let unquoted = text.lines().filter(|line| !line.starts_with('>') && !line.starts_with("&gt;"));
    let mut after_prefixes = unquoted.flat_map(|line| line.split(MARKER_PREFIX).skip(1));
    after_prefixes.any(|rest| rest.bytes().take_while(u8::is_ascii_hexdigit).count() == MARKER_DIGITS)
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
