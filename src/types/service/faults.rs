//! Which params each source and sink takes, and the form of each.

use super::{ItemId, Provider, Sink, SinkOperation, Source, parse_since};
use crate::types::{
    Malformed, TicketId, TicketStatus, Timestamp,
    repository::{check_branch, check_project},
};

/// A param, and what is wrong with it.
pub type Fault = (&'static str, String);

/// Which params apply, with a space between them. One that ends in `!` is required.
type Applicable = &'static str;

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
