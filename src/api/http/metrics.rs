//! `/metrics`, on an address of its own. It takes no token, so it must not be reachable wherever the API is.

use axum::{Router, extract::State, routing::get};
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;

use crate::api::ops::Ops;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn serve(ops: &Ops, listener: TcpListener) {
    let scrape = |State(ops): State<Ops>| async move { ([(CONTENT_TYPE, OPEN_METRICS)], ops.store.metrics().await) };
    let router: Router = Router::new().route("/metrics", get(scrape)).with_state(ops.clone());
    ops.tasks.spawn(ops.stopping.clone().run_until_cancelled_owned(axum::serve(listener, router).into_future()));
}
