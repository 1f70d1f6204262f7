//! One line on a node: how it ended, or what it is doing or waiting for.

use crate::{
    engine::{Job, MAX_TRIES, Run, Status, Step, WorkState},
    plan::{NodeIndex, NodeKind},
    types::text,
};

pub fn summary(run: &Run, index: NodeIndex) -> String {
    let node = &run.nodes[index];
    match (node.status, &node.work, &node.job) {
        (Status::Pending, ..) => "waiting for its inputs".to_owned(),
        (Status::Cancelled, ..) => "stopped".to_owned(),
        (Status::Completed, _, Some(job)) => accomplished(run, index, job),
        (Status::Completed, _, None) => "done".to_owned(),
        (status, ..) if status.has_ended() => text::line(node.error.as_deref().unwrap_or_default(), 200),
        (_, Some(work), _) => match work.state {
            WorkState::Leased { .. } => activity(run, index),
            WorkState::Queued => format!("waiting for {}", run.needs(index).unwrap_or_default()),
            WorkState::Delayed { .. } => {
                format!("{}: waiting for try {} of {MAX_TRIES}", activity(run, index), work.failed_tries + 1)
            }
        },
        (_, None, Some(job)) if job.turns > 0 && max_passes(run, index) == 0 && job.closing.is_none() => {
            format!("no verifier: waiting for `muster job close {}`", job.id)
        }
        _ => "running".to_owned(),
    }
}

/// 0 for a job with no verifier.
pub fn max_passes(run: &Run, index: NodeIndex) -> u32 {
    run.job_spec(index).and_then(|(spec, _)| spec.acceptance.as_ref()).map_or(0, |acceptance| acceptance.max_passes)
}

/// What the node's present work is.
pub fn activity(run: &Run, index: NodeIndex) -> String {
    let node = &run.nodes[index];
    match (node.work.as_ref().map(|work| work.step), &node.job, &run.plan.nodes[index].kind) {
        (Some(Step::Turn), Some(job), _) => format!("turn {}", job.turns + 1),
        (Some(Step::Verify), Some(job), _) => {
            format!("checking pass {} of {}", job.passes.len() + 1, max_passes(run, index))
        }
        (Some(Step::Deliver), Some(job), _) => format!("pushing {}", job.id.branch()),
        (_, _, NodeKind::Tool { tool, .. }) => format!("running tool/{tool}"),
        _ => "running".to_owned(),
    }
}

fn accomplished(run: &Run, index: NodeIndex, job: &Job) -> String {
    let reason = job.closing.as_ref().map_or("", |closing| &closing.reason);
    let mut repositories = run.job_spec(index).into_iter().flat_map(|(spec, _)| &spec.repositories);
    let delivery = if !job.deliverables.is_empty() {
        format!("pushed {}", job.id.branch())
    } else if repositories.any(|each| job.commits(&each.name).is_some_and(|commits| commits.bundle.is_some())) {
        "nothing to deliver, as the job asked".to_owned()
    } else {
        "no commit, so nothing to deliver".to_owned()
    };
    let crash =
        job.turn_error.as_ref().map(|error| format!(" (its last turn ended badly: {})", text::line(error, 100)));
    format!("{reason}; {delivery}{}", crash.unwrap_or_default())
}
