//! A job's console.

use axum::{
    Form,
    extract::{Path, Query},
    response::Html,
};
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Status;

use super::run::summary;
use crate::{
    api::{Headers, Inspection},
    auth::{JobRef, Need},
    console::{
        frame::Section,
        parts::{
            asks, badge, conversation, cost, diff, duration, fact, moment, node_url, number, passes, sentence, short,
            url,
        },
        reply::{Done, Page, Result},
        visit::Visit,
    },
    engine::{Ask, Job, Purpose},
    plan::NodeIndex,
    proto::{
        gibson::job::v1::{CloseJobRequest, InputKind, JobVerdict, SendInputRequest},
        muster::AnswerPermissionRequest,
    },
    types::text,
};

#[derive(Deserialize)]
pub struct Window {
    before: Option<u64>,
}

pub async fn show(visit: Visit, Path(id): Path<String>, Query(Window { before }): Query<Window>) -> Result<Page> {
    let Visit { ops, caller } = &visit;
    let (id, run) = ops.inspect_job(caller, &id).await?;
    let changed = run.changed_or_spoke();
    let (index, _, job) = run.job(id).ok_or_else(|| Status::not_found("there is no such job"))?;
    let goal = run.goal(id).await?;
    let said = ops.conversation_of_job(caller, &run, id, before).await?;
    let (reference, is_open) = (JobRef::of(&run, id, &caller.catalog), job.closing.is_none());
    let ask = run.ask(index).filter(|_| is_open);
    let state = match (&job.closing, ask, &run.nodes[index].work) {
        (Some(closing), ..) => closing.verdict.to_string(),
        (_, None, Some(_)) if job.worker.is_some() => "working".to_owned(),
        (_, None, Some(_)) => "queued".to_owned(),
        _ => "waiting".to_owned(),
    };
    let title = match run.nodes[index].job_task() {
        Some(task) => text::line(&task.title, 100),
        None => text::line(goal.trim().lines().next().unwrap_or("Job"), 100),
    };
    let is_judged = job.passes.last().is_some_and(|pass| pass.checkpoint == job.checkpoint);
    let unjudged = job.checkpoint.as_ref().filter(|checkpoint| !is_judged && !checkpoint.repositories.is_empty());
    let path = format!("/jobs/{id}");
    let page = |before: &str| url(&path, [("before", before)]);
    let body = html! {
        @if run.origin.purpose == Purpose::Mission {
            nav.crumbs aria-label="Breadcrumb" {
                a href={ "/runs/" (run.id) } { (run.plan.name) " " (short(run.id)) } " / "
                a href=(node_url(run.id, &run.plan.nodes[index].id)) { (run.plan.nodes[index].id) }
            }
        }
        header.heading { h1 { (title) } span #job-state { (badge(&state)) } }
        p.lead { (sentence(&job.closing.as_ref().map_or_else(|| summary(&run, index), |closing| closing.reason.clone()))) }
        #asks.stack { @if ask.is_some() { (asks::card(&visit, &run, index, false).await?) } }
        .split {
            .stack {
                @if !job.passes.is_empty() || unjudged.is_some() {
                    section.panel #passes {
                        header { h2 { "Passes" } }
                        .stack.padded {
                            (passes::list(&run, job, None, true).await?)
                            @if let Some(checkpoint) = unjudged {
                                p.hint { "Its latest work, which no pass has judged:" }
                                (passes::changes("latest", id, checkpoint, true))
                            }
                        }
                    }
                }
                section.panel #talk {
                    header { h2 { "Transcript" } }
                    (conversation::show(&run, Some(job), &said, before.is_none(), page).await?)
                    @if is_open && ask != Some(Ask::Question) && visit.may(Need::SendToJob(reference)) {
                        footer { (asks::composer(job)) }
                    }
                }
            }
            aside.stack {
                section.panel { header { h2 { "Goal" } } p.prose.padded.bounded tabindex="0" { (text::clip(goal.trim(), 20_000)) } }
                @if let Some(deliverables) = passes::deliverables(job) {
                    section.panel #deliverables { header { h2 { "Deliverables" } } .padded { (deliverables) } }
                }
                section.panel #facts { (facts(&visit, &run, index, job)) }
                @if is_open && ask != Some(Ask::Verdict) && visit.may(Need::CloseJob(reference)) {
                    section.panel #close { header { h2 { "Close" } } .padded { (asks::closer(job)) } }
                }
            }
        }
    };
    Ok(Page::new(if run.origin.purpose == Purpose::Mission { Section::Runs } else { Section::Banks }, title, body)
        .live(changed))
}

fn facts(visit: &Visit, run: &Inspection, index: NodeIndex, job: &Job) -> Markup {
    let bank = JobRef::of(run, job.id, &visit.caller.catalog).bank;
    let acceptance = run.job_spec(index).and_then(|(spec, _)| spec.acceptance.as_ref());
    html! {
        dl.facts.listed.padded {
            @if let Some(bank) = bank {
                (fact("Bank", html! { @if visit.may(Need::ReadBank(bank)) { a href={ "/banks/" (bank.id) } { (bank.name) } } @else { (bank.name) } }))
            }
            @if let Some(acceptance) = acceptance {
                @for verifier in &acceptance.verifiers { (fact("Verifier", verifier.component.to_string())) }
                (fact("Passing score", acceptance.passing_score.to_string()))
                (fact("Passes", format!("{} of {}", job.passes_used(), acceptance.max_passes)))
            }
            (fact("Turns", job.turns))
            (fact("Cost", cost(job.spent.cost.usd(), job.metered || job.turns == 0)))
            @if job.spent.tokens > 0 { (fact("Tokens", number(job.spent.tokens))) }
            (fact("Opened", moment(job.opened_at)))
            (fact("By", run.origin.by.to_string()))
            (fact(if job.closed_at.is_some() { "Took" } else { "For" }, duration(job.opened_at, job.closed_at)))
            @if let Some(by) = job.closing.as_ref().and_then(|closing| closing.by.as_ref()) { (fact("Closed by", by.to_string())) }
            (fact("Id", html! { span.id.whole { (job.id) } }))
        }
    }
}

#[derive(Deserialize)]
pub struct Commit {
    repository: String,
    commit: String,
}

pub async fn diff(
    Visit { ops, caller }: Visit,
    Path(job): Path<String>,
    Query(at): Query<Commit>,
) -> Result<Html<String>> {
    let diff = ops.read_diff(&caller, &job, &at.repository, &at.commit).await?;
    Ok(Html(diff::show(&diff, &job).into_string()))
}

#[derive(Deserialize)]
pub struct Input {
    message: String,
    is_answer: bool,
}

pub async fn send(Visit { ops, caller }: Visit, Path(job_id): Path<String>, Form(input): Form<Input>) -> Result<Done> {
    let kind = if input.is_answer { InputKind::Answer } else { InputKind::Turn }.into();
    let request = SendInputRequest { job_id, message: input.message, kind, ..Default::default() };
    ops.send_input(&caller, request, Headers::default()).await?;
    Ok(Done::Stay)
}

#[derive(Deserialize)]
pub struct Answer {
    request: String,
    allow: bool,
    message: String,
}

pub async fn allow(
    Visit { ops, caller }: Visit,
    Path(job_id): Path<String>,
    Form(answer): Form<Answer>,
) -> Result<Done> {
    let Answer { request: request_id, allow, message } = answer;
    ops.answer_permission(&caller, AnswerPermissionRequest { job_id, request_id, allow, message }).await?;
    Ok(Done::Stay)
}

#[derive(Deserialize)]
pub struct Closing {
    verdict: String,
    score: String,
    commits: String,
}

pub async fn close(
    Visit { ops, caller }: Visit,
    Path(job_id): Path<String>,
    Form(closing): Form<Closing>,
) -> Result<Done> {
    let verdict = JobVerdict::from_str_name(&format!("JOB_VERDICT_{}", closing.verdict.to_uppercase()));
    let score = if closing.score.is_empty() { Ok(0.0) } else { closing.score.parse() };
    let score = score.map_err(|_| Status::invalid_argument("the score must be a number from 0 to 1"))?;
    let (verdict, commits) = (verdict.unwrap_or_default().into(), Some(closing.commits));
    let request = CloseJobRequest { job_id, verdict, score, commits, ..Default::default() };
    ops.close_job(&caller, request, Headers::default()).await?;
    Ok(Done::Stay)
}
