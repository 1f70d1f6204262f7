//! A run, as people and programs read it.

mod live;
mod node;
mod run;

pub use live::{Progress, is_live};
pub use node::JobOutput;
pub use run::{json, outcome, report, summary};
