//! A run's progress on a terminal.
//!
//! A node that ends is printed once and scrolls away. Only the nodes still going are redrawn, and never more of them
//! than fit the screen, so a frame costs the same for a run of any size.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use console::{Term, truncate_str};

use super::{NO_WORKER, node, waits_for_worker};
use crate::{
    cli::output::{self, paint},
    proto::muster::{Node, Run, RunEvent},
};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// In a larger run, only jobs and failures are left on the screen.
const SMALL_RUN: usize = 40;
const MAX_ROWS: usize = 30;
/// A run in which nothing has happened for this long seems stuck.
const STILL: Duration = Duration::from_secs(3);

struct Row {
    node: Node,
    /// The lines of its turns, passes and retries.
    details: Vec<String>,
}

pub struct Live {
    rows: Vec<Row>,
    index: HashMap<String, usize>,
    pending: BTreeSet<usize>,
    active: BTreeSet<usize>,
    failures: usize,
    cost_usd: f64,
    /// The run's status, while that holds back its work.
    held: Option<String>,
    moved_at: Instant,
    id_width: usize,
    created_at: Option<prost_types::Timestamp>,
    /// Lines to print for good, above the next frame.
    finished: Vec<String>,
    /// The height of the frame that is on the screen.
    drawn: usize,
    frames: usize,
}

impl Live {
    /// Every node starts as pending, because the events are replayed from the first.
    pub fn new(run: &Run) -> Self {
        let row = |node: &Node| Row {
            node: Node { id: node.id.clone(), kind: node.kind.clone(), status: "pending".into(), ..Node::default() },
            details: Vec::new(),
        };
        Self {
            rows: run.nodes.iter().map(row).collect(),
            index: run.nodes.iter().enumerate().map(|(index, node)| (node.id.clone(), index)).collect(),
            pending: (0..run.nodes.len()).collect(),
            active: BTreeSet::new(),
            failures: 0,
            cost_usd: 0.0,
            held: None,
            moved_at: Instant::now(),
            id_width: node::id_width(&run.nodes),
            created_at: run.created_at,
            finished: vec![String::new()],
            drawn: 0,
            frames: 0,
        }
    }

    /// For good, above the next frame.
    pub fn print(&mut self, lines: Vec<String>) {
        self.finished.extend(lines);
    }

    pub fn record(&mut self, event: &RunEvent) {
        (self.cost_usd, self.moved_at) = (event.cost_usd, Instant::now());
        if event.node_id.is_empty() {
            self.held = matches!(event.status.as_str(), "pending" | "paused").then(|| event.status.clone());
        }
        if event.node_id.is_empty() {
            return;
        }
        // An item of a `for_each` is known only once it starts.
        let index = *self.index.entry(event.node_id.clone()).or_insert_with(|| {
            self.rows.push(Row { node: Node { id: event.node_id.clone(), ..Node::default() }, details: Vec::new() });
            self.rows.len() - 1
        });
        let row = &mut self.rows[index];
        row.node.status.clone_from(&event.status);
        row.node.summary.clone_from(&event.summary);
        row.details.extend(event.pass.iter().flat_map(node::pass));
        match event.r#type.as_str() {
            "node.started" => {
                row.node.started_at = row.node.started_at.or(event.time);
                self.pending.remove(&index);
                self.active.insert(index);
            }
            "node.rewound" => {
                (row.node.started_at, row.node.ended_at) = (None, None);
                row.details.clear();
                self.active.remove(&index);
                self.pending.insert(index);
            }
            "gate.reviewed" => row.details.extend(node::turn(event)),
            // A live line is cut at the screen's edge, and this one has the command to answer with.
            "gate.parked" => self.finished.push(node::headline(&row.node, &node::mark("waiting"), self.id_width)),
            "work.released" => row.details.extend(node::release(event)),
            "node.retrying" => row.details.push(node::retry(event)),
            // A frame's lines are cut to the screen, which could lose the command that answers.
            "job.permission" => self.finished.push(output::line(&format!("{}: {}", event.node_id, event.message))),
            "job.turn" => row.details.extend(node::turn(event)),
            "node.ended" => {
                row.node.ended_at = event.time;
                self.end(index);
            }
            _ => {}
        }
    }

    fn end(&mut self, index: usize) {
        self.pending.remove(&index);
        self.active.remove(&index);
        let Row { node, details, .. } = &self.rows[index];
        let failed = node.status == "failed";
        self.failures += usize::from(failed);
        if self.rows.len() <= SMALL_RUN || failed || !details.is_empty() {
            self.finished.push(node::headline(node, &node::mark(&node.status), self.id_width));
            self.finished.extend_from_slice(details);
        }
    }

    /// Adds what events do not carry: nodes that ended without one of their own, and whole errors.
    pub fn finish(&mut self, run: &Run) {
        for ended in &run.nodes {
            let Some(&index) = self.index.get(&ended.id) else { continue };
            let error = node::error(ended);
            if self.active.contains(&index) || self.pending.contains(&index) {
                self.rows[index].node = Node { output_json: String::new(), ..ended.clone() };
                self.end(index);
            } else if !error.is_empty() {
                self.finished.push(format!("\n    {} in full:", paint(output::line(&ended.id)).bold()));
                self.finished.extend(error);
            }
        }
        if self.rows.len() > SMALL_RUN {
            self.finished.push(self.tally());
        }
    }

    pub fn draw(&mut self) {
        let frame = self.frame();
        self.show(frame);
    }

    pub fn clear(&mut self) {
        self.show(Vec::new());
    }

    fn tally(&self) -> String {
        let ended = self.rows.len() - self.pending.len() - self.active.len();
        let mut tally = format!("{ended} of {} ended", output::count(self.rows.len(), "node"));
        for (number, state) in [(self.active.len(), "under way"), (self.failures, "failed")] {
            if number > 0 {
                tally += &format!(", {number} {state}");
            }
        }
        if self.cost_usd > 0.0 {
            tally += &format!(", {}", output::dollars(self.cost_usd));
        }
        format!("  {}", paint(tally).dim())
    }

    fn frame(&mut self) -> Vec<String> {
        self.frames += 1;
        let spinner = paint(SPINNER[self.frames % SPINNER.len()]).cyan().to_string();
        let (height, width) = Term::stderr().size();
        let room = usize::from(height).saturating_sub(4).min(MAX_ROWS);
        let shown: Vec<_> = self.active.iter().chain(&self.pending).take(room).collect();
        let details_each = (room - shown.len()) / self.active.len().max(1);

        let mut lines = Vec::new();
        for Row { node, details, .. } in shown.into_iter().map(|index| &self.rows[*index]) {
            let mark = if node.status == "running" { &spinner } else { &node::mark(&node.status) };
            lines.push(node::headline(node, mark, self.id_width));
            lines.extend_from_slice(&details[details.len().saturating_sub(details_each)..]);
        }
        let elapsed = node::elapsed(self.created_at, None).unwrap_or_default();
        lines.extend([String::new(), format!("{}  {}", self.tally(), paint(elapsed).dim())]);
        let held = |status| format!("  {} {status}, until `muster resume`", node::mark("paused"));
        lines.extend(self.held.iter().map(held));
        let is_unserved = |index: &usize| waits_for_worker(&self.rows[*index].node.summary);
        if self.held.is_none()
            && self.moved_at.elapsed() > STILL
            && !self.active.is_empty()
            && self.active.iter().all(is_unserved)
        {
            lines.push(format!("  {}", paint(NO_WORKER).yellow()));
        }
        // A line that wrapped would throw off the count of lines to erase.
        lines.iter().map(|line| truncate_str(line, usize::from(width).saturating_sub(1), "…").into_owned()).collect()
    }

    fn show(&mut self, frame: Vec<String>) {
        let erase = match std::mem::replace(&mut self.drawn, frame.len()) {
            0 => String::new(),
            height => format!("\r\x1b[{height}A\x1b[J"),
        };
        let lines: String = self.finished.drain(..).chain(frame).map(|line| line + "\n").collect();
        output::redraw(&erase, &lines);
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.clear();
    }
}
