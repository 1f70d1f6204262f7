//! What several pages show.

pub mod asks;
pub mod conversation;
pub mod diff;
pub mod graph;
mod layout;
pub mod passes;

use std::fmt::Display;

use maud::{Markup, Render, html};
use url::{Url, form_urlencoded::Serializer};

use crate::types::Timestamp;

/// Empty values are left out.
pub fn url<'a>(path: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = query.into_iter().filter(|(_, value)| !value.is_empty());
    let query = Serializer::new(String::new()).extend_pairs(query).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

/// In the query, since an id may be anything that a path gives a meaning to.
pub fn node_url(run: impl Display, node: &str) -> String {
    url(&format!("/runs/{run}/node"), [("id", node)])
}

/// A link from outside. Anything but a web address is only text.
pub fn outside_link(address: &str, label: impl Render) -> Markup {
    match Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
        Some(url) => html! { a href=(url) target="_blank" rel="noopener noreferrer" { (label) } },
        None => html! { span { (address) } },
    }
}

/// Each state has a shape as well as a colour.
pub fn look(state: &str) -> &'static str {
    match state {
        "running" | "working" | "busy" | "in_progress" | "launching" => "running",
        "waiting" | "in_review" | "needs_sign_in" => "waiting",
        "paused" | "parked" | "draining" => "paused",
        "completed" | "accomplished" | "passed" | "done" | "idle" => "completed",
        "failed" | "dead" | "error" | "refused" => "failed",
        "cancelled" | "abandoned" | "blocked" => "cancelled",
        "skipped" => "skipped",
        _ => "pending",
    }
}

pub fn icon(state: &str) -> Markup {
    html! { svg.icon.(look(state)) role="img" aria-label=(words(state)) { use href={ "#i-" (look(state)) } {} } }
}

pub fn badge(state: &str) -> Markup {
    html! {
        span.badge.(look(state)) { svg.icon aria-hidden="true" { use href={ "#i-" (look(state)) } {} } (words(state)) }
    }
}

/// `in_review` as `In review`.
pub fn words(name: &str) -> String {
    capital(&name.replace('_', " "))
}

fn capital(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

/// One of the API's messages, with its `code`.
pub fn sentence(message: &str) -> Markup {
    let is_name = message.split(' ').next().is_some_and(|first| first.contains(['/', '_', '.', ':']));
    with_code(&if is_name { message.to_owned() } else { capital(message) })
}

pub fn with_code(message: &str) -> Markup {
    if message.matches('`').count() % 2 == 1 {
        return html! { (message) };
    }
    html! { @for (position, part) in message.split('`').enumerate() { @if position % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// The script makes it relative, so that a page does not change merely because time passes.
pub fn moment(at: impl Into<Timestamp>) -> Markup {
    let at = at.into();
    html! { time datetime=(at) { (at) } }
}

/// Without an end, the script keeps it counting.
pub fn duration(start: Timestamp, end: Option<Timestamp>) -> Markup {
    html! { time data-from=(start.millis()) data-to=[end.map(Timestamp::millis)] {} }
}

/// To the cent, unless that would show a cost as none.
pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.01 { format!("${usd:.4}") } else { format!("${usd:.2}") }
}

pub fn cost(usd: f64, is_metered: bool) -> Markup {
    html! {
        @if usd > 0.0 { (dollars(usd)) } @else if is_metered { span.faint { "$0.00" } } @else { span.faint { "unmetered" } }
    }
}

/// With a comma between thousands.
pub fn number(count: u64) -> String {
    if count < 1_000 { count.to_string() } else { format!("{},{:03}", number(count / 1_000), count % 1_000) }
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count as u64), if count == 1 { "" } else { "s" })
}

/// The end of an id, since those made at about the same time start alike.
pub fn short(id: impl ToString) -> Markup {
    let id = id.to_string();
    html! { span.id title=(id) { (id.get(id.len().saturating_sub(8)..).unwrap_or(&id)) } }
}

pub fn commit(id: &str) -> Markup {
    html! { code title=(id) { (id.get(..10).unwrap_or(id)) } }
}

pub fn fact(name: &str, value: impl Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { .empty { h2 { (title) } p { (advice) } } }
}

/// Someone's text, exactly as it was written. It scrolls, so it takes the focus.
pub fn block(text: &str) -> Markup {
    // A parser drops the first line break of a `pre`.
    html! { pre.block tabindex="0" { "\n" (text.trim_end()) } }
}

pub fn json_block(json: &str) -> Markup {
    block(&indented(json))
}

/// As it is, unless it is JSON.
fn indented(json: &str) -> String {
    let value = crate::types::tally::parse::<serde_json::Value>(json).ok();
    match value {
        Some(serde_json::Value::String(text)) => text,
        Some(value) => format!("{value:#}"),
        None => json.to_owned(),
    }
}

/// Links to the first page and the next, where there are such.
pub fn pager(first: Option<String>, next: Option<String>) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            nav.pager aria-label="Pages" {
                @if let Some(first) = first { a.button href=(first) { "First page" } }
                @if let Some(next) = next { a.button href=(next) rel="next" { "Next page" } }
            }
        }
    }
}

/// For a list that pages by a token, which is called `after` in the query.
pub fn pager_after(path: &str, filters: &[(&str, &str)], this: &str, next: &str) -> Markup {
    let page = |after| url(path, filters.iter().copied().chain([("after", after)]));
    pager((!this.is_empty()).then(|| page("")), (!next.is_empty()).then(|| page(next)))
}
