//! Measures the engine: `cargo bench --bench engine -- --store postgres --workload loop --seconds 15`.
//!
//! The real server, a stand-in worker and this driver are three processes. `docs/performance.md` gives the method.

mod fanout;
mod figures;
mod load;
mod outsiders;
mod parked;
mod payload;
mod stage;
mod usage;
mod verify_loop;
mod worker;

use std::{env, os::unix::process::CommandExt, path::PathBuf, process::Command, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::{Parser, ValueEnum};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const POSTGRES_SETTINGS: [&str; 6] = [
    "--fsync=on",
    "--synchronous_commit=on",
    "--full_page_writes=on",
    "--shared_buffers=512MB",
    "--max_wal_size=4GB",
    "--jit=off",
];
const TMPFS_MAGIC: u64 = 0x0102_1994;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = "postgres")]
    store: Store,
    #[arg(long, default_value = "loop")]
    workload: Workload,
    /// How many servers share the database. Each has a worker, and the driver calls them in turn.
    #[arg(long, default_value_t = 1)]
    replicas: usize,
    /// How many runs `parked` starts.
    #[arg(long, default_value_t = 10_000)]
    runs: usize,
    /// The length of the measured window.
    #[arg(long, default_value_t = 15)]
    seconds: u64,
    /// Where the databases go. It must be on a disk.
    #[arg(long, env = "MUSTER_BENCH_DATA", default_value = "/var/tmp")]
    data: PathBuf,
    /// Be the worker of the server at this address.
    #[arg(long, hide = true)]
    work_for: Option<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Store {
    Postgres,
    Sqlite,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Workload {
    Loop,
    /// `loop`, with tools and members that speak the published methods.
    Unary,
    /// `loop` for `--seconds`, with an old transaction open for a part of them.
    Soak,
    Fanout,
    Parked,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(address) = &arguments.work_for {
        let client = musterd::client::Client::connect(address, &env::var("MUSTER_TOKEN")?)?;
        return if arguments.workload == Workload::Unary {
            outsiders::serve(client).await
        } else {
            worker::serve(client).await
        };
    }
    if u64::try_from(rustix::fs::statfs(&arguments.data)?.f_type) == Ok(TMPFS_MAGIC) {
        bail!("{} is in memory, where a flush costs nothing; name a folder on a disk", arguments.data.display());
    }
    let postgres = match (arguments.store, env::var("MUSTER_TEST_POSTGRES_PID")) {
        (Store::Sqlite, _) => None,
        (Store::Postgres, Ok(pid)) => Some((env::var("MUSTER_TEST_POSTGRES")?, pid.parse()?)),
        (Store::Postgres, Err(_)) => {
            let mut again = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/with-postgres"));
            again.env("TMPDIR", &arguments.data).args(POSTGRES_SETTINGS).arg(env::current_exe()?);
            return Err(again.args(env::args_os().skip(1)).exec().into());
        }
    };

    let store = if postgres.is_some() { "postgres" } else { "sqlite" };
    ensure!(postgres.is_some() || arguments.replicas == 1, "only PostgreSQL can be shared");
    let mut stage = stage::Stage::set(&arguments.data, postgres, arguments.replicas, arguments.workload).await?;
    let seconds = Duration::from_secs(arguments.seconds);
    let figures = match arguments.workload {
        Workload::Loop | Workload::Unary => load::measure(&stage, seconds).await?,
        Workload::Soak => load::soak(&stage, seconds).await?,
        Workload::Fanout => fanout::measure(&stage).await?,
        Workload::Parked => parked::measure(&mut stage, arguments.runs, seconds).await?,
    };
    let mut line = json!({
        "peer": format!("muster-{store}"),
        "workload": arguments.workload.to_string(), "replicas": arguments.replicas,
        "version": concat!("Muster ", env!("CARGO_PKG_VERSION")),
    });
    for (key, figure) in figures {
        line[key] = if figure.fract() == 0.0 { json!(figure as u64) } else { json!((figure * 1e4).round() / 1e4) };
    }
    println!("{line}");
    stage.clear().await
}
