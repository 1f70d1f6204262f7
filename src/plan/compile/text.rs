//! The values that a node is given: templates and JSON inputs.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Compiler;
use crate::{
    plan::{
        JsonTemplate, Template,
        flaw::{self, quoted},
        template::{Piece, Reference},
    },
    proto::{rules::push_key, typed::height},
    types::{limits, text},
};

impl Compiler<'_> {
    pub(super) fn template(&mut self, source: &str, field: &dyn Fn() -> String) -> Template {
        Template::parse(source, |inner| match inner.split_once('.')? {
            ("vars", name) if is_word(name) => {
                self.variables.insert(name.to_owned());
                Some(Piece::Variable(name.to_owned()))
            }
            ("vars", name) => {
                let hint = "write {{vars.NAME}}, with letters, digits and `_-.` in the name";
                self.flaw(field(), format!("{} is not a variable's name", quoted(name)), hint);
                None
            }
            ("nodes", reference) => self.reference(reference, field).map(Piece::Node),
            _ => None,
        })
    }

    fn reference(&mut self, written: &str, field: &dyn Fn() -> String) -> Option<Reference> {
        // An id may hold dots, so the longest one that names a node is meant.
        let ends = written.match_indices('.').map(|(end, _)| end).chain([written.len()]).take_while(|end| *end <= 256);
        let known = ends.map(|end| &written[..end]).filter(|id| self.outline.get(id).is_some()).last();
        let id = known.or(written.split('.').next())?;
        let source = self.outline.resolve(id, field, &mut self.flaws)?;
        let path: Vec<String> = written[id.len()..].split('.').skip(1).map(str::to_owned).collect();
        if path.iter().any(|step| step.is_empty() || step.contains(['[', ']', '|'])) {
            let hint = "separate keys and list positions with dots, as in {{nodes.scan.findings.0.title}}";
            self.flaw(field(), format!("{} is not a path into an output", quoted(written)), hint);
        }
        Some(Reference { node: self.use_output(source, field()), id: id.to_owned(), path })
    }

    /// A tool's input or a plugin's params. A value stays a string unless it is a JSON array or object.
    pub(super) fn json_template(&mut self, at: &str, values: &BTreeMap<String, String>) -> JsonTemplate {
        let field = |key: &str| {
            let mut field = at.to_owned();
            push_key(&mut field, &text::clip(key, 256));
            field
        };
        let entry = |(key, written): (&String, &String)| {
            let parsed = written.trim_start().starts_with(['[', '{']).then(|| serde_json::from_str(written));
            let value = match parsed {
                Some(Ok(value)) if height(&value) <= limits::NESTING => value,
                None => written.as_str().into(),
                Some(Err(error)) if !error.to_string().starts_with("recursion limit") => written.as_str().into(),
                Some(_) => {
                    self.flaw(field(key), flaw::too_deep(), flaw::FLATTEN);
                    Value::Null
                }
            };
            (key.clone(), value)
        };
        let object = values.iter().map(entry).collect();
        JsonTemplate::parse(object, |key, source| self.template(source, &|| field(key)))
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}
