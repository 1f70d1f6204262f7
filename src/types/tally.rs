//! Counting values before they are built. `[0]` is three bytes of JSON and hundreds in memory, so a limit on bytes
//! alone bounds nothing.

use std::ops::Range;

use serde::de::{DeserializeOwned, Error};

use super::{bulk, limits};

/// What a list, a map or a message counts for by itself. Any other value counts for one, and a key for nothing.
pub const COLLECTION: usize = 4;
/// Some 10 MiB of memory.
const BULK: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("it is over the limit of {0} values, where a list or a map counts as {COLLECTION}")]
pub struct TooMany(usize);

/// The values that one piece of work holds at once.
#[derive(Debug)]
pub struct Tally {
    counted: usize,
    limit: usize,
}

impl Default for Tally {
    fn default() -> Self {
        Self { counted: 0, limit: limits::VALUES }
    }
}

impl Tally {
    pub fn of_definition() -> Self {
        Self { counted: 0, limit: limits::DEFINITION_VALUES }
    }

    pub fn of_webhook() -> Self {
        Self { counted: 0, limit: limits::WEBHOOK_VALUES }
    }

    pub fn counted(&self) -> usize {
        self.counted
    }

    pub fn add(&mut self, values: usize) -> Result<(), TooMany> {
        let before = self.counted;
        self.counted += values;
        if self.counted > self.limit {
            return Err(TooMany(self.limit));
        }
        if before <= BULK && self.counted > BULK {
            bulk::enter();
        }
        Ok(())
    }

    /// It need not be valid.
    pub fn add_json(&mut self, json: &[u8]) -> Result<(), TooMany> {
        let (mut values, mut at, mut expects_value) = (0, 0, true);
        while let Some(&byte) = json.get(at).filter(|_| values <= self.limit) {
            match byte {
                b' ' | b'\n' | b'\r' | b'\t' => {}
                b'[' | b'{' => (values, expects_value) = (values + COLLECTION, true),
                b']' | b'}' => expects_value = false,
                b',' => expects_value = true,
                // What came before was a key.
                b':' => (values, expects_value) = (values - usize::from(!expects_value && values > 0), true),
                _ => values += usize::from(std::mem::take(&mut expects_value)),
            }
            at = if byte == b'"' { end_of_string(json, at) } else { at + 1 };
        }
        self.add(values)
    }

    pub fn parse<T: DeserializeOwned>(&mut self, json: impl AsRef<[u8]>) -> serde_json::Result<T> {
        self.add_json(json.as_ref()).map_err(serde_json::Error::custom)?;
        serde_json::from_slice(json.as_ref())
    }
}

/// For JSON that is read by itself.
pub fn parse<T: DeserializeOwned>(json: impl AsRef<[u8]>) -> serde_json::Result<T> {
    Tally::default().parse(json)
}

/// Where the strings of `json` are, with their quotes.
pub fn strings(json: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + json[end..].find('"')?;
        end = end_of_string(json.as_bytes(), start);
        Some(start..end)
    })
}

fn end_of_string(json: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(&byte) = json.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            return at;
        }
    }
    json.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_what_is_inside_a_string_count_for_nothing() {
        for (json, values) in [("12.5", 1), ("[ ]", 4), (r#"{"a": [1, true, "[,\"{"], "b\\": {}}"#, 15)] {
            let mut tally = Tally::default();
            tally.add_json(json.as_bytes()).unwrap();
            assert_eq!(tally.counted(), values, "{json}");
        }
    }
}
