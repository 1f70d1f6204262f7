//! Turns a mission into one checked [`Plan`], or into a list of located errors.

mod model;
mod template;

pub use model::*;
pub use template::{FillError, JsonTemplate, Scope, Template};

use crate::proto::{gibson::mission::v1::MissionDefinition, rules::Violation};

/// A mission file that loaded.
#[derive(Debug, Clone)]
pub struct Mission {
    /// The file in the protos' spelling: what is sent to a server, and stored.
    pub definition: MissionDefinition,
    pub plan: Plan,
}

/// One thing wrong with a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// From 1.
    pub line: u64,
    pub message: String,
    pub hint: Option<String>,
}

/// Reads a mission in YAML or JSON, and reports every problem in line order.
pub fn load(_source: &str) -> Result<Mission, Vec<Problem>> {
    Err(Vec::new())
}

/// Checks a definition, wherever it came from.
pub fn compile(_definition: &MissionDefinition) -> Result<Plan, Vec<Violation>> {
    Err(Vec::new())
}
