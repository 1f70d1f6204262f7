//! Landing subtickets on a branch: merge them, check the merged commit, and only then move the branch to it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::json;

use super::{
    Checkpoint, Commits, Job, MergeTask, NodeEvent, NodeState, Note, Report, RepositoryHead, Rework, Run, Status, Step,
    Tip, transition::Transition, work::LONGEST_POSTPONEMENT,
};
use crate::{
    plan::{NodeIndex, loops::LoopRole},
    types::{CommitId, NodeId, RunId, text},
};

/// How often in a row a merge is made again because its target has moved.
const MAX_MOVES: usize = 10;
/// How often one subticket is sent back with a conflict.
const MAX_CONFLICTS: u32 = 3;
const NAMED_PATHS: usize = 50;
/// The longest pause before a forge is asked again whether it will merge.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

#[derive(Debug, Clone, PartialEq)]
pub struct Landing {
    /// In the order in which they are merged.
    pub tips: Vec<Tip>,
    /// A person has approved exactly these.
    pub approved: bool,
    /// Stands for the merge before its verifiers: its checkpoint is the merged commit. It is no job of the run.
    pub candidate: Arc<Job>,
    /// The node's merges before this one, any of which its merge request may be at.
    pub offered: Vec<CommitId>,
    /// How many merges the node had made when it began to land, or last had to wait for a forge.
    pub(super) waited_at_merge: usize,
}

impl Landing {
    pub(super) fn new(tips: Vec<Tip>, approved: bool, mut candidate: Job, merges: usize) -> Self {
        // What the remote had already is not the merge's doing.
        let mut bases = HashSet::new();
        candidate.inherited =
            tips.iter().map(|tip| tip.commits.base.clone()).filter(|base| bases.insert(base.clone())).collect();
        Self { tips, approved, candidate: Arc::new(candidate), offered: Vec::new(), waited_at_merge: merges }
    }

    /// Where the merge request of a run's sink comes from.
    pub fn request_branch(run: RunId, sink: NodeIndex) -> String {
        format!("merge/{run}-{sink}")
    }
}

#[derive(Debug, Clone)]
pub enum LandingOutcome {
    Merged(RepositoryHead),
    /// The subticket on `branch` does not merge onto the target with those before it.
    Conflict {
        branch: String,
        paths: Vec<String>,
        onto: RepositoryHead,
    },
    Moved,
    Landed {
        commit: CommitId,
        url: String,
        /// The forge merged onto a target that had moved, so its files are not those that were checked.
        tree_differs: bool,
    },
}

impl NodeState {
    pub fn merge_task(&self) -> Option<&MergeTask> {
        self.task.as_deref()?.merge()
    }
}

impl Run {
    /// The branch and target of each merge request that a sink may have opened, and that did not land.
    pub fn abandoned_requests(&self) -> impl Iterator<Item = (String, &str)> {
        let sinks = self.nodes.iter().enumerate().filter(|(_, node)| node.status != Status::Completed);
        sinks.filter_map(|(index, node)| {
            Some((Landing::request_branch(self.id, index), node.requested_into.as_deref()?))
        })
    }
}

impl MergeTask {
    pub fn target(&self) -> &str {
        self.spec.repositories.first().and_then(|repository| repository.base_branch.as_deref()).unwrap_or_default()
    }
}

impl Transition<'_> {
    fn landing(&self, index: NodeIndex) -> (&Landing, &MergeTask) {
        let node = &self.run.nodes[index];
        node.landing.as_deref().zip(node.merge_task()).expect("a node that lands has begun to")
    }

    /// Directly after approvals, exactly what all of them approved is merged.
    pub(super) fn merge_children(&mut self, index: NodeIndex) {
        let (plan, mut tips) = (&self.run.plan, self.run.mergeable_tips());
        let gates =
            plan.nodes[index].inputs.iter().filter(|edge| plan.nodes[edge.from].role() == Some(LoopRole::Approval));
        let approvals: Vec<_> = gates.map(|edge| &self.run.nodes[edge.from].gate).collect();
        let (finished, free) = (self.run.all_finished_children().len(), tips.len());
        for gate in &approvals {
            // One that a retry has kept has no state, and was about no commit.
            let seen: HashSet<_> =
                gate.iter().flat_map(|gate| &gate.tips).map(|tip| (&tip.node, &tip.commits.head)).collect();
            tips.retain(|tip| seen.contains(&(&tip.node, &tip.commits.head)));
        }
        let approved = !approvals.is_empty();
        let left_out = [
            (finished - free, "are held back by a gate"),
            (free - tips.len(), "finished after the approval was asked for"),
        ];
        for (count, why) in left_out.into_iter().filter(|(count, _)| *count > 0) {
            self.remark(index, &format!("{count} more {why}, and are left out"));
        }
        self.begin_landing(index, tips, approved);
    }

    /// Its merge request is closed after the run's end, which takes a worker and the forge.
    pub(super) fn with_open_request(&self, index: NodeIndex, error: String) -> String {
        if self.run.nodes[index].requested_into.is_none() {
            return error;
        }
        let branch = Landing::request_branch(self.run.id, index);
        format!(
            "{}. Its merge request from {branch} is closed once the run has ended; until then the forge can still merge it",
            error.trim_end()
        )
    }

    /// Adds to what the summary will say after the landing.
    fn remark(&mut self, index: NodeIndex, remark: &str) {
        let all = self.run.nodes[index].summary.iter().fold(remark.to_owned(), |new, old| format!("{new}; {old}"));
        self.emit_for(index, NodeEvent::Note(Note::Summary(all)));
    }

    pub(super) fn merge_into_parent(&mut self, index: NodeIndex) {
        self.begin_landing(index, self.run.child(index).and_then(|child| child.tip()).into_iter().collect(), false);
    }

    fn begin_landing(&mut self, index: NodeIndex, tips: Vec<Tip>, approved: bool) {
        let is_empty = tips.is_empty();
        self.emit_for(index, NodeEvent::LandingBegan { id: self.new_job_id(), tips, approved });
        if is_empty {
            self.landed(index, None, "");
        }
    }

    /// Sets the first in line for each target to work.
    pub(super) fn start_landings(&mut self) {
        let firsts = self.run.landings.values().filter_map(|line| line.front().copied());
        let idle: Vec<_> = firsts.filter(|&first| self.run.nodes[first].work.is_none()).collect();
        idle.into_iter().for_each(|index| self.queue(index, Step::Merge));
    }

    /// A forge may be working out whether it can merge, or waiting for days for a person.
    pub(super) fn wait_for_forge(&mut self, index: NodeIndex, wait: Duration, reason: &str) {
        let postponed = self.run.nodes[index].work.as_ref().and_then(|work| work.postponed.as_ref());
        let waited = postponed.map(|(since, _)| self.now.since(*since)).unwrap_or_default();
        self.postpone(index, wait.max((waited / 4).min(LONGEST_PAUSE)), reason);
    }

    fn target_moved(&mut self, index: NodeIndex) {
        let (landing, task) = self.landing(index);
        let target = task.target();
        if self.run.nodes[index].merges.len() - landing.waited_at_merge >= MAX_MOVES {
            self.fail(index, format!("nothing landed: {target} moved during each of {MAX_MOVES} merges"));
        } else if self.now.since(landing.candidate.opened_at) >= LONGEST_POSTPONEMENT {
            let waited = humantime::format_duration(LONGEST_POSTPONEMENT);
            self.fail(index, format!("nothing landed: gave up after {waited} of waiting to merge into {target}"));
        } else {
            self.queue(index, Step::Merge);
        }
    }

    pub(super) fn go_on_landing(&mut self, index: NodeIndex, outcome: &LandingOutcome) {
        let (landing, task) = self.landing(index);
        match (self.step(index), outcome) {
            (Step::Merge, LandingOutcome::Merged(merged)) if merged.head == merged.base => {
                self.landed(index, Some(&merged.head), "")
            }
            (Step::Merge, LandingOutcome::Merged(merged)) if merged.bundle.is_some() => {
                let repositories =
                    task.spec.repositories.iter().map(|each| (each.name.clone(), commits(merged))).collect();
                let lease = self.run.nodes[index].lease().map_or(0, |(lease, _)| lease);
                self.emit_for(index, NodeEvent::Merged(Arc::new(Checkpoint { lease, repositories, state: None })));
                self.check_or_land(index);
            }
            (Step::Merge, LandingOutcome::Conflict { branch, paths, onto }) => {
                match landing.tips.iter().find(|tip| tip.branch == *branch) {
                    Some(tip) => self.conflict(index, &tip.node.clone(), paths, onto),
                    None => self.fail(index, format!("the worker named a conflict in {branch}, which is not merged")),
                }
            }
            (Step::Land, LandingOutcome::Moved) => self.target_moved(index),
            (Step::Land, LandingOutcome::Landed { commit, url, tree_differs }) => {
                if *tree_differs {
                    self.remark(index, "it moved just as the forge merged, so these files were not checked together");
                }
                self.landed(index, Some(commit), url)
            }
            _ => self.fail(index, "the worker sent a result that does not fit the merge".to_owned()),
        }
    }

    fn check_or_land(&mut self, index: NodeIndex) {
        let (landing, task) = self.landing(index);
        self.queue(index, if landing.candidate.verifier(&task.spec).is_some() { Step::Verify } else { Step::Land });
    }

    pub(super) fn merge_checked(&mut self, index: NodeIndex, report: &Report) {
        let (landing, task) = self.landing(index);
        let check = landing.candidate.verifier(&task.spec).map(|check| check.component.to_string()).unwrap_or_default();
        let (count, target) = (landing.tips.len(), task.target().to_owned());
        self.emit_for(index, NodeEvent::Checked(report.clone()));
        if report.pass {
            return self.check_or_land(index);
        }
        let what = if count == 1 { "the subticket passed alone" } else { "the subtickets each passed alone" };
        self.fail(
            index,
            format!("nothing landed: {what}, but the merge into {target} fails {check}:\n{}", report.text.start()),
        );
    }

    fn conflict(&mut self, index: NodeIndex, node: &NodeId, paths: &[String], onto: &RepositoryHead) {
        let (child, target) = (self.run.plan.index[node], self.landing(index).1.target().to_owned());
        let mut named: Vec<_> = paths.iter().take(NAMED_PATHS).map(|path| text::line(path, 500)).collect();
        named.extend((paths.len() > NAMED_PATHS).then(|| format!("and {} more", paths.len() - NAMED_PATHS)));
        if self.job(child).conflicts >= MAX_CONFLICTS {
            let paths = named.join(", ");
            return self.fail(
                index,
                format!(
                    "nothing landed: `{node}` still conflicts with {target} after {MAX_CONFLICTS} rounds, in {paths}"
                ),
            );
        }
        let branch = format!("landing/{}", self.job(child).conflicts + 1);
        let feedback = format!(
            "Your work conflicts with what it must land on, in:\n  {}\nThat is on the local branch {branch}. Run `git merge \
             {branch}`, resolve the conflicts so that both sides keep their purpose, and commit.",
            named.join("\n  ")
        );
        let onto = Tip {
            node: node.clone(),
            title: target,
            branch,
            start: onto.base.clone(),
            inherited: Vec::new(),
            commits: commits(onto),
        };
        let rework = Rework { feedback: feedback.as_str().into(), onto: Some(onto) };
        if child == index {
            self.emit_for(index, NodeEvent::Note(Note::SentBack(rework.into())));
            self.resume_subticket(index);
        } else {
            self.send_back(index, &[child], &rework);
        }
    }

    fn landed(&mut self, index: NodeIndex, commit: Option<&CommitId>, url: &str) {
        let (landing, task) = self.landing(index);
        let (tips, target) = (landing.tips.clone(), task.target().to_owned());
        let mut merged = Vec::new();
        for tip in &tips {
            let child = self.run.plan.index[&tip.node];
            let job = self.job(child);
            merged.push(json!({"id": job.id, "title": tip.title, "branch": tip.branch, "commit": tip.commits.head}));
            if self.run.child(child).and_then(|child| child.tip()).as_ref() == Some(tip) {
                self.emit_for(child, NodeEvent::Note(Note::Landed));
            }
        }
        let done = match commit {
            Some(commit) => format!("{} landed on {target}, which is at {}", tips.len(), commit.short()),
            None => "no subticket is in review, so there is nothing to merge".to_owned(),
        };

        let output =
            json!({"into": target, "commit": commit, "url": Some(url).filter(|url| !url.is_empty()), "merged": merged});
        let output = (!self.run.is_subticket(index)).then(|| output.to_string().as_str().into());
        self.remark(index, &done);
        self.end(index, Status::Completed, output, None);
    }
}

fn commits(head: &RepositoryHead) -> Commits {
    let bundle = head.bundle.filter(|_| head.base != head.head);
    Commits { base: head.base.clone(), head: head.head.clone(), bundle, diff: head.diff }
}
