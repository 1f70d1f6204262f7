//! `do`: one job on the checkout that the user is in, with a config that is made for that one run.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    bank::budget,
    errand_keep::{name_of, tidy, token_of, write_config},
    follow::{attend, conclude},
    start::Start,
};
use crate::{
    cli::{
        errand::{
            agent::{self, Agent, Price},
            forge::{self, Forge},
            hints::Hints,
            protect,
            toolchain::Toolchain,
        },
        exit::usage,
        output::{self, Format, paint},
        server::{DataFolder, connected},
        settings::Settings,
        signals,
        view::JobOutput,
    },
    config::values,
    git::Local,
    plan,
    proto::muster::Run,
    types::{Name, RunId, text},
};

/// A check has the gateway's proxy only if it lists a domain, and it is the proxy that names what was refused.
const NO_DOMAIN: &str = "none.invalid";

#[derive(clap::Args)]
pub struct Errand {
    /// What the agent must do
    goal: String,
    /// A shell command that judges the work in a clean checkout. Exit status 0 passes
    #[arg(long, value_name = "CMD")]
    check: String,
    /// The agent, which must be on PATH
    #[arg(long, value_enum, default_value = "claude")]
    agent: Agent,
    /// sonnet, opus, haiku, or a model's id
    #[arg(long, default_value = agent::DEFAULT_MODEL)]
    model: String,
    /// Dollars for a million tokens in and out [default: the model's list price]
    #[arg(long, value_name = "IN,OUT", value_parser = agent::price)]
    price: Option<Price>,
    /// The most to spend, in dollars
    #[arg(long, value_name = "USD", default_value = "5", value_parser = budget)]
    budget: f64,
    /// How many times the check may judge the work
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    max_passes: u16,
    /// Open a pull request on the branch's remote, in place of a local branch
    #[arg(long)]
    pr: bool,
    /// What the remote is, if it is not a well-known host
    #[arg(long, value_enum, requires = "pr")]
    forge: Option<forge::Kind>,
    /// Let the agent and the check read this path; may be repeated
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let the agent and the check connect to this host; may be repeated
    #[arg(long = "domain", value_name = "HOST", value_parser = values::domain)]
    domains: Vec<String>,
    /// Let the agent change existing tests
    #[arg(long)]
    edit_tests: bool,
    /// Fail work that changes these files too; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = values::glob)]
    protect: Vec<String>,
    /// Let the agent change these files, which would be protected; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = values::glob)]
    unprotect: Vec<String>,
    #[command(flatten)]
    format: Format,
}

/// All that is known before the run starts.
struct Setting {
    local: Local,
    forge: Option<Forge>,
    toolchain: Toolchain,
    /// Of its agent, bank, model and connector, so that it replaces nothing of the tenant's.
    name: String,
    repository: String,
}

impl Errand {
    pub async fn run(self, settings: Settings) -> Result<()> {
        if settings.config.is_some() || settings.server.is_some() {
            return Err(usage("`muster do` brings its own config and server; leave out --config and --server"));
        }
        let (local, forge) = self.look_around().await.map_err(|error| usage(format!("{error:#}")))?;
        let DataFolder { path: data, key_file } = DataFolder::open(&settings)?;
        let hidden = vec![data.clone(), key_file];
        let sandbox = self.agent.check_machine(hidden.clone()).await?;

        let folder_name = local.root.file_name().and_then(|name| name.to_str()?.parse::<Name>().ok());
        let repository = folder_name.as_deref().unwrap_or("repository").to_owned();
        let clone = sandbox.inside(&local.root).join("work").join(&repository);
        let mut toolchain = Toolchain::find(&local, &self.check, &self.domains, &clone);
        for path in &self.read {
            toolchain.allow(&local, path).map_err(|error| usage(format!("--read: {error:#}")))?;
        }
        self.check_program(&toolchain)?;

        let id = RunId::generate();
        let setting = Setting { local, forge, toolchain, name: name_of(id), repository };
        let (config, mut start, protected) = self.compose(&setting)?;
        let file = write_config(&data, id, &config)?;
        self.introduce(&setting, protected);
        let warning = uncommitted(&setting).await?;
        warning.iter().for_each(output::note);

        start.id = id;
        let ended = attend(Settings { config: Some(file), ..settings.clone() }, id, Some(&start)).await;
        if !ended.as_ref().is_err_and(signals::caused)
            && let Err(error) = connected(settings, async |session| tidy(session, &data, id).await).await
        {
            output::note(output::line(&format!("the next `muster do` will remove this run's keys: {error:#}")));
        }
        let run = ended?;
        let concluded = conclude(&run, self.format);
        let Setting { local, toolchain, forge, .. } = &setting;
        if concluded.is_err() {
            let hints = Hints { local, toolchain, sandbox: &sandbox, clone: &clone, hidden: &hidden };
            for hint in hints.of(&complaints(&run)).await? {
                output::note(format!("{} {hint}", paint("hint:").cyan()));
            }
        } else {
            // What passed may not be what the user has in mind.
            warning.iter().for_each(output::note);
            if forge.is_none() {
                say_how_to_merge(&run);
            }
        }
        concluded
    }

    async fn look_around(&self) -> Result<(Local, Option<Forge>)> {
        anyhow::ensure!(!self.goal.trim().is_empty(), "the goal is empty; say what the agent must do");
        anyhow::ensure!(!self.check.trim().is_empty(), "--check is empty, so any work would pass");
        let local = Local::here().await.context("`muster do` needs a git checkout with a commit")?;
        if self.pr {
            let forge = Forge::of(&local, self.forge).await.context("--pr")?;
            return Ok((local, Some(forge)));
        }
        anyhow::ensure!(!local.has_branch("job").await?, "git cannot make `job/…` beside your branch `job`; rename it");
        anyhow::ensure!(
            !local.lacks_objects().await?,
            "this is a partial clone; complete it with `git fetch --refetch --no-filter`, or use --pr"
        );
        Ok((local, None))
    }

    /// A misspelt check would otherwise be found only once a turn had been paid for.
    fn check_program(&self, toolchain: &Toolchain) -> Result<()> {
        let shell = |args: &[&str]| Command::new("/bin/sh").args(args).envs(&toolchain.env).output();
        let parsed = shell(&["-nc", "--", &self.check])?;
        if !parsed.status.success() {
            return Err(usage(format!("--check: {}", String::from_utf8_lossy(&parsed.stderr).trim())));
        }
        let first = self.check.split_whitespace().next().unwrap_or_default();
        let is_plain = first.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        if is_plain && !shell(&["-c", r#"command -v -- "$0""#, first])?.status.success() {
            return Err(usage(format!("--check: `{first}` is not on PATH")));
        }
        Ok(())
    }

    /// The config, the run, and how many files are protected.
    fn compose(
        &self,
        Setting { local, forge, toolchain, name, repository }: &Setting,
    ) -> Result<(Value, Start, usize)> {
        let mut config = self.agent.config(name, &self.model, self.price, self.budget)?;
        let mut agent = toolchain.keys(local, "command", Path::new(""), self.agent.command());
        agent["driver"] = config["agents"][name]["driver"].take();
        agent["domains"] = json!(self.domains);
        for role in ["AUTHOR", "COMMITTER"] {
            agent["env"][format!("GIT_{role}_NAME")] = self.agent.program().into();
            agent["env"][format!("GIT_{role}_EMAIL")] = format!("{}@muster.invalid", self.agent.program()).into();
        }
        config["agents"][name] = agent;

        let guard = protect::guard(local, &self.check, self.edit_tests, &self.unprotect)?;
        let lent = toolchain.lent.iter().map(|path| protect::exactly(path));
        let mut check = toolchain.keys(local, "check", &local.folder, &["sh", "-c", "--", &self.check]);
        check["protect"] = guard.protect.into_iter().chain(lent).chain(self.protect.clone()).collect();
        check["unprotect"] = json!(self.unprotect);
        check["domains"] = if self.domains.is_empty() { json!([NO_DOMAIN]) } else { json!(self.domains) };
        // The tenant remembers what each tool protects, so runs that agree on that share a name.
        let tool = format!("check-{}", &blake3::hash(check.to_string().as_bytes()).to_hex()[..8]);
        config["tools"] = json!({&tool: check});

        let (connector, project, base_branch, deliverable) = match forge {
            Some(Forge { kind, url, project, branch, token }) => {
                config["secrets"][token_of(name)] = json!({"env": token});
                let connector = json!({"kind": kind.to_string(), "url": url, "secret": token_of(name)});
                (connector, json!(project), Some(branch), "MERGE_REQUEST")
            }
            None => {
                let above =
                    local.git_dir.parent().and_then(Path::to_str).context("the checkout's path is not UTF-8")?;
                let project = json!(local.git_dir.file_name().unwrap_or_default().to_string_lossy());
                (json!({"kind": "git", "url": above}), project, local.branch.as_ref(), "PUSH_BRANCH")
            }
        };
        config["connectors"] = json!({name: connector});

        let job = json!({
            "goal": "{{vars.goal}}",
            "repositories": [{"name": repository, "connector": name, "project": project,
                              "base_branch": base_branch.cloned().unwrap_or_default(), "deliverable": deliverable}],
            "constraints": {"max_budget_usd": self.budget},
        });
        let acceptance = json!({"verifier_component": format!("tool/{tool}"), "passing_score": 1});
        let node = json!({"bank": name, "job": job, "acceptance": acceptance, "max_passes": self.max_passes});
        let mission = json!({"name": "do", "nodes": {"do": {"type": "NODE_TYPE_JOB", "job_config": node}}});
        let mission = plan::load(&mission.to_string());
        let mission = mission.map_err(|problems| usage(String::from_iter(problems.into_iter().map(|p| p.message))))?;
        // As a variable, the goal is taken as written, even with `{{` in it.
        let variables = BTreeMap::from([("goal".to_owned(), self.briefing(&local.folder))]);
        let sign_in = self.agent.signs_in().then(|| name.clone());
        Ok((config, Start::private(mission, variables, sign_in), guard.files))
    }

    fn briefing(&self, folder: &Path) -> String {
        let place = if folder == Path::new("") { String::new() } else { format!(" in `{}`", folder.display()) };
        let tests = if self.edit_tests { "" } else { " Leave the existing tests, and how they are run, as they are." };
        let check = self.check.trim().replace('\n', "\n    ");
        format!("{}\n\nThe work passes when this succeeds{place}.{tests}\n\n    {check}", self.goal.trim())
    }

    fn introduce(&self, Setting { local, forge, toolchain, .. }: &Setting, protected: usize) {
        let from = match forge {
            Some(forge) => format!("{} of {}", forge.branch, forge.project),
            None => local.branch.clone().unwrap_or("HEAD".into()),
        };
        let (agent, budget) = (self.agent.program(), output::dollars(self.budget));
        let protected = output::count(protected, "protected file");
        output::note(output::line(&format!(
            "{agent} works on a clone of {from}, with {protected} and {budget} to spend"
        )));
        if !toolchain.found.is_empty() {
            output::note(output::line(&format!("using {}", toolchain.found.join("; "))));
        }
    }
}

/// A warning, if the checkout has changes that the job lacks.
async fn uncommitted(Setting { local, toolchain, .. }: &Setting) -> Result<Option<String>> {
    let left_out = local.uncommitted().await?;
    let left_out = left_out.iter().filter(|path| !toolchain.lent.contains(*path));
    let names = output::line(&text::line(&Vec::from_iter(left_out.map(|path| path.to_string_lossy())).join(", "), 300));
    let mark = paint("warning:").yellow().bold();
    Ok((!names.is_empty()).then(|| format!("{mark} neither the agent nor the check sees what is uncommitted: {names}")))
}

/// All that was said of why the run failed.
fn complaints(run: &Run) -> String {
    let passes = run.nodes.iter().filter_map(JobOutput::of).flat_map(JobOutput::passes);
    let reports = passes.flat_map(|pass| [pass.report, pass.error.unwrap_or_default()]);
    Vec::from_iter(reports.chain(run.nodes.iter().filter_map(|node| node.error.clone()))).join("\n")
}

fn say_how_to_merge(run: &Run) {
    for delivered in run.nodes.iter().filter_map(JobOutput::of).flat_map(|job| job.deliverables) {
        let branch = output::line(&delivered.branch);
        let [review, merge] = ["diff HEAD...", "merge "].map(|verb| paint(format!("git {verb}{branch}")).cyan());
        output::note(format!("\n  Review  {review}\n  Merge   {merge}"));
    }
}
