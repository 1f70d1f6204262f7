//! Reading JSON without rounding its integers.

use std::{borrow::Cow, ops::Range};

/// An integer past 64 bits becomes a string of its digits, which a parser would otherwise round to a float.
pub fn exact(json: &str) -> Cow<'_, str> {
    let (mut quoted, mut copied) = (String::new(), 0);
    for integer in large_integers(json) {
        quoted.extend([&json[copied..integer.start], "\"", &json[integer.clone()], "\""]);
        copied = integer.end;
    }
    if copied == 0 { json.into() } else { (quoted + &json[copied..]).into() }
}

/// Where the integers past 64 bits are.
pub fn large_integers(json: &str) -> Vec<Range<usize>> {
    let (mut found, mut bytes) = (Vec::new(), json.bytes().enumerate().peekable());
    while let Some((start, byte)) = bytes.next() {
        if byte == b'"' {
            while let Some((_, byte)) = bytes.next().filter(|(_, byte)| *byte != b'"') {
                if byte == b'\\' {
                    bytes.next();
                }
            }
        } else if byte == b'-' || byte.is_ascii_digit() {
            let mut end = start + 1;
            while bytes.next_if(|(_, byte)| byte.is_ascii_digit() || b"+-.eE".contains(byte)).is_some() {
                end += 1;
            }
            let number = &json[start..end];
            let is_integer = number.len() > 19 && number.bytes().skip(1).all(|byte| byte.is_ascii_digit());
            if is_integer && number.parse::<i64>().is_err() && number.parse::<u64>().is_err() {
                found.push(start..end);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_integers_past_64_bits_become_text() {
        let json = r#"[18446744073709551615, 18446744073709551616, -9223372036854775809, 100000000000000000000.0, "\" 18446744073709551616"]"#;
        let expected =
            json!([u64::MAX, "18446744073709551616", "-9223372036854775809", 1e20, "\" 18446744073709551616"]);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&exact(json)).unwrap(), expected);
    }
}
