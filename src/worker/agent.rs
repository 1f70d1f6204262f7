//! Running a `command` agent: the message on stdin, its reply on stdout.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::{
    attempt::Attempt,
    output,
    workspace::{STATE, Workspace},
};
use crate::{
    config::Agent,
    proto::muster::AgentCall,
    sandbox::{Finished, Policy, Stdin, Stdout},
    types::limits::OUTPUT_BYTES,
};

/// Who commits, unless the agent's `env` says otherwise: its name, followed by this.
pub const IDENTITY: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", ""),
    ("GIT_AUTHOR_EMAIL", "@muster.invalid"),
    ("GIT_COMMITTER_NAME", ""),
    ("GIT_COMMITTER_EMAIL", "@muster.invalid"),
];

pub fn find<'a>(attempt: &'a Attempt, name: &str) -> Result<&'a Agent> {
    attempt.shared.config.agents.get(name).with_context(|| format!("this worker has no agent `{name}`"))
}

pub async fn call(attempt: &Attempt, call: AgentCall) -> Result<String> {
    let workspace = Workspace::clean(attempt, &call.repositories).await?;
    ask(attempt, &call.agent, call.message, &workspace).await
}

/// One turn of which only the reply is kept, as JSON.
pub async fn ask(attempt: &Attempt, name: &str, message: String, workspace: &Workspace) -> Result<String> {
    let agent = (name, find(attempt, name)?);
    fs::create_dir(workspace.root().join(STATE))?;
    let mut policy = policy(attempt, agent, 1, workspace)?;
    // As for a tool, the node's timeout is about this very call.
    policy.limits.wall = attempt.time_left().unwrap_or(policy.limits.wall);
    let finished = run(attempt, agent, &policy, message).await?;
    ensure!(finished.ending.success(), "agent `{name}` {}", output::complaint(&finished, &policy, &attempt.secrets));
    Ok(output::json(&finished.stdout, &attempt.secrets))
}

pub fn policy(attempt: &Attempt, (name, agent): (&str, &Agent), turn: u32, workspace: &Workspace) -> Result<Policy> {
    let mut policy = attempt.policy(&agent.program, workspace)?;
    policy.limits.idle = Some(agent.idle_timeout);
    for (variable, suffix) in IDENTITY {
        policy.env.entry(variable.into()).or_insert_with(|| format!("{name}{suffix}"));
    }
    let state = attempt.shared.sandbox.inside(&policy.root).join(STATE);
    policy.env.insert("MUSTER_STATE".into(), state.display().to_string());
    policy.env.insert("MUSTER_TURN".into(), turn.to_string());
    Ok(policy)
}

pub async fn run(
    attempt: &Attempt,
    (name, agent): (&str, &Agent),
    policy: &Policy,
    message: String,
) -> Result<Finished> {
    let (message, reply) = (Stdin::Bytes(message.into()), Stdout::Capture { limit: OUTPUT_BYTES });
    attempt.run(policy, &agent.program.argv, message, reply).await.with_context(|| format!("cannot run agent `{name}`"))
}
