//! Reads the file of a mission or a Loop into a `MissionDefinition`, and finds the line of any of its fields.

mod decode;
pub mod editable;
mod looped;
mod scalar;
mod schema;
mod spelling;
mod tree;
mod yaml;

use std::collections::HashSet;

use self::{
    decode::Decoder,
    tree::{Content, Tree},
};
pub use self::{schema::mission_schema, spelling::friendly_path};
use super::{
    Problem,
    flaw::{self, Flaw, Report, quoted},
};
use crate::{
    proto::{gibson::mission::v1::MissionDefinition, json::descriptor, rules::MAX_VIOLATIONS},
    types::limits,
};

/// A file that could be read, at least in part.
pub struct File {
    tree: Tree,
    decoder: Decoder,
}

pub fn read(source: &str, stem: &str) -> Result<(MissionDefinition, File), Vec<Problem>> {
    let (mut tree, problems) = yaml::parse(source).map_err(|problem| vec![problem])?;
    let refuse = |line, message: &str, hint: &str| vec![Problem::new(line, message, hint)];
    if tree.entries().is_none() {
        return Err(refuse(tree.line, "this is not a mission or a Loop", "each is a map with `nodes`"));
    }
    let is_loop = looped::is_loop(&tree);
    // Before they are decoded, since even an empty one is large.
    if tree.get("nodes").map_or(0, count_nodes) > limits::NODES {
        return Err(vec![locate(&tree, &flaw::too_many_nodes(if is_loop { "Loop" } else { "mission" }))]);
    }
    if is_loop {
        return Ok((looped::definition(&tree, stem), File { tree, decoder: Decoder::new(problems) }));
    }

    let descriptor = descriptor::<MissionDefinition>();
    let mut decoder = Decoder::new(problems);
    let decoded = decoder.message(&descriptor, &mut tree).transcode_to::<MissionDefinition>();
    let mut definition = decoded.map_err(|_| refuse(tree.line, &flaw::too_deep(), flaw::FLATTEN))?;
    for (key, node) in definition.nodes.iter_mut().filter(|(_, node)| node.id.is_empty()) {
        node.id.clone_from(key);
    }
    Ok((definition, File { tree, decoder }))
}

/// With their sub-nodes.
fn count_nodes(nodes: &Tree) -> usize {
    let with_sub_nodes = |node: &Tree| {
        let config = node.get("parallel_config").or_else(|| node.get("parallelConfig"));
        1 + config.and_then(|config| config.get("sub_nodes").or_else(|| config.get("subNodes"))).map_or(0, count_nodes)
    };
    match &nodes.content {
        Content::List(items) => items.iter().map(with_sub_nodes).sum(),
        Content::Map(entries) => entries.values().map(|entry| with_sub_nodes(&entry.value)).sum(),
        _ => 0,
    }
}

impl File {
    pub fn is_sound(&self) -> bool {
        self.decoder.flaws.items().is_empty() && self.decoder.problems.items().is_empty()
    }

    /// Its own problems, and those that compiling it found, in line order.
    pub fn problems(&self, compiled: &Report<Flaw>) -> Vec<Problem> {
        // A value that could not be read was left unset, and has been reported once already.
        let unread: HashSet<String> = self.decoder.flaws.items().iter().map(|flaw| flaw.field.clone()).collect();
        let is_new = |flaw: &&Flaw| !flaw.is_within(&unread);
        let flaws = self.decoder.flaws.items().iter().chain(compiled.items().iter().filter(is_new));
        let mut problems: Vec<Problem> = flaws.map(|flaw| locate(&self.tree, flaw)).collect();
        problems.extend_from_slice(self.decoder.problems.items());
        problems.sort_by(|a, b| (a.line, &a.message).cmp(&(b.line, &b.message)));
        // An anchor's mistake is found once for each of its aliases.
        problems.dedup_by(|a, b| (a.line, &a.message, &a.hint) == (b.line, &b.message, &b.hint));
        if compiled.is_full() || self.decoder.flaws.is_full() || self.decoder.problems.is_full() {
            problems.truncate(MAX_VIOLATIONS);
            let Flaw { message, hint, .. } = flaw::cut_short();
            problems.push(Problem::new(problems.last().map_or(1, |last| last.line), message, hint));
        }
        problems
    }
}

/// Follows a path as far as the file has it, and names the field as the file does.
fn locate(root: &Tree, flaw: &Flaw) -> Problem {
    let steps = steps(&flaw.field);
    let (mut tree, mut line, mut field) = (Some(root), root.line, None);
    let mut id = steps.get(1).map(String::as_str);
    for (depth, step) in steps.iter().enumerate() {
        if let Some(Tree { content: Content::List(items), .. }) = tree {
            tree = step.parse().ok().and_then(|position: usize| items.get(position));
            line = tree.map_or(line, |item| item.line);
            if depth == 1 {
                // A Loop lists its nodes.
                id = tree.and_then(|node| node.get("id")?.text());
                field = field.filter(|_| id.is_none() || steps[0] != "nodes");
            }
            continue;
        }
        let entry = tree.and_then(Tree::entries).and_then(|entries| entries.get(step.as_str()));
        (tree, line) = (entry.map(|entry| &entry.value), entry.map_or(line, |entry| entry.line));
        let is_node = depth == 1 && steps[0] == "nodes";
        field = (!is_node).then(|| quoted(entry.map_or(spelling::friendly(step), |entry| &entry.written)));
    }
    let node = id.filter(|_| steps[0] == "nodes").map(|id| format!("node {}", quoted(id)));
    let subject: Vec<String> = node.into_iter().chain(field).collect();
    let separator = if subject.is_empty() { "" } else { ": " };
    let bare = Flaw::new(&flaw.field, &flaw.message, &flaw.hint).into();
    Problem {
        flaw: Some(bare),
        ..Problem::new(line, format!("{}{separator}{}", subject.join(", "), flaw.message), &flaw.hint)
    }
}

/// Splits `nodes["a b"].dependencies[0]` into its keys and positions.
pub fn steps(mut path: &str) -> Vec<String> {
    let mut steps = Vec::new();
    loop {
        path = path.trim_start_matches(['.', '[', ']']);
        let mut quoted_key = serde_json::Deserializer::from_str(path).into_iter();
        let (step, length) = match path.starts_with('"').then(|| quoted_key.next()).flatten() {
            Some(Ok(key)) => (key, quoted_key.byte_offset()),
            _ if path.is_empty() => return steps,
            _ => {
                let length = path.find(['.', '[', ']']).unwrap_or(path.len());
                (path[..length].to_owned(), length)
            }
        };
        steps.push(step);
        path = &path[length..];
    }
}
