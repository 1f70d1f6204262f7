//! `serve` and `worker`, which run until they are told to stop.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use crate::{
    api::{Limits, Retention, Serving, Tls},
    cli::{
        exit::{self, usage},
        observe::Logging,
        output::{self, count},
        server::{DataFolder, Duty, Host, Need, Session},
        settings::{self, Settings},
        signals::{self, Signals},
    },
    config::{self, Config},
    types::limits::{MIB, REQUEST_BYTES},
};

/// How often a worker looks for the server of its data folder, which may come back on another port.
const LOOK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen. Port 0 picks a free one
    #[arg(long, env = "MUSTER_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:50051", value_parser = address)]
    listen: SocketAddr,
    /// State that a proxy in front provides TLS, which allows an address other than loopback
    #[arg(long, env = "MUSTER_BEHIND_PROXY")]
    behind_proxy: bool,
    /// Let scripts from this origin call by gRPC-Web [default: none]
    #[arg(long, env = "MUSTER_ALLOW_ORIGIN", value_name = "URL", value_delimiter = ',', value_parser = origin)]
    allow_origin: Vec<String>,
    /// Apply the config, and leave all work to `muster worker`
    #[arg(long)]
    no_worker: bool,
    /// Speak TLS, with this chain of certificates as PEM. It is read again when it changes
    #[arg(long, env = "MUSTER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, env = "MUSTER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// What links to this server start with [default: the address that it listens on]
    #[arg(long, env = "MUSTER_PUBLIC_URL", value_name = "URL", value_parser = public_url)]
    public_url: Option<String>,
    /// Delete a run this long after its end [default: never]
    #[arg(long, env = "MUSTER_KEEP_RUNS", value_name = "TIME", value_parser = age)]
    keep_runs: Option<Duration>,
    /// Delete a run's checkpoints and transcripts this long after its end [default: with the run]
    #[arg(long, env = "MUSTER_KEEP_BLOBS", value_name = "TIME", value_parser = age)]
    keep_blobs: Option<Duration>,
    /// Delete audit records of this age [default: never]
    #[arg(long, env = "MUSTER_KEEP_AUDIT", value_name = "TIME", value_parser = age)]
    keep_audit: Option<Duration>,
    /// How many calls one tenant may have in flight
    #[arg(long, env = "MUSTER_MAX_CALLS", value_name = "N", default_value_t = Limits::default().calls, value_parser = at_least_one)]
    max_calls: usize,
    /// How many streams one tenant may have open
    #[arg(long, env = "MUSTER_MAX_STREAMS", value_name = "N", default_value_t = Limits::default().streams, value_parser = at_least_one)]
    max_streams: usize,
    /// How much memory one tenant's requests in flight may take [default: 256MiB]
    #[arg(long, env = "MUSTER_MAX_REQUEST_MEMORY", value_name = "SIZE", value_parser = request_memory)]
    max_request_memory: Option<usize>,
    /// Where to serve Prometheus metrics, with no token and no TLS [default: nowhere]
    #[arg(long, env = "MUSTER_METRICS_LISTEN", value_name = "HOST:PORT", value_parser = address)]
    metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    drain: Drain,
}

#[derive(clap::Args)]
struct Drain {
    /// After SIGTERM, how long running work may take to finish before it is handed back
    #[arg(long, env = "MUSTER_DRAIN", value_name = "TIME", default_value = "20s", value_parser = humantime::parse_duration)]
    drain: Duration,
}

impl Drain {
    /// Lets the worker finish what it has, if `ending` is SIGTERM. Another signal cuts that short.
    async fn after(&self, ending: &Result<()>, session: &mut Session, signals: &mut Signals) {
        if ending.as_ref().is_err_and(signals::is_termination) && session.has_worker() && !self.drain.is_zero() {
            output::note(format!("draining: running work has {} to finish", humantime::format_duration(self.drain)));
            timeout(self.drain, signals.or(session.drain())).await.ok();
        }
    }
}

fn public_url(text: &str) -> Result<String, String> {
    let origin =
        |url: url::Url| Some(url.origin().ascii_serialization()).filter(|origin| url.as_str() == format!("{origin}/"));
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    url.and_then(origin).ok_or_else(|| "expected a URL with no path, such as https://muster.example.com".into())
}

fn at_least_one(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|count| *count > 0).ok_or_else(|| "expected a whole number from 1".into())
}

/// With less, a worker could never hand in the largest result.
fn request_memory(text: &str) -> Result<usize, String> {
    const LEAST: usize = 2 * REQUEST_BYTES;
    let bytes =
        config::values::size(text).and_then(|bytes| usize::try_from(bytes).ok()).filter(|bytes| *bytes >= LEAST);
    bytes.ok_or_else(|| format!("expected a size of at least {}MiB, such as 1GiB", LEAST / MIB))
}

fn age(text: &str) -> Result<Duration, String> {
    let age = Some(settings::duration(text)?).filter(|age| *age >= Retention::SHORTEST);
    age.ok_or_else(|| format!("it must be at least {}", humantime::format_duration(Retention::SHORTEST)))
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|error| format!("{error}; expected HOST:PORT"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

/// As a browser writes it.
fn origin(text: &str) -> Result<String, String> {
    let is_bare =
        |url: &url::Url| matches!(url.scheme(), "http" | "https") && url.path() == "/" && url.query().is_none();
    let url = url::Url::parse(text).ok().filter(is_bare).filter(|_| !text.contains('*'));
    url.map(|url| url.origin().ascii_serialization())
        .ok_or_else(|| "expected a scheme and a host, with no path or wildcard, such as https://example.com".into())
}

impl Serve {
    fn serving(&self) -> Result<Serving> {
        let tls = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificate, key)| Tls::load(certificate, key));
        let tls = tls.transpose().map_err(|error| usage(format!("{error:#}")))?;
        if !self.listen.ip().to_canonical().is_loopback() && tls.is_none() && !self.behind_proxy {
            return Err(usage(format!(
                "{} is not a loopback address, and tokens and secrets would cross the network without TLS; \
                 give --tls-cert and --tls-key, or state with --behind-proxy that a proxy in front provides TLS",
                self.listen
            )));
        }
        let retention = Retention { runs: self.keep_runs, blobs: self.keep_blobs, audit: self.keep_audit };
        let request_bytes = self.max_request_memory.unwrap_or(Limits::default().request_bytes);
        Ok(Serving {
            limits: Limits { calls: self.max_calls, streams: self.max_streams, request_bytes },
            listen: self.listen,
            tls,
            public_url: self.public_url.clone(),
            retention,
            origins: self.allow_origin.clone(),
            metrics: self.metrics_listen,
        })
    }

    pub async fn run(self, settings: Settings) -> Result<()> {
        let options = self.serving()?;
        let config = settings.load_config()?;
        let folder = DataFolder::open(&settings)?;
        let mut signals = Signals::catch()?;
        let starting = async { Host::start(&settings, &folder, Host::lock(&folder).await?, options).await };
        let mut host = match signals.or(starting).await {
            Ok(host) => host,
            Err(error) => return ended_by(error),
        };
        let mut session = Session::inside(settings, &host)?;
        let serving = async {
            if let Some(config) = config {
                session.equip(config, if self.no_worker { Duty::None } else { Duty::Any }).await?;
            }
            host.open(&folder, false)?;
            host.metrics_address().inspect(|address| output::note(format!("metrics at http://{address}/metrics")));
            output::note(format!("listening on {}", host.address()));
            Err(session.worker_failure().await)
        };
        let ending = signals.or(serving).await;
        host.drain();
        self.drain.after(&ending, &mut session, &mut signals).await;
        let result = ending.or_else(ended_by);
        let stopping = async {
            session.close().await;
            host.stop().await;
            result
        };
        signals.or(stopping).await
    }
}

/// A signal is how these commands are meant to end.
fn ended_by(error: anyhow::Error) -> Result<()> {
    if signals::caused(&error) { Ok(()) } else { Err(error) }
}

#[derive(clap::Args)]
pub struct Work {
    #[command(flatten)]
    pub logging: Logging,
    #[command(flatten)]
    drain: Drain,
}

impl Work {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let config = settings.load_config()?;
        let config =
            config.ok_or_else(|| usage("a worker needs a config: write ./muster.toml, or name one with --config"))?;
        let mut signals = Signals::catch()?;
        let mut session = Session::new(settings, Need::RunningServer).await?;
        let ending = signals.or(work(&mut session, config)).await;
        self.drain.after(&ending, &mut session, &mut signals).await;
        let result = ending.or_else(ended_by);
        signals.or(session.close().map(|()| result)).await
    }
}

async fn work(session: &mut Session, config: Config) -> Result<()> {
    let mut said = false;
    let client = loop {
        match session.locate().await? {
            Some(client) => break client,
            None if session.settings.server.is_some() => return Err(session.no_server()),
            None if !std::mem::replace(&mut said, true) => {
                output::note(format!(
                    "waiting for a server; start one with `{}`",
                    session.settings.command_line("serve")
                ));
            }
            None => sleep(LOOK).await,
        }
    };
    let client = match session.settings.token {
        Some(_) => client,
        None => session.worker_client().await?.map_err(|status| exit::refusal(&status))?,
    };
    if let Some(server) = &session.settings.server {
        output::note(format!("dialling {}", output::line(server)));
    }
    let offer = format!("{} and {}", count(config.tools.len(), "tool"), count(config.agents.len(), "agent"));
    let sandbox = session.start_worker(config, client, false).await?;
    output::note(format!("worker ready with {offer}, in the {sandbox} sandbox"));
    loop {
        match timeout(LOOK, session.worker_failure()).await {
            Ok(error) => return Err(error),
            Err(_) => session.locate().await.map(drop)?,
        }
    }
}
