//! What a node's params must satisfy besides their form: the same before a run, and once they are filled in.

use std::{
    collections::HashSet,
    fmt::Display,
    sync::{Arc, LazyLock},
};

use croner::Cron;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    document::params_form,
    form::Form,
    params::{Agent, Gate, Params, Pipeline, Shell, ShellCommand, Subticket, Transform, TransformOperation, Trigger},
    reader::{Reader, SEE_DOCS},
};
use crate::{
    plan::{
        flaw::{Flaw, Report, quoted},
        verifier,
    },
    types::{
        Malformed, Money, Name,
        limits::CENTURY,
        repository,
        service::{Fault, Sink, SinkOperation},
        text,
    },
};

pub const MAX_ITEMS: u32 = 10_000;

/// What the rules need to know of a node's surroundings.
#[derive(Debug, PartialEq)]
pub struct Setting {
    pub pipeline: Arc<Pipeline>,
    /// How many edges lead to it.
    pub inputs: usize,
    /// Whether one comes from a `human_approval` gate.
    pub follows_approval: bool,
}

/// `for_each`, and the params that bound it.
#[derive(Deserialize, JsonSchema)]
pub struct Each {
    pub for_each: Vec<Value>,
    pub max_items: Option<u32>,
    pub concurrency: Option<u32>,
}

pub static EACH: LazyLock<Form> = LazyLock::new(Form::of::<Each>);

pub fn each(filled: Map<String, Value>) -> Result<Each, Vec<Flaw>> {
    let mut reader = Reader::new("param", HashSet::new());
    let each: Option<Each> = reader.read(&EACH, filled.into()).and_then(|value| reader.typed(value));
    let mut rules = Rules::new(&|_| true);
    each.iter().for_each(|each| rules.each(each.max_items, each.concurrency));
    sound(each, reader.flaws(rules.flaws.into_items()))
}

pub fn filled(node_type: &str, params: Map<String, Value>, setting: &Setting) -> Result<Params, Vec<Flaw>> {
    let (params, flaws) = read(node_type, params, HashSet::new(), setting);
    sound(params, flaws)
}

fn sound<T>(value: Option<T>, flaws: Report<Flaw>) -> Result<T, Vec<Flaw>> {
    value.filter(|_| flaws.items().is_empty()).ok_or_else(|| flaws.into_items())
}

/// Checks all that is known of a node's params, and gives those that are wholly known, with the Loop's defaults.
/// `unknown` has the paths of the values that are filled in at run time.
pub fn read(
    node_type: &str,
    written: Map<String, Value>,
    unknown: HashSet<String>,
    setting: &Setting,
) -> (Option<Params>, Report<Flaw>) {
    let given: HashSet<String> =
        written.iter().filter(|(_, value)| !value.is_null()).map(|(key, _)| key.clone()).collect();
    let partial: HashSet<String> =
        unknown.iter().filter_map(|path| Some(path[..path.find(['.', '['])?].to_owned())).collect();
    let mut reader = Reader::new("param", unknown);
    let Some(Value::Object(mut known)) = reader.read(params_form(node_type), written.into()) else {
        return (None, reader.flaws([]));
    };
    for (key, value) in defaults(node_type, &known, &setting.pipeline) {
        if !given.contains(key) && !value.is_null() {
            known.entry(key).or_insert(value);
        }
    }
    let mut typed = |known: &Map<String, Value>| reader.typed::<Params>(json!({"type": node_type, "params": known}));
    let is_set = |key: &str| given.contains(key) || known.contains_key(key);
    let mut rules = Rules::new(&is_set);
    let mut params = typed(&known);
    params.iter().for_each(|params| rules.node(params, setting));
    let flaws = rules.flaws.into_items();
    if !partial.is_empty() {
        known.retain(|key, _| !partial.contains(key));
        params = typed(&known);
    }
    (params, reader.flaws(flaws))
}

fn defaults(node_type: &str, known: &Map<String, Value>, pipeline: &Pipeline) -> Vec<(&'static str, Value)> {
    let (bank, model) = (("bank", json!(pipeline.bank)), ("model", json!(pipeline.model)));
    match node_type {
        "subticket" => vec![bank, model, ("checks", json!(pipeline.checks))],
        "agent" if known.get("sandbox") == Some(&Value::Bool(false)) => vec![bank, model],
        "agent" => vec![model],
        "gate" if known.get("kind").is_some_and(|kind| kind == "adversarial_review") => vec![model],
        _ => Vec::new(),
    }
}

/// Checks a Loop's own params, and leaves it only defaults that its nodes will not be blamed for.
pub fn pipeline(pipeline: &mut Pipeline) -> Vec<Flaw> {
    let mut rules = Rules::new(&|_| true);
    rules.names(pipeline.bank.as_deref(), pipeline.model.as_deref(), pipeline.checks.as_deref());
    if !rules.flaws.items().is_empty() {
        [&mut pipeline.bank, &mut pipeline.model].into_iter().flatten().for_each(|name| *name = "reported".into());
        pipeline.checks.iter_mut().for_each(Vec::clear);
    }
    if let Some(written) = &pipeline.repository {
        rules.name("repository.connector", Some(&written.connector), "use NAME from [connectors.NAME]");
        let hint = "write it as `acme/api`, with no `..`, no leading `/` or `-`, and no host";
        rules.check("repository.project", repository::check_project(&written.project), hint);
        if let Some(branch) = &written.base_branch {
            let hint = "leave it out for the default branch";
            rules.check("repository.base_branch", repository::check_branch(branch), hint);
        }
        for (key, text) in [("project", Some(&written.project)), ("base_branch", written.base_branch.as_ref())] {
            if text.is_some_and(|text| text.contains("{{")) {
                rules.flaw(&format!("repository.{key}"), "cannot hold a template", "only nodes' params are filled in");
            }
        }
    }
    let caps = &pipeline.resource_caps;
    rules.count("resource_caps.max_runs", caps.max_runs);
    rules.count("resource_caps.max_tokens", caps.max_tokens);
    rules.seconds("resource_caps.max_wall_clock_s", caps.max_wall_clock_s);
    if let Some(usd) = caps.max_cost_usd {
        let amount = Money::from_usd(usd).map_err(|error| error.to_string());
        let amount = if usd > 0.0 { amount } else { Err("must be more than 0".to_owned()) };
        rules.check("resource_caps.max_cost_usd", amount, "write $20 as 20");
    }
    if pipeline.goal.is_some() && caps.max_runs.is_none() {
        rules.flaw("goal", "needs `resource_caps.max_runs`", "set it, so that a goal that is never met still ends");
    }
    rules.flaws.into_items()
}

struct Rules<'a> {
    /// Whether a param was written, even if its value is not known yet.
    is_set: &'a dyn Fn(&str) -> bool,
    flaws: Report<Flaw>,
}

impl<'a> Rules<'a> {
    fn new(is_set: &'a dyn Fn(&str) -> bool) -> Self {
        Self { is_set, flaws: Report::new() }
    }

    fn node(&mut self, params: &Params, setting: &Setting) {
        match params {
            Params::Trigger(trigger) => self.trigger(trigger),
            Params::Source(source) => {
                self.max_items(source.max_items);
                self.faults(source.faults(self.is_set));
            }
            Params::Transform(transform) => self.transform(transform, setting),
            Params::Script(script) => {
                self.filled_in("code", &script.code);
                self.seconds("timeout_s", script.timeout_s);
            }
            Params::Shell(shell) => self.shell(shell),
            Params::Agent(agent) => self.agent(agent),
            Params::Subticket(subticket) => self.subticket(subticket, &setting.pipeline),
            Params::Gate(gate) => self.gate(gate),
            Params::Sink(sink) => self.sink(sink, setting),
        }
    }

    fn trigger(&mut self, trigger: &Trigger) {
        match trigger {
            Trigger::Schedule { cron, timezone, .. } => {
                // From a fixed instant, so that a Loop that was valid stays valid.
                let epoch = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
                let fires = match cron.parse::<Cron>() {
                    Ok(parsed) => parsed.find_next_occurrence(&epoch, true).map_err(|_| "never fires".to_owned()),
                    Err(error) => Err(format!("is not a cron expression: {}", text::line(&error.to_string(), 200))),
                };
                let hint = "write minute, hour, day, month and weekday, as in `0 3 * * 1-5`";
                self.check("cron", fires.map_err(|cause| format!("{} {cause}", quoted(cron))), hint);
                if let Some(name) = timezone {
                    let zone = TimeZone::get(name).map_err(|_| Malformed::new(name, "a time zone"));
                    self.check("timezone", zone, "use an IANA name, such as Europe/Paris");
                }
            }
            Trigger::Webhook { secret, .. } => {
                self.name("secret", Some(secret), "name a secret; do not paste it here");
            }
            Trigger::Event { .. } => {}
        }
    }

    fn transform(&mut self, transform: &Transform, setting: &Setting) {
        match transform.operation {
            TransformOperation::Passthrough => self.forbid(&["expression"], "`filter` and `map`"),
            _ => self.require("expression", "for `filter` and `map`", "write CEL over `item`, such as `item.open`"),
        }
        if setting.inputs != 1 {
            let reason = format!("when a node has {} inputs", setting.inputs);
            self.require("items", &reason, r#"give a list, or {"from": ID}, or one edge into the node"#);
        }
    }

    fn shell(&mut self, shell: &Shell) {
        if (self.is_set)("stop") {
            return self.forbid(&["command", "env", "timeout_s", "detach", "ttl_s"], "a node without `stop`");
        }
        self.require("command", "without `stop`", "give a line for `sh -c`, or a list of arguments");
        let words = match &shell.command {
            Some(ShellCommand::Line(line)) => std::slice::from_ref(line),
            Some(ShellCommand::Arguments(arguments)) => arguments.as_slice(),
            None => &[],
        };
        if shell.command.is_some() {
            self.filled_in("command", words.first().map_or("", String::as_str));
        }
        if words.iter().any(|word| word.contains('\0')) {
            self.flaw("command", "cannot hold a NUL character", "such data can be read from stdin");
        }
        for (name, value) in &shell.env {
            if name.is_empty() || name.contains(['=', '\0']) {
                self.flaw("env", format!("{} is not a variable's name", quoted(name)), "use letters, digits and `_`");
            } else if value.contains('\0') {
                self.flaw("env", format!("{} holds a NUL character", quoted(name)), "such data can be read from stdin");
            }
        }
        self.seconds("timeout_s", shell.timeout_s);
        self.seconds("ttl_s", shell.ttl_s);
        if shell.detach {
            self.require("ttl_s", "with `detach`", "say after how many seconds the process is ended");
        } else {
            self.forbid(&["ttl_s"], "`detach: true`");
        }
    }

    fn agent(&mut self, agent: &Agent) {
        self.filled_in("prompt", &agent.prompt);
        self.names(agent.bank.as_deref(), agent.model.as_deref(), None);
        self.each(agent.max_items, agent.concurrency);
        self.count("max_turns", agent.max_turns);
        self.seconds("timeout_s", agent.timeout_s);
        if agent.sandbox == Some(false) {
            for bound in ["max_turns", "timeout_s"] {
                self.require(bound, "with `sandbox: false`", "an agent with tools needs `max_turns` and `timeout_s`");
            }
            self.inherit("bank");
        } else {
            self.forbid(&["max_turns", "bank"], "`sandbox: false`");
            self.inherit("model");
        }
        if let Some(schema) = &agent.output_schema {
            let valid = match schema {
                Value::Object(_) => jsonschema::validator_for(schema).map_err(|error| error.to_string()),
                _ => Err("it must be a map".to_owned()),
            };
            let valid = valid.map_err(|cause| format!("is not a valid JSON Schema: {}", text::line(&cause, 200)));
            self.check("output_schema", valid, r#"write it as {"type": "object", "properties": {...}}"#);
        }
    }

    fn subticket(&mut self, subticket: &Subticket, pipeline: &Pipeline) {
        if !(self.is_set)("title") {
            self.require("scope", "without a `title`", "say what the agent must do");
        }
        self.names(subticket.bank.as_deref(), subticket.model.as_deref(), subticket.checks.as_deref());
        self.inherit("bank");
        self.each(subticket.max_items, None);
        self.count("max_passes", subticket.max_passes);
        self.needs_repository("a subticket", pipeline);
        // Set, and yet false, may mean that it is not known yet. Then it is checked once it is.
        if subticket.merge_into_parent {
            self.needs_checks("merge_into_parent", pipeline);
        }
    }

    fn gate(&mut self, gate: &Gate) {
        match gate {
            Gate::HumanApproval { approvers, timeout_s, .. } => {
                for (position, user) in approvers.iter().enumerate() {
                    let name = user.strip_prefix("user/").unwrap_or(user);
                    self.name(&format!("approvers[{position}]"), Some(name), "name a user, as `ada` or `user/ada`");
                }
                self.seconds("timeout_s", *timeout_s);
            }
            Gate::AdversarialReview { model, max_rounds, .. } => {
                self.names(None, model.as_deref(), None);
                self.inherit("model");
                self.count("max_rounds", *max_rounds);
            }
            Gate::KillSwitch { .. } => {}
        }
    }

    fn sink(&mut self, sink: &Sink, setting: &Setting) {
        self.faults(sink.faults(self.is_set));
        if sink.operation != SinkOperation::Merge {
            return;
        }
        self.needs_repository("a merge", &setting.pipeline);
        self.needs_checks("operation", &setting.pipeline);
        if let Some(into) = &sink.into
            && repository::is_trunk(into)
            && !setting.follows_approval
        {
            let message = format!("a merge into {} needs a `human_approval` gate directly before it", quoted(into));
            self.flaw("into", message, "add such a gate, with an edge from it to this sink");
        }
    }

    fn needs_repository(&mut self, what: &str, pipeline: &Pipeline) {
        if pipeline.repository.is_none() {
            let hint = "set the Loop's `params.repository` to {connector, project}";
            self.flaw("", format!("{what} needs the Loop to have a `repository`"), hint);
        }
    }

    fn needs_checks(&mut self, param: &str, pipeline: &Pipeline) {
        if pipeline.checks.is_none() {
            let hint = "list verifiers in the Loop's `params.checks`, or write [] to merge unchecked work";
            self.flaw(param, "a Loop that merges must give `checks`", hint);
        }
    }

    fn each(&mut self, max_items: Option<u32>, concurrency: Option<u32>) {
        if !(self.is_set)("for_each") {
            self.forbid(&["max_items", "concurrency"], "`for_each`");
        }
        self.max_items(max_items);
        self.count("concurrency", concurrency);
    }

    fn max_items(&mut self, max_items: Option<u32>) {
        self.count("max_items", max_items);
        if max_items.is_some_and(|count| count > MAX_ITEMS) {
            self.flaw("max_items", format!("is over the limit of {MAX_ITEMS}"), "split the list between runs");
        }
    }

    fn names(&mut self, bank: Option<&str>, model: Option<&str>, checks: Option<&[String]>) {
        self.name("bank", bank, "use NAME from [banks.NAME], or a bank's id");
        self.name("model", model, "use NAME from [models.NAME]");
        for (position, check) in checks.unwrap_or_default().iter().enumerate() {
            let known = verifier(check).ok_or_else(|| Malformed::new(check, "a verifier"));
            self.check(&format!("checks[{position}]"), known, "write tool/NAME, agent/NAME or plugin/NAME/METHOD");
        }
    }

    fn name(&mut self, param: &str, name: Option<&str>, hint: &str) {
        self.check(param, name.map(str::parse::<Name>).transpose(), hint);
    }

    fn count(&mut self, param: &str, count: Option<impl Into<u64>>) {
        if count.is_some_and(|count| count.into() == 0) {
            self.flaw(param, "must be at least 1", "leave it out for the default");
        }
    }

    fn seconds(&mut self, param: &str, seconds: Option<f64>) {
        if seconds.is_some_and(|seconds| !(0.001..=CENTURY.as_secs_f64()).contains(&seconds)) {
            self.flaw(param, "must be more than 0, from a millisecond to 100 years", "give it in seconds, such as 90");
        }
    }

    fn filled_in(&mut self, param: &str, text: &str) {
        if text.trim().is_empty() {
            self.flaw(param, "cannot be empty", SEE_DOCS);
        }
    }

    fn inherit(&mut self, param: &str) {
        self.require(param, "here", &format!("set it on the node, or for the whole Loop as `params.{param}`"));
    }

    fn require(&mut self, param: &str, when: &str, hint: &str) {
        if !(self.is_set)(param) {
            self.flaw(param, format!("is required {when}"), hint);
        }
    }

    fn forbid(&mut self, params: &[&str], needs: &str) {
        let is_set = self.is_set;
        for param in params.iter().filter(|param| is_set(param)) {
            self.flaw(param, format!("goes only with {needs}"), "it would have no effect here");
        }
    }

    fn faults(&mut self, faults: Vec<Fault>) {
        for (param, message) in faults {
            self.flaw(param, message, "docs/connectors.md and docs/board.md describe sources and sinks");
        }
    }

    fn check<T>(&mut self, param: &str, value: Result<T, impl Display>, hint: &str) {
        value.err().into_iter().for_each(|error| self.flaw(param, error, hint));
    }

    fn flaw(&mut self, param: &str, message: impl Display, hint: &str) {
        self.flaws.push(Flaw::new(param, message, hint));
    }
}
