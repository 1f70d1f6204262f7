//! What `do` keeps while its run lasts, and how that is removed: a config, a bank and keys.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::Value;
use tonic::Code;

use super::bank;
use crate::{
    cli::{errand, exit::usage, server::Session},
    config::Config,
    proto::{
        gibson::{bank::v1::DeleteBankRequest, secrets::v1::DeleteSecretRequest},
        muster::GetRunRequest,
    },
    types::RunId,
};

/// In the data folder. It has the config of each run that has not ended, so that `watch` can go on with it.
const CONFIGS: &str = "do";
/// A config whose run has not started by now was left by a command that was killed.
const NEVER_STARTED: Duration = Duration::from_hours(24);

pub fn name_of(run: RunId) -> String {
    let id = run.to_string();
    format!("do-{}", &id[id.len() - 8..])
}

pub fn token_of(name: &str) -> String {
    format!("{name}-token")
}

pub fn write_config(data: &Path, run: RunId, config: &Value) -> Result<PathBuf> {
    let file = data.join(CONFIGS).join(format!("{run}.toml"));
    let written = fs::create_dir_all(file.with_file_name("")).and_then(|()| fs::write(&file, errand::toml(config)));
    written.with_context(|| format!("cannot write {}", file.display()))?;
    // Its problems come from flags and variables, so the file's lines would only mislead.
    Config::load(&file).map_err(|problems| {
        fs::remove_file(&file).ok();
        let problems = Vec::from_iter(problems.into_iter().map(|problem| problem.message)).join("; ");
        usage(format!("{problems} (see --model and ANTHROPIC_BASE_URL)"))
    })?;
    Ok(file)
}

/// Removes the keys, the bank and the config of each `do` that is over.
pub async fn tidy(session: &mut Session, data: &Path, own: RunId) -> Result<()> {
    for entry in fs::read_dir(data.join(CONFIGS))?.flatten() {
        let file = entry.path();
        let Some(id) = file.file_stem().and_then(|stem| stem.to_str()?.parse::<RunId>().ok()) else { continue };
        let age = entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|at| at.elapsed().ok());
        let request = GetRunRequest { run_id: id.to_string() };
        let is_over = match session.try_call(async |client| client.runs().get_run(request.clone()).await).await? {
            Ok(run) => run.ended_at.is_some(),
            Err(status) => status.code() == Code::NotFound && (id == own || age > Some(NEVER_STARTED)),
        };
        if !is_over {
            continue;
        }
        // Each may never have been made, or another command may be removing it too.
        let name = name_of(id);
        for request in [token_of(&name), name.clone()].map(|name| DeleteSecretRequest { name }) {
            session.try_call(async |client| client.secrets().delete_secret(request.clone()).await).await?.ok();
        }
        for bank in bank::all(session).await?.into_iter().filter(|bank| bank.name == name) {
            let request = DeleteBankRequest { id: bank.id };
            session.try_call(async |client| client.banks().delete_bank(request.clone()).await).await?.ok();
        }
        fs::remove_file(file).ok();
    }
    Ok(())
}
