//! `runs`, `show`, `stop`, `pause` and `resume`.

use anyhow::{Result, anyhow};
use tonic::Code;

use super::id;
use crate::{
    cli::{
        exit,
        output::{self, Format},
        server::{Session, connected},
        settings::Settings,
        view,
    },
    proto::muster::{GetRunRequest, ListRunsRequest, PauseRunRequest, ResumeRunRequest, Run, StopRunRequest},
    types::RunId,
};

const STATUSES: [&str; 7] = ["pending", "running", "waiting", "paused", "completed", "failed", "cancelled"];
const TABLE_ROWS: usize = 50;

#[derive(clap::Args)]
pub struct List {
    /// Only runs of this mission
    #[arg(long)]
    name: Option<String>,
    /// Only runs with this status
    #[arg(long, value_parser = STATUSES)]
    status: Option<String>,
    /// At most this many [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: Format,
}

impl List {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let limit = self.limit.unwrap_or(if self.format.json { usize::MAX } else { TABLE_ROWS });
        let (name, status) = (self.name.unwrap_or_default(), self.status.unwrap_or_default());
        let page = async |client: crate::client::Client, page_token| {
            let request = ListRunsRequest { page_size: 200, page_token, name: name.clone(), status: status.clone() };
            Ok(client.runs().list_runs(request).await?.map(|page| (page.runs, page.next_page_token)))
        };
        let runs = connected(settings, async |session| session.pages(limit.saturating_add(1), page).await).await?;
        let rows: Vec<_> = runs.iter().take(limit).map(view::summary).collect();
        self.format.list(&rows, &["id", "name", "status", "created_at"], "no runs")?;
        if runs.len() > limit {
            output::note(format!("these are the newest {limit}; --limit shows more"));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct One {
    /// The run's id
    pub run: String,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Copy)]
pub enum Steer {
    Stop,
    Pause,
    Resume,
}

impl One {
    pub async fn show(self, settings: Settings) -> Result<()> {
        let id: RunId = id(&self.run, "runs")?;
        connected(settings, async |session| {
            let run = get(session, id).await?;
            if self.format.json { output::json(&view::json(&run)?) } else { output::data(view::report(&run)) }?;
            if run.status == "paused" || run.status == "pending" {
                output::note(format!("`{}` lets it go on", session.settings.command_line(&format!("resume {id}"))));
            } else if run.status == "running" && session.host().is_some_and(|host| !host.is_shared()) {
                say_unattended(session, id);
            } else if run.nodes.iter().any(|node| view::waits_for_worker(&node.summary)) {
                output::note(view::NO_WORKER);
            }
            Ok(())
        })
        .await
    }

    pub async fn steer(self, settings: Settings, how: Steer) -> Result<()> {
        let id: RunId = id(&self.run, "runs")?;

        let steer = async |client: crate::client::Client| {
            let run_id = id.to_string();
            match how {
                Steer::Stop => client.runs().stop_run(StopRunRequest { run_id }).await,
                Steer::Pause => client.runs().pause_run(PauseRunRequest { run_id }).await,
                Steer::Resume => client.runs().resume_run(ResumeRunRequest { run_id }).await,
            }
        };
        let run = connected(settings, async |session| {
            let run = session.call(steer).await?;
            if run.status == "running" {
                say_unattended(session, id);
            }
            Ok(run)
        });
        let run = run.await?;
        if self.format.json {
            return output::json(&view::json(&run)?);
        }
        output::note(output::line(&format!("run {} is {}", run.id, run.status)));
        Ok(())
    }
}

/// If the only server is this command's own, which is about to end.
pub fn say_unattended(session: &Session, id: RunId) {
    if session.host().is_some() {
        let watch = session.settings.command_line(&format!("watch {id}"));
        output::note(format!("no server is running, so the run waits for `{watch}` or `muster serve`"));
    }
}

pub async fn get(session: &mut Session, id: impl ToString) -> Result<Run> {
    let request = GetRunRequest { run_id: id.to_string() };
    let found = session.try_call(async |client| client.runs().get_run(request.clone()).await).await?;
    found.map_err(|status| match status.code() {
        Code::NotFound => anyhow!(
            "{}; `muster runs` lists the runs here. Another data folder's needs --data-dir, and a job's id goes to \
             `muster job show`",
            status.message()
        ),
        _ => exit::refusal(&status),
    })
}
