//! Whether the issue, request, comment or review that a webhook tells of was written by collaborators.
//!
//! A signature proves the forge, and not the author. GitHub's payloads vouch for some collaborators. About any other
//! author a worker asks the forge, in a run that is not listed, while the firing stays pending.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tonic::Status;

use super::Verdict;
use crate::{
    api::{error::Result, ops::Ops, view},
    auth::Caller,
    engine::{Origin, Purpose},
    proto::gibson::mission::v1::MissionDefinition,
    store::{ConnectorKind, Firing},
    types::{RunId, derived_id, service::shows_collaborator},
};

const OUTSIDER: &str = "its author is not a collaborator, and `authors` is not `anyone`";

fn inquiry(firing: &Firing) -> RunId {
    RunId(derived_id(&["authors", &firing.id.to_string()]))
}

pub(super) async fn is_being_asked(ops: &Ops, firing: &Firing) -> Result<bool> {
    Ok(ops.store.load_run(inquiry(firing)).await?.is_some_and(|run| !run.status.has_ended()))
}

/// The users to ask about. `None` if the payload shows that an author is an outsider, or hides who it is.
fn unproven(scheme: &str, payload: &Value) -> Option<BTreeSet<u64>> {
    let mut users = Vec::new();
    if scheme == "gitlab" {
        let items = ["object_attributes", "issue", "work_item", "merge_request", "snippet", "note"];
        users.extend(items.iter().filter_map(|item| payload[item].get("author_id")));
        // A pipeline's payload has the title of its request, but not the author.
        let request = &payload["merge_request"];
        if request.get("author_id").is_none() && request["source_project_id"] != request["target_project_id"] {
            return None;
        }
    } else if scheme == "github" {
        for item in written_items(payload) {
            // Gitea names the author of a review only as the sender.
            let author = item.get("user").unwrap_or(&payload["sender"]);
            match shows_collaborator(item) {
                Some(true) => {}
                Some(false) => return None,
                None => users.push(&author["id"]),
            }
        }
        // A fork's description, commits and branches are its owner's text.
        let run = &payload["workflow_run"];
        if run["head_repository"].is_object() && run["head_repository"]["id"] != payload["repository"]["id"] {
            users.push(&run["actor"]["id"]);
        }
        users.extend(payload.get("forkee").map(|_| &payload["sender"]["id"]));
        let suite = payload.get("check_suite").or(payload["check_run"].get("check_suite"));
        if let Some(check) = suite.or(payload.get("workflow_job")) {
            let is_own = |request: &Value| request["head"]["repo"]["id"] == payload["repository"]["id"];
            if !check["pull_requests"].as_array().is_some_and(|requests| requests.iter().any(is_own)) {
                // GitHub names no branch for a fork's push.
                check["head_branch"].as_str()?;
                users.push(&payload["sender"]["id"]);
            }
        }
        // The status of a commit that is on none of the repository's branches.
        if payload["commit"].is_object() && payload["branches"].as_array().is_some_and(Vec::is_empty) {
            return None;
        }
    } else if scheme == "jira" {
        let fields = &payload["issue"]["fields"];
        let authors = [fields.get("creator"), fields.get("reporter"), payload["comment"].get("author")];
        let is_anonymous = fields.get("creator").is_some_and(Value::is_null);
        if is_anonymous || authors.into_iter().flatten().any(|author| author["accountType"] == "customer") {
            return None;
        }
    } else if scheme == "slack" {
        let messages = [&payload["event"], &payload["event"]["message"]];
        let mut teams = messages.into_iter().filter_map(|message| message.get("user_team").or(message.get("team")));
        // In a shared channel, `team_id` may be the sender's own.
        let ours =
            payload["authorizations"][0].get("team_id").filter(|id| id.is_string()).unwrap_or(&payload["team_id"]);
        if teams.any(|team| team.is_string() && team != ours) {
            return None;
        }
    }
    users.into_iter().map(Value::as_u64).collect()
}

/// The issues, requests, discussions, comments and reviews in a payload of GitHub's or Gitea's.
fn written_items(payload: &Value) -> impl Iterator<Item = &Value> {
    let is_named = |name: &str| matches!(name, "issue" | "pull_request" | "discussion" | "comment" | "review");
    let fields = payload.as_object().into_iter().flatten();
    let items = fields.filter(move |(name, item)| is_named(name) && item.is_object() || has_association(item));
    items.map(|(_, item)| item).chain(payload["thread"]["comments"].as_array().into_iter().flatten())
}

fn has_association(item: &Value) -> bool {
    item.get("author_association").is_some()
}

fn forge_of(scheme: &str, payload: &Value) -> ConnectorKind {
    match scheme {
        "gitlab" => ConnectorKind::Gitlab,
        _ if payload["sender"].get("node_id").is_some() || written_items(payload).any(has_association) => {
            ConnectorKind::Github
        }
        _ => ConnectorKind::Gitea,
    }
}

/// Why the firing cannot start its run, for now or at all. `origin` is that of the run.
pub(super) async fn objection(
    ops: &Ops,
    firing: &Firing,
    (actor, origin): (&Caller, &Origin),
    scheme: &str,
    payload: &Value,
) -> Result<Option<Verdict>> {
    let Some(users) = unproven(scheme, payload) else { return Ok(Some(Verdict::skipped(OUTSIDER))) };
    if users.is_empty() {
        return Ok(None);
    }
    let unknown =
        |why: &str| Status::failed_precondition(format!("cannot tell whether its author is a collaborator: {why}"));
    let Some(run) = ops.store.load_run(inquiry(firing)).await? else {
        let question = question(actor, origin, scheme, payload, &users).map_err(|why| unknown(&why))?;
        let (digest, plan) = ops.save_definition(question).await?;
        let origin = ops.admit(actor, &actor.catalog, (digest, &plan), BTreeMap::new()).await?;
        ops.store.start_run(inquiry(firing), Origin { purpose: Purpose::Call, ..origin }, plan).await?;
        return Ok(Some(Verdict::Later));
    };
    if !run.status.has_ended() {
        return Ok(Some(Verdict::Later));
    }
    let output = run.output(0).ok_or_else(|| unknown(run.nodes[0].error.as_deref().unwrap_or_default()))?;
    let found: Vec<Value> =
        serde_json::from_str(&view::output_json(&ops.store, run.id, &output).await?).unwrap_or_default();
    let found: BTreeSet<_> = found.iter().filter_map(|user| user["number"].as_u64()).collect();
    Ok((found != users).then(|| Verdict::skipped(OUTSIDER)))
}

/// A Loop of one source, on the connector that has the payload's repository, or else on the Loop's only one of that kind.
fn question(
    actor: &Caller,
    origin: &Origin,
    scheme: &str,
    payload: &Value,
    users: &BTreeSet<u64>,
) -> std::result::Result<MissionDefinition, String> {
    let kind = forge_of(scheme, payload);
    let (page, path) = match scheme {
        "gitlab" => (&payload["project"]["web_url"], &payload["project"]["path_with_namespace"]),
        _ => (&payload["repository"]["html_url"], &payload["repository"]["full_name"]),
    };
    let is_loops = |name: &str| origin.connectors.keys().any(|own| **own == *name);
    let mut of_kind: Vec<_> = actor.catalog.connectors.iter().filter(|(_, each)| each.kind == kind).collect();
    of_kind.sort_by_key(|(name, _)| !is_loops(name));
    let by_url = of_kind.iter().find_map(|(name, connector)| {
        Some((*name, page.as_str()?.strip_prefix(connector.url.trim_end_matches('/'))?.strip_prefix('/')?))
    });
    let only = match of_kind.iter().filter(|(name, _)| is_loops(name)).collect::<Vec<_>>()[..] {
        [(name, _)] => path.as_str().map(|path| (*name, path)),
        _ => None,
    };
    let (connector, project) = by_url.or(only).ok_or_else(|| {
        format!("no {kind} connector has its repository; define one, or give the trigger `authors: anyone`")
    })?;
    let params = json!({
        "provider": kind.to_string(), "connector": connector, "operation": "collaborators", "project": project,
        "users": users,
    });
    let pipeline = json!({"version": 1, "nodes": [{"id": "authors", "type": "source", "params": params}], "edges": []});
    Ok(MissionDefinition { name: "authors".to_owned(), loop_json: pipeline.to_string(), ..Default::default() })
}
