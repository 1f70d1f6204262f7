//! The values that a node is given: templates and JSON inputs.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Compiler, Format};
use crate::{
    plan::{
        JsonTemplate, Template,
        flaw::{self, quoted},
        template::{Piece, Reference, Root},
    },
    proto::{rules::push_key, typed::height},
    types::{limits, text},
};

impl Compiler<'_> {
    pub(super) fn template(&mut self, source: &str, field: &dyn Fn() -> String) -> Template {
        Template::parse(source, |inner| {
            let (root, path) = match inner.split_once('.').map_or((inner, None), |(root, rest)| (root, Some(rest))) {
                ("vars", Some(name)) => return self.variable(name, field),
                ("nodes", Some(rest)) => {
                    let (source, path) = self.node_and_path(rest, field)?;
                    (Root::Node(self.use_output(source, field())), path)
                }
                _ if self.outline.format == Format::Mission => return None,
                ("item", path) => {
                    if !self.has_item {
                        let hint = "only the other params of an agent or subticket with `for_each` have one";
                        self.flaw(field(), "there is no `item` here", hint);
                    }
                    (Root::Item, path)
                }
                ("previous", rest) => {
                    if !self.has_goal {
                        self.flaw(field(), "only a Loop with a goal has a `previous` run", "set `params.goal`");
                    }
                    match rest {
                        None => (Root::Previous(None), None),
                        Some(rest) => {
                            let (node, path) = self.node_and_path(rest, field)?;
                            (Root::Previous(Some(self.outline.nodes[node].id.to_owned())), path)
                        }
                    }
                }
                _ => return None,
            };
            let path = self.path(path, inner, field);
            Some(Piece::Reference(Reference { root, path, written: format!("{{{{{}}}}}", text::line(inner, 300)) }))
        })
    }

    fn variable(&mut self, name: &str, field: &dyn Fn() -> String) -> Option<Piece> {
        if !is_word(name) {
            let hint = "write {{vars.NAME}}, with letters, digits and `_-.` in the name";
            self.flaw(field(), format!("{} is not a variable's name", quoted(name)), hint);
            return None;
        }
        self.variables.insert(name.to_owned());
        Some(Piece::Variable(name.to_owned()))
    }

    fn node_and_path<'t>(&mut self, written: &'t str, field: &dyn Fn() -> String) -> Option<(usize, Option<&'t str>)> {
        // An id may hold dots, so the longest one that names a node is meant.
        let ends = written.match_indices('.').map(|(end, _)| end).chain([written.len()]).take_while(|end| *end <= 256);
        let known = ends.map(|end| &written[..end]).filter(|id| self.outline.get(id).is_some()).last();
        let id = known.or(written.split('.').next())?;
        Some((self.outline.resolve(id, field, &mut self.flaws)?, written[id.len()..].strip_prefix('.')))
    }

    /// The steps of a path such as `0.title`. `shown` is what an error quotes.
    pub(super) fn path(&mut self, written: Option<&str>, shown: &str, field: &dyn Fn() -> String) -> Vec<String> {
        let path: Vec<String> = written.into_iter().flat_map(|path| path.split('.')).map(str::to_owned).collect();
        if path.iter().any(|step| step.is_empty() || step.contains(['[', ']', '|'])) {
            let shown = quoted(shown.strip_prefix("nodes.").unwrap_or(shown));
            let hint = "separate keys and list positions with dots, as in `findings.0.title`";
            self.flaw(field(), format!("{shown} is not a path into an output"), hint);
        }
        path
    }

    /// A tool's input or a plugin's params. A value stays a string unless it is a JSON array or object.
    pub(super) fn json_template(&mut self, at: &str, values: &BTreeMap<String, String>) -> JsonTemplate {
        let field = |key: &str| {
            let mut field = at.to_owned();
            push_key(&mut field, &text::clip(key, 256));
            field
        };
        let entry = |(key, written): (&String, &String)| {
            let is_json = written.trim_start().starts_with(['[', '{']);
            if is_json && let Err(error) = self.values.add_json(written.as_bytes()) {
                self.flaw(field(key), flaw::too_many(&error), flaw::SHRINK);
                return (key.clone(), Value::Null);
            }
            let parsed = is_json.then(|| serde_json::from_str(written));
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
