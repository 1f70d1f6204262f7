//! The engine's and the store's types, as callers see them.

mod bank;
mod event;
pub mod finding;
mod job;
mod run;
mod summary;

pub use bank::{bank, member};
pub use event::event;
pub use job::{connector, job, part, repository};
pub use run::{listed_run, node, output_bytes, output_json, run, world_json};
