//! Turns a mission or a Loop into one checked [`Plan`], or into a list of located errors.
//!
//! `file` reads text into a `MissionDefinition`, and `compile` holds every rule about what a definition means. So a
//! mission from a file and one from gRPC pass the same checks.

mod compile;
mod evaluate;
mod excerpt;
mod expression;
mod file;
mod flaw;
pub mod loops;
mod merge;
mod model;
mod template;

pub use compile::verifier;
pub use evaluate::{Evaluation, EvaluationError, Input, evaluate, holds};
pub use excerpt::Excerpt;
pub use file::{editable, friendly_path, mission_schema, steps as path_steps};
pub use model::*;
pub use template::{FillError, JsonTemplate, Scope, Template};

use self::flaw::Report;
use crate::proto::{gibson::mission::v1::MissionDefinition, rules::Violation};

/// A mission's or a Loop's file that loaded.
#[derive(Debug, Clone)]
pub struct Mission {
    /// The file in the protos' spelling: what is sent to a server, and stored.
    pub definition: MissionDefinition,
    pub plan: Plan,
}

/// A file that has either a plan or problems.
#[derive(Debug, Default)]
pub struct Draft {
    pub definition: MissionDefinition,
    pub plan: Option<Plan>,
    pub problems: Vec<Problem>,
}

/// One thing wrong with a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// From 1.
    pub line: u64,
    pub message: String,
    pub hint: Option<String>,
    /// The same, by the path of its field, if it is about one.
    pub flaw: Option<Violation>,
}

impl Problem {
    fn new(line: u64, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { line, message: message.into(), hint: Some(hint.into()), flaw: None }
    }
}

/// As [`load_named`], for text that comes from no file.
pub fn load(source: &str) -> Result<Mission, Vec<Problem>> {
    load_named(source, "loop")
}

/// Reads a mission or a Loop in YAML or JSON, and reports every problem in line order. A Loop that gives no name is
/// called `stem`.
pub fn load_named(source: &str, stem: &str) -> Result<Mission, Vec<Problem>> {
    let Draft { definition, plan, problems } = draft_named(source, stem);
    plan.map(|plan| Mission { definition, plan }).ok_or(problems)
}

/// As [`load`], but it also gives what could be read of a file that has problems.
pub fn draft(source: &str) -> Draft {
    draft_named(source, "loop")
}

fn draft_named(source: &str, stem: &str) -> Draft {
    let (definition, file) = match file::read(source, stem) {
        Ok(read) => read,
        Err(problems) => return Draft { problems, ..Draft::default() },
    };
    match compile::plan(&definition) {
        Ok(plan) if file.is_sound() => Draft { definition, plan: Some(plan), problems: Vec::new() },
        compiled => {
            Draft { definition, plan: None, problems: file.problems(&compiled.err().unwrap_or_else(Report::new)) }
        }
    }
}

/// Checks a definition, wherever it came from.
pub fn compile(definition: &MissionDefinition) -> Result<Plan, Vec<Violation>> {
    compile::plan(definition).map_err(|flaws| {
        let mark = flaws.is_full().then(flaw::cut_short);
        flaws.into_items().into_iter().chain(mark).map(Violation::from).collect()
    })
}
