//! A command's calls to its server, which outlast a restart, and the worker that the command may bring.

use std::{error::Error as _, future, pin::pin, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status, Streaming};

use super::{DataFolder, Host, Need, locator::Locator, site};
use crate::{
    cli::{
        exit::{self, usage},
        output,
        settings::Settings,
    },
    client::{self, Client},
    config::Config,
    proto::muster::IssueTokenRequest,
    worker::{self, Worker},
};

const PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(100);
/// An outage shorter than this, as when one command takes over from another, goes unmentioned.
const QUIET_OUTAGE: Duration = Duration::from_secs(1);
/// The token of a worker in this process is kept only in memory, and must last as long as the process.
const WORKER_TOKEN_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

pub struct Session {
    pub settings: Settings,
    /// How long a server that has answered before may be away.
    pub patience: Duration,
    link: Link,
    reached: bool,
    worker: Option<Worker>,
}

enum Link {
    Fixed(Client),
    Folder(Box<Locator>),
}

/// Does `work` with a server, which is this process's own if none runs.
pub async fn connected<T>(settings: Settings, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
    let mut session = Session::new(settings, Need::AnyServer).await?;
    let result = work(&mut session).await;
    session.close().await;
    result
}

impl Session {
    /// Dials nothing until the first call.
    pub async fn new(settings: Settings, need: Need) -> Result<Self> {
        let direct = settings.server.as_ref().map(|server| {
            Client::connect_trusting(settings.tls_ca.as_deref(), server, settings.token.as_deref().unwrap_or(""))
        });
        let link = match direct.transpose().map_err(|error| usage(error.to_string()))? {
            Some(client) if settings.token.is_some() => Link::Fixed(client),
            _ => Link::Folder(Box::new(Locator::new(&settings, need).await?)),
        };
        Ok(Self { settings, patience: PATIENCE, link, reached: false, worker: None })
    }

    /// As the operator of a server that is not open yet.
    pub fn inside(settings: Settings, host: &Host) -> Result<Self> {
        let settings = Settings { token: None, server: None, ..settings };
        Ok(Self { settings, patience: PATIENCE, link: Link::Fixed(host.client()?), reached: true, worker: None })
    }

    pub(super) fn locator(&self) -> Option<&Locator> {
        match &self.link {
            Link::Fixed(_) => None,
            Link::Folder(locator) => Some(locator),
        }
    }

    /// The server that this command had to start.
    pub fn host(&self) -> Option<&Host> {
        self.locator()?.host.as_ref()
    }

    /// The address of the server on the data folder, once it has been found.
    pub fn found_at(&self) -> Option<std::net::SocketAddr> {
        Some(self.locator()?.server()?.address)
    }

    /// Whether the server ends with some command, this one or another.
    pub fn is_temporary(&self) -> bool {
        self.locator().and_then(Locator::server).is_some_and(|server| server.temporary)
    }

    /// `None` while no server runs on the data folder.
    pub async fn locate(&mut self) -> Result<Option<Client>> {
        Ok(match &mut self.link {
            Link::Fixed(client) => Some(client.clone()),
            Link::Folder(locator) => locator.locate(&self.settings).await?.then(|| locator.client.clone()),
        })
    }

    /// Repeats `request` while the server is away, so it must be safe to repeat.
    pub async fn call<T>(&mut self, request: impl AsyncFn(Client) -> Result<Response<T>, Status>) -> Result<T> {
        self.try_call(request).await?.map_err(|status| exit::refusal(&status))
    }

    /// Like [`Session::call`], for a caller that expects some refusals.
    pub async fn try_call<T>(
        &mut self,
        request: impl AsyncFn(Client) -> Result<Response<T>, Status>,
    ) -> Result<Result<T, Status>> {
        let mut away_since = None;
        let mut said = false;
        loop {
            let cause = match self.locate().await? {
                Some(client) => match request(client).await {
                    Err(status) if Self::may_pass(&status) => anyhow!(client::cause(&status)),
                    answer => {
                        self.reached = true;
                        return Ok(answer.map(Response::into_inner));
                    }
                },
                None if self.locator().and_then(Locator::server).is_none() => return Err(self.no_server()),
                None => anyhow!("it has stopped"),
            };
            if let (Link::Fixed(_), Some(server), false) = (&self.link, &self.settings.server, self.reached) {
                if cause.to_string().contains("InvalidContentType") {
                    bail!("the server at {server} does not speak TLS; write its address with http://");
                }
                bail!("cannot reach a server at {server}: {cause}; start `muster serve` there, or correct --server");
            }
            let away = away_since.get_or_insert_with(Instant::now).elapsed();
            let patience = humantime::format_duration(self.patience);
            if away > self.patience {
                return Err(cause.context(format!("the server has been away for {patience}")));
            }
            if away > QUIET_OUTAGE && !std::mem::replace(&mut said, true) {
                output::note(format!(
                    "lost the server ({}); waiting up to {patience} for it",
                    output::line(&cause.to_string())
                ));
            }
            sleep(RETRY).await;
        }
    }

    /// Whether a status is an outage, and not an answer. Only those made by the transport have a source.
    pub fn may_pass(status: &Status) -> bool {
        matches!(status.code(), Code::Unavailable | Code::Cancelled) || status.source().is_some()
    }

    pub fn no_server(&self) -> anyhow::Error {
        match &self.settings.server {
            Some(server) => anyhow!(
                "no server of this data folder runs at {server}, so there is no token for it; \
                 set MUSTER_TOKEN to one that `muster token` printed on the server's machine"
            ),
            None => anyhow!("this needs a running server; start one with `{}`", self.settings.command_line("serve")),
        }
    }

    /// Gathers a list. `page` is given a page token, and returns the page's items and the next token.
    pub async fn pages<T>(
        &mut self,
        at_least: usize,
        page: impl AsyncFn(Client, String) -> Result<Response<(Vec<T>, String)>, Status>,
    ) -> Result<Vec<T>> {
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let (more, next) = self.call(async |client| page(client, token.clone()).await).await?;
            items.extend(more);
            if next.is_empty() || items.len() >= at_least {
                return Ok(items);
            }
            token = next;
        }
    }

    /// Prints a stream until it ends or nobody reads stdout, and goes on where it was if it breaks. `print` returns
    /// each item's number, and `open` is given the last.
    pub async fn print_stream<T>(
        &mut self,
        open: impl AsyncFn(Client, u64) -> Result<Response<Streaming<T>>, Status>,
        mut print: impl FnMut(T) -> Result<u64>,
    ) -> Result<u64> {
        let mut last = 0;
        loop {
            let mut stream = self.call(async |client| open(client, last).await).await?;
            loop {
                match stream.message().await {
                    Ok(Some(item)) => last = print(item)?,
                    Ok(None) => return Ok(last),
                    Err(status) if Self::may_pass(&status) => break,
                    Err(status) => return Err(exit::refusal(&status)),
                }
                if output::reader_has_left() {
                    return Ok(last);
                }
            }
        }
    }

    /// A client with a worker's token, which only an admin can get.
    pub async fn worker_client(&mut self) -> Result<Result<Client, Status>> {
        let request = IssueTokenRequest {
            subject: "worker/local".into(),
            lifetime: Some(WORKER_TOKEN_LIFETIME.try_into()?),
            ..Default::default()
        };
        let issued = self.try_call(async |client| {
            let response = client.tenant().issue_token(request.clone()).await?;
            Ok(response.map(|issued| client.with_token(&issued.token)))
        });
        Ok(match issued.await? {
            Ok(client) => Ok(client?),
            Err(status) => Err(status),
        })
    }

    /// Returns once the server has welcomed the worker, with the name of its sandbox.
    pub async fn start_worker(&mut self, config: Config, client: Client, only_site: bool) -> Result<&'static str> {
        check_paths(&config)?;
        let DataFolder { path, key_file } = DataFolder::open(&self.settings)?;
        let (folder, site) = (path.join("work"), site::id(&self.settings));
        let options = worker::Options { config, client, folder, hidden: vec![path, key_file], site, only_site };
        let mut starting = pin!(Worker::start(options));
        loop {
            match timeout(RETRY, &mut starting).await {
                Ok(started) => return Ok(self.worker.insert(started.context("cannot start the worker")?).sandbox()),
                // The worker dials for as long as it takes, but only this can lead it to the next server.
                Err(_) => self.locate().await.map(drop)?,
            }
        }
    }

    pub fn has_worker(&self) -> bool {
        self.worker.is_some()
    }

    /// Resolves only if this process has a worker, and it gives up.
    pub async fn worker_failure(&mut self) -> anyhow::Error {
        match &mut self.worker {
            Some(worker) => worker.stopped().await.context("the worker stopped"),
            None => future::pending().await,
        }
    }

    /// Returns once its worker, which takes no more work, has finished what it has.
    pub async fn drain(&mut self) -> Result<()> {
        let Some(worker) = &self.worker else { return Ok(()) };
        let mut idle = pin!(worker.drain());
        while timeout(RETRY, &mut idle).await.is_err() {
            self.locate().await?;
        }
        Ok(())
    }

    /// The worker goes first, to hand its work back while there is a server to take it.
    pub async fn close(mut self) {
        if let Some(worker) = self.worker.take() {
            let mut stopping = pin!(worker.shutdown());
            // Another command's server may have just ended. The work then goes to the next, which may be our own.
            while timeout(RETRY, &mut stopping).await.is_err() {
                self.locate().await.ok();
            }
        }
        if let Link::Folder(locator) = self.link
            && let Some(host) = locator.host
        {
            host.stop().await;
        }
    }
}

/// Otherwise a verifier's missing file would show only once a turn had been paid for.
fn check_paths(config: &Config) -> Result<()> {
    let tools = config.tools.iter().map(|(name, tool)| ("tool", name, &tool.program));
    let agents = config.agents.iter().map(|(name, agent)| ("agent", name, &agent.program));
    for (kind, name, program) in tools.chain(agents) {
        for path in &program.read {
            path.metadata().map_err(|error| usage(format!("{kind} `{name}` needs {}: {error}", path.display())))?;
        }
    }
    Ok(())
}
