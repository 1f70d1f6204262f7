//! A request of someone who is signed in, from its session to its frame.

use std::future::ready;

use axum::{
    extract::{FromRequestParts, Request, State},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use http::{HeaderMap, Method, StatusCode, header::ACCEPT, request::Parts};
use maud::{Markup, html};
use tonic::{Code, Status};

use super::{
    frame, live,
    parts::{sentence, url},
    reply::{Failure, Page},
    session::Session,
};
use crate::{
    api::{Ops, Resource},
    auth::{Caller, Need, permit},
};

#[derive(Clone)]
pub struct Visit {
    pub ops: Ops,
    pub caller: Caller,
}

impl Visit {
    /// Only for leaving out what would be refused. The operation decides.
    pub fn may(&self, need: Need<'_>) -> bool {
        permit(&self.caller, need).is_ok()
    }

    /// What goes inside `<body>`.
    pub async fn framed(&self, page: &Page) -> Markup {
        frame::body(&self.caller, self.ops.inbox_size(&self.caller).await.unwrap_or(0), page)
    }
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        parts.extensions.get().cloned().ok_or(StatusCode::UNAUTHORIZED)
    }
}

fn accepts(headers: &HeaderMap, kind: &str) -> bool {
    headers.get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(kind.as_bytes()))
}

pub async fn admit(State(ops): State<Ops>, request: Request, next: Next) -> Response {
    let session = Session::of(request.uri(), request.headers());
    let caller = ops.caller_of_session(&session.secret()).await;
    let (shares, known) = (ops.shares.clone(), caller.as_ref().ok().cloned());
    let served = if is_read(&request) && accepts(request.headers(), "text/event-stream") {
        let stream = |request: Request| ready(live::stream(ops, session, request.into_parts().0, next));
        shares.serve(known.as_ref(), Resource::Streams, request, stream).await
    } else {
        shares
            .serve(known.as_ref(), Resource::Calls, request, |request| answer(ops, session, caller, request, next))
            .await
    };
    served.unwrap_or_else(|refusal| Failure(refusal).into_response())
}

/// For those who have yet to sign in.
pub async fn admit_stranger(State(ops): State<Ops>, request: Request, next: Next) -> Response {
    let served = ops.shares.serve(None, Resource::Calls, request, |request| next.run(request));
    served.await.unwrap_or_else(|refusal| Failure(refusal).into_response())
}

fn is_read(request: &Request) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}

async fn answer(
    ops: Ops,
    session: Session,
    caller: Result<Caller, Status>,
    mut request: Request,
    next: Next,
) -> Response {
    let is_read = is_read(&request);
    let is_visit = is_read && accepts(request.headers(), "text/html");
    if is_visit && session.key.is_none() && !session.cookie.is_empty() {
        return Html(frame::shell().into_string()).into_response();
    }
    let visit = match caller {
        Ok(caller) => Visit { ops, caller },
        Err(refusal) if is_visit && refusal.code() == Code::Unauthenticated => {
            let here = request.uri().path_and_query().map_or("/", |here| here.as_str());
            return Redirect::to(&url("/sign-in", [("next", here)])).into_response();
        }
        Err(refusal) => return Failure(refusal).into_response(),
    };
    request.extensions_mut().insert(visit.clone());
    let mut response = next.run(request).await;
    let (status, extensions) = (response.status(), response.extensions_mut());
    let failure = extensions.remove::<Failure>().filter(|_| is_visit);
    let Some(page) = extensions.remove::<Page>().or(failure.map(|failure| apology(&failure.0))) else {
        return response;
    };
    let document = frame::document(&page.title, page.updates.is_some(), visit.framed(&page).await);
    (status, Html(document.into_string())).into_response()
}

pub async fn not_found() -> Failure {
    Failure(Status::not_found("there is no page at this address"))
}

fn apology(status: &Status) -> Page {
    let title = match status.code() {
        Code::NotFound => "Not found",
        Code::PermissionDenied => "Not allowed",
        Code::InvalidArgument => "This address is not valid",
        Code::Unavailable => "The server cannot answer now",
        _ => "Something went wrong",
    };
    let body = html! {
        .empty { h1 { (title) } p { (sentence(status.message())) } a.button href="/runs" { "Go to the runs" } }
    };
    Page { section: None, title: title.to_owned(), body, updates: None }
}
