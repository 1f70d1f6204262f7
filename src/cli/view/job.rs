//! A job and its events, as the `job` commands print them.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    cli::output::{self, Format},
    proto::gibson::{
        bank::v1::Bank,
        job::v1::{self as api, JobEvent, JobEventKind},
    },
};

pub fn print_event(event: &JobEvent, format: Format) -> Result<()> {
    let kind = output::variant(event.kind().as_str_name(), "JOB_EVENT_KIND_");
    let state = output::variant(event.state().as_str_name(), "JOB_STATE_");
    let verdict = output::variant(event.verdict().as_str_name(), "JOB_VERDICT_");
    let message = event.input.as_ref().map_or(&event.message, |input| &input.message);
    if format.json {
        return output::json(&json!({
            "seq": event.seq,
            "at": output::time(event.occurred_at),
            "kind": kind,
            "state": state,
            "verdict": verdict,
            "message": message,
            "deliverable": event.deliverable.as_ref().map(deliverable),
        }));
    }
    let word = verdict.or(if event.kind() == JobEventKind::State { state } else { kind }).unwrap_or_default();
    let delivered = event.deliverable.as_ref().map(|each| format!("{} {}", each.r#ref, each.url));
    let text = output::clean(delivered.as_ref().unwrap_or(message)).trim().replace('\n', "\n              ");
    output::data(format!("{word:<12}  {text}").trim_end())
}

fn deliverable(deliverable: &api::Deliverable) -> Value {
    json!({
        "kind": output::variant(deliverable.kind().as_str_name(), "DELIVERABLE_KIND_"),
        "repository": deliverable.repository,
        "ref": deliverable.r#ref,
        "commit": deliverable.commit,
        "url": deliverable.url,
    })
}

pub fn describe(job: &api::Job, banks: &[Bank]) -> Value {
    let verdict = output::variant(job.verdict().as_str_name(), "JOB_VERDICT_");
    json!({
        "id": job.id,
        "bank": banks.iter().find(|bank| bank.id == job.bank_id).map(|bank| &bank.name),
        "bank_id": job.bank_id,
        "member_id": Some(&job.member_id).filter(|id| !id.is_empty()),
        "goal": job.spec.as_ref().map(|spec| &spec.goal),
        "state": output::variant(job.state().as_str_name(), "JOB_STATE_"),
        "verdict": verdict,
        "score": (verdict.is_some() && (job.attempts > 0 || job.score > 0.0)).then_some(job.score),
        "passes": job.attempts,
        "cost_usd": job.cost_usd,
        "tokens": job.tokens,
        "metered": job.metered,
        "summary": Some(&job.summary).filter(|summary| !summary.is_empty()),
        "question": Some(&job.question).filter(|question| !question.is_empty()),
        "permission_request": (!job.permission_request_id.is_empty()).then(|| {
            json!({"id": job.permission_request_id, "tool": job.permission_tool, "input": job.permission_input_json})
        }),
        "opened_at": output::time(job.opened_at),
        "closed_at": output::time(job.closed_at),
        "deliverables": job.deliverables.iter().map(deliverable).collect::<Value>(),
    })
}
