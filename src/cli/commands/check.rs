//! `validate` and `apply`, which both check every file first, and `schema`, with which an editor does.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{
    cli::{
        exit::Exit,
        files::{self, Loaded},
        output::{self, Format, count, paint},
        server::{apply_config, connected},
        settings::Settings,
    },
    config::Config,
    plan,
    proto::muster::ApplyMissionRequest,
};

#[derive(clap::Args)]
pub struct Validate {
    /// Missions and Loops in YAML or JSON, and configs in .toml
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Validate {
    pub fn run(self) -> Result<()> {
        let (loaded, problems) = files::load_all(&self.files);
        if self.format.json {
            output::json(&problems)?;
            return if problems.is_empty() { Ok(()) } else { Err(Exit::Invalid.into()) };
        }
        for (file, content) in &loaded {
            let file = output::line(&file.to_string_lossy());
            output::data(format!("{} {file}: {}", paint("✓").green(), describe(content)))?;
            for doubt in doubts(content) {
                output::note(format!("  {} {}", paint("note:").yellow(), output::line(&doubt)));
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(files::reject(problems)) }
    }
}

/// What is valid, and yet will likely not run.
fn doubts(content: &Loaded) -> Vec<String> {
    match content {
        Loaded::Mission(mission) if mission.plan.unsupported.is_empty() => Vec::new(),
        Loaded::Mission(mission) => {
            vec![format!("valid, but this version cannot run {}", mission.plan.unsupported.join(", "))]
        }
        Loaded::Config(config) => config.likely_slips(),
    }
}

#[derive(clap::Args)]
pub struct Schema {
    kind: FileKind,
    /// Changes nothing: a schema is JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, clap::ValueEnum)]
enum FileKind {
    Loop,
    Mission,
    /// muster.toml
    Config,
}

impl Schema {
    pub fn run(self) -> Result<()> {
        output::json(&match self.kind {
            FileKind::Loop => plan::loops::schema(),
            FileKind::Mission => plan::mission_schema(),
            FileKind::Config => Config::schema(),
        })
    }
}

fn describe(content: &Loaded) -> String {
    match content {
        Loaded::Mission(mission) => {
            let kind = if mission.plan.looped.is_some() { "Loop" } else { "mission" };
            format!("{kind} {}, {}", output::line(&mission.plan.name), count(mission.plan.nodes.len(), "node"))
        }
        Loaded::Config(config) => format!(
            "config with {}, {}, {}, {} and {}",
            count(config.tools.len(), "tool"),
            count(config.agents.len() + config.external_agents.len(), "agent"),
            count(config.banks.len(), "bank"),
            count(config.connectors.len(), "connector"),
            count(config.secrets.len(), "secret"),
        ),
    }
}

#[derive(clap::Args)]
pub struct Apply {
    /// Configs in .toml, and missions and Loops in YAML or JSON. If one is invalid, none is stored
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Apply {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let (mut loaded, problems) = files::load_all(&self.files);
        if !problems.is_empty() {
            return Err(files::reject(problems));
        }
        // Missions name the banks and connectors of configs.
        loaded.sort_by_key(|(_, content)| matches!(content, Loaded::Mission(_)));
        connected(settings, async |session| {
            for (file, content) in &loaded {
                let file = output::line(&file.to_string_lossy());
                let applied = match content {
                    Loaded::Config(config) => apply_config(session, config).await.map(drop),
                    Loaded::Mission(mission) => {
                        let request = ApplyMissionRequest { definition: Some(mission.definition.clone()) };
                        session
                            .call(async |client| client.tenant().apply_mission(request.clone()).await)
                            .await
                            .map(drop)
                    }
                };
                applied.with_context(|| format!("cannot apply {file}"))?;
                output::note(format!("applied {file}: {}", describe(content)));
                if let Loaded::Mission(mission) = content
                    && mission.plan.looped.is_some()
                {
                    super::loops::announce(session, &mission.plan.name).await?;
                }
            }
            Ok(())
        })
        .await
    }
}
