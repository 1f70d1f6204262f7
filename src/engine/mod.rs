//! The rules. There is no I/O, clock or randomness here: a run, a command and `now` decide what happens.
//!
//! A run is the fold of its events. Rules never assign to it; they emit an event, and [`Run::apply`] does the rest.
//! So whatever was decided in memory is what any replica gets back from the store.

mod brief;
mod command;
mod deadlines;
mod delivery;
mod event;
mod evidence;
mod findings;
mod fold;
mod graph;
mod inputs;
mod job;
mod lifecycle;
mod origin;
mod queue;
mod state;
mod transition;
mod value;
mod verify_loop;
mod work;

pub use brief::{Brief, Output, Upstream};
pub use command::{Command, CommandId, JobCommand, Outcome, Refusal, RepositoryHead, TurnOutcome};
pub use delivery::{Deliverable, Reported};
pub use event::{Event, NodeEvent, Note};
pub use evidence::{Checkpoint, Commits, Judgement, Pass, Protection, Report};
pub use findings::Found;
pub use fold::Corrupt;
pub use inputs::{Input, InputKind, Prompt};
pub use job::{Closing, Job, Verdict};
pub use origin::{BankBinding, Kept, Origin, Purpose, Site, Waiter};
pub use queue::Queue;
pub use state::{NodeState, Run, Status};
pub use transition::Changes;
pub use value::{Blob, Text};
pub use work::{Holder, Release, Sandbox, Step, Work, WorkState};
