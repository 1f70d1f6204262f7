//! `demo`: writes the project in `examples/demo`, and runs it as any other mission is run.

use std::{
    env,
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{
    checkout::refuse_occupied,
    follow::{attend, conclude},
    start::Start,
};
use crate::{
    cli::{
        errand::{
            self,
            agent::{Agent, DEFAULT_MODEL},
        },
        exit::usage,
        files,
        output::{self, Format, paint, quoted},
        settings::{CONFIG_FILE, Settings},
        view::JobOutput,
    },
    proto::muster::Run,
};

macro_rules! embedded {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../../examples/demo/", $path)))),*] };
}

const FILES: [(&str, &str); 6] =
    embedded!("muster.toml", "mission.yaml", "scan.sh", "agent.sh", "project/backup.sh", "project/tests/run.sh");
const UPSTREAM: &str = "upstream/acme/backup";
const DATA: &str = "data";
const BANK: &str = "fixers";
const BUDGET_USD: f64 = 1.0;

#[derive(clap::Args)]
pub struct Demo {
    /// A new or empty folder [default: a new temporary one]
    dir: Option<PathBuf>,
    /// A real agent, in place of the shell script. It may spend $1
    #[arg(long, value_enum)]
    agent: Option<Agent>,
    #[command(flatten)]
    format: Format,
}

impl Demo {
    pub async fn run(self, settings: Settings) -> Result<()> {
        if settings.config.is_some() || settings.server.is_some() {
            return Err(usage("the demo brings its own config and server; leave out --config and --server"));
        }
        if let Some(agent) = self.agent {
            agent.check_machine(Vec::new()).await?;
        }
        let folder = claim(self.dir)?;
        write_project(&folder, self.agent).with_context(|| format!("cannot write the demo to {}", folder.display()))?;
        output::note(introduction(&folder, self.agent));

        let data_dir = settings.data_dir.as_ref().map_or_else(|| Ok(folder.join(DATA)), std::path::absolute)?;
        let settings = Settings { config: Some(folder.join(CONFIG_FILE)), data_dir: Some(data_dir), ..settings };
        let mut start = Start::inline(files::mission(&folder.join("mission.yaml")).map_err(files::reject)?);
        start.sign_in = self.agent.is_some_and(Agent::signs_in).then(|| BANK.to_owned());
        let run = attend(settings.clone(), start.id, Some(&start)).await?;
        conclude(&run, self.format).inspect_err(|_| {
            let data = settings.data_dir.as_deref().map(quoted).unwrap_or_default();
            output::note(output::line(&format!("To reach this run, give a command --data-dir {data}")));
        })?;
        let epilogue = epilogue(&folder, settings, &run)?;
        if self.format.json {
            output::note(epilogue);
            return Ok(());
        }
        output::data(epilogue)
    }
}

/// A folder that holds nothing of the user's.
fn claim(folder: Option<PathBuf>) -> Result<PathBuf> {
    let folder = match folder {
        Some(folder) => folder,
        None => {
            tempfile::Builder::new().prefix("muster-demo-").tempdir().context("cannot make a temporary folder")?.keep()
        }
    };
    refuse_occupied(&folder)?;
    fs::create_dir_all(&folder)
        .and_then(|()| folder.canonicalize())
        .with_context(|| format!("cannot make {}", folder.display()))
}

fn write_project(folder: &Path, agent: Option<Agent>) -> Result<()> {
    // Keeps the demo out of any checkout that it is written in.
    for (name, content) in [(".gitignore", "*\n")].into_iter().chain(FILES) {
        let content = match (agent, name) {
            (Some(_), "agent.sh") => continue,
            (Some(agent), CONFIG_FILE) => {
                let tools = content.split("[agents.").next().unwrap_or_default();
                format!("{tools}{}", errand::toml(&agent.config(BANK, DEFAULT_MODEL, None, BUDGET_USD)?))
            }
            _ => content.to_owned(),
        };
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        let mode = if name.ends_with(".sh") { 0o777 } else { 0o666 };
        File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(content.as_bytes())?;
    }
    let project = folder.join("project");
    git(&project, &["init", "--quiet", "--initial-branch=main"])?;
    git(&project, &["add", "."])?;
    git(&project, &["commit", "--quiet", "--message=Add the backup script and its tests"])?;
    git(folder, &["clone", "--quiet", "--bare", "project", UPSTREAM])?;
    git(&project, &["remote", "add", "origin", &format!("../{UPSTREAM}")])?;
    Ok(())
}

/// Git with none of the user's settings, which may sign commits, run hooks or lack an identity.
fn git(folder: &Path, arguments: &[&str]) -> Result<String> {
    let mut git = Command::new("git");
    git.current_dir(folder)
        .env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1");
    git.args(["-c", "user.name=Muster demo", "-c", "user.email=demo@example.com"]).args(arguments);
    let result = git.output().context("cannot run git; the demo needs it on the PATH")?;
    ensure!(result.status.success(), "git {} failed: {}", arguments[0], String::from_utf8_lossy(&result.stderr).trim());
    Ok(output::clean(String::from_utf8_lossy(&result.stdout).trim_end()))
}

fn introduction(folder: &Path, agent: Option<Agent>) -> String {
    let who = match agent {
        Some(agent) => format!("The agent is {}, and may spend {}.", agent.program(), output::dollars(BUDGET_USD)),
        None => "The agent is a shell script, not a model; all the rest is the real thing.".to_owned(),
    };
    format!(
        "\n{}  {}\n\n  \
         A backup script breaks on file names with spaces. A scanner will find the\n  \
         flaws, an agent will fix them, and the project's tests will judge the fix.\n  \
         {who}\n",
        paint("Muster demo").bold(),
        paint(output::line(&folder.to_string_lossy())).dim(),
    )
}

fn epilogue(folder: &Path, settings: Settings, run: &Run) -> Result<String> {
    let delivered = run.nodes.iter().filter_map(JobOutput::of).flat_map(|job| job.deliverables).next();
    let branch = delivered.context("the demo's job delivered no branch")?.branch;
    let upstream = folder.join(UPSTREAM);
    let range = format!("main..{branch}");
    let log = git(&upstream, &["log", "--reverse", "--format=%h %s", &range])?;
    let stat = git(&upstream, &["diff", "--stat=72", &range])?;

    let data_dir = settings.data_dir.as_ref().map(|path| path.strip_prefix(folder).unwrap_or(path).to_owned());
    let settings = Settings { config: None, data_dir, ..settings };
    let mut commands = shell_setup();
    commands.extend([
        format!("cd {}", quoted(folder)),
        format!("git -C {UPSTREAM} log --patch --all --not main"),
        settings.command_line(&format!("show {}", run.id)),
        settings.command_line("run mission.yaml"),
    ]);

    let section = |title: &str, body: &str| format!("\n{}\n  {}", paint(title).bold(), body.replace('\n', "\n  "));
    let commands: Vec<_> = commands.iter().map(|command| paint(output::line(command)).cyan().to_string()).collect();
    Ok([
        section("On that branch, pushed only once the tests passed", &format!("{log}\n{stat}")),
        section("Look around, or run it again", &commands.join("\n")),
        section(
            "Use a real agent",
            "muster demo --agent claude\n\
             muster do 'make the tests pass' --check 'cargo test'    # in your own checkout",
        ),
    ]
    .join("\n"))
}

/// What the user's shell needs first, for `muster` to be this program and to reach the demo's runs.
fn shell_setup() -> Vec<String> {
    let mut commands = Vec::new();
    if let Ok(program) = env::current_exe()
        && which::which("muster").ok().and_then(|found| found.canonicalize().ok()).as_ref() != Some(&program)
        && let Some(folder) = program.parent()
    {
        commands.push(format!("PATH={}:$PATH", quoted(folder)));
    }
    let ambient = ["MUSTER_CONFIG", "MUSTER_SERVER", "MUSTER_TOKEN", "MUSTER_DATABASE_URL", "MUSTER_KEY_FILE"];
    let ambient: Vec<_> = ambient.into_iter().filter(|variable| env::var_os(variable).is_some()).collect();
    if !ambient.is_empty() {
        commands.push(format!("unset {}", ambient.join(" ")));
    }
    commands
}
