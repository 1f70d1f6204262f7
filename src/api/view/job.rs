//! A job, and where its commits are.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::output_json;
use crate::{
    api::error::Result,
    engine::{self, Blob, Input, Job, Origin, Purpose, Reported, Run, Step, Text, Verdict},
    plan::{JobSpec, NodeIndex, Repository, Scope},
    proto::{
        gibson::{
            common::v1::{Principal as PrincipalMessage, principal::Kind},
            job::v1::{self as proto, DeliverableKind, InputKind, JobState, JobVerdict},
            mission::v1::{MissionDefinition, MissionNode, mission_node::Config},
        },
        muster, typed,
    },
    store::{Catalog, Store},
    types::{JobId, Principal, Timestamp},
};

/// `definition` is that of the run's mission.
pub async fn job(
    store: &Arc<Store>,
    run: &Run,
    id: JobId,
    definition: &MissionDefinition,
) -> Result<Option<proto::Job>> {
    let Some((index, planned, job)) = run.job(id) else { return Ok(None) };
    let mut spec = match written_node(run, index, definition).and_then(|node| node.config.as_ref()) {
        Some(Config::JobConfig(config)) => config.spec.clone().unwrap_or_default(),
        _ => proto::JobSpec::default(),
    };
    spec.goal = goal_of(store, run, index, planned).await?.unwrap_or(spec.goal);
    if run.origin.purpose == Purpose::Mission {
        let place = [("mission_run_id", run.id.to_string()), ("node_id", run.plan.nodes[index].id.to_string())];
        spec.context.extend(place.map(|(key, value)| (key.to_owned(), typed::of(value.into()))));
    }
    let (verdict, score) = judgement(job);
    let pushed = job.deliverables.iter().map(|each| pushed(id, each));
    let read = async |text: Option<&Text>| match text {
        Some(text) => Result::Ok(store.read_text(run.id, text).await?.to_string()),
        None => Ok(String::new()),
    };
    let asked = job.awaited_permission();
    Ok(Some(proto::Job {
        id: id.to_string(),
        bank_id: run.job_spec(index).map(|(_, bank)| bank.id.to_string()).unwrap_or_default(),
        member_id: job.member.or(job.seat).map(|member| member.to_string()).unwrap_or_default(),
        state: state(run, index, job).into(),
        spec: Some(spec),
        claude_session_id: job.session.clone().unwrap_or_default(),
        opened_by: Some(principal(&run.origin.by)),
        opened_at: Some(job.opened_at.into()),
        last_input_at: Some(job.last_input_at.into()),
        closed_at: job.closed_at.map(Into::into),
        verdict: verdict.into(),
        score,
        deliverables: pushed.chain(job.reported.iter().map(|(each, _)| reported(each))).collect(),
        attempts: job.passes.len() as i32,
        cost_usd: job.spent.cost.usd(),
        tokens: job.spent.tokens,
        metered: job.metered,
        question: read(job.question()).await?,
        permission_request_id: asked.map(|asked| asked.key.clone()).unwrap_or_default(),
        permission_tool: asked.map(|asked| asked.tool.clone()).unwrap_or_default(),
        permission_input_json: read(asked.map(|asked| &asked.input)).await?,
        summary: if job.closing.is_none() { super::summary::summary(run, index) } else { String::new() },
    }))
}

fn written_node<'a>(run: &Run, index: NodeIndex, definition: &'a MissionDefinition) -> Option<&'a MissionNode> {
    let node = &run.plan.nodes[index];
    let Some(parent) = node.parent else { return definition.nodes.get(&*node.id) };
    match written_node(run, parent, definition)?.config.as_ref()? {
        Config::ParallelConfig(config) => config.sub_nodes.iter().find(|each| *each.id == *node.id),
        _ => None,
    }
}

/// `None`: it cannot be filled in, and the job fails for that reason.
pub async fn goal_of(store: &Arc<Store>, run: &Run, index: NodeIndex, planned: &JobSpec) -> Result<Option<String>> {
    if let Some(task) = run.nodes[index].job_task() {
        return Ok(Some(store.read_text(run.id, &task.goal).await?.to_string()));
    }
    if let Some(goal) = &run.origin.input {
        return Ok(Some(goal.to_string()));
    }
    let mut outputs = BTreeMap::new();
    for node in planned.goal.nodes() {
        let Some(output) = run.output(node) else { continue };
        let output = crate::types::tally::parse::<Value>(output_json(store, run.id, &output).await?.as_bytes());
        outputs.extend(output.ok().map(|output| (node, output)));
    }
    Ok(planned.goal.fill(&Scope::new(&run.origin.variables, &outputs)).ok())
}

/// A job that has been sent an input is WORKING, even before its turn begins.
pub(super) fn state(run: &Run, index: NodeIndex, job: &Job) -> JobState {
    match run.nodes[index].work.as_ref().map(|work| work.step) {
        _ if job.closing.is_some() => JobState::Closed,
        Some(_) if !job.inbox.is_empty() => JobState::Working,
        _ if job.worker.is_none() => JobState::Open,
        _ if run.nodes[index]
            .work
            .as_ref()
            .is_some_and(|work| work.postponed.is_some() && work.retry_at().is_some()) =>
        {
            JobState::Waiting
        }
        Some(Step::Turn) => JobState::Working,
        _ => JobState::Waiting,
    }
}

pub(super) fn judgement(job: &Job) -> (JobVerdict, f64) {
    let Some(closing) = &job.closing else { return (JobVerdict::Unspecified, 0.0) };
    let verdict = match closing.verdict {
        Verdict::Accomplished => JobVerdict::Accomplished,
        Verdict::Failed => JobVerdict::Failed,
        Verdict::Abandoned => JobVerdict::Abandoned,
    };
    (verdict, closing.score.unwrap_or_default().get())
}

pub fn deliverable_kind(merge_request: bool) -> DeliverableKind {
    if merge_request { DeliverableKind::MergeRequest } else { DeliverableKind::PushBranch }
}

pub(super) fn pushed(job: JobId, pushed: &engine::Deliverable) -> proto::Deliverable {
    proto::Deliverable {
        kind: deliverable_kind(pushed.merge_request).into(),
        r#ref: job.branch(),
        url: pushed.url.clone(),
        repository: pushed.repository.to_string(),
        commit: pushed.commit.to_string(),
    }
}

pub(super) fn reported(reported: &Reported) -> proto::Deliverable {
    let Reported { merge_request, reference, url, repository, commit } = reported.clone();
    proto::Deliverable { kind: deliverable_kind(merge_request).into(), r#ref: reference, url, repository, commit }
}

/// Without its message, which may have to be read, and without a grant.
pub fn input(job: JobId, input: &Input, sent_at: Timestamp) -> proto::Input {
    let kind = match input.kind {
        engine::InputKind::Turn => InputKind::Turn,
        engine::InputKind::Answer => InputKind::Answer,
    };
    proto::Input {
        id: input.id.to_string(),
        job_id: job.to_string(),
        sender: Some(principal(&input.sender)),
        sent_at: Some(sent_at.into()),
        kind: kind.into(),
        ..Default::default()
    }
}

/// Likewise, of a turn that the job's node sends. `name` is unique within the job.
pub fn node_input(origin: &engine::Origin, job: JobId, name: &str, sent_at: Timestamp) -> proto::Input {
    proto::Input {
        id: format!("{job}/{name}"),
        job_id: job.to_string(),
        sender: Some(principal(&origin.by)),
        sent_at: Some(sent_at.into()),
        kind: InputKind::Turn.into(),
        ..Default::default()
    }
}

/// What a delegation's result says of its job.
pub fn job_outline(job: &proto::Job) -> Value {
    let word = |name: &str, prefix| name.trim_start_matches(prefix).trim_start_matches("UNSPECIFIED").to_lowercase();
    let deliverables = job.deliverables.iter().map(
        |each| json!({"kind": word(each.kind().as_str_name(), "DELIVERABLE_KIND_"), "ref": each.r#ref, "url": each.url}),
    );
    json!({
        "job_id": job.id,
        "state": word(job.state().as_str_name(), "JOB_STATE_"),
        "verdict": word(job.verdict().as_str_name(), "JOB_VERDICT_"),
        "score": job.score,
        "claude_session_id": job.claude_session_id,
        "deliverables": deliverables.collect::<Value>(),
    })
}

pub fn principal(principal: &Principal) -> PrincipalMessage {
    let (kind, id) = match principal {
        Principal::User(name) => (Kind::User, name.to_string()),
        Principal::Service(name) | Principal::Worker(name) => (Kind::Service, name.to_string()),
        Principal::Component(component) => (Kind::Component, component.to_string()),
    };
    PrincipalMessage { kind: kind.into(), id }
}

/// One of the job's repositories, at its latest checkpoint.
pub fn repository(repository: &Repository, job: &Job) -> muster::Repository {
    let commits = job.commits(&repository.name);
    let handed_in = job.handed_in.as_ref().and_then(|checkpoint| checkpoint.repositories.get(&repository.name));
    muster::Repository {
        name: repository.name.to_string(),
        connector: repository.connector.to_string(),
        project: repository.project.clone(),
        base_branch: repository.base_branch.clone().unwrap_or_default(),
        base_commit: commits.map(|commits| commits.base.as_str().to_owned()).unwrap_or_default(),
        head_commit: commits.map(|commits| commits.head.as_str().to_owned()).unwrap_or_default(),
        bundle: commits.and_then(|commits| commits.bundle).map(part),
        inherited_commits: job.inherited.iter().map(ToString::to_string).collect(),
        handed_in_commit: handed_in.map(|commits| commits.head.to_string()).unwrap_or_default(),
        ..Default::default()
    }
}

pub fn part(blob: Blob) -> muster::Part {
    muster::Part { id: blob.id.to_string(), size: blob.size }
}

/// A connector as the run knows it, without its token, and the secret that holds the token. A connector that has moved
/// since the run started has none, as its token is for another host.
pub fn connector<'a>(
    origin: &Origin,
    catalog: &'a Catalog,
    name: &str,
) -> Option<(muster::Connector, Option<&'a str>)> {
    let now = catalog.connectors.get(name)?;
    let url = origin.connectors.get(name).unwrap_or(&now.url);
    let connector = muster::Connector {
        name: name.to_owned(),
        kind: now.kind.to_string(),
        url: url.clone(),
        token: Default::default(),
    };
    Some((connector, now.secret.as_deref().filter(|_| *url == now.url)))
}
