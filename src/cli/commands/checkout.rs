//! `job checkout`.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use tonic::Response;

use crate::{
    cli::{exit::usage, output, server::Session},
    git::{JobCommit, check_out_job},
    proto::muster::{DownloadBundleRequest, GetCheckpointRequest, Part},
    types::{CommitId, JobId, Name},
};

pub async fn checkout(session: &mut Session, job: JobId, folder: &Path) -> Result<()> {
    refuse_occupied(folder)?;
    let request = GetCheckpointRequest { job_id: job.to_string() };
    let checkpoint = session.call(async |client| client.runs().get_checkpoint(request.clone()).await).await?;
    ensure!(!checkpoint.repositories.is_empty(), "job {job} has no repository, so there is nothing to check out");

    for repository in &checkpoint.repositories {
        ensure!(
            !repository.head_commit.is_empty(),
            "job {job} has not finished a turn, so it has no work to check out"
        );
        let name: Name = repository.name.parse()?;
        let connector = checkpoint.connectors.iter().find(|connector| connector.name == repository.connector);
        let connector =
            connector.with_context(|| format!("the connector `{}` no longer exists", repository.connector))?;
        let bundle = match &repository.bundle {
            Some(part) => Some(download(session, job, part).await?),
            None => None,
        };
        let head: CommitId = repository.head_commit.parse()?;
        let commit = JobCommit {
            url: &format!("{}/{}", connector.url.trim_end_matches('/'), repository.project),
            branch: &job.branch(),
            base: &repository.base_commit.parse()?,
            head: &head,
            bundle: bundle.as_ref().map(NamedTempFile::path),
        };
        let folder = if checkpoint.repositories.len() == 1 { folder.to_owned() } else { folder.join(&*name) };
        check_out_job(&commit, &folder).await.with_context(|| format!("cannot check out {name}"))?;
        output::note(format!("{} is at {}, on the branch {}", folder.display(), head.short(), commit.branch));
    }
    Ok(())
}

/// Muster writes only where nothing of the user's can be lost.
pub fn refuse_occupied(folder: &Path) -> Result<()> {
    if folder.exists() && !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(usage(format!("{} is not an empty folder; name a new one", folder.display())));
    }
    Ok(())
}

async fn download(session: &mut Session, job: JobId, part: &Part) -> Result<NamedTempFile> {
    let request = DownloadBundleRequest { job_id: job.to_string(), part_id: part.id.clone() };
    let fetch = session.call(async |client| {
        let mut chunks = client.runs().download_bundle(request.clone()).await?.into_inner();
        let mut file = NamedTempFile::new();
        while let (Ok(open), Some(chunk)) = (&mut file, chunks.message().await?) {
            if let Err(error) = open.write_all(&chunk.data) {
                file = Err(error);
            }
        }
        Ok(Response::new(file))
    });
    fetch.await?.context("cannot keep the job's commits in a temporary file")
}
