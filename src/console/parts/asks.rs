//! What waits for a person, as cards that hold all that is needed to answer.

use maud::{Markup, html};

use super::{block, count, diff, icon, indented, moment, node_url, passes, sentence, short};
use crate::{
    api::Inspection,
    auth::{JobRef, Need, permit},
    console::{reply::Result, visit::Visit},
    engine::{Ask, Gate, Job, Purpose, Task, Tip},
    plan::NodeIndex,
    types::Role,
};

/// Of one run.
const MOST_CARDS: usize = 10;
/// With more commits than this, a gate's diffs start folded.
const OPEN_DIFFS: usize = 3;

/// In place of a summary, which would name a command.
pub fn gist(run: &Inspection, index: NodeIndex) -> Option<&'static str> {
    Some(match run.ask(index)? {
        Ask::Gate if is_approval(run, index) => "needs approval",
        Ask::Gate => "the review failed",
        Ask::Question => "has a question",
        Ask::Permission => "needs permission",
        Ask::Verdict => "needs a verdict",
    })
}

fn is_approval(run: &Inspection, index: NodeIndex) -> bool {
    matches!(run.nodes[index].task.as_deref(), Some(Task::Approval { .. }))
}

/// `is_brief`: among those of other runs, where diffs start folded.
pub async fn of_run(visit: &Visit, run: &Inspection, is_brief: bool) -> Result<Markup> {
    let mut cards = Vec::new();
    for index in run.asking().take(MOST_CARDS) {
        cards.push(card(visit, run, index, is_brief).await?);
    }
    let more = run.asking().len().saturating_sub(MOST_CARDS);
    Ok(html! {
        @for card in cards { (card) }
        @if more > 0 {
            p.hint { a href={ "/runs/" (run.id) "?status=waiting" } { (count(more, "more node")) " of " (run.plan.name) } " will follow these." }
        }
    })
}

pub async fn card(visit: &Visit, run: &Inspection, index: NodeIndex, is_brief: bool) -> Result<Markup> {
    let (node, id) = (&run.nodes[index], &run.plan.nodes[index].id);
    // Whatever is decided is in `key`, so that a card is replaced, and never altered, when that changes.
    let (title, key, body) = match (run.ask(index), node.gate.as_deref(), node.job.as_deref()) {
        (Some(Ask::Gate), Some(gate), _) => {
            let title = if is_approval(run, index) { "Approval" } else { "Failed review" };
            (
                title,
                gate.parked_at.unwrap_or_default().0.to_string(),
                decision(visit, run, index, gate, is_brief).await?,
            )
        }
        (Some(ask), _, Some(job)) => {
            let key = format!("{}-{}", job.turns, job.awaited_permission().map_or("", |request| &request.key));
            let (title, body) = of_job(visit, run, job, ask).await?;
            (title, key, body)
        }
        _ => return Ok(html! {}),
    };
    Ok(html! {
        section.panel.ask #{ "ask-" (run.id) "-" (id) "-" (key) } {
            header {
                (icon("waiting")) h2 { (title) }
                span.place {
                    @if run.origin.purpose == Purpose::Mission {
                        a href={ "/runs/" (run.id) } { (run.plan.name) } " / " a href=(node_url(run.id, id)) { (id) }
                    } @else if let Some(job) = &node.job {
                        a href={ "/jobs/" (job.id) } { "Job " (short(job.id)) }
                    }
                }
                @if let Some(at) = node.gate.as_ref().and_then(|gate| gate.parked_at) { span.end { (moment(at)) } }
            }
            .stack.padded { (body) }
        }
    })
}

/// The form, or why the caller may not use it.
fn if_permitted(visit: &Visit, needs: &[Need<'_>], form: Markup) -> Markup {
    match needs.iter().try_for_each(|&need| permit(&visit.caller, need)) {
        Ok(()) => form,
        Err(refusal) => html! { p.hint { "This is not for you to answer: " (sentence(refusal.message())) } },
    }
}

async fn decision(visit: &Visit, run: &Inspection, index: NodeIndex, gate: &Gate, is_brief: bool) -> Result<Markup> {
    let message = match run.nodes[index].task.as_deref() {
        Some(Task::Approval { message, .. }) => run.text(message).await?,
        _ => String::new(),
    };
    let commits: Vec<_> = gate.tips.iter().map(|tip| tip.commits.head.as_str()).collect();
    let is_approval = is_approval(run, index);
    let form = html! {
        form.stack method="post" action={ "/runs/" (run.id) "/gate" } {
            input type="hidden" name="node" value=(run.plan.nodes[index].id);
            input type="hidden" name="commits" value=(commits.join(" "));
            @let purpose = if is_approval { "Comment (optional)" } else { "Feedback for the agents (optional)" };
            textarea name="text" rows="2" placeholder=(purpose) aria-label=(purpose) {}
            .actions {
                @if is_approval {
                    button.primary name="action" value="approve" {
                        "Approve" @if !commits.is_empty() { @if commits.len() == 1 { " this commit" } @else { " these commits" } }
                    }
                } @else {
                    @if !commits.is_empty() { button.primary name="action" value="return" { "Return to the agents" } }
                    button name="action" value="review_again" { "Review again" }
                    button name="action" value="accept" data-confirm="Accept this work although its review failed?" { "Accept anyway" }
                }
                button.danger name="action" value="reject" data-confirm="Reject? The gate fails, and what follows it is blocked." { "Reject" }
            }
        }
    };
    Ok(html! {
        @if !message.trim().is_empty() { p.prose { (message.trim()) } }
        (evidence(visit, run, index, gate, !is_brief).await?)
        (if_permitted(visit, &[run.to_decide(index)], form))
    })
}

/// The exact commits of a gate, with the checks and reviews of those commits and no others.
pub async fn evidence(visit: &Visit, run: &Inspection, index: NodeIndex, gate: &Gate, is_open: bool) -> Result<Markup> {
    let mut parts = Vec::new();
    if let Some(review) = &gate.review {
        parts.push(block(&run.text(&review.text).await?));
    }
    for tip in &gate.tips {
        parts.push(commit(visit, run, index, tip, is_open && gate.tips.len() <= OPEN_DIFFS).await?);
    }
    Ok(html! { @for part in parts { (part) } })
}

async fn commit(visit: &Visit, run: &Inspection, gate: NodeIndex, tip: &Tip, is_open: bool) -> Result<Markup> {
    let (head, place) = (&tip.commits.head, format!("{}-{}-{}", run.id, run.plan.nodes[gate].id, tip.node));
    let job = run.plan.index.get(&tip.node).and_then(|&index| run.nodes[index].job.as_deref());
    let mut passes = job.iter().flat_map(|job| &job.passes).rev();
    let pass = passes.find(|pass| pass.checkpoint.iter().any(|at| at.heads().values().any(|each| *each == head)));
    let mut findings = Vec::new();
    if let Some(pass) = pass {
        let mut reports = Vec::new();
        for text in pass.earlier.iter().map(|report| &report.text).chain(pass.judgement.text()) {
            reports.push(run.text(text).await?);
        }
        reports.extend(pass.judgement.error().map(str::to_owned));
        let label = if pass.judgement.is_accepted() { "Checks passed" } else { "Checks failed" };
        findings.push((passes::outcome(pass), label.to_owned(), reports.join("\n")));
    }
    for (index, other) in run.nodes.iter().enumerate().filter(|(index, _)| *index != gate) {
        let other = other.gate.as_ref().filter(|other| other.tips.iter().any(|seen| seen.commits.head == *head));
        let Some(review) = other.and_then(|other| other.review.as_ref()) else { continue };
        let state = if review.pass { "passed" } else { "failed" };
        findings.push((state, format!("Review {state} ({})", run.plan.nodes[index].id), run.text(&review.text).await?));
    }
    let may_read = job.is_some_and(|job| visit.may(Need::ReadJob(JobRef::of(run, job.id, &visit.caller.catalog))));
    let repository = job.and_then(|job| job.checkpoint.as_ref()?.repositories.keys().next());
    let closing = job.and_then(|job| job.closing.as_ref()).filter(|closing| closing.by.is_some());
    Ok(html! {
        .commit {
            header {
                @match job.filter(|_| may_read) {
                    Some(job) => { a href={ "/jobs/" (job.id) } { strong { (tip.title) } } }
                    None => { strong { (tip.title) } }
                }
                code { (head) }
            }
            @if pass.is_none() { p.notice.warn { "No check has judged this commit." } }
            @if let Some(closing) = closing { p.notice.warn { (sentence(&closing.reason)) } }
            @for (state, label, report) in &findings {
                details.fold {
                    summary { (icon(state)) (label) }
                    @if report.trim().is_empty() { p.hint { "There is no report." } } @else { (block(report)) }
                }
            }
            @if tip.commits.base == *head {
                p.hint { "It has no commit of its own." }
            } @else if let (Some(job), Some(repository)) = (job, repository) {
                @if may_read || visit.may(run.to_decide(gate)) {
                    @let label = html! { "Changes since " (super::commit(tip.commits.base.as_str())) };
                    (diff::lazy(&place, (job.id, repository, head.as_str()), label, is_open))
                }
            }
        }
    })
}

async fn of_job(visit: &Visit, run: &Inspection, job: &Job, ask: Ask) -> Result<(&'static str, Markup)> {
    let title = match ask {
        Ask::Permission => "Permission request",
        Ask::Question => "Question",
        Ask::Gate | Ask::Verdict => "Verdict",
    };
    let reference = JobRef::of(run, job.id, &visit.caller.catalog);
    if !visit.may(Need::ReadJob(reference)) {
        return Ok((title, html! { p.hint { "This is for those who may read its job." } }));
    }
    let body = if let Some(request) = job.awaited_permission().filter(|_| ask == Ask::Permission) {
        let form = html! {
            form.stack method="post" action={ "/jobs/" (job.id) "/permission" } {
                input type="hidden" name="request" value=(request.key);
                textarea name="message" rows="1" placeholder="Message for the agent (optional)" aria-label="Message for the agent" {}
                .actions {
                    button.primary name="allow" value="true" { "Allow" }
                    button.danger name="allow" value="false" { "Deny" }
                }
            }
        };
        let input = indented(&run.text(&request.input).await?);
        html! {
            p { "The agent wants to call " code { (request.tool) } " with:" }
            pre.block tabindex="0" { "\n" (diff::visible(&input)) }
            (if_permitted(visit, &[Need::UserRole(Role::Member), Need::SendToJob(reference)], form))
        }
    } else if let Some(question) = job.question() {
        html! {
            p.prose { (run.text(question).await?.trim()) }
            (if_permitted(visit, &[Need::SendToJob(reference)], composer(job)))
        }
    } else {
        html! {
            p { "This job has no verifier, so it waits for someone to " a href={ "/jobs/" (job.id) } { "look at its work" } " and close it." }
            (if_permitted(visit, &[Need::CloseJob(reference)], closer(job)))
        }
    };
    Ok((title, body))
}

pub fn composer(job: &Job) -> Markup {
    let is_answer = job.question().is_some();
    let purpose = if is_answer { "Your answer" } else { "Send the agent a message" };
    html! {
        form.composer method="post" action={ "/jobs/" (job.id) "/input" } {
            input type="hidden" name="is_answer" value=(is_answer);
            textarea name="message" rows="2" required placeholder=(purpose) aria-label=(purpose) data-submits {}
            button.primary title="Ctrl+Enter" { @if is_answer { "Answer" } @else { "Send" } }
        }
    }
}

pub fn closer(job: &Job) -> Markup {
    let commits: Vec<_> = job.heads().map(|head| head.as_str()).collect();
    let at: String = job.heads().map(|head| format!(" at {}", head.short())).collect();
    html! {
        // By its id, the form is emptied when the job moves on.
        form.closer #{ "close-" (job.id) "-" (commits.join("-")) } method="post" action={ "/jobs/" (job.id) "/close" } {
            input type="hidden" name="commits" value=(commits.join(" "));
            label.field {
                span { "Verdict" }
                select name="verdict" required {
                    option value="" { "Choose…" }
                    option value="accomplished" { "Accomplished: deliver" }
                    option value="failed" { "Failed" }
                    option value="abandoned" { "Abandoned" }
                }
            }
            label.field { span { "Score" } input name="score" type="number" min="0" max="1" step="any" placeholder="0 to 1"; }
            button data-confirm={ "Close this job" (at) "? It cannot be opened again." } { "Close job" }
        }
    }
}
