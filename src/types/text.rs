//! Shortening users' text for summaries, and suggesting what a misspelt name meant.

/// The first `max_chars` characters, with a mark if more followed.
pub fn clip(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Like [`clip`], on one line and without control characters.
pub fn line(text: &str, max_chars: usize) -> String {
    clip(text.trim(), max_chars).replace(char::is_control, " ")
}

/// The candidate that `typed` most likely meant, if one is close.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing costs the product of the lengths, and nothing this long is a slip of the hand.
    let candidates = candidates.into_iter().filter(|_| typed.len() <= 256);
    let scored = candidates.map(|candidate| (strsim::jaro_winkler(typed, candidate), candidate));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}
