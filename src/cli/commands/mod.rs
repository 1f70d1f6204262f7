//! One file for each command, or for a few that belong together.

mod access;
mod bank;
mod check;
mod checkout;
mod completions;
mod console;
mod demo;
pub mod doctor;
mod errand;
mod errand_keep;
mod follow;
mod gate;
mod job;
mod loops;
mod mcp;
mod open_job;
mod run;
mod runs;
mod secret;
mod serve;
mod setting;
mod sign_in;
mod staffing;
mod start;
mod supervise;
mod ticket;
mod token;
mod upkeep;

use std::str::FromStr;

use anyhow::Result;

use super::settings::Settings;
use crate::types::Malformed;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a small flawed project, and watch it be scanned, fixed and verified
    #[command(after_help = "Example:\n  muster demo\n  muster demo ~/muster-demo --agent claude")]
    Demo(demo::Demo),
    /// Have an agent work on this git checkout, and get a branch once the check passes
    #[command(
        after_help = "Example:\n  muster do 'make the tests pass' --check 'cargo test'\n  muster do 'fix the login bug' --check 'npm test' --budget 2 --pr"
    )]
    Do(Box<errand::Errand>),
    /// Say what this machine lacks, and how to get it
    #[command(after_help = "Example:\n  muster doctor")]
    Doctor(doctor::Doctor),
    /// Check missions, Loops and configs, with no server
    #[command(after_help = "Example:\n  muster validate mission.yaml muster.toml")]
    Validate(check::Validate),
    /// Print the JSON Schema of Loops, missions or muster.toml, for an editor
    #[command(after_help = "Example:\n  muster schema loop > loop.schema.json")]
    Schema(check::Schema),
    /// Run a mission or a Loop, and follow it to its end
    #[command(
        after_help = "Example:\n  muster run mission.yaml --var branch=main\n  muster run scan-fix-verify --detach"
    )]
    Run(run::Run),
    /// List runs, newest first
    #[command(after_help = "Example:\n  muster runs --status failed", aliases = ["list", "status"])]
    Runs(runs::List),
    /// Show a run's nodes, passes and deliverables
    #[command(after_help = "Example:\n  muster show \"$RUN\" --json | jq .nodes.fix.output")]
    Show(runs::One),
    /// Follow a run to its end, and exit as `run` does
    #[command(after_help = "Example:\n  muster watch \"$(muster run mission.yaml --detach)\"", alias = "logs")]
    Watch(runs::One),
    /// Cancel a run. Its jobs are abandoned, and deliver nothing
    #[command(after_help = "Example:\n  muster stop \"$RUN\"", alias = "cancel")]
    Stop(runs::One),
    /// Hold back a run's new work. What is under way goes on to its end
    #[command(after_help = "Example:\n  muster pause \"$RUN\"")]
    Pause(runs::One),
    /// Let a paused run go on, or start a pending one
    #[command(after_help = "Example:\n  muster resume \"$RUN\" && muster watch \"$RUN\"")]
    Resume(runs::One),
    /// Run a failed or cancelled run again, keeping the outputs of the nodes that completed
    #[command(after_help = "Example:\n  muster retry \"$RUN\"")]
    Retry(run::Retry),
    /// Open a human_approval gate, for the commits that it holds
    #[command(after_help = "Example:\n  muster approve \"$RUN\" sign-off")]
    Approve(gate::Decide),
    /// Fail a gate that waits, and block what follows it
    #[command(after_help = "Example:\n  muster reject \"$RUN\" sign-off --comment 'not before the release'")]
    Reject(gate::Decide),
    /// Answer a review that has failed
    #[command(after_help = "Example:\n  muster resolve \"$RUN\" review return --feedback 'keep the old flag'")]
    Resolve(gate::Resolve),
    /// Serve MCP on stdin and stdout, so that your own agent can run Loops and missions
    #[command(after_help = "Example:\n  claude mcp add muster -- muster mcp")]
    Mcp,
    /// Run the server, with a worker if there is a config
    #[command(
        after_help = "Example:\n  muster serve\n  muster serve --database-url postgres://muster@localhost/muster"
    )]
    Serve(serve::Serve),
    /// Run the config's tools and agents for a server
    #[command(after_help = "Example:\n  MUSTER_TOKEN=$(cat worker.token) muster worker --server 127.0.0.1:50051")]
    Worker(serve::Work),
    /// Print a link that signs a browser in to the web console
    #[command(after_help = "Example:\n  xdg-open \"$(muster console)\"")]
    Console(console::Console),
    /// Store configs and missions on the server
    #[command(after_help = "Example:\n  muster apply muster.toml mission.yaml")]
    Apply(check::Apply),
    /// Print a token for a person, a service, a component or a worker
    #[command(after_help = "Example:\n  muster token user ada --role writer")]
    Token(token::Token),
    /// Let someone use a bank, a component or a secret
    #[command(
        after_help = "Example:\n  muster grant can_send bank/fixers user/ada\n  muster grant can_execute agent/triage everyone"
    )]
    Grant(access::Grant),
    /// Take back a grant, a token, or all of someone's tokens
    #[command(after_help = "Example:\n  muster revoke can_send bank/fixers user/ada\n  muster revoke subject user/ada")]
    Revoke(access::Revoke),
    /// List what has been granted
    #[command(after_help = "Example:\n  muster grants")]
    Grants(super::output::Format),
    /// List closes, grants, revocations, issued tokens and secret reads, newest first
    #[command(after_help = "Example:\n  muster audit --action read_secret")]
    Audit(access::Audit),
    /// Store, list and delete secrets
    #[command(subcommand, after_help = "Example:\n  muster secret set git-token < token.txt")]
    Secret(secret::Secret),
    /// List, read and change the tenant's settings
    #[command(subcommand, after_help = "Example:\n  muster setting set loop_script_sandbox bwrap")]
    Setting(setting::Setting),
    /// Open, steer, inspect and close jobs
    #[command(subcommand, after_help = "Example:\n  muster job checkout \"$JOB\" ./attempt")]
    Job(job::Job),
    /// Create, resize, inspect and delete banks
    #[command(subcommand, after_help = "Example:\n  muster bank show fixers")]
    Bank(bank::Bank),
    /// Create, move and discuss the board's tickets
    #[command(subcommand, after_help = "Example:\n  muster ticket create 'Fix the login page'")]
    Ticket(ticket::Ticket),
    /// Read the reports that Loops have published
    #[command(subcommand, after_help = "Example:\n  muster report list")]
    Report(ticket::Report),
    /// Inspect, disable and enable the Loops that `apply` has armed
    #[command(subcommand, after_help = "Example:\n  muster loop show nightly-triage")]
    Loop(loops::Loop),
    /// Write the whole database to a file, even while servers use it
    #[command(after_help = "Example:\n  muster backup muster.backup\n  muster backup - | zstd > muster.backup.zst")]
    Backup(upkeep::Backup),
    /// Fill an empty database from a backup
    #[command(after_help = "Example:\n  muster restore muster.backup --key-file saved.key")]
    Restore(upkeep::Restore),
    /// Change the key behind tokens and secrets
    #[command(subcommand, after_help = "Example:\n  muster key rotate")]
    Key(upkeep::Key),
    /// Print the script with which a shell completes these commands
    #[command(after_help = "Example:\n  source <(muster completions bash)")]
    Completions(completions::Completions),
}

impl Command {
    pub async fn run(self, settings: Settings) -> Result<()> {
        match self {
            Self::Demo(command) => command.run(settings).await,
            Self::Do(command) => command.run(settings).await,
            Self::Doctor(command) => command.run(settings).await,
            Self::Validate(command) => command.run(),
            Self::Schema(command) => command.run(),
            Self::Run(command) => command.run(settings).await,
            Self::Runs(command) => command.run(settings).await,
            Self::Show(command) => command.show(settings).await,
            Self::Watch(command) => follow::watch(settings, id(&command.run, "runs")?, command.format).await,
            Self::Stop(command) => command.steer(settings, runs::Steer::Stop).await,
            Self::Pause(command) => command.steer(settings, runs::Steer::Pause).await,
            Self::Resume(command) => command.steer(settings, runs::Steer::Resume).await,
            Self::Retry(command) => command.run(settings).await,
            Self::Approve(command) => command.run(settings, "approve").await,
            Self::Reject(command) => command.run(settings, "reject").await,
            Self::Resolve(command) => command.run(settings).await,
            Self::Mcp => mcp::serve(settings).await,
            Self::Serve(command) => command.run(settings).await,
            Self::Worker(command) => command.run(settings).await,
            Self::Console(command) => command.run(settings).await,
            Self::Apply(command) => command.run(settings).await,
            Self::Token(command) => command.run(settings).await,
            Self::Grant(command) => command.run(settings).await,
            Self::Revoke(command) => command.run(settings).await,
            Self::Grants(format) => access::grants(settings, format).await,
            Self::Audit(command) => command.run(settings).await,
            Self::Setting(command) => command.run(settings).await,
            Self::Secret(command) => command.run(settings).await,
            Self::Job(command) => command.run(settings).await,
            Self::Bank(command) => command.run(settings).await,
            Self::Ticket(command) => command.run(settings).await,
            Self::Report(command) => command.run(settings).await,
            Self::Loop(command) => command.run(settings).await,
            Self::Backup(command) => command.run(settings).await,
            Self::Restore(command) => command.run(settings).await,
            Self::Key(command) => command.run(settings).await,
            Self::Completions(command) => command.run(),
        }
    }
}

/// `lister` is the command that shows the ids there are.
fn id<T: FromStr<Err = Malformed>>(text: &str, lister: &str) -> Result<T> {
    text.parse().map_err(|error| anyhow::anyhow!("not found: {error}; `muster {lister}` lists them"))
}
