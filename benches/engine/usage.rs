//! Processor time and memory, from Linux's `/proc`.

use std::{fs, time::Instant};

use crate::{figures::ms, stage::Stage};

const MS_PER_TICK: f64 = 10.0;

/// Milliseconds of processor time so far.
pub struct Usage {
    pub at: Instant,
    pub server: f64,
    pub worker: f64,
    pub driver: f64,
    pub machine: f64,
    /// The server's, PostgreSQL's and the worker's.
    pids: Vec<u32>,
}

fn numbers(line: &str) -> Vec<f64> {
    line.split_whitespace().map(|field| field.parse().unwrap_or(0.0)).collect()
}

impl Usage {
    pub fn read(stage: &Stage) -> Self {
        let machine = numbers(fs::read_to_string("/proc/stat").unwrap_or_default().lines().next().unwrap_or_default());
        // All but idle and waiting for I/O.
        let busy = [1, 2, 3, 6, 7, 8].iter().filter_map(|&field| machine.get(field)).sum::<f64>();
        let mut usage = Self {
            at: Instant::now(),
            server: 0.0,
            worker: 0.0,
            driver: 0.0,
            machine: busy * MS_PER_TICK,
            pids: Vec::new(),
        };
        let (servers, workers) = (stage.server_pids(), stage.worker_pids());
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse::<u32>().ok()) else { continue };
            let stat = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
            let Some(fields) = stat.rsplit_once(')').map(|(_, fields)| numbers(fields)) else { continue };
            // Its own user and system time, and that of its finished children.
            let (parent, ms) = (fields[1] as u32, fields[11..15].iter().sum::<f64>() * MS_PER_TICK);
            if servers.contains(&pid) || servers.contains(&parent) {
                usage.server += ms;
                usage.pids.push(pid);
            } else if workers.contains(&pid) {
                usage.worker += ms;
                usage.pids.push(pid);
            } else if pid == std::process::id() {
                usage.driver += ms;
            }
        }
        usage
    }

    pub fn pss_mib(&self) -> f64 {
        self.pids.iter().copied().map(pss_mib).sum()
    }

    /// What the rest of the machine has used since `before`.
    pub fn other_cores(&self, before: &Self) -> f64 {
        let other = |usage: &Self| usage.machine - usage.server - usage.worker - usage.driver;
        (other(self) - other(before)).max(0.0) / ms(&(before.at..self.at))
    }
}

/// Shared pages count by their share.
pub fn pss_mib(pid: u32) -> f64 {
    let maps = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    maps.lines().find(|line| line.starts_with("Pss:")).map_or(0.0, |line| numbers(line)[1] / 1024.0)
}
