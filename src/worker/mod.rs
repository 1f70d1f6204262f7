//! Runs what touches a repository or a user's program: calls, turns, verifications and deliveries.
//!
//! A worker keeps nothing that matters. Whatever it holds can be rebuilt from the server's checkpoints and from
//! upstream, so it may be killed at any moment.

mod agent;
mod attempt;
mod blanks;
mod checkpoint;
mod completion;
mod delivery;
mod drivers;
mod folders;
mod gateway;
mod landing;
mod link;
mod model;
mod output;
mod parts;
mod review;
mod script;
mod service;
mod shell;
mod subscription;
mod tool;
mod transcript;
mod turn;
mod upstream;
mod verification;
mod workspace;

use std::{env, num::NonZero, path::PathBuf, sync::Arc, thread};

use anyhow::{Context, Result, anyhow};
use tokio::{sync::oneshot, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::drivers::OLDEST_CLAUDE_CODE;
use self::{folders::Folders, link::Link, subscription::Subscriptions, turn::KeptCheckouts, upstream::Upstreams};
use crate::{
    client::Client,
    config::{Config, EnvValue, Program},
    connector::Consent,
    proto::muster::{Hello, Offer},
    sandbox::Sandbox,
    types::WorkerId,
};

/// Such calls only wait for an answer, so they are not held to the machine's size.
const REMOTE_SLOTS: u32 = 64;

pub struct Options {
    pub config: Config,
    pub client: Client,
    /// Shared by all workers of a data folder. Each works in a folder of its own inside it.
    pub folder: PathBuf,
    /// Files and folders that no tool or agent may see, besides `folder`.
    pub hidden: Vec<PathBuf>,
    /// It also takes the work that runs keep for this site and, with `only_site`, nothing else.
    pub site: String,
    pub only_site: bool,
}

/// A running worker. Dropping it starts a shutdown, without waiting for it.
pub struct Worker {
    sandbox: &'static str,
    task: Option<JoinHandle<Result<()>>>,
    stop: DropGuard,
    drain: CancellationToken,
    /// Cancelled once the worker does no more work, whatever the reason.
    stopping: CancellationToken,
}

/// What all of a worker's attempts use.
struct Shared {
    config: Config,
    client: Client,
    sandbox: Sandbox,
    folders: Folders,
    upstreams: Upstreams,
    kept: KeptCheckouts,
    scripts: script::Modes,
    detached: shell::Detached,
    subscriptions: Subscriptions,
}

impl Worker {
    /// Returns once the server has welcomed the worker, or refused it. While the server is away, it waits.
    pub async fn start(Options { config, client, folder, mut hidden, site, only_site }: Options) -> Result<Self> {
        let consent = Consent::new(&config, &env::var("MUSTER_ALLOW").unwrap_or_default())
            .map_err(|(entry, error)| anyhow!("`{entry}` in `[worker] allow` or MUSTER_ALLOW: {error}"))?;
        hidden.push(std::path::absolute(&folder)?);
        let id = WorkerId::generate();
        let folders = Folders::open(&folder, id).with_context(|| format!("cannot work in {}", folder.display()))?;
        let sandbox = match Sandbox::detect(hidden).await {
            Ok(sandbox) => sandbox,
            Err(error) => {
                folders.close().await;
                return Err(error);
            }
        };

        let (sandbox_name, hello) =
            (sandbox.name(), Hello { site, only_site, sandbox: sandbox.name().into(), ..hello(id, &config) });
        let (upstreams, kept) = (Upstreams::new(consent), KeptCheckouts::default());
        let (subscriptions, news) = Subscriptions::new();
        let (scripts, detached) = (script::Modes::new(&config), shell::Detached::new());
        let shared =
            Arc::new(Shared { config, client, sandbox, folders, upstreams, kept, scripts, detached, subscriptions });
        let (stop, (welcomed, welcome)) = (CancellationToken::new(), oneshot::channel());
        let drain = CancellationToken::new();
        let link = Link::new(shared.clone(), hello, news, welcomed, stop.clone(), drain.clone());
        let task = tokio::spawn(async move {
            let ended = tokio::select! {
                biased;
                never = shared.folders.sweep_now_and_then() => match never {},
                never = shared.scripts.try_all(&shared.sandbox) => match never {},
                ended = link.run() => ended,
            };
            shared.detached.close().await;
            shared.subscriptions.close().await;
            shared.folders.close().await;
            ended
        });
        let mut worker =
            Self { sandbox: sandbox_name, task: Some(task), drain, stopping: stop.clone(), stop: stop.drop_guard() };
        match welcome.await {
            Ok(()) => Ok(worker),
            Err(_) => Err(worker.stopped().await),
        }
    }

    /// The name of the sandbox that its tools and agents run in.
    pub fn sandbox(&self) -> &'static str {
        self.sandbox
    }

    /// Waits for an end that the worker cannot recover from, such as a refused token. Safe to cancel.
    pub async fn stopped(&mut self) -> anyhow::Error {
        let ended = match &mut self.task {
            Some(task) => task.await.unwrap_or_else(|panic| Err(panic.into())),
            None => Ok(()),
        };
        self.task = None;
        ended.err().unwrap_or_else(|| anyhow!("the worker has stopped"))
    }

    /// It takes no more work. The future resolves once the server has the results of all that it had.
    pub fn drain(&self) -> impl Future<Output = ()> + use<> {
        self.drain.cancel();
        self.stopping.clone().cancelled_owned()
    }

    /// Ends the running work, hands it back to the server, and removes the worker's folder.
    pub async fn shutdown(self) {
        drop(self.stop);
        if let Some(task) = self.task {
            let _ = task.await;
        }
    }
}

fn hello(id: WorkerId, config: &Config) -> Hello {
    let offer = |name: &str, program: &Program| {
        let secrets = program.env.values().filter_map(|value| match value {
            EnvValue::Secret(name) => Some(name.clone()),
            EnvValue::Text(_) => None,
        });
        Offer {
            name: name.to_owned(),
            secrets: secrets.collect(),
            domains: program.domains.clone(),
            ..Offer::default()
        }
    };
    let tools = config.tools.iter().map(|(name, tool)| Offer {
        connector: tool.repository.as_ref().map(|repository| repository.connector.to_string()).unwrap_or_default(),
        protection: Some(tool::protection(tool, None)),
        ..offer(name, &tool.program)
    });
    let agents = config.agents.iter().map(|(name, agent)| Offer {
        driver: agent.driver.to_string(),
        model: agent.model.as_deref().unwrap_or_default().to_owned(),
        ..offer(name, &agent.program)
    });
    let cores = thread::available_parallelism().map_or(1, NonZero::get) as u32;
    Hello {
        worker_id: id.to_string(),
        tools: tools.collect(),
        agents: agents.collect(),
        slots: config.worker.slots.unwrap_or(cores.max(4)),
        remote_slots: REMOTE_SLOTS,
        ..Hello::default()
    }
}
