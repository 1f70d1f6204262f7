//! Rewrites the friendly spellings of a file into the protos' own, one message at a time.

use heck::ToLowerCamelCase;
use prost_reflect::{FieldDescriptor, MessageDescriptor};
use serde_json::Value;

use super::tree::{Content, Entries, Entry, Tree};
use crate::plan::{
    Problem,
    flaw::{Report, quoted},
};

/// By message: a name that files may use, and the field that it means.
const ALIASES: &[(&str, &str, &str)] = &[
    ("JobNodeConfig", "bank", "bank_ref"),
    ("JobNodeConfig", "job", "spec"),
    ("RepositorySpec", "connector", "connector_ref"),
];

/// By message: keys that [`respell`] moves elsewhere, and the message that has them in the protos.
const MOVED: &[(&str, &str, &str)] = &[
    ("JobNodeConfig", "acceptance", "JobSpec"),
    ("JobNodeConfig", "max_passes", "Acceptance"),
    ("JobSpec", "constraints", "JobNodeConfig"),
];

/// Top-level keys that start with this are room for anchors, as in Compose files.
pub const SPARE_PREFIX: &str = "x-";

/// The name of the field that `key` spells.
pub fn field_name(message: &MessageDescriptor, key: &str) -> Option<String> {
    let alias = ALIASES.iter().find(|(owner, alias, _)| *owner == message.name() && *alias == key);
    let key = alias.map_or(key, |(_, _, field)| field);
    let field = message.get_field_by_name(key).or_else(|| message.get_field_by_json_name(key));
    field.map(|field| field.name().to_owned())
}

/// The name that files usually give a field.
pub fn friendly(field: &str) -> &str {
    ALIASES.iter().find(|(_, _, name)| *name == field).map_or(field, |(_, alias, _)| alias)
}

/// The path of a field, with the part within a job node as files usually write it.
pub fn friendly_path(path: &str) -> String {
    let Some((node, within)) = path.rsplit_once(".job_config.") else { return path.to_owned() };
    let within = within.replace("spec.acceptance", "acceptance").replace("spec.inputs[", "spec.inputs.world_nodes[");
    let steps: Vec<_> = within.split('.').map(friendly).collect();
    format!("{node}.job_config.{}", steps.join("."))
}

pub fn is_key(message: &MessageDescriptor, key: &str) -> bool {
    field_name(message, key).is_some()
        || MOVED
            .iter()
            .any(|(owner, name, _)| *owner == message.name() && (*name == key || name.to_lower_camel_case() == key))
        || key.starts_with(SPARE_PREFIX)
}

/// The keys to suggest for a message.
pub fn keys(message: &MessageDescriptor) -> Vec<String> {
    let extra = ALIASES.iter().chain(MOVED).filter(|(owner, ..)| *owner == message.name());
    extra.map(|(_, key, _)| (*key).to_owned()).chain(message.fields().map(|field| field.name().to_owned())).collect()
}

pub fn moved_field(message: &MessageDescriptor, key: &str) -> Option<FieldDescriptor> {
    let (.., home) = MOVED.iter().find(|(owner, name, _)| *owner == message.name() && *name == key)?;
    message.parent_pool().all_messages().filter(|other| other.name() == *home).find_map(|it| it.get_field_by_name(key))
}

/// Whether a map of strings may hold lists and maps, which it keeps as JSON.
pub fn takes_json(field: &FieldDescriptor) -> bool {
    matches!(field.name(), "input" | "params")
}

pub fn respell(message: &MessageDescriptor, tree: &mut Tree, problems: &mut Report<Problem>) {
    if message.name() == "TypedValue" {
        return typed_value(message, tree);
    }
    let line = tree.line;
    let Some(entries) = tree.entries_mut() else { return };
    match message.name() {
        "MissionDefinition" => entries.retain(|key, _| !key.starts_with(SPARE_PREFIX)),
        "JobNodeConfig" => job_node(entries, problems),
        "JobSpec" => inputs(entries, problems),
        "RepositorySpec" => repository_name(entries, line),
        "TaskConstraints" => deadline(entries, problems),
        _ => {}
    }
}

fn take(entries: &mut Entries, name: &str) -> Option<Entry> {
    let entry = entries.remove(name).or_else(|| entries.remove(name.to_lower_camel_case().as_str()));
    entry.filter(|entry| !entry.value.is_null())
}

/// Adds a field under its proto name, unless another spelling of it is there already.
pub fn put(entries: &mut Entries, name: &str, entry: Entry, problems: &mut Report<Problem>) {
    if let Some(other) = take(entries, name) {
        let (this, that) = (quoted(&entry.written), quoted(&other.written));
        let message = format!("{this} is also set on line {}, as {that}", other.line);
        problems.push(Problem::new(entry.line, message, "keep one of them"));
    }
    entries.insert(name.into(), entry);
}

/// The map under `key`, made if it is absent. `None` if something else is there.
fn child<'a>(entries: &'a mut Entries, key: &str, line: u64) -> Option<&'a mut Entries> {
    if entries.get(key).is_none_or(|entry| entry.value.is_null()) {
        entries.insert(key.into(), Entry::implied(key, Tree { line, content: Content::Map(Default::default()) }));
    }
    entries.get_mut(key)?.value.entries_mut()
}

/// Files put `acceptance` and `max_passes` beside the job and `constraints` inside it. The protos do the opposite.
fn job_node(config: &mut Entries, problems: &mut Report<Problem>) {
    let (acceptance, max_passes) = (take(config, "acceptance"), take(config, "max_passes"));
    let key = if config.contains_key("job") { "job" } else { "spec" };
    let Some(spec) = config.get_mut(key).and_then(|entry| entry.value.entries_mut()) else { return };
    if let Some(entry) = acceptance {
        put(spec, "acceptance", entry, problems);
    }
    if let Some(entry) = max_passes
        && let Some(acceptance) = child(spec, "acceptance", entry.line)
    {
        put(acceptance, "max_passes", entry, problems);
    }
    if let Some(entry) = take(spec, "constraints") {
        put(config, "constraints", entry, problems);
    }
}

fn inputs(spec: &mut Entries, problems: &mut Report<Problem>) {
    let Some(mut inputs) = spec.get("inputs").and_then(|entry| entry.value.entries().cloned()) else { return };
    spec.remove("inputs");
    for (key, field) in [("from_nodes", "from_nodes"), ("world_nodes", "inputs")] {
        if let Some(entry) = take(&mut inputs, key) {
            put(spec, field, entry, problems);
        }
    }
    for entry in inputs.values() {
        let message = format!("unknown field {} in `inputs`", quoted(&entry.written));
        problems.push(Problem::new(entry.line, message, "`inputs` takes `from_nodes` and `world_nodes`"));
    }
}

fn repository_name(repository: &mut Entries, line: u64) {
    let text = |key| repository.get(key).and_then(|entry: &Entry| entry.value.text());
    if repository.get("name").is_none_or(|entry| entry.value.is_null()) || text("name") == Some("") {
        // Without a project there is one error to report, not two.
        let last_part = text("project").and_then(|project| project.rsplit('/').find(|part| !part.is_empty()));
        let name = Tree::string(line, last_part.unwrap_or("repository"));
        repository.insert("name".into(), Entry::implied("name", name));
    }
}

fn deadline(constraints: &mut Entries, problems: &mut Report<Problem>) {
    let written = constraints.get("deadline").and_then(|entry| entry.value.text());
    if written.is_some_and(|text| humantime::parse_duration(text).is_ok())
        && let Some(entry) = take(constraints, "deadline")
    {
        put(constraints, "max_duration", entry, problems);
    }
}

/// Lets `depth: shallow` stand for `depth: {string_value: shallow}`.
fn typed_value(message: &MessageDescriptor, tree: &mut Tree) {
    let plain = tree.clone();
    *tree = match &plain.content {
        Content::Map(map) if map.len() == 1 && map.keys().all(|key| field_name(message, key).is_some()) => return,
        Content::Map(_) => plain.under("entries").under("map_value"),
        Content::List(_) => plain.under("items").under("array_value"),
        Content::Null => Tree::string(plain.line, "0").under("null_value"),
        Content::Scalar { .. } => match plain.to_json() {
            Value::Bool(_) => plain.under("bool_value"),
            Value::Number(number) if number.is_i64() => plain.under("int_value"),
            Value::Number(number) if number.is_f64() => plain.under("double_value"),
            _ => plain.under("string_value"),
        },
    };
}
