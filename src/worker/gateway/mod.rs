//! A sandbox's only way out: one socket that serves the attempt's model, a proxy for listed domains, and its tools.
//!
//! Whatever arrives on the socket is hostile. The key is added on this side of it.

mod inference;
mod proxy;
mod screen;

use std::{convert::Infallible, fs::File, io, os::fd::AsRawFd, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{Router, body::Body, extract::Request, response::Response};
use http::{Method, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::UnixListener,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tower::ServiceExt;

pub use self::inference::Failure;
use self::{inference::Inference, proxy::Proxy};
pub use super::model::Halt;
use super::{Shared, attempt::Attempt, folders::Scratch, model::Provider};
use crate::{
    sandbox::{GATEWAY_PORT, Policy},
    types::{Mask, Money},
};

/// What an agent is given in place of a key. The gateway ignores it.
pub const PLACEHOLDER_KEY: &str = "held-by-the-gateway";
const SOCKET: &str = "gateway";
/// More wait their turn, so that one sandbox cannot use up the worker's descriptors.
const CONNECTIONS: usize = 128;

/// Dropping it closes the socket and every connection.
pub struct Gateway {
    routes: Arc<Routes>,
    open: DropGuard,
    folder: Scratch,
}

struct Routes {
    inference: Option<Inference>,
    proxy: Proxy,
    tools: Option<Router>,
    tasks: Tasks,
}

/// Tasks that end with the gateway.
#[derive(Clone, Default)]
struct Tasks {
    tracker: TaskTracker,
    closed: CancellationToken,
}

impl Tasks {
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }
}

impl Gateway {
    /// For an agent: the assignment's model if it has one, `domains`, and `tools`, which gets the requests for `/mcp`
    /// with their path as it is. An attempt opens one of these at most.
    pub async fn open(attempt: &Attempt, domains: &[impl ToString], tools: Option<Router>) -> Result<Self> {
        let provider = match attempt.assignment.model {
            Some(_) => Some(Provider::new(attempt).await?),
            None => None,
        };
        Self::serve(&attempt.shared, &attempt.secrets, provider, domains, tools)
    }

    /// For a program that calls no model: admits `policy` to `domains`. With none, the sandbox keeps having no way out.
    pub fn for_domains(attempt: &Attempt, domains: &[impl ToString], policy: &mut Policy) -> Result<Option<Self>> {
        let gateway = (!domains.is_empty())
            .then(|| Self::serve(&attempt.shared, &attempt.secrets, None, domains, None))
            .transpose()?;
        Ok(gateway.inspect(|gateway| gateway.admit(policy)))
    }

    /// The same for a subscription's login, which belongs to no attempt.
    pub fn for_sign_in(shared: &Arc<Shared>, domains: &[&str], policy: &mut Policy) -> Result<Self> {
        Self::serve(shared, &Mask::default(), None, domains, None).inspect(|gateway| gateway.admit(policy))
    }

    fn serve(
        shared: &Arc<Shared>,
        secrets: &Mask,
        provider: Option<Provider>,
        domains: &[impl ToString],
        tools: Option<Router>,
    ) -> Result<Self> {
        let for_login = provider.iter().flat_map(|provider| provider.login.domains()).map(ToString::to_string);
        let domains = domains.iter().map(ToString::to_string).chain(for_login);
        let proxy = Proxy::new(shared.clone(), secrets.clone(), domains)?;
        let folder = shared.folders.scratch()?;
        let listener = listen(&folder.path).context("cannot open the gateway's socket")?;
        let tasks = Tasks::default();
        let routes = Arc::new(Routes { inference: provider.map(Inference::new), proxy, tools, tasks: tasks.clone() });
        tasks.spawn(routes.clone().accept(listener));
        Ok(Self { routes, open: tasks.closed.drop_guard(), folder })
    }

    /// Where a sandbox finds the gateway. Anthropic's clients take it as it is, OpenAI's with `/v1`; tools are at `/mcp`.
    pub fn url() -> String {
        format!("http://127.0.0.1:{GATEWAY_PORT}")
    }

    /// Gives a sandbox the socket, and the variables that send its programs to the proxy.
    pub fn admit(&self, policy: &mut Policy) {
        policy.gateway = Some(self.folder.path.join(SOCKET));
        let (url, own) = (Self::url(), "127.0.0.1,localhost,::1");
        for (name, value) in [("http_proxy", &*url), ("https_proxy", &*url), ("no_proxy", own)] {
            for name in [name.to_owned(), name.to_uppercase()] {
                policy.env.entry(name).or_insert_with(|| value.to_owned());
            }
        }
        policy.env.entry("NODE_USE_ENV_PROXY".into()).or_insert_with(|| "1".into());
    }

    /// The variables that point Claude Code at the model, whatever its login. None holds a credential.
    pub fn claude_environment(&self) -> Vec<(String, String)> {
        self.provider()
            .map(|provider| provider.login.claude_environment(&Self::url(), PLACEHOLDER_KEY))
            .unwrap_or_default()
    }

    /// Waits until the model can be called no more. From then on every call is refused. Safe to cancel.
    pub async fn halted(&self) -> Halt {
        match &self.routes.inference {
            Some(inference) => inference.halted().await,
            None => std::future::pending().await,
        }
    }

    /// What [`Self::halted`] would return at once. It is set before the agent sees the refusal.
    pub fn halt(&self) -> Option<Halt> {
        self.routes.inference.as_ref()?.halt()
    }

    /// Whether the model has answered any call of this attempt.
    pub fn was_answered(&self) -> bool {
        let inference = self.routes.inference.as_ref();
        inference.is_some_and(|inference| inference.was_answered.load(std::sync::atomic::Ordering::Relaxed))
    }

    /// Why the agent's latest call to the model failed, if it did.
    pub fn failure(&self) -> Option<Failure> {
        self.routes.inference.as_ref()?.failure.borrow().clone()
    }

    /// What the agent says that this attempt has cost so far. It is charged only if the model has no price.
    pub fn report_cost(&self, total: Money) {
        if let Some(provider) = self.provider() {
            provider.meter.report(total);
        }
    }

    /// A sentence that names the domains that were refused, if any were, for the message of a failure.
    pub fn refusals(&self) -> Option<String> {
        self.routes.proxy.refusals()
    }

    /// Closes it, and stores what its calls used. Do this before the result is sent, or the last may cost its maximum.
    pub async fn close(self) {
        drop(self.open);
        self.routes.tasks.tracker.close();
        self.routes.tasks.tracker.wait().await;
        if let Some(inference) = &self.routes.inference {
            inference.provider.meter.flush().await;
        }
    }

    fn provider(&self) -> Option<&Provider> {
        self.routes.inference.as_ref().map(|inference| &inference.provider)
    }
}

fn listen(folder: &Path) -> io::Result<UnixListener> {
    if !cfg!(target_os = "linux") {
        return UnixListener::bind(folder.join(SOCKET));
    }
    // A socket's address holds about 100 bytes, and the data folder's path alone may be longer.
    let folder = File::open(folder)?;
    UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
}

impl Routes {
    async fn accept(self: Arc<Self>, listener: UnixListener) {
        let places = Arc::new(Semaphore::new(CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely, which passes.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (routes, place) = (self.clone(), Arc::new(place));
            let service = service_fn(move |request: Request<Incoming>| {
                let (routes, place) = (routes.clone(), place.clone());
                async move { Ok::<_, Infallible>(routes.answer(request.map(Body::new), place).await) }
            });
            self.tasks.spawn(async move {
                // A client that hangs up is no fault of ours.
                http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok();
            });
        }
    }

    /// A tunnel outlives its request, and keeps the connection's `place`.
    async fn answer(&self, request: Request, place: Arc<OwnedSemaphorePermit>) -> Response {
        let uri = request.uri();
        let is_for_us = uri.host().is_none_or(|host| host == "127.0.0.1" && uri.port_u16() == Some(GATEWAY_PORT));
        if request.method() == Method::CONNECT || !is_for_us {
            return self.proxy.answer(request, &self.tasks, place).await;
        }
        match (&self.tools, &self.inference) {
            (Some(tools), _) if uri.path() == "/mcp" => {
                let Ok(response) = tools.clone().oneshot(request).await;
                response
            }
            (_, Some(inference)) => inference.answer(request).await,
            (_, None) => inference::refusal(StatusCode::NOT_FOUND, "this work has no model"),
        }
    }
}
