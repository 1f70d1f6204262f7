//! What is wrong with a field, before it is given a line or sent to a client.

use std::fmt::Display;

use crate::{
    proto::rules::Violation,
    types::{limits, text},
};

#[derive(Debug)]
pub struct Flaw {
    /// A path in the protos' spelling, as in a [`Violation`].
    pub field: String,
    pub message: String,
    pub hint: String,
}

impl Flaw {
    pub fn new(field: impl Into<String>, message: impl Display, hint: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.to_string(), hint: hint.into() }
    }
}

impl From<Flaw> for Violation {
    fn from(flaw: Flaw) -> Self {
        Self { field: flaw.field, message: format!("{}; {}", flaw.message, flaw.hint) }
    }
}

/// The user's text, fit for a message.
pub fn quoted(text: &str) -> String {
    format!("`{}`", text::line(text, 80))
}

pub fn too_large() -> String {
    format!("the mission is over the limit of {} MiB for a definition", limits::DEFINITION_BYTES / limits::MIB)
}

pub fn too_deep() -> String {
    format!("this is nested deeper than the limit of {} levels", limits::NESTING)
}

pub const SHRINK: &str = "split the mission, or move long text into a file in the repository";
pub const FLATTEN: &str = "flatten the structure";
