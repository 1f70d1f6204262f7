//! What is wrong with a field, before it is given a line or sent to a client.

use std::{collections::HashSet, fmt::Display};

use serde_json::Value;

use crate::{
    proto::rules::{MAX_VIOLATIONS, Violation},
    types::{limits, tally::TooMany, text},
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

    /// Whether its field is one of `fields`, or inside one.
    pub fn is_within(&self, fields: &HashSet<String>) -> bool {
        let mut ends = self.field.match_indices(['.', '[']).map(|(end, _)| end).chain([self.field.len()]);
        ends.any(|end| fields.contains(&self.field[..end]))
    }
}

impl From<Flaw> for Violation {
    fn from(flaw: Flaw) -> Self {
        Self { field: flaw.field, message: format!("{}; {}", flaw.message, flaw.hint) }
    }
}

/// Flaws or problems, of which only the first [`MAX_VIOLATIONS`] are kept.
#[derive(Debug)]
pub struct Report<T>(Vec<T>);

impl<T> Report<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, item: T) {
        if !self.is_full() {
            self.0.push(item);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() == MAX_VIOLATIONS
    }

    pub fn items(&self) -> &[T] {
        &self.0
    }

    pub fn into_items(self) -> Vec<T> {
        self.0
    }
}

impl<T> FromIterator<T> for Report<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().take(MAX_VIOLATIONS).collect())
    }
}

impl<T> Extend<T> for Report<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        let room = MAX_VIOLATIONS - self.0.len();
        self.0.extend(items.into_iter().take(room));
    }
}

/// What follows a report that is full.
pub fn cut_short() -> Flaw {
    Flaw::new("", format!("stopped after {MAX_VIOLATIONS} problems"), "fix these, then check again")
}

/// The user's text, fit for a message. Spaces around it stay, since they may be the mistake.
pub fn quoted(text: &str) -> String {
    format!("`{}`", text::clip(text, 80).replace(char::is_control, " "))
}

pub fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

pub fn too_large() -> String {
    format!("the definition is over the limit of {} MiB", limits::DEFINITION_BYTES / limits::MIB)
}

pub fn too_many(limit: &TooMany) -> String {
    format!("the definition is too large: {limit}")
}

pub fn too_many_nodes(format: impl std::fmt::Display) -> Flaw {
    let message = format!("the {format} is over the limit of {} nodes", limits::NODES);
    Flaw::new("nodes", message, format!("split it into several {format}s"))
}

pub fn too_deep() -> String {
    format!("this is nested deeper than the limit of {} levels", limits::NESTING)
}

pub const SHRINK: &str = "split it, or move long text into a file in the repository";
pub const FLATTEN: &str = "flatten the structure";
