//! The tables of `muster.toml`, with their keys and defaults.

use std::{collections::BTreeMap, path::Path, time::Duration};

use super::{
    Agent, Bank, Config, Connector, Driver, EnvValue, Login, Model, Price, Program, Tool, ToolKind, ToolRepository,
    Worker, table::Table, values,
};
use crate::types::{
    Money, Name, limits,
    repository::{self, ConnectorKind},
};

const TOOL_TIMEOUT: Duration = Duration::from_mins(30);
const TURN_TIMEOUT: Duration = Duration::from_hours(1);
const IDLE_TIMEOUT: Duration = Duration::from_mins(30);
const MEMORY_BYTES: u64 = 8 << 30;
const MAX_PROCESSES: u32 = 1024;

const NO_MODEL: &str = "`command` and `external` agents use no model";

pub fn config(root: &mut Table<'_>, folder: &Path) -> Config {
    let agents = named(root, "agents", |table| agent(table, folder));
    Config {
        external_agents: agents.iter().filter(|(_, agent)| agent.is_none()).map(|(name, _)| name.clone()).collect(),
        tools: named(root, "tools", |table| tool(table, folder)),
        agents: agents.into_iter().filter_map(|(name, agent)| Some((name, agent?))).collect(),
        models: named(root, "models", model),
        banks: named(root, "banks", bank),
        connectors: named(root, "connectors", |table| connector(table, folder)),
        secrets: root.each("secrets", secret),
        worker: root.table("worker", |table| worker(table, folder)).unwrap_or_default(),
    }
}

fn named<'a, T>(root: &mut Table<'a>, key: &'a str, reader: impl Fn(&mut Table<'a>) -> Option<T>) -> BTreeMap<Name, T> {
    root.each(key, |section, name| {
        let value = section.table(name, &reader);
        Some((name.parse().map_err(|error| section.error(name, error)).ok()?, value??))
    })
}

fn tool(table: &mut Table<'_>, folder: &Path) -> Option<Tool> {
    let kind = if table.has("check") { ToolKind::Check } else { ToolKind::Command };
    let (command, check) = (argv(table, "command"), argv(table, "check"));
    if table.has("command") == table.has("check") {
        table
            .error("command", "give one of `command` (its stdout is the output) and `check` (its exit status decides)");
    }
    let program = program(table, command.or(check), kind, TOOL_TIMEOUT, folder);
    let repository = table.table("repository", tool_repository).flatten();
    let mut globs = |key| table.get(key, values::list(values::glob)).unwrap_or_default();
    let (protect, unprotect) = (globs("protect"), globs("unprotect"));
    Some(Tool { kind, program: program?, repository, protect, unprotect })
}

fn tool_repository(table: &mut Table<'_>) -> Option<ToolRepository> {
    table.require("connector", "\"origin\"");
    table.require("project", "\"acme/api\"");
    let connector = table.get("connector", |name: String| name.strip_prefix("connector/").unwrap_or(&name).parse());
    let project = table.get("project", |project: String| repository::check_project(&project).map(|()| project));
    let base_branch = table.get("base_branch", |branch: String| repository::check_branch(&branch).map(|()| branch));
    Some(ToolRepository { connector: connector?, project: project?, base_branch })
}

/// The inner `None` is an external agent.
fn agent(table: &mut Table<'_>, folder: &Path) -> Option<Option<Agent>> {
    let driver = one_of(table, "driver", &["claude-code", "acp", "command", "external"]);
    if matches!(driver.as_deref(), Some("command" | "external")) {
        table.refuse("model", NO_MODEL);
    }
    if driver.as_deref() == Some("external") {
        for key in
            ["command", "read", "programs", "env", "domains", "timeout", "idle_timeout", "memory", "max_processes"]
        {
            table.refuse(key, "an `external` agent is started by someone else");
        }
        return Some(None);
    }
    let driver = driver.and_then(|driver| driver.parse().ok());
    match driver {
        Some(Driver::Command) => table.require("command", "[\"./agent.sh\"]"),
        Some(Driver::Acp) => table.require("command", "[\"opencode\", \"acp\"]"),
        Some(Driver::ClaudeCode) | None => {}
    }
    let model = table.get("model", |name: String| name.parse());
    let command = argv(table, "command").or_else(|| Some(vec!["claude".to_owned()]));
    let program = program(table, command, ToolKind::Command, TURN_TIMEOUT, folder);
    let idle_timeout = table.get("idle_timeout", values::duration).unwrap_or(IDLE_TIMEOUT);
    Some(Some(Agent { driver: driver?, model, program: program?, idle_timeout }))
}

/// The value of `key`, which is required.
fn one_of<'a>(table: &mut Table<'a>, key: &'a str, choices: &[&str]) -> Option<String> {
    table.require(key, &format!("\"{}\"", choices[0]));
    choice(table, key, choices)
}

fn choice<'a>(table: &mut Table<'a>, key: &'a str, choices: &[&str]) -> Option<String> {
    let word = table.get(key, |word| values::choice(word, choices));
    table.described(key).into_iter().for_each(|schema| schema["enum"] = choices.into());
    word
}

fn argv<'a>(table: &mut Table<'a>, key: &'a str) -> Option<Vec<String>> {
    table.get(key, |value: values::Meant<Vec<String>>| {
        if value.0.is_str() {
            return Err("must be a list of arguments; for a shell, write [\"sh\", \"-c\", \"...\"]".to_owned());
        }
        let argv = values::list(values::argument)(value)?;
        let named = argv.first().is_some_and(|program| !program.is_empty());
        named.then_some(argv).ok_or_else(|| "must start with a program".to_owned())
    })
}

fn program(
    table: &mut Table<'_>,
    argv: Option<Vec<String>>,
    kind: ToolKind,
    timeout: Duration,
    folder: &Path,
) -> Option<Program> {
    let mut program = Program {
        read: table.get("read", values::list(|path| values::path(path, folder))).unwrap_or_default(),
        programs: table.get("programs", values::list(values::program_name)).unwrap_or_default(),
        domains: table.get("domains", values::list(values::domain)).unwrap_or_default(),
        env: table.each("env", env_entry),
        timeout: table.get("timeout", values::duration).unwrap_or(timeout),
        memory_bytes: table.get("memory", values::memory).unwrap_or(MEMORY_BYTES),
        max_processes: table.get("max_processes", values::within(1..=1 << 22)).unwrap_or(MAX_PROCESSES).into(),
        argv: argv?,
    };
    // A check's later arguments name files of the checkout, as in `go test ./...`.
    let (key, resolved) = if kind == ToolKind::Check { ("check", 1) } else { ("command", usize::MAX) };
    for (position, argument) in program.argv.iter_mut().take(resolved).enumerate() {
        if argument.starts_with("./") || argument.starts_with("../") || (position == 0 && argument.starts_with("~/")) {
            let path = values::path(argument, folder).and_then(|path| values::path_text(&path));
            *argument = path.map_err(|error| table.error(key, error)).ok()?;
            program.read.push(argument.as_str().into());
        }
    }
    Some(program)
}

fn env_entry<'a>(env: &mut Table<'a>, name: &'a str) -> Option<(String, EnvValue)> {
    let value = if env.is_table(name) {
        let secret = env.table(name, |entry| {
            entry.require("secret", "\"NAME\"");
            entry.get("secret", values::secret_name)
        });
        secret.flatten().map(EnvValue::Secret)
    } else {
        env.get(name, values::env_text).map(EnvValue::Text)
    };
    Some((values::variable_name(name.to_owned()).map_err(|error| env.error(name, error)).ok()?, value?))
}

fn model(table: &mut Table<'_>) -> Option<Model> {
    let api = one_of(table, "api", &["anthropic", "openai"]).and_then(|api| api.parse().ok());
    table.require("id", "\"claude-sonnet-4-5\"");
    let logins = ["api_key", "bedrock", "vertex", "foundry"];
    let login = choice(table, "login", &logins).and_then(|login| login.parse().ok());
    let price = table.table("usd_per_mtok", |prices| {
        prices.require("input", "3");
        prices.require("output", "15");
        let [input, output, read, write] =
            ["input", "output", "cache_read", "cache_write"].map(|key| prices.get(key, Money::from_usd));
        Some(Price::new(api?, input?, output?, read, write))
    });
    let [id, url, family] = ["id", "url", "family"].map(|key| table.get(key, |text: String| values::argument(&text)));
    let secret = table.get("secret", values::secret_name);
    let settings = table.each("settings", |settings, key| {
        Some((key.to_owned(), settings.get(key, |text: String| values::argument(&text))?))
    });
    let login = if table.has("login") { login? } else { Login::default() };
    let url = url.unwrap_or_default().trim().trim_end_matches('/').to_owned();
    let model = Model { api: api?, id: id?, url, secret, family, price: price.flatten(), login, settings };
    model.complete().map_err(|faults| faults.iter().for_each(|(key, fault)| table.error(key, fault))).ok()
}

fn bank(table: &mut Table<'_>) -> Option<Bank> {
    table.require("agent", "\"fixer\"");
    let login = table.get("login", |word: String| match word.as_str() {
        "subscription" => Ok(()),
        _ => Err("must be \"subscription\"; any other login belongs to the bank's model, under [models]"),
    });
    Some(Bank {
        model: table.get("model", |name: String| name.parse::<Name>().map(|_| name)),
        subscription: login.is_some(),
        members: table.get("members", values::within(0..=limits::MEMBERS)).unwrap_or(1),
        jobs_per_member: table.get("jobs_per_member", values::within(1..=limits::MEMBERS)).unwrap_or(1),
        max_budget: table.get("max_budget_usd", Money::from_usd),
        stale_limit: table.get("stale_limit", values::duration),
        spill: table
            .get("spill", |word: String| word.parse().or(Err("must be \"queue\" or \"ephemeral\"")))
            .unwrap_or_default(),
        agent: table.get("agent", |name: String| name.parse())?,
    })
}

fn connector(table: &mut Table<'_>, folder: &Path) -> Option<Connector> {
    let kind = one_of(table, "kind", &["git", "github", "gitlab", "gitea", "jira", "slack"]);
    table.require("url", "\"https://example.com\"");
    let secret = table.get("secret", values::secret_name);
    let url = table.get("url", |url: String| values::location(&url, folder))?;
    let kind = kind?.parse().ok()?;
    if kind != ConnectorKind::Git && url.starts_with('/') {
        table.error("url", format!("a {kind} connector needs a URL; for a local folder, write kind = \"git\""));
    }
    Some(Connector { kind, url, secret })
}

fn secret<'a>(secrets: &mut Table<'a>, name: &'a str) -> Option<(String, String)> {
    if secrets.has(name) && !secrets.is_table(name) {
        secrets.refuse(name, "a value never goes in this file, so name its variable: { env = \"MY_TOKEN\" }");
        return None;
    }
    let variable = secrets.table(name, |entry| {
        entry.require("env", "\"MY_TOKEN\"");
        entry.get("env", values::variable_name)
    });
    Some((values::secret_name(name.to_owned()).map_err(|error| secrets.error(name, error)).ok()?, variable??))
}

fn worker(table: &mut Table<'_>, folder: &Path) -> Worker {
    Worker {
        slots: table.get("slots", values::within(1..=10_000)),
        allow: table.get("allow", values::list(|place| values::location(place, folder))).unwrap_or_default(),
        unisolated_scripts: table.get("unisolated_scripts", Ok::<bool, String>).unwrap_or_default(),
    }
}
