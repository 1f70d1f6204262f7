//! A job, and where its commits are.

use crate::{
    engine::{Blob, Job, Run, Step, Verdict},
    plan::Repository,
    proto::{
        gibson::{
            common::v1::{Principal as PrincipalMessage, principal::Kind},
            job::v1::{self as proto, DeliverableKind, JobState, JobVerdict},
            mission::v1::{MissionDefinition, mission_node::Config},
        },
        muster,
    },
    store::Connector,
    types::{JobId, Principal},
};

/// `definition` is that of the run's mission.
pub fn job(run: &Run, id: JobId, definition: &MissionDefinition) -> Option<proto::Job> {
    let (index, _, job) = run.job(id)?;
    let state = match run.nodes[index].work.as_ref().map(|work| work.step) {
        _ if job.closing.is_some() => JobState::Closed,
        _ if job.member.is_none() => JobState::Open,
        Some(Step::Turn) => JobState::Working,
        _ => JobState::Waiting,
    };
    let verdict = match job.closing.as_ref().map(|closing| closing.verdict) {
        Some(Verdict::Accomplished) => JobVerdict::Accomplished,
        Some(Verdict::Failed) => JobVerdict::Failed,
        Some(Verdict::Abandoned) => JobVerdict::Abandoned,
        None => JobVerdict::Unspecified,
    };
    let spec = match definition.nodes.get(&*run.plan.nodes[index].id).and_then(|node| node.config.as_ref()) {
        Some(Config::JobConfig(config)) => config.spec.clone(),
        _ => None,
    };
    let deliverables = job.deliverables.iter().map(|pushed| proto::Deliverable {
        kind: DeliverableKind::PushBranch.into(),
        r#ref: id.branch(),
        url: pushed.url.clone(),
        repository: pushed.repository.to_string(),
        commit: pushed.commit.to_string(),
    });
    Some(proto::Job {
        id: id.to_string(),
        bank_id: run.job_spec(index)?.1.id.to_string(),
        member_id: job.member.map(|member| member.to_string()).unwrap_or_default(),
        state: state.into(),
        spec,
        claude_session_id: String::new(),
        opened_by: Some(principal(&run.origin.by)),
        opened_at: Some(job.opened_at.into()),
        last_input_at: Some(job.last_input_at.into()),
        closed_at: job.closed_at.map(Into::into),
        verdict: verdict.into(),
        score: job.closing.as_ref().and_then(|closing| closing.score).unwrap_or_default().get(),
        deliverables: deliverables.collect(),
        attempts: job.passes.len() as i32,
    })
}

fn principal(principal: &Principal) -> PrincipalMessage {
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
    muster::Repository {
        name: repository.name.to_string(),
        connector: repository.connector.to_string(),
        project: repository.project.clone(),
        base_branch: repository.base_branch.clone().unwrap_or_default(),
        base_commit: commits.map(|commits| commits.base.as_str().to_owned()).unwrap_or_default(),
        head_commit: commits.map(|commits| commits.head.as_str().to_owned()).unwrap_or_default(),
        bundle: commits.and_then(|commits| commits.bundle).map(part),
    }
}

pub fn part(blob: Blob) -> muster::Part {
    muster::Part { id: blob.id.to_string(), size: blob.size }
}

/// Without its token.
pub fn connector(name: &str, connector: &Connector) -> muster::Connector {
    muster::Connector {
        name: name.to_owned(),
        kind: connector.kind.to_string(),
        url: connector.url.clone(),
        token: Default::default(),
    }
}
