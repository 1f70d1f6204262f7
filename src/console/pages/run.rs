//! One run: its graph, and its nodes.

use std::collections::HashMap;

use axum::{
    Form,
    extract::{Path, Query},
};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    api::{Inspection, Ops},
    auth::{JobRef, Need},
    console::{
        frame::Section,
        parts::{
            asks, badge, cost, duration, fact,
            graph::{self, Graph},
            icon, moment, node_url, number, pager, passes, sentence, short, url, with_code, words,
        },
        reply::{Done, Page, Result},
        visit::Visit,
    },
    engine::{Job, Status},
    plan::{NodeIndex, NodeKind},
    proto::muster::{PauseRunRequest, ResumeRunRequest, RetryRunRequest, StopRunRequest},
};

const PAGE: usize = 100;
/// Of each job. Its own page has more.
const PASSES: usize = 5;
const STATUSES: [&str; 8] = ["waiting", "running", "failed", "pending", "completed", "blocked", "skipped", "cancelled"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    status: String,
    skip: usize,
}

/// A node that waits for a person is shown as waiting, whatever its kind.
pub fn state(run: &Inspection, index: NodeIndex) -> &'static str {
    run.ask(index).map_or(run.nodes[index].status, |_| Status::Waiting).into()
}

pub fn title(run: &Inspection, index: NodeIndex) -> &str {
    match &run.plan.nodes[index].kind {
        NodeKind::Loop(node) if run.plan.nodes[index].parent.is_none() && !node.title.is_empty() => &node.title,
        _ => &run.plan.nodes[index].id,
    }
}

pub fn summary(run: &Inspection, index: NodeIndex) -> String {
    asks::gist(run, index).map_or_else(|| run.summary(index), str::to_owned)
}

pub async fn show(visit: Visit, Path(id): Path<String>, Query(Filter { status, skip }): Query<Filter>) -> Result<Page> {
    let run = visit.ops.inspect_run(&visit.caller, &id).await?;
    let changed = run.changed();
    let mut counts = HashMap::<_, u64>::new();
    (0..run.nodes.len()).for_each(|index| *counts.entry(state(&run, index)).or_default() += 1);
    let wanted: Vec<_> =
        (0..run.nodes.len()).filter(|&index| status.is_empty() || state(&run, index) == status).collect();
    let mut rows = Vec::new();
    for &index in wanted.iter().skip(skip).take(PAGE) {
        rows.push(row(&visit, &run, index).await?);
    }
    let here = format!("/runs/{}", run.id);
    let page = |status: &str, skip: &str| url(&here, [("status", status), ("skip", skip)]) + "#nodes";
    let next = Some(skip.saturating_add(PAGE)).filter(|&next| next < wanted.len());
    let body = html! {
        (heading(&visit, &run).await)
        @if let Some(error) = &run.error { p.notice.bad[run.status == Status::Failed] { (sentence(error)) } }
        .panel { (graph(&run).draw()) }
        #asks.stack { (asks::of_run(&visit, &run, false).await?) }
        section #nodes {
            .toolbar {
                nav.tabs aria-label="Nodes" {
                    a href=(page("", "")) aria-current=[status.is_empty().then_some("true")] {
                        "All nodes " span.faint { (number(run.nodes.len() as u64)) }
                    }
                    @for tab in STATUSES.into_iter().filter(|tab| counts.contains_key(tab) || *tab == status) {
                        a href=(page(tab, "")) aria-current=[(tab == status).then_some("true")] {
                            (words(tab)) " " span.faint { (number(counts.get(tab).copied().unwrap_or(0))) }
                        }
                    }
                }
            }
            ol.panel.nodes { @for row in &rows { (row) } @if rows.is_empty() { li.hint { "There is no such node now." } } }
            (pager((skip > 0).then(|| page(&status, "")), next.map(|next| page(&status, &next.to_string()))))
        }
    };
    Ok(Page::new(Section::Runs, &run.plan.name, body).live(changed))
}

async fn heading(visit: &Visit, run: &Inspection) -> Markup {
    let may_retry =
        matches!(run.status, Status::Failed | Status::Cancelled) && visit.ops.may_retry(&visit.caller, run).await;
    let may_resume = visit.may(Ops::to_resume(run, &visit.caller));
    let action = |action: &str, question: Option<&str>| {
        html! { button.danger[question.is_some()] name="action" value=(action) data-confirm=[question] { (words(action)) } }
    };
    html! {
        header.heading {
            h1 { (run.plan.name) } span #run-status { (badge(run.shown_status().into())) }
            form.actions method="post" action={ "/runs/" (run.id) } {
                @if run.shows_definition_to(&visit.caller) {
                    a.button href={ "/builder?run=" (run.id) } { "Open in the builder" }
                }
                @match run.status {
                    Status::Running => { (action("pause", None)) }
                    Status::Paused | Status::Pending if may_resume => { (action("resume", None)) }
                    _ if may_retry => { (action("retry", None)) }
                    _ => {}
                }
                @if !run.status.has_ended() { (action("stop", Some("Stop this run? Its jobs are abandoned, and deliver nothing."))) }
            }
        }
        @if !run.plan.description.is_empty() { p.lead { (crate::types::text::clip(&run.plan.description, 1_000)) } }
        dl.facts {
            (fact("Started", moment(run.created_at)))
            (fact("By", run.origin.by.to_string()))
            (fact(if run.ended_at.is_some() { "Took" } else { "For" }, duration(run.created_at, run.ended_at)))
            (fact("Cost", cost(run.spent.cost.usd(), true)))
            @if run.spent.tokens > 0 { (fact("Tokens", number(run.spent.tokens))) }
            @if let Some(ticket) = &run.origin.ticket { (fact("Ticket", html! { a href={ "/tickets/" (ticket.id) } { (short(ticket.id)) } })) }
            (fact("Id", html! { span.id.whole { (run.id) } }))
        }
    }
}

/// The items of a `for_each` are left to the list. They come after all that the file has.
fn graph(run: &Inspection) -> Graph {
    let groups = run.plan.looped.as_ref().map_or(&[][..], |looped| &looped.groups);
    let group_of: HashMap<_, _> =
        groups.iter().enumerate().flat_map(|(at, group)| group.nodes.iter().map(move |id| (id.as_str(), at))).collect();
    let groups = groups.iter().map(|group| group.title.as_ref().unwrap_or(&group.id).clone()).collect();
    let mut graph = Graph { groups, ..Graph::default() };
    let written = run.plan.nodes.iter().take_while(|node| node.parent.is_none() || run.plan.looped.is_none());
    for (index, node) in written.enumerate() {
        graph.edges.extend(node.inputs.iter().map(|edge| edge.from).chain(node.parent).map(|from| (from, index)));
        graph.nodes.push(graph::Node {
            id: node.id.to_string(),
            title: title(run, index).to_owned(),
            detail: detail(run, index),
            state: Some(state(run, index)),
            group: group_of.get(&*node.id).copied(),
            href: node_url(run.id, &node.id),
            is_selected: false,
        });
    }
    graph
}

fn detail(run: &Inspection, index: NodeIndex) -> String {
    let (node, kind, items) = (&run.nodes[index], run.plan.nodes[index].type_name(), run.sub_nodes(index).len());
    match (asks::gist(run, index), node.job.as_ref().map(|job| job.passes.len())) {
        (Some(gist), _) => gist.to_owned(),
        _ if items > 0 => format!("{kind} · {} of {items}", run.ended_sub_nodes(index)),
        (_, Some(passes)) if node.status == Status::Running => format!("{kind} · pass {}", passes + 1),
        (_, Some(passes @ 1..)) => format!("{kind} · {passes} {}", if passes == 1 { "pass" } else { "passes" }),
        _ => kind.to_owned(),
    }
}

async fn row(visit: &Visit, run: &Inspection, index: NodeIndex) -> Result<Markup> {
    let (node, planned) = (&run.nodes[index], &run.plan.nodes[index]);
    let is_metered = node.job.as_ref().is_none_or(|job| job.metered || job.turns == 0);
    Ok(html! {
        li #{ "node-" (planned.id) } {
            .line {
                (icon(state(run, index)))
                a.row href=(node_url(run.id, &planned.id)) { (title(run, index)) }
                span.tag { (planned.type_name()) }
                span.gist { (with_code(&summary(run, index))) }
                @if node.job.is_some() || node.spent.cost.micros() > 0 { span.number { (cost(node.spent.cost.usd(), is_metered)) } }
                @if let Some(start) = node.started_at { span.number.took { (duration(start, node.ended_at)) } }
            }
            @if let Some(job) = &node.job { .stack.under { (job_card(visit, run, job, Some(PASSES)).await?) } }
        }
    })
}

/// What any reader of a run sees of a job, and for its own readers the way to more.
pub async fn job_card(visit: &Visit, run: &Inspection, job: &Job, most_passes: Option<usize>) -> Result<Markup> {
    let may_read = visit.may(Need::ReadJob(JobRef::of(run, job.id, &visit.caller.catalog)));
    let id = html! { span.id.whole { (job.id) } };
    Ok(html! {
        p.hint { "Job " @if may_read { a href={ "/jobs/" (job.id) } title="Open its console" { (id) } } @else { (id) } }
        (passes::list(run, job, most_passes, may_read).await?)
        (passes::deliverables(job).unwrap_or_default())
    })
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Steer {
    Pause,
    Resume,
    Stop,
    Retry,
}

pub async fn steer(Visit { ops, caller }: Visit, Path(run_id): Path<String>, Form(steer): Form<Steer>) -> Result<Done> {
    match steer {
        Steer::Pause => ops.pause_run(&caller, PauseRunRequest { run_id }).await?,
        Steer::Resume => ops.resume_run(&caller, ResumeRunRequest { run_id }).await?,
        Steer::Stop => ops.stop_run(&caller, StopRunRequest { run_id }).await?,
        Steer::Retry => {
            let new = ops.retry_run(&caller, RetryRunRequest { run_id, ..Default::default() }).await?;
            return Ok(Done::GoTo(format!("/runs/{}", new.id)));
        }
    };
    Ok(Done::Stay)
}
