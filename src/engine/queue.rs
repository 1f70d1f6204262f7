//! Where a node's work waits.

use std::{fmt, str::FromStr};

use super::{Run, Status, Step, WorkState};
use crate::{
    plan::{NodeIndex, NodeKind, loops::LoopRole},
    types::{BankId, Component, ComponentKind, Malformed, MemberId, Name, Tenant, Timestamp, WorkerId},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Queue {
    Component(Component),
    Bank(BankId),
    /// Turns of jobs that are pinned to a member. An external one has not pulled them yet.
    Member(MemberId),
    /// Turns and wrap-ups of the jobs that an external member has pulled.
    Seated(MemberId),
    /// Served by the workers that have the bank's agent, without waiting for a member's slot.
    Delivery(BankId),
    /// Expressions and merges, which the replicas work out for all tenants.
    Server,
    /// Scripts, shells and merges, which any worker does.
    Worker,
    /// Calls of models and services, which any worker makes, beside its slots.
    Remote,
    /// The shell nodes of runs that have left a process on this worker.
    Host(WorkerId),
    /// The same queue, for the workers of one [`Site`](super::Site) alone.
    At(Name, Box<Queue>),
}

impl Queue {
    pub fn of_tool(name: Name) -> Self {
        Self::Component(Component { kind: ComponentKind::Tool, name })
    }

    pub fn of_agent(name: Name) -> Self {
        Self::Component(Component { kind: ComponentKind::Agent, name })
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Component(component) => component.fmt(f),
            Self::Bank(bank) => write!(f, "bank/{bank}"),
            Self::Member(member) => write!(f, "member/{member}"),
            Self::Seated(member) => write!(f, "member/{member}/seated"),
            Self::Delivery(bank) => write!(f, "delivery/{bank}"),
            Self::Server => f.write_str("server"),
            Self::Worker => f.write_str("worker"),
            Self::Remote => f.write_str("remote"),
            Self::Host(worker) => write!(f, "host/{worker}"),
            Self::At(site, queue) => write!(f, "site/{site}/{queue}"),
        }
    }
}

impl FromStr for Queue {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        match text.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["bank", bank] => bank.parse().map(Self::Bank),
            ["member", member] => member.parse().map(Self::Member),
            ["member", member, "seated"] => member.parse().map(Self::Seated),
            ["delivery", bank] => bank.parse().map(Self::Delivery),
            ["server"] => Ok(Self::Server),
            ["worker"] => Ok(Self::Worker),
            ["remote"] => Ok(Self::Remote),
            ["host", worker] => worker.parse().map(Self::Host),
            ["site", site, queue] => Ok(Self::At(site.parse()?, Box::new(queue.parse()?))),
            _ => text.parse().map(Self::Component),
        }
    }
}

impl Run {
    /// The queue that the node's work belongs to, whether or not it is waiting there.
    pub fn queue(&self, index: NodeIndex) -> Option<Queue> {
        let queue = self.queue_anywhere(index)?;
        let Some(site) = &self.origin.site else { return Some(queue) };
        let done_by = match (&queue, self.job_spec(index)) {
            (Queue::Component(component), _) => component.clone(),
            (Queue::Bank(_) | Queue::Delivery(_), Some((_, bank))) => {
                Component { kind: ComponentKind::Agent, name: bank.agent.clone() }
            }
            (Queue::Worker | Queue::Remote | Queue::Host(_), _) => {
                return Some(Queue::At(site.id.clone(), Box::new(queue)));
            }
            _ => return Some(queue),
        };
        Some(if site.components.contains(&done_by) { Queue::At(site.id.clone(), Box::new(queue)) } else { queue })
    }

    pub(super) fn queue_anywhere(&self, index: NodeIndex) -> Option<Queue> {
        let node = &self.nodes[index];
        let seat = node.job.as_ref().and_then(|job| Some((job.seat?, job.external)));
        Some(match (node.work.as_ref()?.step, &self.plan.nodes[index].kind, seat) {
            (Step::Guard | Step::Prepare | Step::Evaluate, ..) => Queue::Server,
            (Step::Merge | Step::Land, ..) => Queue::Worker,
            (Step::Review, ..) => Queue::Remote,
            (Step::Call, NodeKind::Loop(planned), _) => match planned.role {
                LoopRole::Shell => self.host.map_or(Queue::Worker, Queue::Host),
                LoopRole::Script => Queue::Worker,
                _ => Queue::Remote,
            },
            (Step::Call, NodeKind::Tool { tool, .. }, _) => Queue::of_tool(tool.clone()),
            (Step::Call, NodeKind::Agent { agent, .. }, _) => Queue::of_agent(agent.clone()),
            (Step::Call, NodeKind::Plugin { plugin, .. }, _) => {
                Queue::Component(Component { kind: ComponentKind::Plugin, name: plugin.clone() })
            }
            (Step::Verify, ..) => {
                let (spec, job) = self.under_test(index)?;
                Queue::Component(job.verifier(spec)?.component.clone())
            }
            (Step::Turn | Step::Deliver, _, Some((member, true))) => Queue::Seated(member),
            (Step::Turn, _, Some((member, false))) => Queue::Member(member),
            (Step::Turn, _, None) => Queue::Bank(self.job_spec(index)?.1.id),
            (Step::Deliver, ..) => Queue::Delivery(self.job_spec(index)?.1.id),
            (Step::Call, ..) => return None,
        })
    }

    /// Where the node's work can be leased from right now. A paused run has nothing there.
    pub fn waiting_in(&self, index: NodeIndex) -> Option<(Tenant, Queue)> {
        let leasable = self.status == Status::Running && self.nodes[index].work.as_ref()?.state == WorkState::Queued;
        let queue = leasable.then(|| self.queue(index))??;
        Some((self.origin.tenant.clone(), queue))
    }

    /// The node's place in any queue: a job keeps it from turn to turn, so older jobs finish first.
    pub fn seniority(&self, index: NodeIndex) -> Timestamp {
        self.nodes[index].started_at.unwrap_or(self.created_at)
    }

    /// Who could do the node's work, in words that follow "waiting for".
    pub fn needs(&self, index: NodeIndex) -> Option<String> {
        let who = match (self.queue_anywhere(index)?, self.job_spec(index)) {
            (Queue::Bank(_), Some((_, bank))) if bank.signs_in => {
                format!("a signed-in member of bank {0} (`muster bank sign-in {0}`)", bank.name)
            }
            (Queue::Bank(_), Some((_, bank))) => format!("a member of bank {} (agent {})", bank.name, bank.agent),
            (Queue::Member(member) | Queue::Seated(member), _) => format!("member {member}"),
            (Queue::Delivery(_), Some((_, bank))) => format!("a worker with agent/{}", bank.agent),
            (Queue::Server, _) => "the server".to_owned(),
            (Queue::Worker | Queue::Remote, _) => "a worker".to_owned(),
            (Queue::Host(_), _) => "the worker that has the run's detached processes".to_owned(),
            (queue, _) => format!("a worker with {queue}"),
        };
        Some(if let Some(Queue::At(..)) = self.queue(index) { who + " from the run's own muster.toml" } else { who })
    }
}
