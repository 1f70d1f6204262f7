//! The rules on random graphs, with results that are late, repeated, failed and lost, and a clock that jumps.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use musterd::{
    engine::{
        BankBinding, Blob, Changes, Command, CommandId, Deliverable, Event, Holder, NodeEvent, Origin, Outcome,
        Protection, Release, Report, RepositoryHead, Run, Span, Status, Step, TurnOutcome, Verdict, WorkState,
    },
    plan,
    types::{BankId, Role, RunId, Score, Tenant, Timestamp, WorkerId},
};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Map, json};
use uuid::Uuid;

use crate::support::spans::{assert_one_tree, traced};

const HOLDER: Holder =
    Holder { worker: WorkerId(Uuid::nil()), member: None, external: false, remote: false, sandbox: None };
const MAX_PASSES: usize = 3;
const MAX_TURNS: u32 = 2;

/// What the world does to the work of one node.
#[derive(Debug, Clone, Copy)]
enum Move {
    Succeed,
    /// A verifier's "no", and for anything else success.
    Reject,
    Fail {
        retryable: bool,
    },
    Lose,
    /// Sends an earlier result again.
    Repeat,
    Wait {
        minutes: u64,
    },
    Stop,
}

fn moves() -> impl Strategy<Value = Move> {
    prop_oneof![
        60 => Just(Move::Succeed),
        30 => Just(Move::Reject),
        10 => any::<bool>().prop_map(|retryable| Move::Fail { retryable }),
        10 => Just(Move::Lose),
        10 => Just(Move::Repeat),
        5 => (0..100u64).prop_map(|minutes| Move::Wait { minutes }),
        1 => Just(Move::Stop),
    ]
}

/// A run, with its events as the store would hold them.
struct World {
    run: Run,
    now: Timestamp,
    stored: Vec<(Timestamp, Vec<CommandId>, String)>,
    results: Vec<(CommandId, Command)>,
    spans: Vec<Span>,
}

impl World {
    /// Each node is a job or not, and names some of the nodes before it.
    fn new(shape: &[(bool, Vec<Index>)]) -> Self {
        let nodes = shape.iter().enumerate().map(|(n, (is_job, inputs))| {
            let mut node = if *is_job {
                let repository = json!({"connector": "git", "project": "api", "deliverable": "PUSH_BRANCH"});
                json!({"type": "JOB", "timeout": "2h", "job_config": {"bank": "bank", "max_passes": MAX_PASSES,
                    "job": {"goal": "Fix it.", "repositories": [repository], "constraints": {"max_turns": MAX_TURNS}},
                    "acceptance": {"verifier_component": "tool/check", "passing_score": 0.5}}})
            } else {
                json!({"type": "TOOL", "tool_config": {"tool_name": "tool"}})
            };
            node["dependencies"] =
                inputs.iter().filter(|_| n > 0).map(|input| format!("n{}", input.index(n))).collect();
            (format!("n{n}"), node)
        });
        let plan = plan::load(&json!({"name": "random", "nodes": Map::from_iter(nodes)}).to_string()).unwrap().plan;
        let (name, stale_limit) = ("bank".parse().unwrap(), Duration::from_secs(90 * 60));
        let bank = BankBinding {
            id: BankId(Uuid::nil()),
            name,
            agent: "agent".parse().unwrap(),
            stale_limit,
            max_budget: None,
            metered: false,
            signs_in: false,
        };
        let origin = Origin::new(Tenant::default(), "user/test".parse().unwrap(), Role::Admin, String::new(), 0);
        let origin = Origin { banks: BTreeMap::from([("bank".to_owned(), bank)]), ..origin };
        let run = Run::new(RunId(Uuid::nil()), Arc::new(traced(origin)), Arc::new(plan));
        let mut world = Self { run, now: Timestamp(1), stored: Vec::new(), results: Vec::new(), spans: Vec::new() };
        let mut changes = Changes::default();
        world.run.start(world.now, &mut changes);
        world.store(changes);
        world
    }

    fn store(&mut self, changes: Changes) {
        self.spans.extend(changes.spans);
        self.stored.push((self.now, changes.commands, serde_json::to_string(&changes.events).unwrap()));
    }

    fn decide(&mut self, id: Option<CommandId>, command: &Command) {
        let (before, mut changes) = (self.run.clone(), Changes::default());
        let decided = self.run.decide(id, command, self.now, &mut changes);
        assert!(decided.is_ok() || changes.events.is_empty(), "a refusal changed the run");
        assert_eq!(changes.events.is_empty(), self.run == before);
        for (index, (old, new)) in before.nodes.iter().zip(&self.run.nodes).enumerate() {
            assert!(old.work == new.work || changes.work.contains(&index), "the store was not told of changed work");
        }
        self.store(changes);
    }

    fn play(&mut self, pick: Index, action: Move) {
        match action {
            Move::Stop => return self.decide(None, &Command::Stop { by: self.run.origin.by.clone() }),
            // With no tick, as when a timer fires late.
            Move::Wait { minutes } => return self.now = self.now + Duration::from_secs(minutes * 60),
            Move::Repeat if !self.results.is_empty() => {
                let (seq, (id, result)) = (self.run.seq, pick.get(&self.results).clone());
                self.decide(Some(id), &result);
                return assert_eq!(self.run.seq, seq, "a repeated result counted twice");
            }
            _ => {}
        }
        let busy: Vec<_> = (0..self.run.nodes.len()).filter(|&index| self.run.nodes[index].work.is_some()).collect();
        if !busy.is_empty() {
            self.advance(*pick.get(&busy), action);
        }
    }

    fn advance(&mut self, index: usize, action: Move) {
        let work = self.run.nodes[index].work.clone().unwrap();
        match work.state {
            WorkState::Delayed { until } => {
                self.now = self.now.max(until);
                self.decide(None, &Command::Tick);
            }
            WorkState::Queued => {
                let (node, queue) = (self.run.plan.nodes[index].id.clone(), self.run.queue(index).unwrap());
                self.decide(None, &Command::Lease { node, queue, holder: HOLDER, within: None });
            }
            WorkState::Leased { lease, .. } => {
                let result = Command::Finish {
                    lease,
                    worker: HOLDER.worker,
                    outcome: self.outcome(index, work.step, lease, action),
                };
                if matches!(action, Move::Lose) {
                    self.decide(None, &Command::Release { lease, worker: HOLDER.worker, cause: Release::Lost });
                } else {
                    self.decide(Some(CommandId::of_result(lease)), &result);
                }
                self.results.push((CommandId::of_result(lease), result));
            }
        }
    }

    fn outcome(&self, index: usize, step: Step, lease: u32, action: Move) -> Outcome {
        let (commit, name) = (|n: u32| format!("{n:040x}").parse().unwrap(), "api".parse().unwrap());
        match (step, action) {
            (_, Move::Fail { retryable }) => Outcome::Failed { message: "it broke".into(), retryable },
            (Step::Call | Step::Guard | Step::Evaluate, _) => Outcome::Output("1".into()),
            (Step::Turn, _) => {
                let head = RepositoryHead {
                    name,
                    base: commit(0),
                    head: commit(lease),
                    bundle: Some(Blob { id: Uuid::nil(), size: 1 }),
                    diff: None,
                };
                Outcome::Turn(TurnOutcome {
                    reply: "".into(),
                    error: None,
                    refusal: None,
                    repositories: vec![head],
                    state: None,
                    pause: None,
                    handoff: None,
                })
            }
            (Step::Prepare | Step::Review | Step::Merge | Step::Land, _) => panic!("a mission has no such work"),
            (Step::Verify, _) => {
                let report = Report {
                    pass: matches!(action, Move::Succeed),
                    score: Score::try_from(1.0).unwrap(),
                    text: "".into(),
                };
                Outcome::Verification { report, protection: Protection::default() }
            }
            (Step::Deliver, _) => {
                let head = self.run.nodes[index].job.as_ref().unwrap().commits(&name).unwrap().head.clone();
                let deliverables =
                    vec![Deliverable { repository: name, commit: head, url: String::new(), merge_request: false }];
                Outcome::Delivery { deliverables, log: "".into() }
            }
        }
    }

    fn replay(&self) -> (Run, Vec<Event>) {
        let (mut run, mut all) = (Run::new(self.run.id, self.run.origin.clone(), self.run.plan.clone()), Vec::new());
        for (at, commands, events) in &self.stored {
            run.remember(commands);
            for event in serde_json::from_str::<Vec<Event>>(events).unwrap() {
                if let Event::Node(id, NodeEvent::Started) = &event {
                    let inputs = &run.plan.nodes[run.plan.index[id]].inputs;
                    assert!(
                        inputs.iter().all(|edge| run.nodes[edge.from].status == Status::Completed),
                        "{id} started early"
                    );
                }
                run.apply(&event, *at).unwrap();
                all.push(event);
            }
        }
        (run, all)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_run_ends_once_within_its_caps_and_delivers_only_what_passed(
        shape in vec((any::<bool>(), vec(any::<Index>(), 0..3)), 1..10),
        script in vec((any::<Index>(), moves()), 0..120),
    ) {
        let mut world = World::new(&shape);
        script.iter().for_each(|(pick, action)| world.play(*pick, *action));
        while let Some(index) = world.run.nodes.iter().position(|node| node.work.is_some()) {
            world.advance(index, Move::Succeed);
        }

        let (run, (replayed, events)) = (&world.run, world.replay());
        prop_assert!(replayed == *run, "the stored events give another run");
        prop_assert_eq!(events.iter().position(|event| matches!(event, Event::Ended { .. })), Some(events.len() - 1));
        prop_assert_eq!(run.next_deadline(), None);
        assert_one_tree(&world.spans);
        let all_completed = run.nodes.iter().all(|node| node.status == Status::Completed);
        prop_assert_eq!(run.status == Status::Completed, all_completed);
        for (node, planned) in run.nodes.iter().zip(&run.plan.nodes) {
            let upstream_failed = planned.inputs.iter().any(|edge| run.nodes[edge.from].status != Status::Completed);
            prop_assert!(node.status == Status::Cancelled || (node.status == Status::Blocked) == upstream_failed);
            let Some(job) = &node.job else { continue };
            let accepted = job.passes.last().filter(|pass| pass.judgement.is_accepted());
            prop_assert!(job.passes.len() <= MAX_PASSES && job.turns <= MAX_TURNS);
            prop_assert_eq!(job.closing.as_ref().unwrap().verdict == Verdict::Accomplished, accepted.is_some());
            prop_assert!(accepted.is_none() || job.closed_at.unwrap().since(job.opened_at) < planned.timeout.unwrap());
            prop_assert_eq!(node.status == Status::Completed, !job.deliverables.is_empty());
            for pushed in &job.deliverables {
                prop_assert_eq!(&pushed.commit, accepted.unwrap().checkpoint.as_ref().unwrap().heads()[&pushed.repository]);
            }
        }
    }
}

#[test]
fn work_that_is_always_lost_or_always_fails_is_given_up() {
    for (step, tries) in [(Step::Turn, 5), (Step::Deliver, 16)] {
        for action in [Move::Lose, Move::Fail { retryable: true }] {
            let mut world = World::new(&[(true, Vec::new())]);
            for _ in 0..100 {
                let Some(work) = &world.run.nodes[0].work else { break };
                let action = if work.step == step { action } else { Move::Succeed };
                world.advance(0, action);
            }
            let error = world.run.nodes[0].error.clone().unwrap_or_default();
            assert!(world.run.status == Status::Failed && error.contains(&format!("{tries} t")), "{step:?}: {error}");
        }
    }
}
