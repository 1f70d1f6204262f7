//! What a run has produced and used, as the published messages and as their JSON forms.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{finding, mission};
use crate::{
    engine::Run,
    plan::NodeKind,
    proto::{
        gibson::{harness::v1 as proto, types::v1::MissionRunSummary},
        typed,
    },
    types::{ComponentKind, Timestamp},
};

/// What can be counted from a run alone.
#[derive(Default)]
pub struct Tally {
    duration: Duration,
    pub turns: i32,

    pub tokens: i64,
    tool_calls: i32,
    agent_calls: i32,
    pub findings: i32,
    by_severity: BTreeMap<String, i32>,
}

impl Tally {
    pub fn of(run: &Run, now: Timestamp) -> Self {
        let duration = run.started_at.map(|start| run.ended_at.unwrap_or(now).since(start)).unwrap_or_default();
        let mut tally = Self {
            duration,
            findings: run.findings as i32,
            tokens: run.spent.tokens.try_into().unwrap_or(i64::MAX),
            ..Self::default()
        };
        for (node, state) in run.plan.nodes.iter().zip(&run.nodes) {
            let ran = state.started_at.is_some() && !run.origin.kept.contains_key(&node.id);
            let tries = i32::from(ran && state.retry_at.is_none()) + state.retries as i32;
            match &node.kind {
                NodeKind::Tool { .. } | NodeKind::Plugin { .. } => tally.tool_calls += tries,
                NodeKind::Agent { .. } => tally.agent_calls += tries,
                NodeKind::Job(spec) => {
                    for job in state.job.iter().chain(&state.past_jobs) {
                        tally.turns += job.turns as i32;
                        *match spec.verifiers().first().map(|verifier| verifier.component.kind) {
                            Some(ComponentKind::Agent) => &mut tally.agent_calls,
                            _ => &mut tally.tool_calls,
                        } += job.passes.len() as i32;
                    }
                }
                _ => {}
            }
            for found in &state.findings {
                *tally.by_severity.entry(finding::severity_word(found.severity)).or_default() += 1;
            }
        }
        Self { agent_calls: tally.agent_calls + tally.turns, ..tally }
    }

    pub fn duration_ms(&self) -> i64 {
        self.duration.as_millis() as i64
    }

    fn duration_ns(&self) -> u64 {
        self.duration.as_nanos() as u64
    }

    pub fn findings_that_are(&self, severity: &str) -> i32 {
        self.by_severity.get(severity).copied().unwrap_or(0)
    }
}

/// The ids of the first nodes that are under way.
fn phase(run: &Run) -> String {
    let nodes = run.plan.nodes.iter().zip(&run.nodes);
    let going = nodes.filter(|(_, state)| state.started_at.is_some() && !state.status.has_ended());
    going.take(10).map(|(node, _)| node.id.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn status(run: &Run, now: Timestamp) -> proto::MissionStatusInfo {
    let tally = Tally::of(run, now);
    proto::MissionStatusInfo {
        status: mission::status(run.status).into(),
        progress: run.progress(),
        phase: phase(run),
        token_usage: tally.tokens,
        duration_ms: tally.duration_ms(),
        finding_counts: tally.by_severity,
        error: run.error.clone().unwrap_or_default(),
    }
}

pub fn status_json(run: &Run, now: Timestamp) -> Value {
    let tally = Tally::of(run, now);
    json!({
        "status": run.status,
        "progress": run.progress(),
        "phase": phase(run),
        "finding_counts": tally.by_severity,
        "token_usage": tally.tokens,
        "duration": tally.duration_ns(),
        "error": run.error.as_deref().unwrap_or_default(),
    })
}

/// A run, with what the store keeps beside it.
pub struct Results {
    pub run: Arc<Run>,
    pub tally: Tally,
    /// By node id. `None`: the node has none.
    pub outputs: BTreeMap<String, Option<Box<RawValue>>>,
    pub findings: Vec<Value>,
}

#[derive(Serialize)]
struct ResultsJson<'a> {
    #[serde(flatten)]
    fields: Value,
    /// Unparsed, so that numbers keep every digit.
    output: &'a BTreeMap<String, Option<Box<RawValue>>>,
}

fn rfc3339(time: Timestamp) -> String {
    prost_types::Timestamp::from(time).to_string()
}

impl Results {
    /// About what they add to a reply.
    pub fn bytes(&self) -> usize {
        let outputs =
            self.outputs.iter().map(|(id, output)| id.len() + output.as_ref().map_or(0, |json| json.get().len()));
        outputs.chain(self.findings.iter().map(|finding| finding.to_string().len())).sum()
    }

    pub fn result(self) -> proto::MissionResult {
        let Self { run, tally, outputs, findings } = self;
        let output =
            outputs.into_iter().map(|(id, json)| (id, typed::of_text(json.as_deref().map_or("null", RawValue::get))));
        proto::MissionResult {
            mission_id: run.id.to_string(),
            status: mission::status(run.status).into(),
            findings: findings.into_iter().map(finding::message).collect(),
            output: output.collect(),
            metrics: Some(proto::MissionMetrics {
                duration_ms: tally.duration_ms(),
                tokens_used: tally.tokens,
                cost_usd: run.spent.cost.usd(),
                tool_calls: tally.tool_calls,
                agent_calls: tally.agent_calls,
                findings_count: tally.findings,
            }),
            error: run.error.clone().unwrap_or_default(),
            completed_at: run.ended_at.map_or(0, Timestamp::millis),
        }
    }

    pub fn summary(self, number: u64) -> MissionRunSummary {
        let (status, created_at, ended_at) = (self.run.status, self.run.created_at, self.run.ended_at);
        let proto::MissionResult { mission_id, findings, output, metrics, error, .. } = self.result();
        let metrics = metrics.unwrap_or_default();
        MissionRunSummary {
            mission_id,
            run_number: number as i32,
            status: status.to_string(),
            findings_count: metrics.findings_count,
            created_at: created_at.seconds(),
            completed_at: ended_at.map_or(0, Timestamp::seconds),
            output,
            findings,
            error,
            duration_ms: metrics.duration_ms,
            tool_calls: metrics.tool_calls,
            agent_calls: metrics.agent_calls,
        }
    }

    /// With a `number`, it is an entry of the history.
    pub fn json(&self, number: Option<u64>) -> impl Serialize {
        let Self { run, tally, .. } = self;
        let mut fields = json!({
            "mission_id": run.id,
            "status": run.status,
            "findings": self.findings,
            "metrics": {
                "duration": tally.duration_ns(),
                "tokens_used": tally.tokens,
                "cost_usd": run.spent.cost.usd(),
                "tool_calls": tally.tool_calls,
                "agent_calls": tally.agent_calls,
                "findings_count": tally.findings,
            },
            "error": run.error.as_deref().unwrap_or_default(),
            "completed_at": run.ended_at.map(rfc3339),
        });
        if let Some(number) = number {
            fields["run_number"] = number.into();
            fields["findings_count"] = tally.findings.into();
            fields["created_at"] = rfc3339(run.created_at).into();
        }
        ResultsJson { fields, output: &self.outputs }
    }
}
