//! What one tenant may take of a replica: calls, streams, and memory for requests. Past a limit it is refused at once.
//!
//! Workers, components and members have a share apart from their tenant's users and services, so that a flood of calls
//! fails no work. All who have shown no token have one small share together.

mod messages;

use std::{
    collections::HashMap,
    pin::Pin,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::{Frame, SizeHint};
use tonic::Status;

use super::error::Result;
use crate::{
    auth::{Caller, refusal},
    store::{Turns, lock},
    types::{
        Principal, Tenant,
        limits::{MIB, REQUEST_BYTES},
    },
};

const OF_STRANGERS: Limits = Limits { calls: 1_000, streams: 1_000, request_bytes: 128 * MIB };
const STRANGERS_MESSAGE_BYTES: usize = 64 * 1024;
/// A request this small is bounded by the limit on calls, and passes even while large ones fill the share.
const FREE_BYTES: usize = 8 * 1024;

/// Of each share.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub calls: usize,
    pub streams: usize,
    pub request_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { calls: 5_000, streams: 5_000, request_bytes: 256 * MIB }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Calls,
    Streams,
    RequestBytes,
}

pub struct Shares {
    limits: Limits,
    /// By tenant, and by whether they do its work. Only the operator can make a tenant.
    of_tenants: Mutex<HashMap<(Tenant, bool), Arc<Share>>>,
    of_strangers: Arc<Share>,
}

struct Share {
    tenant: Option<Tenant>,
    limits: Limits,
    used: [AtomicUsize; 3],
    turns: Turns,
}

/// So much of a share, until it is dropped.
struct Taken {
    share: Arc<Share>,
    resource: Resource,
    amount: usize,
}

/// The memory of a request, which its call and its body share.
struct Room {
    taken: Mutex<Taken>,
    /// Why its body ended early. What reads a plain HTTP body would report that as something else.
    refusal: OnceLock<Status>,
}

impl Share {
    fn new(tenant: Option<Tenant>, limits: Limits) -> Arc<Self> {
        Arc::new(Self { tenant, limits, used: Default::default(), turns: Turns::default() })
    }

    fn nothing_of(self: &Arc<Self>, resource: Resource) -> Taken {
        Taken { share: self.clone(), resource, amount: 0 }
    }

    fn limit(&self, resource: Resource) -> usize {
        [self.limits.calls, self.limits.streams, self.limits.request_bytes][resource as usize]
    }

    fn exhausted(&self, resource: Resource) -> Status {
        let limit = self.limit(resource);
        let (limit, flag) = match resource {
            Resource::Calls => (format!("{limit} calls in flight"), "--max-calls"),
            Resource::Streams => (format!("{limit} open streams"), "--max-streams"),
            Resource::RequestBytes => (format!("{} MiB for requests in flight", limit / MIB), "--max-request-memory"),
        };
        Status::resource_exhausted(match &self.tenant {
            Some(tenant) => {
                format!("tenant {tenant} is at its limit of {limit}; try again, or raise the server's {flag}")
            }
            None => format!("callers without a token are at their limit of {limit}; try again"),
        })
    }
}

impl Taken {
    fn resize(&mut self, amount: usize) -> Result<()> {
        if amount == self.amount {
            return Ok(());
        }
        let (used, limit) = (&self.share.used[self.resource as usize], self.share.limit(self.resource));
        let resized = |used: usize| Some(used - self.amount + amount).filter(|used| *used <= limit);
        used.fetch_update(Relaxed, Relaxed, resized).map_err(|_| self.share.exhausted(self.resource))?;
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.share.used[self.resource as usize].fetch_sub(self.amount, Relaxed);
    }
}

impl Room {
    fn resize(&self, bytes: usize) -> Result<()> {
        lock(&self.taken).resize(bytes.saturating_sub(FREE_BYTES))
    }

    /// Paid for as it arrives, so that only announcing a large body takes nothing from others.
    fn plain_body(self: Arc<Self>, body: Body) -> Body {
        let mut bytes = 0;
        Body::from_stream(body.into_data_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| Status::from_error(error.into()))?;
            bytes += chunk.len();
            // It is read in pieces, and then copied into one.
            self.resize(2 * bytes).map(|()| chunk).map_err(|status| self.refusal.get_or_init(|| status).clone())
        }))
    }
}

impl Shares {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, of_tenants: Mutex::default(), of_strangers: Share::new(None, OF_STRANGERS) })
    }

    fn of(&self, caller: Option<&Caller>) -> Arc<Share> {
        let Some(Caller { tenant, principal, .. }) = caller else { return self.of_strangers.clone() };
        let key = (tenant.clone(), matches!(principal, Principal::Worker(_) | Principal::Component(_)));
        lock(&self.of_tenants).entry(key).or_insert_with(|| Share::new(Some(tenant.clone()), self.limits)).clone()
    }

    /// Has `answer` serve a request that is not gRPC, as one of the caller's calls or streams.
    pub fn serve<F: Future<Output = Response>, A: FnOnce(Request) -> F>(
        &self,
        caller: Option<&Caller>,
        kind: Resource,
        request: Request,
        answer: A,
    ) -> impl Future<Output = Result<Response>> + use<F, A> {
        serve(self.of(caller), kind, None, request, answer)
    }
}

async fn serve<F: Future<Output = Response>>(
    share: Arc<Share>,
    kind: Resource,
    method: Option<&'static messages::Method>,
    request: Request,
    answer: impl FnOnce(Request) -> F,
) -> Result<Response> {
    let mut place = share.nothing_of(kind);
    place.resize(1)?;
    let room = Arc::new(Room { taken: Mutex::new(share.nothing_of(Resource::RequestBytes)), refusal: OnceLock::new() });
    let largest = if share.tenant.is_some() { REQUEST_BYTES } else { STRANGERS_MESSAGE_BYTES };
    let request = request.map(|body| match method {
        Some(method) => messages::checked(body, method, largest, room.clone()),
        None => room.clone().plain_body(body),
    });
    let response = share.turns.taken_by(answer(request)).await;
    match room.refusal.get() {
        Some(status) => Err(status.clone()),
        None => Ok(response.map(|body| Body::new(Reply { body, place }))),
    }
}

/// Around every route of the API, once its caller is known.
pub async fn admit(State(shares): State<Arc<Shares>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    // A flood must not get the server restarted.
    if matches!(path, "/healthz" | "/readyz") {
        return next.run(request).await;
    }
    let method = messages::method(path);
    let streams = method.map_or_else(|| path.starts_with("/bundles/"), |method| method.streams);
    let (share, kind) =
        (shares.of(request.extensions().get()), if streams { Resource::Streams } else { Resource::Calls });
    let content_type = request.headers().get(http::header::CONTENT_TYPE).cloned();
    serve(share, kind, method, request, |request| next.run(request)).await.unwrap_or_else(|status| {
        refusal(&content_type.map(|kind| (http::header::CONTENT_TYPE, kind)).into_iter().collect(), status)
    })
}

/// A call keeps its place until its reply has been taken.
struct Reply {
    body: Body,
    place: Taken,
}

impl HttpBody for Reply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<std::result::Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, place } = self.get_mut();
        place.share.turns.taken_by_stream(|| Pin::new(body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
