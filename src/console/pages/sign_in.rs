//! Signing in and out.

use axum::{
    Form,
    extract::{Query, State},
    response::{Html, IntoResponse},
};
use http::{HeaderMap, Uri};
use maud::html;
use serde::Deserialize;

use crate::{
    api::Ops,
    console::{
        frame,
        reply::{Done, Result},
        session::Session,
    },
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// A token, or the code of a link.
    token: String,
    next: String,
}

/// A link has its code in the fragment, which reaches no log and no link preview. The script sends it.
pub async fn show(Query(Entry { next, .. }): Query<Entry>) -> Html<String> {
    let body = html! {
        main.entrance {
            h1 { img src="/assets/logo.svg" alt="" width="26" height="26"; "Sign in to Muster" }
            p { "Run " code { "muster console" } " and open the link that it prints, or paste a token." }
            form.stack #sign-in method="post" action="/sign-in" {
                input type="hidden" name="next" value=(next);
                label.field { span { "Token" } input name="token" type="password" autocomplete="off" required autofocus; }
                button.primary { "Sign in" }
            }
            p.hint { a href="/runs" { "Go on, if you are signed in" } }
        }
    };
    Html(frame::document("Sign in", false, body).into_string())
}

pub async fn enter(
    State(ops): State<Ops>,
    uri: Uri,
    headers: HeaderMap,
    Form(Entry { token, next }): Form<Entry>,
) -> Result<impl IntoResponse> {
    let old = Session::of(&uri, &headers);
    let secret = ops.open_session(token.trim(), &old.secret()).await?;
    // Browsers read `//` and `/\` as the start of another host, and drop white space before they do.
    let is_own = next.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
        && next.bytes().all(|byte| byte.is_ascii_graphic());
    Ok((old.hand_over(&secret), Done::GoTo(if is_own { next } else { "/runs".to_owned() })))
}

pub async fn leave(State(ops): State<Ops>, uri: Uri, headers: HeaderMap) -> Result<impl IntoResponse> {
    let session = Session::of(&uri, &headers);
    ops.close_session(&session.secret()).await?;
    Ok((session.hand_over(""), Done::GoTo("/sign-in".to_owned())))
}
