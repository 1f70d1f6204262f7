//! The `muster` command. It reaches a server only by gRPC, even one that runs in the same process.

mod assistant;
mod commands;
mod errand;
mod exit;
mod files;
mod observe;
mod output;
mod server;
mod settings;
mod signals;
mod view;

use std::{env, process::ExitCode};

use anyhow::Result;
use clap::{
    CommandFactory, FromArgMatches, Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};

use commands::Command;
use settings::Settings;

const AFTER_HELP: &str = "\
Example:
  muster demo                  See a whole run, with no key and no server
  muster do GOAL --check CMD   Have an agent work on this checkout until the check passes
  muster run mission.yaml      Run a mission with the tools and agents of ./muster.toml

Exit status: 0 done, 1 the run or call failed, 2 bad usage or an invalid file.";

/// Runs coding agents unattended, and lands only the work that passed
#[derive(Parser)]
#[command(name = "muster", version, max_term_width = 110, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: Settings,
}

/// Every command and flag.
pub fn command() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let mut cli = parse(|variable| env::var_os(variable).is_some_and(|value| !value.is_empty()));
    if matches!(cli.command, Command::Demo(_)) {
        // The environment may point at a real server or database, which the demo must leave alone.
        cli = parse(|_| false);
    } else if matches!(cli.command, Command::Do(_)) {
        // A person's own key and checkout are not for a team's server.
        let is_set = |variable: &std::ffi::OsStr| env::var_os(variable).is_some_and(|value| !value.is_empty());
        cli = parse(|variable| is_set(variable) && variable != "MUSTER_SERVER" && variable != "MUSTER_CONFIG");
    } else {
        cli.settings.token = env::var("MUSTER_TOKEN").ok().filter(|token| !token.is_empty());
    }
    run(cli).map_or_else(exit::report, |()| ExitCode::SUCCESS)
}

/// Reads the arguments, and those variables that `heeded` picks.
fn parse(heeded: impl Fn(&std::ffi::OsStr) -> bool) -> Cli {
    let ignoring = |arg: clap::Arg| match arg.get_env() {
        Some(variable) if env::var_os(variable).is_some() && !heeded(variable) => arg.env(None),
        _ => arg,
    };
    let command = command().mut_args(ignoring).mut_subcommands(|command| command.mut_args(ignoring));
    let parsed = command.try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches));
    parsed.unwrap_or_else(|error| suggest_quotes(error).exit())
}

/// A stray word is most often the rest of a goal, a message or a command.
fn suggest_quotes(mut error: clap::Error) -> clap::Error {
    let is_word = error.get(ContextKind::InvalidArg).is_some_and(|stray| !stray.to_string().starts_with('-'));
    if error.kind() == ErrorKind::UnknownArgument && is_word {
        let tip = "a value with spaces needs quotes, as in 'two words'";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn run(Cli { command, settings }: Cli) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let service = match &command {
        Command::Serve(serve) => Some(&serve.logging),
        Command::Worker(worker) => Some(&worker.logging),
        _ => None,
    };
    observe::start(service, &runtime)?;
    let checked = crate::api::Options::check(settings.lease, settings.database_url.as_deref());
    checked.map_err(|error| exit::usage(error.to_string()))?;
    let result = runtime.block_on(command.run(settings));
    observe::finish();
    runtime.shutdown_background();
    result
}
