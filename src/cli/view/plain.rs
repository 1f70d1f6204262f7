//! A run's progress in a log: a line for each event.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use super::{NO_WORKER, node, waits_for_worker};
use crate::{cli::output, proto::muster::RunEvent};

/// Most work finds a worker at once, and saying that it waits would only be noise.
const SHORT_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Plain {
    waits: VecDeque<(Instant, RunEvent)>,
    /// The number of each node's last event.
    latest: HashMap<String, u64>,
    has_advised: bool,
}

impl Plain {
    pub fn record(&mut self, event: &RunEvent) {
        self.latest.insert(event.node_id.clone(), event.seq);
        match event.r#type.as_str() {
            "work.queued" => self.waits.push_back((Instant::now(), event.clone())),
            "node.prepared" | "node.note" | "gate.fixed" | "model.called" | "model.settled" => {}
            _ => print(event),
        }
    }

    pub fn print_long_waits(&mut self) {
        while let Some((_, event)) = self.waits.pop_front_if(|(since, _)| since.elapsed() > SHORT_WAIT) {
            if self.latest[&event.node_id] == event.seq {
                print(&event);
                if waits_for_worker(&event.summary) && !std::mem::replace(&mut self.has_advised, true) {
                    output::note(format!("    {NO_WORKER}"));
                }
            }
        }
    }
}

fn print(event: &RunEvent) {
    let time = output::time(event.time).unwrap_or_default();
    let subject = if event.node_id.is_empty() { String::new() } else { format!("{}: ", event.node_id) };
    let mut lines = vec![output::line(&format!("{time} {subject}{}", event.message))];
    lines.extend(node::excerpt(&event.reply));
    lines.extend(event.pass.iter().flat_map(|pass| node::excerpt(&pass.report)));
    output::note(lines.join("\n"));
}
