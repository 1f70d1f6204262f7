//! The web console. Its pages only translate to the operations of [`Ops`], which check every permission.
//!
//! A handler gives a [`Page`](reply::Page), and knows nothing of sessions or streams: `visit` lets it in and frames
//! what it gives, and `live` asks it again whenever it may have changed.

mod assets;
mod builder;
mod frame;
mod live;
mod pages;
mod parts;
mod reply;
mod session;
mod visit;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware::{from_fn, from_fn_with_state},
    response::Redirect,
    routing::{get, post},
};

use self::pages::{banks, board, inbox, job, login, node, run, runs, settings, sign_in, start, templates};
use crate::{api::Ops, types::limits::DEFINITION_BYTES};

pub fn router(ops: Ops) -> Router {
    let signed_in = Router::new()
        .route("/", get(async || Redirect::to("/runs")))
        .route("/runs", get(runs::list))
        .route("/runs/{run}", get(run::show).post(run::steer))
        .route("/runs/{run}/node", get(node::show))
        .route("/runs/{run}/gate", post(inbox::decide))
        .route("/jobs/{job}", get(job::show))
        .route("/jobs/{job}/diff", get(job::diff))
        .route("/jobs/{job}/input", post(job::send))
        .route("/jobs/{job}/permission", post(job::allow))
        .route("/jobs/{job}/close", post(job::close))
        .route("/inbox", get(inbox::show))
        .route("/board", get(board::show).post(board::add))
        .route("/tickets/{ticket}", get(board::ticket).post(board::shift))
        .route("/tickets/{ticket}/comments", post(board::comment))
        .route("/reports/{report}", get(board::report))
        .route("/banks", get(banks::list))
        .route("/banks/{bank}", get(banks::show))
        .route("/banks/{bank}/members/{member}/sign-in", get(login::show).post(login::act))
        .route("/settings", get(settings::show).post(settings::change))
        .route("/templates", get(templates::list))
        .route("/start", get(start::show).post(start::act))
        // With room for JSON's escapes.
        .route("/builder", get(builder::open).post(builder::act).layer(DefaultBodyLimit::max(3 * DEFINITION_BYTES)))
        .route("/sign-out", post(sign_in::leave))
        .fallback(visit::not_found)
        .layer(from_fn_with_state(ops.clone(), visit::admit));
    signed_in
        .route(
            "/sign-in",
            get(sign_in::show).post(sign_in::enter).layer(from_fn_with_state(ops.clone(), visit::admit_stranger)),
        )
        .route("/assets/{name}", get(assets::serve))
        .layer(from_fn(session::protect))
        .with_state(ops)
}
