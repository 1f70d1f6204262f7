//! Text with `{{vars.K}}` and `{{nodes.ID.x}}` in it. It is filled once, and never in what was filled in.

use std::collections::BTreeMap;

use serde_json::Value;

use super::NodeIndex;

/// What a template may refer to.
#[derive(Debug)]
pub struct Scope<'a> {
    pub variables: &'a BTreeMap<String, String>,
    /// The outputs of at least the nodes that the template names, all of which have completed.
    pub outputs: &'a BTreeMap<NodeIndex, Value>,
}

/// A reference that the run's values do not satisfy, or a result that is past the size limit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FillError(String);

#[derive(Debug, Clone, PartialEq)]
pub struct Template(pub String);

impl Template {
    /// The nodes whose outputs it needs.
    pub fn nodes(&self) -> Vec<NodeIndex> {
        Vec::new()
    }

    pub fn fill(&self, _scope: &Scope<'_>) -> Result<String, FillError> {
        Ok(self.0.clone())
    }
}

/// A JSON object whose strings are templates.
#[derive(Debug, Clone, PartialEq)]
pub struct JsonTemplate(pub Value);

impl JsonTemplate {
    /// The nodes whose outputs it needs.
    pub fn nodes(&self) -> Vec<NodeIndex> {
        Vec::new()
    }

    pub fn fill(&self, _scope: &Scope<'_>) -> Result<Value, FillError> {
        Ok(self.0.clone())
    }
}
