//! Checks the syntax of CEL expressions, and the variables and nodes that they name. What those hold is known only when they run.

use super::Compiler;
use crate::{
    plan::{
        Node, NodeIndex,
        expression::{Expression, Reads, on_large_stack},
        flaw::{Flaw, quoted},
    },
    types::limits::{DEFINITION_CEL_BYTES, MIB},
};

const MAX_BYTES: usize = 4096;
const HINT: &str = "write a CEL expression, such as `nodes.scan.findings_count > 0`";

/// The variables that an expression has, by where it stands.
pub type Variables = &'static [&'static str];
pub const OF_MISSION: Variables = &["nodes", "vars", "mission"];
pub const OF_AGGREGATOR: Variables = &["nodes", "vars", "mission", "sources"];
const OF_LOOP: Variables = &["nodes", "vars", "mission", "previous"];

pub fn of_loop_node(node_type: &str) -> Variables {
    match node_type {
        "trigger" => &["payload", "event"],
        "transform" => &["item", "nodes", "vars", "mission", "previous"],
        _ => OF_LOOP,
    }
}

pub struct Written {
    pub field: String,
    pub source: String,
    pub variables: Variables,
    /// The node that it is evaluated for. `None`: its edge leads nowhere.
    pub user: Option<usize>,
}

impl Compiler<'_> {
    /// The nodes that an expression over a whole run reads.
    pub(super) fn run_expression(&mut self, field: &str, source: &str) -> Vec<NodeIndex> {
        let written = Written { field: field.to_owned(), source: source.to_owned(), variables: OF_LOOP, user: None };
        let Some(reads) = self.parse_all(&[written]).pop().flatten() else { return Vec::new() };
        let named = reads.named.iter().filter_map(|id| self.outline.resolve(id, || field.to_owned(), &mut self.flaws));
        let mut nodes: Vec<NodeIndex> = named.map(|node| self.graph.index[node]).collect();
        nodes.sort_unstable();
        if reads.inputs { (0..self.outline.nodes.len()).collect() } else { nodes }
    }

    fn parse_all(&mut self, expressions: &[Written]) -> Vec<Option<Reads>> {
        let Some(first) = expressions.first() else { return Vec::new() };
        let parsed = on_large_stack(|| expressions.iter().map(reads).collect::<Vec<_>>());
        let parsed = parsed.map_err(|cause| self.flaw(&first.field, format!("cannot check CEL: {cause}"), HINT));
        parsed.into_iter().flatten().map(|reads| reads.map_err(|flaw| self.flaws.push(flaw)).ok()).collect()
    }

    /// Tells each of `nodes`, which are in the plan's order, what its expressions read.
    pub(super) fn check_expressions(&mut self, nodes: &mut [Option<Node>]) {
        let expressions = std::mem::take(&mut self.expressions);
        let mut bytes = 0;
        // One that is too long by itself is not parsed, and has a flaw of its own.
        let past_limit = expressions.iter().filter(|each| each.source.len() <= MAX_BYTES).find(|each| {
            bytes += each.source.len();
            bytes > DEFINITION_CEL_BYTES
        });
        if let Some(Written { field, .. }) = past_limit {
            let message = format!("the expressions together are over the limit of {} MiB", DEFINITION_CEL_BYTES / MIB);
            return self.flaw(field, message, "move the logic into a tool");
        }
        let checked = self.parse_all(&expressions);
        for (Written { field, user, .. }, reads) in expressions.iter().zip(checked) {
            let (Some(reads), Some(user)) = (reads, *user) else { continue };
            self.current = user;
            let mut named = Vec::new();
            for id in &reads.named {
                let source = self.outline.resolve(id, || field.clone(), &mut self.flaws);
                named.extend(source.map(|source| self.use_output(source, field.clone())));
            }
            if let Some(node) = &mut nodes[self.graph.index[user]] {
                node.named.extend(named);
                node.reads_inputs |= reads.inputs;
            }
        }
    }
}

fn reads(Written { field, source, variables, .. }: &Written) -> Result<Reads, Flaw> {
    if source.trim().is_empty() {
        return Err(Flaw::new(field, "is required", HINT));
    }
    if source.len() > MAX_BYTES {
        return Err(Flaw::new(field, format!("is over the limit of {MAX_BYTES} bytes"), "move the logic into a tool"));
    }
    let parsed = Expression::parse(source);
    let reads = parsed.map_err(|cause| Flaw::new(field, format!("is not valid CEL: {cause}"), HINT))?.reads();
    match reads.variables.iter().find(|name| !variables.contains(&name.as_str())) {
        Some(name) => {
            let hint = format!("here CEL has {}; text needs quotes", variables.join(", "));
            Err(Flaw::new(field, format!("there is no variable {}", quoted(name)), hint))
        }
        None => Ok(reads),
    }
}
