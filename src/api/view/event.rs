//! A stored event, told in words.

use super::summary::{activity, asking, max_passes, summary};
use crate::{
    engine::{Event, Judgement, NodeEvent, Note, Pause, Release, Run},
    plan::NodeIndex,
    proto::muster,
    types::{Timestamp, text},
};

/// How much of a reply or report an event shows.
const PREVIEW_CHARS: usize = 2_000;

/// `run` is as the event left it.
pub fn event(run: &Run, event: &Event, at: Timestamp) -> muster::RunEvent {
    let told = match event {
        Event::Started(origin) => tell("run.started", format!("started by {}", origin.by)),
        Event::Paused { by } => tell("run.paused", format!("paused by {by}")),
        Event::Resumed { by } => tell("run.resumed", format!("resumed by {by}")),
        Event::Ended { status, error } => tell("run.ended", error.clone().unwrap_or_else(|| status.to_string())),
        Event::Node(id, event) => {
            let index = run.plan.index[id];
            let (status, summary) = (run.nodes[index].status.to_string(), summary(run, index));
            muster::RunEvent { node_id: id.to_string(), status, summary, ..of_node(run, index, event) }
        }
    };
    let status = if told.status.is_empty() { run.shown_status().to_string() } else { told.status };
    muster::RunEvent { seq: run.seq, time: Some(at.into()), status, cost_usd: run.spent.cost.usd(), ..told }
}

fn tell(kind: &str, message: String) -> muster::RunEvent {
    muster::RunEvent { r#type: kind.to_owned(), message, ..Default::default() }
}

fn of_node(run: &Run, index: NodeIndex, event: &NodeEvent) -> muster::RunEvent {
    let job = run.nodes[index].job.as_deref();
    match event {
        NodeEvent::Started => tell("node.started", "started".to_owned()),
        NodeEvent::Queued(_) => tell("work.queued", summary(run, index)),
        NodeEvent::Leased { .. } => tell("work.leased", activity(run, index)),
        NodeEvent::Released { cause: Release::Postponed(_), .. } => tell("work.released", summary(run, index)),
        NodeEvent::Released { cause, .. } => {
            let cause = match cause {
                Release::Returned => "its worker gave it back".to_owned(),
                Release::Lost => "its worker was lost".to_owned(),
                Release::Failed(message) => text::line(message, 300),
                Release::Postponed(reason) => format!("it waits for {reason}"),
            };
            tell("work.released", format!("{} will be tried again: {cause}", activity(run, index)))
        }
        NodeEvent::JobOpened(id) => tell("job.opened", format!("opened job {id}")),
        NodeEvent::TurnEnded { pause: Some(Pause::Question(question)), .. } if let Some(job) = job => {
            let asks =
                format!("turn {} ended with a question; answer with `muster job send {} ANSWER`", job.turns, job.id);
            muster::RunEvent { reply: text::clip(question.start(), PREVIEW_CHARS), ..tell("job.turn", asks) }
        }
        NodeEvent::TurnEnded { pause: Some(Pause::Quota { .. }), .. } => {
            tell("job.turn", "the turn was interrupted, and uses no pass".to_owned())
        }
        NodeEvent::TurnEnded { reply, error, .. } => {
            let how = error.as_ref().map(|error| format!(" badly: {}", text::line(error, 300))).unwrap_or_default();
            let told = tell("job.turn", format!("turn {} ended{how}", job.map_or(0, |job| job.turns)));
            muster::RunEvent { reply: text::clip(reply.start(), PREVIEW_CHARS), ..told }
        }
        NodeEvent::Judged { judgement, .. } => {
            let pass = muster::Pass {
                number: job.map_or(0, |job| job.passes_used() as u32),
                max_passes: max_passes(run, index),
                passed: judgement.is_accepted(),
                score: judgement.score().map(|score| score.get()),
                report: judgement.text().map(|report| text::clip(report.start(), PREVIEW_CHARS)).unwrap_or_default(),
                error: judgement.error().map(str::to_owned),
            };
            let outcome = match judgement {
                Judgement::Accepted(report) => format!("passed with score {}", report.score),
                Judgement::Rejected(report) => format!("failed with score {}", report.score),
                Judgement::Refused(_) => "failed: the turn's work could not be kept".to_owned(),
                Judgement::Error(error) => format!("failed: {}", text::line(error, 300)),
            };
            let told = tell("job.pass", format!("pass {} of {} {outcome}", pass.number, pass.max_passes));
            muster::RunEvent { pass: Some(pass), ..told }
        }
        NodeEvent::JobClosed(closing) => {
            tell("job.closed", format!("{}: {}", closing.verdict, text::line(&closing.reason, 300)))
        }
        NodeEvent::Delivered { deliverables, .. } => {
            let commits = deliverables.iter().map(|pushed| {
                let opened = if pushed.merge_request { format!(" and opened {}", pushed.url) } else { String::new() };
                format!("{} at {}{opened}", pushed.repository, pushed.commit.short())
            });
            let branch = job.map(|job| job.id.branch()).unwrap_or_default();
            tell("job.delivered", format!("pushed {branch} to {}", commits.collect::<Vec<_>>().join(", ")))
        }
        NodeEvent::Guarded { untaken } => tell("node.guarded", format!("{} of its edges are not taken", untaken.len())),
        NodeEvent::Retrying { .. } => tell("node.retrying", summary(run, index)),
        NodeEvent::Prepared(_) => tell("node.prepared", "its params are filled in".to_owned()),
        NodeEvent::Checked(report) => {
            tell("node.checked", format!("a check {}", if report.pass { "passed" } else { "failed" }))
        }
        NodeEvent::Reopened => tell("job.reopened", "its job takes turns again".to_owned()),
        NodeEvent::Rewound { .. } => tell("node.rewound", "work was sent back, so it will run again".to_owned()),
        NodeEvent::Shown(tips) => tell("gate.fixed", format!("it is about {} commits", tips.len())),
        NodeEvent::Reviewed(report) => {
            let told = tell("gate.reviewed", format!("the review {}", if report.pass { "passed" } else { "failed" }));
            muster::RunEvent { reply: text::clip(report.text.start(), PREVIEW_CHARS), ..told }
        }
        NodeEvent::Parked => tell("gate.parked", summary(run, index)),
        NodeEvent::Decided(decision) => tell("gate.decided", format!("{} chose {}", decision.by, decision.action)),
        NodeEvent::LandingBegan { tips, .. } => {
            tell("merge.began", format!("{} subtickets are to be merged", tips.len()))
        }
        NodeEvent::Merged(_) => tell("merge.made", "they merge without a conflict".to_owned()),
        NodeEvent::Note(Note::Asked(_)) if let Some(asking) = asking(run, index) => tell("job.permission", asking),
        NodeEvent::Note(note) => of_note(note),
        NodeEvent::Ended { .. } => tell("node.ended", summary(run, index)),
    }
}

fn of_note(note: &Note) -> muster::RunEvent {
    let (kind, message) = match note {
        Note::Input(input) => ("job.input", format!("{} sent an input", input.sender)),
        Note::Found(findings) => ("node.found", format!("findings: {}", findings.len())),
        Note::FindingStatus { id, status } => {
            ("job.note", format!("finding {id} is to be {}", super::finding::status_word(*status)))
        }
        Note::Session(session) => ("job.note", format!("its conversation is {session}")),
        Note::SessionLost(session) => {
            ("job.conversation_lost", format!("its conversation {session} is lost, and a new one begins"))
        }
        Note::Reported(reported) => {
            ("job.delivered", format!("its member delivered {} {}", reported.reference, reported.url))
        }
        Note::Unhosted => ("node.note", "the worker that had the run's detached processes is gone".to_owned()),
        Note::Reserved(_) => ("model.called", "a model call began".to_owned()),
        Note::Settled(_) => ("model.settled", "a model call was charged".to_owned()),
        Note::Shared(_) => ("model.settled", "delegated work was charged".to_owned()),
        Note::Asked(request) => ("job.permission", format!("it asks to use {}", request.tool)),
        Note::Answered(answer) => {
            ("job.permission", format!("{} {} it", answer.by, if answer.allowed { "allowed" } else { "denied" }))
        }
        Note::Summary(summary) => ("node.note", summary.clone()),
        Note::SentBack(rework) => ("job.sent_back", format!("sent back: {}", rework.feedback.start())),
        Note::Outpaced(_) => ("job.note", "the steps before it have changed, and it is told to merge them".to_owned()),
        Note::Adopted => ("job.note", "it takes over the work from the run that this one retries".to_owned()),
        Note::Overridden(closing) => ("job.note", closing.reason.clone()),
        Note::Landed => ("job.landed", "its commit is merged".to_owned()),
        Note::Begun => ("job.note", "its member has begun".to_owned()),
        Note::WrappedUp => ("job.note", "its member has wrapped up".to_owned()),
        Note::Unseated => ("job.note", "its member is gone, and another may take it".to_owned()),
    };
    tell(kind, text::line(&message, 300))
}
