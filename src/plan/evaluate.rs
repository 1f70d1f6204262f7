//! What the server works out itself: conditions, joins, a parallel node's output, and a Loop's CEL.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    MergeStrategy, Node, NodeIndex, NodeKind, Plan,
    expression::{Bindings, Expression, NodeView, on_large_stack},
    flaw::{self, quoted},
    loops::params::{Transform, TransformOperation},
    merge,
};
use crate::types::{NodeId, RunId, limits, tally::Tally};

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
    /// The outputs of a goal's last run, by node id.
    pub previous: Option<&'a Value>,
}

/// The value of an expression that reads only `values`, such as a trigger's `key` over `payload`. It blocks.
pub fn evaluate(what: &str, source: &str, values: impl IntoIterator<Item = (&'static str, Value)>) -> Result<Value> {
    let bindings = Bindings { nodes: Vec::new(), values: values.into_iter().collect() };
    on_large_stack(|| Expression::parse(source)?.run(&bindings)).flatten().map_err(|cause| failed(what, source, &cause))
}

/// As [`evaluate`], for an expression that must give true or false, such as a trigger's `filter`.
pub fn holds(what: &str, source: &str, values: impl IntoIterator<Item = (&'static str, Value)>) -> Result<bool> {
    answer(what, source, &evaluate(what, source, values)?)
}

fn failed(what: &str, source: &str, cause: &str) -> EvaluationError {
    EvaluationError(format!("{what}, {}, failed: {cause}", quoted(source)))
}

fn answer(what: &str, source: &str, value: &Value) -> Result<bool> {
    truth(value).map_err(|cause| EvaluationError(format!("{what}, {}, {cause}", quoted(source))))
}

fn truth(value: &Value) -> std::result::Result<bool, String> {
    value.as_bool().ok_or_else(|| format!("gave {} instead of true or false", flaw::kind_of(value)))
}

fn within_limit(output: &str) -> std::result::Result<(), String> {
    let too_large = || format!("the output is larger than the limit of {} MiB", limits::OUTPUT_BYTES / limits::MIB);
    (output.len() <= limits::OUTPUT_BYTES).then_some(()).ok_or_else(too_large)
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
        within_limit(&output).map_err(EvaluationError)?;
        Ok(output)
    }

    /// A transform's output, as JSON. `items` is its param of that name, or else its only input.
    pub fn transform(&self, transform: &Transform, items: Value) -> Result<String> {
        let (source, items) = match (transform.operation, &transform.expression, items) {
            (TransformOperation::Passthrough, _, items) | (_, None, items) => {
                let output = items.to_string();
                return within_limit(&output).map(|()| output).map_err(EvaluationError);
            }
            (_, Some(source), Value::Array(items)) => (source, items),
            (_, _, other) => {
                let hint = r#"name the list in `items`, as in {"from": ID, "field": PATH}"#;
                return Err(EvaluationError(format!("its items are {}, not a list; {hint}", flaw::kind_of(&other))));
            }
        };
        let mut output = String::from("[");
        let keep = |item: &Value, value: Value| {
            let kept = match transform.operation {
                TransformOperation::Filter => truth(&value).map_err(|cause| format!("it {cause}"))?.then_some(item),
                _ => Some(&value),
            };
            if let Some(kept) = kept {
                output.extend([if output.len() > 1 { "," } else { "" }, &kept.to_string()]);
            }
            within_limit(&output)
        };
        self.with("the expression", source, self.direct_inputs(), None, |expression, bindings| {
            expression.run_each(bindings, &items, keep)
        })?;
        output.push(']');
        within_limit(&output).map(|()| output).map_err(EvaluationError)
    }

    /// Whether an expression of this node, such as a kill switch's `when`, is true. `what` names it in an error.
    pub fn holds(&self, what: &str, source: &str) -> Result<bool> {
        answer(what, source, &self.run(what, source, None)?)
    }

    /// Whether the `until` of the Loop's goal holds. `inputs` are those of [`Loop::until_reads`], and `node` is unused.
    ///
    /// [`Loop::until_reads`]: super::loops::Loop::until_reads
    pub fn is_goal_met(&self) -> Result<bool> {
        let Some(goal) = self.plan.goal() else {
            return Ok(true);
        };
        let (what, all) = ("the goal's `until`", self.inputs.keys().copied());
        answer(what, &goal.until, &self.with(what, &goal.until, all, None, Expression::run)?)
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

    fn direct_inputs(&self) -> impl Iterator<Item = NodeIndex> + Send {
        self.plan.nodes[self.node].inputs.iter().map(|edge| edge.from)
    }

    fn run(&self, what: &str, source: &str, sources: Option<&[NodeIndex]>) -> Result<Value> {
        self.with(what, source, self.direct_inputs(), sources, Expression::run)
    }

    /// Gives `work` the parsed expression and what it reads. `whole` is what a bare `nodes` means.
    fn with<T: Send>(
        &self,
        what: &str,
        source: &str,
        whole: impl Iterator<Item = NodeIndex> + Send,
        sources: Option<&[NodeIndex]>,
        work: impl FnOnce(Expression, &Bindings<'_>) -> std::result::Result<T, String> + Send,
    ) -> Result<T> {
        let value = on_large_stack(|| {
            let mut expression = Expression::parse(source)?;
            let reads = expression.reads();
            let named = reads.named.iter().filter_map(|id| self.plan.index.get(&**id).copied());
            let mut bindings = self.bindings(named.chain(whole.filter(|_| reads.inputs)).collect(), sources)?;
            if self.plan.looped.is_some() && source.contains("previous") {
                bindings.values.insert("previous", self.previous.cloned().unwrap_or_else(|| json!({})));
            }
            work(expression, &bindings)
        });
        value.flatten().map_err(|cause| failed(what, source, &cause))
    }

    fn bindings(
        &self,
        nodes: BTreeSet<NodeIndex>,
        sources: Option<&[NodeIndex]>,
    ) -> std::result::Result<Bindings<'_>, String> {
        let mut tally = Tally::default();
        let mut parse = |node, json: &str| {
            tally
                .parse::<Value>(&*crate::types::json::exact(json))
                .map_err(|error| format!("the output of `{}` cannot be used: {error}", self.id(node)))
        };
        let mission = json!({"id": self.run, "goal": self.plan.description});
        let mut bindings =
            Bindings { nodes: Vec::new(), values: [("mission", mission), ("vars", json!(self.variables))].into() };
        for (&node, input) in nodes.iter().filter_map(|node| self.inputs.get_key_value(node)) {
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
