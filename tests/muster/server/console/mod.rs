//! The console over plain HTTP, and gRPC-Web.

mod builder;
mod limits;
mod pages;
mod sessions;
mod web;

use futures_util::{StreamExt, stream::BoxStream};
use reqwest::{RequestBuilder, Response, StatusCode};

use super::tenant::Tenant;
use crate::support::{http, in_time};

/// A browser that is signed in.
struct Visitor {
    origin: String,
    cookie: String,
    key: String,
}

async fn sign_in(tenant: &Tenant, token: &str, next: &str) -> Response {
    let request = http().post(format!("http://{}/sign-in", tenant.server.address)).header("muster-key", "none");
    form(request, &[("token", token), ("next", next)]).send().await.unwrap()
}

fn form(request: RequestBuilder, fields: &[(&str, &str)]) -> RequestBuilder {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    request.header("content-type", "application/x-www-form-urlencoded").body(body)
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

/// What is between `start` and the next `end`, as text.
#[track_caller]
fn between(html: &str, start: &str, end: &str) -> String {
    let (_, rest) = html.split_once(start).unwrap_or_else(|| panic!("no `{start}` in {html}"));
    let escaped = rest.split(end).next().unwrap();
    escaped.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
}

#[track_caller]
fn holds(html: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(html.contains(part), "no `{part}` in {html}"));
}

async fn first_with(states: &mut BoxStream<'static, String>, text: &str) -> String {
    in_time(text, states.filter(|html| std::future::ready(html.contains(text))).next()).await.unwrap()
}

impl Visitor {
    async fn with(tenant: &Tenant, token: &str) -> Self {
        let response = sign_in(tenant, token, "").await;
        assert_eq!(response.status(), StatusCode::NO_CONTENT);
        let cookie = header(&response, "set-cookie").split(';').next().unwrap().to_owned();
        Self {
            origin: format!("http://{}", tenant.server.address),
            cookie,
            key: header(&response, "muster-key").to_owned(),
        }
    }

    async fn operator(tenant: &Tenant) -> Self {
        Self::with(tenant, &tenant.server.token).await
    }

    async fn user(tenant: &Tenant, name: &str, role: &str) -> Self {
        Self::with(tenant, &tenant.token(&format!("user/{name}"), role, "").await).await
    }

    async fn get(&self, path: &str, accept: &str) -> Response {
        let request = http().get(format!("{}{path}", self.origin)).header("cookie", &self.cookie);
        request.header("muster-key", &self.key).header("accept", accept).send().await.unwrap()
    }

    async fn status(&self, path: &str) -> StatusCode {
        self.get(path, "text/html").await.status()
    }

    async fn page(&self, path: &str) -> String {
        let response = self.get(path, "text/html").await;
        let (status, html) = (response.status(), response.text().await.unwrap());
        assert_eq!(status, StatusCode::OK, "{html}");
        html
    }

    /// The states of a live page.
    async fn watch(&self, path: &str) -> BoxStream<'static, String> {
        let events = sse_stream::SseStream::from_bytes_stream(self.get(path, "text/event-stream").await.bytes_stream());
        events.map(|event| serde_json::from_str(&event.unwrap().data.unwrap()).unwrap()).boxed()
    }

    async fn sees(&self, path: &str, text: &str) -> String {
        first_with(&mut self.watch(path).await, text).await
    }

    fn request(&self, path: &str) -> RequestBuilder {
        http().post(format!("{}{path}", self.origin)).header("cookie", &self.cookie)
    }

    async fn post(&self, path: &str, fields: &[(&str, &str)]) -> StatusCode {
        form(self.request(path).header("muster-key", &self.key), fields).send().await.unwrap().status()
    }
}
