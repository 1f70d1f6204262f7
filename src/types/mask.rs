//! Finding known secrets in text, and masking them.

use std::{collections::BTreeSet, sync::Arc};

use aho_corasick::{AhoCorasick, BuildError};
use serde_json::Value;

use super::tally::{self, Tally};

/// Anything shorter occurs by chance in nearly every text.
const SHORTEST: usize = 4;
const MASK: &[u8] = b"***";

/// Cheap to clone. The default one knows no secret, and does no work.
#[derive(Clone, Default)]
pub struct Mask(Option<Arc<Patterns>>);

struct Patterns {
    spellings: AhoCorasick,
    /// For each spelling, which secret it is.
    secrets: Vec<usize>,
}

/// The value, and the usual ways to write it inside a JSON string.
pub fn spellings(value: &[u8]) -> BTreeSet<Vec<u8>> {
    let mut all = BTreeSet::from([value.to_vec()]);
    if let Ok(text) = str::from_utf8(value) {
        let quoted = Value::from(text).to_string();
        let plain = &quoted[1..quoted.len() - 1];
        let escaping = |escaped: fn(char) -> bool| {
            let spell = |c: char| match escaped(c) {
                true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
                false => c.to_string(),
            };
            plain.chars().map(spell).collect::<String>()
        };
        let (ascii, html) = (escaping(|c| !c.is_ascii()), escaping(|c| "<>&".contains(c)));
        all.extend([plain.to_owned(), plain.replace('/', "\\/"), ascii, html].map(String::into_bytes));
    }
    all
}

impl Mask {
    /// Space around a value, such as a file's last newline, is not part of it.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, BuildError> {
        let values =
            values.into_iter().map(<[u8]>::trim_ascii).enumerate().filter(|(_, value)| value.len() >= SHORTEST);
        let (secrets, all): (Vec<_>, Vec<_>) =
            values.flat_map(|(secret, value)| spellings(value).into_iter().map(move |each| (secret, each))).unzip();
        if all.is_empty() {
            return Ok(Self(None));
        }
        Ok(Self(Some(Arc::new(Patterns { spellings: AhoCorasick::new(all)?, secrets }))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// How far before a cut a secret that spans it can begin.
    pub fn reach(&self) -> usize {
        self.0.as_ref().map_or(0, |patterns| patterns.spellings.max_pattern_len())
    }

    /// The position, among the values given to [`new`](Self::new), of one that is in `bytes`.
    pub fn find(&self, bytes: &[u8]) -> Option<usize> {
        let patterns = self.0.as_ref()?;
        Some(patterns.secrets[patterns.spellings.find(bytes)?.pattern().as_usize()])
    }

    /// `bytes` as text, with every secret replaced.
    pub fn mask(&self, bytes: &[u8]) -> String {
        self.mask_from(bytes, 0)
    }

    /// Like [`Self::mask`] of `bytes[start..]`, but a secret that the cut would split is masked too.
    pub fn mask_from(&self, bytes: &[u8], start: usize) -> String {
        let found = self.0.iter().flat_map(|patterns| patterns.spellings.find_overlapping_iter(bytes));
        let mut found: Vec<_> = found.map(|found| found.range()).collect();
        found.sort_by_key(|range| range.start);
        let (mut masked, mut copied) = (Vec::with_capacity(bytes.len() - start), start);
        for range in found {
            if range.end > copied {
                masked.extend(&bytes[copied..range.start.max(copied)]);
                masked.extend(MASK);
                copied = range.end;
            }
        }
        masked.extend(&bytes[copied..]);
        String::from_utf8_lossy(&masked).into_owned()
    }

    /// Mask before clipping, which could leave half a secret.
    pub fn text(&self, text: String) -> String {
        if self.find(text.as_bytes()).is_some() { self.mask(text.as_bytes()) } else { text }
    }

    /// Keeps JSON valid, and as it was written if it holds no secret. Anything else is masked as text.
    pub fn json(&self, json: String) -> String {
        let spelt_out = self.find(json.as_bytes()).is_some();
        if self.is_empty() || !spelt_out && !json.contains('\\') {
            return json;
        }
        if Tally::default().add_json(json.as_bytes()).is_err() {
            return self.text(self.each_string(&json));
        }
        let Ok(value) = serde_json::from_str::<Value>(&json) else { return self.text(json) };
        let masked = self.value(value.clone());
        if spelt_out || masked != value { masked.to_string() } else { json }
    }

    /// For JSON that is too large to build.
    fn each_string(&self, json: &str) -> String {
        let (mut masked, mut copied) = (String::new(), 0);
        for string in tally::strings(json) {
            let text = serde_json::from_str::<String>(&json[string.clone()]).unwrap_or_default();
            if self.find(text.as_bytes()).is_some() {
                masked.extend([&json[copied..string.start], Value::from(self.text(text)).to_string().as_str()]);
                copied = string.end;
            }
        }
        masked + &json[copied..]
    }

    pub fn value(&self, value: Value) -> Value {
        match value {
            _ if self.is_empty() => value,
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (self.text(key), self.value(field))).collect()
            }
            Value::Number(number) => {
                let digits = number.to_string();
                if self.find(digits.as_bytes()).is_some() { self.text(digits).into() } else { number.into() }
            }
            Value::Null | Value::Bool(_) => value,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_that_overlap_or_span_a_cut_leave_no_part_behind() {
        let mask = Mask::new([&b"abcdef\n"[..], b"defghi"]).unwrap();
        assert_eq!(mask.mask(b"<abcdefghi> \xff"), "<******> \u{fffd}");
        assert_eq!(mask.mask_from(b"<abcdef>", 3), "***>");
    }

    #[test]
    fn a_secret_is_found_in_json_that_is_quoted_in_text_and_other_json_is_left_as_written() {
        let mask = Mask::new(["pä\"s/s".as_bytes()]).unwrap();
        assert_eq!(mask.text(r#"sent "p\u00e4\"s/s" and "pä\"s\/s""#.into()), r#"sent "***" and "***""#);
        assert_eq!(mask.json(r#"{"a": "\u0070ä\"s/s"}"#.into()), r#"{"a":"***"}"#);
        let untouched = r#"{"n": 123456789012345678901234567890, "s": "\n"}"#;
        assert_eq!(mask.json(untouched.into()), untouched);
        assert_eq!(mask.each_string(r#"["\\", "\u0070ä\"s/s", 1]"#), r#"["\\", "***", 1]"#);
    }
}
