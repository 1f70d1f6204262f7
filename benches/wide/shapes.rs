//! Missions and Loops of any size, as YAML. The server runs their nodes by itself.

use std::fmt::Write;

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Chain,
    /// One node, all but two side by side, and one that waits for those.
    Fan,
    /// Each node waits for up to three earlier ones.
    Random,
}

pub const TRANSFORM: &str = "type: transform, params: {operation: map, items: [1, 2], expression: item * 2}";
pub const APPROVAL: &str = "type: gate, params: {kind: human_approval}";

impl Shape {
    /// What each node waits for.
    pub fn inputs(self, nodes: usize) -> Vec<Vec<usize>> {
        let inputs = |node: usize| match self {
            _ if node == 0 => Vec::new(),
            Self::Chain => vec![node - 1],
            Self::Fan if node == nodes - 1 => (1..node).collect(),
            Self::Fan => vec![0],
            Self::Random => {
                let mut inputs: Vec<_> = (0..3).map(|_| fastrand::usize(..node)).collect();
                inputs.sort_unstable();
                inputs.dedup();
                inputs
            }
        };
        (0..nodes).map(inputs).collect()
    }
}

/// Of conditions, with a join wherever a node waits for more than three.
pub fn mission(name: &str, inputs: &[Vec<usize>]) -> String {
    let mut file = format!("name: {name}\nnodes:\n");
    for (node, inputs) in inputs.iter().enumerate() {
        let list = inputs.iter().map(|input| format!("n{input}")).collect::<Vec<_>>().join(", ");
        let _ = match inputs.len() {
            0..=3 => writeln!(
                file,
                "  n{node}:\n    type: NODE_TYPE_CONDITION\n    dependencies: [{list}]\n    condition_config: {{expression: {node} >= 0}}"
            ),
            _ => writeln!(file, "  n{node}:\n    type: NODE_TYPE_JOIN\n    join_config: {{wait_for: [{list}]}}"),
        };
    }
    file
}

/// `kind` gives each node's type and params.
pub fn looped(name: &str, inputs: &[Vec<usize>], kind: impl Fn(usize) -> &'static str) -> String {
    let nodes: String = (0..inputs.len()).map(|node| format!("  - {{id: n{node}, {}}}\n", kind(node))).collect();
    let edges = inputs.iter().enumerate().flat_map(|(to, inputs)| inputs.iter().map(move |from| (from, to)));
    let edges: String = edges.map(|(from, to)| format!("\n  - {{source: n{from}, target: n{to}}}")).collect();
    let edges = if edges.is_empty() { " []" } else { &edges };
    format!("version: 1\nparams: {{name: {name}}}\nnodes:\n{nodes}edges:{edges}\n")
}
