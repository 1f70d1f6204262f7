//! What each kind of work comes to. Every turn and merge makes a commit that has never been seen before.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use musterd::{
    engine::{
        Blob, Brief, Child, Deliverable, Each, JobTask, LandingOutcome, MergeTask, Outcome, Pause, Protection, Report,
        RepositoryHead, Step, Task, TurnOutcome,
    },
    plan::{
        self, JobSpec, NodeKind, Verifier,
        loops::params::{Gate, Params},
    },
    types::{CommitId, Score},
};
use serde_json::json;
use uuid::Uuid;

use super::{
    World,
    definitions::{CHECKS, job_node},
};

/// Of subtickets and merges.
static SPEC: LazyLock<JobSpec> = LazyLock::new(|| {
    let plan = plan::load(&json!({"name": "spec", "nodes": {"job": job_node()}}).to_string()).unwrap().plan;
    let NodeKind::Job(spec) = &plan.nodes[0].kind else { unreachable!() };
    let mut spec = JobSpec { goal: Default::default(), ..JobSpec::clone(spec) };
    let verifiers = CHECKS.map(|check| Verifier { component: check.parse().unwrap(), method: None });
    spec.acceptance.as_mut().unwrap().verifiers = verifiers.into();
    spec
});

pub fn perform(world: &mut World, brief: &Brief) -> Outcome {
    if world.fault("work failed", 30) {
        return Outcome::Failed { message: "it broke".into(), retryable: world.chance(70) };
    }
    if world.fault("a service asked for a wait", 10) {
        return Outcome::Postponed { wait: Duration::from_secs(5), reason: "a rate limit".to_owned() };
    }
    match brief.step {
        Step::Guard => {
            let guarded = brief.plan.nodes[brief.node].inputs.iter().filter(|edge| edge.condition.is_some());
            let untaken = guarded.filter(|_| world.chance(50)).map(|edge| brief.plan.nodes[edge.from].id.clone());
            Outcome::Guard { untaken: untaken.collect() }
        }
        Step::Call if brief.plan.looped.is_some() => {
            let error = world.chance(3).then(|| "it exited with 1".to_owned());
            Outcome::Ran { output: Some("1".into()), summary: String::new(), error }
        }
        Step::Call if world.chance(15) => Outcome::Failed { message: "it exited with 1".into(), retryable: false },
        Step::Evaluate | Step::Call => Outcome::Output(if world.chance(50) { "true" } else { "false" }.into()),
        Step::Prepare => prepare(world, brief),
        Step::Turn => {
            let quota = Pause::Quota { wait: Duration::from_secs(5), reason: "a quota".into() };
            let pause = [Pause::Question("Which?".into()), quota].into_iter().find(|_| world.chance(3));
            turn(world, pause)
        }
        Step::Verify | Step::Review => {
            let pass = world.chance(if brief.step == Step::Verify { 88 } else { 50 });
            if pass {
                world.witness.passed(brief);
            }
            let report = Report { pass, score: Score::try_from(1.0).unwrap(), text: "".into() };
            Outcome::Verification { report, protection: Protection::default() }
        }
        Step::Deliver => {
            let pushed = brief.job.as_ref().unwrap().to_deliver(brief.spec().unwrap()).map(|(repository, commit)| {
                world.witness.pushed(brief, commit);
                Deliverable {
                    repository: repository.name.clone(),
                    commit: commit.clone(),
                    url: String::new(),
                    merge_request: false,
                }
            });
            Outcome::Delivery { deliverables: pushed.collect(), log: "".into() }
        }
        Step::Merge => {
            let (tips, merged) = (&brief.landing.as_ref().unwrap().tips, new_commit(world));
            Outcome::Landing(if world.chance(20) {
                let branch = world.rng.choice(tips).unwrap().branch.clone();
                LandingOutcome::Conflict { branch, paths: vec!["file".into()], onto: merged }
            } else {
                world.witness.merged(merged.head.clone(), tips);
                LandingOutcome::Merged(merged)
            })
        }
        Step::Land if world.chance(15) => {
            world.witness.saw("the target had moved");
            Outcome::Landing(LandingOutcome::Moved)
        }
        Step::Land => {
            let commit = head(brief);
            world.witness.landed(brief, &commit);
            Outcome::Landing(LandingOutcome::Landed { commit, url: String::new(), tree_differs: false })
        }
    }
}

pub fn out_of_budget(world: &mut World, brief: &Brief) -> Outcome {
    world.witness.saw("a model call was refused");
    match brief.step {
        Step::Turn => turn(world, Some(Pause::Limit("the budget ran out".into()))),
        _ => Outcome::Failed { message: "the budget ran out".into(), retryable: false },
    }
}

/// The commit that a check or a landing is sent.
pub fn head(brief: &Brief) -> CommitId {
    let checkpoint = brief.job.as_ref().unwrap().checkpoint.as_ref().unwrap();
    checkpoint.repositories.values().next().unwrap().head.clone()
}

fn new_commit(world: &mut World) -> RepositoryHead {
    let [base, head] = [0, world.rng.u128(1..)].map(|number| format!("{number:040x}").parse().unwrap());
    RepositoryHead {
        name: "api".parse().unwrap(),
        base,
        head,
        bundle: Some(Blob { id: Uuid::nil(), size: 1 }),
        diff: None,
    }
}

fn turn(world: &mut World, pause: Option<Pause>) -> Outcome {
    let refusal = world.chance(3).then(|| "it changed a protected file".to_owned());
    let repositories = vec![new_commit(world)];
    Outcome::Turn(TurnOutcome {
        reply: "".into(),
        error: None,
        refusal,
        repositories,
        state: None,
        pause,
        handoff: None,
    })
}

fn prepare(world: &mut World, brief: &Brief) -> Outcome {
    let NodeKind::Loop(node) = &brief.plan.nodes[brief.written()].kind else { unreachable!() };
    let merge = || MergeTask { spec: SPEC.clone(), protection: None, via_merge_request: false };
    Outcome::Prepared(Arc::new(match &*node.literal {
        _ if node.has_for_each && brief.item.is_none() => Task::Each(Each {
            items: vec!["1".into(); world.rng.usize(..4)],
            dropped: 0,
            concurrency: Some(2),
            excerpt: "".into(),
        }),
        Params::Subticket(params) => {
            let mut tips = brief.children.iter().filter_map(Child::tip);
            Task::Job(Box::new(JobTask {
                title: "Work".into(),
                assignment: String::new(),
                goal: "".into(),
                spec: SPEC.clone(),
                bank: brief.origin.banks["bank"].clone(),
                protection: None,
                start: tips.next(),
                others: tips.collect(),
                merge: params.merge_into_parent.then(merge),
                output_schema: None,
            }))
        }
        Params::Gate(Gate::HumanApproval { .. }) => {
            Task::Approval { message: "".into(), approvers: Vec::new(), timeout: Some(Duration::from_hours(1)) }
        }
        Params::Gate(Gate::AdversarialReview { .. }) => Task::Review { params: "".into(), max_rounds: 3 },
        Params::Gate(Gate::KillSwitch { .. }) if world.chance(30) => {
            world.witness.saw("a kill switch tripped");
            return Outcome::Abort;
        }
        Params::Gate(Gate::KillSwitch { .. }) => return Outcome::Output("1".into()),
        Params::Sink(_) => Task::Merge(Box::new(merge())),
        _ => Task::Call("".into()),
    }))
}
