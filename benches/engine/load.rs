//! The verify loop under load. One wrong result fails the whole measurement.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::{sleep, sleep_until};

use crate::{
    figures::{Figures, Span, ms, named, percentile, sorted_ms},
    stage::{self, Stage},
    usage::Usage,
    verify_loop::{self, IN_FLIGHT, STEPS},
};

async fn timed_run(stage: &Stage) -> Result<Span> {
    let (client, start) = (stage.client(), Instant::now());
    let run = stage::run(client, "loop").await?;
    let span = start..Instant::now();
    verify_loop::check(&run, stage.external)?;
    // One run in 256 is also read back, with its checkpoint.
    if run.id.ends_with("00") {
        verify_loop::check_stored(client, &run, stage.external).await?;
    }
    Ok(span)
}

/// Keeps the runs in flight until `watch` is done.
async fn under_load<T>(stage: &Stage, watch: impl Future<Output = Result<T>>) -> Result<(Vec<Span>, T)> {
    let (loading, spans) = (Cell::new(true), RefCell::new(Vec::new()));
    let lanes = try_join_all((0..IN_FLIGHT).map(|_| async {
        while loading.get() {
            let span = timed_run(stage).await?;
            spans.borrow_mut().push(span);
        }
        anyhow::Ok(())
    }));
    let watch = async {
        let seen = watch.await?;
        // Runs that straddle the end finish under full load.
        sleep(Duration::from_millis(250)).await;
        loading.set(false);
        Ok(seen)
    };
    let (_, seen) = tokio::try_join!(lanes, watch)?;
    Ok((spans.into_inner(), seen))
}

/// Runs finish in waves, so each counts by the share of it that lies inside the window.
fn runs_within(spans: &[Span], window: &Span) -> f64 {
    spans.iter().map(|span| ms(&(span.start.max(window.start)..span.end.min(window.end))) / ms(span)).sum()
}

/// The rate in each tenth of `length`. In the third to the fifth, an old transaction keeps PostgreSQL from cleaning up.
pub async fn soak(stage: &Stage, length: Duration) -> Result<Figures> {
    let start = Instant::now();
    let at = |tenth: u32| start + length * tenth / 10;
    let (spans, ()) = under_load(stage, async {
        sleep_until(at(2).into()).await;
        let old = stage.open_transaction().await?;
        sleep_until(at(5).into()).await;
        drop(old);
        sleep_until(at(10).into()).await;
        Ok(())
    })
    .await?;
    let rate = |window: Span| runs_within(&spans, &window) / ms(&window) * 1e3;
    Ok((1..=10).map(|tenth| (format!("runs_per_s_{tenth}"), rate(at(tenth - 1)..at(tenth)))).collect())
}

/// Throughput, and then the latency of a lone run.
pub async fn measure(stage: &Stage, window: Duration) -> Result<Figures> {
    let (spans, (before, after, conflicts)) = under_load(stage, async {
        sleep((window * 2 / 3).max(Duration::from_secs(5))).await;
        let (undone, before) = (stage.commits_undone().await?, Usage::read(stage));
        sleep(window).await;
        Ok((before, Usage::read(stage), stage.commits_undone().await? - undone))
    })
    .await?;

    sleep(Duration::from_secs(1)).await;
    let (mut alone, deadline) = (Vec::new(), Instant::now() + window * 2 / 3);
    while Instant::now() < deadline {
        alone.push(timed_run(stage).await?);
    }

    let runs = runs_within(&spans, &(before.at..after.at));
    let loaded = sorted_ms(spans.iter().filter(|span| (before.at..after.at).contains(&span.end)));
    let alone = sorted_ms(alone.iter());
    let wall = ms(&(before.at..after.at));
    let (server, worker, driver) =
        (after.server - before.server, after.worker - before.worker, after.driver - before.driver);
    Ok(named([
        ("in_flight", IN_FLIGHT.into()),
        ("runs_per_s", runs / wall * 1e3),
        ("steps_per_s", runs / wall * 1e3 * f64::from(STEPS)),
        ("loaded_p50_ms", percentile(&loaded, 50)),
        ("loaded_p99_ms", percentile(&loaded, 99)),
        ("server_cpu_ms_per_run", server / runs),
        ("worker_cpu_ms_per_run", worker / runs),
        ("peer_cores", (server + worker) / wall),
        ("driver_cores", driver / wall),
        ("other_cores", after.other_cores(&before)),
        ("conflicts_per_s", conflicts / wall * 1e3),
        ("latency_samples", alone.len() as f64),
        ("p50_ms", percentile(&alone, 50)),
        ("p99_ms", percentile(&alone, 99)),
    ]))
}
