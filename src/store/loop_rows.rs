//! What a commit to a run means beyond that run: for the tickets that follow it, its goal, and event triggers.

use std::collections::BTreeMap;

use super::{
    Cause, Firing, Happening, Ticket,
    happenings::Doings,
    rows::{Rows, Uncommitted},
};
use crate::{
    engine::{Child, ChildStatus, Event, NodeEvent, OwningTicket, Purpose, Run, Status},
    types::{TicketId, TicketStatus, Timestamp, derived_id, limits, text},
};

impl Rows {
    /// `happenings` are those of its findings.
    pub(super) fn add_effects(
        &mut self,
        run: &Run,
        uncommitted: &Uncommitted,
        mut happenings: Vec<Happening>,
        now: Timestamp,
    ) {
        let ended = run.status.has_ended() && !uncommitted.had_ended();
        if let Some(owner) = &run.origin.ticket {
            if owner.follows && (ended || uncommitted.first_seq() == 1) {
                self.tickets.push(own_ticket(run, owner, now).row(&run.origin.tenant));
            }
            self.add_children(run, owner, uncommitted, &mut happenings, now);
        }
        for comment in &uncommitted.attachments.comments {
            happenings.push(Happening::TicketCommented { ticket: TicketId(comment.ticket), comment: comment.id });
            self.comments.push(comment.clone());
        }
        self.audit.extend_from_slice(&uncommitted.attachments.audit);
        if ended && run.plan.goal().is_some() {
            let cause = Some(Cause::Goal { after: run.id });
            let next = Firing::new(Firing::id_after(run.id), &run.origin.tenant, &run.plan.name, cause, now);
            let key = run.origin.firing.as_ref().and_then(|firing| firing.key.clone());
            self.firings.push(Firing { key, ..next }.row());
        }
        if ended && run.plan.looped.is_some() && run.abandoned_requests().next().is_some() {
            let (id, cause) =
                (derived_id(&["abandoned", &run.id.to_string()]), Some(Cause::Abandonment { run: run.id }));
            self.firings.push(Firing::new(id, &run.origin.tenant, &run.plan.name, cause, now).row());
        }
        if ended && run.origin.purpose == Purpose::Mission {
            happenings.push(Happening::RunEnded { id: run.id, status: run.status });
        }
        if !happenings.is_empty() {
            self.doings.push(Doings { run: (run.id, run.origin.clone(), run.plan.clone()), happenings });
        }
    }

    fn add_children(
        &mut self,
        run: &Run,
        owner: &OwningTicket,
        uncommitted: &Uncommitted,
        happenings: &mut Vec<Happening>,
        now: Timestamp,
    ) {
        let opened = uncommitted.changes.events.iter().filter_map(|event| match event {
            Event::Node(_, NodeEvent::JobOpened(job)) => Some(*job),
            _ => None,
        });
        let opened: std::collections::HashSet<_> = opened.collect();
        for child in uncommitted.changes.children.iter().filter_map(|&index| run.child(index)) {
            let ticket = child_ticket(run, owner, &child, now);
            let Ticket { id, status, .. } = ticket;
            let is_new = opened.contains(&child.job.id);
            happenings.push(if is_new {
                Happening::TicketCreated { id, status }
            } else {
                Happening::TicketUpdated { id, status }
            });
            self.tickets.push(ticket.row(&run.origin.tenant));
        }
    }

    /// One statement may change a row once, and a ticket can follow two runs of one batch.
    pub(super) fn merge_tickets(&mut self) {
        let tickets: BTreeMap<_, _> = self.tickets.drain(..).map(|row| ((row.tenant.clone(), row.id), row)).collect();
        self.tickets.extend(tickets.into_values());
    }
}

fn ticket_of(run: &Run, id: TicketId, title: &str, now: Timestamp) -> Ticket {
    let ticket = Ticket::new(id, text::line(title, limits::TITLE_CHARS - 1), format!("run/{}", run.id), now);
    Ticket { run: Some(run.id), ..ticket }
}

fn own_ticket(run: &Run, owner: &OwningTicket, now: Timestamp) -> Ticket {
    let goal = run.plan.goal();
    Ticket {
        status: match run.status {
            Status::Cancelled => TicketStatus::Cancelled,
            // Until the goal ends.
            _ if goal.is_some() => TicketStatus::InProgress,
            Status::Completed => TicketStatus::Done,
            Status::Failed => TicketStatus::Failed,
            _ => TicketStatus::InProgress,
        },
        branch: owner.branch.clone(),
        body: text::clip(goal.and_then(|goal| goal.description.as_deref()).unwrap_or_default(), limits::BODY_BYTES / 8)
            .as_str()
            .into(),
        ..ticket_of(run, owner.id, &run.plan.name, now)
    }
}

fn child_ticket(run: &Run, owner: &OwningTicket, child: &Child, now: Timestamp) -> Ticket {
    Ticket {
        status: match child.status {
            ChildStatus::InProgress => TicketStatus::InProgress,
            ChildStatus::InReview => TicketStatus::InReview,
            ChildStatus::Done => TicketStatus::Done,
            ChildStatus::Failed => TicketStatus::Failed,
            ChildStatus::Cancelled => TicketStatus::Cancelled,
        },
        parent: Some(owner.id),
        node: Some(child.node.to_string()),
        branch: child.job.id.branch(),
        body: child.task().goal.clone(),
        handoff: child.job.handoff.clone(),
        ..ticket_of(run, TicketId(child.job.id.0), &child.task().title, now)
    }
}
