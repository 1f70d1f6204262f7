//! Builds the plan of a Loop.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    Compiler, carried, cel,
    graph::{Arrow, Graph},
    outline::Outline,
    references::{self, Found, within},
};
use crate::{
    plan::{
        Node, NodeIndex, NodeKind, Plan,
        flaw::{self, Flaw, Report, quoted},
        loops::{
            Loop, LoopNode, LoopRole,
            document::{DOCUMENT, Document, TYPED, WrittenNode},
            form::Form,
            node::Written,
            params::{Base, Params, Pipeline, Shell, Subticket},
            reader::{Reader, SEE_DOCS},
            rules::{self, Setting},
        },
    },
    proto::{gibson::mission::v1::MissionDefinition, typed::height},
    types::{Money, limits, tally::Tally},
};

/// Leaves room in a node id for the position of an item.
const ID_BYTES: usize = 200;

pub fn plan(definition: &MissionDefinition) -> Result<Plan, Report<Flaw>> {
    let refuse = |message: String, hint: &str| Report::from_iter([Flaw::new("loop_json", message, hint)]);
    let mut values = Tally::of_definition();
    let counted = values.add_json(definition.loop_json.as_bytes());
    counted.map_err(|error| refuse(flaw::too_many(&error), flaw::SHRINK))?;
    let json: Value = serde_json::from_str(&definition.loop_json).map_err(|error| match error.to_string() {
        error if error.starts_with("recursion limit") => refuse(flaw::too_deep(), flaw::FLATTEN),
        error => refuse(format!("is not JSON: {error}"), SEE_DOCS),
    })?;
    if json["nodes"].as_array().map_or(0, Vec::len) > limits::NODES {
        return Err(Report::from_iter([flaw::too_many_nodes("Loop")]));
    }
    if height(&json) > limits::NESTING {
        return Err(refuse(flaw::too_deep(), flaw::FLATTEN));
    }
    let mut reader = Reader::new("field", HashSet::new());
    let Some(mut document) = reader.read(&DOCUMENT, json).and_then(|json| reader.typed::<Document>(json)) else {
        return Err(reader.flaws([]));
    };
    let own = rules::pipeline(&mut document.params).into_iter();
    let mut flaws = own.map(|flaw| Flaw { field: within("params", &flaw.field), ..flaw }).collect();
    let ids = document.nodes.iter().map(|node| node.id.as_str());
    let outline = Outline::of_loop(ids, &mut flaws).map_err(|flaw| Report::from_iter([flaw]))?;
    let edges = document.edges.iter().map(|edge| Arrow { from: &edge.source, to: &edge.target, condition: "" });
    let graph = Graph::new(edges, &outline, &mut flaws);

    let mut compiler = Compiler::new(&outline, &graph, flaws);
    let goal = document.params.goal.as_ref();
    compiler.has_goal = goal.is_some();
    compiler.pipeline(definition, &document);
    compiler.loop_edges(&document);
    compiler.groups(&document);
    let pipeline = Arc::new(document.params.clone());
    let carried = carried::behind_gates(&document.nodes, &graph);
    let nodes = graph.order.iter().map(|&place| compiler.loop_node(place, carried[place], &document, &pipeline));
    let mut nodes: Vec<_> = nodes.collect();
    compiler.check_expressions(&mut nodes);
    let until_reads = goal.map(|goal| compiler.run_expression("params.goal.until", &goal.until)).unwrap_or_default();
    compiler.check_uses();
    compiler.flaws = reader.flaws(compiler.flaws.into_items());

    let mut plan = compiler.finish(definition, nodes)?;
    plan.values = values.counted();
    if let Some(description) = goal.and_then(|goal| goal.description.as_ref()) {
        plan.description.clone_from(description);
    }
    plan.looped = Some(Arc::new(Loop { params: document.params, groups: document.groups, until_reads }));
    Ok(plan)
}

impl Compiler<'_> {
    fn pipeline(&mut self, definition: &MissionDefinition, document: &Document) {
        let named_itself = document.params.name.as_ref() == Some(&definition.name);
        self.definition_name(if named_itself { "params.name" } else { "name" }, &definition.name);
        if document.version != 1 {
            self.flaw("version", format!("must be 1, not {}", document.version), "write `version: 1`");
        }
        if document.nodes.is_empty() {
            self.flaw("nodes", "a Loop needs at least one node", "add one, as {id, type, params}");
        }
        let of_missions = [
            ("nodes", !definition.nodes.is_empty()),
            ("edges", !definition.edges.is_empty()),
            ("entry_points", !definition.entry_points.is_empty()),
            ("exit_points", !definition.exit_points.is_empty()),
            ("workspace", definition.workspace.is_some()),
            ("decider_slot", definition.decider_slot.is_some()),
        ];
        for (field, _) in of_missions.into_iter().filter(|(_, is_set)| *is_set) {
            self.flaw(field, "cannot be set together with `loop_json`", "a definition is a mission or a Loop");
        }
        // Whoever starts a run may override its caps, as with a mission.
        let given = definition.constraints.as_ref().map(|set| self.mission_constraints(set)).unwrap_or_default();
        self.constraints = given;
        let (caps, set) = (&document.params.resource_caps, &mut self.constraints);
        let wall_clock = caps.max_wall_clock_s.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        set.max_duration = set.max_duration.or(wall_clock);
        set.max_cost = set.max_cost.or(caps.max_cost_usd.and_then(|usd| Money::from_usd(usd).ok()));
        set.max_tokens = set.max_tokens.or(caps.max_tokens);
    }

    fn loop_edges(&mut self, document: &Document) {
        for (position, edge) in document.edges.iter().enumerate() {
            let ends = [
                ("source", &edge.source, "sink", "no edge may lead out of it"),
                ("target", &edge.target, "trigger", "no edge may lead into it"),
            ];
            for (key, id, node_type, rule) in ends {
                if self.outline.get(id).is_some_and(|place| document.nodes[place].node_type == node_type) {
                    let message = format!("{} is a {node_type}, and {rule}", quoted(id));
                    self.flaw(format!("edges[{position}].{key}"), message, "remove this edge, or turn it around");
                }
            }
        }
    }

    fn groups(&mut self, document: &Document) {
        let mut ids = HashSet::new();
        for (position, group) in document.groups.iter().enumerate() {
            if !ids.insert(&group.id) {
                let message = format!("duplicate group id {}", quoted(&group.id));
                self.flaw(format!("groups[{position}].id"), message, "give each group an id of its own");
            }
            for (member, id) in group.nodes.iter().enumerate() {
                self.outline.resolve(id, || format!("groups[{position}].nodes[{member}]"), &mut self.flaws);
            }
        }
    }

    fn loop_node(
        &mut self,
        place: usize,
        carried: Option<&str>,
        document: &Document,
        pipeline: &Arc<Pipeline>,
    ) -> Option<Node> {
        if self.flaws.is_full() {
            return None;
        }
        self.current = place;
        let WrittenNode { id, node_type, title, .. } = &document.nodes[place];
        let params = carried::params(&document.nodes[place], carried);
        let params = &*params;
        let path = format!("nodes[{place}]");
        if id.len() > ID_BYTES || id.contains('[') {
            let message = format!("must be at most {ID_BYTES} bytes, without `[`");
            self.flaw(format!("{path}.id"), message, "the items of a `for_each` are called ID[0], ID[1] and so on");
        }
        let node_type = self.node_type(&path, node_type)?;
        let at = &format!("{path}.params");
        let Found { each, params: fields, unknown } = self.references(at, &node_type, params);
        for (name, source) in params.iter().filter(|(name, _)| references::is_cel(&node_type, name)) {
            let source = source.as_str().map(str::to_owned).or(source.as_bool().map(|answer| answer.to_string()));
            source
                .iter()
                .for_each(|source| drop(self.expression(within(at, name), source, cel::of_loop_node(&node_type))));
        }

        let (inputs, _) = self.graph.edges(place);
        let is_approval = |node: &WrittenNode| node.node_type == "gate" && has(node, "kind", "human_approval");
        let follows_approval = inputs.iter().any(|edge| is_approval(&document.nodes[self.graph.order[edge.from]]));
        let setting = Setting { pipeline: pipeline.clone(), inputs: inputs.len(), follows_approval };
        let refused: HashSet<String> = self.flaws.items().iter().map(|flaw| flaw.field.clone()).collect();
        let (literal, flaws) = rules::read(&node_type, params.clone(), unknown, &setting);
        let flaws = flaws.into_items().into_iter().map(|flaw| Flaw { field: within(at, &flaw.field), ..flaw });
        let is_news = |field: &String| !refused.contains(field) && !refused.contains(&format!("{field}[0]"));
        self.flaws.extend(flaws.filter(|flaw| is_news(&flaw.field)));

        let literal = literal?;
        let mut named: Vec<NodeIndex> = each.0.iter().chain(&fields.0).flat_map(|(_, shape)| shape.nodes()).collect();
        named.extend(self.named_node(at, &literal, document));
        let node = LoopNode {
            title: title.as_deref().unwrap_or(id).into(),
            role: LoopRole::of(&literal),
            has_for_each: params.get("for_each").is_some_and(|list| !list.is_null()) && !each.0.is_empty(),
            literal: Arc::new(literal),
            written: Arc::new(Written { each, params: fields, setting }),
        };
        Some(Node { named, ..self.placed(NodeKind::Loop(node))? })
    }

    /// A misspelt type is reported, and then read as the one that it meant.
    fn node_type(&mut self, path: &str, written: &str) -> Option<String> {
        let Form::Tagged { variants, .. } = &*TYPED else { return None };
        let mut reader = Reader::new("field", HashSet::new());
        let meant = reader.read(&Form::Choice(variants.iter().map(|(name, _)| name.clone()).collect()), written.into());
        for Flaw { message, hint, .. } in reader.flaws([]).into_items() {
            self.flaw(format!("{path}.type"), format!("unknown type: {message}"), hint);
        }
        Some(meant?.as_str()?.to_owned())
    }

    /// The ancestor that `stop` or `base` names.
    fn named_node(&mut self, at: &str, params: &Params, document: &Document) -> Option<NodeIndex> {
        let (param, id, node_type, expected) = match params {
            Params::Shell(Shell { stop: Some(id), .. }) => ("stop", id, "shell", "a shell node with `detach`"),
            Params::Subticket(Subticket { base: Some(Base::From(id)), .. }) => ("base", id, "subticket", "a subticket"),
            _ => return None,
        };
        let field = within(at, param);
        let place = self.outline.resolve(id, || field.clone(), &mut self.flaws)?;
        let node = &document.nodes[place];
        if node.node_type != node_type
            || (param == "stop" && !has(node, "detach", true) && !has(node, "detach", "true"))
        {
            self.flaw(
                &field,
                format!("{} is not {expected}", quoted(id)),
                format!("name {expected} that runs earlier"),
            );
            return None;
        }
        Some(self.use_output(place, field))
    }
}

fn has(node: &WrittenNode, param: &str, value: impl Into<Value>) -> bool {
    node.params.get(param) == Some(&value.into())
}
