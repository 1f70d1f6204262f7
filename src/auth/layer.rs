//! The tower layer that every request passes. It adds a [`Caller`] to the request, or answers it.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use tonic::Status;
use tower::{Layer, Service};

use super::{Caller, Key};
use crate::store::Store;

/// The two methods that the contract opens, and the two services that tell nothing of any tenant.
fn is_open(path: &str) -> bool {
    const SERVICES: [&str; 3] = [
        "/grpc.health.v1.Health/",
        "/grpc.reflection.v1.ServerReflection/",
        "/grpc.reflection.v1alpha.ServerReflection/",
    ];
    matches!(path, "/gibson.daemon.v1.DaemonService/Connect" | "/gibson.daemon.v1.DaemonService/Ping")
        || SERVICES.iter().any(|service| path.starts_with(service))
}

#[derive(Clone)]
pub struct Authenticate {
    pub key: Arc<Key>,
    pub store: Arc<Store>,
}

#[derive(Clone)]
pub struct Authenticated<S> {
    gate: Authenticate,
    inner: S,
}

impl<S> Layer<S> for Authenticate {
    type Service = Authenticated<S>;

    fn layer(&self, inner: S) -> Authenticated<S> {
        Authenticated { gate: self.clone(), inner }
    }
}

impl Authenticate {
    async fn caller(&self, headers: &HeaderMap) -> Result<Caller, Status> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let bearer = header("authorization").and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
        let token = header("x-capability-grant").or(bearer).ok_or_else(|| {
            Status::unauthenticated("send a token as `authorization: Bearer TOKEN`; `muster token` makes one")
        })?;
        let claims = self.key.tokens.verify(token.trim())?;
        let catalog = self.store.recent_catalog(&claims.tenant, claims.revision).await?;
        let caller = claims.into_caller(catalog)?;
        caller.stands(&caller.catalog)?;
        if let Some(work) = caller.work()
            && !self.store.lease_is_live(work).await?
        {
            return Err(Status::unauthenticated("the work that this grant was for is over"));
        }
        if headers.get("x-gibson-tenant").is_some_and(|tenant| tenant.as_bytes() != caller.tenant.as_bytes()) {
            return Err(Status::permission_denied(format!(
                "the token is for tenant {}, unlike x-gibson-tenant",
                caller.tenant
            )));
        }
        Ok(caller)
    }
}

impl<S, RequestBody, ResponseBody> Service<Request<RequestBody>> for Authenticated<S>
where
    S: Service<Request<RequestBody>, Response = Response<ResponseBody>, Future: Send> + Clone + Send + 'static,
    RequestBody: Send + 'static,
    ResponseBody: Default,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        // It is this one that was found ready, not its clone.
        let Self { gate, mut inner } = std::mem::replace(self, self.clone());
        Box::pin(async move {
            let (mut head, body) = request.into_parts();
            if !is_open(head.uri.path()) {
                match gate.caller(&head.headers).await {
                    Ok(caller) => drop(head.extensions.insert(caller)),
                    Err(refusal) => return Ok(refusal.into_http()),
                }
            }
            inner.call(Request::from_parts(head, body)).await
        })
    }
}
