//! Data goes to stdout and progress to stderr. Text from outside goes through [`clean`] or [`line`] first.

use std::{
    borrow::Cow,
    fmt::Write as _,
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering},
    time::SystemTime,
};

use anyhow::{Context, Result};
use console::{Alignment, StyledObject, measure_text_width, pad_str, strip_ansi_codes};
use serde::Serialize;
use serde_json::Value;

use super::observe::{NOTICE, logs_are_json};

static READER_HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// Styles text for either stream. [`data`] and [`note`] drop the style where colour is unwanted.
pub fn paint<D>(text: D) -> StyledObject<D> {
    console::style(text).force_styling(true)
}

fn coloured(text: &str, wanted: bool) -> Cow<'_, str> {
    if wanted { text.into() } else { strip_ansi_codes(text) }
}

/// Text that cannot move the cursor, retitle the window or reorder what is shown. Line breaks stay.
pub fn clean(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    strip_ansi_codes(text).replace("\r\n", "\n").replace(|c: char| c != '\n' && c.is_control() || reorders(c), " ")
}

/// Like [`clean`], on one line.
pub fn line(text: &str) -> String {
    clean(text).trim().replace('\n', " ")
}

pub fn data(text: impl AsRef<str>) -> Result<()> {
    write_stdout(&coloured(text.as_ref(), console::colors_enabled()))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    let mut text = String::new();
    for c in serde_json::to_string(value)?.chars() {
        // JSON allows these controls unescaped, and terminals obey them.
        match c {
            '\u{7f}'..='\u{9f}' => write!(text, "\\u{:04x}", u32::from(c))?,
            _ => text.push(c),
        }
    }
    write_stdout(&text)
}

fn write_stdout(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
        // The reader has all that it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            READER_HAS_LEFT.store(true, Ordering::Relaxed);
            Ok(())
        }
        result => result.context("cannot write to stdout"),
    }
}

/// Whether stdout is a pipe that was found closed.
pub fn reader_has_left() -> bool {
    READER_HAS_LEFT.load(Ordering::Relaxed)
}

pub fn note(text: impl AsRef<str>) {
    if logs_are_json() {
        return tracing::info!(target: NOTICE, "{}", coloured(text.as_ref(), false));
    }
    redraw("", &format!("{}\n", text.as_ref()));
}

/// Why the command failed.
pub fn error(text: &str) {
    if logs_are_json() {
        return tracing::error!(target: NOTICE, "{text}");
    }
    note(format!("{} {}", paint("error:").red().bold(), clean(text)));
}

/// Writes cursor movements and the lines that follow them at once, so that nothing flickers.
pub fn redraw(movements: &str, lines: &str) {
    let text = format!("{movements}{}", coloured(lines, console::colors_enabled_stderr()));
    // Work goes on when nobody reads its progress.
    io::stderr().write_all(text.as_bytes()).ok();
}

/// The `--json` flag, and the two forms of the data that it chooses between.
#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints objects as a table of the given fields.
    pub fn list(self, items: &[Value], columns: &[&str], when_empty: &str) -> Result<()> {
        if self.json {
            return json(&items);
        }
        if items.is_empty() {
            note(when_empty);
            return Ok(());
        }
        let header = columns.iter().map(|column| paint(label(column).to_uppercase()).dim().to_string()).collect();
        let rows = items.iter().map(|item| columns.iter().map(|column| field_cell(item, column)).collect());
        data(table(&std::iter::once(header).chain(rows).collect::<Vec<_>>()))
    }

    /// Prints an object with a line for each field, and for each item of a list.
    pub fn object(self, object: &Value) -> Result<()> {
        if self.json {
            return json(object);
        }
        let mut rows = Vec::new();
        for (field, value) in
            object.as_object().into_iter().flatten().filter(|(field, value)| !value.is_null() && *field != "metered")
        {
            let mut name = paint(label(field)).dim().to_string();
            if field == "cost_usd" {
                rows.push(vec![name, field_cell(object, field)]);
                continue;
            }
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                rows.push(vec![std::mem::take(&mut name), cell(item)]);
            }
        }
        data(table(&rows))
    }
}

fn label(field: &str) -> String {
    field.replace("cost_usd", "cost").trim_end_matches("_at").replace('_', " ")
}

fn field_cell(object: &Value, field: &str) -> String {
    match object[field].as_f64().filter(|_| field == "cost_usd") {
        Some(0.0) if object["metered"] == false => "unmetered".to_owned(),
        Some(usd) => dollars(usd),
        None => cell(&object[field]),
    }
}

/// To the cent, unless that would show a cost as none.
pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.01 { format!("${usd:.4}") } else { format!("${usd:.2}") }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => line(text),
        Value::Object(fields) => fields.values().map(cell).collect::<Vec<_>>().join("  "),
        other => line(&other.to_string()),
    }
}

fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let aligned = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(aligned).collect::<Vec<_>>().join("\n")
}

/// An instant in RFC 3339, in UTC.
pub fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    const YEAR_10000: i64 = 253_402_300_800;
    let time = SystemTime::try_from(time.filter(|time| (0..YEAR_10000).contains(&time.seconds))?).ok()?;
    Some(humantime::format_rfc3339_seconds(time).to_string())
}

/// A proto enum's name as users write it: `JOB_STATE_OPEN` without `JOB_STATE_` is `open`.
pub fn variant(name: &str, prefix: &str) -> Option<String> {
    name.strip_prefix(prefix).filter(|name| *name != "UNSPECIFIED").map(str::to_lowercase)
}

/// One word of a command that the user can paste into a shell.
pub fn quoted(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-:@+,".contains(c));
    if plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
