//! `job`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::{bank, checkout::checkout, id};
use crate::{
    cli::{
        output::{self, Format},
        server::{Session, connected},
        settings::Settings,
    },
    client::Client,
    proto::gibson::{
        bank::v1::Bank,
        job::v1::{self as api, CloseJobRequest, GetJobRequest, JobState, JobVerdict, ListJobsRequest},
    },
    types::{JobId, Score},
};

#[derive(clap::Subcommand)]
pub enum Job {
    /// Clone a job's latest commit, whether it passed or not
    #[command(after_help = "Example:\n  muster job checkout \"$JOB\" ./attempt")]
    Checkout {
        /// The job's id
        job: String,
        /// A new or empty folder. A job with several repositories gets a folder in it for each
        dir: PathBuf,
    },
    /// List the jobs
    #[command(after_help = "Example:\n  muster job list --bank fixers --state waiting")]
    List {
        /// Only the jobs of this bank
        #[arg(long)]
        bank: Option<String>,
        /// Only the jobs in this state
        #[arg(long, value_parser = ["open", "working", "waiting", "closed"])]
        state: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show a job
    #[command(after_help = "Example:\n  muster job show \"$JOB\"")]
    Show {
        /// The job's id
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Close a job with your own verdict. Only `accomplished` delivers its work
    #[command(after_help = "Example:\n  muster job close \"$JOB\" --verdict accomplished --score 1")]
    Close {
        /// The job's id
        job: String,
        /// How the job ended
        #[arg(long, value_parser = ["accomplished", "failed", "abandoned"])]
        verdict: String,
        /// From 0 to 1; `accomplished` needs one
        #[arg(long, value_parser = score, required_if_eq("verdict", "accomplished"))]
        score: Option<Score>,
        #[command(flatten)]
        format: Format,
    },
}

fn score(text: &str) -> Result<Score> {
    Ok(text.parse::<f64>()?.try_into()?)
}

impl Job {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let job_id = |text: &str| id::<JobId>(text, "job list");
        connected(settings, async |session| match self {
            Self::Checkout { job, dir } => checkout(session, job_id(&job)?, &dir).await,
            Self::List { bank, state, format } => list(session, bank, state, format).await,
            Self::Show { job, format } => {
                let request = GetJobRequest { job_id: job_id(&job)?.to_string() };
                let found = session.call(async |client| client.jobs().get_job(request.clone()).await).await?;
                format.object(&describe(&found.job.unwrap_or_default(), &bank::all(session).await?))
            }
            Self::Close { job, verdict, score, format } => {
                let verdict = JobVerdict::from_str_name(&format!("JOB_VERDICT_{}", verdict.to_uppercase()));
                let request = CloseJobRequest {
                    job_id: job_id(&job)?.to_string(),
                    verdict: verdict.unwrap_or_default().into(),
                    score: score.unwrap_or_default().get(),
                };
                let closed = session.call(async |client| client.jobs().close_job(request.clone()).await).await?;
                format.object(&describe(&closed.job.unwrap_or_default(), &bank::all(session).await?))
            }
        })
        .await
    }
}

async fn list(session: &mut Session, bank: Option<String>, state: Option<String>, format: Format) -> Result<()> {
    let state = state.and_then(|state| JobState::from_str_name(&format!("JOB_STATE_{}", state.to_uppercase())));
    let mut filter = ListJobsRequest { state: state.unwrap_or_default().into(), page_size: 200, ..Default::default() };
    if let Some(bank) = bank {
        filter.bank_id = bank::find(session, &bank).await?.id;
    }
    let page = async |client: Client, page_token| {
        let request = ListJobsRequest { page_token, ..filter.clone() };
        Ok(client.jobs().list_jobs(request).await?.map(|page| (page.jobs, page.next_page_token)))
    };
    let banks = bank::all(session).await?;
    let jobs: Vec<_> = session.pages(usize::MAX, page).await?.iter().map(|job| describe(job, &banks)).collect();
    format.list(&jobs, &["id", "bank", "state", "verdict", "passes", "opened_at"], "no jobs")
}

fn describe(job: &api::Job, banks: &[Bank]) -> Value {
    let deliverable = |deliverable: &api::Deliverable| {
        json!({
            "kind": output::variant(deliverable.kind().as_str_name(), "DELIVERABLE_KIND_"),
            "repository": deliverable.repository,
            "ref": deliverable.r#ref,
            "commit": deliverable.commit,
            "url": deliverable.url,
        })
    };
    let verdict = output::variant(job.verdict().as_str_name(), "JOB_VERDICT_");
    json!({
        "id": job.id,
        "bank": banks.iter().find(|bank| bank.id == job.bank_id).map(|bank| &bank.name),
        "bank_id": job.bank_id,
        "goal": job.spec.as_ref().map(|spec| &spec.goal),
        "state": output::variant(job.state().as_str_name(), "JOB_STATE_"),
        "verdict": verdict,
        "score": (verdict.is_some() && (job.attempts > 0 || job.score > 0.0)).then_some(job.score),
        "passes": job.attempts,
        "opened_at": output::time(job.opened_at),
        "closed_at": output::time(job.closed_at),
        "deliverables": job.deliverables.iter().map(deliverable).collect::<Value>(),
    })
}
