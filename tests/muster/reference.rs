//! The engine against a naive evaluator, on random graphs with random failures, branches and orders of finishing.

use std::sync::Arc;

use musterd::{
    engine::{Changes, Command, Holder, Origin, Outcome, Output, Run, Status, Step, WorkState},
    plan::{self, Evaluation, Input, NodeKind},
    types::{Role, RunId, Tenant, Timestamp, WorkerId},
};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::support::spans::{assert_one_tree, traced};

#[derive(Debug, Clone, Copy)]
enum Kind {
    /// It fails this often before it succeeds.
    Tool {
        failures: u32,
        retries: u32,
    },
    /// `None`: its expression fails.
    Condition(Option<bool>),
    Join,
    /// The nodes that follow it are its sub-nodes.
    Parallel {
        size: usize,
        max: u32,
    },
}

#[derive(Debug, Clone, Copy)]
struct Link {
    from: usize,
    branch: Option<bool>,
    condition: Option<bool>,
}

#[derive(Debug)]
struct Node {
    kind: Kind,
    parent: Option<usize>,
    links: Vec<Link>,
}

#[derive(Debug)]
struct Graph(Vec<Node>);

fn graphs() -> impl Strategy<Value = Graph> {
    let kind = prop_oneof![
        8 => Just(Kind::Tool { failures: 0, retries: 0 }),
        3 => (1..3u32, 0..3u32).prop_map(|(failures, retries)| Kind::Tool { failures, retries }),
        3 => proptest::option::weighted(0.9, any::<bool>()).prop_map(Kind::Condition),
        4 => Just(Kind::Join),
        2 => (1..5usize, 0..3u32).prop_map(|(size, max)| Kind::Parallel { size, max }),
    ];
    let link = (
        any::<Index>(),
        proptest::option::weighted(0.8, any::<bool>()),
        proptest::option::weighted(0.2, any::<bool>()),
    );
    vec((kind, vec(link, 0..4)), 1..16).prop_map(|drawn| {
        let (count, mut nodes, mut inside) = (drawn.len(), Vec::<Node>::new(), None);
        for (n, (mut kind, wanted)) in drawn.into_iter().enumerate() {
            let parent = inside.filter(|(_, last)| n <= *last).map(|(parent, _)| parent);
            let mut links: Vec<Link> = Vec::new();
            for (from, branch, condition) in wanted.into_iter().filter(|_| n > 0) {
                let from = from.index(n);
                if Some(from) != parent && links.iter().all(|link| link.from != from) {
                    let branch = branch.filter(|_| matches!(nodes[from].kind, Kind::Condition(_)));
                    links.push(Link { from, branch, condition });
                }
            }
            match kind {
                Kind::Parallel { size, .. } if parent.is_none() && n + 1 < count => inside = Some((n, n + size)),
                Kind::Join if !links.is_empty() => {}
                Kind::Parallel { .. } | Kind::Join => kind = Kind::Tool { failures: 0, retries: 0 },
                _ => {}
            }
            nodes.push(Node { kind, parent, links });
        }
        Graph(nodes)
    })
}

fn id(n: usize) -> String {
    format!("n{n}")
}

impl Graph {
    fn children(&self, parent: Option<usize>) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |n| self.0[*n].parent == parent)
    }

    fn links(&self) -> impl Iterator<Item = (usize, &Link)> {
        self.0.iter().enumerate().flat_map(|(to, node)| node.links.iter().map(move |link| (to, link)))
    }

    fn mission(&self) -> Value {
        let edges = self.links().map(|(to, link)| {
            let condition =
                link.condition.map(|holds| format!("(nodes.n{}.status == 'completed') == {holds}", link.from));
            json!({"from": id(link.from), "to": id(to), "condition": condition.unwrap_or_default()})
        });
        let nodes: Map<_, _> = self.children(None).map(|n| (id(n), self.definition(n))).collect();
        json!({"name": "random", "nodes": nodes, "edges": Vec::from_iter(edges)})
    }

    fn definition(&self, n: usize) -> Value {
        let branch = |answer| {
            let links = self.links().filter(|(_, link)| link.from == n && link.branch == Some(answer));
            links.map(|(to, _)| id(to)).collect::<Vec<_>>()
        };
        let mut node = match self.0[n].kind {
            Kind::Tool { retries, .. } => json!({"type": "TOOL", "tool_config": {"tool_name": "tool"},
                "retry_policy": {"max_retries": retries, "initial_delay": "1m"}}),
            Kind::Condition(answer) => json!({"type": "CONDITION", "condition_config": {
                "expression": answer.map_or("1 / 0 > 0".into(), |answer| answer.to_string()),
                "true_branch": branch(true), "false_branch": branch(false)}}),
            Kind::Join => {
                let sources: Vec<_> = self.0[n].links.iter().map(|link| id(link.from)).collect();
                json!({"type": "JOIN", "join_config": {"wait_for": sources, "aggregator": "size(sources)"}})
            }
            Kind::Parallel { max, .. } => {
                let sub_nodes: Vec<_> = self.children(Some(n)).map(|child| self.definition(child)).collect();
                json!({"type": "PARALLEL", "parallel_config": {"sub_nodes": sub_nodes, "max_concurrency": max}})
            }
        };
        node["id"] = id(n).into();
        node
    }

    /// Each input's status, or skipped if the way from it is not taken.
    fn inputs(&self, n: usize) -> Vec<Status> {
        let seen = |link: &Link| {
            let answer = if let Kind::Condition(answer) = self.0[link.from].kind { answer } else { None };
            let taken = link.condition != Some(false) && (link.branch.is_none() || link.branch == answer);
            Some(self.status(link.from))
                .filter(|status| taken || *status != Status::Completed)
                .unwrap_or(Status::Skipped)
        };
        self.0[n].links.iter().map(seen).collect()
    }

    /// What the node ends as, if it never runs.
    fn obstacle(&self, n: usize) -> Option<Status> {
        let inputs = self.inputs(n);
        self.0[n].parent.and_then(|parent| self.obstacle(parent)).or(match self.0[n].kind {
            Kind::Join if inputs.contains(&Status::Completed) => None,
            _ if inputs.iter().any(is_bad) => Some(Status::Blocked),
            _ => inputs.contains(&Status::Skipped).then_some(Status::Skipped),
        })
    }

    fn status(&self, n: usize) -> Status {
        self.obstacle(n).unwrap_or_else(|| match self.0[n].kind {
            Kind::Tool { failures, retries } if failures > retries => Status::Failed,
            Kind::Condition(None) => Status::Failed,
            Kind::Parallel { .. } if self.children(Some(n)).any(|child| is_bad(&self.status(child))) => Status::Failed,
            _ => Status::Completed,
        })
    }
}

fn is_bad(status: &Status) -> bool {
    matches!(status, Status::Failed | Status::Blocked)
}

fn evaluate(run: &Run, node: usize, now: Timestamp) -> Outcome {
    let brief = run.brief(node, now).unwrap();
    let inputs = brief.upstream.iter().map(|(from, seen)| {
        let output = match brief.outputs.get(from) {
            Some(Output::Json(json)) => Some(json.start().to_owned()),
            _ => None,
        };
        (*from, Input { status: seen.status.into(), ended_seq: seen.ended_seq, output, findings_count: 0 })
    });
    let (inputs, variables) = (&inputs.collect(), &run.origin.variables);
    let evaluation = Evaluation { plan: &run.plan, node, run: run.id, variables, inputs, previous: None };
    let outcome = match brief.step {
        Step::Guard => evaluation.untaken().map(|untaken| Outcome::Guard { untaken }),
        _ => evaluation.output().map(|json| Outcome::Output(json.as_str().into())),
    };
    outcome.unwrap_or_else(|error| Outcome::Failed { message: error.to_string(), retryable: false })
}

fn check_order(run: &Run) {
    for (node, planned) in run.nodes.iter().zip(&run.plan.nodes).filter(|(node, _)| node.started_at.is_some()) {
        assert!(planned.inputs.iter().all(|edge| run.nodes[edge.from].status.has_ended()), "{} is early", planned.id);
        assert!(planned.parent.is_none_or(|parent| run.nodes[parent].started_at.is_some()), "{} is early", planned.id);
        if let NodeKind::Parallel { sub_nodes, max_concurrency } = &planned.kind {
            let running = sub_nodes.iter().filter(|child| run.nodes[**child].status == Status::Running).count();
            assert!(running as u32 <= max_concurrency.unwrap_or(u32::MAX), "{} runs too many at once", planned.id);
            assert!(running == 0 || !node.status.has_ended(), "{} ended before its sub-nodes", planned.id);
        }
    }
}

/// Runs the graph to its end. `picks` choose whose work moves next.
fn play(graph: &Graph, picks: &[Index]) -> Run {
    let plan = Arc::new(plan::load(&graph.mission().to_string()).unwrap().plan);
    let origin = Origin::new(Tenant::default(), "user/test".parse().unwrap(), Role::Admin, String::new(), 0);
    let (mut run, mut now) = (Run::new(RunId(Uuid::nil()), Arc::new(traced(origin)), plan.clone()), Timestamp(1));
    let holder = Holder { worker: WorkerId(Uuid::nil()), member: None, external: false, remote: false, sandbox: None };
    let mut calls = vec![0; graph.0.len()];
    let mut changes = Changes::default();
    run.start(now, &mut changes);
    for pick in picks.iter().cycle() {
        check_order(&run);
        let state = |index: usize| Some((index, run.nodes[index].work.as_ref()?.state));
        let busy: Vec<_> = (0..run.nodes.len()).filter_map(state).collect();
        let command = match (!busy.is_empty()).then(|| *pick.get(&busy)) {
            Some((index, WorkState::Queued)) => {
                let (node, queue) = (plan.nodes[index].id.clone(), run.queue(index).unwrap());
                Command::Lease { node, queue, holder, within: None }
            }
            Some((index, WorkState::Leased { lease, .. })) => {
                let n: usize = plan.nodes[index].id[1..].parse().unwrap();
                let outcome = match (graph.0[n].kind, run.nodes[index].work.as_ref().unwrap().step) {
                    (Kind::Tool { failures, .. }, Step::Call) if calls[n] < failures => {
                        calls[n] += 1;
                        Outcome::Failed { message: "it broke".into(), retryable: false }
                    }
                    (_, Step::Call) => Outcome::Output("1".into()),
                    _ => evaluate(&run, index, now),
                };
                Command::Finish { lease, worker: holder.worker, outcome }
            }
            _ => {
                let Some(due) = run.next_deadline() else { break };
                now = due;
                Command::Tick
            }
        };
        run.decide(None, &command, now, &mut changes).unwrap();
    }
    assert_one_tree(&changes.spans);
    run
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn final_statuses_equal_the_references_and_no_node_starts_before_its_inputs(
        graph in graphs(),
        picks in vec(any::<Index>(), 1..40),
    ) {
        let run = play(&graph, &picks);
        let node = |n| &run.nodes[run.plan.index[&*id(n)]];
        let expected: Vec<_> = (0..graph.0.len()).map(|n| graph.status(n)).collect();
        prop_assert_eq!(&Vec::from_iter((0..graph.0.len()).map(|n| node(n).status)), &expected);
        prop_assert_eq!(run.status, if expected.contains(&Status::Failed) { Status::Failed } else { Status::Completed });
        for n in (0..graph.0.len()).filter(|n| matches!(graph.0[*n].kind, Kind::Join) && expected[*n] == Status::Completed) {
            let merged = graph.inputs(n).iter().filter(|status| **status == Status::Completed).count();
            prop_assert_eq!(node(n).output.as_ref().unwrap().start(), merged.to_string());
        }
    }
}
