//! What can be asked of a run.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Blob, Charge, Deliverable, Found, GateAction, GateCommand, Holder, Input, LandingOutcome, MemberReport,
    PermissionAnswer, PermissionRequest, Protection, Queue, Release, Report, Share, Status, Task, Text, Verdict,
};
use crate::types::{BankId, CommitId, JobId, MemberId, Name, NodeId, Principal, Score, WorkerId};

/// Names a command within its run. A run remembers those that changed it, and answers a repeat as it did the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CommandId(u64);

impl CommandId {
    /// The id of a lease's one result, however often the worker sends it.
    pub fn of_result(lease: u32) -> Self {
        Self(lease.into())
    }

    /// An id made from bits that the caller drew. It cannot be that of a result.
    pub fn of_request(bits: u64) -> Self {
        Self(bits | 1 << 63)
    }
}

#[derive(Debug, Clone)]
pub enum Command {
    /// Give the node's work to `holder`, if it still waits in `queue`. The work fails if it is not answered `within`
    /// that long, unless it is a turn, or a call with a timeout of its own.
    Lease {
        node: NodeId,
        queue: Queue,
        holder: Holder,
        within: Option<Duration>,
    },
    /// The result of a lease.
    Finish {
        lease: u32,
        worker: WorkerId,
        outcome: Outcome,
    },
    /// Take a lease back.
    Release {
        lease: u32,
        worker: WorkerId,
        cause: Release,
    },
    /// Findings from the holder of a lease, whose work goes on.
    Found {
        lease: u32,
        findings: Vec<Found>,
    },
    /// Settle a lease's model calls, and reserve the next unless [`Run::refusal_of`](super::Run::refusal_of) has a reason.
    Meter {
        lease: u32,
        settled: Vec<Charge>,
        next: Option<Charge>,
    },
    /// Charge a node for work that it has delegated.
    Share {
        node: NodeId,
        share: Share,
    },
    /// A turn's tool call waits for a person.
    AskPermission {
        lease: u32,
        request: PermissionRequest,
    },
    Gate(Box<GateCommand>),
    /// Nobody serves `queue`, where the node's work waits.
    Unserved {
        node: NodeId,
        queue: Queue,
    },
    /// Act on every deadline that has passed.
    Tick,
    Stop {
        by: Principal,
    },
    /// Start no node and lease no work. What is leased goes on, and so does the clock.
    Pause {
        by: Principal,
    },
    /// Also starts a pending run.
    Resume {
        by: Principal,
    },
    Job(JobId, JobCommand),
    Member(JobId, MemberId, MemberReport),
    BankDeleted(BankId),
}

#[derive(Debug, Clone)]
pub enum JobCommand {
    Close {
        verdict: Verdict,
        score: Score,
        by: Principal,
        /// What the verdict is about. `None`: whatever the job is at.
        commits: Option<BTreeSet<CommitId>>,
    },
    Send(Input),
    AnswerPermission(PermissionAnswer),
    OverrideChecks {
        by: Principal,
        reason: String,
        /// The subticket must still be at this one.
        commit: Option<CommitId>,
    },
    /// Give a finding a `gibson.types.v1.FindingStatus`, if the job is accomplished.
    FindingStatus {
        id: String,
        status: i32,
    },
    /// The id of the agent's conversation.
    Session(String),
}

/// How a piece of work ended.
#[derive(Debug, Clone)]
pub enum Outcome {
    /// The output of a call or an evaluation, as JSON. A condition's is `true` or `false`.
    Output(Text),
    OutputWithFindings(Text, Vec<Found>),
    /// The inputs whose edge has a condition that does not hold.
    Guard {
        untaken: Vec<NodeId>,
    },
    Prepared(Arc<Task>),
    /// A kill switch has tripped.
    Abort,
    /// A Loop's node has run. With an `error` it fails, and keeps its output.
    Ran {
        output: Option<Text>,
        summary: String,
        error: Option<String>,
    },
    Landing(LandingOutcome),
    /// The work can go on only later, which is not held against it.
    Postponed {
        wait: Duration,
        reason: String,
    },
    Turn(TurnOutcome),
    Verification {
        report: Report,
        protection: Protection,
    },
    Delivery {
        deliverables: Vec<Deliverable>,
        log: Text,
    },
    Failed {
        message: String,
        retryable: bool,
    },
    Interrupted,
}

#[derive(Debug, Clone)]
pub struct TurnOutcome {
    pub reply: Text,
    pub error: Option<String>,
    /// Why the turn's work could not be kept.
    pub refusal: Option<String>,
    /// Empty from an external member.
    pub repositories: Vec<RepositoryHead>,
    pub state: Option<Blob>,
    pub pause: Option<Pause>,
    /// What the agent passed to `finish_ticket`.
    pub handoff: Option<Text>,
}

/// Why a turn ended before the agent was done. Its work is kept, and not verified.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    Question(Text),
    Quota {
        wait: Duration,
        reason: String,
    },
    /// A cap, in words.
    Limit(String),
}

#[derive(Debug, Clone)]
pub struct RepositoryHead {
    pub name: Name,
    pub base: CommitId,
    pub head: CommitId,
    /// `None`: there is no commit, or no new one.
    pub bundle: Option<Blob>,
    pub diff: Option<Blob>,
}

/// Why a command changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such run")]
    NoSuchRun,
    #[error("another run already has this id")]
    IdTaken,
    #[error("the run has already ended as {0}")]
    RunEnded(Status),
    #[error("the run is {0}")]
    RunIs(Status),
    #[error("the job already has {0} inputs that no turn has read")]
    InboxFull(usize),
    #[error("a job can have at most {0} of these")]
    TooMany(usize),
    #[error("the run has no such job")]
    NoSuchJob,
    #[error("the job has been queued again for any member")]
    Requeued,
    #[error("the job is already closed as {0}")]
    JobClosed(Verdict),
    #[error("the node is not a gate that waits for a decision")]
    NotParked,
    #[error("this kind of gate does not take `{0}`")]
    WrongGate(GateAction),
    #[error("the commits named are not those that the gate now holds; look at it again")]
    StaleCommits,
    #[error("the review covers no such subticket to return")]
    NothingToReturn,
    #[error("the job has moved on to another commit; look at it again")]
    MovedOn,
    #[error("only the checks of a subticket that has finished a turn can be overridden")]
    NothingToOverride,
    /// The lease, or the wait in a queue, that the command is about is over.
    #[error("the work has moved on")]
    Stale,
}
