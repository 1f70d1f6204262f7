//! What can happen to a run. These types are the storage format: add to them, and never change what is there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Checkpoint, Closing, Deliverable, Holder, Judgement, Protection, Release, Status, Step, Text};
use crate::types::{BankId, JobId, Name, NodeId, Principal, Role, Tenant, Timestamp};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Started(Arc<Origin>),
    Node(NodeId, NodeEvent),
    Ended { status: Status, error: Option<String> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeEvent {
    Started,
    Queued(Step),
    Leased {
        lease: u32,
        holder: Holder,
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
    },
    Judged {
        judgement: Judgement,
        /// Set by the pass that fixes it, if the run began before any worker offered the verifier.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        protection: Option<Protection>,
    },
    JobClosed(Closing),
    Delivered {
        deliverables: Vec<Deliverable>,
        log: Text,
    },
    Ended {
        status: Status,
        output: Option<Text>,
        error: Option<String>,
    },
}

/// Everything that is fixed when a run starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub tenant: Tenant,
    /// Whom the run acts for.
    pub by: Principal,
    pub role: Role,
    /// The digest under which the mission's definition is stored.
    pub plan: String,
    pub variables: BTreeMap<String, String>,
    /// By the name or id that the mission uses.
    pub banks: BTreeMap<String, BankBinding>,
    /// By verifier, as its workers last offered it.
    pub protections: BTreeMap<Name, Protection>,
    /// The tenant's catalog that the run was checked against.
    pub revision: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BankBinding {
    pub id: BankId,
    pub name: Name,
    pub agent: Name,
    pub stale_limit: Duration,
}
