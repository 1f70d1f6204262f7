//! Those who start, steer and approve runs. They repeat a call that got no answer, and act on what they saw earlier.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use musterd::{
    engine::{
        BankBinding, Command, CommandId, Decision, Gate, GateAction, GateCommand, JobCommand, Origin, Run, Status,
        Task, Verdict,
    },
    plan::NodeIndex,
    store::{
        Result,
        commit::{Action, Request},
    },
    types::{BankId, Role, RunId, Score, Tenant},
};
use tokio::sync::oneshot::{Receiver, error::TryRecvError};
use uuid::Uuid;

use super::{World, cluster::Cluster, definitions};

pub const BANK: BankId = BankId(Uuid::nil());

pub struct People {
    origin: Arc<Origin>,
    /// Each run that has not been acknowledged, with its call if one is open.
    unstarted: BTreeMap<RunId, Option<Receiver<Result<Arc<Run>>>>>,
    /// Each gate as someone first saw it, on a page that they have left open.
    pages: BTreeMap<(RunId, NodeIndex), Arc<Gate>>,
}

impl People {
    pub fn new(world: &mut World, runs: usize) -> Self {
        let (name, agent) = ("bank".parse().unwrap(), "agent".parse().unwrap());
        let stale_limit = Duration::from_mins(45);
        let bank = BankBinding { id: BANK, name, agent, stale_limit, max_budget: None, metered: true, signs_in: false };
        let origin = Origin::new(Tenant::default(), "user/ada".parse().unwrap(), Role::Admin, String::new(), 0);
        let unstarted = (0..runs).map(|_| {
            let (id, plan) = (RunId(Uuid::from_u128(world.rng.u128(..))), definitions::random_plan(world));
            world.database.plans.insert(id, Arc::new(plan));
            (id, None)
        });
        Self {
            origin: Arc::new(Origin { banks: [("bank".to_owned(), bank)].into(), ..origin }),
            unstarted: unstarted.collect(),
            pages: BTreeMap::new(),
        }
    }

    pub fn are_done(&self, world: &World) -> bool {
        self.unstarted.is_empty() && world.database.runs.values().all(|run| run.status.has_ended())
    }

    pub fn step(&mut self, world: &mut World, cluster: &mut Cluster) {
        self.start_runs(world, cluster);
        let open: Vec<_> =
            world.database.runs.values().filter(|run| !run.status.has_ended()).map(|run| run.id).collect();
        let Some(id) = world.rng.choice(open) else { return };
        let Some(command) = self.command(world, &world.database.runs[&id].clone()) else { return };
        let key = Some(CommandId::of_request(world.rng.u64(..)));
        for _ in 0..=u8::from(world.fault("a call was repeated", 200)) {
            let (replica, action) = (world.rng.usize(..2), Action::Decide(command.clone()));
            cluster.send(world, replica, Request::new(id, Some(Tenant::default()), key, action));
        }
    }

    fn start_runs(&mut self, world: &mut World, cluster: &mut Cluster) {
        self.unstarted.retain(|id, call| match call.as_mut().map(Receiver::try_recv) {
            Some(Ok(Ok(_))) => {
                assert!(world.database.runs.contains_key(id), "a start was acknowledged and not stored");
                false
            }
            Some(Err(TryRecvError::Empty)) if !world.fault("a caller gave up waiting", 100) => true,
            _ => {
                let start = Action::Start(self.origin.clone(), world.database.plans[id].clone());
                let (request, answer) = Request::new(*id, Some(Tenant::default()), None, start).with_reply();
                let replica = world.rng.usize(..2);
                cluster.send(world, replica, request);
                *call = Some(answer);
                true
            }
        });
    }

    fn command(&mut self, world: &mut World, run: &Run) -> Option<Command> {
        let by = self.origin.by.clone();
        if run.status == Status::Paused {
            return Some(Command::Resume { by });
        } else if world.fault("a run was stopped", 2) {
            return Some(Command::Stop { by });
        } else if world.fault("a run was paused", 10) {
            return Some(Command::Pause { by });
        }
        if let Some(job) = run.nodes.iter().filter_map(|node| node.open_job()).find(|job| job.question().is_some()) {
            let close = JobCommand::Close { verdict: Verdict::Failed, score: Score::default(), by, commits: None };
            return Some(Command::Job(job.id, close));
        }
        let index = world
            .rng
            .choice(Vec::from_iter((0..run.nodes.len()).filter(|&n| run.nodes[n].status == Status::Waiting)))?;
        let (node, gate) = (run.plan.nodes[index].id.clone(), run.nodes[index].gate.as_ref()?);
        let page = &*self.pages.entry((run.id, index)).or_insert_with(|| gate.clone());
        let is_stale = page.commits() != gate.commits() && world.chance(50);
        let gate = if is_stale { page } else { gate };
        if is_stale {
            world.witness.saw("a gate was decided from an old page");
        }
        let action = match (run.nodes[index].task.as_deref(), world.rng.u32(..20)) {
            (_, 0) => GateAction::Reject,
            (Some(Task::Approval { .. }), _) => GateAction::Approve,
            _ if is_stale => GateAction::Accept,
            (_, 1..12) => GateAction::Return,
            (_, 12..16) => GateAction::ReviewAgain,
            _ => GateAction::Accept,
        };
        if matches!(action, GateAction::Approve | GateAction::Accept) {
            world.witness.cleared(&node, gate.commits());
        }
        let only =
            gate.tips.iter().filter(|_| action == GateAction::Return && world.chance(40)).map(|tip| tip.node.clone());
        let (only, decision) = (only.collect(), Decision { action, by, text: "".into() });
        Some(Command::Gate(Box::new(GateCommand {
            node,
            decision,
            parked_at: gate.parked_at,
            commits: gate.commits(),
            only,
        })))
    }
}
