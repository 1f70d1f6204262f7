//! The promises, checked against what was seen from outside: by the database, the workers, the remote and the provider.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use musterd::{
    engine::{Brief, CommandId, Event, Holder, Judgement, NodeEvent, Note, Pause, Release, Run, Status, Step, Tip},
    plan::{NodeIndex, Plan, loops::LoopRole},
    types::{CommitId, Money, NodeId, RunId, WorkId},
};

use super::{
    database::Database,
    definitions::{MAX_COST_USD, MAX_PASSES},
    results::head,
};

pub const MUST_OCCUR: &[&str] = &[
    "a replica was killed",
    "a worker was killed",
    "the clock jumped",
    "the clock went back",
    "a read failed",
    "the database rejected a commit",
    "a commit was lost",
    "a commit's answer was lost",
    "a commit was stored after its sender gave up",
    "two replicas collided",
    "two batches were written at once",
    "a message was delayed",
    "a live worker lost its lease",
    "a link broke, and what it carried was lost",
    "a result was sent twice",
    "a stale result was refused",
    "a call was repeated",
    "a gate was decided from an old page",
    "a model call was refused",
    "a run was stopped",
    "a run was paused",
    "run completed",
    "run failed",
    "run cancelled",
    "node completed",
    "node failed",
    "node cancelled",
    "node blocked",
    "node skipped",
    "job accomplished",
    "job failed",
    "job abandoned",
    "node retried",
    "work returned",
    "work lost",
    "work failed",
    "work postponed",
    "pass accepted",
    "pass rejected",
    "pass refused",
    "pass in error",
    "turn with a question",
    "turn at a quota",
    "turn at a cap",
    "an edge was not taken",
    "a kill switch tripped",
    "a time limit was reached",
    "the passes ran out",
    "the target had moved",
    "gate approve",
    "gate reject",
    "gate return",
    "gate accept",
    "gate review_again",
    "a conflict went back",
    "a branch was pushed",
    "a merge landed",
    "reworked commits landed",
];

#[derive(Default)]
pub struct Witness {
    pub seen: BTreeSet<String>,
    pub commits: usize,
    /// Of all that was stored, in order.
    pub history: blake3::Hasher,
    commands: HashSet<(RunId, CommandId)>,
    leases: BTreeMap<WorkId, Holder>,
    /// The results that may no longer count, since their lease is over.
    stale: HashSet<(RunId, CommandId)>,
    assigned: BTreeSet<WorkId>,
    /// Each commit with a check that it passed.
    checked: HashSet<(CommitId, String)>,
    /// Each commit with a gate that let it through.
    cleared: HashSet<(CommitId, NodeId)>,
    merges: BTreeMap<CommitId, Vec<Tip>>,
    reopened: HashSet<(RunId, NodeId)>,
    /// What the model's provider charges.
    bills: BTreeMap<RunId, Money>,
}

impl Witness {
    pub fn saw(&mut self, outcome: &str) {
        if !self.seen.contains(outcome) {
            self.seen.insert(outcome.to_owned());
        }
    }
}

/// Acknowledged means stored, and one result is accepted for each attempt.
impl Witness {
    pub fn committed(&mut self, run: RunId, body: &[u8], commands: &[CommandId]) {
        self.commits += 1;
        self.history.update(body);
        assert!(!commands.iter().any(|id| self.stale.contains(&(run, *id))), "a result counted after its lease");
        assert!(commands.iter().all(|id| self.commands.insert((run, *id))), "a command counted twice");
    }

    pub fn assigned(&mut self, brief: &Brief) {
        assert_eq!(self.leases.get(&brief.id), Some(&brief.holder), "work was handed out under no stored lease");
        assert!(self.assigned.insert(brief.id), "a lease was handed out twice");
    }

    pub fn acknowledged(&mut self, work: WorkId, accepted: bool) {
        let is_stored = self.commands.contains(&(work.run, CommandId::of_result(work.lease)));
        assert_eq!(accepted, is_stored, "the answer to a result is not what was stored");
        self.seen.extend((!accepted).then(|| "a stale result was refused".to_owned()));
    }

    /// `run` is as it was before the event.
    pub fn event(&mut self, run: &Run, event: &Event) {
        assert!(!run.status.has_ended(), "something happened after the run's end: {event:?}");
        let (id, event) = match event {
            Event::Node(id, event) => (id, event),
            Event::Ended { status, .. } => return self.seen.extend([format!("run {status}")]),
            _ => return,
        };
        let (index, node) = (run.plan.index[id], &run.nodes[run.plan.index[id]]);
        let ended = node.lease().filter(|_| !matches!(event, NodeEvent::Note(_)));
        self.stale.extend(ended.map(|(lease, _)| (run.id, CommandId::of_result(lease))));
        match event {
            NodeEvent::Leased { lease, holder, .. } => {
                assert!(node.lease().is_none() && run.status == Status::Running, "work was leased that did not wait");
                assert!(
                    self.leases.insert(WorkId { run: run.id, lease: *lease }, *holder).is_none(),
                    "a lease was reused"
                );
            }
            NodeEvent::TurnEnded { .. } | NodeEvent::Checked(_) | NodeEvent::Delivered { .. } => {
                assert!(node.lease().is_some(), "a result was accepted for work that nobody held");
            }
            NodeEvent::Started => {
                let mut inputs = run.plan.nodes[index].inputs.iter().map(|edge| run.nodes[edge.from].status);
                assert!(inputs.all(Status::has_ended), "`{id}` started early");
            }
            NodeEvent::Note(Note::Reserved(_)) => {
                assert!(run.spent.cost.usd() < MAX_COST_USD, "a model call was allowed past the cap");
            }
            NodeEvent::Judged { .. } => {
                assert!(node.job.as_ref().unwrap().passes_used() < MAX_PASSES as usize, "a pass was made past the cap");
            }
            NodeEvent::Reopened => self.reopened.extend([(run.id, id.clone())]),
            _ => {}
        }
        self.note_outcome(event);
    }

    fn note_outcome(&mut self, event: &NodeEvent) {
        match event {
            NodeEvent::Ended { status, .. } => self.saw(&format!("node {status}")),
            NodeEvent::JobClosed(closing) => self.saw(&format!("job {}", closing.verdict)),
            NodeEvent::Decided(decision) => self.saw(&format!("gate {}", decision.action)),
            _ => {}
        }
        self.saw(match event {
            NodeEvent::Retrying { .. } => "node retried",
            NodeEvent::Released { cause: Release::Returned, .. } => "work returned",
            NodeEvent::Released { cause: Release::Lost, .. } => "work lost",
            NodeEvent::Released { cause: Release::Failed(_), .. } => "work failed",
            NodeEvent::Released { cause: Release::Postponed(_), .. } => "work postponed",
            NodeEvent::Judged { judgement: Judgement::Accepted(_), .. } => "pass accepted",
            NodeEvent::Judged { judgement: Judgement::Rejected(_), .. } => "pass rejected",
            NodeEvent::Judged { judgement: Judgement::Refused(_), .. } => "pass refused",
            NodeEvent::Judged { judgement: Judgement::Error(_), .. } => "pass in error",
            NodeEvent::TurnEnded { pause: Some(Pause::Question(_)), .. } => "turn with a question",
            NodeEvent::TurnEnded { pause: Some(Pause::Quota { .. }), .. } => "turn at a quota",
            NodeEvent::TurnEnded { pause: Some(Pause::Limit(_)), .. } => "turn at a cap",
            NodeEvent::Guarded { untaken } if !untaken.is_empty() => "an edge was not taken",
            NodeEvent::JobClosed(closing) if closing.reason.starts_with("the passes ran out") => "the passes ran out",
            NodeEvent::JobClosed(closing)
                if ["timed out", "went stale"].iter().any(|why| closing.reason.contains(why)) =>
            {
                "a time limit was reached"
            }
            NodeEvent::Note(Note::SentBack(rework)) if rework.onto.is_some() => "a conflict went back",
            _ => return,
        });
    }
}

/// One commit from check to merge.
impl Witness {
    pub fn passed(&mut self, brief: &Brief) {
        if brief.step == Step::Review {
            let commits = brief.children.iter().map(|child| child.tip().unwrap().commits.head);
            return self.cleared(&brief.plan.nodes[brief.node].id, commits);
        }
        let verifier = brief.job.as_ref().unwrap().verifier(brief.spec().unwrap()).unwrap();
        self.checked.insert((head(brief), verifier.component.to_string()));
    }

    pub fn cleared(&mut self, gate: &NodeId, commits: impl IntoIterator<Item = CommitId>) {
        self.cleared.extend(commits.into_iter().map(|commit| (commit, gate.clone())));
    }

    pub fn merged(&mut self, commit: CommitId, tips: &[Tip]) {
        self.merges.insert(commit, tips.to_vec());
    }

    pub fn pushed(&mut self, brief: &Brief, commit: &CommitId) {
        for verifier in brief.spec().unwrap().verifiers() {
            let check = verifier.component.to_string();
            assert!(self.checked.contains(&(commit.clone(), check)), "a commit went out that had not passed");
        }
        self.saw("a branch was pushed");
    }

    pub fn landed(&mut self, brief: &Brief, commit: &CommitId) {
        let plan = &*brief.plan;
        self.pushed(brief, commit);
        self.saw("a merge landed");
        for tip in self.merges[commit].clone() {
            self.pushed(brief, &tip.commits.head);
            let child = plan.index[&tip.node];
            let gates = plan.nodes.iter().enumerate().filter(|(gate, node)| match node.role() {
                _ if plan.nodes[brief.node].role() != Some(LoopRole::Merge) => false,
                Some(LoopRole::Approval) => node.outputs.contains(&brief.node),
                Some(LoopRole::Review) => {
                    leads(plan, plan.nodes[child].parent.unwrap_or(child), *gate) && leads(plan, *gate, brief.node)
                }
                _ => false,
            });
            for (_, gate) in gates {
                let is_cleared = self.cleared.contains(&(tip.commits.head.clone(), gate.id.clone()));
                assert!(is_cleared, "a commit of `{}` landed that `{}` had not let through", tip.node, gate.id);
            }
            let was_reworked = self.reopened.contains(&(brief.id.run, tip.node));
            self.seen.extend(was_reworked.then(|| "reworked commits landed".to_owned()));
        }
    }
}

/// Caps hold.
impl Witness {
    /// `run` is as it is stored.
    pub fn billed(&mut self, run: &Run, cost: Money) {
        let (bill, mut counted) = (self.bills.entry(run.id).or_default(), run.spent.cost);
        *bill += cost;
        run.nodes.iter().for_each(|node| counted += node.lease_total().cost);
        assert!(counted >= *bill, "the provider billed more than was counted or reserved");
    }

    pub fn all_has_ended(&self, database: &Database) {
        assert!(database.work.is_empty() && database.timers.is_empty(), "an ended run has left rows behind");
        for (run, bill) in &self.bills {
            assert!(database.runs[run].spent.cost >= *bill, "the provider billed more than was counted");
        }
    }
}

fn leads(plan: &Plan, from: NodeIndex, to: NodeIndex) -> bool {
    plan.nodes[from].outputs.iter().any(|&next| next == to || leads(plan, next, to))
}
