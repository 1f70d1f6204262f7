//! The rules on random Loops, with reviews that fail, returns, conflicts and targets that move.

use std::{collections::BTreeSet, sync::Arc};

use musterd::{
    engine::{
        BankBinding, Blob, Changes, Child, Command, Decision, Deliverable, Each, Event, GateAction, GateCommand,
        Holder, JobTask, LandingOutcome, MergeTask, NodeEvent, Origin, Outcome, Protection, Report, RepositoryHead,
        Run, Span, Status, Step, Task, TurnOutcome, WorkState,
    },
    plan::{self, JobSpec, NodeKind, loops::LoopRole},
    types::{BankId, CommitId, Role, RunId, Score, Tenant, Timestamp, WorkerId},
};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use uuid::Uuid;

use super::*;

use crate::support::spans::{assert_one_tree, traced};

const HOLDER: Holder =
    Holder { worker: WorkerId(Uuid::nil()), member: None, external: false, remote: false, sandbox: None };
const NOW: Timestamp = Timestamp(1);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Subticket,
    ForEach,
    IntoParent,
    Review,
    Approval,
    Transform,
    Merge,
}

/// How a piece of work, or a person at a gate, answers.
#[derive(Debug, Clone, Copy)]
enum Move {
    Yes,
    /// A failed check or review, a conflict, a move of the target, or a return of the subticket that this picks.
    No(Index),
    Fail,
}

struct World {
    run: Run,
    /// The run before its first event.
    fresh: Run,
    kinds: Vec<Kind>,
    spec: JobSpec,
    events: Vec<String>,
    spans: Vec<Span>,
    /// The commits that a check has passed.
    checked: BTreeSet<CommitId>,
}

fn commit(number: u32) -> CommitId {
    format!("{number:040x}").parse().unwrap()
}

impl World {
    /// Each node comes with the places of its inputs.
    fn new(shape: &[(Kind, Vec<usize>)]) -> Self {
        let (mut nodes, mut edges) = (Vec::new(), BTreeSet::new());
        for (n, (kind, inputs)) in shape.iter().enumerate() {
            let mut node = match kind {
                Kind::Subticket | Kind::IntoParent => adding(""),
                Kind::ForEach => with(adding(""), "for_each", json!([1, 2])),
                Kind::Review => review(),
                Kind::Approval => approval(),
                Kind::Transform => json!({"type": "transform", "params": {"operation": "passthrough", "items": []}}),
                Kind::Merge => merge("work"),
            };
            node["id"] = format!("n{n}").into();
            nodes.push(node);
            let inputs = inputs.iter().copied();
            edges.extend(inputs.filter(|from| shape[*from].0 != Kind::Merge).map(|from| format!("n{from}>n{n} ")));
        }
        let plan = plan::load(&source(&nodes, &String::from_iter(edges)).to_string()).unwrap().plan;
        let kinds = plan.nodes.iter().map(|node| shape[node.id[1..].parse::<usize>().unwrap()].0).collect();

        let repository =
            json!({"connector": "forge", "project": "api", "base_branch": "work", "deliverable": "PUSH_BRANCH"});
        let job = json!({"type": "JOB", "job_config": {"bank": "coders", "max_passes": 3,
            "job": {"goal": "Work.", "repositories": [repository]}, "acceptance": {"verifier_component": "tool/check", "passing_score": 0.5}}});
        let mission = plan::load(&json!({"name": "spec", "nodes": {"job": job}}).to_string()).unwrap().plan;
        let NodeKind::Job(spec) = &mission.nodes[0].kind else { unreachable!() };

        let origin = Origin::new(Tenant::default(), "user/test".parse().unwrap(), Role::Admin, String::new(), 0);
        let (mut run, mut changes) =
            (Run::new(RunId(Uuid::nil()), Arc::new(traced(origin)), Arc::new(plan)), Changes::default());
        let fresh = run.clone();
        run.start(NOW, &mut changes);
        let events = vec![serde_json::to_string(&changes.events).unwrap()];
        Self {
            run,
            fresh,
            kinds,
            spec: JobSpec { goal: Default::default(), ..JobSpec::clone(spec) },
            events,
            spans: changes.spans,
            checked: BTreeSet::new(),
        }
    }

    fn decide(&mut self, command: Command) {
        let (before, mut changes) = (self.run.clone(), Changes::default());
        self.run.decide(None, &command, NOW, &mut changes).unwrap();
        for (index, (old, new)) in before.nodes.iter().zip(&self.run.nodes).enumerate() {
            assert!(old.work == new.work || changes.work.contains(&index), "the store was not told of changed work");
        }
        let landing = self.run.nodes.iter().filter(|node| node.landing.is_some() && node.work.is_some());
        assert!(landing.count() <= 1, "two merges into one branch are at work");
        self.events.push(serde_json::to_string(&changes.events).unwrap());
        self.spans.extend(changes.spans);
    }

    /// False once nothing is left to answer.
    fn play(&mut self, pick: Option<Index>, action: Move) -> bool {
        let is_open =
            |index: &usize| self.run.nodes[*index].work.is_some() || self.run.nodes[*index].status == Status::Waiting;
        let open = Vec::from_iter((0..self.run.nodes.len()).filter(is_open));
        let Some(&first) = open.first() else { return false };
        self.answer(pick.map_or(first, |pick| *pick.get(&open)), action);
        true
    }

    fn answer(&mut self, index: usize, action: Move) {
        let node = self.run.plan.nodes[index].id.clone();
        let command = match self.run.nodes[index].work.as_ref().map(|work| (work.step, work.state)) {
            None => Command::Gate(Box::new(self.decision(index, action))),
            Some((step, WorkState::Leased { lease, .. })) => {
                Command::Finish { lease, worker: HOLDER.worker, outcome: self.outcome(index, step, lease, action) }
            }
            Some(_) => Command::Lease { node, queue: self.run.queue(index).unwrap(), holder: HOLDER, within: None },
        };
        self.decide(command);
    }

    fn decision(&self, index: usize, action: Move) -> GateCommand {
        let gate = self.run.nodes[index].gate.as_ref().unwrap();
        let (action, only) = match action {
            Move::Fail => (GateAction::Reject, None),
            _ if self.kinds[index] == Kind::Approval => (GateAction::Approve, None),
            Move::Yes => (GateAction::Accept, None),
            Move::No(_) if gate.tips.is_empty() => (GateAction::ReviewAgain, None),
            Move::No(pick) => (GateAction::Return, gate.tips.get(pick.index(2 * gate.tips.len()))),
        };
        GateCommand {
            node: self.run.plan.nodes[index].id.clone(),
            decision: Decision { action, by: self.run.origin.by.clone(), text: "".into() },
            parked_at: gate.parked_at,
            commits: gate.commits(),
            only: only.into_iter().map(|tip| tip.node.clone()).collect(),
        }
    }

    fn outcome(&mut self, index: usize, step: Step, lease: u32, action: Move) -> Outcome {
        let (brief, name) = (self.run.brief(index, NOW).unwrap(), self.spec.repositories[0].name.clone());
        let bundle = Some(Blob { id: Uuid::nil(), size: 1 });
        let new = RepositoryHead { name: name.clone(), base: commit(0), head: commit(lease), bundle, diff: None };
        let head = || brief.job.as_ref().unwrap().commits(&name).unwrap().head.clone();
        match (step, action) {
            (_, Move::Fail) => Outcome::Failed { message: "it broke".into(), retryable: false },
            (Step::Prepare, _) => self.task(self.kinds[brief.written()], brief.item.is_some(), &brief.children),
            (Step::Evaluate | Step::Guard | Step::Call, _) => Outcome::Output("[]".into()),
            (Step::Turn, _) => Outcome::Turn(TurnOutcome {
                reply: "".into(),
                error: None,
                refusal: None,
                repositories: vec![new],
                state: None,
                pause: None,
                handoff: None,
            }),
            (Step::Verify | Step::Review, _) => {
                let report =
                    Report { pass: matches!(action, Move::Yes), score: Score::try_from(1.0).unwrap(), text: "".into() };
                self.checked.extend((step == Step::Verify && report.pass).then(head));
                Outcome::Verification { report, protection: Protection::default() }
            }
            (Step::Deliver, _) => {
                let pushed =
                    Deliverable { repository: name.clone(), commit: head(), url: String::new(), merge_request: false };
                Outcome::Delivery { deliverables: vec![pushed], log: "".into() }
            }
            (Step::Merge, Move::Yes) => Outcome::Landing(LandingOutcome::Merged(new)),
            (Step::Merge, Move::No(pick)) => {
                let branch = pick.get(&brief.landing.as_ref().unwrap().tips).branch.clone();
                Outcome::Landing(LandingOutcome::Conflict { branch, paths: Vec::new(), onto: new })
            }
            (Step::Land, Move::No(_)) => Outcome::Landing(LandingOutcome::Moved),
            (Step::Land, Move::Yes) => {
                let mut all =
                    brief.landing.as_ref().unwrap().tips.iter().map(|tip| tip.commits.head.clone()).chain([head()]);
                assert!(all.all(|commit| self.checked.contains(&commit)), "an unchecked commit lands");
                Outcome::Landing(LandingOutcome::Landed { commit: head(), url: String::new(), tree_differs: false })
            }
        }
    }

    fn task(&self, kind: Kind, is_item: bool, before: &[Child]) -> Outcome {
        let merge = MergeTask { spec: self.spec.clone(), protection: None, via_merge_request: false };
        let bank = json!({"id": BankId(Uuid::nil()), "name": "coders", "agent": "coder", "stale_limit": {"secs": 60, "nanos": 0}});
        let mut before = before.iter().filter_map(Child::tip);
        Outcome::Prepared(Arc::new(match kind {
            Kind::Transform => return Outcome::Output("[]".into()),
            Kind::ForEach if !is_item => Task::Each(Each {
                items: vec!["1".into(), "2".into()],
                excerpt: "{}".into(),
                dropped: 0,
                concurrency: None,
            }),
            Kind::Review => Task::Review { params: "".into(), max_rounds: 3 },
            Kind::Approval => Task::Approval { message: "".into(), approvers: Vec::new(), timeout: None },
            Kind::Merge => Task::Merge(Box::new(merge)),
            Kind::Subticket | Kind::ForEach | Kind::IntoParent => Task::Job(Box::new(JobTask {
                title: String::new(),
                assignment: String::new(),
                goal: "".into(),
                spec: self.spec.clone(),
                bank: serde_json::from_value::<BankBinding>(bank).unwrap(),
                protection: None,
                start: before.next(),
                others: before.collect(),
                merge: (kind == Kind::IntoParent).then_some(merge),
                output_schema: None,
            })),
        }))
    }

    /// Also holds each sink, as it begins, to what the gates before it saw.
    fn replay(&self) -> Run {
        let mut run = self.fresh.clone();
        for event in self.events.iter().flat_map(|events| serde_json::from_str::<Vec<Event>>(events).unwrap()) {
            if let Event::Node(id, NodeEvent::LandingBegan { tips, .. }) = &event
                && run.plan.nodes[run.plan.index[id]].role() == Some(LoopRole::Merge)
            {
                let inputs = |node: usize| run.plan.nodes[node].inputs.iter().map(|edge| edge.from);
                let (direct, mut unread) =
                    (Vec::from_iter(inputs(run.plan.index[id])), Vec::from_iter(inputs(run.plan.index[id])));
                while let Some(node) = unread.pop() {
                    unread.extend(inputs(node));
                    assert_eq!(run.nodes[node].status, Status::Completed, "{id} begins before what leads to it");
                    let Some(gate) = &run.nodes[node].gate else { continue };
                    let binds = direct.contains(&node) && self.kinds[node] == Kind::Approval;
                    for tip in tips {
                        let seen = gate.tips.iter().find(|seen| seen.node == tip.node);
                        assert!(
                            seen.map_or(!binds, |seen| seen.commits == tip.commits),
                            "{id} merges what a gate did not see"
                        );
                    }
                }
            }
            run.apply(&event, NOW).unwrap();
        }
        run
    }
}

#[test]
fn an_item_that_is_prepared_after_its_predecessor_was_sent_back_still_starts_from_the_checked_commit() {
    let mut world = World::new(&[(Kind::Subticket, vec![]), (Kind::Review, vec![0]), (Kind::ForEach, vec![0])]);
    let [first, review, each] = ["n0", "n1", "n2"].map(|id| world.run.plan.index[id]);
    let work_off = |world: &mut World, index: usize| {
        while let Some(step) = world.run.nodes[index].work.as_ref().map(|work| work.step) {
            world.answer(index, if step == Step::Review { Move::Fail } else { Move::Yes });
        }
    };
    [first, review, each].into_iter().for_each(|index| work_off(&mut world, index));
    let checked = world.run.child(first).unwrap().tip().unwrap();
    let mut returning = world.decision(review, Move::Yes);
    returning.decision.action = GateAction::Return;
    world.decide(Command::Gate(Box::new(returning)));

    let item = world.run.nodes[each].items[0];
    work_off(&mut world, item);
    assert_eq!(world.run.nodes[item].job_task().unwrap().start, Some(checked));
}

fn kinds() -> impl Strategy<Value = Kind> {
    use Kind::*;
    prop::sample::select(vec![
        Subticket, Subticket, Subticket, ForEach, IntoParent, Review, Review, Approval, Transform, Merge, Merge,
    ])
}

fn moves() -> impl Strategy<Value = Move> {
    prop_oneof![120 => Just(Move::Yes), 80 => any::<Index>().prop_map(Move::No), 1 => Just(Move::Fail)]
}

proptest! {
    #![proptest_config(ProptestConfig {   rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_loop_ends_and_lands_only_commits_that_were_checked_and_that_its_gates_saw(
        shape in vec((kinds(), vec(any::<Index>(), 1..3)), 2..9),
        script in vec((any::<Index>(), moves()), 50..250),
    ) {
        let places = |n: usize, inputs: &[Index]| Vec::from_iter(inputs.iter().filter(|_| n > 0).map(|input| input.index(n)));
        let shape = Vec::from_iter(shape.iter().enumerate().map(|(n, (kind, inputs))| (*kind, places(n, inputs))));
        let mut world = World::new(&shape);
        for (pick, action) in script {
            world.play(Some(pick), action);
        }
        let settled = (0..2_000).any(|_| !world.play(None, Move::Yes));
        let statuses = Vec::from_iter(world.run.nodes.iter().map(|node| node.status));
        prop_assert!(settled && world.run.status.has_ended(), "it never ends: {:?}", statuses);
        prop_assert!(world.replay() == world.run, "the stored events give another run");
        assert_one_tree(&world.spans);
    }
}
