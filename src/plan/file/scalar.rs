//! Reads one scalar as the type that its field has, whatever YAML would take it for.

use base64::{Engine, prelude::BASE64_STANDARD};
use heck::ToShoutySnakeCase;
use prost_reflect::{DynamicMessage, EnumDescriptor, Kind, MessageDescriptor, Value};

use super::tree::boolean;
use crate::types::text;

/// What a value should have been, and a hint.
pub type Expected = (&'static str, String);

/// `text` is `None` for a list, a map or a null.
pub fn read(kind: &Kind, text: Option<&str>) -> Result<Value, Expected> {
    let expected = |what, hint: &str| (what, hint.to_owned());
    let whole = || expected("a whole number in range", "write digits only, such as 3");
    match kind {
        Kind::String => {
            text.map(|text| Value::String(text.to_owned())).ok_or_else(|| expected("text", "put the text in quotes"))
        }
        Kind::Bool => {
            text.and_then(boolean).map(Value::Bool).ok_or_else(|| expected("a boolean", "write true or false"))
        }
        Kind::Int32 => {
            text.and_then(integer).and_then(|number| number.try_into().ok()).map(Value::I32).ok_or_else(whole)
        }
        Kind::Int64 => text.and_then(integer).map(Value::I64).ok_or_else(whole),
        Kind::Double => {
            let number = text.and_then(|text| text.parse().ok()).filter(|number: &f64| number.is_finite());
            number.map(Value::F64).ok_or_else(|| expected("a number", "write it with a point and no unit, such as 0.8"))
        }
        Kind::Bytes => {
            let bytes = text.and_then(|text| BASE64_STANDARD.decode(text).ok());
            bytes
                .map(|bytes| Value::Bytes(bytes.into()))
                .ok_or_else(|| expected("base64", "encode the bytes as base64"))
        }
        Kind::Enum(declared) => variant(declared, text.unwrap_or_default()),
        Kind::Message(message) if message.name() == "Duration" => {
            let duration = text.and_then(|text| humantime::parse_duration(text).ok());
            let duration = duration.and_then(|duration| prost_types::Duration::try_from(duration).ok());
            let value = duration.and_then(|duration| dynamic(message, &duration));
            value.ok_or_else(|| expected("a duration", "give a number and its unit, such as 90s, 30m or 2h"))
        }
        Kind::Message(message) if message.name() == "Timestamp" => {
            let time = text.and_then(|text| text.parse::<prost_types::Timestamp>().ok());
            let hint = "write it as 2030-01-31T17:00:00Z; a `deadline` may also be a duration, such as 2h";
            time.and_then(|time| dynamic(message, &time)).ok_or_else(|| expected("an RFC 3339 time", hint))
        }
        Kind::Message(_) => Err(expected("a map", "indent its fields below it, each as `key: value`")),
        _ => Err(expected("a value that a file can set", "remove it")),
    }
}

/// Also takes `3.0`, which is how some JSON writers print a whole number.
fn integer(text: &str) -> Option<i64> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

fn dynamic(descriptor: &MessageDescriptor, value: &impl prost::Message) -> Option<Value> {
    DynamicMessage::decode(descriptor.clone(), value.encode_to_vec().as_slice()).ok().map(Value::Message)
}

/// By number, or by name in any case, with or without the prefix that the enum's values share.
fn variant(declared: &EnumDescriptor, text: &str) -> Result<Value, Expected> {
    let prefix = format!("{}_", declared.name().to_shouty_snake_case());
    let typed = text.to_shouty_snake_case();
    let typed = typed.strip_prefix(&prefix).unwrap_or(&typed);
    let by_number = integer(text).and_then(|number| declared.get_value(number.try_into().ok()?));
    if let Some(value) = by_number.or_else(|| declared.get_value_by_name(&format!("{prefix}{typed}"))) {
        return Ok(Value::EnumNumber(value.number()));
    }
    let values: Vec<_> = declared.values().filter(|value| value.number() != 0).collect();
    let names: Vec<_> = values.iter().map(|value| value.name().trim_start_matches(&prefix)).collect();
    let hint = match text::nearest(typed, names.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of {}", names.join(", ")),
    };
    Err(("one of its values", hint))
}
