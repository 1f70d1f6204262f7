//! Random missions and Loops.

use musterd::plan::{self, Plan};
use serde_json::{Map, Value, json};

use super::World;

pub const CHECKS: [&str; 2] = ["tool/build", "tool/test"];
pub const MAX_PASSES: u32 = 2;
pub const MAX_COST_USD: f64 = 1.0;

pub fn random_plan(world: &mut World) -> Plan {
    let source = if world.chance(35) { mission(world) } else { pipeline(world) };
    plan::load(&source.to_string()).unwrap_or_else(|problems| panic!("{source}: {problems:?}")).plan
}

/// Some of the nodes before this one.
fn inputs(world: &mut World, node: usize) -> Vec<String> {
    (0..node).filter(|before| world.chance(if before + 1 == node { 60 } else { 25 })).map(|n| format!("n{n}")).collect()
}

pub fn job_node() -> Value {
    let repository = json!({"connector": "git", "project": "api", "deliverable": "PUSH_BRANCH"});
    json!({"type": "JOB", "timeout": "20m", "job_config": {"bank": "bank", "max_passes": MAX_PASSES,
        "job": {"goal": "Fix it.", "repositories": [repository], "constraints": {"max_turns": 8}},
        "acceptance": {"verifier_component": CHECKS[0], "passing_score": 0.5}}})
}

fn mission(world: &mut World) -> Value {
    let (count, mut edges) = (world.rng.usize(1..7), Vec::new());
    let nodes = (0..count).map(|n| {
        let (id, inputs) = (format!("n{n}"), inputs(world, n));
        let mut node = match world.rng.u32(..10) {
            0..2 if !inputs.is_empty() => json!({"type": "JOIN", "join_config": {"wait_for": inputs}}),
            2 if n + 1 < count => json!({"type": "CONDITION",
                "condition_config": {"expression": "true", "true_branch": [format!("n{}", count - 1)]}}),
            0..6 => json!({"type": "TOOL", "tool_config": {"tool_name": "build"}}),
            _ => job_node(),
        };
        if node["type"] != "JOIN" {
            let (guarded, plain): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|_| world.chance(20));
            edges.extend(guarded.iter().map(|from| json!({"from": from, "to": id, "condition": "true"})));
            node["dependencies"] = plain.into();
            node["retry_policy"] = json!({"max_retries": world.rng.u32(..3)});
        }
        (id, node)
    });
    let nodes = Map::from_iter(nodes);
    json!({"name": "random", "nodes": nodes, "edges": edges, "constraints": {"max_cost": MAX_COST_USD}})
}

fn pipeline(world: &mut World) -> Value {
    let (approval, review) =
        (json!({"kind": "human_approval", "timeout_s": 3600}), json!({"kind": "adversarial_review"}));
    let mut typed: Vec<(&str, Value)> = (0..world.rng.usize(1..6))
        .map(|_| match world.rng.u32(..20) {
            0..8 => ("subticket", json!({"title": "Work", "merge_into_parent": world.chance(15)})),
            8..10 => ("subticket", json!({"title": "Work", "for_each": []})),
            10..12 => ("agent", json!({"prompt": "Think.", "for_each": []})),
            12..14 => ("shell", json!({"command": "true"})),
            14..17 => ("gate", review.clone()),
            17..19 => ("gate", approval.clone()),
            _ => ("gate", json!({"kind": "kill_switch"})),
        })
        .collect();
    let mut edges: Vec<_> =
        (0..typed.len()).flat_map(|n| inputs(world, n).into_iter().map(move |from| (from, n))).collect();
    let merge = json!({"provider": "kanban", "operation": "merge"});
    for (kind, params, chance) in [("gate", review, 60), ("gate", approval, 50), ("sink", merge, 90)] {
        if world.chance(chance) {
            let last = typed.len();
            edges.extend((0..last).filter(|n| n + 1 == last || world.chance(75)).map(|n| (format!("n{n}"), last)));
            typed.push((kind, params));
        }
    }
    let nodes = typed
        .iter()
        .enumerate()
        .map(|(n, (kind, params))| json!({"id": format!("n{n}"), "type": kind, "params": params}));
    let edges = edges.iter().map(|(from, to)| json!({"source": from, "target": format!("n{to}")}));
    json!({"version": 1, "nodes": Vec::from_iter(nodes), "edges": Vec::from_iter(edges), "params": {
        "repository": {"connector": "git", "project": "api"}, "bank": "bank", "model": "model", "checks": CHECKS,
        "resource_caps": {"max_cost_usd": MAX_COST_USD}}})
}
