//! `run` and `retry`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};

use super::{
    follow::{attend, conclude},
    id,
    start::{Source, Start},
};
use crate::{
    cli::{
        exit, files,
        output::{self, Format},
        server::{Duty, Need, Session},
        settings::Settings,
        view,
    },
    plan::Mission,
    proto::muster::start_run_request,
};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(clap::Args)]
pub struct Run {
    /// A mission's file, or the name of one that `muster apply` stored
    #[arg(value_name = "FILE|NAME")]
    mission: String,
    /// The value of {{vars.K}}; may be repeated
    #[arg(long = "var", value_name = "K=V", value_parser = variable)]
    variables: Vec<(String, String)>,
    /// For a Loop: the ticket that owns the run. Its branch is the orchestrator's
    #[arg(long, value_name = "ID")]
    ticket: Option<String>,
    #[command(flatten)]
    manner: Manner,
}

#[derive(clap::Args)]
pub struct Retry {
    /// The id of the run that ended
    run: String,
    #[command(flatten)]
    manner: Manner,
}

#[derive(clap::Args)]
struct Manner {
    /// Print the new run's id and leave it to a running server
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    format: Format,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected K=V")?;
    Ok((key.into(), value.into()))
}

impl Run {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let path = Path::new(&self.mission);
        if files::is_config(path) {
            let file = output::quoted(path);
            return Err(exit::usage(format!("{file} is a config; name a mission or a Loop, and add --config {file}")));
        }
        let is_file = self.mission.contains('/')
            || EXTENSIONS.iter().any(|known| files::has_extension(path, known))
            || path.is_file();
        let variables = BTreeMap::from_iter(self.variables);
        let (mission, plan) = if is_file {
            let Mission { definition, plan } = files::mission(path).map_err(files::reject)?;
            (start_run_request::Mission::Definition(definition), Some(plan))
        } else {
            (start_run_request::Mission::Name(self.mission.clone()), None)
        };
        if let Some(name) = plan.iter().flat_map(|plan| &plan.variables).find(|name| !variables.contains_key(*name)) {
            return Err(exit::usage(format!("the run needs a value for `{name}`; give it with --var {name}=VALUE")));
        }
        let mut start = Start::new(Source::Mission(Box::new(mission), variables), plan);
        start.ticket = self.ticket;
        self.manner.start(settings, &start).await.map_err(|error| match file_named(&self.mission) {
            Some(file) if error.to_string().starts_with("there is no mission") => {
                anyhow!("{error}, and `muster run {}` runs the file", output::quoted(file))
            }
            _ => error,
        })
    }
}

/// The file that was meant, if only its extension was left out.
fn file_named(name: &str) -> Option<PathBuf> {
    EXTENSIONS.iter().map(|extension| PathBuf::from(format!("{name}.{extension}"))).find(|file| file.is_file())
}

impl Retry {
    pub async fn run(self, settings: Settings) -> Result<()> {
        self.manner.start(settings, &Start::new(Source::Retry(id(&self.run, "runs")?), None)).await
    }
}

impl Manner {
    async fn start(self, settings: Settings, start: &Start) -> Result<()> {
        if self.detach {
            return detach(settings, start, self.format).await;
        }
        conclude(&attend(settings, start.id, Some(start)).await?, self.format)
    }
}

async fn detach(settings: Settings, start: &Start, format: Format) -> Result<()> {
    let config = settings.load_config()?;
    let mut session = Session::new(settings, Need::RunningServer).await?;
    let applied = match config {
        Some(config) => Some(session.equip(config, Duty::None).await?),
        None => None,
    };
    let run = start.send(&mut session, applied).await?;
    if session.is_temporary() {
        output::note("the server belongs to another command, and the run will wait once that ends; see `muster serve`");
    }
    if format.json { output::json(&view::json(&run)?) } else { output::data(output::line(&run.id)) }
}
