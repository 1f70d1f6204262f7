//! A page as server-sent events. It is rendered again whenever it may have changed, and sent if it has. Each rendering
//! is a whole request, so whoever has signed out or lost a right sees nothing more.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    middleware::Next,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{StreamExt, stream};
use http::request::Parts;
use maud::Markup;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Code, Status};

use super::{
    reply::{Failure, Page, Updates},
    session::Session,
    visit::Visit,
};
use crate::api::Ops;

const LEAST_GAP: Duration = Duration::from_millis(100);
/// For what no page waits on, such as the size of the inbox.
const MOST_GAP: Duration = Duration::from_secs(10);
/// A watcher gets at most a fifth of one thread, and about a megabyte a second.
const REST_PER_WORK: u32 = 4;
const REST_PER_BYTE: Duration = Duration::from_micros(1);

struct Watcher {
    ops: Ops,
    session: Session,
    request: Parts,
    handler: Next,
    sent: Option<blake3::Hash>,
    page: Option<Page>,
    rested: Instant,
}

pub fn stream(ops: Ops, session: Session, request: Parts, handler: Next) -> Response {
    let stopping = ops.stopping.clone().cancelled_owned();
    let watcher = Watcher { ops, session, request, handler, sent: None, page: None, rested: Instant::now() };
    let events = stream::unfold(Some(watcher), async |watcher| {
        let mut watcher = watcher?;
        match watcher.next().await {
            Ok(body) => Some((Event::default().json_data(body).ok()?, Some(watcher))),
            // The browser comes back by itself.
            Err(status) if status.code() == Code::Unavailable => None,
            Err(_) => Some((Event::default().event("gone").data("reload"), None)),
        }
    });
    let events = Sse::new(events.take_until(stopping).map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    // Or nginx would hold the events back.
    ([("x-accel-buffering", "no")], events).into_response()
}

impl Watcher {
    async fn next(&mut self) -> Result<String, Status> {
        loop {
            let fed = match self.page.as_ref().and_then(|page| page.updates.clone()) {
                Some(Updates::Stale(stale)) => timeout(MOST_GAP, stale).await.ok().and(None),
                Some(Updates::Feed(bodies)) => bodies.lock().await.next().await,
                None => None,
            };
            sleep_until(self.rested).await;
            let began = Instant::now();
            let body = self.render(fed).await?;
            let hash = Some(blake3::hash(body.as_bytes()));
            let rest = began.elapsed() * REST_PER_WORK + REST_PER_BYTE * body.len().try_into().unwrap_or(u32::MAX);
            self.rested = Instant::now() + rest.max(LEAST_GAP);
            if std::mem::replace(&mut self.sent, hash) != hash {
                return Ok(body);
            }
        }
    }

    async fn render(&mut self, fed: Option<Markup>) -> Result<String, Status> {
        let visit = Visit { caller: self.ops.caller_of_session(&self.session.secret()).await?, ops: self.ops.clone() };
        let page = match self.page.take().zip(fed) {
            Some((page, body)) => Page { body, ..page },
            None => self.ask_handler(&visit).await?,
        };
        Ok(visit.framed(self.page.insert(page)).await.into_string())
    }

    async fn ask_handler(&mut self, visit: &Visit) -> Result<Page, Status> {
        let mut request = Request::from_parts(self.request.clone(), Body::empty());
        request.extensions_mut().insert(visit.clone());
        let mut extensions = self.handler.clone().run(request).await.into_parts().0.extensions;
        let page = extensions.remove::<Page>().filter(|page| page.updates.is_some());
        page.ok_or_else(|| extensions.remove().map_or_else(|| Status::not_found("it is not live"), |Failure(why)| why))
    }
}
