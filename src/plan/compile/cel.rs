//! Checks the syntax of CEL expressions, and the nodes that they name. What those hold is known only when they run.

use super::Compiler;
use crate::plan::{
    Node,
    expression::{Expression, Reads, on_large_stack},
    flaw::Flaw,
};

const MAX_BYTES: usize = 4096;
const HINT: &str = "write a CEL expression, such as `nodes.scan.findings_count > 0`";

pub struct Written {
    pub field: String,
    pub source: String,
    /// The node that it is evaluated for. `None`: its edge leads nowhere.
    pub user: Option<usize>,
}

impl Compiler<'_> {
    /// Tells each of `nodes`, which are in the plan's order, what its expressions read.
    pub(super) fn check_expressions(&mut self, nodes: &mut [Option<Node>]) {
        let expressions = std::mem::take(&mut self.expressions);
        let Some(first) = expressions.first() else { return };
        let checked = match on_large_stack(|| expressions.iter().map(reads).collect::<Vec<_>>()) {
            Ok(checked) => checked,
            Err(cause) => return self.flaw(&first.field, format!("cannot check CEL: {cause}"), HINT),
        };
        for (Written { field, user, .. }, reads) in expressions.iter().zip(checked) {
            let reads = reads.map_err(|flaw| self.flaws.push(flaw));
            let (Ok(reads), Some(user)) = (reads, *user) else { continue };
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

fn reads(Written { field, source, .. }: &Written) -> Result<Reads, Flaw> {
    if source.trim().is_empty() {
        return Err(Flaw::new(field, "is required", HINT));
    }
    if source.len() > MAX_BYTES {
        return Err(Flaw::new(field, format!("is over the limit of {MAX_BYTES} bytes"), "move the logic into a tool"));
    }
    let parsed = Expression::parse(source);
    Ok(parsed.map_err(|cause| Flaw::new(field, format!("is not valid CEL: {cause}"), HINT))?.reads())
}
