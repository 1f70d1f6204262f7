//! Checks a `MissionDefinition` and builds its [`Plan`]. It carries on after a flaw, so that all are reported at once.

mod carried;
mod cel;
mod graph;
mod job;
mod kinds;
mod looped;
mod mission;
mod outline;
mod references;
mod text;

pub(super) use references::Filling;

use std::{
    collections::{BTreeSet, HashSet},
    fmt::Display,
    hash::Hash,
    iter::successors,
    time::Duration,
};

use prost::Message;
use prost_reflect::DynamicMessage;

pub use self::job::verifier;
use self::{
    cel::Written,
    graph::{Arrow, Graph},
    outline::Outline,
};
use super::{
    MissionConstraints, Node, NodeIndex, NodeKind, Plan,
    flaw::{self, Flaw, Report, quoted},
};
use crate::{
    proto::{DESCRIPTORS, gibson::mission::v1::MissionDefinition, rules},
    types::{Name, bulk, limits, tally::Tally},
};

const SEE_DOCS: &str = "docs/missions.md describes each field";

/// Nodes and edges that take some 10 MiB to check.
const LARGE: usize = 5_000;

#[derive(Clone, Copy, PartialEq, strum::Display)]
enum Format {
    #[strum(serialize = "mission")]
    Mission,
    Loop,
}

pub fn plan(definition: &MissionDefinition) -> Result<Plan, Report<Flaw>> {
    if definition.encoded_len() > limits::DEFINITION_BYTES {
        return Err(Report::from_iter([Flaw::new("", flaw::too_large(), flaw::SHRINK)]));
    }
    if !definition.loop_json.is_empty() {
        return looped::plan(definition);
    }
    let mut flaws = Report::new();
    let outline = Outline::of_mission(definition, &mut flaws).map_err(|flaw| Report::from_iter([flaw]))?;
    if definition.edges.len() + outline.nodes.len() > LARGE {
        bulk::enter();
    }
    let edges =
        definition.edges.iter().map(|edge| Arrow { from: &edge.from, to: &edge.to, condition: &edge.condition });
    let graph = Graph::new(edges, &outline, &mut flaws);
    graph.check_points(definition, &outline, &mut flaws);
    let mut compiler = Compiler::new(&outline, &graph, flaws);
    compiler.mission(definition);
    let workspace = definition.workspace.as_ref().map(|workspace| compiler.workspace(workspace)).unwrap_or_default();
    let mut nodes: Vec<Option<Node>> = graph.order.iter().map(|declared| compiler.node(*declared)).collect();
    compiler.check_expressions(&mut nodes);
    compiler.check_uses();
    compiler.check_slots(&nodes);
    Ok(Plan { workspace, ..compiler.finish(definition, nodes)? })
}

/// One node's use of another's output. Nodes are given by their place in the [`Outline`].
struct Use {
    source: usize,
    user: usize,
    field: String,
}

/// A method that returns `None` has reported why, unless a proto rule does that.
struct Compiler<'a> {
    outline: &'a Outline<'a>,
    graph: &'a Graph,
    /// The node being compiled.
    current: usize,
    flaws: Report<Flaw>,
    uses: Vec<Use>,
    /// The source and user of each of `uses`.
    used: HashSet<(usize, usize)>,
    expressions: Vec<Written>,
    variables: BTreeSet<String>,
    unsupported: Vec<String>,
    constraints: MissionConstraints,
    /// Whether the text being compiled may use `item`.
    has_item: bool,
    has_goal: bool,
    /// In the JSON that tools' inputs hold as text.
    values: Tally,
}

impl<'a> Compiler<'a> {
    fn new(outline: &'a Outline<'a>, graph: &'a Graph, flaws: Report<Flaw>) -> Self {
        Self {
            outline,
            graph,
            current: 0,
            flaws,
            uses: Vec::new(),
            used: HashSet::new(),
            expressions: Vec::new(),
            variables: BTreeSet::new(),
            unsupported: Vec::new(),
            constraints: MissionConstraints::default(),
            has_item: false,
            has_goal: false,
            values: Tally::of_definition(),
        }
    }

    fn finish(self, definition: &MissionDefinition, nodes: Vec<Option<Node>>) -> Result<Plan, Report<Flaw>> {
        let Self { mut flaws, constraints, variables, unsupported, values, .. } = self;
        let reported: HashSet<String> = flaws.items().iter().map(|flaw| flaw.field.clone()).collect();
        let breaches = rules::check(definition).into_iter().filter(|breach| !reported.contains(&breach.field));
        flaws.extend(breaches.map(|breach| Flaw::new(breach.field, breach.message, SEE_DOCS)));
        let Some(nodes) = nodes.into_iter().collect::<Option<Vec<Node>>>().filter(|_| flaws.items().is_empty()) else {
            return Err(flaws);
        };
        Ok(Plan {
            name: definition.name.clone(),
            index: nodes.iter().enumerate().map(|(index, node)| (node.id.clone(), index)).collect(),
            nodes,
            variables,
            description: definition.description.clone(),
            target_ref: definition.target_ref.clone(),
            constraints,
            workspace: Vec::new(),
            unsupported,
            looped: None,
            values: values.counted(),
        })
    }

    fn definition_name(&mut self, field: &str, name: &str) {
        if name.trim().is_empty() {
            self.flaw(field, "is required", format!("name the {}, as in `name: nightly-fixes`", self.outline.format));
        } else if name.len() > 256 || name.contains(char::is_control) {
            self.flaw(field, "must be one line of up to 256 bytes", "shorten it");
        }
    }

    fn mission(&mut self, definition: &MissionDefinition) {
        self.definition_name("name", &definition.name);
        if definition.nodes.is_empty() {
            self.flaw("nodes", "a mission needs at least one node", "add `nodes`, a map from id to node");
        }
        if let Some(constraints) = &definition.constraints {
            self.constraints = self.mission_constraints(constraints);
        }
        self.unsupported_fields("decider_slot", definition.decider_slot.as_ref());
        for (position, edge) in definition.edges.iter().enumerate().filter(|(_, edge)| !edge.condition.is_empty()) {
            let (field, user) = (format!("edges[{position}].condition"), self.outline.get(&edge.to));
            self.expressions.push(Written { field, source: edge.condition.clone(), variables: cel::OF_MISSION, user });
        }
    }

    fn node(&mut self, declared: usize) -> Option<Node> {
        self.current = declared;
        let outline::Declared { path, node, .. } = &self.outline.nodes[declared];
        let node = (*node)?;
        let kind = self.kind(path, node);
        let timeout = self.duration(path, "timeout", node.timeout);
        let timeout = timeout.into_iter().chain(kind.as_ref().and_then(kinds::task_duration)).min();
        let retry = node.retry_policy.as_ref().and_then(|policy| self.retry(&format!("{path}.retry_policy"), policy));
        Some(Node { timeout, retry, ..self.placed(kind?)? })
    }

    /// The current node, in its place in the graph.
    fn placed(&self, kind: NodeKind) -> Option<Node> {
        let outline::Declared { id, parent, .. } = &self.outline.nodes[self.current];
        let (inputs, outputs) = self.graph.edges(self.current);
        Some(Node {
            id: id.parse().ok()?,
            kind,
            inputs,
            outputs,
            parent: parent.map(|parent| self.graph.index[parent]),
            timeout: None,
            retry: None,
            named: Vec::new(),
            reads_inputs: false,
        })
    }

    /// Notes that the current node needs the output of `source`, which must turn out to be its ancestor.
    fn use_output(&mut self, source: usize, field: String) -> NodeIndex {
        if self.used.insert((source, self.current)) {
            self.uses.push(Use { source, user: self.current, field });
        }
        self.graph.index[source]
    }

    /// Queues an expression of the current node for [`Self::check_expressions`].
    fn expression(&mut self, field: String, source: &str, variables: cel::Variables) -> String {
        self.expressions.push(Written { field, source: source.to_owned(), variables, user: Some(self.current) });
        source.to_owned()
    }

    /// A parallel node takes its slot in a capped one when it starts. If a node inside it then waited for one outside,
    /// which needs that slot, neither would ever end.
    fn check_slots(&mut self, nodes: &[Option<Node>]) {
        let around = |index: NodeIndex| successors(Some(index), |&inner| nodes[inner].as_ref()?.parent).skip(1);
        let is_capped = |index: NodeIndex| {
            matches!(&nodes[index], Some(Node { kind: NodeKind::Parallel { max_concurrency: Some(_), .. }, .. }))
        };
        for (index, node) in nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node.as_ref()?))) {
            let Some(holder) = around(index).find(|&outer| around(outer).next().is_some_and(is_capped)) else {
                continue;
            };
            if node.inputs.iter().any(|edge| around(edge.from).all(|outer| outer != holder)) {
                let declared = |index: NodeIndex| &self.outline.nodes[self.graph.order[index]];
                let holder = quoted(declared(holder).id);
                let message =
                    format!("it waits for a node outside {holder}, which meanwhile holds a slot of max_concurrency");
                self.flaws.push(Flaw::new(&declared(index).path, message, format!("put the dependency on {holder}")));
            }
        }
    }

    fn check_uses(&mut self) {
        let pairs: Vec<_> = self.uses.iter().map(|used| (used.source, used.user)).collect();
        for position in self.graph.not_ancestors(&pairs) {
            let Use { source, user, field } = &self.uses[position];
            let id = quoted(self.outline.nodes[*source].id);
            self.flaws.push(if source == user {
                Flaw::new(field, "a node cannot use its own output", "name a node that runs before it")
            } else {
                let hint = match self.outline.format {
                    Format::Mission => format!("add {id} to `dependencies`"),
                    Format::Loop => format!("only an ancestor can be named; add an edge from {id}"),
                };
                Flaw::new(field, format!("node {id} does not run before this one"), hint)
            });
        }
    }

    fn flaw(&mut self, field: impl Into<String>, message: impl Display, hint: impl Into<String>) {
        self.flaws.push(Flaw::new(field, message, hint));
    }

    fn checked<T>(&mut self, at: &str, field: &str, value: Result<T, impl Display>, hint: &str) -> Option<T> {
        value.map_err(|error| self.flaw(format!("{at}.{field}"), error, hint)).ok()
    }

    fn name(&mut self, at: &str, field: &str, text: &str, hint: &str) -> Option<Name> {
        let name = if text.is_empty() {
            Err("is required".to_owned())
        } else {
            text.parse().map_err(|error| format!("{error}"))
        };
        self.checked(at, field, name, hint)
    }

    /// Zero is the protos' way of leaving a number unset.
    fn count(&mut self, at: &str, field: &str, number: i32) -> Option<u32> {
        let count = u32::try_from(number).map_err(|_| format!("must be at least 0, not {number}"));
        self.checked(at, field, count, "leave it out for the default").filter(|count| *count > 0)
    }

    fn duration(&mut self, at: &str, field: &str, duration: Option<prost_types::Duration>) -> Option<Duration> {
        let duration = Duration::try_from(duration?).ok().filter(|duration| *duration <= crate::types::limits::CENTURY);
        let duration = duration.ok_or("must be from zero to 100 years");
        self.checked(at, field, duration, "write it as 90s, 30m or 2h").filter(|duration| !duration.is_zero())
    }

    fn unsupported_if(&mut self, at: &str, field: &str, is_set: bool) {
        if is_set {
            self.unsupported.push(format!("{at}.{field}"));
        }
    }

    /// For a message of which the plan carries nothing.
    fn unsupported_fields<M: prost::Name>(&mut self, at: &str, message: Option<&M>) {
        let Some(bytes) = message.map(Message::encode_to_vec).filter(|bytes| !bytes.is_empty()) else { return };
        let descriptor = DESCRIPTORS.get_message_by_name(&M::full_name());
        match descriptor.and_then(|descriptor| DynamicMessage::decode(descriptor, bytes.as_slice()).ok()) {
            Some(set) => self.unsupported.extend(set.fields().map(|(field, _)| format!("{at}.{}", field.name()))),
            None => self.unsupported.push(at.to_owned()),
        }
    }
}

/// Keeps the first of each, in order.
fn distinct<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}
