//! Talking to an agent in its sandbox, and telling how it ended.
//!
//! An agent's own words decide little here. That a cap or a quota stopped it is known from the gateway, and that it
//! asked a question from the tool that it called.

mod acp;
mod acp_updates;
mod claude;
mod command;
mod desk;
mod mcp;
mod opencode;
mod seat;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::StatusCode;

pub use self::claude::OLDEST as OLDEST_CLAUDE_CODE;
use self::{
    desk::{Closing, Desk},
    seat::Seat,
};
use super::{
    attempt::Attempt,
    gateway::{Gateway, Halt},
    model, subscription,
    transcript::{Kind, Transcript},
    workspace::Workspace,
};
use crate::{
    config::{Agent, Driver},
    proto::muster::{Postponed, Turn, turn_result::Pause},
    sandbox::Policy,
};

/// How long work waits before it tries again a model that has become unreachable.
const OUTAGE_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub attempt: &'a Attempt,
    pub name: &'a str,
    pub agent: &'a Agent,
    pub purpose: Purpose<'a>,
    pub message: &'a str,
    pub workspace: &'a Workspace,
}

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Turn(&'a Turn, Mode),
    Node,
    Verifier,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    #[strum(serialize = "auto", serialize = "")]
    Auto,
    /// A person allows each tool call.
    Ask,
    /// Read-only.
    Plan,
}

/// An agent that ran, well or badly. Nothing in it is masked yet.
#[derive(Default)]
pub struct Ended {
    pub reply: Vec<u8>,
    /// A sentence that names the agent.
    pub error: Option<String>,
    pub pause: Option<Pause>,
    pub handoff: String,
}

/// What a driver learnt from an agent that keeps a conversation.
#[derive(Default)]
struct Heard {
    /// The cap at which it stopped itself.
    limit: Option<String>,
    reply: String,
    /// The rest of a sentence that starts with the agent's name.
    error: Option<String>,
}

impl<'a> Task<'a> {
    fn turn(&self) -> Option<&'a Turn> {
        match self.purpose {
            Purpose::Turn(turn, _) => Some(turn),
            Purpose::Node | Purpose::Verifier => None,
        }
    }

    /// Muster's own. A verifier only judges.
    fn has_tools(&self) -> bool {
        !matches!(self.purpose, Purpose::Verifier)
    }

    fn mode(&self) -> Mode {
        match self.purpose {
            Purpose::Turn(_, mode) => mode,
            Purpose::Node | Purpose::Verifier => Mode::Auto,
        }
    }

    /// `refused` is what the gateway says of domains, which is often why.
    fn blame(&self, error: &str, refused: Option<String>) -> String {
        format!("agent `{}` {error}{}", self.name, refused.map(|refused| format!("\n{refused}")).unwrap_or_default())
    }
}

/// An error means that the agent could not work at all, so that another turn would fare no better.
pub async fn run(task: Task<'_>, policy: Policy) -> Result<Ended> {
    let ended = Transcript::keep(task.attempt, |transcript| async move {
        let ended = match task.agent.driver {
            Driver::Command => command::run(task, policy, &transcript).await?,
            Driver::ClaudeCode | Driver::Acp => converse(task, policy, transcript.clone()).await?,
        };
        transcript.add(Kind::Notice, ended.error.as_deref().unwrap_or_default());
        Ok(ended)
    });
    // Each attempt's future would otherwise be as large as this, the largest.
    Box::pin(ended).await.with_context(|| format!("cannot run agent `{}`", task.name))
}

async fn converse(task: Task<'_>, mut policy: Policy, transcript: Transcript) -> Result<Ended> {
    let desk = Desk::new(task, transcript, policy.patience.clone());
    let tools = task.has_tools().then(|| mcp::router(desk.clone(), task.turn()));
    let gateway = Gateway::open(task.attempt, &task.agent.program.domains, tools).await?;
    gateway.admit(&mut policy);
    task.attempt.login.iter().for_each(|login| login.admit(&mut policy));

    let talk = async {
        let seat = Seat::prepare(task, &gateway, desk.clone(), policy).await?;
        if task.agent.driver == Driver::Acp { acp::run(seat).await } else { claude::run(seat).await }
    };
    let heard = tokio::select! {
        heard = talk => heard,
        never = desk.stop_when(gateway.halted()) => match never {},
    };
    let (halt, refused, failure) = (gateway.halt(), gateway.refusals(), gateway.failure());
    let failed_with = |status| failure.as_ref().filter(|failure| failure.status == Some(status));
    let has_begun = gateway.was_answered() || task.turn().is_some_and(|turn| !turn.resumes.is_empty());
    gateway.close().await;

    let Heard { reply, error, limit } = heard?;
    let mut ended = Ended { reply: reply.into(), ..Ended::default() };

    let mut halt = halt.or(limit.map(Halt::Limit));
    // Claude Code has by now tried to renew its token.
    if let (None, Some(_), Some(login)) = (&halt, &error, &task.attempt.login)
        && (failed_with(StatusCode::UNAUTHORIZED).is_some() || login.has_lapsed(task.attempt, task.agent).await?)
    {
        halt = Some(Halt::Quota(subscription::sign_out(task.attempt)));
    }
    // Another turn would ask for the same model at the same address.
    let unknown = failed_with(StatusCode::NOT_FOUND);
    let halt = halt.or(unknown.map(|failure| Halt::Denied(format!("{}; check its id and its url", failure.message))));
    // Once the agent has said its last, it does not matter that a later call was refused.
    match (desk.closing(), error, halt) {
        (Some(Closing::Question(question)), ..) => ended.pause = Some(Pause::Question(question)),
        (Some(Closing::Handoff(handoff)), ..) => ended.handoff = handoff,
        (None, None, _) => {}
        (None, Some(error), None) => ended.error = Some(task.blame(&error, refused)),
        (None, Some(_), Some(Halt::Limit(cap))) => ended.pause = Some(Pause::Limit(cap)),
        (None, Some(_), Some(Halt::Quota(wait))) => ended.pause = Some(Pause::Quota(wait)),

        // The address was right before, so this is an outage, and the work so far is worth keeping.
        (None, Some(_), Some(Halt::Unreachable { model, cause, .. })) if has_begun => {
            let reason = format!("model `{model}` to be reachable again ({cause})");
            ended.pause = Some(Pause::Quota(Postponed { wait: OUTAGE_PAUSE.try_into().ok(), reason }));
        }
        (None, Some(_), Some(halt @ (Halt::Denied(_) | Halt::Unreachable { .. }))) => bail!(model::Error::from(halt)),
    }
    Ok(ended)
}
