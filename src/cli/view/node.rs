//! One node's lines: its status, and for a job each turn and pass.

use std::time::{Duration, SystemTime};

use console::{Alignment, measure_text_width, pad_str};
use serde::Deserialize;

use crate::{
    cli::output::{self, paint},
    proto::muster::{Node, Pass, RunEvent},
    types::{Timestamp, text},
};

/// How much of a report or reply is shown: its end usually has the conclusion. `--json` has each whole report.
const FIRST_LINES: usize = 4;
const LAST_LINES: usize = 8;
const EXCERPT_COLUMNS: usize = 400;
const ID_COLUMNS: usize = 24;

/// What the views need from a job node's output.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JobOutput {
    pub job_id: String,
    pub turns: u32,
    attempts: Vec<Attempt>,
    pub deliverables: Vec<Deliverable>,
}

#[derive(Deserialize)]
struct Attempt {
    pass: u32,
    passed: bool,
    score: Option<f64>,
    report: Option<String>,
    error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Deliverable {
    pub kind: String,
    #[serde(rename = "ref")]
    pub branch: String,
    pub commit: String,
    pub url: String,
}

impl JobOutput {
    pub fn of(node: &Node) -> Option<Self> {
        (node.kind == "job").then(|| serde_json::from_str(&node.output_json).ok())?
    }

    pub fn passes(self) -> impl Iterator<Item = Pass> {
        self.attempts.into_iter().map(|Attempt { pass, passed, score, report, error }| Pass {
            number: pass,
            max_passes: 0,
            passed,
            score,
            report: report.unwrap_or_default(),
            error,
        })
    }
}

/// The width that lines up the summaries of these nodes.
pub fn id_width(nodes: &[Node]) -> usize {
    nodes.iter().map(|node| measure_text_width(&node.id)).max().unwrap_or(0).min(ID_COLUMNS)
}

pub fn mark(status: &str) -> String {
    match status {
        "completed" => paint("✓").green(),
        "failed" => paint("✗").red(),
        "running" => paint("●").cyan(),
        "waiting" | "paused" => paint("◐").yellow(),
        "cancelled" | "blocked" => paint("■").yellow(),
        "skipped" => paint("–").dim(),
        _ => paint("○").dim(),
    }
    .to_string()
}

pub fn headline(node: &Node, mark: &str, id_width: usize) -> String {
    let id = output::line(&node.id);
    let mut line = format!("  {mark} {}", paint(pad_str(&id, id_width, Alignment::Left, None)).bold());
    // A mark alone says too little about the rarer statuses.
    let status = Some(node.status.as_str()).filter(|status| !matches!(*status, "completed" | "running"));
    let words = match status {
        Some(status) if node.summary.is_empty() => status.to_owned(),
        Some(status) if !node.summary.to_lowercase().starts_with(status) => format!("{status}: {}", node.summary),
        // The run's outcome names the branch, which would make this line wrap.
        _ => node.summary.split("; pushed job/").next().unwrap_or_default().to_owned(),
    };
    line += &format!("  {}", output::line(&words));
    if let Some(elapsed) = elapsed(node.started_at, node.ended_at) {
        line += &format!("  {}", paint(elapsed).dim());
    }
    let used = match node {
        Node { cost_usd, .. } if *cost_usd > 0.0 => output::dollars(*cost_usd),
        Node { tokens: 1.., .. } => format!("{} tokens", node.tokens),
        Node { unmetered: true, .. } => "unmetered".to_owned(),
        _ => return line,
    };
    line += &format!("  {}", paint(used).dim());
    line
}

/// What a decision at a parked gate is about.
pub fn held_commits(node: &Node) -> Vec<String> {
    let json = Some(node.output_json.as_str()).filter(|_| node.kind == "gate" && node.status == "waiting");
    let gate: serde_json::Value = json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let line = |each: &serde_json::Value| {
        let [commit, title, branch] =
            ["commit", "title", "branch"].map(|field| output::line(each[field].as_str().unwrap_or_default()));
        format!("      {commit:.10}  {title}  {}", paint(branch).dim())
    };
    gate["commits"].as_array().into_iter().flatten().map(line).collect()
}

/// The node's error, unless its summary has said it all.
pub fn error(node: &Node) -> Vec<String> {
    let error = node.error.as_deref().filter(|error| !node.summary.contains(&text::line(error, usize::MAX)));
    excerpt(error.unwrap_or_default())
}

pub fn turn(event: &RunEvent) -> Vec<String> {
    let mut lines = vec![format!("      {} {}", paint("›").cyan(), output::line(&event.message))];
    lines.extend(excerpt(&event.reply));
    lines
}

pub fn retry(event: &RunEvent) -> String {
    format!("      {} {}", paint("↻").yellow(), output::line(&event.message.replacen("waiting for ", "", 1)))
}

/// Why its work is to be tried again. The cause has a line of its own, since a live line is cut at the screen's edge.
pub fn release(event: &RunEvent) -> Vec<String> {
    let Some((what, cause)) = event.message.split_once(": ").filter(|_| event.message != event.summary) else {
        return Vec::new();
    };
    let mut lines = vec![format!("      {} {}", paint("↻").yellow(), output::line(what))];
    lines.extend(excerpt(cause));
    lines
}

pub fn pass(pass: &Pass) -> Vec<String> {
    let (status, word) =
        if pass.passed { ("completed", paint("passed").green()) } else { ("failed", paint("failed").red()) };
    let limit = if pass.max_passes == 0 { String::new() } else { format!(" of {}", pass.max_passes) };
    let score = pass.score.map(|score| format!(", score {score}")).unwrap_or_default();
    let mut lines = vec![format!("      {} pass {}{limit} {word}{score}", mark(status), pass.number)];
    lines.extend(excerpt(pass.error.as_deref().unwrap_or(&pass.report)));
    lines
}

pub fn excerpt(text: &str) -> Vec<String> {
    let quote = |line: &str| {
        format!("        {} {}", paint("│").dim(), output::clean(&text::clip(line, EXCERPT_COLUMNS)).trim_end())
    };
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let mut shown: Vec<_> = lines.by_ref().take(FIRST_LINES).map(quote).collect();
    let last: Vec<_> = lines.by_ref().rev().take(LAST_LINES).map(quote).collect();
    match lines.count() {
        0 => {}
        left_out => shown.push(quote(&format!("… {} …", output::count(left_out, "more line")))),
    }
    shown.extend(last.into_iter().rev());
    shown
}

/// From `start` to `end`, or to now.
pub fn elapsed(start: Option<prost_types::Timestamp>, end: Option<prost_types::Timestamp>) -> Option<String> {
    let elapsed = end.map_or_else(|| SystemTime::now().into(), Timestamp::from).since(start?.into());
    Some(match elapsed.as_secs() {
        0..60 => format!("{:.1}s", elapsed.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    })
}
