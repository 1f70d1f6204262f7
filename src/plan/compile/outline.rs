//! Every node of a definition, sub-nodes included, in one list with their ids checked.

use std::{cell::Cell, collections::HashMap};

use super::Format;
use crate::{
    plan::flaw::{self, Flaw, Report, quoted},
    proto::{
        gibson::mission::v1::{MissionDefinition, MissionNode, mission_node::Config},
        rules::push_key,
    },
    types::{NodeId, limits, text},
};

/// A suggestion looks at every id, so only this many are made.
const SUGGESTIONS: u32 = 20;

pub struct Declared<'a> {
    pub id: &'a str,
    pub path: String,
    /// `None` in a Loop.
    pub node: Option<&'a MissionNode>,
    pub parent: Option<usize>,
}

pub struct Outline<'a> {
    pub format: Format,
    /// A Loop's as written. A mission's sorted by id, with each parallel node followed by its sub-nodes.
    pub nodes: Vec<Declared<'a>>,
    /// The sub-nodes of each node.
    pub children: Vec<Vec<usize>>,
    by_id: HashMap<&'a str, usize>,
    suggestions_left: Cell<u32>,
}

impl<'a> Outline<'a> {
    fn empty(format: Format) -> Self {
        let suggestions_left = SUGGESTIONS.into();
        Self { format, nodes: Vec::new(), children: Vec::new(), by_id: HashMap::new(), suggestions_left }
    }

    /// Fails if the Loop is past a limit.
    pub fn of_loop(ids: impl Iterator<Item = &'a str>, flaws: &mut Report<Flaw>) -> Result<Self, Flaw> {
        let mut outline = Self::empty(Format::Loop);
        for (position, id) in ids.enumerate() {
            outline.add(Declared { id, path: format!("nodes[{position}]"), node: None, parent: None }, 1, flaws)?;
        }
        Ok(outline)
    }

    /// Fails if the mission is past a limit.
    pub fn of_mission(definition: &'a MissionDefinition, flaws: &mut Report<Flaw>) -> Result<Self, Flaw> {
        let mut outline = Self::empty(Format::Mission);
        for (id, node) in &definition.nodes {
            let mut path = "nodes".to_owned();
            push_key(&mut path, &text::clip(id, 256));
            if !node.id.is_empty() && node.id != *id {
                let message = format!("{} differs from the node's key", quoted(&node.id));
                flaws.push(Flaw::new(format!("{path}.id"), message, "make them the same, or leave `id` out"));
            }
            outline.add(Declared { id, path, node: Some(node), parent: None }, 1, flaws)?;
        }
        Ok(outline)
    }

    fn add(&mut self, declared: Declared<'a>, depth: usize, flaws: &mut Report<Flaw>) -> Result<(), Flaw> {
        let (place, path, node) = (self.nodes.len(), declared.path.clone(), declared.node);
        if place == limits::NODES {
            return Err(flaw::too_many_nodes(self.format));
        }
        if depth > limits::NESTING {
            return Err(Flaw::new(path, flaw::too_deep(), flaw::FLATTEN));
        }
        if let Err(error) = declared.id.parse::<NodeId>() {
            flaws.push(Flaw::new(format!("{path}.id"), error, "give the node a short id, such as `scan`"));
        } else if self.by_id.contains_key(declared.id) {
            let message = format!("duplicate node id {}", quoted(declared.id));
            flaws.push(Flaw::new(format!("{path}.id"), message, "give each node, and each sub-node, an id of its own"));
        }
        self.by_id.entry(declared.id).or_insert(place);
        if let Some(parent) = declared.parent {
            self.children[parent].push(place);
        }
        self.nodes.push(declared);
        self.children.push(Vec::new());

        let Some(Config::ParallelConfig(parallel)) = node.and_then(|node| node.config.as_ref()) else { return Ok(()) };
        parallel.sub_nodes.iter().enumerate().try_for_each(|(position, node)| {
            let path = format!("{path}.parallel_config.sub_nodes[{position}]");
            self.add(Declared { id: &node.id, path, node: Some(node), parent: Some(place) }, depth + 1, flaws)
        })
    }

    pub fn get(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    /// Like [`Self::get`], and reports an id that names no node.
    pub fn resolve(&self, id: &str, field: impl FnOnce() -> String, flaws: &mut Report<Flaw>) -> Option<usize> {
        let found = self.get(id);
        if found.is_none() {
            let left = self.suggestions_left.replace(self.suggestions_left.get().saturating_sub(1));
            let ids = self.nodes.iter().map(|node| node.id);
            let hint = match (left > 0).then(|| text::nearest(&text::clip(id, 256), ids)).flatten() {
                Some(meant) => format!("did you mean {}?", quoted(meant)),
                None => format!("use the id of one of the {}'s nodes", self.format),
            };
            let message =
                if id.is_empty() { "must name a node".into() } else { format!("there is no node {}", quoted(id)) };
            flaws.push(Flaw::new(field(), message, hint));
        }
        found
    }
}
