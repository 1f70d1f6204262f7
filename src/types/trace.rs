//! Where in a trace something happens.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{RunId, WorkId};

/// A span of a sampled trace, under which others are put.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    pub id: Uuid,
    /// 0: what is put here is the trace's root.
    pub span: u64,
}

impl Trace {
    /// A span of `run`. Its id is computed, so every replica gives it the same one, whenever it is asked.
    pub fn within(self, run: RunId, kind: &str, number: u64) -> Self {
        let (mut hasher, mut span) = (blake3::Hasher::new(), [0; 8]);
        hasher.update(run.0.as_bytes()).update(&number.to_le_bytes()).update(kind.as_bytes());
        hasher.finalize_xof().fill(&mut span);
        Self { span: u64::from_le_bytes(span).max(1), ..self }
    }

    pub fn of_lease(self, work: WorkId) -> Self {
        self.within(work.run, "lease", work.lease.into())
    }

    pub fn traceparent(self) -> String {
        format!("00-{}-{:016x}-01", self.id.simple(), self.span)
    }
}
