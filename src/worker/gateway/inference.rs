//! The model's own paths. A call is checked, paid for and sent on, and its answer streams back.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Json,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use http::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

use super::screen;
use crate::{
    types::limits::MIB,
    worker::model::{Call, Error, Halt, Operation, Provider},
};

/// Calls in flight are what a cap can be overshot by, so an agent gets few. More wait their turn.
const AT_ONCE: usize = 4;
/// Anthropic's own limit.
const REQUEST_BYTES: usize = 32 * MIB;

/// The starts of the names of the headers that pass. Others could choose an account, a tier or a region.
const TO_PROVIDER: &[&str] =
    &["anthropic-version", "anthropic-beta", "authorization", "user-agent", "x-app", "x-stainless-", "x-claude-code-"];
const FROM_PROVIDER: &[&str] =
    &["content-type", "request-id", "retry-after", "anthropic-ratelimit-", "x-amzn-errortype", "x-amzn-bedrock-"];

pub struct Inference {
    pub provider: Provider,
    halt: watch::Sender<Option<Halt>>,
    places: Arc<Semaphore>,
    /// How the latest call ended, if it failed.
    pub failure: watch::Sender<Option<Failure>>,
    pub was_answered: AtomicBool,
}

#[derive(Clone)]
pub struct Failure {
    /// `None` if the provider gave no answer.
    pub status: Option<StatusCode>,
    pub message: String,
}

impl Inference {
    pub fn new(provider: Provider) -> Self {
        let places = Arc::new(Semaphore::new(AT_ONCE));
        Self {
            provider,
            halt: watch::Sender::default(),
            places,
            failure: watch::Sender::default(),
            was_answered: AtomicBool::new(false),
        }
    }

    pub fn halt(&self) -> Option<Halt> {
        self.halt.borrow().clone()
    }

    pub async fn halted(&self) -> Halt {
        let mut changes = self.halt.subscribe();
        loop {
            if let Some(halt) = self.halt() {
                return halt;
            }
            changes.changed().await.ok();
        }
    }

    pub async fn answer(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let Some(operation) = self.operation(head.uri.path()).filter(|_| head.method == Method::POST) else {
            let model = &self.provider.login.id;
            return refusal(
                StatusCode::NOT_FOUND,
                &format!("the gateway serves only the inference paths of `{model}`"),
            );
        };
        let place = self.places.clone().acquire_owned().await;
        let Ok(body) = axum::body::to_bytes(body, REQUEST_BYTES).await else {
            return refusal(StatusCode::PAYLOAD_TOO_LARGE, &format!("a request may have {} MiB", REQUEST_BYTES / MIB));
        };
        // What is sent on is written anew from what was checked, so the provider cannot read it another way.
        let mut body: Value = match serde_json::from_slice(&body) {
            Ok(body) => body,
            Err(error) => return refusal(StatusCode::BAD_REQUEST, &format!("the request is not JSON: {error}")),
        };
        if let Err(fault) = screen::check(&self.provider.login, &mut body) {
            return refusal(StatusCode::FORBIDDEN, &format!("the gateway refuses this request: {fault}"));
        }
        if let Some(halt) = self.halt() {
            return self.stop(halt);
        }

        let call = Call { operation, headers: only(&head.headers, TO_PROVIDER), body };
        let sent = self.provider.send(call).await;
        // Many compatible servers count no tokens, and agents do without.
        if operation != Operation::CountTokens {
            self.failure.send_replace(sent.as_ref().err().map(|error| Failure {
                status: if let Error::Refused { status, .. } = error { Some(*status) } else { None },
                message: error.to_string(),
            }));
        }
        let answer = match sent {
            Ok(answer) => answer,
            Err(error) => return self.pass_on(error),
        };

        self.was_answered.store(true, Ordering::Relaxed);
        let headers = only(answer.headers(), FROM_PROVIDER);
        let parts = stream::try_unfold((answer, place), |(mut answer, place)| async move {
            Ok::<_, Error>(answer.part().await?.map(|part| (part, (answer, place))))
        });
        (headers, Body::from_stream(parts)).into_response()
    }

    /// The agent's path only chooses among ours.
    fn operation(&self, path: &str) -> Option<Operation> {
        let path = path.strip_prefix("/v1/").or(path.strip_prefix('/'))?;
        let asked =
            Vec::from_iter(path.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()));
        let operations = [Operation::Whole, Operation::Stream, Operation::CountTokens];
        operations.into_iter().find(|operation| self.provider.login.path(*operation) == asked)
    }

    fn pass_on(&self, error: Error) -> Response {
        let message = error.to_string();
        match error {
            Error::Halted(halt) => self.stop(halt),

            Error::Refused { status, headers, body, .. } if !status.is_redirection() => {
                (status, only(&headers, FROM_PROVIDER), body).into_response()
            }
            Error::Refused { .. } => {
                refusal(StatusCode::BAD_GATEWAY, &format!("no redirect is followed, and {message}"))
            }
            Error::Broken { .. } => error_body(StatusCode::BAD_GATEWAY, &message).into_response(),
        }
    }

    /// The first reason stands.
    fn stop(&self, halt: Halt) -> Response {
        let status = match halt {
            Halt::Limit(_) => StatusCode::PAYMENT_REQUIRED,
            Halt::Quota(_) => StatusCode::TOO_MANY_REQUESTS,
            Halt::Denied(_) => StatusCode::FORBIDDEN,
            Halt::Unreachable { .. } => StatusCode::BAD_GATEWAY,
        };
        let response = refusal(status, &halt.to_string());
        self.halt.send_modify(|first| *first = first.take().or(Some(halt)));
        response
    }
}

fn only(headers: &HeaderMap, starts: &[&str]) -> HeaderMap {
    let passing = headers.iter().filter(|(name, _)| starts.iter().any(|start| name.as_str().starts_with(start)));
    passing.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// An error that both APIs' clients can read, and are told not to retry.
pub fn refusal(status: StatusCode, message: &str) -> Response {
    ([("x-should-retry", "false")], error_body(status, message)).into_response()
}

fn error_body(status: StatusCode, message: &str) -> impl IntoResponse + use<> {
    (status, Json(json!({"type": "error", "error": {"type": "gateway_error", "message": message}})))
}
