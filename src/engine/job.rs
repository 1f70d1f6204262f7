//! A job: its checkpoint, the evidence about it, and how it closed.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Blob, NodeEvent, Step, Text};
use crate::{
    plan::{DeliverableKind, JobSpec, Repository},
    types::{CommitId, JobId, MemberId, Name, Principal, Score, Timestamp, WorkerId},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub opened_at: Timestamp,
    pub last_input_at: Timestamp,
    pub(super) active_at: Timestamp,
    /// Who took the latest turn.
    pub member: Option<MemberId>,
    pub worker: Option<WorkerId>,
    pub turns: u32,
    /// How the latest turn ended, if badly.
    pub turn_error: Option<String>,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub protection: Option<Protection>,
    pub passes: Vec<Pass>,
    pub closing: Option<Closing>,
    pub closed_at: Option<Timestamp>,
    pub deliverables: Vec<Deliverable>,
    pub delivery_log: Option<Text>,
}

/// All that is needed to check the job's work, deliver it, or go on with it on another machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The lease of the turn that made it.
    pub lease: u32,
    pub repositories: BTreeMap<Name, Commits>,
    pub state: Option<Blob>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Commits {
    pub base: CommitId,
    pub head: CommitId,
    /// Present exactly when `head` is not `base`.
    pub bundle: Option<Blob>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protection {
    pub protect: Vec<String>,
    pub unprotect: Vec<String>,
}

/// One attempt of the node: a judgement, and the commits that it is about.
#[derive(Debug, Clone, PartialEq)]
pub struct Pass {
    pub judgement: Judgement,
    pub checkpoint: Option<Arc<Checkpoint>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Judgement {
    Accepted(Report),
    Rejected(Report),
    /// The turn's work could not be kept, so there was nothing new to verify.
    Refused(Text),
    /// The verifier failed, or its report had the wrong shape.
    Error(String),
}

/// What a verifier said.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub pass: bool,
    pub score: Score,
    pub text: Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Accomplished,
    Failed,
    Abandoned,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Closing {
    pub verdict: Verdict,
    /// `None`: nobody gave one.
    pub score: Option<Score>,
    /// `None`: the job's node.
    pub by: Option<Principal>,
    pub reason: String,
}

/// A branch that was pushed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deliverable {
    pub repository: Name,
    pub commit: CommitId,
    pub url: String,
}

impl Checkpoint {
    pub fn heads(&self) -> BTreeMap<&Name, &CommitId> {
        self.repositories.iter().map(|(name, commits)| (name, &commits.head)).collect()
    }
}

impl Judgement {
    pub fn is_accepted(&self) -> bool {
        matches!(self, Self::Accepted(_))
    }

    pub fn score(&self) -> Option<Score> {
        match self {
            Self::Accepted(report) | Self::Rejected(report) => Some(report.score),
            Self::Refused(_) | Self::Error(_) => None,
        }
    }

    pub fn text(&self) -> Option<&Text> {
        match self {
            Self::Accepted(Report { text, .. }) | Self::Rejected(Report { text, .. }) | Self::Refused(text) => {
                Some(text)
            }
            Self::Error(_) => None,
        }
    }

    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Error(error) => Some(error),
            _ => None,
        }
    }
}

impl Job {
    pub(super) fn new(id: JobId, protection: Option<Protection>, at: Timestamp) -> Self {
        Self {
            id,
            opened_at: at,
            last_input_at: at,
            active_at: at,
            member: None,
            worker: None,
            turns: 0,
            turn_error: None,
            checkpoint: None,
            protection,
            passes: Vec::new(),
            closing: None,
            closed_at: None,
            deliverables: Vec::new(),
            delivery_log: None,
        }
    }

    pub(super) fn apply(&mut self, event: &NodeEvent, at: Timestamp) {
        self.active_at = at;
        match event {
            NodeEvent::Queued(Step::Turn) => self.last_input_at = at,
            NodeEvent::Leased { holder, .. } if holder.member.is_some() => {
                (self.member, self.worker) = (holder.member, Some(holder.worker));
            }
            NodeEvent::TurnEnded { error, checkpoint, .. } => {
                self.turns += 1;
                self.turn_error = error.clone();
                self.checkpoint = checkpoint.clone().or(self.checkpoint.take());
            }
            NodeEvent::Judged { judgement, protection } => {
                self.passes.push(Pass { judgement: judgement.clone(), checkpoint: self.checkpoint.clone() });
                self.protection = self.protection.take().or(protection.clone());
            }
            NodeEvent::JobClosed(closing) => (self.closing, self.closed_at) = (Some(closing.clone()), Some(at)),
            NodeEvent::Delivered { deliverables, log } => {
                (self.deliverables, self.delivery_log) = (deliverables.clone(), Some(log.clone()));
            }
            _ => {}
        }
    }

    pub fn commits(&self, repository: &Name) -> Option<&Commits> {
        self.checkpoint.as_ref()?.repositories.get(repository)
    }

    /// The repositories that would be delivered now, each with its commit.
    pub fn to_deliver<'a>(&'a self, spec: &'a JobSpec) -> impl Iterator<Item = (&'a Repository, &'a CommitId)> {
        let wanted = spec.repositories.iter().filter(|repository| repository.deliverable != DeliverableKind::None);
        wanted.filter_map(|repository| {
            let commits = self.commits(&repository.name).filter(|commits| commits.bundle.is_some())?;
            Some((repository, &commits.head))
        })
    }
}
