//! Giving a person a checkout of a job's work.

use std::{ffi::OsStr, fs, path::Path};

use super::{Error, Repo, Result, command::Git, repo};
use crate::types::CommitId;

/// One repository of a job, at a checkpoint.
pub struct JobCommit<'a> {
    /// A URL, or the path of a local repository.
    pub url: &'a str,
    /// The local branch to make.
    pub branch: &'a str,
    pub base: &'a CommitId,
    pub head: &'a CommitId,
    /// Absent while the job has no commit.
    pub bundle: Option<&'a Path>,
}

/// Clones into `folder`, which must be empty or absent, with the user's own git configuration and credentials. The
/// job's commits pass quarantine before a file is written. After an error, `folder` is as it was.
pub async fn check_out_job(job: &JobCommit<'_>, folder: &Path) -> Result<()> {
    let folder = std::path::absolute(folder)?;
    let existed = folder.exists();
    if existed && !fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Error::Failed(format!("{} exists and is not an empty folder", folder.display())));
    }
    let outcome = fill(job, &folder).await;
    if outcome.is_err() {
        let _ = fs::remove_dir_all(if existed { folder.join(".git") } else { folder });
    }
    outcome
}

async fn fill(job: &JobCommit<'_>, folder: &Path) -> Result<()> {
    let repo = Repo::open(folder);
    let clone = ["clone", "--quiet", "--no-checkout", "--no-hardlinks", "--origin=origin", "--", job.url];
    Git::as_user().args(clone).args([folder]).run().await?;
    if !repo::has(&repo.git_dir, job.base).await? {
        let fetch = Git::as_user().args([OsStr::new("-C"), folder.as_os_str()]);
        fetch.args(["fetch", "--quiet", "origin", job.base.as_str()]).run().await?;
    }
    let work = repo.admit(job.base, job.head, job.bundle).await?;
    // Without the user's filters, which could fetch from a URL that the agent wrote.
    repo.check_out(&work, Some(job.branch)).await
}
