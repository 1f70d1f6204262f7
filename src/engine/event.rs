//! What can happen to a run. These types are the storage format: add to them, and never change what is there.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Charge, Checkpoint, Closing, Decision, Deliverable, Found, Holder, Input, Judgement, Origin, Pause,
    PermissionAnswer, PermissionRequest, Protection, Release, Report, Reported, Rework, Share, Status, Step, Task,
    Text, Tip, origin::is_default,
};
use crate::types::{JobId, NodeId, Principal, Timestamp};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Started(Arc<Origin>),
    Paused { by: Principal },
    Resumed { by: Principal },
    Node(NodeId, NodeEvent),
    Ended { status: Status, error: Option<String> },
}

/// Each of these but a note ends the node's lease, if it has one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeEvent {
    /// The conditions on the node's edges have been evaluated.
    Guarded {
        /// The inputs whose edge is not taken.
        untaken: Vec<NodeId>,
    },
    /// Also for each retry.
    Started,
    Prepared(Arc<Task>),
    Queued(Step),
    Leased {
        lease: u32,
        holder: Holder,
        /// When the work fails if it has not been answered.
        #[serde(default, skip_serializing_if = "is_default")]
        until: Option<Timestamp>,
    },
    /// The work goes back to its queue, at once or at `retry_at`.
    Released {
        cause: Release,
        retry_at: Option<Timestamp>,
    },
    JobOpened(JobId),
    TurnEnded {
        reply: Text,
        error: Option<String>,
        /// `None`: the turn's work was refused, and the last checkpoint stands.
        checkpoint: Option<Arc<Checkpoint>>,
        #[serde(default, skip_serializing_if = "is_default")]
        pause: Option<Pause>,
        #[serde(default, skip_serializing_if = "is_default")]
        handoff: Option<Text>,
    },
    /// One of several verifiers has spoken, or one of a merge's.
    Checked(Report),
    Judged {
        judgement: Judgement,
        /// Set by the pass that fixes it, if the run began before any worker offered the verifier.
        #[serde(default, skip_serializing_if = "is_default")]
        protection: Option<Protection>,
    },
    JobClosed(Closing),
    Delivered {
        deliverables: Vec<Deliverable>,
        log: Text,
    },
    /// A subticket's closed job takes turns again.
    Reopened,
    /// The node is pending again, and also waits for these subtickets.
    Rewound {
        after: Vec<NodeId>,
    },
    /// A gate has fixed the commits that it is about.
    Shown(Vec<Tip>),
    Reviewed(Report),
    Parked,
    Decided(Decision),
    /// `id` is the job that its verifiers are told of.
    LandingBegan {
        id: JobId,
        tips: Vec<Tip>,
        approved: bool,
    },
    Merged(Arc<Checkpoint>),
    Note(Note),
    /// The node failed, and its retry policy starts it again.
    Retrying {
        error: String,
        at: Timestamp,
    },
    Ended {
        status: Status,
        output: Option<Text>,
        error: Option<String>,
    },
}

/// Something that happens beside the node's work, which goes on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Input(Input),
    Found(Vec<Found>),
    /// A `gibson.types.v1.FindingStatus`, which takes effect if the job is accomplished.
    FindingStatus {
        id: String,
        status: i32,
    },
    /// The id of the agent's conversation.
    Session(String),
    /// The agent could not go on with this conversation, and begins another.
    SessionLost(String),
    /// An external member has acknowledged an input.
    Begun,
    /// What an external member says that it has delivered.
    Reported(Reported),
    /// An external member has finished its wrap-up turn.
    WrappedUp,
    /// The job's member is gone, and any other of its bank may take it.
    Unseated,
    /// The worker that ran the run's shell nodes is gone, and any other may.
    Unhosted,
    Reserved(Charge),
    Settled(Vec<Charge>),
    Shared(Share),
    Asked(PermissionRequest),
    Answered(PermissionAnswer),
    /// One line on how the node ended.
    Summary(String),
    SentBack(Box<Rework>),
    /// The subtickets that this one builds on, and that have changed since.
    Outpaced(Vec<Tip>),
    /// The subticket has the work that it finished in the run that this one retries.
    Adopted,
    /// Someone has accepted the latest commit of a subticket that had failed. A retry takes it to In Review.
    Overridden(Closing),
    /// A subticket's latest commit has been merged.
    Landed,
}
