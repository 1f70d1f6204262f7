//! How each event changes a run. Nothing else does.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Checkpoint, CommandId, Event, Gate, Job, Landing, NodeEvent, Note, Release, Run, Status, Step, Task, Work,
};
use crate::{
    plan::{NodeIndex, loops::LoopRole},
    types::{ComponentKind, JobId, Timestamp},
};

/// A stored event that does not fit its run.
#[derive(Debug, Clone, thiserror::Error)]
#[error("event {0} does not follow from those before it")]
pub struct Corrupt(pub u64);

impl Run {
    pub fn remember(&mut self, commands: &[CommandId]) {
        self.commands.extend(commands);
    }

    pub fn apply(&mut self, event: &Event, at: Timestamp) -> Result<(), Corrupt> {
        self.seq += 1;
        match event {
            Event::Started(origin) if origin.held => self.created_at = at,
            Event::Started(_) => (self.status, self.created_at, self.started_at) = (Status::Running, at, Some(at)),
            Event::Paused { .. } => self.switch(Status::Paused, at),
            Event::Resumed { .. } => self.switch(Status::Running, at),
            Event::Ended { status, error } => {
                (self.status, self.error, self.ended_at) = (*status, error.clone(), Some(at));
            }
            Event::Node(id, event) => {
                let index = self.plan.index.get(id).copied();
                index.and_then(|index| self.apply_to_node(index, event, at)).ok_or(Corrupt(self.seq))?;
            }
        }
        Ok(())
    }

    /// The time that a run spends paused does not make its jobs stale.
    fn switch(&mut self, status: Status, at: Timestamp) {
        self.status = status;
        self.started_at.get_or_insert(at);
        for index in 0..self.nodes.len() {
            if let Some(job) = self.nodes[index].job.as_mut().filter(|job| job.closing.is_none()) {
                Arc::make_mut(job).active_at = at;
                self.reschedule(index);
            }
        }
    }

    fn apply_to_node(&mut self, index: NodeIndex, event: &NodeEvent, at: Timestamp) -> Option<()> {
        if let Some((lease, _)) = self.nodes[index].lease() {
            self.live_leases.remove(&lease);
        }
        match event {
            NodeEvent::Note(Note::Reserved(next)) => self.meter(index, &[], Some(*next)),
            NodeEvent::Note(Note::Settled(settled)) => self.meter(index, settled, None),
            NodeEvent::Note(Note::Shared(share)) => self.take_share(index, share),
            NodeEvent::Note(_) => {}
            NodeEvent::JobOpened(id) => self.add_job(index, *id, at)?,
            _ => self.charge_lost_calls(index),
        }
        let node = &mut self.nodes[index];
        let (was, step) = (node.status, node.work.as_ref().map(|work| work.step));
        node.work = Work::after(node.work.take(), event, at);
        if let Some(job) = &mut node.job {
            Arc::make_mut(job).apply(event, step, at);
        }
        match event {
            NodeEvent::Guarded { untaken } => node.untaken = Some(untaken.clone()),
            NodeEvent::Started => {
                (node.status, node.started_at, node.retry_at, node.error) = (Status::Running, Some(at), None, None);
            }
            NodeEvent::Leased { lease, holder, .. } => {
                (self.last_lease, node.sandbox) = (*lease, holder.sandbox.or(node.sandbox))
            }
            NodeEvent::Note(Note::Found(findings)) => {
                node.findings.extend_from_slice(findings);
                self.findings += findings.len();
            }
            NodeEvent::Retrying { error, at } => {
                (node.retries, node.retry_at, node.error) = (node.retries + 1, Some(*at), Some(error.clone()));
            }
            NodeEvent::Ended { status, output, error } => {
                (node.status, node.ended_at, node.ended_seq, node.retry_at) = (*status, Some(at), self.seq, None);
                (node.output, node.error) = (output.clone(), error.clone());
            }
            _ => {}
        }
        if self.plan.looped.is_some() {
            self.apply_to_loop_node(index, event, at)?;
        }
        self.live_leases.extend(self.nodes[index].lease().map(|(lease, _)| (lease, index)));
        if self.nodes[index].status != was {
            self.tell_neighbours(index, was)?;
        }
        self.track_spans(index, event, at);
        self.update_asking(index);
        self.update_holding(index);
        self.update_readiness(index);
        self.reschedule(index);
        Some(())
    }

    fn apply_to_loop_node(&mut self, index: NodeIndex, event: &NodeEvent, at: Timestamp) -> Option<()> {
        let (role, node) = (self.plan.nodes[index].role(), &mut self.nodes[index]);
        if node.landing.is_some()
            && matches!(event, NodeEvent::Ended { .. } | NodeEvent::Rewound { .. } | NodeEvent::Reopened)
        {
            self.landings.retain(|_, line| {
                line.retain(|&other| other != index);
                !line.is_empty()
            });
        }
        match event {
            NodeEvent::Prepared(task) => {
                node.task = Some(task.clone());
                if let Task::Each(each) = &**task {
                    self.expand(index, each);
                }
            }
            NodeEvent::Started => {
                self.awaiting.remove(&index);
                node.dispatched_seq.get_or_insert(self.seq);
            }
            NodeEvent::Leased { holder, .. }
                if self.detaches && role == Some(LoopRole::Shell) && node.work.as_ref()?.step == Step::Call =>
            {
                self.host = Some(holder.worker)
            }
            NodeEvent::Leased { .. } if node.work.as_ref()?.step == Step::Land => {
                let task = node.merge_task()?;
                node.requested_into = task.via_merge_request.then(|| task.target().into());
            }
            NodeEvent::Note(Note::Unhosted) => self.host = None,
            NodeEvent::Note(Note::Summary(summary)) => node.summary = Some(summary.as_str().into()),
            NodeEvent::Shown(tips) => node.gate = Some(Arc::new(Gate { tips: tips.clone(), ..Gate::default() })),
            NodeEvent::Reviewed(report) => {
                let gate = Arc::make_mut(node.gate.as_mut()?);
                (gate.review, gate.decision, node.reviews) = (Some(report.clone()), None, node.reviews + 1);
                node.failed_reviews += u32::from(!report.pass);
            }
            NodeEvent::Parked => {
                (Arc::make_mut(node.gate.as_mut()?).parked_at, node.status) = (Some(at), Status::Waiting)
            }
            NodeEvent::Decided(decision) => {
                (Arc::make_mut(node.gate.as_mut()?).decision, node.status) = (Some(decision.clone()), Status::Running)
            }
            NodeEvent::Note(Note::Adopted) => {
                Arc::make_mut(node.job.as_mut()?).adopt(self.origin.adoptable.get(&self.plan.nodes[index].id)?)
            }
            NodeEvent::LandingBegan { id, tips, approved } => {
                let task = node.merge_task()?;
                self.landings.entry(task.target().to_owned()).or_default().push_back(index);
                let candidate = Job::new(*id, &self.origin, task.protection.clone(), at);
                node.landing = Some(Arc::new(Landing::new(tips.clone(), *approved, candidate, node.merges.len())));
            }
            NodeEvent::Merged(checkpoint) => {
                let landing = Arc::make_mut(node.landing.as_mut()?);
                let candidate = Arc::make_mut(&mut landing.candidate);
                (candidate.checkpoint, candidate.checks) = (Some(checkpoint.clone()), Vec::new());
                landing.offered.clone_from(&node.merges);
                node.merges.extend(checkpoint.heads().into_values().cloned());
                if role == Some(LoopRole::Subticket) {
                    let seq = self.seq;
                    self.parent_merges.extend(checkpoint.heads().into_values().map(|head| (head.clone(), seq)));
                }
            }
            NodeEvent::Checked(report) => {
                if let Some(landing) = &mut node.landing {
                    Arc::make_mut(&mut Arc::make_mut(landing).candidate).checks.push(report.clone());
                }
            }
            NodeEvent::Released { cause: Release::Postponed(_), .. } => {
                if let Some(landing) = &mut node.landing {
                    Arc::make_mut(landing).waited_at_merge = node.merges.len();
                }
            }
            NodeEvent::Reopened => (node.landing, node.summary) = (None, None),
            NodeEvent::Rewound { after } => {
                (node.status, node.output, node.error, node.ended_at) = (Status::Pending, None, None, None);
                (node.gate, node.landing, node.summary) = (None, None, None);
                if role != Some(LoopRole::Subticket) {
                    node.task = None;
                }
                let after: Vec<_> = after.iter().map(|id| self.plan.index.get(id).copied()).collect::<Option<_>>()?;
                self.awaiting.extend((!after.is_empty()).then_some((index, after)));
            }
            _ => {}
        }
        Some(())
    }

    fn add_job(&mut self, index: NodeIndex, id: JobId, at: Timestamp) -> Option<()> {
        let verifier = self.job_spec(index)?.0.verifiers().first().map(|verifier| &verifier.component);
        let tool = verifier.filter(|verifier| verifier.kind == ComponentKind::Tool);
        let protection = tool.and_then(|tool| self.origin.protections.get(&tool.name)).cloned();
        let mut job = Job::new(id, &self.origin, protection, at);
        job.metered = self.job_spec(index)?.1.metered;
        let node = &mut self.nodes[index];
        if let Some(task) = node.job_task() {
            let start = task.spec.repositories.iter().zip(&task.start);
            let repositories: BTreeMap<_, _> =
                start.map(|(each, start)| (each.name.clone(), start.commits.clone())).collect();
            job.checkpoint =
                (!repositories.is_empty()).then(|| Arc::new(Checkpoint { lease: 0, repositories, state: None }));
            job.protection = task.protection.clone();
            job.inherited.extend(task.start.iter().map(|start| start.commits.head.clone()));
            job.offer(&task.others);
        }

        node.past_jobs.extend(node.job.replace(Arc::new(job)));
        self.jobs.insert(id, index);
        Some(())
    }

    /// The node's status has just changed.
    fn tell_neighbours(&mut self, index: NodeIndex, was: Status) -> Option<()> {
        let (plan, is) = (self.plan.clone(), self.nodes[index].status);
        let change = |of: fn(Status) -> bool| isize::from(of(is)) - isize::from(of(was));
        let (running, ended) = (change(|status| status == Status::Running), change(Status::has_ended));
        self.open_nodes = self.open_nodes.checked_add_signed(-ended)?;
        self.running_nodes = self.running_nodes.checked_add_signed(running)?;
        self.parked_nodes = self.parked_nodes.checked_add_signed(change(|status| status == Status::Waiting))?;
        if let Some(parent) = plan.nodes[index].parent.map(|parent| &mut self.nodes[parent]) {
            parent.running_sub_nodes = parent.running_sub_nodes.checked_add_signed(running as i32)?;
            parent.ended_sub_nodes = parent.ended_sub_nodes.checked_add_signed(ended)?;
            parent.failed_sub_nodes =
                parent.failed_sub_nodes.checked_add_signed(change(|status| status == Status::Failed))?;
        }
        for &next in plan.nodes[index].outputs.iter().filter(|_| ended != 0) {
            self.nodes[next].ended_inputs = self.nodes[next].ended_inputs.checked_add_signed(ended)?;
            self.update_readiness(next);
        }
        let others: Vec<_> = self.sub_nodes(index).iter().chain(self.awaiting.keys()).copied().collect();
        others.into_iter().for_each(|other| self.update_readiness(other));
        Some(())
    }

    fn update_readiness(&mut self, index: NodeIndex) {
        let (node, planned) = (&self.nodes[index], &self.plan.nodes[index]);
        let ready = node.status == Status::Pending
            && node.work.is_none()
            && node.ended_inputs == planned.inputs.len()
            && self
                .awaiting
                .get(&index)
                .is_none_or(|after| after.iter().all(|&child| self.nodes[child].status.has_ended()))
            && planned.parent.is_none_or(|parent| self.nodes[parent].status == Status::Running);
        if ready {
            self.ready.insert((planned.parent, index));
        } else {
            self.ready.remove(&(planned.parent, index));
        }
    }
}
