//! Branches, joins, parallel nodes, retries and a mission's constraints.

use std::time::{Duration, SystemTime};

use musterd::proto::muster::{self, Assignment, assignment::Work, work_result::Outcome};
use serde_json::{Value, json};
use tonic::Code;

use super::{
    stand_in::{StandIn, failure, usual_answer},
    tenant::{Tenant, node, output, refused, start_request, tool_node},
};

/// A tool node that [`obey`] answers with `output`.
fn gives(output: Value, after: &[&str]) -> Value {
    tool_node(json!({"give": [output]}), after)
}

fn fails(after: &[&str]) -> Value {
    tool_node(json!({"fail": "yes"}), after)
}

fn obey(assignment: &Assignment) -> Outcome {
    let Some(Work::Tool(call)) = &assignment.work else { return usual_answer(assignment) };
    match serde_json::from_str::<Value>(&call.input_json).unwrap().get("give") {
        Some(output) => Outcome::OutputJson(output[0].to_string()),
        None => failure("it broke", false),
    }
}

fn condition(expression: &str, after: &[&str], yes: &[&str], no: &[&str]) -> Value {
    let config = json!({"expression": expression, "true_branch": yes, "false_branch": no});
    json!({"type": "CONDITION", "dependencies": after, "condition_config": config})
}

fn join(strategy: &str, wait_for: &[&str]) -> Value {
    json!({"type": "JOIN", "join_config": {"strategy": strategy, "wait_for": wait_for}})
}

fn agent(task: Value) -> Value {
    json!({"type": "AGENT", "agent_config": {"agent_name": "fixer", "task": task}})
}

fn with(mut node: Value, key: &str, value: Value) -> Value {
    node[key] = value;
    node
}

fn mission(nodes: Value) -> Value {
    json!({"name": "graph", "nodes": nodes})
}

/// Obeys each assignment until the run ends.
async fn finish(tenant: &Tenant, worker: &mut StandIn, id: &str) -> muster::Run {
    let mut ended = std::pin::pin!(tenant.ended(id));
    loop {
        tokio::select! {
            run = &mut ended => return run,
            assignment = worker.assignment() => drop(worker.answer(&assignment, obey(&assignment)).await),
        }
    }
}

async fn run(mission: &Value) -> muster::Run {
    let tenant = Tenant::new().await;
    let (mut worker, id) = (tenant.worker().await, tenant.start(mission).await);
    finish(&tenant, &mut worker, &id).await
}

/// `expected` is a status for each id, as in `a=failed b=blocked`.
#[track_caller]
fn assert_statuses(run: &muster::Run, expected: &str) {
    let ids = expected.split(' ').map(|pair| pair.split_once('=').unwrap().0);
    let found: Vec<_> = ids.map(|id| format!("{id}={}", node(run, id).status)).collect();
    assert_eq!(found.join(" "), expected, "{run:#?}");
}

#[tokio::test]
async fn a_condition_skips_the_other_branch_and_a_join_brings_them_together() {
    let run = run(&mission(json!({
        "scan": gives(json!({"findings": [{"title": "a", "severity": "high"}], "open": 1}), &[]),
        "any": condition("nodes.scan.findings_count == nodes.scan.open", &["scan"], &["fix"], &["rest"]),
        "fix": gives(json!("fixed"), &[]),
        "rest": gives(json!("rested"), &[]),
        "later": gives(json!(0), &["rest"]),
        "both": join("CONCAT", &["fix", "later"]),
        "tell": gives(json!("{{nodes.both.0}}"), &["both"]),
    })))
    .await;
    assert_statuses(&run, "any=completed fix=completed rest=skipped later=skipped both=completed");
    assert_eq!(
        (run.status.as_str(), output(&run, "any"), output(&run, "tell")),
        ("completed", json!(true), json!("fixed"))
    );
}

#[tokio::test]
async fn a_condition_that_errs_or_is_not_boolean_fails_and_takes_neither_branch() {
    let run = run(&mission(json!({
        "scan": gives(json!({"count": 1}), &[]),
        "absent": condition("nodes.scan.cuont > 0", &["scan"], &["yes"], &["no"]),
        "number": condition("nodes.scan.count", &["scan"], &[], &[]),
        "yes": fails(&[]),
        "no": fails(&[]),
    })))
    .await;
    assert_statuses(&run, "absent=failed number=failed yes=blocked no=blocked");
    assert!(node(&run, "absent").error().contains("No such key: cuont"), "{run:?}");
    assert!(node(&run, "number").error().contains("gave a number instead of true or false"), "{run:?}");
}

#[tokio::test]
async fn an_edge_is_taken_only_if_its_condition_holds() {
    let step = |n: u32| gives(json!([n]), &[]);
    let nodes = json!({"a": step(1), "b": step(2), "taken": step(3), "untaken": step(4), "broken": step(5),
        "merge": join("CONCAT", &["a", "b"])});
    let edge = |to: &str, condition: &str| json!({"from": "a", "to": to, "condition": condition});
    let edges = [
        edge("taken", "nodes.a.output[0] == 1"),
        edge("untaken", "nodes.a.output[0] == 2"),
        edge("broken", "vars.absent == ''"),
        edge("merge", "false"),
    ];
    let run = run(&with(mission(nodes), "edges", json!(edges))).await;
    assert_statuses(&run, "taken=completed untaken=skipped broken=failed");
    assert_eq!(output(&run, "merge"), json!([2]));
    assert!(node(&run, "broken").error().contains("the edge from `a`"), "{run:?}");
}

#[tokio::test]
async fn each_strategy_merges_the_completed_sources_and_the_join_names_the_failures() {
    let (early, late) =
        (json!({"n": 1, "l": [1], "m": {"a": "x"}}), json!({"n": 2, "l": [2], "m": {"a": "y", "b": 0.5}}));
    let sources = ["late", "bad", "early"];
    let custom = json!({"wait_for": sources, "aggregator": "[sources.late.n * 10, size(sources), nodes.bad.status]"});
    let run = run(&mission(json!({
        "early": gives(early.clone(), &[]),
        "late": gives(late.clone(), &["early"]),
        "list": gives(json!([7, [8]]), &[]),
        "bad": fails(&[]),
        "concat": join("CONCAT", &["late", "bad", "list"]),
        "first": join("FIRST", &sources),
        "last": join("LAST", &sources),
        "reduce": join("REDUCE", &sources),
        "custom": {"type": "JOIN", "join_config": custom},
        "none": join("CONCAT", &["bad"]),
    })))
    .await;
    assert_eq!(output(&run, "concat"), json!([late, 7, [8]]));
    assert_eq!((output(&run, "first"), output(&run, "last")), (early, late));
    assert_eq!(output(&run, "reduce"), json!({"n": 3, "l": [2, 1], "m": {"a": "x", "b": 0.5}}));
    assert_eq!(output(&run, "custom"), json!([20, 2, "failed"]));
    assert_eq!(node(&run, "concat").summary, "merged without bad, which failed");
    assert_eq!((run.status.as_str(), node(&run, "none").status.as_str()), ("failed", "blocked"));
}

#[tokio::test]
async fn a_merge_past_the_output_limit_fails_the_join() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let id =
        tenant.start(&mission(json!({"a": fails(&[]), "b": fails(&[]), "all": join("CONCAT", &["a", "b"])}))).await;
    for _ in 0..2 {
        worker.step(|_| Outcome::OutputJson(format!("\"{}\"", "x".repeat(9 << 20)))).await;
    }
    assert!(node(&tenant.ended(&id).await, "all").error().contains("limit of 16 MiB"));
}

fn parallel(max: u32, sub_nodes: impl IntoIterator<Item = Value>) -> Value {
    let sub_nodes = sub_nodes.into_iter().enumerate().map(|(n, node)| with(node, "id", json!(format!("s{n}"))));
    json!({"type": "PARALLEL", "parallel_config": {"max_concurrency": max, "sub_nodes": Vec::from_iter(sub_nodes)}})
}

#[tokio::test]
async fn a_parallel_node_holds_to_its_bound_and_maps_its_sub_nodes_to_their_outputs() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let id = tenant.start(&mission(json!({"fan": parallel(2, (0..4).map(|n| gives(json!(n), &[])))}))).await;
    let held = [worker.assignment().await, worker.assignment().await];
    assert_statuses(&tenant.run(&id).await, "fan=running s0=running s1=running s2=pending s3=pending");
    for assignment in &held {
        worker.answer(assignment, obey(assignment)).await;
    }
    assert_eq!(output(&finish(&tenant, &mut worker, &id).await, "fan"), json!({"s0": 0, "s1": 1, "s2": 2, "s3": 3}));

    let id = tenant.start(&mission(json!({"fan": parallel(1, [fails(&[]), gives(json!(1), &[])])}))).await;
    assert_statuses(&finish(&tenant, &mut worker, &id).await, "fan=failed s0=failed s1=completed");
}

#[tokio::test]
async fn a_failed_node_is_retried_after_growing_delays_until_its_retries_run_out() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let policy =
        json!({"max_retries": 2, "backoff_strategy": "EXPONENTIAL", "initial_delay": "100ms", "multiplier": 4});
    let flaky = mission(json!({"flaky": with(gives(json!(1), &[]), "retry_policy", policy)}));
    for (last, status) in [(Outcome::OutputJson("1".into()), "completed"), (failure("third", false), "failed")] {
        let (started, id) = (SystemTime::now(), tenant.start(&flaky).await);
        for outcome in [failure("first", false), failure("second", false), last] {
            worker.step(|_| outcome).await;
        }
        assert!(started.elapsed().unwrap() >= Duration::from_millis(490));
        assert_eq!(tenant.ended(&id).await.status, status);
    }
}

#[tokio::test]
async fn each_kind_of_time_limit_ends_work_that_is_never_answered() {
    let tenant = Tenant::new().await;
    let _worker = tenant.worker().await;
    for (mission, words) in [
        (mission(json!({"slow": with(fails(&[]), "timeout", json!("200ms"))})), "timed out after 200ms"),
        (mission(json!({"fan": with(parallel(0, [fails(&[])]), "timeout", json!("200ms"))})), "timed out after 200ms"),
        (mission(json!({"slow": agent(json!({"constraints": {"max_duration": "200ms"}}))})), "timed out after 200ms"),
        (mission(json!({"slow": agent(json!({"constraints": {"deadline": "2020-01-01T00:00:00Z"}}))})), "deadline"),
        (with(mission(json!({"slow": fails(&[])})), "constraints", json!({"max_duration": "200ms"})), "max_duration"),
    ] {
        let run = tenant.ended(&tenant.start(&mission).await).await;
        assert!(run.status == "failed" && run.error().contains(words), "{run:?}");
    }
}

#[tokio::test]
async fn constraints_filter_and_cap_findings_and_refuse_what_cannot_be_honoured() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let findings = ["critical", "high", "low"].map(|severity| json!({"title": severity, "severity": severity}));
    let nodes = json!({"scan": gives(json!({"findings": findings}), &[]),
        "two": condition("nodes.scan.findings_count == 2", &["scan"], &[], &[])});
    let under = |constraints| with(mission(nodes.clone()), "constraints", constraints);

    let harmless =
        json!({"severity_threshold": "high", "max_cost": 1, "max_tokens": 1, "blocked_domains": ["a.example"]});
    let id = tenant.start(&under(harmless)).await;
    assert_eq!(output(&finish(&tenant, &mut worker, &id).await, "two"), json!(true));
    let id = tenant.start(&under(json!({"max_findings": 2}))).await;
    assert!(finish(&tenant, &mut worker, &id).await.error().contains("max_findings"));
    for field in ["blocked_tools", "blocked_techniques"] {
        let request = start_request(&under(json!({field: ["scanner"]})));
        refused(tenant.client.runs().start_run(request).await, Code::FailedPrecondition, field);
    }
}

#[tokio::test]
async fn a_command_agent_gets_its_goal_and_context_and_is_refused_what_it_cannot_honour() {
    let run = run(&mission(json!({
        "scan": gives(json!({"area": "web"}), &[]),
        "look": with(agent(json!({"goal": "See {{nodes.scan.area}}.", "context": {"depth": 2}})), "dependencies", json!(["scan"])),
        "fenced": agent(json!({"constraints": {"allowed_tools": ["scanner"]}})),
    })))
    .await;
    assert_eq!(output(&run, "look"), "See web.\n\n## Context\n\n{\"depth\":2}");
    assert!(node(&run, "fenced").error().contains("task.constraints.allowed_tools"), "{run:?}");
}

#[tokio::test]
async fn a_workspace_must_lie_under_a_connector() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let request = |repository: Value| {
        let workspace = json!({"repositories": [with(repository, "name", json!("api"))]});
        start_request(&with(mission(json!({"scan": fails(&[])})), "workspace", workspace))
    };
    let url = "https://git.example/acme/api.git";
    for (repository, field) in [
        (json!({"url": "https://git.example.org/acme/api"}), "[0].url"),
        (json!({"url": "https://git.example/acme/../api"}), "[0].url"),
        (json!({"url": url, "credential_name": "other"}), "[0].credential_name"),
        (json!({"url": url, "shallow": true}), "[0].shallow"),
    ] {
        refused(tenant.client.runs().start_run(request(repository)).await, Code::FailedPrecondition, field);
    }
    tenant.client.runs().start_run(request(json!({"url": url, "branch": "next"}))).await.unwrap();
    let assignment = worker.assignment().await;
    let Some(Work::Tool(call)) = &assignment.work else { panic!("{assignment:?}") };
    let (repository, connector) = (&call.repositories[0], &assignment.connectors[0]);
    assert_eq!([&repository.project, &repository.base_branch, &connector.name], ["acme/api.git", "next", "git"]);
}

#[tokio::test]
async fn another_tenants_conditions_are_evaluated_with_no_worker_at_all() {
    let tenant = Tenant::new().await;
    let mut request = start_request(&mission(json!({"if": condition("vars.go == 'yes'", &[], &[], &[])})));
    (request.variables, request.wait) = ([("go".into(), "yes".into())].into(), true);
    let mut runs = tenant.client_for("user/ada", "admin", "other").await.runs();
    let run = crate::support::in_time("the run", runs.start_run(request)).await.unwrap().into_inner();
    assert_eq!(output(&run, "if"), json!(true));
}
