//! `job`.

use std::{
    io::{self, Read},
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde_json::json;

use super::{bank, checkout::checkout, id, open_job::Open, supervise, ticket::Length};
use crate::{
    cli::{
        output::{self, Format},
        server::{Session, connected},
        settings::Settings,
        view::job::{describe, print_event},
    },
    client::Client,
    proto::gibson::job::v1::{
        self as api, CloseJobRequest, GetJobRequest, InputKind, JobState, JobVerdict, ListJobsRequest,
        SendInputRequest, StreamJobEventsRequest,
    },
    types::{JobId, Score, limits::REQUEST_BYTES},
};

#[derive(clap::Subcommand)]
pub enum Job {
    /// Open a job on a bank, and print its id
    #[command(
        after_help = "Example:\n  muster job open fixers 'Fix the flaky test' --repo git:acme/api --verifier tool/tests"
    )]
    Open(Open),
    /// Send an open job its next message
    #[command(after_help = "Example:\n  muster job send \"$JOB\" 'Add a test for that, too'")]
    Send {
        /// The job's id
        job: String,
        /// The message, or `-` to read it from stdin
        message: String,
        /// It answers the agent's question
        #[arg(long)]
        answer: bool,
        #[command(flatten)]
        once: Once,
        #[command(flatten)]
        format: Format,
    },
    /// Print a job's inputs, replies and deliverables, and follow it until it closes
    #[command(after_help = "Example:\n  muster job events \"$JOB\"")]
    Events {
        /// The job's id
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print all that a job's agent said and did
    #[command(after_help = "Example:\n  muster job transcript \"$JOB\" --follow")]
    Transcript(supervise::Transcript),
    /// Let a job's agent make the tool call that it asks to
    #[command(after_help = "Example:\n  muster job allow \"$JOB\" 3f9a1c07be")]
    Allow(supervise::Answer),
    /// Refuse the tool call that a job's agent asks to make
    #[command(after_help = "Example:\n  muster job deny \"$JOB\" 3f9a1c07be --message 'Leave the schema alone'")]
    Deny(supervise::Answer),
    /// Clone a job's latest commit, whether it passed or not
    #[command(after_help = "Example:\n  muster job checkout \"$JOB\" ./attempt")]
    Checkout {
        /// The job's id
        job: String,
        /// A new or empty folder. A job with several repositories gets a folder in it for each
        dir: PathBuf,
    },
    /// List the jobs, newest first
    #[command(after_help = "Example:\n  muster job list --bank fixers --state waiting")]
    List {
        /// Only the jobs of this bank
        #[arg(long)]
        bank: Option<String>,
        /// Only the jobs in this state
        #[arg(long, value_parser = ["open", "working", "waiting", "closed"])]
        state: Option<String>,
        #[command(flatten)]
        length: Length,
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
        /// The whole id of a commit that you judged, for each repository. `accomplished` is refused if the job has moved on
        #[arg(long = "commit", value_name = "COMMIT")]
        commits: Vec<String>,
        #[command(flatten)]
        once: Once,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Once {
    /// Running the command again with the same key changes nothing
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

impl Once {
    /// There always is one, since a call is repeated when its server goes away.
    pub fn key(self) -> String {
        self.idempotency_key.filter(|key| !key.is_empty()).unwrap_or_else(|| uuid::Uuid::now_v7().to_string())
    }
}

pub(super) fn or_stdin(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    let text = io::read_to_string(io::stdin().take(REQUEST_BYTES as u64 / 2)).context("cannot read stdin")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(super) fn score(text: &str) -> Result<Score> {
    Ok(text.parse::<f64>()?.try_into()?)
}

impl Job {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let job_id = |text: &str| id::<JobId>(text, "job list");
        connected(settings, async |session| match self {
            Self::Open(open) => open.run(session).await,
            Self::Send { job, message, answer, once, format } => {
                let request = SendInputRequest {
                    job_id: job_id(&job)?.to_string(),
                    message: or_stdin(message)?,
                    kind: if answer { InputKind::Answer } else { InputKind::Turn }.into(),
                    idempotency_key: once.key(),
                };
                let sent = session.call(async |client| client.jobs().send_input(request.clone()).await).await?;
                let api::Input { id, job_id, sent_at, .. } = sent.input.unwrap_or_default();
                if format.json {
                    return output::json(&json!({"id": id, "job_id": job_id, "sent_at": output::time(sent_at)}));
                }
                output::note(format!("sent; `muster job events {}` shows the reply", output::line(&job_id)));
                Ok(())
            }
            Self::Events { job, format } => events(session, job_id(&job)?, format).await,
            Self::Transcript(transcript) => transcript.run(session).await,
            Self::Allow(answer) => answer.run(session, true).await,
            Self::Deny(answer) => answer.run(session, false).await,
            Self::Checkout { job, dir } => checkout(session, job_id(&job)?, &dir).await,
            Self::List { bank, state, length } => list(session, bank, state, length).await,
            Self::Show { job, format } => {
                let request = GetJobRequest { job_id: job_id(&job)?.to_string() };
                let found = session.call(async |client| client.jobs().get_job(request.clone()).await).await?;
                format.object(&describe(&found.job.unwrap_or_default(), &bank::all(session).await?))
            }
            Self::Close { job, verdict, score, commits, once, format } => {
                let verdict = JobVerdict::from_str_name(&format!("JOB_VERDICT_{}", verdict.to_uppercase()));
                let request = CloseJobRequest {
                    job_id: job_id(&job)?.to_string(),
                    verdict: verdict.unwrap_or_default().into(),
                    score: score.unwrap_or_default().get(),
                    idempotency_key: once.key(),
                    commits: (!commits.is_empty()).then(|| commits.join(" ")),
                };
                let closed = session.call(async |client| client.jobs().close_job(request.clone()).await).await?;
                format.object(&describe(&closed.job.unwrap_or_default(), &bank::all(session).await?))
            }
        })
        .await
    }
}

async fn events(session: &mut Session, job: JobId, format: Format) -> Result<()> {
    let open = async |client: Client, since_seq| {
        client.jobs().stream_job_events(StreamJobEventsRequest { job_id: job.to_string(), since_seq }).await
    };
    let print = |next: api::StreamJobEventsResponse| {
        let event = next.event.unwrap_or_default();
        print_event(&event, format).map(|()| event.seq)
    };
    session.print_stream(open, print).await.map(drop)
}

async fn list(session: &mut Session, bank: Option<String>, state: Option<String>, length: Length) -> Result<()> {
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
    let jobs = session.pages(length.rows().saturating_add(1), page).await?;
    let jobs = jobs.iter().map(|job| describe(job, &banks)).collect();
    length.print(jobs, &["id", "bank", "state", "verdict", "passes", "cost_usd", "opened_at"], "no jobs")
}
