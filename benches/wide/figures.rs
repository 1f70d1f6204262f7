//! Timing things, and printing what they took.

use std::{collections::HashMap, env, fs, time::Instant};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{stage::Setting, support::median};

/// For what can be done again and again.
pub const ROUNDS: usize = 7;

pub struct Figures<'a> {
    setting: &'a Setting,
    /// The process whose processor time is told.
    pub server: Option<u32>,
    /// What the figures that follow are about, and its size.
    subject: (String, usize),
    /// What each figure was at the size before.
    usual: HashMap<String, f64>,
}

/// Of its threads that are still there.
fn processor_ms(process: &str) -> f64 {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.filter_map(|stat| stat.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e6
}

/// With PostgreSQL's.
fn server_processor_ms(server: u32) -> f64 {
    let postgres = env::var("MUSTER_TEST_POSTGRES_PID").unwrap_or_default();
    let backends = fs::read_to_string(format!("/proc/{postgres}/task/{postgres}/children")).unwrap_or_default();
    processor_ms(&server.to_string()) + backends.split_whitespace().map(processor_ms).sum::<f64>()
}

/// Of this process and of the commands that it has run, in steps of 10 ms.
fn own_processor_ms() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(11).take(4).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() * 10.0
}

fn rounded(figure: f64) -> f64 {
    (figure * 10.0).round() / 10.0
}

impl<'a> Figures<'a> {
    pub fn new(setting: &'a Setting, server: Option<u32>) -> Self {
        Self { setting, server, subject: (String::new(), 1), usual: HashMap::new() }
    }

    pub fn about(&mut self, subject: impl Into<String>, size: usize) {
        self.subject = (subject.into(), size);
    }

    pub async fn once<T>(&mut self, name: &str, work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        self.take(name, 1, work).await
    }

    pub async fn often<T>(&mut self, name: &str, work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        self.take(name, ROUNDS, work).await
    }

    /// Prints the median, and returns the last result.
    pub async fn take<T>(&mut self, name: &str, rounds: usize, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let (subject, size) = &self.subject;
        let name = if subject.is_empty() { name.to_owned() } else { format!("{subject}: {name}") };
        let (before, mut times, mut last) = (self.server.map(server_processor_ms), Vec::new(), None);
        let own_before = own_processor_ms();
        for _ in 0..rounds {
            let start = Instant::now();
            let result = work().await.with_context(|| format!("{name}, of size {size}"))?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
            last = Some(result);
        }
        let ms = median(times.iter().copied());
        let store = format!("{:?}", self.setting.store).to_lowercase();
        let mut line = json!({"case": self.setting.case, "store": store, "figure": name, "size": size, "ms": ms});
        if rounds > 1 {
            line["first_ms"] = rounded(times[0]).into();
            line["best_ms"] = rounded(times.iter().copied().fold(f64::MAX, f64::min)).into();
        }
        if let Some((after, before)) = self.server.map(server_processor_ms).zip(before) {
            line["server_cpu_ms"] = rounded((after - before).max(0.0) / rounds as f64).into();
        }
        line["client_cpu_ms"] = rounded((own_processor_ms() - own_before) / rounds as f64).into();
        if let Some(usual) = self.usual.insert(name, ms) {
            line["times_usual"] = rounded(ms / usual.max(0.1)).into();
        }
        println!("{line}");
        last.context("there was no round")
    }
}
