//! Where this process's logs and spans go.

mod otlp;

use std::{
    env, io,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Result;
use tokio::runtime::Runtime;
use tracing_subscriber::{
    EnvFilter, Layer, Registry, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt,
};

use super::{exit::usage, output};
use crate::telemetry;

/// The target of the lines that a command would print if its logs were text.
pub const NOTICE: &str = "notice";
/// How long a collector may hold up the exit.
const LAST_EXPORT: Duration = Duration::from_secs(3);

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Logging {
    /// How lines on stderr are written
    #[arg(long, env = "MUSTER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn logs_are_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// `service` is given by the commands that run until they are stopped.
pub fn start(service: Option<&Logging>, runtime: &Runtime) -> Result<()> {
    // In an outage, the pool would warn of each connection.
    let filter =
        variable("MUSTER_LOG").unwrap_or(if service.is_some() { "warn,sqlx_core=error" } else { "off" }.into());
    // These log an agent's messages whole, and so any credential that it has fetched.
    let mut filter = format!("{filter},rmcp=off,agent_client_protocol=off");
    let is_json = service.is_some_and(|logging| logging.log_format == LogFormat::Json);
    let lines = tracing_subscriber::fmt::layer::<Registry>().with_writer(io::stderr).log_internal_errors(false);
    let lines = if is_json {
        filter += &format!(",{NOTICE}=info");
        lines.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        lines.with_ansi(console::colors_enabled_stderr()).boxed()
    };
    let filter = EnvFilter::try_new(filter).map_err(|error| usage(format!("MUSTER_LOG: {error}")))?;

    let (processor, fault) = otlp::processor(runtime).map_or_else(|error| (None, Some(error)), |made| (made, None));
    match processor.map(telemetry::install) {
        None => Registry::default().with(lines).with(filter).init(),
        Some(tracer) => {
            let spans = tracing_opentelemetry::layer().with_tracer(tracer).with_location(false).with_threads(false);
            let spans = spans.with_tracked_inactivity(false).with_target(false);
            let ours = filter_fn(|what| what.is_span() && what.target() == telemetry::TARGET);
            Registry::default().with(lines.with_filter(filter)).with(spans.with_filter(ours)).init();
        }
    }
    IS_JSON.store(is_json, Ordering::Relaxed);
    match (service, fault) {
        (Some(_), Some(fault)) => return Err(usage(format!("{fault:#}"))),
        // The variables may be meant for another program, and the command has its own work to do.
        (None, Some(fault)) => output::note(format!("no traces are sent: {}", output::line(&format!("{fault:#}")))),
        (_, None) => {}
    }
    if let (None, Some(traceparent)) = (service, variable("TRACEPARENT")) {
        telemetry::inherit(&traceparent);
    }
    Ok(())
}

/// To be called while the runtime still runs.
pub fn finish() {
    telemetry::finish(LAST_EXPORT);
}
