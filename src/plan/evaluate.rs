//! What the server works out itself: conditions, edge conditions, joins and a parallel node's output.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    MergeStrategy, Node, NodeIndex, NodeKind, Plan,
    expression::{Bindings, Expression, NodeView, on_large_stack},
    flaw::quoted,
    merge,
};
use crate::types::{NodeId, RunId, limits};

/// One of the nodes that [`Node::reads`] lists.
#[derive(Debug, Clone)]
pub struct Input {
    /// As the API spells it.
    pub status: &'static str,
    /// Sorts nodes by when they ended.
    pub ended_seq: u64,
    /// JSON.
    pub output: Option<String>,
    pub findings_count: usize,
}

/// Why a node fails.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EvaluationError(String);

type Result<T> = std::result::Result<T, EvaluationError>;

/// A node, and all that it may read. Its methods block, for up to the cost limit of each expression.
#[derive(Debug)]
pub struct Evaluation<'a> {
    pub plan: &'a Plan,
    pub node: NodeIndex,
    pub run: RunId,
    pub variables: &'a BTreeMap<String, String>,
    pub inputs: &'a BTreeMap<NodeIndex, Input>,
}

impl Input {
    fn has_completed(&self) -> bool {
        self.status == "completed"
    }
}

impl Node {
    /// For a join that takes one source: which.
    pub fn chosen_source(&self, inputs: &BTreeMap<NodeIndex, Input>) -> Option<NodeIndex> {
        let NodeKind::Join { wait_for, strategy } = &self.kind else { return None };
        let completed = wait_for.iter().copied().filter(|source| inputs.get(source).is_some_and(Input::has_completed));
        match strategy {
            MergeStrategy::First => completed.min_by_key(|source| inputs[source].ended_seq),
            MergeStrategy::Last => completed.max_by_key(|source| inputs[source].ended_seq),
            _ => None,
        }
    }
}

impl Evaluation<'_> {
    /// The completed inputs whose edge has a condition that does not hold.
    pub fn untaken(&self) -> Result<Vec<NodeId>> {
        let mut untaken = Vec::new();
        for edge in &self.plan.nodes[self.node].inputs {
            if let Some(condition) = &edge.condition
                && self.inputs.get(&edge.from).is_some_and(Input::has_completed)
                && !self.holds(&format!("the condition on the edge from `{}`", self.id(edge.from)), condition)?
            {
                untaken.push(self.plan.nodes[edge.from].id.clone());
            }
        }
        Ok(untaken)
    }

    /// The node's output, as JSON.
    pub fn output(&self) -> Result<String> {
        let output = match &self.plan.nodes[self.node].kind {
            NodeKind::Condition { expression } => self.holds("the condition", expression)?.to_string(),
            NodeKind::Join { wait_for, strategy } => self.join(wait_for, strategy)?,
            NodeKind::Parallel { sub_nodes, .. } => {
                let entries = self.completed(sub_nodes).map(|(node, json)| format!("{}:{json}", json!(self.id(node))));
                format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
            }
            other => return Err(EvaluationError(format!("{} nodes are not evaluated", <&str>::from(other)))),
        };
        if output.len() > limits::OUTPUT_BYTES {
            let limit = limits::OUTPUT_BYTES / limits::MIB;
            return Err(EvaluationError(format!("the output is larger than the limit of {limit} MiB")));
        }
        Ok(output)
    }

    fn id(&self, node: NodeIndex) -> &str {
        &self.plan.nodes[node].id
    }

    /// Those of `nodes` that completed, each with its output.
    fn completed<'s>(&'s self, nodes: &'s [NodeIndex]) -> impl Iterator<Item = (NodeIndex, &'s str)> {
        nodes.iter().filter_map(|node| {
            let input = self.inputs.get(node).filter(|input| input.has_completed())?;
            Some((*node, input.output.as_deref().unwrap_or("null")))
        })
    }

    fn join(&self, wait_for: &[NodeIndex], strategy: &MergeStrategy) -> Result<String> {
        let sources = || self.completed(wait_for).map(|(_, json)| json).collect::<Vec<_>>();
        let merged = match strategy {
            MergeStrategy::Concat => merge::concat(&sources()),
            MergeStrategy::Reduce => merge::reduce(&sources()),
            MergeStrategy::First | MergeStrategy::Last => {
                let chosen = self.plan.nodes[self.node].chosen_source(self.inputs);
                Ok(self.completed(chosen.as_slice()).next().map_or("null", |(_, json)| json).to_owned())
            }
            MergeStrategy::Custom(aggregator) => {
                Ok(self.run("the aggregator", aggregator, Some(wait_for))?.to_string())
            }
        };
        merged.map_err(|error| EvaluationError(format!("cannot merge the sources: {error}")))
    }

    fn holds(&self, what: &str, source: &str) -> Result<bool> {
        let kind = match self.run(what, source, None)? {
            Value::Bool(answer) => return Ok(answer),
            Value::Null => "null",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
        };
        Err(EvaluationError(format!("{what}, {}, gave {kind} instead of true or false", quoted(source))))
    }

    fn run(&self, what: &str, source: &str, sources: Option<&[NodeIndex]>) -> Result<Value> {
        let value = on_large_stack(|| {
            let mut expression = Expression::parse(source)?;
            let reads = expression.reads();
            let mut nodes: BTreeSet<_> = reads.named.iter().filter_map(|id| self.plan.index.get(&**id)).collect();
            if reads.inputs {
                nodes.extend(self.plan.nodes[self.node].inputs.iter().map(|edge| &edge.from));
            }
            expression.run(&self.bindings(nodes, sources)?)
        });
        value.flatten().map_err(|cause| EvaluationError(format!("{what}, {}, failed: {cause}", quoted(source))))
    }

    fn bindings(
        &self,
        nodes: BTreeSet<&NodeIndex>,
        sources: Option<&[NodeIndex]>,
    ) -> std::result::Result<Bindings<'_>, String> {
        let parse = |node, json| {
            serde_json::from_str::<Value>(json)
                .map_err(|error| format!("the output of `{}` cannot be used: {error}", self.id(node)))
        };
        let mission = json!({"id": self.run, "goal": self.plan.description});
        let mut bindings =
            Bindings { nodes: Vec::new(), values: [("mission", mission), ("vars", json!(self.variables))].into() };
        for (&node, input) in nodes.into_iter().filter_map(|node| self.inputs.get_key_value(node)) {
            let output = parse(node, input.output.as_deref().unwrap_or("null"))?;
            let view = NodeView { status: input.status.into(), output, findings_count: input.findings_count.into() };
            bindings.nodes.push((self.id(node), view));
        }
        if let Some(sources) = sources {
            let sources = self.completed(sources).map(|(node, json)| Ok((self.id(node), parse(node, json)?)));
            bindings.values.insert("sources", sources.collect::<std::result::Result<_, String>>()?);
        }
        Ok(bindings)
    }
}
