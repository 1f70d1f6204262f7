//! A subticket: a job of a Loop, whose commits other nodes build on, review and merge.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Closing, Commits, Job, JobTask, NodeEvent, Note, Refusal, Run, Status, Step, Task, Verdict, transition::Transition,
};
use crate::{
    plan::{
        NodeIndex, NodeKind,
        loops::{
            LoopRole,
            params::{Base, Params, Subticket},
        },
    },
    types::{CommitId, JobId, NodeId, Principal},
};

/// A subticket's commits at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tip {
    pub node: NodeId,
    pub title: String,
    pub branch: String,
    pub commits: Commits,
    /// Where its own work starts.
    pub start: CommitId,
    /// As in its job.
    pub inherited: Vec<CommitId>,
}

/// A subticket whose job has opened. Its ticket has the job's id.
#[derive(Debug, Clone, PartialEq)]
pub struct Child {
    pub node: NodeId,
    pub status: ChildStatus,
    pub job: Arc<Job>,
    task: Arc<Task>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum ChildStatus {
    InProgress,
    InReview,
    Done,
    Failed,
    Cancelled,
}

impl Child {
    pub fn task(&self) -> &JobTask {
        let Task::Job(task) = &*self.task else { unreachable!("a child is made from a job's task") };
        task
    }

    pub fn tip(&self) -> Option<Tip> {
        let (task, commits) = (self.task(), self.job.checkpoint.as_ref()?.repositories.values().next()?.clone());
        let start = task.start.as_ref().map_or(&commits.base, |start| &start.commits.head).clone();
        let (branch, inherited) = (self.job.id.branch(), self.job.inherited.clone());
        Some(Tip { node: self.node.clone(), title: task.title.clone(), branch, commits, start, inherited })
    }
}

impl Run {
    pub(super) fn is_subticket(&self, index: NodeIndex) -> bool {
        self.plan.nodes[index].role() == Some(LoopRole::Subticket)
    }

    pub fn child(&self, index: NodeIndex) -> Option<Child> {
        let node = Some(&self.nodes[index]).filter(|_| self.is_subticket(index))?;
        let (job, task) = (node.job.clone()?, node.task.clone()?);
        let status = match (job.closing.as_ref().map(|closing| closing.verdict), node.status) {
            (None, _) => ChildStatus::InProgress,
            (Some(Verdict::Abandoned), _) => ChildStatus::Cancelled,
            (Some(Verdict::Failed), _) | (_, Status::Failed) => ChildStatus::Failed,
            (_, Status::Running) => ChildStatus::InProgress,
            (_, status) if job.rework.is_some() && status.has_ended() => ChildStatus::Cancelled,
            _ if job.rework.is_some() => ChildStatus::InProgress,
            _ if job.landed => ChildStatus::Done,
            _ => ChildStatus::InReview,
        };
        Some(Child { node: self.plan.nodes[index].id.clone(), status, job, task })
    }

    /// The subtickets among `nodes` and their items whose result is bound, in the order in which they were dispatched.
    pub(super) fn finished_children(&self, nodes: impl IntoIterator<Item = NodeIndex>) -> Vec<Child> {
        let nodes = nodes.into_iter().flat_map(|node| self.nodes[node].items.iter().copied().chain([node]));
        let mut nodes: Vec<_> = nodes.filter(|&node| self.nodes[node].status == Status::Completed).collect();
        nodes.sort_by_key(|&node| self.nodes[node].dispatched_seq);
        nodes.dedup();
        nodes.into_iter().filter_map(|node| self.child(node)).collect()
    }

    /// The same, of the whole run, at the cost of its jobs and not of its nodes.
    pub(super) fn all_finished_children(&self) -> Vec<Child> {
        self.finished_children(BTreeSet::from_iter(self.jobs.values().copied()))
    }

    /// The nodes that `next` leads to from `start`, in any number of steps.
    pub(super) fn reach<Next: IntoIterator<Item = NodeIndex>>(
        start: impl IntoIterator<Item = NodeIndex>,
        next: impl Fn(NodeIndex) -> Next,
    ) -> BTreeSet<NodeIndex> {
        let (mut reached, mut unread) = (BTreeSet::new(), Vec::from_iter(start));
        while let Some(node) = unread.pop() {
            unread.extend(next(node).into_iter().filter(|&next| reached.insert(next)));
        }
        reached
    }

    pub(super) fn ancestors(&self, of: impl IntoIterator<Item = NodeIndex>) -> BTreeSet<NodeIndex> {
        Self::reach(of, |node| self.plan.nodes[node].inputs.iter().map(|edge| edge.from))
    }

    /// The nearest subtickets upstream, through any other nodes, in the order of the edges; then the one that `base` names.
    pub(super) fn predecessors(&self, index: NodeIndex) -> Vec<Child> {
        let mut unread = Vec::from_iter(self.named_base(index));
        unread.push(index);
        let (mut seen, mut children) = (HashSet::new(), Vec::new());
        while let Some(node) = unread.pop() {
            if !seen.insert(node) {
                continue;
            }
            if node != index && self.is_subticket(node) {
                children.extend(self.finished_children([node]));
            } else {
                let mut edges: Vec<_> = self.plan.nodes[node].inputs.iter().collect();
                edges.sort_by_key(|edge| Reverse(edge.place));
                unread.extend(edges.into_iter().map(|edge| edge.from));
            }
        }
        children
    }

    fn named_base(&self, index: NodeIndex) -> Option<NodeIndex> {
        let NodeKind::Loop(node) = &self.plan.nodes[index].kind else { return None };
        let Params::Subticket(Subticket { base: Some(Base::From(id)), .. }) = &*node.literal else { return None };
        self.plan.index.get(id.as_str()).copied()
    }

    /// Every finished subticket of the run, but those that a gate holds back, and those built on work that is held or sent back.
    pub(super) fn mergeable_tips(&self) -> Vec<Tip> {
        let failed = self.holding.iter().filter_map(|&gate| self.nodes[gate].gate.as_ref());
        let mut held: HashSet<_> = failed.flat_map(|gate| &gate.tips).map(|tip| tip.node.clone()).collect();
        // Work that is merged into the orchestrator's branch is also in whatever starts from that afterwards.
        let merged_at = |commit: &CommitId| self.parent_merges.get(commit).copied();
        let first_merge = |node: &NodeId| merged_at(self.nodes[self.plan.index[node]].merges.first()?);
        let mut held_since = held.iter().filter_map(first_merge).min();
        let mut children = self.all_finished_children();
        children.retain(|child| {
            let is_reworked = |tip: &Tip| self.nodes[self.plan.index[&tip.node]].status != Status::Completed;
            let bases = child.job.checkpoint.iter().flat_map(|all| all.repositories.values()).map(|each| &each.base);
            let latest_merge = bases.chain(&child.job.inherited).filter_map(merged_at).max();
            if child.task().builds_on().any(|tip| held.contains(&tip.node) || is_reworked(tip))
                || held_since.zip(latest_merge).is_some_and(|(since, latest)| latest >= since)
            {
                held_since = held_since.into_iter().chain(first_merge(&child.node)).min();
                held.insert(child.node.clone());
            }
            !held.contains(&child.node)
        });
        children.iter().filter_map(Child::tip).collect()
    }
}

impl Transition<'_> {
    /// The job is accomplished and delivered.
    pub(super) fn job_done(&mut self, index: NodeIndex) {
        match self.run.nodes[index].job_task() {
            Some(JobTask { merge: Some(_), .. }) => self.merge_into_parent(index),
            // An agent node's output is made from its reply.
            Some(_) if !self.run.is_subticket(index) => self.queue(index, Step::Evaluate),
            _ => self.complete(index, None),
        }
    }

    /// Takes a subticket to In Review at its latest commit, whatever its checks say of that. One that has failed has
    /// blocked what follows it, so its override is kept for a retry.
    pub(super) fn override_checks(
        &mut self,
        id: JobId,
        by: &Principal,
        reason: &str,
        commit: Option<&CommitId>,
    ) -> Result<(), Refusal> {
        let (index, ..) = self.run.job(id).ok_or(Refusal::NoSuchJob)?;
        let child = self.run.child(index).filter(|child| child.job.id == id).ok_or(Refusal::NothingToOverride)?;
        let reason = format!("its checks were overridden by {by}: {reason}");
        let accepted = Closing { verdict: Verdict::Accomplished, score: None, by: Some(by.clone()), reason };
        match &child.job.closing {
            // A person's verdict stands.
            Some(closing) if closing.by.is_some() || child.job.is_accomplished() => {
                return Err(Refusal::JobClosed(closing.verdict));
            }
            _ if child.job.is_fresh() => return Err(Refusal::NothingToOverride),
            _ if commit != child.tip().map(|tip| tip.commits.head).as_ref() => return Err(Refusal::MovedOn),
            Some(_) => self.emit_for(index, NodeEvent::Note(Note::Overridden(accepted))),
            None => self.wrap_up(index, accepted),
        }
        Ok(())
    }
}
