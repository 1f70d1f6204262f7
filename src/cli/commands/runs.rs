//! `runs`, `show` and `stop`.

use anyhow::Result;

use super::id;
use crate::{
    cli::{
        output::{self, Format},
        server::{Session, connected},
        settings::Settings,
        view,
    },
    proto::muster::{GetRunRequest, ListRunsRequest, Run, StopRunRequest},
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

impl One {
    pub async fn show(self, settings: Settings) -> Result<()> {
        let id: RunId = id(&self.run, "runs")?;
        let run = connected(settings, async |session| get(session, id).await).await?;
        if self.format.json { output::json(&view::json(&run)?) } else { output::data(view::report(&run)) }
    }

    pub async fn stop(self, settings: Settings) -> Result<()> {
        let request = StopRunRequest { run_id: id::<RunId>(&self.run, "runs")?.to_string() };
        let stop = async |session: &mut Session| {
            session.call(async |client| client.runs().stop_run(request.clone()).await).await
        };
        let run = connected(settings, stop).await?;
        if self.format.json {
            return output::json(&view::json(&run)?);
        }
        output::note(output::line(&format!("run {} is {}", run.id, run.status)));
        Ok(())
    }
}

pub async fn get(session: &mut Session, id: impl ToString) -> Result<Run> {
    session.call(async |client| client.runs().get_run(GetRunRequest { run_id: id.to_string() }).await).await
}
