//! Small values that every layer shares.

mod amounts;
pub mod answer;
pub mod bulk;
mod ids;
pub mod json;
pub mod limits;
mod mask;
pub mod model;
mod names;
pub mod repository;
mod schedule;
pub mod service;
pub mod setting;
pub mod tally;
pub mod text;
mod ticket;
mod time;
pub mod tls;
mod trace;

pub use amounts::{Money, Score};
pub use ids::{
    BankId, CommitId, DefinitionId, JobId, MemberId, RunId, TargetId, TicketId, WorkId, WorkerId, derived_id,
};
pub use mask::{Mask, spellings};
pub use names::{Component, ComponentKind, Name, NodeId, Principal, Role, Tenant};
pub use schedule::Schedule;
pub use ticket::TicketStatus;
pub use time::Timestamp;
pub use trace::Trace;

/// A value that does not have the form its type needs.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{found}` is not {expected}")]
pub struct Malformed {
    found: String,
    expected: &'static str,
}

impl Malformed {
    pub fn new(found: impl ToString, expected: &'static str) -> Self {
        Self { found: text::line(&found.to_string(), 80), expected }
    }
}
