//! Runs and their events in the words of `gibson.daemon.v1`.

use super::{results::Tally, summary::summary};
use crate::{
    engine::{Event, NodeEvent, Run, Status},
    proto::{
        gibson::{common::v1::TypedMap, daemon::v1 as proto, mission::v1::MissionConstraints},
        typed,
    },
    store::Catalog,
    types::Timestamp,
};

/// The labels of a run's origin.
pub const DEFINITION: &str = "definition";
pub const TARGET: &str = "target";
pub const DESCRIPTION: &str = "description";
pub const METADATA_PREFIX: &str = "metadata.";

fn label(run: &Run, key: &str) -> Option<String> {
    run.origin.labels.get(key).cloned()
}

/// A run with no such label belongs to the definition that has its name.
fn definition_id(run: &Run, catalog: &Catalog) -> String {
    let named = || catalog.missions.get(&run.plan.name).map(|mission| mission.id.to_string());
    label(run, DEFINITION).or_else(named).unwrap_or_default()
}

/// Both published enums of this name have these numbers.
pub fn status(status: Status) -> proto::MissionStatus {
    match status {
        Status::Pending => proto::MissionStatus::Pending,
        Status::Running | Status::Waiting => proto::MissionStatus::Running,
        Status::Paused => proto::MissionStatus::Paused,
        Status::Completed => proto::MissionStatus::Completed,
        Status::Failed | Status::Blocked => proto::MissionStatus::Failed,
        Status::Cancelled | Status::Skipped => proto::MissionStatus::Cancelled,
    }
}

pub fn info(run: &Run, catalog: &Catalog) -> proto::MissionInfo {
    let labels = run.origin.labels.iter();
    let metadata = labels.filter_map(|(key, value)| Some((key.strip_prefix(METADATA_PREFIX)?.into(), value.clone())));
    proto::MissionInfo {
        id: run.id.to_string(),
        status: run.status.to_string(),
        start_time: run.started_at.map_or(0, Timestamp::seconds),
        end_time: run.ended_at.map_or(0, Timestamp::seconds),
        finding_count: run.findings as i32,
        name: run.plan.name.clone(),
        description: label(run, DESCRIPTION).unwrap_or_else(|| run.plan.description.clone()),
        progress: run.progress(),
        mission_definition_id: definition_id(run, catalog),
        target_id: label(run, TARGET).unwrap_or_default(),
        metadata: metadata.collect(),
    }
}

pub fn mission(run: &Run, catalog: &Catalog, number: u64, constraints: Option<MissionConstraints>) -> proto::Mission {
    let totals = totals(run, run.created_at);
    proto::Mission {
        id: run.id.to_string(),
        name: run.plan.name.clone(),
        status: status(run.status).into(),
        target_id: label(run, TARGET).unwrap_or_default(),
        mission_definition_id: definition_id(run, catalog),
        constraints,
        metrics: Some(proto::MissionMetrics {
            turns_used: totals.turns_used,
            nodes_executed: totals.nodes_executed,
            nodes_failed: totals.nodes_failed,
            findings_count: totals.findings_count,
            critical_count: totals.critical_count,
            high_count: totals.high_count,
            medium_count: totals.medium_count,
            low_count: totals.low_count,
            tokens_used: totals.tokens_used,
        }),
        checkpoint: None,
        run_number: number as i32,
        created_at: run.created_at.millis(),
        updated_at: run.ended_at.or(run.started_at).unwrap_or(run.created_at).millis(),
        started_at: totals.started_at,
        completed_at: totals.completed_at,
    }
}

fn totals(run: &Run, now: Timestamp) -> proto::OperationResult {
    let tally = Tally::of(run, now);
    let count = |wanted: &[Status]| run.nodes.iter().filter(|node| wanted.contains(&node.status)).count() as i32;
    proto::OperationResult {
        status: run.status.to_string(),
        duration_ms: tally.duration_ms(),
        started_at: run.started_at.map_or(0, Timestamp::millis),
        completed_at: run.ended_at.map_or(0, Timestamp::millis),
        turns_used: tally.turns,
        tokens_used: tally.tokens,
        nodes_executed: count(&[Status::Completed, Status::Failed]),
        nodes_failed: count(&[Status::Failed]),
        findings_count: tally.findings,
        critical_count: tally.findings_that_are("critical"),
        high_count: tally.findings_that_are("high"),
        medium_count: tally.findings_that_are("medium"),
        low_count: tally.findings_that_are("low"),
        error_message: run.error.clone().unwrap_or_default(),
        error_code: String::new(),
    }
}

/// `run` is as the event left it. The steps inside a node have no published event.
pub fn event(run: &Run, event: &Event, at: Timestamp) -> Option<proto::MissionEvent> {
    let mut told = proto::MissionEvent { timestamp: at.seconds(), ..Default::default() };
    let mut status = run.status;
    let kind = match event {
        Event::Resumed { .. } if run.origin.held && run.started_at == Some(at) => "status",
        Event::Started(_) => "status",
        Event::Paused { .. } => "mission.paused",
        Event::Resumed { .. } => "mission.resumed",
        Event::Ended { error, .. } => {
            (told.error, told.result) = (error.clone().unwrap_or_default(), Some(totals(run, at)));
            // Published clients know two ways to end. The result has the exact one.
            if status == Status::Cancelled {
                status = Status::Failed;
            }
            "status"
        }
        Event::Node(id, event) => {
            let kind = match event {
                NodeEvent::Started => "node.started",
                NodeEvent::Retrying { .. } => "node.retrying",
                NodeEvent::Ended { status: Status::Completed, .. } => "node.completed",
                NodeEvent::Ended { status: Status::Skipped, .. } => "node.skipped",
                NodeEvent::Ended { status: Status::Blocked, .. } => "node.blocked",
                NodeEvent::Ended { .. } => "node.failed",
                _ => return None,
            };
            let index = run.plan.index[id];
            (told.node_id, told.message, status) = (id.to_string(), summary(run, index), run.nodes[index].status);
            if matches!(kind, "node.failed" | "node.retrying") {
                told.error = run.nodes[index].error.clone().unwrap_or_default();
            }
            kind
        }
    };
    if told.message.is_empty() {
        told.message = run.status.to_string();
    }
    told.data = Some(TypedMap { entries: [("status".to_owned(), typed::of(status.to_string().into()))].into() });
    Some(proto::MissionEvent { event_type: kind.to_owned(), mission_id: run.id.to_string(), ..told })
}

/// These messages repeat the fields of an event.
macro_rules! from_event {
    ($response:ident { $($rest:tt)* }) => {
        impl From<proto::MissionEvent> for proto::$response {
            fn from(event: proto::MissionEvent) -> Self {
                let proto::MissionEvent { event_type, timestamp, mission_id, node_id, message, data, error, result } = event;
                Self { event_type, timestamp, mission_id, node_id, message, data, error, result, $($rest)* }
            }
        }
    };
}

from_event!(RunMissionResponse {});
from_event!(ResumeMissionResponse { checkpoint_metadata: None });

impl From<proto::MissionEvent> for proto::SubscribeResponse {
    fn from(event: proto::MissionEvent) -> Self {
        Self {
            event_type: event.event_type.clone(),
            timestamp: event.timestamp,
            source: "mission".to_owned(),
            data: event.data.clone(),
            event: Some(proto::subscribe_response::Event::MissionEvent(event)),
        }
    }
}
