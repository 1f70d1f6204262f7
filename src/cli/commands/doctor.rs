//! `doctor`: what this machine lacks, and how to get it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tokio::{process::Command, time::timeout};

use crate::{
    cli::{
        errand::agent::{Agent, KEY_VARIABLE},
        exit::Exit,
        output::{self, Format, paint},
        server::DataFolder,
        settings::Settings,
    },
    config::{Config, Driver},
    sandbox::{Backend, Sandbox},
    worker::OLDEST_CLAUDE_CODE,
};

const APPARMOR_PROFILE: &str = include_str!("../../../deploy/apparmor/muster-bwrap");
/// The first with `merge-tree --write-tree`.
const OLDEST_GIT: [u32; 3] = [2, 38, 0];
const OLDEST_PYTHON: [u32; 3] = [3, 7, 0];
const ANSWER_WAIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Doctor {
    /// Print the AppArmor profile that lets bubblewrap work on Ubuntu 24.04 and later
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Only some work needs it.
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    status: Status,
    detail: String,
    remedy: Option<String>,
}

impl Finding {
    /// `lack` is what it comes to if `found` is an error.
    fn new(name: &str, found: Result<String>, lack: Status, remedy: impl Into<String>) -> Self {
        let (status, detail, remedy) = match found {
            Ok(detail) => (Status::Ok, detail, None),
            Err(error) => (lack, format!("{error:#}"), Some(remedy.into())),
        };
        Self { name: name.into(), status, detail, remedy }
    }
}

impl Doctor {
    pub async fn run(self, settings: Settings) -> Result<()> {
        if self.apparmor_profile {
            return output::data(APPARMOR_PROFILE.trim_end());
        }
        let findings = examine(&settings).await;
        if self.format.json {
            output::json(&findings)?;
        } else {
            findings.iter().try_for_each(|finding| output::data(shown(finding)))?;
        }
        ensure!(findings.iter().all(|finding| finding.status != Status::Error), Exit::RunFailed);
        Ok(())
    }
}

fn shown(Finding { name, status, detail, remedy }: &Finding) -> String {
    let mark = match status {
        Status::Ok => paint("✓").green(),
        Status::Warning => paint("!").yellow(),
        Status::Error => paint("✗").red(),
    };
    let remedy = remedy.iter().map(|remedy| format!("\n{}", output::clean(remedy)).replace('\n', "\n    "));
    format!("{mark} {} {}{}", paint(format!("{name:12}")).bold(), output::line(detail), String::from_iter(remedy))
}

async fn examine(settings: &Settings) -> Vec<Finding> {
    use Status::{Error, Warning};
    let config = settings.config_file().map(|file| (file, Config::load(file)));
    let loaded = config.as_ref().and_then(|(_, config)| config.as_ref().ok());
    let needs_gateway = loaded.is_some_and(|config| {
        config.agents.values().any(|agent| agent.driver != Driver::Command || !agent.program.domains.is_empty())
            || config.tools.values().any(|tool| !tool.program.domains.is_empty())
    });
    let (bwrap, landlock) = tokio::join!(probe(Backend::Bwrap), probe(Backend::Landlock));
    let srt = match &bwrap {
        Ok(sandbox) => sandbox.switched_to(Backend::Srt, &env::var_os("PATH").unwrap_or_default()).await,
        Err(_) => Err(anyhow::anyhow!("it is built on bubblewrap\nScript nodes use Landlock in its place.")),
    };
    let bwrap_lack = if needs_gateway || landlock.is_err() { Error } else { Warning };
    let bwrap = bwrap.map(|_| "works".into()).map_err(|error| anyhow::anyhow!(explained(&error, "bwrap").0));
    let bwrap_remedy = format!("Agents with a model, and `domains`, need it. {}", Machine::read().bwrap_remedy());
    let optional = |name: &str, probed: Result<Sandbox>, role: &str| match probed {
        Ok(_) => Finding::new(name, Ok("works".into()), Warning, ""),
        Err(error) => {
            let (why, remedy) = explained(&error, name);
            Finding::new(name, Err(anyhow::anyhow!(why)), Warning, format!("{role} {remedy}"))
        }
    };

    let key = env::var_os(KEY_VARIABLE).filter(|key| !key.is_empty()).map(|_| format!("{KEY_VARIABLE} is set"));
    let data = DataFolder::open(settings).map(|folder| folder.path.display().to_string());
    let claude = format!("`muster do` needs it: {}", Agent::Claude.installation());
    let mut findings = vec![
        Finding::new("git", version("git", OLDEST_GIT).await, Error, "Install git 2.38 or later."),
        Finding::new("bubblewrap", bwrap, bwrap_lack, bwrap_remedy),
        optional("landlock", landlock, "It is needed only where bubblewrap does not work."),
        optional("srt", srt, "It is optional."),
        Finding::new("python3", version("python3", OLDEST_PYTHON).await, Warning, "Script nodes need 3.7 or later."),
        Finding::new("claude", version("claude", OLDEST_CLAUDE_CODE).await, Warning, claude),
        Finding::new(
            "API key",
            key.with_context(|| format!("{KEY_VARIABLE} is not set")),
            Warning,
            "Without it, `muster do` asks you to sign in to a subscription.",
        ),
        Finding::new("data folder", data, Error, "Name another with --data-dir or MUSTER_DATA_DIR."),
    ];
    if let Some((file, config)) = &config {
        let found = config.as_ref().map_err(|problems| anyhow::anyhow!("{}", problems[0]));
        let found = found.map(|_| file.display().to_string());
        findings.push(Finding::new("config", found, Error, "`muster validate` lists every problem."));
    }
    findings.extend(loaded.map(lacking).unwrap_or_default());
    findings
}

/// The programs, paths and variables that a config names, and that are not here.
fn lacking(config: &Config) -> Vec<Finding> {
    let tools = config.tools.iter().map(|(name, tool)| (format!("tool/{name}"), &tool.program));
    let agents = config.agents.iter().map(|(name, agent)| (format!("agent/{name}"), &agent.program));
    let mut findings = Vec::new();
    let mut lacks = |name: &str, detail, status, remedy: &str| {
        findings.push(Finding { name: name.into(), status, detail, remedy: Some(remedy.into()) });
    };
    for (name, program) in tools.chain(agents) {
        let own_path = program.env.contains_key("PATH");
        for bare in program.argv.iter().take(1).chain(&program.programs).filter(|word| !word.contains('/')) {
            if !own_path && !crate::sandbox::is_installed(bare) {
                lacks(&name, format!("`{bare}` is not on PATH"), Status::Error, "Install it, or mend the config.");
            }
        }
        for path in program.read.iter().filter(|path| !path.exists()) {
            lacks(&name, format!("{} does not exist", path.display()), Status::Error, "Make it, or mend the config.");
        }
    }
    for (secret, variable) in &config.secrets {
        if env::var_os(variable).is_none_or(|value| value.is_empty()) {
            let remedy = "Set it, unless the secret is stored already.";
            lacks(&format!("secret/{secret}"), format!("{variable} is not set"), Status::Warning, remedy);
        }
    }
    findings
}

async fn version(program: &str, oldest: [u32; 3]) -> Result<String> {
    let path = which::which_global(program).ok().context("it is not on PATH")?;
    let mut command = Command::new(&path);
    let asked = command.arg("--version").stdin(Stdio::null()).kill_on_drop(true).output();
    let said = timeout(ANSWER_WAIT, asked).await.context("it does not answer")?.context("it does not start")?.stdout;
    let said = String::from_utf8_lossy(&said);
    let version = said.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let version = version.with_context(|| format!("{} gives no version", path.display()))?;
    let mut numbers: Vec<u32> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    numbers.resize(oldest.len(), 0);
    let [major, minor, patch] = oldest;
    ensure!(numbers[..] >= oldest[..], "{version} is older than {major}.{minor}.{patch}");
    Ok(format!("{version}, at {}", path.display()))
}

async fn probe(backend: Backend) -> Result<Sandbox> {
    Sandbox::detect_with(Vec::new(), Path::new("/proc/self/exe"), Some(backend)).await
}

/// Why the back end `name` failed its probe, and the remedy on the error's last line.
fn explained(error: &anyhow::Error, name: &str) -> (String, String) {
    let text = format!("{error:#}");
    let own = text.split_once(&format!("{name}: ")).map_or(&*text, |(_, own)| own);
    let (why, remedy) = own.rsplit_once('\n').unwrap_or((own, ""));
    (why.to_owned(), remedy.trim().to_owned())
}

/// Bubblewrap, or what to do to get it.
pub async fn sandbox_for_agents(hidden: Vec<PathBuf>) -> Result<Sandbox> {
    let detected = Sandbox::detect(hidden).await;
    if detected.as_ref().is_ok_and(|sandbox| sandbox.backend() == Backend::Bwrap) {
        return detected;
    }
    let Err(error) = probe(Backend::Bwrap).await else {
        bail!("an agent with a model needs bubblewrap, and MUSTER_SANDBOX names something else; unset it");
    };
    bail!(
        "an agent with a model needs bubblewrap: {}\n{}",
        explained(&error, "bwrap").0,
        Machine::read().bwrap_remedy()
    )
}

/// The usual reasons for which bubblewrap does not work.
#[derive(Default)]
struct Machine {
    bwrap: Option<PathBuf>,
    in_container: bool,
    apparmor_restricts: bool,
    /// A kernel setting that forbids user namespaces, with a value that allows them.
    forbidding: Option<&'static str>,
}

impl Machine {
    fn read() -> Self {
        let is = |setting: &str, value: &str| {
            let name = setting.split('=').next().unwrap_or(setting).replace('.', "/");
            fs::read_to_string(Path::new("/proc/sys").join(name)).is_ok_and(|found| found.trim() == value)
        };
        let allowing = ["user.max_user_namespaces=15000", "kernel.unprivileged_userns_clone=1"];
        Self {
            bwrap: which::which_global("bwrap").ok().and_then(|path| path.canonicalize().ok()),
            in_container: ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists())
                || env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
            apparmor_restricts: is("kernel.apparmor_restrict_unprivileged_userns", "1"),
            forbidding: allowing.into_iter().find(|setting| is(setting, "0")),
        }
    }

    fn bwrap_remedy(&self) -> String {
        let mut steps = Vec::new();
        if self.bwrap.is_none() {
            steps.push("Install it:\n  sudo apt install bubblewrap    # or dnf, pacman, apk".to_owned());
        }
        if let Some(setting) = self.forbidding {
            steps.push(format!(
                "The kernel forbids user namespaces. On the host:\n  \
                 echo {setting} | sudo tee /etc/sysctl.d/60-muster.conf && sudo sysctl --system"
            ));
        }
        if self.in_container && self.bwrap.is_some() {
            steps.push(
                "A container must be let make namespaces and mount /proc. Start it with:\n  \
                 --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
                 --security-opt systempaths=unconfined\n\
                 In Kubernetes: Unconfined seccomp and AppArmor profiles, procMount: Unmasked, hostUsers: false."
                    .into(),
            );
        }
        if self.apparmor_restricts {
            steps.push(
                "AppArmor keeps it from making user namespaces, until the host has a profile for it:\n  \
                 muster doctor --apparmor-profile | sudo tee /etc/apparmor.d/muster-bwrap >/dev/null\n  \
                 sudo apparmor_parser --replace /etc/apparmor.d/muster-bwrap"
                    .into(),
            );
            let other = self.bwrap.as_ref().filter(|path| !path.starts_with("/usr/bin"));
            steps.extend(
                other.map(|path| format!("The profile names /usr/bin/bwrap; change that to {}.", path.display())),
            );
        }
        if steps.is_empty() {
            steps.push("Let this user make user namespaces: `unshare --user --map-root-user true` must work.".into());
        }
        steps.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_for_a_blocked_bubblewrap_gets_its_own_remedy() {
        let installed = || Machine { bwrap: Some("/usr/bin/bwrap".into()), ..Machine::default() };
        let cases = [
            (Machine::default(), "apt install bubblewrap"),
            (Machine { apparmor_restricts: true, ..installed() }, "apparmor_parser --replace"),
            (Machine { in_container: true, ..installed() }, "seccomp=unconfined"),
            (Machine { forbidding: Some("user.max_user_namespaces=15000"), ..installed() }, "max_user_namespaces"),
            (installed(), "unshare --user"),
        ];
        for (machine, own) in &cases {
            let remedy = machine.bwrap_remedy();
            assert_eq!(Vec::from_iter(cases.iter().map(|case| case.1).filter(|words| remedy.contains(words))), [*own]);
        }
    }
}
