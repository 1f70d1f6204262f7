//! The engine's and the store's types, as callers see them.

mod bank;
mod event;
mod job;
mod run;
mod summary;

pub use bank::{bank, member};
pub use event::event;
pub use job::{connector, job, part, repository};
pub use run::{listed_run, output_json, run};
