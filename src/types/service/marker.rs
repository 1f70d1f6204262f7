//! How Muster knows what it has written to a service.

use std::fmt;

/// Stands in all that Muster writes to a service. By it a write is found again, and told from a person's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker(String);

/// The last line of a merge commit that a forge makes for Muster, whose committer is the forge.
pub const MERGED_BY: &str = "Merged-by: Muster";

const MARKER_PREFIX: &str = "muster:";
const MARKER_DIGITS: usize = 24;

impl Marker {
    /// The same parts give the same marker, and cannot be read from it.
    pub fn new(parts: &[&str]) -> Self {
        let hash = blake3::hash(parts.join("\0").as_bytes());
        Self(format!("{MARKER_PREFIX}{}", &hash.to_hex()[..MARKER_DIGITS]))
    }

    pub fn is_in(&self, text: &str) -> bool {
        text.contains(&self.0)
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether Muster wrote this comment, message, or description of an issue or a merge request. Ask it only of the text
/// that an event is about: a person may label, or comment on, an issue that Muster opened. A reply may also
/// quote the marker, along with the rest.
pub fn is_own_write(text: &str) -> bool {
    let unquoted = text.lines().filter(|line| !line.starts_with('>') && !line.starts_with("&gt;"));
    let mut after_prefixes = unquoted.flat_map(|line| line.split(MARKER_PREFIX).skip(1));
    after_prefixes.any(|rest| rest.bytes().take_while(u8::is_ascii_hexdigit).count() == MARKER_DIGITS)
}
