//! A YAML or JSON document in which every value has its line, and every scalar is kept as written.

use std::rc::Rc;

use hashlink::LinkedHashMap;
use serde_json::Value;

/// Collections are shared, so that an alias costs nothing until it is read.
#[derive(Debug, Clone)]
pub struct Tree {
    pub line: u64,
    pub content: Content,
}

#[derive(Debug, Clone)]
pub enum Content {
    Null,
    /// `plain`: it has no quotes, so it may be a number or a boolean.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Rc<Vec<Tree>>),
    Map(Rc<Entries>),
}

pub type Entries = LinkedHashMap<Rc<str>, Entry>;

#[derive(Debug, Clone)]
pub struct Entry {
    /// The key as the file has it. The map's own key becomes the protos' name for the field.
    pub written: Rc<str>,
    pub line: u64,
    pub value: Tree,
}

impl Entry {
    /// An entry that the file implies.
    pub fn implied(key: &str, value: Tree) -> Self {
        Self { written: key.into(), line: value.line, value }
    }
}

impl Tree {
    pub fn string(line: u64, text: &str) -> Self {
        Self { line, content: Content::Scalar { text: text.into(), plain: false } }
    }

    /// A map with one entry, which holds this.
    pub fn under(self, key: &str) -> Self {
        let line = self.line;
        let entries = [(key.into(), Entry::implied(key, self))];
        Self { line, content: Content::Map(Rc::new(entries.into_iter().collect())) }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar { text, .. } = &self.content { Some(text) } else { None }
    }

    pub fn entries(&self) -> Option<&Entries> {
        if let Content::Map(entries) = &self.content { Some(entries) } else { None }
    }

    pub fn entries_mut(&mut self) -> Option<&mut Entries> {
        if let Content::Map(entries) = &mut self.content { Some(Rc::make_mut(entries)) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries()?.get(key).map(|entry| &entry.value)
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Scalar { text, plain } => plain.then(|| typed(text)).flatten().unwrap_or_else(|| (**text).into()),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries.iter().map(|(key, entry)| (&**key, entry.value.to_json())).collect(),
        }
    }
}

pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" => Some(true),
        "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// A boolean, or a number as JSON writes one. `007`, and a whole number too long to keep its digits, stay text.
fn typed(text: &str) -> Option<Value> {
    let number = text.parse::<serde_json::Number>().ok();
    let exact = number.filter(|number| !number.is_f64() || text.contains(['.', 'e', 'E']));
    exact.map(Value::Number).or_else(|| boolean(text).map(Value::Bool))
}
