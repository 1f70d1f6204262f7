//! CEL: what an expression may name, what it sees, and what it may cost.

use std::collections::BTreeMap;

use musterd::{
    plan::{Evaluation, Input},
    types::RunId,
};
use serde_json::{Value, json};

use super::{assert_problems, mission, node, plan, tool};

/// `far` runs before `near`, which the join waits for. `aside` is unrelated.
fn joined(aggregator: &str) -> String {
    let join = format!("join: {{type: JOIN, join_config: {{wait_for: [near], aggregator: {}}}}}", json!(aggregator));
    mission([join, tool("far", "", ""), tool("near", "far", ""), tool("aside", "", "")])
}

/// Both `far` and `near` gave `output`.
fn evaluate(expression: &str, output: &Value) -> Result<Value, String> {
    let plan = plan(&joined(expression));
    let input = Input { status: "completed", ended_seq: 0, output: Some(output.to_string()), findings_count: 2 };
    let inputs = &node(&plan, "join").reads().into_iter().map(|from| (from, input.clone())).collect();
    let variables = &BTreeMap::from([("area".to_owned(), "web".to_owned())]);
    let evaluation =
        Evaluation { plan: &plan, node: plan.index["join"], run: RunId::generate(), variables, inputs, previous: None };
    evaluation.output().map(|json| serde_json::from_str(&json).unwrap()).map_err(|error| error.to_string())
}

#[test]
fn a_node_that_an_expression_names_must_run_before_it() {
    assert_problems(&joined("nodes.aside.x"), &["3: node `join`, `aggregator`: node `aside` does not run"]);
    assert_problems(&joined("nodes['naer']"), &["3: node `join`, `aggregator`: there is no node `naer`; did"]);
    assert_eq!(evaluate("[{'x': 1}].map(nodes, nodes.x)", &json!(0)), Ok(json!([1])));
}

#[test]
fn an_expression_sees_outputs_statuses_and_variables() {
    let output = json!({"status": "own", "count": 3, "ratio": 0.5, "list": [1, "a", null], "big": u64::MAX});
    for (expression, expected) in [
        ("[nodes.far.status, nodes.far.output.status, nodes['far'].findings_count]", json!(["completed", "own", 2])),
        ("nodes.near.count + 1 == 4 && nodes.near.ratio < 1 && !has(nodes.near.absent)", json!(true)),
        ("nodes.map(id, id)", json!(["near"])),
        ("sources", json!({"near": output})),
        ("[vars.area.matches('^w'), size(mission.id), mission.goal]", json!([true, 36, ""])),
    ] {
        assert_eq!(evaluate(expression, &output), Ok(expected), "{expression}");
    }
    assert!(evaluate("nodes.far.absent", &output).unwrap_err().contains("failed: No such key: absent"));
}

#[test]
fn one_pass_over_a_large_list_is_cheap_and_runaway_work_is_cut_short() {
    let output = json!({"l": Vec::from_iter(0..20_000), "s": "a".repeat(1 << 20)});
    assert_eq!(evaluate("size(nodes.far.l.filter(x, x % 2 == 0).map(x, x + 1))", &output), Ok(json!(10_000)));
    let doubling = format!("size(['{}']{}[0])", "x".repeat(3_000), ".map(s, s + s + s + s)".repeat(14));
    for expression in [
        "nodes.far.l.map(a, nodes.far.l)",
        "nodes.far.l.all(a, nodes.far.l.exists(b, true)) || true",
        "nodes.far.s.matches('(a{1,200}){1,200}b')",
        &doubling,
    ] {
        let error = evaluate(expression, &output).map(drop).unwrap_err();
        assert!(error.contains("over the cost limit"), "{error}");
    }
}

#[test]
fn a_misspelt_variable_is_found_before_any_run() {
    assert_problems(&joined("source.near"), &["3: node `join`, `aggregator`: there is no variable `source`"]);
    assert_problems(&joined("[1].map(x, x) + [x]"), &["3: node `join`, `aggregator`: there is no variable `x`"]);
    assert_eq!(evaluate("[1].all(x, [2].exists(y, type(x + y) == int))", &json!(0)), Ok(json!(true)));
}
