//! Reads TOML tables key by key, so that one pass finds every problem and its line. The same readers, run on
//! no file at all, describe the format as a JSON Schema.

use std::{cell::RefCell, fmt::Display};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toml::{
    Spanned,
    de::{DeTable, DeValue, ValueDeserializer},
};

use crate::types::text;

/// Byte offsets, each with what is wrong there.
type Errors = RefCell<Vec<(usize, String)>>;

/// Gives the root table to `reader`. An error is a line and a message.
pub fn read<T>(source: &str, reader: impl FnOnce(&mut Table<'_>) -> T) -> Result<T, Vec<(u64, String)>> {
    let errors = Errors::default();
    match DeTable::parse(source) {
        Ok(root) => {
            let value = Table::read(root.get_ref(), String::new(), 0, &errors, reader);
            if errors.borrow().is_empty() {
                return Ok(value);
            }
        }
        Err(error) => {
            let span = error.span().unwrap_or_default();
            let mut message = format!("this is not valid TOML: {}", error.message());
            if let Some(key) = source.get(span.clone()).filter(|_| error.message() == "duplicate key") {
                message += &format!(" `{}`; rename or remove one of them", text::line(key, 128));
            }
            errors.borrow_mut().push((span.start, message));
        }
    }
    let mut errors = errors.into_inner();
    errors.sort_by_key(|(offset, _)| *offset);
    let line_ends: Vec<usize> = source.match_indices('\n').map(|(offset, _)| offset).collect();
    let line = |offset| line_ends.partition_point(|end| *end < offset) as u64 + 1;
    Err(errors.into_iter().map(|(offset, message)| (line(offset), message)).collect())
}

/// The schema of the keys that `reader` asks for.
pub fn describe<T>(reader: impl FnOnce(&mut Table<'_>) -> T) -> Value {
    Table::describe(&DeTable::new(), &Errors::default(), reader)
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>().to_value()
}

/// A number or a boolean keeps its spelling: `1.10` is not `1.1`. A value that may be anything keeps whole numbers.
fn quote_where_text_is_meant(value: &mut Spanned<DeValue<'_>>, schema: &Value) {
    let is_text = schema["type"] == "string";
    let text = match value.get_mut() {
        DeValue::Array(items) => {
            return items.iter_mut().for_each(|item| quote_where_text_is_meant(item, &schema["items"]));
        }
        DeValue::Integer(number) if is_text => number.to_string(),
        DeValue::Boolean(flag) if is_text => flag.to_string(),
        DeValue::Float(number) if is_text || *schema == true => number.to_string(),
        DeValue::Datetime(time) if is_text || *schema == true => time.to_string(),
        _ => return,
    };
    *value.get_mut() = DeValue::String(text.into());
}

/// Stands for a key that is the user's own, in a table that is being described.
const ANY_KEY: &str = "*";

pub struct Table<'a> {
    entries: &'a DeTable<'a>,
    path: String,
    offset: usize,
    /// The keys that were asked for. Any other is unknown.
    known: Vec<&'a str>,
    refused: Vec<&'a str>,
    errors: &'a Errors,
    /// Set if it is being described, and not read.
    schema: Option<Value>,
}

impl<'a> Table<'a> {
    fn describe<T>(entries: &'a DeTable<'a>, errors: &'a Errors, reader: impl FnOnce(&mut Self) -> T) -> Value {
        let schema = Some(json!({"type": "object", "additionalProperties": false}));
        let (known, refused) = Default::default();
        let mut table = Self { entries, path: String::new(), offset: 0, known, refused, errors, schema };
        reader(&mut table);
        table.schema.unwrap_or_default()
    }

    /// The schema of `key`, if the table is being described.
    pub fn described(&mut self, key: &str) -> Option<&mut Value> {
        let schema = self.schema.as_mut()?;
        Some(if key == ANY_KEY { &mut schema["additionalProperties"] } else { &mut schema["properties"][key] })
    }

    fn read<T>(
        entries: &'a DeTable<'a>,
        path: String,
        offset: usize,
        errors: &'a Errors,
        reader: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let mut table = Self { entries, path, offset, known: Vec::new(), refused: Vec::new(), errors, schema: None };
        let value = reader(&mut table);
        table.known.sort_unstable();
        table.known.dedup();
        for key in table.keys().filter(|key| table.known.binary_search(key).is_err()) {
            match text::nearest(key, table.known.iter().copied()) {
                Some(meant) => table.error(key, format!("unknown key; did you mean `{meant}`?")),
                None => table.error(key, format!("unknown key; the keys here are {}", table.known.join(", "))),
            }
        }
        value
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.entries.keys().map(|key| key.get_ref().as_ref()).chain(self.schema.as_ref().map(|_| ANY_KEY))
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub fn is_table(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|value| value.get_ref().is_table())
    }

    /// Reports a problem at `key`, or at the table's header if it has no such key.
    pub fn error(&self, key: &str, message: impl Display) {
        self.errors.borrow_mut().push((self.offset_of(key), format!("{}: {message}", self.path_of(key))));
    }

    pub fn require(&mut self, key: &str, example: &str) {
        if let Some(schema) = &mut self.schema {
            let earlier = schema["required"].as_array().into_iter().flatten().cloned();
            schema["required"] = earlier.chain([key.into()]).collect();
        } else if !self.has(key) {
            self.error(key, format!("is required, as in `{key} = {example}`"));
        }
    }

    /// Refuses a key that is part of the format, and that cannot be honoured here.
    pub fn refuse(&mut self, key: &'a str, reason: &str) {
        if self.has(key) {
            self.known.push(key);
            self.refused.push(key);
            self.error(key, format!("does not belong here; {reason}"));
        }
    }

    /// The value of `key` after `check`. `None` if it is absent, or if its problem has been reported.
    pub fn get<T: DeserializeOwned + JsonSchema, U, E: Display>(
        &mut self,
        key: &'a str,
        check: impl FnOnce(T) -> Result<U, E>,
    ) -> Option<U> {
        if let Some(schema) = self.described(key) {
            *schema = schema_of::<T>();
        }
        // A key that was refused has been reported.
        if self.refused.contains(&key) {
            return None;
        }
        self.known.push(key);
        let mut value = self.entries.get(key)?.clone();
        quote_where_text_is_meant(&mut value, &schema_of::<T>());
        let written = T::deserialize(ValueDeserializer::from(value));
        let written = written.map_err(|error| self.error(key, text::line(error.message(), 200))).ok()?;
        check(written).map_err(|error| self.error(key, error)).ok()
    }

    pub fn table<T>(&mut self, key: &'a str, reader: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let (entries, errors) = (self.entries, self.errors);
        if let Some(schema) = self.described(key) {
            *schema = Self::describe(entries, errors, reader);
            return None;
        }
        self.known.push(key);
        match self.entries.get(key)?.get_ref() {
            DeValue::Table(entries) => {
                Some(Self::read(entries, self.path_of(key), self.offset_of(key), self.errors, reader))
            }
            // The value is not shown: it may be a secret.
            other => {
                self.error(key, format!("must be a table, not this {}", other.type_str()));
                None
            }
        }
    }

    /// Reads a table whose keys are the user's own.
    pub fn each<T, C: FromIterator<T> + Default>(
        &mut self,
        key: &'a str,
        mut reader: impl FnMut(&mut Self, &'a str) -> Option<T>,
    ) -> C {
        self.table(key, |table| table.keys().filter_map(|key| reader(table, key)).collect()).unwrap_or_default()
    }

    fn offset_of(&self, key: &str) -> usize {
        self.entries.get_key_value(key).map_or(self.offset, |(key, _)| key.span().start)
    }

    fn path_of(&self, key: &str) -> String {
        let key = text::line(key, 128);
        if self.path.is_empty() { key } else { format!("{}.{key}", self.path) }
    }
}
