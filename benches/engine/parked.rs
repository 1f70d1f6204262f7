//! The `parked` workload: runs that take 1 KiB and wait at a gate. The signal is an approval with a comment of 1 KiB.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use musterd::{
    client::Client,
    proto::muster::{DecideGateRequest, GetRunRequest, ListGatesRequest, ListRunsRequest, StartRunRequest},
};
use tokio::time::sleep;

use crate::{
    figures::{Figures, Span, ms, named, percentile, sorted_ms},
    payload::payload,
    stage::{self, Stage},
    usage::{Usage, pss_mib},
    verify_loop::IN_FLIGHT,
};

const SETTLE: Duration = Duration::from_secs(10);
const WAKES: usize = 200;

const LOOP: &str = r#"
version: 1
params: {name: parked}
nodes:
  - {id: wait, type: gate, params: {kind: human_approval, message: "{{vars.input}}"}}
edges: []
"#;

async fn park(client: &Client) -> Result<String> {
    let start = stage::start_of("parked");
    let variables = [("input".to_owned(), payload(&start.run_id, "input", 0).to_owned())].into();
    Ok(client.runs().start_run(StartRunRequest { variables, ..start }).await?.into_inner().id)
}

/// From the signal to holding the result.
async fn wake(client: &Client, run_id: &str) -> Result<Span> {
    let gates = client.gates().list_gates(ListGatesRequest { run_id: run_id.into() }).await?.into_inner().gates;
    ensure!(gates.len() == 1 && gates[0].text == payload(run_id, "input", 0), "a wrong gate: {gates:?}");
    let (signal, start) = (payload(run_id, "signal", 0), Instant::now());
    let decision = DecideGateRequest {
        run_id: run_id.into(),
        node_id: "wait".into(),
        action: "approve".into(),
        text: signal.into(),
        ..Default::default()
    };
    client.gates().decide_gate(decision).await?;
    let run = client.runs().get_run(GetRunRequest { run_id: run_id.into() }).await?.into_inner();
    let span = start..Instant::now();
    ensure!(run.status == "completed" && run.nodes[0].output_json.contains(signal), "a wrong result: {run:?}");
    Ok(span)
}

pub async fn measure(stage: &mut Stage, runs: usize, watch: Duration) -> Result<Figures> {
    stage::apply(stage.client(), LOOP).await?;
    let empty = Usage::read(stage);
    let empty_pss = empty.pss_mib();
    let started = stream::iter(0..runs).map(|_| park(stage.client())).buffer_unordered(IN_FLIGHT as usize);
    let ids: Vec<_> = started.try_collect().await?;
    let running = ListRunsRequest { status: "running".into(), page_size: 1, ..Default::default() };
    while !stage.client().runs().list_runs(running.clone()).await?.into_inner().runs.is_empty() {
        sleep(Duration::from_millis(100)).await;
    }
    let parking = empty.at..Instant::now();

    sleep(SETTLE).await;
    let before = Usage::read(stage);
    sleep(watch).await;
    let after = Usage::read(stage);
    let (pss, server_pss) = (after.pss_mib(), pss_mib(stage.server_pids()[0]));

    let mut wakes = Vec::new();
    for id in ids[1..].iter().step_by((runs / WAKES).max(1)) {
        wakes.push(wake(stage.client(), id).await?);
    }
    let wakes = sorted_ms(wakes.iter());

    stage.clear().await?;
    let killed = Instant::now();
    stage.restart().await?;
    let restart = killed..wake(stage.client(), &ids[0]).await?.end;
    Ok(named([
        ("runs", runs as f64),
        ("park_s", ms(&parking) / 1e3),
        ("empty_pss_mib", empty_pss),
        ("pss_mib", pss),
        ("server_pss_mib", server_pss),
        ("idle_cores", (after.server + after.worker - before.server - before.worker) / ms(&(before.at..after.at))),
        ("other_cores", after.other_cores(&before)),
        ("wake_samples", wakes.len() as f64),
        ("wake_p50_ms", percentile(&wakes, 50)),
        ("wake_p99_ms", percentile(&wakes, 99)),
        ("restart_ms", ms(&restart)),
    ]))
}
