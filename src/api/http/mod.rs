//! Plain HTTP, on the port of the gRPC services.
//!
//! A route takes `State<Ops>` and `Extension<Caller>`, and fails with [`HttpRefusal`](crate::auth::HttpRefusal). Every
//! one needs a token, unless the authenticating layer lists it as open.

mod bundles;
mod enrolment;
mod hooks;
mod jobs;
pub mod metrics;

use axum::{
    Router,
    middleware::from_fn_with_state,
    routing::{get, post},
};
use http::HeaderMap;
use tonic::{Status, service::Routes};

use super::{health, ops::Ops, shares};
use crate::auth::{DISCOVERY_PATH, REGISTER_PATH, refusal};

pub fn beside(grpc: Routes, ops: &Ops) -> Routes {
    let routes = Router::new()
        .route("/healthz", get(health::live))
        .route("/readyz", get(health::ready))
        .route(DISCOVERY_PATH, get(enrolment::discover))
        .route(REGISTER_PATH, post(enrolment::register))
        .route(hooks::PATH, post(hooks::receive))
        .route(bundles::PATH, get(bundles::download))
        .route(jobs::PATH, get(jobs::show))
        .with_state(ops.clone());
    let unknown = async |headers: HeaderMap| refusal(&headers, Status::unimplemented("Muster does not serve this"));
    let within_shares = from_fn_with_state(ops.shares.clone(), shares::admit);
    Routes::from(grpc.into_axum_router().merge(routes).layer(within_shares).fallback(unknown)).prepare()
}
