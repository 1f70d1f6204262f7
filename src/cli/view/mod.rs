//! A run, as people and programs read it.

pub mod job;
mod live;
mod node;
mod plain;
mod run;
pub mod transcript;

pub use node::JobOutput;
pub use run::{json, outcome, report, summary};

use self::{live::Live, plain::Plain};
use super::output;
use crate::proto::muster::{Run, RunEvent, TranscriptEntry};

/// The next step, for a node that [`waits_for_worker`].
pub const NO_WORKER: &str = "every worker for it is busy, or none runs; `muster worker` starts one";

pub fn waits_for_worker(summary: &str) -> bool {
    summary.starts_with("waiting for a worker") || summary.starts_with("waiting for a member")
}

pub fn is_live() -> bool {
    console::user_attended_stderr() && !console::is_dumb()
}

/// A run's progress, on stderr.
pub enum Progress {
    Live(Live),
    Plain(Plain),
}

impl Progress {
    pub fn new(run: &Run) -> Self {
        output::note(run::title(run));
        if is_live() { Self::Live(Live::new(run)) } else { Self::Plain(Plain::default()) }
    }

    pub fn record(&mut self, event: &RunEvent) {
        match self {
            Self::Live(live) => live.record(event),
            Self::Plain(plain) => plain.record(event),
        }
    }

    /// Shows what an agent has said or done.
    pub fn say(&mut self, said: &TranscriptEntry) {
        let lines = transcript::brief(said);
        match self {
            Self::Live(live) => live.print(lines),
            Self::Plain(_) => lines.iter().for_each(output::note),
        }
    }

    pub fn tick(&mut self) {
        match self {
            Self::Live(live) => live.draw(),
            Self::Plain(plain) => plain.print_long_waits(),
        }
    }

    /// Makes room for other messages, until the next tick.
    pub fn clear(&mut self) {
        if let Self::Live(live) = self {
            live.clear();
        }
    }

    pub fn finish(self, run: &Run) {
        if let Self::Live(mut live) = self {
            live.finish(run);
        }
    }
}
