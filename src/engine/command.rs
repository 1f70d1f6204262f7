//! What can be asked of a run.

use serde::{Deserialize, Serialize};

use super::{Blob, Deliverable, Holder, Protection, Queue, Release, Report, Status, Text, Verdict};
use crate::types::{BankId, CommitId, JobId, Name, NodeId, Principal, Score, WorkerId};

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
    /// Give the node's work to `holder`, if it still waits in `queue`.
    Lease {
        node: NodeId,
        queue: Queue,
        holder: Holder,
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
    /// No worker serves `queue`, where the node's work has waited for too long.
    Unserved {
        node: NodeId,
        queue: Queue,
    },
    /// Act on every deadline that has passed.
    Tick,
    Stop {
        by: Principal,
    },
    CloseJob {
        job: JobId,
        verdict: Verdict,
        score: Score,
        by: Principal,
    },
    BankDeleted(BankId),
}

/// How a piece of work ended.
#[derive(Debug, Clone)]
pub enum Outcome {
    /// A tool's output, as JSON.
    Output(Text),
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
    pub repositories: Vec<RepositoryHead>,
    pub state: Option<Blob>,
}

#[derive(Debug, Clone)]
pub struct RepositoryHead {
    pub name: Name,
    pub base: CommitId,
    pub head: CommitId,
    /// `None`: there is no commit, or no new one.
    pub bundle: Option<Blob>,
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
    #[error("the run has no such job")]
    NoSuchJob,
    #[error("the job is already closed as {0}")]
    JobClosed(Verdict),
    /// The lease, or the wait in a queue, that the command is about is over.
    #[error("the work has moved on")]
    Stale,
}
