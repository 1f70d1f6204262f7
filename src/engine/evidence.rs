//! What a job's turns leave behind, and what verifiers say of it.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Blob, Spent, Text};
use crate::types::{CommitId, Name, Score};

/// All that is needed to check the job's work, deliver it, or go on with it on another machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The lease of the turn that made it. 0: it is where a subticket starts.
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
    /// The changes from `base` as text, since the server runs no git. No rule reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Blob>,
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
    /// What the verifiers before the last one said.
    pub earlier: Vec<Report>,
    /// By the whole job, up to here.
    pub spent: Spent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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

impl Checkpoint {
    pub fn bundles(&self) -> impl Iterator<Item = Blob> {
        self.repositories.values().filter_map(|commits| commits.bundle)
    }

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
