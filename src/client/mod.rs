//! An authenticated connection to a server.

pub mod tls;

use std::{path::Path, time::Duration};

use tokio::sync::mpsc;
use tonic::{
    Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint, channel::Change},
};

use crate::{
    proto::{
        gibson::{
            bank::v1::bank_service_client::BankServiceClient,
            component::v1::component_service_client::ComponentServiceClient,
            daemon::v1::daemon_service_client::DaemonServiceClient,
            harness::v1::harness_callback_service_client::HarnessCallbackServiceClient,
            job::v1::job_service_client::JobServiceClient, secrets::v1::secrets_service_client::SecretsServiceClient,
        },
        muster::{
            access_service_client::AccessServiceClient, attempt_service_client::AttemptServiceClient,
            board_service_client::BoardServiceClient, gate_service_client::GateServiceClient,
            loop_service_client::LoopServiceClient, run_service_client::RunServiceClient,
            setting_service_client::SettingServiceClient, supervision_service_client::SupervisionServiceClient,
            tenant_service_client::TenantServiceClient, worker_service_client::WorkerServiceClient,
        },
    },
    telemetry,
    types::{Malformed, limits::MIB},
};

const HTTPS: &str = "https://";

/// What the generated clients run on.
pub type Transport = InterceptedService<Channel, Bearer>;

/// Clones share one connection.
#[derive(Debug, Clone)]
pub struct Client {
    channel: Channel,
    bearer: Bearer,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Address(#[from] Malformed),
    #[error("the token has characters that no token has; give it as `muster token` printed it")]
    Token,
    #[error("cannot set up TLS: {0:#}")]
    Tls(anyhow::Error),
}

macro_rules! services {
    ($($method:ident: $client:ident),* $(,)?) => {$(
        pub fn $method(&self) -> $client<Transport> {
            // The server bounds each output, but a run holds any number of them.
            $client::with_interceptor(self.channel.clone(), self.bearer.clone()).max_decoding_message_size(usize::MAX)
        }
    )*};
}

impl Client {
    /// `address` is `HOST:PORT`, `http://HOST:PORT` or `https://HOST[:PORT]`. The first call dials, and so does the next
    /// after a failure.
    pub fn connect(address: &str, token: &str) -> Result<Self, Error> {
        Self::connect_trusting(None, address, token)
    }

    /// The same, where the server's certificate must come from one in the PEM file `authority`, if that is given.
    pub fn connect_trusting(authority: Option<&Path>, address: &str, token: &str) -> Result<Self, Error> {
        let endpoint = endpoint(address)?;
        match address.starts_with(HTTPS) {
            true => Self::new(tls::channel(&endpoint, authority).map_err(Error::Tls)?, token),
            false if authority.is_some() => {
                Err(Malformed::new(address, "an https:// address, as --tls-ca is set").into())
            }
            false => Self::new(endpoint.connect_lazy(), token),
        }
    }

    pub fn new(channel: Channel, token: &str) -> Result<Self, Error> {
        let mut header: MetadataValue<Ascii> = format!("Bearer {}", token.trim()).parse().map_err(|_| Error::Token)?;
        header.set_sensitive(true);
        Ok(Self { channel, bearer: Bearer(header) })
    }

    /// The same connection, as someone else.
    pub fn with_token(&self, token: &str) -> Result<Self, Error> {
        Self::new(self.channel.clone(), token)
    }

    services! {
        runs: RunServiceClient,
        gates: GateServiceClient,
        tenant: TenantServiceClient,
        access: AccessServiceClient,
        worker: WorkerServiceClient,
        attempts: AttemptServiceClient,
        supervision: SupervisionServiceClient,
        board: BoardServiceClient,
        loops: LoopServiceClient,
        jobs: JobServiceClient,
        banks: BankServiceClient,
        secrets: SecretsServiceClient,
        settings: SettingServiceClient,
        daemon: DaemonServiceClient,
        harness: HarnessCallbackServiceClient,
        components: ComponentServiceClient,
    }
}

/// Moves a channel, and every client on it, from one server to the next.
pub struct Route {
    changes: mpsc::Sender<Change<u64, Endpoint>>,
    moves: u64,
}

impl Route {
    /// Calls on the channel wait until the route leads somewhere.
    pub fn new() -> (Channel, Self) {
        let (channel, changes) = Channel::balance_channel(1024);
        (channel, Self { changes, moves: 0 })
    }

    pub async fn lead_to(&mut self, address: &str) -> Result<(), Error> {
        let changes = [Change::Remove(self.moves), Change::Insert(self.moves + 1, endpoint(address)?)];
        self.moves += 1;
        for change in changes {
            // With no client left there is nothing to move.
            self.changes.send(change).await.ok();
        }
        Ok(())
    }
}

/// The `HOST:PORT` of an address that [`Client::connect`] takes.
pub fn authority(address: &str) -> &str {
    address.strip_prefix("http://").or(address.strip_prefix(HTTPS)).unwrap_or(address).trim_end_matches('/')
}

fn endpoint(address: &str) -> Result<Endpoint, Malformed> {
    let malformed =
        || Malformed::new(address, "a server's address (HOST:PORT, http://HOST:PORT or https://HOST[:PORT])");
    let authority: http::uri::Authority = authority(address).parse().map_err(|_| malformed())?;
    let scheme =
        if address.starts_with(HTTPS) { HTTPS } else { authority.port().map(|_| "http://").ok_or_else(malformed)? };
    Ok(Endpoint::from_shared(format!("{scheme}{authority}"))
        .map_err(|_| malformed())?
        .tcp_nodelay(true)
        .connect_timeout(Duration::from_secs(5))
        .http2_keep_alive_interval(Duration::from_secs(15))
        .keep_alive_timeout(Duration::from_secs(20))
        .initial_stream_window_size(4 * MIB as u32)
        .initial_connection_window_size(16 * MIB as u32))
}

/// What went wrong at bottom, such as a refused connection or a certificate that is not trusted.
pub fn cause(status: &Status) -> String {
    let root = std::iter::successors(std::error::Error::source(status), |&error| error.source()).last();
    root.map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Adds the token to each call, and the trace that it is made in.
#[derive(Debug, Clone)]
pub struct Bearer(MetadataValue<Ascii>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        if let Some(value) = telemetry::traceparent().and_then(|text| text.parse::<MetadataValue<Ascii>>().ok()) {
            request.metadata_mut().insert(telemetry::TRACEPARENT, value);
        }
        Ok(request)
    }
}
