//! A server that runs in this process.

use std::{fs::File, net::SocketAddr, process, time::Duration};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};

use super::folder::{DataFolder, Database, Notice};
use crate::{
    api,
    cli::{output, settings::Settings},
    client::Client,
};

/// How long another server may take to start, or to let go of the folder.
pub const LOCK_WAIT: Duration = Duration::from_secs(30);
pub const POLL: Duration = Duration::from_millis(25);

pub struct Host {
    server: api::Server,
    database: Database,
    /// Whether other servers may use the same database.
    shared: bool,
    lock: Option<File>,
    notice: Option<NamedTempFile>,
}

impl Host {
    /// Waits for the folder, unless a server that will not end holds it.
    pub async fn lock(folder: &DataFolder) -> Result<File> {
        let deadline = Instant::now() + LOCK_WAIT;
        let path = folder.path.display();
        let mut said = false;
        loop {
            if let Some(lock) = folder.try_lock()? {
                return Ok(lock);
            }
            let late = Instant::now() > deadline;
            match folder.servers().into_iter().map(|server| server.notice).find(|notice| notice.exclusive) {
                Some(Notice { temporary, pid, address, .. }) if late || !temporary => bail!(
                    "the data folder {path} is locked: a server already runs on it (process {pid}, at {address}); \
                     stop that one, or name another folder with --data-dir"
                ),
                Some(Notice { pid, .. }) if !said => {
                    output::note(format!("waiting for process {pid}, a muster command that has locked {path}"));
                    said = true;
                }
                None if late => bail!("the data folder {path} is locked by a server that is starting or stopping"),
                _ => {}
            }
            sleep(POLL).await;
        }
    }

    /// Only [`Host::client`] reaches the server until it is opened.
    pub async fn start(settings: &Settings, folder: &DataFolder, lock: File, serving: api::Serving) -> Result<Self> {
        let options = api::Options {
            storage: folder.storage(settings),
            serving,
            lease: settings.lease,
            worker_wait: settings.worker_wait,
            pages: crate::console::router,
        };
        let server = api::Server::start(options).await?;
        let shared = settings.database_url.as_ref().is_some_and(|url| url.starts_with("postgres"));
        Ok(Self { server, database: Database::of(settings), shared, lock: Some(lock), notice: None })
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(self.server.local_channel(), &self.server.operator_token())?)
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    pub fn plain_address(&self) -> SocketAddr {
        self.server.plain_address()
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.server.metrics_address()
    }

    pub fn drain(&self) {
        self.server.drain();
    }

    pub fn is_shared(&self) -> bool {
        self.shared
    }

    /// Serves the port, and tells the other processes on the folder.
    pub fn open(&mut self, folder: &DataFolder, temporary: bool) -> Result<()> {
        self.server.open();
        if !temporary {
            self.server.fire_triggers();
        }
        let notice = Notice {
            address: self.plain_address(),
            operator_token: self.server.operator_token(),
            pid: process::id(),
            temporary,
            exclusive: !self.shared,
            database: self.database.clone(),
        };
        let announced = folder.announce(&notice);
        self.notice = Some(announced.with_context(|| format!("cannot write in {}", folder.path.display()))?);
        self.lock.take_if(|_| self.shared);
        Ok(())
    }

    pub async fn stop(self) {
        drop(self.notice);
        self.server.shutdown().await;
        drop(self.lock);
    }
}
