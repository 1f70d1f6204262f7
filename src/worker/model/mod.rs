//! Calls to the attempt's model, for the gateway and for the worker's own questions alike.
//!
//! No call is sent before the server has stored the most that it can cost.

pub mod chat;
mod login;
mod meter;
mod refusal;
mod usage;

use std::{
    net::IpAddr,
    sync::{LazyLock, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use hashlink::LruCache;
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};

use serde_json::Value;
use url::Url;

pub use self::login::{Login, Operation};
use self::{
    meter::{Meter, Tab},
    refusal::Advice,
    usage::{Reader, Seen, Usage},
};
use super::attempt::Attempt;
use crate::{
    connector::{self, Location},
    proto::muster::Postponed,
    types::{Mask, limits::MIB, text},
};

/// How often one call is sent, at most.
const TRIES: u32 = 4;

/// An answer that is not streamed comes only once all of it is written.
const SILENCE: Duration = Duration::from_secs(10 * 60);

/// Why the model can be called no more.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Halt {
    /// A cap, as the server named it.
    #[error("{0}")]
    Limit(String),
    /// The provider's quota is used up.
    #[error("waiting for {}", .0.reason)]
    Quota(Postponed),
    /// Waiting will not help: the key is wrong, the account has no credit, or the attempt's lease is gone.
    #[error("{0}")]
    Denied(String),
    /// No connection could be made, so nothing was sent.
    #[error("cannot reach model `{model}` at {origin}: {cause}; check its url, and the worker's network")]
    Unreachable { model: String, origin: String, cause: String },
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Halted(#[from] Halt),
    /// The provider's own answer, with secrets masked.
    #[error("model `{model}` answered {}: {}", status.as_u16(), refusal::message(body))]
    Refused { model: String, status: StatusCode, headers: HeaderMap, body: String },
    #[error("no complete answer came from model `{model}`: {cause}")]
    Broken { model: String, cause: String },
}

impl Error {
    /// Whether another attempt may fare better.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Halted(halt) => matches!(halt, Halt::Unreachable { .. }),
            Self::Refused { status, .. } => status.is_server_error(),
            Self::Broken { .. } => true,
        }
    }
}

pub struct Provider {
    pub login: Login,
    pub meter: Meter,
    http: reqwest::Client,
    secrets: Mask,
}

pub struct Call {
    pub operation: Operation,
    /// Sent along. The key is added to them.
    pub headers: HeaderMap,
    pub body: Value,
}

/// An answer that has begun. Dropping it before its usage has arrived charges the most that it can have used.
pub struct Answer {
    model: String,
    response: reqwest::Response,
    reader: Reader,
    tab: Option<Tab>,
}

impl Provider {
    pub async fn new(attempt: &Attempt) -> Result<Self> {
        let model = attempt.assignment.model.as_ref().context("this work names no model")?;
        let place = || format!("model `{}`", model.name);
        let location = attempt.shared.upstreams.consent.locate_model(&model.url).await.with_context(place)?;
        let Location::Http { url, addresses } = location else { bail!("the url of {} is a folder", place()) };
        let http = client(&url, addresses).with_context(place)?;
        let meter = Meter::new(attempt.shared.client.clone(), attempt.assignment.work_id.clone(), model.price);
        Ok(Self {
            login: Login::new(model, url).with_context(place)?,
            meter,
            http,
            secrets: (*attempt.secrets).clone(),
        })
    }

    /// Sends `call`, and again while the provider's refusals are of a kind that passes soon.
    pub async fn send(&self, Call { operation, mut headers, body }: Call) -> Result<Answer, Error> {
        let model = self.login.name.clone();
        let bytes = Bytes::from(body.to_string());
        let is_turn = body["tools"].as_array().is_some_and(|tools| !tools.is_empty());
        let most = Usage::most(&body, bytes.len());
        drop(body);
        self.login.sign(&mut headers).map_err(|error| Halt::Denied(format!("model `{model}`: {error:#}")))?;
        headers.insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        let mut tab = match operation {
            Operation::CountTokens => None,
            Operation::Whole | Operation::Stream => Some(self.meter.open(most, is_turn).await?),
        };

        let mut tries = 0;
        loop {
            tries += 1;
            tab.iter_mut().for_each(Tab::sent);
            let request = self.http.post(self.login.url(operation)).headers(headers.clone()).body(bytes.clone());
            let (error, advice) = match request.send().await {
                Ok(response) if response.status().is_success() => {
                    let reader = Reader::new(response.headers());
                    return Ok(Answer { model, response, reader, tab });
                }
                Ok(response) => {
                    tab.iter_mut().for_each(Tab::not_served);
                    self.refused(response, tries).await
                }
                Err(error) if error.is_connect() => {
                    tab.iter_mut().for_each(Tab::not_served);
                    let advice = if error.is_timeout() { Advice::GiveUp } else { Advice::Retry(refusal::pause(tries)) };
                    let origin = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
                    let cause = text::line(&anyhow::Error::new(error).root_cause().to_string(), 200);
                    (Error::Halted(Halt::Unreachable { model: model.clone(), origin, cause }), advice)
                }
                // It may have been served, so a second try is a call of its own.
                Err(error) => return Err(broken(&model, error)),
            };
            match advice {
                Advice::Retry(pause) if tries < TRIES => tokio::time::sleep(pause).await,
                Advice::Retry(_) | Advice::GiveUp => return Err(error),
                Advice::Halt(halt) => return Err(halt.into()),
            }
        }
    }

    async fn refused(&self, response: reqwest::Response, tries: u32) -> (Error, Advice) {
        let (status, headers) = (response.status(), response.headers().clone());
        let body = self.secrets.mask(&connector::http::body(response, MIB).await.unwrap_or_default());
        let advice = refusal::advise(&self.login, status, &headers, &body, tries);
        (Error::Refused { model: self.login.name.clone(), status, headers, body }, advice)
    }
}

impl Answer {
    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// The next part, as the provider sent it.
    pub async fn part(&mut self) -> Result<Option<Bytes>, Error> {
        let part = self.response.chunk().await.map_err(|error| broken(&self.model, error))?;
        match &part {
            Some(part) => self.reader.read(part),
            None => self.reader.end(),
        }
        if let Some(tab) = &mut self.tab {
            tab.heard(self.reader.seen);
        }
        // Before the caller sees the end, so that its next call is weighed against this one's real cost.
        if self.reader.is_over {
            self.tab = None;
        }
        Ok(part)
    }

    /// All of it, and the tokens that it reports.
    pub async fn whole(mut self) -> Result<(Vec<u8>, u64), Error> {
        let mut whole = Vec::new();
        while let Some(part) = self.part().await? {
            whole.extend_from_slice(&part);
            if whole.len() > usage::LARGEST {
                let cause = format!("it is larger than {} MiB", usage::LARGEST / MIB);
                return Err(Error::Broken { model: self.model, cause });
            }
        }
        let tokens = if let Seen::All(usage) = self.reader.seen { usage.tokens() } else { 0 };
        Ok((whole, tokens))
    }
}

fn broken(model: &str, error: reqwest::Error) -> Error {
    Error::Broken { model: model.to_owned(), cause: text::line(&format!("{:#}", anyhow::Error::new(error)), 500) }
}

/// Connects only to `addresses`, if there are any. Attempts share clients, and so their open connections.
fn client(url: &Url, mut addresses: Vec<IpAddr>) -> Result<reqwest::Client> {
    type Clients = LruCache<(url::Origin, Vec<IpAddr>), reqwest::Client>;
    static CLIENTS: LazyLock<Mutex<Clients>> = LazyLock::new(|| Mutex::new(LruCache::new(16)));
    addresses.sort();
    let key = (url.origin(), addresses);
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients.get(&key) {
        return Ok(client.clone());
    }
    let client = connector::http::client(url, &key.1).read_timeout(SILENCE).build()?;
    clients.insert(key, client.clone());
    Ok(client)
}
