//! The rules. There is no I/O, clock or randomness here: a run, a command and `now` decide what happens.
//!
//! A run is the fold of its events. Rules never assign to it; they emit an event, and [`Run::apply`] does the rest.
//! So whatever was decided in memory is what any replica gets back from the store.

mod adoption;
mod asks;
mod brief;
mod budget;
mod caps;
mod command;
mod deadlines;
mod delivery;
mod event;
mod evidence;
mod findings;
mod fold;
mod gate;
mod graph;
mod inputs;
mod job;
mod landing;
mod lifecycle;
mod member;
mod origin;
mod permission;
mod queue;
mod rework;
mod spans;
mod state;
mod subticket;
mod task;
mod transition;
mod value;
mod verify_loop;
mod work;

pub use adoption::Adoptable;
pub use asks::Ask;
pub use brief::{Brief, Output, Upstream};
pub use budget::{Call, Charge, Share, Spent};
pub use caps::Allowance;
pub use command::{Command, CommandId, JobCommand, Outcome, Pause, Refusal, RepositoryHead, TurnOutcome};
pub use delivery::{Deliverable, Reported};
pub use event::{Event, NodeEvent, Note};
pub use evidence::{Checkpoint, Commits, Judgement, Pass, Protection, Report};
pub use findings::Found;
pub use fold::Corrupt;
pub use gate::{Decision, Gate, GateAction, GateCommand};
pub use inputs::{Input, InputKind, Prompt};
pub use job::{Closing, Job, Verdict};
pub use landing::{Landing, LandingOutcome};
pub use member::{MemberReport, Progress, Receipt};
pub use origin::{BankBinding, Firing, FirstTry, Kept, Origin, OwningTicket, Purpose, Site, Waiter};
pub use permission::{PermissionAnswer, PermissionRequest};
pub use queue::Queue;
pub use rework::Rework;
pub use spans::{Span, Subject};
pub use state::{NodeState, Run, Status};
pub use subticket::{Child, ChildStatus, Tip};
pub use task::{Each, JobTask, MergeTask, Task};
pub use transition::Changes;
pub use value::{Blob, Text};
pub use work::{Holder, Release, Sandbox, Step, Work, WorkState};
