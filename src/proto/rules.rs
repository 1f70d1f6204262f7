//! Enforces the `(muster.v1.rule)` options that the protos put on fields.
//!
//! This runs on every request. So it reads the encoded message in place, and enters only fields that lead to a rule.

use std::{
    collections::{HashMap, HashSet},
    fmt::Write,
    sync::LazyLock,
};

use prost::{
    Name,
    encoding::{WireType, decode_key, decode_varint},
};
use prost_reflect::{FieldDescriptor, Kind};

use super::{DESCRIPTORS, gibson::mission::v1::MissionDefinition, muster::Rule};

/// A field that breaks its rule.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// A path such as `spec.repositories[0].name`.
    pub field: String,
    pub message: String,
}

/// Past this many, a report would only let a small request fill the memory.
pub const MAX_VIOLATIONS: usize = 1_000;

/// The breaches in `message` and the messages inside it, up to [`MAX_VIOLATIONS`].
/// A mission inside it is left to `plan::compile`.
pub fn check<M: Name>(message: &M) -> Vec<Violation> {
    let mut walk = Walk::default();
    if let Some(fields) = CHECKED.get(&M::full_name()) {
        walk.message(fields, &message.encode_to_vec());
    }
    walk.violations
}

/// Appends a field's name or a map's key to a path: `.key`, or `["a key"]` if it is not one word.
pub fn push_key(path: &mut String, key: &str) {
    if key.is_empty() || !key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) {
        let _ = write!(path, "[{}]", serde_json::Value::from(key));
    } else {
        path.extend([if path.is_empty() { "" } else { "." }, key]);
    }
}

/// A field that has a rule, or holds messages that do.
struct Checked {
    field: FieldDescriptor,
    rule: Option<Rule>,
    /// The key in [`CHECKED`] of its messages, or of its map's values.
    inner: Option<String>,
}

/// By message type. A type that leads to no rule is absent.
static CHECKED: LazyLock<HashMap<String, Vec<Checked>>> = LazyLock::new(|| {
    let option = DESCRIPTORS.get_extension_by_name("muster.v1.rule").expect("rule.proto declares the option");
    let mission = MissionDefinition::full_name();
    let checked = |field: FieldDescriptor, ruled: &HashSet<String>| {
        let options = field.options();
        let rule = options.has_extension(&option).then(|| options.get_extension(&option));
        let rule = rule.and_then(|rule| rule.as_message()?.transcode_to().ok());
        let kind = match field.kind() {
            Kind::Message(entry) if field.is_map() => entry.map_entry_value_field().kind(),
            kind => kind,
        };
        let inner = kind.as_message().map(|message| message.full_name().to_owned());
        let inner = inner.filter(|name| ruled.contains(name) && *name != mission);
        (rule.is_some() || inner.is_some()).then_some(Checked { field, rule, inner })
    };
    // Each round finds the types that are one field further from a rule.
    let mut ruled = HashSet::new();
    loop {
        let table: HashMap<String, Vec<Checked>> = DESCRIPTORS
            .all_messages()
            .map(|message| (message.fields().filter_map(|field| checked(field, &ruled)).collect::<Vec<_>>(), message))
            .filter(|(fields, _)| !fields.is_empty())
            .map(|(fields, message)| (message.full_name().to_owned(), fields))
            .collect();
        if table.len() == ruled.len() {
            return table;
        }
        ruled = table.into_keys().collect();
    }
});

/// One value on the wire. A number is in `bits`; a string or a message is in `bytes`. The default is proto3's.
#[derive(Clone, Copy, Default)]
struct Encoded<'a> {
    bits: u64,
    bytes: &'a [u8],
}

fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u32, Encoded<'a>)> {
    if message.is_empty() {
        return None;
    }
    let (number, wire_type) = decode_key(message).ok()?;
    let mut value = Encoded::default();
    match wire_type {
        WireType::Varint => value.bits = decode_varint(message).ok()?,
        WireType::SixtyFourBit => value.bits = u64::from_le_bytes(message.split_off(..8)?.try_into().ok()?),
        WireType::ThirtyTwoBit => value.bits = u32::from_le_bytes(message.split_off(..4)?.try_into().ok()?).into(),
        WireType::LengthDelimited => {
            let length = decode_varint(message).ok()?.try_into().ok()?;
            value.bytes = message.split_off(..length)?;
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    }
    Some((number, value))
}

fn values(mut message: &[u8], number: u32) -> impl Iterator<Item = Encoded<'_>> {
    std::iter::from_fn(move || next_field(&mut message)).filter(move |field| field.0 == number).map(|field| field.1)
}

#[derive(Default)]
struct Walk {
    path: String,
    violations: Vec<Violation>,
}

impl Walk {
    fn message(&mut self, fields: &[Checked], message: &[u8]) {
        let parent = self.path.len();
        for Checked { field, rule, inner } in fields {
            if self.violations.len() == MAX_VIOLATIONS {
                return;
            }
            push_key(&mut self.path, field.name());
            if let Some(message) = rule.as_ref().and_then(|rule| breach(field, rule, message)) {
                self.violations.push(Violation { field: self.path.clone(), message });
            }
            if let Some(inner) = inner {
                self.enter(field, &CHECKED[inner], message);
            }
            self.path.truncate(parent);
        }
    }

    fn enter(&mut self, field: &FieldDescriptor, inner: &[Checked], message: &[u8]) {
        let parent = self.path.len();
        for (position, mut value) in values(message, field.number()).enumerate() {
            if field.is_map() {
                let key = values(value.bytes, 1).next().unwrap_or_default();
                // A long key would be repeated in the path of everything below it.
                push_key(&mut self.path, &String::from_utf8_lossy(&key.bytes[..key.bytes.len().min(256)]));
                value = values(value.bytes, 2).next().unwrap_or_default();
            } else if field.is_list() {
                let _ = write!(self.path, "[{position}]");
            }
            self.message(inner, value.bytes);
            self.path.truncate(parent);
        }
    }
}

fn breach(field: &FieldDescriptor, rule: &Rule, message: &[u8]) -> Option<String> {
    let mut values = values(message, field.number());
    if field.is_list() || field.is_map() {
        let min = rule.min_items.filter(|min| (values.count() as u64) < *min)?;
        return Some(format!("must list at least {min}"));
    }
    let value = match values.next() {
        Some(value) => value,
        None if rule.required => return Some("is required".into()),
        None if field.supports_presence() => return None,
        None => Encoded::default(),
    };
    match field.kind() {
        Kind::String => length_breach(rule, String::from_utf8_lossy(value.bytes).chars().count() as u64),
        Kind::Bytes => length_breach(rule, value.bytes.len() as u64),
        Kind::Double => range_breach(rule, f64::from_bits(value.bits)),
        Kind::Float => range_breach(rule, f32::from_bits(value.bits as u32).into()),
        Kind::Int32 | Kind::Int64 => range_breach(rule, value.bits as i64 as f64),
        Kind::Uint32 | Kind::Uint64 => range_breach(rule, value.bits as f64),
        Kind::Enum(declared) => {
            let allowed = |number: i32| {
                (!rule.defined_only || declared.get_value(number).is_some())
                    && (rule.r#in.is_empty() || rule.r#in.contains(&number))
                    && !rule.not_in.contains(&number)
            };
            (!allowed(value.bits as i32)).then(|| {
                let names = declared.values().filter(|value| allowed(value.number()));
                format!("must be one of {}", names.map(|value| value.name().to_owned()).collect::<Vec<_>>().join(", "))
            })
        }
        _ => None,
    }
}

fn length_breach(rule: &Rule, length: u64) -> Option<String> {
    match (rule.min_len, rule.max_len) {
        (Some(1..), _) if length == 0 => Some("is required".into()),
        (Some(min), _) if length < min => Some(format!("must have at least {min} characters")),
        (_, Some(max)) if length > max => Some(format!("must have at most {max} characters, and has {length}")),
        _ => None,
    }
}

fn range_breach(rule: &Rule, number: f64) -> Option<String> {
    // Put so that NaN is out of every range.
    if rule.gte.is_none_or(|min| number >= min) && rule.lte.is_none_or(|max| number <= max) {
        return None;
    }
    let bounds = [("at least", rule.gte), ("at most", rule.lte)];
    let bounds: Vec<_> = bounds.iter().filter_map(|(words, bound)| Some(format!("{words} {}", (*bound)?))).collect();
    Some(format!("must be {}, not {number}", bounds.join(" and ")))
}
