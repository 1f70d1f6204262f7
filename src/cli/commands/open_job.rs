//! `job open`.

use anyhow::{Context, Result};

use super::{
    bank::{self, budget},
    job::{Once, or_stdin, score},
};
use crate::{
    cli::{
        output::{self, Format},
        server::Session,
        view::job::describe,
    },
    proto::gibson::job::v1::{Acceptance, DeliverableKind, JobSpec, OpenJobRequest, RepositorySpec},
    types::Score,
};

#[derive(clap::Args)]
pub struct Open {
    /// Its name or id
    bank: String,
    /// The first message, or `-` to read it from stdin
    goal: String,
    /// A repository to work in. Accepted work is pushed to the branch job/ID
    #[arg(long = "repo", value_name = "CONNECTOR:PROJECT[@BRANCH]", value_parser = repository)]
    repositories: Vec<RepositorySpec>,
    /// What judges each turn: tool/NAME, agent/NAME or plugin/NAME/METHOD. Without one, the job waits to be closed
    #[arg(long)]
    verifier: Option<String>,
    /// The score that the work must reach, from 0 to 1
    #[arg(long, value_parser = score, requires = "verifier")]
    passing_score: Option<Score>,
    /// How often the work may be judged
    #[arg(long, default_value_t = 3, requires = "verifier", value_parser = clap::value_parser!(i32).range(1..))]
    max_passes: i32,
    /// Its cap in dollars [default: the bank's]
    #[arg(long, value_name = "USD", value_parser = budget)]
    budget: Option<f64>,
    /// A stored secret that the job may use
    #[arg(long = "credential", value_name = "NAME")]
    credentials: Vec<String>,
    /// A finding or another World node to give the job
    #[arg(long = "input", value_name = "ID")]
    inputs: Vec<String>,
    /// Give it to this member only
    #[arg(long, value_name = "ID")]
    member: Option<String>,
    #[command(flatten)]
    once: Once,
    #[command(flatten)]
    format: Format,
}

fn repository(text: &str) -> Result<RepositorySpec> {
    let (connector, rest) = text.split_once(':').context("write it as in git:acme/api or git:acme/api@main")?;
    let (project, base_branch) = rest.split_once('@').unwrap_or((rest, ""));
    Ok(RepositorySpec {
        name: project.rsplit('/').next().unwrap_or(project).to_owned(),
        connector_ref: connector.to_owned(),
        project: project.to_owned(),
        base_branch: base_branch.to_owned(),
        deliverable: DeliverableKind::PushBranch.into(),
    })
}

impl Open {
    pub async fn run(self, session: &mut Session) -> Result<()> {
        let acceptance = self.verifier.map(|verifier_component| Acceptance {
            verifier_component,
            passing_score: self.passing_score.unwrap_or_default().get(),
            max_passes: self.max_passes,
        });
        let spec = JobSpec {
            goal: or_stdin(self.goal)?,
            repositories: self.repositories,
            credential_names: self.credentials,
            inputs: self.inputs,
            acceptance,
            ..Default::default()
        };
        let request = OpenJobRequest {
            bank_id: self.bank,
            member_id: self.member.unwrap_or_default(),
            spec: Some(spec),
            max_budget_usd: self.budget.unwrap_or_default(),
            idempotency_key: self.once.key(),
        };
        let opened = session.call(async |client| client.jobs().open_job(request.clone()).await).await?;
        let job = opened.job.unwrap_or_default();
        if self.format.json {
            output::json(&describe(&job, &bank::all(session).await?))
        } else {
            output::data(output::line(&job.id))
        }
    }
}
