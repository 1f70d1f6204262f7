//! What a node's params must satisfy besides their form: the same before a run, and once they are filled in.

mod checks;
mod nodes;

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::checks::Rules;
use super::{
    document::params_form,
    form::Form,
    params::{Params, Pipeline},
    reader::Reader,
};
use crate::{
    plan::flaw::{Flaw, Report},
    types::{Money, repository},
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
