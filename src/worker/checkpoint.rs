//! Saving what a turn left, and restoring an agent's state.
//!
//! The agent could have written or linked anything in its workspace. So all reading and writing there is done inside
//! the sandbox, and only a stream of bytes crosses over.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    attempt::Attempt,
    blanks, output, parts,
    workspace::{Checkout, STATE, WORK, Workspace},
};
use crate::{
    git::{self, Repo, Secrets},
    proto::muster::{NewPart, Part, RepositoryHead, Turn},
    sandbox::{Ending, Policy, Stdin, Stdout},
    types::{
        CommitId,
        limits::{CHECKPOINT_BYTES, MIB},
        text,
    },
};

/// Saving a repository or the state may take as long as the turn could, within these bounds.
const LEAST_TIME: Duration = Duration::from_mins(2);
const MOST_TIME: Duration = Duration::from_mins(10);

/// Why a turn's work cannot be kept, in words for the agent.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Refusal {
    why: String,
    /// The workspace is as the agent left it, and fit for another turn.
    pub mendable: bool,
}

impl Refusal {
    fn new(why: String) -> Self {
        Self { why, mendable: false }
    }

    /// What the agent will find in its next turn.
    pub fn outlook(&self) -> &'static str {
        if self.mendable {
            "Nothing of this turn is saved yet. Your files, your own commits and MUSTER_STATE are as you left them, so \
             mend this and go on. If the job has moved to another worker, they are rolled back to the last turn that \
             was saved, or to the start."
        } else {
            "Nothing of this turn is saved. Your files, commits and MUSTER_STATE are rolled back to the last turn that \
             was saved, or to the start."
        }
    }
}

fn with_mendable(mut error: anyhow::Error, mendable: bool) -> anyhow::Error {
    if let Some(refusal) = error.downcast_mut::<Refusal>() {
        refusal.mendable = mendable;
    }
    error
}

struct Packer<'a> {
    attempt: &'a Attempt,
    policy: Policy,
    /// What is left of the checkpoint's limit.
    room: u64,
}

/// The head of each repository, and the agent's state if it keeps any. Fails with a [`Refusal`] if the fault is the work's.
///
/// Without an `identity` to commit as, the heads stay as the turn found them.
pub async fn save(
    attempt: &Attempt,
    turn: &Turn,
    branch: &str,
    identity: Option<BTreeMap<String, String>>,
    turn_time: Duration,
    workspace: &Workspace,
) -> Result<(Vec<RepositoryHead>, Option<NewPart>)> {
    let scratch = attempt.shared.folders.scratch()?;
    // The agent can close its root, though it cannot replace it.
    fs::set_permissions(workspace.root(), Permissions::from_mode(0o700))?;
    let (commits, env) = (identity.is_some(), identity.unwrap_or_default());
    let mut packer = Packer { attempt, policy: Policy { env, ..workspace.policy() }, room: CHECKPOINT_BYTES };
    packer.policy.limits.wall = turn_time.clamp(LEAST_TIME, MOST_TIME);
    let bundle = |checkout: &Checkout| scratch.path.join(format!("{}.bundle", checkout.name));
    let has_state = !is_empty(&workspace.root().join(STATE));
    let state_is_sound = fs::symlink_metadata(workspace.root().join(STATE)).is_ok_and(|state| state.is_dir());
    let mut heads = Vec::new();
    for checkout in &workspace.checkouts {
        if !commits {
            heads.push((checkout.head.clone(), String::new()));
            continue;
        }
        let message = commit_message(turn, checkout.head == checkout.base, &attempt.secrets);
        let head = match packer.commit(checkout, branch, &message, &bundle(checkout)).await {
            // Otherwise what was refused would stay in a commit that the agent never made.
            Err(error) if error.is::<Refusal>() && state_is_sound => {
                Err(with_mendable(error, packer.undo(checkout, branch).await?))
            }
            head => head,
        };
        heads.push(head.with_context(|| format!("the work in `{}` cannot be kept", checkout.name))?);
    }
    let archive = scratch.path.join("state.tar");
    if has_state {
        // Without capabilities, tar can neither read a closed file nor fill a read-only folder.
        let script = r#"chmod -R u+rwX "$0" && exec tar -cf - -C "$0" ."#;
        let packed = packer.pack(&["sh", "-c", script, STATE], &archive).await;
        packed.map_err(|error| with_mendable(error, state_is_sound)).context("MUSTER_STATE cannot be kept")?;
        let blanked = with_secrets(attempt, &archive, blanks::blank).await;
        blanked
            .map_err(|error| Refusal { why: error.to_string(), mendable: true })
            .context("MUSTER_STATE cannot be kept")?;
    }

    let mut repositories = Vec::new();
    for (checkout, (head, diff)) in workspace.checkouts.iter().zip(heads) {
        let (name, base_commit, head_commit) = (checkout.name.to_string(), checkout.base.to_string(), head.to_string());
        let stored = turn.repositories.iter().any(|known| known.name == name && known.head_commit == head_commit);
        let is_new = !stored && head != checkout.base;
        let bundle = if is_new { Some(parts::upload(attempt, &name, &bundle(checkout)).await?) } else { None };
        let diff = if is_new { diff } else { String::new() };
        repositories.push(RepositoryHead { name, base_commit, head_commit, bundle, diff });
    }
    let state = if has_state { Some(parts::upload(attempt, "", &archive).await?) } else { None };
    Ok((repositories, state))
}

pub async fn restore_state(attempt: &Attempt, part: &Part, workspace: &Workspace) -> Result<()> {
    let scratch = attempt.shared.folders.scratch()?;
    let archive = scratch.path.join("state.tar");
    parts::download(attempt, part, &archive).await?;
    with_secrets(attempt, &archive, blanks::fill).await.context("cannot restore MUSTER_STATE")?;
    // `-o`: the files become ours, whoever the last worker ran as.
    let (policy, unpack) = (Policy::new(workspace.root()), ["tar", "-xof", "-", "-C", STATE]);
    let finished = attempt.run(&policy, &unpack, Stdin::File(File::open(archive)?), Stdout::Tail { keep: 0 }).await?;
    let complaint = || output::complaint(&finished, &policy, &attempt.secrets);
    ensure!(finished.ending.success(), "cannot restore MUSTER_STATE: tar {}", complaint());
    Ok(())
}

async fn with_secrets(attempt: &Attempt, archive: &Path, edit: fn(&Path, &blanks::Values) -> Result<()>) -> Result<()> {
    let secrets: blanks::Values =
        attempt.assignment.secrets.iter().map(|(name, value)| (name.clone(), value.to_vec())).collect();
    let archive = archive.to_owned();
    tokio::task::spawn_blocking(move || edit(&archive, &secrets)).await?
}

impl Packer<'_> {
    /// Commits and bundles one repository, checks the bundle as a verifier will, and returns its head and its diff.
    async fn commit(
        &mut self,
        checkout: &Checkout,
        branch: &str,
        message: &str,
        bundle: &Path,
    ) -> Result<(CommitId, String)> {
        let base = &checkout.base;
        let lacks_floor = || format!("HEAD does not descend from {}, which was handed in", checkout.floor);
        if self.pack(&script("save", checkout, branch, message), bundle).await? == 0 {
            ensure!(checkout.floor == *base, Refusal::new(lacks_floor()));
            return Ok((base.clone(), String::new()));
        }
        let quarantine = self.attempt.shared.folders.scratch()?;
        let checked = async {
            let (head, repo) =
                (git::bundle_head(bundle)?, Repo::create(&quarantine.path, &checkout.held.mirror, base)?);
            let work = repo.admit(base, &head, Some(bundle)).await?;
            if checkout.floor != *base && !repo.is_ancestor(&checkout.floor, &head).await? {
                return Err(git::Error::Refused(lacks_floor()));
            }
            // Now the agent can still be told, and the secret stays off the server.
            repo.search(&work, &self.attempt.secrets).await?;
            // Work is kept even if it cannot be shown.
            let diff = repo.shown_diff(&work).await.inspect_err(|error| tracing::warn!(%error, "cannot make a diff"));
            Ok((head, self.attempt.secrets.text(diff.unwrap_or_default())))
        };
        checked.await.map_err(|error| match error {
            git::Error::Refused(why) => Refusal::new(why).into(),
            other => other.into(),
        })
    }

    /// Takes back the worker's own commit, and returns whether git still works in the repository.
    async fn undo(&self, checkout: &Checkout, branch: &str) -> Result<bool> {
        let argv = script("undo", checkout, branch, "");
        Ok(self.attempt.run(&self.policy, &argv, Stdin::Empty, Stdout::Tail { keep: 0 }).await?.ending.success())
    }

    /// Runs `argv` with its stdout in `path`, and returns how much that is.
    async fn pack(&mut self, argv: &[impl AsRef<OsStr>], path: &Path) -> Result<u64> {
        let stdout = Stdout::File { file: File::create(path)?, limit: self.room };
        let finished = self.attempt.run(&self.policy, argv, Stdin::Empty, stdout).await?;
        if !finished.ending.success() {
            let secrets = &self.attempt.secrets;
            bail!(Refusal::new(match finished.ending {
                Ending::OutputLimit =>
                    format!("it is past the limit of a checkpoint, {} MiB", CHECKPOINT_BYTES / MIB as u64),
                Ending::Exited(_) if !finished.stderr.is_empty() => {
                    output::tail(finished.stderr.as_bytes(), output::ERROR_BYTES, secrets)
                }
                _ => format!("saving it {}", output::complaint(&finished, &self.policy, secrets)),
            }));
        }
        let size = fs::metadata(path)?.len();
        self.room = self.room.saturating_sub(size);
        Ok(size)
    }
}

/// The command that runs `commit.sh`.
fn script(action: &str, checkout: &Checkout, branch: &str, message: &str) -> Vec<String> {
    let (folder, base) = (format!("{WORK}/{}", checkout.name), &checkout.base);
    // As an alias, since the sandbox shows the installation of the program that it starts, wherever that is.
    let git = ["git", "--git-dir=/dev/null", "-c", concat!("alias.script=!", include_str!("commit.sh")), "script"];
    let arguments = [action, &folder, branch, base.as_str(), Repo::config(base), message, checkout.floor.as_str()];
    git.into_iter().chain(arguments).map(str::to_owned).chain([(CHECKPOINT_BYTES / MIB as u64).to_string()]).collect()
}

/// Looks without following a link. No process of the agent is left to swap one in.
fn is_empty(folder: &Path) -> bool {
    match fs::symlink_metadata(folder) {
        Ok(found) => found.is_dir() && fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()),
        // The agent removed it, and its next turn will expect it.
        Err(_) => fs::create_dir(folder).is_ok(),
    }
}

/// A branch's first commit is named after the goal. A later turn's own message is a report, which makes a poor subject.
fn commit_message(turn: &Turn, is_first: bool, secrets: &Secrets) -> String {
    let opening = match (turn.number, is_first) {
        (1, _) => turn.message.as_str(),
        (_, true) => turn.opening.as_str(),
        (_, false) => "",
    };
    let opening = secrets.mask(opening.as_bytes());
    let goal = opening.lines().find(|line| !line.trim().is_empty());
    let subject = goal.map_or_else(|| format!("Revise the work in turn {}", turn.number), |goal| text::line(goal, 72));
    format!("{subject}\n\nMuster-Job: {}", turn.job_id)
}
