//! Values that may be too large to sit in an event.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Bytes that are stored once, beside the run's events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub id: Uuid,
    pub size: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Text {
    Inline(Arc<str>),
    Stored { blob: Blob, start: Arc<str> },
}

impl Text {
    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(text) => text.len() as u64,
            Self::Stored { blob, .. } => blob.size,
        }
    }

    /// As much as is known without a read: enough for a summary.
    pub fn start(&self) -> &str {
        match self {
            Self::Inline(start) | Self::Stored { start, .. } => start,
        }
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::Inline(text.into())
    }
}
