//! Calls to one service's REST API: its address and credential, its retries and its rate limits.

use std::time::Duration;

use reqwest::{Client, Method, StatusCode, header::HeaderMap};
use serde_json::Value;
use tokio::time::sleep;
use url::Url;

use super::{
    Consent, Error, Location, Result,
    dialect::{complaint, headers, rate_limit, remedy, root},
    http,
};
use crate::types::{limits::MIB, repository::ConnectorKind};

const TIMEOUT: Duration = Duration::from_secs(60);
const REPLY_BYTES: usize = 32 * MIB;
/// Of one call, counting redirects and short rate limits.
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// A longer rate limit is waited out by the server, so that it holds no worker.
const SHORT_WAIT: Duration = Duration::from_secs(10);
/// No service counts over a longer time, so a longer wait is asked for again rather than believed.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub struct Api {
    pub(super) kind: ConnectorKind,
    /// The connector's url, below which the service's pages are.
    pub(super) site: Url,

    root: Url,
    client: Client,
}

#[derive(Clone)]
pub(super) struct Call {
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
    /// It changes nothing, so it may be sent again when its answer is lost.
    pub reads: bool,
    /// The longest rate limit to wait out here.
    pub patience: Duration,
}

pub(super) struct Reply {
    pub headers: HeaderMap,
    pub json: Value,
}

impl Call {
    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        self.url.query_pairs_mut().append_pair(name, &value.to_string());
        self
    }

    pub fn query_some(self, name: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |call, value| call.query(name, value))
    }
}

impl Api {
    /// The API of the connector at `url`, if the worker agrees to go to its `project`, which may be empty.
    pub async fn connect(
        consent: &Consent,
        kind: ConnectorKind,
        url: &str,
        token: &[u8],
        project: &str,
    ) -> Result<Self> {
        let (Location::Http { mut addresses, .. }, Ok(site)) = (consent.locate(url, project).await?, Url::parse(url))
        else {
            return Err(Error::Url);
        };
        let root = root(kind, &site).ok_or_else(|| Error::Failed(format!("a {kind} connector has no API")))?;
        if root.origin() != site.origin() {
            let Location::Http { addresses: found, .. } = consent.locate(root.as_str(), "").await? else {
                return Err(Error::Url);
            };
            addresses = found;
        }
        let client = http::client(&root, &addresses).timeout(TIMEOUT).default_headers(headers(kind, token)?);
        Ok(Self { kind, site, client: client.build()?, root })
    }

    pub(super) fn get(&self, path: &[&str]) -> Call {
        let mut url = self.root.clone();
        // Each part is escaped, so none can start a query or climb out.
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        Call { method: Method::GET, url, body: None, reads: true, patience: SHORT_WAIT }
    }

    pub(super) fn write(&self, method: Method, path: &[&str], body: Value) -> Call {
        Call { method, body: Some(body), reads: false, ..self.get(path) }
    }

    pub(super) async fn json(&self, call: Call) -> Result<Value> {
        Ok(self.send(call).await?.json)
    }

    /// `None` if there is no such thing.
    pub(super) async fn optional(&self, call: Call) -> Result<Option<Value>> {
        match self.json(call).await {
            Err(Error::Refused { status: 404, .. }) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// A write that fails with [`Error::Unreachable`] may have happened.
    pub(super) async fn send(&self, mut call: Call) -> Result<Reply> {
        let mut tries = 0;
        loop {
            tries += 1;
            let pause = match self.send_once(&mut call).await {
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) if tries < TRIES => Duration::ZERO,
                Ok(None) => return Err(Error::Failed(format!("{} keeps redirecting", self.host()))),
                Err(Error::Limited { wait, .. }) if tries < TRIES && wait <= call.patience => wait,
                Err(Error::Unreachable(_)) if tries < TRIES && call.reads => FIRST_PAUSE * (1 << (tries - 1)),
                Err(error) => return Err(error),
            };
            sleep(pause).await;
        }
    }

    /// `None`: the call has been redirected, and is to be sent again.
    async fn send_once(&self, call: &mut Call) -> Result<Option<Reply>> {
        let mut request = self.client.request(call.method.clone(), call.url.clone());
        if let Some(body) = &call.body {
            request = request.json(body);
        }
        let response = request.send().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = http::body(response, REPLY_BYTES).await?;
        let (host, asked) = (self.host(), format!("{} {}", call.method, call.url.path()));
        // Jira takes a caller with a wrong token for anonymous, and then finds nothing for them, with no error.
        if http::header(&headers, "x-seraph-loginreason").is_some_and(|reason| reason.contains("AUTHENTICATED_FAILED"))
        {
            return Err(Error::Failed(format!(
                "{host} did not accept the token: the connector's `secret` must be EMAIL:TOKEN"
            )));
        }
        if status.is_redirection() {
            let target = http::header(&headers, "location").and_then(|location| call.url.join(location).ok());
            let keeps_method = call.reads || matches!(status.as_u16(), 307 | 308);
            call.url =
                target.filter(|target| keeps_method && target.origin() == self.root.origin()).ok_or_else(|| {
                    Error::Failed(format!("{host} redirects {asked}, which is not followed: check the connector's url"))
                })?;
            return Ok(None);
        }

        let json = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice::<Value>(&body) };
        let slack_error = json.as_ref().ok().filter(|json| self.kind == ConnectorKind::Slack && json["ok"] != true);
        if status.is_success() && slack_error.is_none() {
            let not_json =
                |_| format!("{host} answered {asked} with something other than JSON: check the connector's url");
            return Ok(Some(Reply { headers, json: json.map_err(not_json).map_err(Error::Failed)? }));
        }
        let said = complaint(json.ok(), &body);
        if let Some(wait) = rate_limit(status, &headers, &said) {
            let wait = wait.clamp(Duration::from_secs(1), LONGEST_WAIT);
            return Err(Error::Limited { host: host.to_owned(), wait });
        }
        let passing = ["internal_error", "fatal_error", "service_unavailable", "request_timeout"];
        let message = format!("{host} answered {asked} with {}: {said}{}", status.as_u16(), remedy(status, &said));
        if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT || passing.contains(&&*said) {
            return Err(Error::Unreachable(message));
        }
        Err(Error::Refused { status: status.as_u16(), said, message })
    }

    pub(super) fn host(&self) -> &str {
        self.root.host_str().unwrap_or_default()
    }

    /// Writes, unless `look` finds that an earlier try has. After a write of unknown fate it looks up to `looks` times,
    /// ever more slowly, before it writes again.
    pub(super) async fn once<L>(&self, write: Call, looks: u32, look: impl Fn() -> L) -> Result<Value>
    where
        L: Future<Output = Result<Option<Value>>>,
    {
        if let Some(found) = look().await? {
            return Ok(found);
        }
        let mut may_repeat = true;
        loop {
            let error = match self.json(write.clone()).await {
                // These are how the forges refuse a second request for one branch.
                Err(error @ Error::Refused { status: 409 | 422, .. }) => return look().await?.ok_or(error),
                Err(error @ Error::Unreachable(_)) => error,
                answer => return answer,
            };
            for doubling in 0..looks {
                sleep(Duration::from_secs(1 << doubling)).await;
                if let Some(found) = look().await? {
                    return Ok(found);
                }
            }
            if !std::mem::take(&mut may_repeat) {
                return Err(error);
            }
        }
    }

    pub(super) fn lacks(&self, what: &str) -> Error {
        Error::Failed(format!("an answer from {} lacks {what}: check the connector's kind and url", self.host()))
    }
}
