//! Throughput under load, then the latency of a lone run. One wrong result fails the whole measurement.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::{
    stage::Stage,
    usage::Usage,
    workload::{self, IN_FLIGHT, STEPS},
};

type Span = Range<Instant>;

fn ms(span: &Span) -> f64 {
    span.end.saturating_duration_since(span.start).as_secs_f64() * 1e3
}

/// By nearest rank.
fn percentile(sorted: &[f64], rank: usize) -> f64 {
    sorted[(sorted.len() * rank).div_ceil(100) - 1]
}

fn sorted_ms<'a>(spans: impl Iterator<Item = &'a Span>) -> Vec<f64> {
    let mut times: Vec<_> = spans.map(ms).collect();
    times.sort_by(f64::total_cmp);
    times
}

async fn timed_run(stage: &Stage) -> Result<Span> {
    let start = Instant::now();
    let run = workload::run(&stage.client).await?;
    let span = start..Instant::now();
    workload::check(&run)?;
    // One run in 256 is also read back, with its checkpoint.
    if run.id.ends_with("00") {
        workload::check_stored(&stage.client, &run).await?;
    }
    Ok(span)
}

pub async fn measure(stage: &Stage, window: Duration) -> Result<Vec<(&'static str, f64)>> {
    let (loading, spans) = (Cell::new(true), RefCell::new(Vec::new()));
    let lanes = try_join_all((0..IN_FLIGHT).map(|_| async {
        while loading.get() {
            let span = timed_run(stage).await?;
            spans.borrow_mut().push(span);
        }
        anyhow::Ok(())
    }));
    let watch = async {
        sleep((window * 2 / 3).max(Duration::from_secs(5))).await;
        let before = Usage::read(stage);
        sleep(window).await;
        let after = Usage::read(stage);
        // Runs that straddle the end finish under full load.
        sleep(Duration::from_millis(250)).await;
        loading.set(false);
        Ok((before, after))
    };
    let (_, (before, after)) = tokio::try_join!(lanes, watch)?;

    sleep(Duration::from_secs(1)).await;
    let (mut alone, deadline) = (Vec::new(), Instant::now() + window * 2 / 3);
    while Instant::now() < deadline {
        alone.push(timed_run(stage).await?);
    }

    // Runs finish in waves, so each counts by the share of it that lies inside the window.
    let spans = spans.into_inner();
    let runs: f64 = spans.iter().map(|span| ms(&(span.start.max(before.at)..span.end.min(after.at))) / ms(span)).sum();
    let loaded = sorted_ms(spans.iter().filter(|span| (before.at..after.at).contains(&span.end)));
    let alone = sorted_ms(alone.iter());
    let wall = ms(&(before.at..after.at));
    let (server, worker, driver) =
        (after.server - before.server, after.worker - before.worker, after.driver - before.driver);
    Ok(vec![
        ("in_flight", IN_FLIGHT.into()),
        ("runs_per_s", runs / wall * 1e3),
        ("steps_per_s", runs / wall * 1e3 * f64::from(STEPS)),
        ("loaded_p50_ms", percentile(&loaded, 50)),
        ("loaded_p99_ms", percentile(&loaded, 99)),
        ("server_cpu_ms_per_run", server / runs),
        ("worker_cpu_ms_per_run", worker / runs),
        ("peer_cores", (server + worker) / wall),
        ("driver_cores", driver / wall),
        ("other_cores", (after.machine - before.machine - server - worker - driver).max(0.0) / wall),
        ("latency_samples", alone.len() as f64),
        ("p50_ms", percentile(&alone, 50)),
        ("p99_ms", percentile(&alone, 99)),
    ])
}
