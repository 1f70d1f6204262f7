//! The join strategies that combine every source. Each is given JSON, in source order.

use serde_json::{Number, Value, map::Entry, value::RawValue};

use crate::types::{bulk, limits, tally::Tally};

/// Lists are concatenated, and any other value is appended. Values are copied as they are written.
pub fn concat(sources: &[&str]) -> serde_json::Result<String> {
    let mut all = String::from("[");
    for source in sources {
        let items: Vec<&RawValue> = match source.trim_start().starts_with('[') {
            true => {
                if source.len() > limits::MIB {
                    bulk::enter();
                }
                serde_json::from_str(source)?
            }
            false => vec![serde_json::from_str(source)?],
        };
        items.into_iter().for_each(|item| all.extend([if all.len() > 1 { "," } else { "" }, item.get()]));
    }
    Ok(all + "]")
}

/// A deep merge: maps merge, lists concatenate, numbers add, and otherwise the later value wins.
pub fn reduce(sources: &[&str]) -> serde_json::Result<String> {
    let (mut merged, mut tally) = (Value::Null, Tally::default());
    for source in sources {
        if !crate::types::json::large_integers(source).is_empty() {
            return Err(serde::de::Error::custom(
                "one has an integer past 64 bits, which REDUCE would round; use CONCAT",
            ));
        }
        merge(&mut merged, tally.parse(source)?)?;
    }
    Ok(merged.to_string())
}

fn merge(earlier: &mut Value, later: Value) -> serde_json::Result<()> {
    match (earlier, later) {
        (Value::Object(earlier), Value::Object(later)) => {
            for (key, value) in later {
                match earlier.entry(key) {
                    Entry::Occupied(mut entry) => merge(entry.get_mut(), value)?,
                    Entry::Vacant(entry) => drop(entry.insert(value)),
                }
            }
        }
        (Value::Array(earlier), Value::Array(later)) => earlier.extend(later),
        (Value::Number(earlier), Value::Number(later)) => {
            let too_large = || serde::de::Error::custom("a sum is too large");
            *earlier = add(earlier, &later).ok_or_else(too_large)?;
        }
        (earlier, later) => *earlier = later,
    }
    Ok(())
}

fn add(left: &Number, right: &Number) -> Option<Number> {
    match left.as_i128().zip(right.as_i128()) {
        Some((left, right)) => Number::from_i128(left + right),
        None => Number::from_f64(left.as_f64()? + right.as_f64()?),
    }
}
