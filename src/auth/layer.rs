//! The tower layer that every request passes. It adds a [`Caller`] to the request, or answers it.

use std::{
    future::{Ready, ready},
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::Either;
use http::{HeaderMap, Request, Response};
use tonic::Status;
use tower::{Layer, Service};

use super::{Caller, Key};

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
pub struct Authenticate(pub Arc<Key>);

#[derive(Clone)]
pub struct Authenticated<S> {
    key: Arc<Key>,
    inner: S,
}

impl<S> Layer<S> for Authenticate {
    type Service = Authenticated<S>;

    fn layer(&self, inner: S) -> Authenticated<S> {
        Authenticated { key: self.0.clone(), inner }
    }
}

impl<S> Authenticated<S> {
    fn caller(&self, headers: &HeaderMap) -> Result<Caller, Status> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let bearer = header("authorization").and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
        let token = header("x-capability-grant").or(bearer).ok_or_else(|| {
            Status::unauthenticated("send a token as `authorization: Bearer TOKEN`; `muster token` makes one")
        })?;
        let caller = self.key.tokens.verify(token.trim())?;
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
    S: Service<Request<RequestBody>, Response = Response<ResponseBody>>,
    ResponseBody: Default,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<RequestBody>) -> Self::Future {
        if !is_open(request.uri().path()) {
            match self.caller(request.headers()) {
                Ok(caller) => drop(request.extensions_mut().insert(caller)),
                Err(refusal) => return Either::Right(ready(Ok(refusal.into_http()))),
            }
        }
        Either::Left(self.inner.call(request))
    }
}
