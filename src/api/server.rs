//! Starting and stopping a server.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use futures_util::{Stream, StreamExt};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream},
    net::TcpListener,
    sync::mpsc,
    task::{JoinHandle, JoinSet},
    time::timeout,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{
    body::Body,
    transport::{
        Channel, Endpoint,
        server::{Connected, TcpIncoming},
    },
};

use super::{
    Limits, Storage, Tls, evaluator,
    front::Front,
    http,
    ops::{Ops, settings::Seeds},
    services,
    shares::Shares,
    triggers,
};
use crate::{
    auth::{Authenticate, Key},
    store::{Retention, Settings, Store},
    types::limits::MIB,
};

/// How long calls in flight may take to finish when the server stops.
const GRACE: Duration = Duration::from_secs(3);
const MIN_LEASE: Duration = Duration::from_millis(500);

pub struct Options {
    pub storage: Storage,
    pub lease: Duration,
    pub worker_wait: Duration,
    pub serving: Serving,
    /// Makes the web pages that share the port.
    pub pages: fn(Ops) -> axum::Router,
}

/// What only `muster serve` lets its user choose.
pub struct Serving {
    pub listen: SocketAddr,
    pub tls: Option<Tls>,
    /// Without a final slash.
    pub public_url: Option<String>,
    pub retention: Retention,
    pub limits: Limits,
    /// Those whose scripts may call by gRPC-Web.
    pub origins: Vec<String>,
    pub metrics: Option<SocketAddr>,
}

impl Default for Serving {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: None,
            public_url: None,
            retention: Retention::default(),
            limits: Limits::default(),
            origins: Vec::new(),
            metrics: None,
        }
    }
}

impl Options {
    /// What can be refused before anything is opened. The URL is not repeated, as it may hold a password.
    pub fn check(lease: Duration, database_url: Option<&str>) -> anyhow::Result<()> {
        if lease < MIN_LEASE {
            bail!("the lease must be at least {}", humantime::format_duration(MIN_LEASE));
        }
        if database_url.is_some_and(|url| !url.starts_with("postgres://") && !url.starts_with("postgresql://")) {
            bail!("the database URL must start with postgres://; without one, SQLite is used");
        }
        Ok(())
    }
}

pub struct Server {
    ops: Ops,
    opened: CancellationToken,
    armed: CancellationToken,
    plain_address: SocketAddr,
    metrics_address: Option<SocketAddr>,
    local: mpsc::UnboundedSender<DuplexStream>,
    /// Cancelled once no call needs the store any more.
    drained: CancellationToken,
    supervisor: JoinHandle<()>,
}

impl Server {
    /// Opens the store and binds the port. Connections to it wait until [`open`](Self::open).
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let seeds = Arc::new(Seeds::from_environment()?);
        let (Storage { location, key_file }, Serving { listen, tls, public_url, retention, limits, origins, metrics }) =
            (options.storage, options.serving);
        let bind = |address: SocketAddr| {
            let listener = TcpIncoming::bind(address).map_err(|error| {
                anyhow::anyhow!("cannot listen on {address}: {error}; name another port with --listen")
            });
            listener.map(|listener| listener.with_nodelay(Some(true)))
        };
        let listener = bind(listen)?;
        let metrics = match metrics {
            Some(address) => {
                Some(TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))?)
            }
            None => None,
        };
        let metrics_address = metrics.as_ref().map(TcpListener::local_addr).transpose()?;
        let mut store_tasks = JoinSet::new();
        let settings = Settings { lease: options.lease, worker_wait: options.worker_wait, retention };
        let store = Store::open(&location, settings, &mut store_tasks).await.context("cannot open the database")?;
        if metrics.is_some() {
            store.keep_metrics();
        }
        let ops = Ops {
            key: Arc::new(Key::open(&key_file, &store).await?),
            started_at: store.now(),
            store,
            address: listener.local_addr()?,
            secure: tls.is_some(),
            public_url,
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            masks: Default::default(),
            attempts: Default::default(),
            shares: Shares::new(limits),
            seeds,
        };

        metrics.into_iter().for_each(|listener| http::metrics::serve(&ops, listener));
        ops.tasks.spawn(evaluator::run(ops.clone()));
        let armed = CancellationToken::new();
        ops.tasks.spawn(triggers::run(ops.clone(), armed.clone()));
        let routes = http::beside(services::routes(&ops).await?, &ops);
        let gate = Authenticate { key: ops.key.clone(), store: ops.store.clone() };
        let origins = origins.iter().map(|origin| origin.parse()).collect::<Result<_, _>>()?;
        let front = Front::new(routes, &gate, (options.pages)(ops.clone()), origins);
        let (local, local_connections) = mpsc::unbounded_channel();
        serve(&ops, front.clone(), UnboundedReceiverStream::new(local_connections).map(Ok), false);
        let (opened, drained) = (CancellationToken::new(), CancellationToken::new());
        let when_opened = |listener: TcpIncoming| {
            futures_util::stream::once(opened.clone().cancelled_owned()).filter_map(async |()| None).chain(listener)
        };
        let plain = match tls {
            None => listener,
            Some(tls) => {
                serve(&ops, front.clone(), tls.accept(when_opened(listener)), true);
                // The certificate need not name this machine, nor its commands trust it.
                bind(Serving::default().listen)?
            }
        };
        let mut plain_address = plain.local_addr()?;
        if plain_address.ip().is_unspecified() {
            plain_address.set_ip(if plain_address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        serve(&ops, front, when_opened(plain), false);
        let supervisor = tokio::spawn(supervise(store_tasks, drained.clone()));
        Ok(Self { ops, opened, armed, plain_address, metrics_address, local, drained, supervisor })
    }

    pub fn open(&self) {
        self.opened.cancel();
    }

    /// From now on it starts the runs of triggers. A server that will soon be gone leaves them to one that lasts.
    pub fn fire_triggers(&self) {
        self.armed.cancel();
    }

    pub fn address(&self) -> SocketAddr {
        self.ops.address
    }

    /// Where this machine reaches it without TLS.
    pub fn plain_address(&self) -> SocketAddr {
        self.plain_address
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// From now on it says that it is not ready, so that new callers are sent elsewhere. It still serves them.
    pub fn drain(&self) {
        self.ops.draining.cancel();
    }

    /// The same API without the network, usable before [`open`](Self::open).
    pub fn local_channel(&self) -> Channel {
        let local = self.local.clone();
        Endpoint::from_static("http://in-process").connect_with_connector_lazy(tower::service_fn(move |_| {
            let (near, far) = tokio::io::duplex(MIB);
            std::future::ready(
                local
                    .send(far)
                    .map(|()| TokioIo::new(near))
                    .map_err(|_| io::ErrorKind::BrokenPipe)
                    .map_err(io::Error::from),
            )
        }))
    }

    pub fn operator_token(&self) -> String {
        self.ops.operator_token()
    }

    /// Ends open streams with UNAVAILABLE. Runs are left as they are, for this or another server to go on with.
    pub async fn shutdown(self) {
        self.drain();
        self.ops.stopping.cancel();
        self.ops.tasks.close();
        timeout(GRACE, self.ops.tasks.wait()).await.ok();
        self.drained.cancel();
        self.supervisor.await.ok();
        timeout(GRACE, self.ops.store.close()).await.ok();
    }
}

fn serve<Io>(ops: &Ops, front: Front, connections: impl Stream<Item = io::Result<Io>> + Send + 'static, secure: bool)
where
    Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let server = tonic::transport::Server::builder()
        .accept_http1(true)
        .initial_stream_window_size(4 * MIB as u32)
        .initial_connection_window_size(16 * MIB as u32)
        .http2_keepalive_interval(Some(Duration::from_secs(60)))
        .layer(tower::util::MapRequestLayer::new(move |mut request: ::http::Request<Body>| {
            // An HTTP/1 request does not say its scheme, so it is told as a proxy would tell it.
            if secure {
                request.headers_mut().insert("x-forwarded-proto", ::http::HeaderValue::from_static("https"));
            }
            request
        }));
    let served = server.serve_with_incoming_shutdown(front, connections, ops.stopping.clone().cancelled_owned());
    ops.tasks.spawn(async { served.await.inspect_err(|error| tracing::error!(%error, "the listener failed")) });
}

/// A server without its commit loop would take calls and answer none. All it knows is stored, so it is better restarted.
async fn supervise(mut store_tasks: JoinSet<()>, drained: CancellationToken) {
    if let Some(Some(Err(error))) = drained.run_until_cancelled(store_tasks.join_next()).await
        && error.is_panic()
    {
        tracing::error!(%error, "the store has stopped");
        std::process::exit(1);
    }
    store_tasks.shutdown().await;
}
