//! What a run adds to the World, and what its jobs change there. The findings themselves are stored beside the run.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{NodeEvent, Note, Refusal, transition::Transition};
use crate::plan::NodeIndex;

const MAX_CHANGES: usize = 10_000;

/// As much of a finding as the rules look at.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub id: String,
    /// A `gibson.types.v1.FindingSeverity`: 1 is the most severe, and 0 is unstated.
    pub severity: i32,
    pub has_evidence: bool,
}

impl Transition<'_> {
    /// Keeps those that the mission's constraints ask for, and that the node has not found before.
    pub(super) fn keep_findings(&mut self, index: NodeIndex, findings: &[Found]) {
        let constraints = &self.run.plan.constraints;
        let mut known: HashSet<_> = self.run.nodes[index].findings.iter().map(|found| &found.id).collect();
        let kept = findings.iter().filter(|found| {
            constraints.severity_threshold.is_none_or(|threshold| found.severity <= threshold)
                && (found.has_evidence || !constraints.require_evidence)
                && known.insert(&found.id)
        });
        let kept: Vec<_> = kept.cloned().collect();
        if !kept.is_empty() {
            self.emit_for(index, NodeEvent::Note(Note::Found(kept)));
        }
    }

    pub(super) fn change_finding(&mut self, index: NodeIndex, id: &str, status: i32) -> Result<(), Refusal> {
        if self.job(index).finding_changes.len() >= MAX_CHANGES {
            return Err(Refusal::TooMany(MAX_CHANGES));
        }
        self.emit_for(index, NodeEvent::Note(Note::FindingStatus { id: id.to_owned(), status }));
        Ok(())
    }
}
