//! One turn of a `command` agent, and the checkouts that are kept between turns.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, bail};
use heck::ToShoutySnakeCase;

use super::{
    attempt::Attempt,
    checkpoint::{self, Refusal},
    output,
    workspace::{self, STATE, Workspace},
};
use crate::{
    config::Agent,
    proto::muster::{Turn, TurnResult},
    sandbox::{Policy, Stdin, Stdout},
    types::{JobId, limits::OUTPUT_BYTES},
};

/// By job, the workspace of its last turn here, and that turn's work id.
#[derive(Default)]
pub struct KeptCheckouts(Mutex<HashMap<String, (String, Workspace)>>);

impl KeptCheckouts {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, (String, Workspace)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn jobs(&self) -> Vec<String> {
        self.lock().keys().cloned().collect()
    }

    pub fn release(&self, job: &str) {
        self.lock().remove(job);
    }

    pub fn drop_left_by(&self, work_id: &str) {
        self.lock().retain(|_, (left_by, _)| left_by != work_id);
    }

    /// A workspace that any other turn left does not match the checkpoint, and is dropped.
    fn resume(&self, turn: &Turn) -> Option<Workspace> {
        self.lock().remove(&turn.job_id).filter(|(left_by, _)| *left_by == turn.resumes).map(|(_, workspace)| workspace)
    }
}

pub async fn take(attempt: &Attempt, turn: Turn) -> Result<TurnResult> {
    let (shared, name) = (&attempt.shared, &turn.agent);
    let agent =
        shared.config.agents.get(name.as_str()).with_context(|| format!("this worker has no agent `{name}`"))?;
    let branch = turn.job_id.parse::<JobId>()?.branch();
    let workspace = match shared.kept.resume(&turn) {
        Some(workspace) => workspace,
        None => rebuild(attempt, &turn, &branch).await?,
    };

    let policy = policy(attempt, agent, &turn, &workspace)?;
    let (message, reply) = (Stdin::Bytes(turn.message.clone().into()), Stdout::Capture { limit: OUTPUT_BYTES });
    let finished = attempt.run(&policy, &agent.program.argv, message, reply).await;
    let finished = finished.with_context(|| format!("cannot run agent `{name}`"))?;
    let mut result = TurnResult { reply: output::reply(&finished, &attempt.secrets), ..TurnResult::default() };
    if !finished.ending.success() {
        result.error = format!("agent `{name}` {}", output::complaint(&finished, &policy, &attempt.secrets));
    }

    let identity = policy.env.into_iter().filter(|(name, _)| IDENTITY.iter().any(|(known, _)| known == name)).collect();
    match checkpoint::save(attempt, &turn, &branch, identity, &workspace).await {
        Ok(saved) => {
            (result.repositories, result.state) = saved;
            shared.kept.lock().insert(turn.job_id, (attempt.assignment.work_id.clone(), workspace));
        }
        Err(error) if error.is::<Refusal>() => result.refusal = attempt.secrets.mask(format!("{error:#}").as_bytes()),
        Err(error) => return Err(error),
    }
    Ok(result)
}

async fn rebuild(attempt: &Attempt, turn: &Turn, branch: &str) -> Result<Workspace> {
    let (workspace, repositories) = Workspace::prepare(attempt, &turn.repositories).await?;
    workspace::check_out(repositories, Some(branch)).await?;
    fs::create_dir(workspace.root().join(STATE))?;
    if let Some(state) = &turn.state {
        checkpoint::restore_state(attempt, state, &workspace).await?;
    }
    Ok(workspace)
}

/// Who commits, unless the agent's `env` says otherwise: its name, followed by this.
const IDENTITY: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", ""),
    ("GIT_AUTHOR_EMAIL", "@muster.invalid"),
    ("GIT_COMMITTER_NAME", ""),
    ("GIT_COMMITTER_EMAIL", "@muster.invalid"),
];

fn policy(attempt: &Attempt, agent: &Agent, turn: &Turn, workspace: &Workspace) -> Result<Policy> {
    let mut policy = attempt.policy(&agent.program, workspace)?;
    policy.limits.idle = Some(agent.idle_timeout);
    for (variable, suffix) in IDENTITY {
        policy.env.entry(variable.into()).or_insert_with(|| format!("{}{suffix}", turn.agent));
    }
    let state = attempt.shared.sandbox.inside(&policy.root).join(STATE);
    policy.env.insert("MUSTER_STATE".into(), state.display().to_string());
    policy.env.insert("MUSTER_TURN".into(), turn.number.to_string());

    let mut credentials = BTreeMap::new();
    for name in &turn.credential_names {
        let variable = format!("MUSTER_CREDENTIAL_{}", name.to_shouty_snake_case());
        if let Some(other) = credentials.insert(variable.clone(), name).filter(|other| *other != name) {
            bail!("the credentials `{other}` and `{name}` would both be {variable}; rename one");
        }
        policy.env.insert(variable, attempt.secret_text(name)?);
    }
    Ok(policy)
}
