//! Times each feature at a usual size and at ten times that: `cargo bench --bench wide -- [CASE...]`.
//!
//! It prints a line of JSON for each figure, and fails on a wrong result. `docs/performance.md` gives the method.

mod commands;
mod figures;
mod filling;
mod gates;
mod graphs;
mod lists;
mod members;
mod output;
mod shapes;
mod stage;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod turns;

use std::{env, os::unix::process::CommandExt, path::PathBuf, process::Command, sync::Arc};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use self::stage::{POSTGRES, Setting, Store};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// Without any, all of them.
    cases: Vec<Case>,
    /// Without it, `lists` runs on both and the others on SQLite.
    #[arg(long)]
    store: Option<Store>,
    /// How many runs `lists` stores.
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1_000..))]
    runs: u32,
    /// Where the databases go.
    #[arg(long, env = "MUSTER_BENCH_DATA", default_value = "/var/tmp")]
    data: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Case {
    Commands,
    Graphs,
    Gates,
    Members,
    Streams,
    Output,
    Turns,
    Lists,
}

// The CLI blocks this thread, so another sees to the connections.
#[tokio::main(worker_threads = 1)]
async fn main() -> Result<()> {
    let Arguments { cases, store, runs, data, .. } = Arguments::parse();
    let cases = if cases.is_empty() { Case::value_variants().to_vec() } else { cases };
    let stores = |case| match (store, case) {
        (Some(store), _) => vec![store],
        (None, Case::Lists) => vec![Store::Sqlite, Store::Postgres],
        (None, _) => vec![Store::Sqlite],
    };
    if cases.iter().any(|&case| stores(case).contains(&Store::Postgres)) && env::var_os(POSTGRES).is_none() {
        let mut again = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/with-postgres"));
        again.env("TMPDIR", &data).args(["--shared_buffers=512MB", "--max_wal_size=4GB"]).arg(env::current_exe()?);
        return Err(again.args(env::args_os().skip(1)).exec().into());
    }
    Arc::unwrap_or_clone(musterd::types::tls::provider()).install_default().ok();
    for case in cases {
        for store in stores(case) {
            let setting = &Setting { case: format!("{case:?}").to_lowercase(), store, data: data.clone() };
            let measured = match case {
                Case::Commands => commands::measure(setting).await,
                Case::Graphs => graphs::measure(setting).await,
                Case::Gates => gates::measure(setting).await,
                Case::Members => members::measure(setting).await,
                Case::Streams => streams::measure(setting).await,
                Case::Output => output::measure(setting).await,
                Case::Turns => turns::measure(setting).await,
                Case::Lists => lists::measure(setting, runs).await,
            };
            measured.with_context(|| format!("{case:?} on {store:?}"))?;
        }
    }
    Ok(())
}
