//! A model on loopback whose replies the test chooses. It speaks Anthropic Messages and OpenAI Chat, streamed or not,
//! and the forms of the first that Bedrock and Vertex use.

mod reply;
mod request;

use std::{
    io,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

pub use self::{
    reply::{Hold, Reply},
    request::Request,
};
use super::in_time;

pub struct Model {
    /// `http://127.0.0.1:PORT`, for either API.
    pub url: String,
    script: Arc<Script>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

type Choose = Box<dyn FnMut(&Request) -> Reply + Send>;

struct Script {
    choose: Mutex<Choose>,
    log: watch::Sender<Log>,
}

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    open: usize,
    most_open: usize,
}

impl Model {
    /// The key that [`Self::config`] stores. Any key is taken, unless the script says otherwise.
    pub const KEY: &str = "scripted-model-key-5e1f";
    pub const ID: &str = "claude-sonnet-4-5";

    pub async fn start(choose: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let script = Arc::new(Script { choose: Mutex::new(Box::new(choose)), log: watch::Sender::default() });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(script.clone());
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, script, _server: AbortOnDropHandle::new(server) }
    }

    /// Gives an agent `replies` in order, and then a 400. Calls with no tools, as for a title, use up none.
    pub async fn for_agent(replies: impl IntoIterator<Item = Reply>) -> Self {
        let mut replies = Vec::from_iter(replies).into_iter();
        Self::start(move |request| match request.tools().is_empty() {
            true => Reply::text("A title"),
            false => replies.next().unwrap_or_else(|| Reply::error(400, "the script has no reply left")),
        })
        .await
    }

    /// A `[models.NAME]` table, in which a reply with the usual usage costs $0.0045. The secret `model-key` must be set.
    pub fn config(&self, name: &str, api: &str) -> String {
        format!(
            "[models.{name}]\napi = '{api}'\nid = '{}'\nurl = '{}'\nsecret = 'model-key'\nfamily = '{name}'\n\
             usd_per_mtok = {{ input = 3, output = 15 }}\n",
            Self::ID,
            self.url
        )
    }

    /// In order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.script.log.borrow().requests.clone()
    }

    /// Waits until `count` requests have arrived.
    pub async fn received(&self, count: usize) -> Vec<Request> {
        let mut log = self.script.log.subscribe();
        let enough = log.wait_for(|log| log.requests.len() >= count);
        in_time("a call to the model", enough).await.unwrap().requests.clone()
    }

    /// The most calls that were unanswered at one time.
    pub fn most_open(&self) -> usize {
        self.script.log.borrow().most_open
    }
}

/// Counts a call as open until it is answered, or its caller hangs up.
struct Open(Arc<Script>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.log.send_modify(|log| log.open -= 1);
    }
}

async fn answer(State(script): State<Arc<Script>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    if uri.path().ends_with("/count_tokens") {
        return Json(json!({"input_tokens": 1000})).into_response();
    }
    let path = uri.path_and_query().unwrap().to_string();
    let mut request = Request { number: 0, path, headers, body: serde_json::from_slice(&body).unwrap_or_default() };
    let reply = {
        let mut choose = script.choose.lock().unwrap();
        script.log.send_modify(|log| {
            request.number = log.requests.len();
            log.requests.push(request.clone());
            log.open += 1;
            log.most_open = log.most_open.max(log.open);
        });
        choose(&request)
    };
    let _open = Open(script);
    if let Some(hold) = &reply.hold {
        hold.0.subscribe().wait_for(|released| *released).await.unwrap();
    }
    if let Some(status) = reply.error {
        let kind = match status.as_u16() {
            401 => "authentication_error",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        let error = json!({"type": "error", "error": {"type": kind, "message": reply.text}});
        return (status, reply.headers, Json(error)).into_response();
    }

    let is_openai = uri.path().ends_with("/chat/completions");
    let (whole, events) = if is_openai { reply.openai(&request) } else { reply.anthropic(&request) };
    let (kind, mut parts): (_, Vec<Vec<u8>>) = if uri.path().ends_with("/invoke-with-response-stream") {
        ("application/vnd.amazon.eventstream", events.iter().map(aws_frame).collect())
    } else if request.body["stream"] != true {
        let whole = whole.to_string().into_bytes();
        ("application/json", whole.chunks(whole.len().div_ceil(2)).map(Vec::from).collect())
    } else if is_openai {
        let data = events.iter().map(Value::to_string).chain(["[DONE]".into()]);
        ("text/event-stream", data.map(|data| format!("data: {data}\n\n").into()).collect())
    } else {
        let named = |event: &Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()).into();
        ("text/event-stream", events.iter().map(named).collect())
    };
    if reply.cut {
        parts.truncate(1);
    }
    let broken = stream::iter(reply.cut.then_some(())).then(|()| async {
        // What came before is sent only once the body has to wait.
        tokio::task::yield_now().await;
        Err(io::Error::other("cut"))
    });
    let body = Body::from_stream(stream::iter(parts).map(Ok).chain(broken));
    (reply.headers, [("content-type", kind)], body).into_response()
}

/// One message of AWS's event stream encoding.
fn aws_frame(event: &Value) -> Vec<u8> {
    let crc = |bytes: &[u8]| {
        let step = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 * (crc & 1));
        (!bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), step))).to_be_bytes()
    };
    let mut headers = Vec::new();
    for (name, value) in [(":event-type", "chunk"), (":content-type", "application/json"), (":message-type", "event")] {
        headers
            .extend([&[name.len() as u8][..], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat());
    }
    let payload = json!({"bytes": BASE64_STANDARD.encode(event.to_string())}).to_string();
    let mut frame =
        [16 + headers.len() + payload.len(), headers.len()].map(|size| (size as u32).to_be_bytes()).concat();
    frame.extend(crc(&frame));
    frame.extend(headers.into_iter().chain(payload.bytes()));
    frame.extend(crc(&frame));
    frame
}
