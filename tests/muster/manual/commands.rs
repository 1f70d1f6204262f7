//! Every `muster …` that a page or a help text shows is one that the CLI takes.

use clap::{Command, error::ErrorKind};

use super::{Page, assert_none};
use crate::support::Project;

/// The words of a shell command, up to its first operator or comment.
fn words(line: &str) -> Vec<String> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for c in line.chars() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '\'' | '"') => quote = Some(c),
            (None, '#' | '|' | '&' | ';' | '<' | '>' | ')') => break,
            (None, ' ') => words.push(String::new()),
            _ => words.last_mut().unwrap().push(c),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Each call of `muster` in a script.
fn calls(script: &str) -> Vec<Vec<String>> {
    let mut calls = Vec::new();
    for line in script.replace("\\\n", " ").lines().filter(|line| !line.contains("$@")) {
        for (at, _) in line.match_indices("muster ") {
            let before = line[..at].trim_end();
            let is_assignment = before.starts_with("MUSTER_") && !before.contains("muster");
            if before.is_empty() || is_assignment || before.ends_with(['(', '$', '|', '&']) || before.ends_with(" --") {
                calls.push(words(&line[at..]));
            }
        }
    }
    calls
}

fn fault(cli: &mut Command, call: &[String], tolerated: &[ErrorKind]) -> Option<String> {
    let error = cli.try_get_matches_from_mut(call).err()?;
    let is_fault = error.kind() != ErrorKind::DisplayHelp && !tolerated.contains(&error.kind());
    is_fault.then(|| format!("{}: {}", call.join(" "), error.to_string().lines().next().unwrap_or_default()))
}

fn with_subcommands(command: &Command) -> Vec<&Command> {
    command.get_subcommands().flat_map(with_subcommands).chain([command]).collect()
}

#[test]
fn every_command_in_a_block_or_a_help_text_parses() {
    let (pages, described) = (Page::all(), musterd::cli::command());
    let mut scripts = Vec::new();
    for page in &pages {
        scripts.extend(page.blocks("sh").chain(page.blocks("console")).map(str::to_owned));
    }
    let subcommands = described.get_subcommands().flat_map(with_subcommands);
    scripts.extend(subcommands.filter_map(Command::get_after_help).map(ToString::to_string));
    let calls = Vec::from_iter(scripts.iter().flat_map(|script| calls(script)));
    assert!(calls.len() > 120, "{}", calls.len());
    let mut cli = musterd::cli::command();
    assert_none(calls.iter().filter_map(|call| fault(&mut cli, call, &[])).collect());
}

#[test]
fn every_command_and_flag_that_the_prose_names_exists() {
    // Prose leaves arguments out, and writes placeholders for others.
    let tolerated = [
        ErrorKind::MissingRequiredArgument,
        ErrorKind::MissingSubcommand,
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand,
        ErrorKind::InvalidValue,
        ErrorKind::ValueValidation,
    ];
    let (mut cli, mut faults) = (musterd::cli::command(), Vec::new());
    for page in Page::all() {
        for code in page.prose.split('`').skip(1).step_by(2).filter(|code| code.starts_with("muster ")) {
            faults.extend(fault(&mut cli, &words(&code.replace(['\n', '\\', '[', ']'], " ")), &tolerated));
        }
    }
    assert_none(faults);
}

#[test]
fn the_cli_page_lists_every_command() {
    let (page, cli) = (Page::read("docs/cli.md"), musterd::cli::command());
    let is_listed = |name: &str| [' ', '`'].iter().any(|end| page.prose.contains(&format!("`{name}{end}")));
    assert_none(
        cli.get_subcommands().map(Command::get_name).filter(|name| !is_listed(name)).map(String::from).collect(),
    );
}

#[tokio::test]
async fn the_first_step_of_the_readme_needs_only_an_empty_home() {
    let readme = Page::read("README.md");
    let first = readme.blocks("sh").flat_map(calls).next().unwrap();
    let mut project = Project::new().await;
    project.env.remove("MUSTER_DATA_DIR");
    let shown = project.muster(&Vec::from_iter(first[1..].iter().map(String::as_str))).await.ok();
    assert!(shown.contains("pass 1 failed") && shown.contains("fix pushed job/"), "{shown}");
}
