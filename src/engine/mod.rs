//! The rules. There is no I/O, clock or randomness here: a run, a command and `now` decide what happens.
//!
//! A run is the fold of its events. Rules never assign to it; they emit an event, and [`Run::apply`] does the rest.
//! So whatever was decided in memory is what any replica gets back from the store.

mod brief;
mod command;
mod event;
mod graph;
mod job;
mod state;
mod transition;
mod value;
mod verify_loop;
mod work;

pub use brief::{Brief, Output};
pub use command::{Command, CommandId, Outcome, Refusal, RepositoryHead, TurnOutcome};
pub use event::{BankBinding, Event, NodeEvent, Origin};
pub use job::{Checkpoint, Closing, Commits, Deliverable, Job, Judgement, Pass, Protection, Report, Verdict};
pub use state::{Corrupt, NodeState, Run, Status};
pub use transition::Changes;
pub use value::{Blob, Text};
pub use work::{Holder, MAX_TRIES, Queue, Release, Step, Work, WorkState};
