//! Deciding one batch. Nothing here is visible to anyone until the batch is committed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{Action, Backend, CommitLoop, Request, Waiting, dispatch::Claim};
use crate::{
    engine::{Command, Refusal, Run},
    plan::NodeIndex,
    store::{
        Error, Result,
        rows::{Rows, Uncommitted},
    },
    types::{RunId, Timestamp, WorkId, WorkerId},
};

/// How often in one round slots may come back unused, before the lists that they were claimed from are read anew.
const STALE_CLAIMS: u32 = 8;

pub struct Round {
    pub now: Timestamp,
    /// It has a part of a batch that was rejected, and leases nothing.
    pub is_bisected: bool,
    /// The leases that it takes back first.
    pub unheard: BTreeSet<(WorkId, WorkerId)>,
    runs: BTreeMap<RunId, Uncommitted>,
    /// Runs that were read in this round, each with the reason why it is not in the cache, if it is not.
    read: HashMap<RunId, Option<Error>>,
    /// Slots that are taken for leases not yet decided.
    pub claims: Vec<Claim>,
    pub leases: Vec<Lease>,
}

pub struct Lease {
    pub work: WorkId,
    pub node: NodeIndex,
    pub claim: Claim,
}

impl Round {
    pub fn new(now: Timestamp, is_bisected: bool, unheard: BTreeSet<(WorkId, WorkerId)>) -> Self {
        let (runs, read, claims, leases) = Default::default();
        Self { now, is_bisected, unheard, runs, read, claims, leases }
    }

    /// Whether it has decided or answered from this run.
    pub fn has(&self, id: RunId) -> bool {
        self.runs.contains_key(&id)
    }

    /// In the order of their ids.
    pub fn changed(&self) -> impl Iterator<Item = (RunId, &Uncommitted)> {
        self.runs.iter().filter(|(_, uncommitted)| !uncommitted.is_empty()).map(|(id, uncommitted)| (*id, uncommitted))
    }

    pub fn seen(&self) -> impl Iterator<Item = RunId> {
        self.runs.keys().copied()
    }

    /// Whether the cached run can be believed: it was just read, or the fence is about to test it.
    fn trusts(&self, id: RunId) -> bool {
        self.read.contains_key(&id) || self.runs.get(&id).is_some_and(|uncommitted| !uncommitted.is_empty())
    }
}

impl<B: Backend> CommitLoop<B> {
    /// One answer for each request.
    pub(super) async fn decide(&mut self, round: &mut Round, requests: &[Request]) -> Result<Vec<Result<()>>> {
        // A new run's id is almost always free, and the fence catches the rest.
        let must_exist = requests
            .iter()
            .filter(|request| request.first_tried.is_some() || matches!(request.action, Action::Decide(_)));
        let missing = must_exist.map(|request| request.run).filter(|id| self.runs.peek(id).is_none()).collect();
        self.read(round, missing).await?;
        let mut answers: Vec<_> = requests.iter().map(|request| self.decide_one(round, request)).collect();

        let doubtful: Vec<_> = (0..requests.len()).filter(|&at| !round.trusts(requests[at].run)).collect();
        self.read(round, doubtful.iter().map(|&at| requests[at].run).collect()).await?;
        for at in doubtful {
            answers[at] = self.decide_one(round, &requests[at]);
        }
        Ok(answers)
    }

    async fn read(&mut self, round: &mut Round, mut ids: Vec<RunId>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        ids.sort_unstable();
        ids.dedup();
        let mut loaded = self.backend.read(&ids).await?;
        for id in ids {
            round.runs.remove(&id);
            self.runs.remove(&id);
            let run = loaded.remove(&id).unwrap_or(Err(Refusal::NoSuchRun.into()));
            round.read.insert(id, run.map(|run| self.keep(run)).err());
        }
        Ok(())
    }

    fn keep(&mut self, run: Run) {
        let texts = run.origin.variables.values().map(String::len).chain(run.origin.input.as_deref().map(str::len));
        self.runs.insert(run.id, run.nodes.len(), texts.sum(), Arc::new(run));
    }

    fn decide_one(&mut self, round: &mut Round, request: &Request) -> Result<()> {
        let id = request.run;
        if let Action::Decide(Command::Finish { lease, worker, .. } | Command::Release { lease, worker, .. }) =
            request.action
        {
            // The slot is free whatever becomes of the command, so the next work can take it in this same commit.
            self.dispatcher.forget(WorkId { run: id, lease }, worker);
        }
        let Some(run) = self.runs.get_mut(&id) else {
            return match (round.read.get(&id).cloned().flatten(), &request.action) {
                (None | Some(Error::Refused(_)), Action::Start(origin, plan)) => {
                    let mut run = Run::new(id, origin.clone(), plan.clone());
                    let uncommitted = round.runs.entry(id).insert_entry(Uncommitted::of(&run)).into_mut();
                    run.start(round.now, &mut uncommitted.changes);
                    uncommitted.attachments.extend(&request.attachments);
                    self.keep(run);
                    Ok(())
                }
                (why, _) => Err(why.unwrap_or(Refusal::NoSuchRun.into())),
            };
        };
        let uncommitted = round.runs.entry(id).or_insert_with(|| Uncommitted::of(run));
        match &request.action {
            Action::Start(origin, plan) => {
                if origin.repeats(&run.origin) && run.plan.name == plan.name {
                    Ok(())
                } else {
                    Err(Refusal::IdTaken.into())
                }
            }
            Action::Decide(_) if request.tenant.as_ref().is_some_and(|tenant| *tenant != run.origin.tenant) => {
                Err(Refusal::NoSuchRun.into())
            }
            Action::Decide(command) => {
                let seq = run.seq;
                Arc::make_mut(run).decide(request.id, command, round.now, &mut uncommitted.changes)?;
                if run.seq > seq {
                    uncommitted.attachments.extend(&request.attachments);
                }
                Ok(())
            }
        }
    }

    /// Tells the dispatcher of the work that this round has left in a queue.
    pub(super) fn list_queued_work(&mut self, round: &Round) {
        for (id, uncommitted) in round.changed() {
            let Some(run) = self.runs.peek(&id) else { continue };
            for &index in &uncommitted.changes.work {
                if let Some(lane) = run.waiting_in(index) {
                    let (since, node) = (run.seniority(index), run.plan.nodes[index].id.clone());
                    let last_member = run.nodes[index].job.as_ref().and_then(|job| job.member);
                    self.dispatcher.wait(&lane, Waiting { since, run: id, node, last_member });
                }
            }
        }
    }

    /// Fills the free slots with the oldest waiting work, whether it is from this round or not.
    pub(super) async fn lease_waiting_work(&mut self, round: &mut Round) -> Result<()> {
        for tries in 1.. {
            let is_held_up = |run| self.writing.iter().any(|write| write.round.has(run));
            round.claims = std::iter::from_fn(|| self.dispatcher.claim(is_held_up)).collect();
            let requests: Vec<_> = round.claims.iter().map(Claim::request).collect();
            let answers = self.decide(round, &requests).await?;
            let mut slots_came_back = false;
            for (mut claim, answer) in std::mem::take(&mut round.claims).into_iter().zip(answers) {
                let run = answer.ok().and_then(|()| self.runs.peek(&claim.waiting.run));
                let leased = run.and_then(|run| {
                    let node = *run.plan.index.get(&claim.waiting.node)?;
                    Some((WorkId { run: run.id, lease: run.nodes[node].lease()?.0 }, node))
                });
                if let Some((work, node)) = leased {
                    self.dispatcher.hold(work, claim.holder);
                    round.leases.push(Lease { work, node, claim });
                } else {
                    self.dispatcher.undo(&mut claim);
                    if tries >= STALE_CLAIMS {
                        self.dispatcher.distrust(&claim.lane);
                    }
                    slots_came_back = true;
                }
            }
            if !slots_came_back {
                break;
            }
            self.list_queued_work(round);
        }
        Ok(())
    }

    pub(super) fn rows(&self, round: &Round) -> Rows {
        let mut rows = Rows::default();
        for (id, uncommitted) in round.changed() {
            rows.add(self.runs.peek(&id).expect("nothing is evicted during a round"), uncommitted, round.now);
        }
        rows.merged()
    }
}
