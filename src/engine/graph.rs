//! When nodes start and end, and when the run does. A step costs its node's edges, not the graph's size.

use humantime::format_duration;

use super::{Event, NodeEvent, Status, Step, Text, Verdict, Work, transition::Transition};
use crate::{
    plan::{NodeIndex, NodeKind},
    types::{Principal, text},
};

impl Transition<'_> {
    /// Starts whatever has become ready, and ends the run once no node is open.
    pub(super) fn advance(&mut self) {
        while let Some(index) = self.ready.pop() {
            if self.run.nodes[index].status == Status::Pending {
                self.begin(index);
            }
        }
        if self.run.open_nodes == 0 && !self.run.status.has_ended() {
            let error = self.first_failure();
            self.emit(Event::Ended { status: if error.is_some() { Status::Failed } else { Status::Completed }, error });
        }
    }

    fn begin(&mut self, index: NodeIndex) {
        let plan = self.run.plan.clone();
        let mut inputs = plan.nodes[index].inputs.iter().map(|edge| (edge.from, self.run.nodes[edge.from].status));
        if let Some((from, status)) = inputs.find(|(_, status)| matches!(status, Status::Failed | Status::Blocked)) {
            let verb = if status == Status::Failed { "failed" } else { "is blocked" };
            return self.end(index, Status::Blocked, None, Some(format!("`{}` {verb}", plan.nodes[from].id)));
        }
        self.emit_for(index, NodeEvent::Started);
        match &plan.nodes[index].kind {
            NodeKind::Tool { .. } => self.queue(index, Step::Call),
            NodeKind::Job(_) => self.open_job(index),
            other => self.fail(index, format!("{} nodes cannot run on this server", <&str>::from(other))),
        }
    }

    pub(super) fn complete(&mut self, index: NodeIndex, output: Option<Text>) {
        self.end(index, Status::Completed, output, None);
    }

    pub(super) fn fail(&mut self, index: NodeIndex, error: String) {
        self.end(index, Status::Failed, None, Some(error));
    }

    fn end(&mut self, index: NodeIndex, status: Status, output: Option<Text>, error: Option<String>) {
        self.emit_for(index, NodeEvent::Ended { status, output, error });
        let (plan, nodes) = (&self.run.plan, &self.run.nodes);
        let followers = plan.nodes[index].outputs.iter().rev().copied();
        self.ready.extend(followers.filter(|&next| nodes[next].ended_inputs == plan.nodes[next].inputs.len()));
    }

    /// Fails a running node for a reason outside its work. Its job, if still open, is abandoned.
    pub(super) fn abandon(&mut self, index: NodeIndex, reason: String) {
        match &self.run.nodes[index].job {
            Some(job) if job.closing.is_none() => self.close(index, Verdict::Abandoned, reason),
            _ => self.fail(index, reason),
        }
    }

    fn first_failure(&self) -> Option<String> {
        let nodes = self.run.plan.nodes.iter().zip(&self.run.nodes);
        let failed: Vec<_> = nodes.filter(|(_, state)| state.status == Status::Failed).collect();
        let (node, state) = failed.iter().min_by_key(|(_, state)| state.ended_at)?;
        let cause = text::line(state.error.as_deref().unwrap_or_default(), 500);
        Some(match failed.len() {
            1 => format!("node `{}` failed: {cause}", node.id),
            count => format!("{count} nodes failed, first `{}`: {cause}", node.id),
        })
    }

    pub(super) fn stop(&mut self, by: &Principal) {
        let reason = format!("stopped by {by}");
        for index in 0..self.run.nodes.len() {
            let node = &self.run.nodes[index];
            match &node.job {
                _ if node.status.has_ended() => {}
                Some(job) if job.closing.is_some() => {
                    self.fail(index, format!("{reason} during delivery: {} may have been pushed", job.id.branch()));
                }
                Some(_) => self.abandon(index, reason.clone()),
                None => self.end(index, Status::Cancelled, None, None),
            }
        }
        self.emit(Event::Ended { status: Status::Cancelled, error: Some(reason) });
    }

    pub(super) fn tick(&mut self) {
        while let Some(&(_, index)) = self.run.deadlines.first().filter(|(due, _)| *due <= self.now) {
            if !self.expire(index) {
                let step = self.run.nodes[index].work.as_ref().map(|Work { step, .. }| *step);
                self.queue(index, step.expect("the only other deadline is that of a retry"));
            }
        }
    }

    /// Ends the node if its time is up. Results ask too, so that a late timer lets nothing through.
    pub(super) fn expire(&mut self, index: NodeIndex) -> bool {
        let passed = |due: &_| *due <= self.now;
        let reason = if let Some(due) = self.run.time_limit(index).filter(passed) {
            let started_at = self.run.nodes[index].started_at.unwrap_or(due);
            match self.run.plan.nodes[index].timeout.filter(|&timeout| started_at + timeout == due) {
                Some(timeout) => format!("timed out after {}", format_duration(timeout)),
                None => "the job's deadline passed".to_owned(),
            }
        } else if let Some((_, bank)) = self.run.stale_at(index).filter(passed).and(self.run.job_spec(index)) {
            format!("the job went stale: nothing happened to it for {}", format_duration(bank.stale_limit))
        } else {
            return false;
        };
        self.abandon(index, reason);
        true
    }
}
