//! Builds a [`Tree`] from YAML events, within the limits on size and nesting. JSON is read as YAML.

use std::{collections::HashMap, rc::Rc};

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::tree::{Content, Entries, Entry, Tree};
use crate::{
    plan::{
        Problem,
        flaw::{self, Report, quoted},
    },
    types::{
        limits,
        tally::{COLLECTION, Tally},
    },
};

/// The document, and the problems that did not stop it from being read.
pub fn parse(source: &str) -> Result<(Tree, Report<Problem>), Problem> {
    if source.len() > limits::DEFINITION_BYTES {
        return Err(Problem::new(1, flaw::too_large(), flaw::SHRINK));
    }
    let mut builder = Builder {
        source,
        parser: Parser::new_from_str(source.trim_start_matches('\u{feff}')),
        anchors: HashMap::new(),
        expanded_bytes: source.len(),
        values: Tally::of_definition(),
        aliased: (0, 1),
        problems: Report::new(),
    };
    let mut document = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd { .. }, _) => break,
            (event, line) if event.is_node() => {
                let tree = builder.value(event, line, 0, false)?.tree;
                if !tree.is_null() && document.replace(tree).is_some() {
                    return Err(Problem::new(
                        line,
                        "a second YAML document starts here",
                        "keep one mission or Loop per file",
                    ));
                }
            }
            _ => {}
        }
    }
    builder.count(builder.aliased.0, builder.aliased.1)?;
    let empty = || Problem::new(1, "the file is empty", "a mission needs `name` and `nodes`");
    Ok((document.ok_or_else(empty)?, builder.problems))
}

/// For a file that does not parse. The parser often stops some lines after the cause.
fn likely_remedy(source: &str) -> String {
    let of_line = |(index, line): (usize, &str)| {
        let remedy = match line.trim_start_matches([' ', '\t', '\u{feff}']) {
            start if index == 0 && start.starts_with("```") => "is a Markdown fence; remove it, and the closing one",
            start if start.starts_with("//") => "starts with `//`; a comment starts with `#`, in JSON too",
            start if start.starts_with('\u{a0}') || start.contains(":\u{a0}") => "has a no-break space; type it again",
            _ => return None,
        };
        Some(format!(". Line {} {remedy}", index + 1))
    };
    let particular = source.lines().enumerate().find_map(of_line).unwrap_or_default();
    format!(
        "check the indentation (spaces, not tabs), and quote text that holds `: ` or starts with a symbol{particular}"
    )
}

/// A tree, with what it would measure if its aliases were written out.
#[derive(Clone)]
struct Measured {
    tree: Tree,
    bytes: usize,
    height: usize,
    values: usize,
}

struct Builder<'a> {
    source: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Measured>,
    expanded_bytes: usize,
    values: Tally,
    /// The values that aliases stand for, and the line of the last. They cost nothing yet, so they are counted last.
    aliased: (usize, u64),
    problems: Report<Problem>,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, u64), Problem> {
        let source = self.source;
        let invalid = |line: usize, cause: &str| {
            Problem::new(line.max(1) as u64, format!("this is not valid YAML or JSON: {cause}"), likely_remedy(source))
        };
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line() as u64)),
            Some(Err(error)) if error.info().starts_with("recursion limit") => {
                Err(Problem::new(error.marker().line().max(1) as u64, flaw::too_deep(), flaw::FLATTEN))
            }
            Some(Err(error)) => Err(invalid(error.marker().line(), &error.info())),
            None => Err(invalid(1, "it ends early")),
        }
    }

    fn values_so_far(&self) -> usize {
        self.values.counted() + self.aliased.0
    }

    fn count(&mut self, values: usize, line: u64) -> Result<(), Problem> {
        self.values.add(values).map_err(|error| Problem::new(line, flaw::too_many(&error), flaw::SHRINK))
    }

    /// Reads the value that `event` starts, inside `depth` collections.
    fn value(&mut self, event: Event<'a>, line: u64, depth: usize, is_key: bool) -> Result<Measured, Problem> {
        let too_deep = || Problem::new(line, flaw::too_deep(), flaw::FLATTEN);
        if let Some(anchor) = event.alias_id() {
            let inside = || Problem::new(line, "this alias is inside its own anchor", "write the value out");
            let target = self.anchors.get(&anchor).ok_or_else(inside)?.clone();
            self.expanded_bytes += target.bytes;
            if self.expanded_bytes > limits::DEFINITION_BYTES {
                return Err(Problem::new(line, format!("with its aliases, {}", flaw::too_large()), flaw::SHRINK));
            }
            self.aliased = (self.aliased.0 + target.values, line);
            return if depth + target.height > limits::NESTING { Err(too_deep()) } else { Ok(target) };
        }
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let message = format!("the YAML tag {} means nothing here", quoted(&tag.original()));
            self.problems.push(Problem::new(line, message, "put text that starts with `!` in quotes"));
        }
        let value = match event.scalar() {
            Some((text, style)) => {
                let tagged_text = event.tag().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let content = match matches!(style, ScalarStyle::Plain { .. }) && !tagged_text {
                    true if matches!(text, "" | "~" | "null" | "Null" | "NULL") => Content::Null,
                    plain => Content::Scalar { text: text.into(), plain },
                };
                self.count(usize::from(!is_key), line)?;
                Measured { tree: Tree { line, content }, bytes: text.len() + 1, height: 0, values: 1 }
            }
            None if depth == limits::NESTING => return Err(too_deep()),
            None => self.collection(matches!(event, Event::MappingStart { .. }), line, depth + 1)?,
        };
        if let Some(anchor) = event.anchor_id() {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn collection(&mut self, is_map: bool, line: u64, depth: usize) -> Result<Measured, Problem> {
        let (mut items, mut bytes, mut height) = (Vec::new(), 2, 1);
        let before = self.values_so_far();
        self.count(COLLECTION, line)?;
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
                break;
            }
            let item = self.value(event, line, depth, is_map && items.len() % 2 == 0)?;
            bytes += item.bytes;
            height = height.max(item.height + 1);
            items.push(item.tree);
        }
        let content = if is_map { Content::Map(Rc::new(self.entries(items)?)) } else { Content::List(Rc::new(items)) };
        Ok(Measured { tree: Tree { line, content }, bytes, height, values: self.values_so_far() - before })
    }

    /// `items` alternates keys and values.
    fn entries(&mut self, items: Vec<Tree>) -> Result<Entries, Problem> {
        let (mut entries, mut merged) = (Entries::new(), Vec::new());
        let mut items = items.into_iter();
        while let (Some(Tree { line, content }), Some(value)) = (items.next(), items.next()) {
            let Content::Scalar { text: key, plain } = content else {
                let hint = "put it in quotes, as also any value that starts with `{{`";
                return Err(Problem::new(line, "a key must be text", hint));
            };
            if key.len() > 1024 {
                return Err(Problem::new(line, "this key is over the limit of 1024 bytes", "shorten it"));
            } else if plain && &*key == "<<" {
                match value.content {
                    Content::List(sources) => merged.extend(sources.iter().map(|source| (line, source.clone()))),
                    _ => merged.push((line, value)),
                }
            } else if let Some(first) = entries.get(&key) {
                let message = format!("duplicate key {}, first given on line {}", quoted(&key), first.line);
                self.problems.push(Problem::new(line, message, "rename or remove one of them"));
            } else {
                entries.insert(key.clone(), Entry { written: key, line, value });
            }
        }
        for (line, source) in merged {
            let not_a_map =
                || Problem::new(line, "`<<` merges only maps", "give it an alias of a map, as in `<<: *base`");
            for (key, entry) in source.entries().ok_or_else(not_a_map)? {
                if !entries.contains_key(key) {
                    entries.insert(key.clone(), entry.clone());
                }
            }
        }
        Ok(entries)
    }
}
