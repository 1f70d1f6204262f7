//! One attempt at one piece of work. However it goes, it ends in exactly one result.

use std::{collections::BTreeMap, ffi::OsStr, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::FutureExt;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Shared, agent, completion, delivery, landing,
    model::Halt,
    review, script, service, shell,
    subscription::{self, Login},
    tool, turn, verification,
    workspace::Workspace,
};
use crate::{
    config::{EnvValue, Program},
    connector,
    git::{self, Secrets},
    proto::muster::{Assignment, Failure, Interrupted, Postponed, WorkResult, assignment::Work, work_result::Outcome},
    sandbox::{Finished, Policy, Sandbox, Stdin, Stdout},
    telemetry,
    types::limits::{MIB, REQUEST_BYTES},
};

const ROOM_WAIT: Duration = Duration::from_secs(2);

pub struct Attempt {
    pub shared: Arc<Shared>,
    /// Without its `work`.
    pub assignment: Assignment,
    /// Every secret and token of the assignment.
    pub secrets: Secrets,
    /// For a turn on a subscription bank.
    pub login: Option<Arc<Login>>,
    cancel: CancellationToken,
    /// Read-locked while a sandbox runs, so that cancelling can wait until its processes are gone.
    sandboxed: RwLock<()>,
}

pub async fn run(shared: Arc<Shared>, assignment: Assignment, cancel: CancellationToken) -> WorkResult {
    let work_id = assignment.work_id.clone();
    let span = telemetry::attempt(&assignment.traceparent, &work_id);
    let outcome =
        AssertUnwindSafe(perform(shared.clone(), assignment, cancel)).catch_unwind().instrument(span.clone()).await;
    let outcome = match outcome.unwrap_or_else(|_| Err(anyhow!("the worker met a bug; its log has the details"))) {
        // The server would refuse the message, and so end the stream each time it was sent again.
        Ok(outcome) if outcome.encoded_len() > REQUEST_BYTES - MIB => Outcome::Failure(Failure {
            message: format!("the result is larger than the limit of one message, {} MiB", REQUEST_BYTES / MIB),
            retryable: false,
        }),
        Ok(outcome) => outcome,
        Err(error) => Outcome::Failure(Failure { message: format!("{error:#}"), retryable: false }),
    };
    if matches!(outcome, Outcome::Failure(_)) {
        telemetry::fail(&span, "failed");
    }
    if !matches!(outcome, Outcome::Turn(_)) {
        shared.kept.drop_left_by(&work_id);
    }
    WorkResult { work_id, outcome: Some(outcome) }
}

async fn perform(shared: Arc<Shared>, mut assignment: Assignment, cancel: CancellationToken) -> Result<Outcome> {
    let work = assignment.work.take().context("this worker does not know this kind of work; upgrade it")?;
    let needs_disk = !matches!(work, Work::Completion(_) | Work::Service(_));
    if needs_disk && shared.folders.is_full() {
        let reason = format!("room on its worker's disk, which is full ({})", shared.folders.path().display());
        return Ok(Outcome::Postponed(Postponed { wait: ROOM_WAIT.try_into().ok(), reason }));
    }
    let secrets = assignment.secrets.iter().map(|(name, value)| (format!("the secret `{name}`"), &value[..]));
    let connectors = assignment.connectors.iter();
    let tokens =
        connectors.map(|connector| (format!("the token of connector `{}`", connector.name), &connector.token[..]));
    let key = assignment.model.iter().map(|model| (format!("the key of model `{}`", model.name), &model.key[..]));
    let login = shared.subscriptions.login(&assignment.subscription);
    if login.is_none() && !assignment.subscription.is_empty() {
        return Ok(Outcome::Postponed(subscription::signed_out()));
    }
    let of_login = login.as_deref().map(Login::tokens).unwrap_or_default();
    let of_login = of_login.iter().map(|token| ("the subscription's token".to_owned(), token.as_bytes()));
    let secrets = Secrets::new(secrets.chain(tokens).chain(key).chain(of_login))?;
    let attempt = Attempt { shared, assignment, secrets, login, cancel, sandboxed: RwLock::default() };

    let work = async {
        match work {
            Work::Tool(call) => tool::call(&attempt, call).await.map(Outcome::OutputJson),
            Work::Agent(call) => agent::call(&attempt, call).await.map(Outcome::OutputJson),
            Work::Turn(turn) => turn::take(&attempt, turn).await.map(Outcome::Turn),
            Work::Verification(verification) => {
                verification::verify(&attempt, verification).await.map(Outcome::Verification)
            }
            Work::Delivery(delivery) => delivery::deliver(&attempt, delivery).await.map(Outcome::Delivery),
            Work::Script(work) => script::run(&attempt, work).await.map(Outcome::Node),
            Work::Shell(work) => shell::run(&attempt, work).await.map(Outcome::Node),
            Work::Completion(work) => completion::complete(&attempt, work).await,
            Work::Review(work) => review::review(&attempt, work).await,
            Work::Service(work) => service::call(&attempt, work).await,
            Work::Merge(work) => landing::merge(&attempt, work).await.map(Outcome::Merge),
            Work::Land(work) => landing::land(&attempt, work).await,
        }
    };
    let cancelled = async {
        attempt.cancel.cancelled().await;
        drop(attempt.sandboxed.write().await);
    };
    let ended = tokio::select! {
        biased;
        () = cancelled => None,
        ended = work => Some(ended).filter(|_| !attempt.cancel.is_cancelled()),
    };
    Ok(match ended {
        None => Outcome::Interrupted(Interrupted {}),
        Some(ended) if needs_disk && lacked_room(&attempt, &ended) => {
            let cause = ended.err().map(|error| format!(": {error:#}")).unwrap_or_default();
            let message =
                format!("a disk is full (the worker's folder is {}){cause}", attempt.shared.folders.path().display());
            Outcome::Failure(Failure { message: attempt.secrets.mask(message.as_bytes()), retryable: true })
        }
        Some(Ok(outcome)) => outcome,
        Some(Err(ref error)) if let Some(Halt::Quota(wait)) = error.downcast_ref() => Outcome::Postponed(wait.clone()),
        Some(Err(error)) => match error.downcast_ref() {
            Some(limit @ connector::Error::Limited { wait, .. }) => {
                Outcome::Postponed(Postponed { wait: (*wait).try_into().ok(), reason: limit.to_string() })
            }
            _ => Outcome::Failure(Failure {
                message: attempt.secrets.mask(format!("{error:#}").as_bytes()),
                retryable: error.chain().any(may_pass),
            }),
        },
    })
}

/// Then a failure, or a check's verdict, says nothing about the work. What filled the disk may be gone already.
fn lacked_room(attempt: &Attempt, ended: &Result<Outcome>) -> bool {
    let is_full = || attempt.shared.folders.is_full();
    match ended {
        Ok(Outcome::Node(node)) => !node.error.is_empty() && is_full(),
        Ok(outcome) => matches!(outcome, Outcome::Verification(_)) && is_full(),
        Err(error) => is_full() || format!("{error:#}").contains("No space left on device"),
    }
}

fn may_pass(cause: &(dyn std::error::Error + 'static)) -> bool {
    matches!(cause.downcast_ref(), Some(git::Error::Unreachable(_)))
        || matches!(cause.downcast_ref(), Some(connector::Error::Unresolved(..) | connector::Error::Unreachable(_)))
        || cause.is::<super::parts::TransferFailed>()
        || cause.downcast_ref().is_some_and(super::model::Error::may_pass)
}

impl Attempt {
    /// What `program` may see and use in `workspace`.
    pub fn policy(&self, program: &Program, workspace: &Workspace) -> Result<Policy> {
        let mut policy = workspace.policy();
        policy.cwd = workspace.start();
        policy.read.extend(program.read.iter().cloned());
        policy.programs.extend(program.programs.iter().cloned());
        policy.env = self.environment(program)?;
        policy.limits.wall = self.time_left().map_or(program.timeout, |left| left.min(program.timeout));
        policy.limits.memory_bytes = program.memory_bytes;
        policy.limits.max_processes = program.max_processes;
        Ok(policy)
    }

    /// Of the node's own time limit, if it has one.
    pub fn time_left(&self) -> Option<Duration> {
        self.assignment.time_limit.map(|limit| Duration::try_from(limit).unwrap_or_default())
    }

    fn environment(&self, program: &Program) -> Result<BTreeMap<String, String>> {
        let variables = program.env.iter().map(|(name, value)| match value {
            EnvValue::Text(text) => Ok((name.clone(), text.clone())),
            EnvValue::Secret(secret) => Ok((name.clone(), self.secret_text(secret)?)),
        });
        variables.collect()
    }

    /// A secret's value, as an environment variable can hold it.
    pub fn secret_text(&self, name: &str) -> Result<String> {
        let value = self.assignment.secrets.get(name);
        let value =
            value.with_context(|| format!("the secret `{name}` is not set; store it with `muster secret set`"))?;
        match str::from_utf8(value) {
            Ok(text) if !text.contains('\0') => Ok(text.to_owned()),
            _ => bail!("the secret `{name}` is not text, so it cannot be put in an environment variable"),
        }
    }

    pub async fn run(
        &self,
        policy: &Policy,
        argv: &[impl AsRef<OsStr>],
        stdin: Stdin,
        stdout: Stdout,
    ) -> Result<Finished> {
        self.run_until(&self.cancel, policy, argv, stdin, stdout).await
    }

    /// For [`Self::run_until`]: it is cancelled with the attempt, or alone.
    pub fn child_token(&self) -> CancellationToken {
        self.cancel.child_token()
    }

    pub async fn run_until(
        &self,
        kill: &CancellationToken,
        policy: &Policy,
        argv: &[impl AsRef<OsStr>],
        stdin: Stdin,
        stdout: Stdout,
    ) -> Result<Finished> {
        let _running = self.sandboxed.read().await;
        self.shared.sandbox.run(policy, argv, stdin, stdout, kill).await
    }

    /// In a sandbox other than the worker's own.
    pub async fn run_in(
        &self,
        sandbox: &Sandbox,
        policy: &Policy,
        argv: &[impl AsRef<OsStr>],
        stdin: Stdin,
        stdout: Stdout,
    ) -> Result<Finished> {
        let _running = self.sandboxed.read().await;
        sandbox.run(policy, argv, stdin, stdout, &self.cancel).await
    }
}
