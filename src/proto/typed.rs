//! Between `TypedValue` and JSON.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::gibson::common::v1::{TypedArray, TypedMap, TypedValue, typed_value::Kind};
use crate::types::tally;

pub fn of(value: Value) -> TypedValue {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| Kind::DoubleValue(number.as_f64().unwrap_or_default()), Kind::IntValue)
        }
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => Kind::ArrayValue(TypedArray { items: items.into_iter().map(of).collect() }),
        Value::Object(entries) => {
            Kind::MapValue(TypedMap { entries: entries.into_iter().map(|(key, value)| (key, of(value))).collect() })
        }
    };
    TypedValue { kind: Some(kind) }
}

/// Of a stored output. One that is nested too deep for a protobuf reader stays JSON text.
pub fn of_text(json: &str) -> TypedValue {
    // Readers stop at 100 messages, and a level of JSON takes three.
    const LEVELS: usize = 28;
    of(tally::parse(json).ok().filter(|value| height(value) <= LEVELS).unwrap_or_else(|| json.into()))
}

/// How many arrays and objects deep it is.
pub fn height(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(height).max().unwrap_or(0),
        _ => 0,
    }
}

pub fn object(entries: &BTreeMap<String, TypedValue>) -> Value {
    context(entries)
}

/// The entries, in any kind of map.
pub fn context<C: FromIterator<(String, Value)>>(entries: &BTreeMap<String, TypedValue>) -> C {
    entries.iter().map(|(key, value)| (key.clone(), json(value))).collect()
}

pub fn json(value: &TypedValue) -> Value {
    match &value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::StringValue(text)) => text.as_str().into(),
        Some(Kind::IntValue(number)) => (*number).into(),
        Some(Kind::DoubleValue(number)) => (*number).into(),
        Some(Kind::BoolValue(flag)) => (*flag).into(),
        Some(Kind::BytesValue(bytes)) => BASE64_STANDARD.encode(bytes).into(),
        Some(Kind::ArrayValue(array)) => array.items.iter().map(json).collect(),
        Some(Kind::MapValue(map)) => context(&map.entries),
    }
}
