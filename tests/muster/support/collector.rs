//! An OTLP receiver, for gRPC and for protobuf over HTTP.

use std::collections::BTreeMap;

use axum::{body::Bytes, routing::post};
use http::HeaderMap;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
};
use prost::Message;
use tokio::sync::watch;
use tonic::{Request, Response, service::Routes, transport::server::TcpIncoming};

use super::in_time;

#[derive(Debug, Clone)]
pub struct Span {
    /// The ids are in hex. A root's parent is empty.
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub name: String,
    pub nanos: (u64, u64),
    pub failed: bool,
    /// With those of its resource.
    pub attributes: BTreeMap<String, String>,
    /// The `x-api-key` header that it came with.
    pub key: String,
    /// All of it, to be searched.
    pub text: String,
}

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    spans: watch::Sender<Vec<Span>>,
}

fn plain(attribute: &KeyValue) -> (String, String) {
    let value = match attribute.value.clone().and_then(|any| any.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    (attribute.key.clone(), value)
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<Response<ExportTraceServiceResponse>> {
        let (metadata, _, message) = request.into_parts();
        self.take(&metadata.into_headers(), message);
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    pub fn start() -> Self {
        let listener = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let collector = Self { url, spans: watch::Sender::new(Vec::new()) };
        let taker = collector.clone();
        let take = move |headers: HeaderMap, body: Bytes| async move {
            taker.take(&headers, ExportTraceServiceRequest::decode(body).unwrap())
        };
        let router = Routes::new(TraceServiceServer::new(collector.clone())).into_axum_router();
        let router =
            router.route("/v1/traces", post(take)).route("/refusing", post(async || http::StatusCode::FORBIDDEN));
        let mut server = tonic::transport::Server::builder().accept_http1(true);
        tokio::spawn(server.add_routes(Routes::from(router)).serve_with_incoming(listener));
        collector
    }

    fn take(&self, headers: &HeaderMap, request: ExportTraceServiceRequest) {
        let key = headers.get("x-api-key").map_or("", |key| key.to_str().unwrap());
        for group in request.resource_spans {
            let resource = group.resource.unwrap_or_default().attributes;
            let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
                trace: hex::encode(&span.trace_id),
                id: hex::encode(&span.span_id),
                parent: hex::encode(&span.parent_span_id),
                name: span.name.clone(),
                nanos: (span.start_time_unix_nano, span.end_time_unix_nano),
                failed: span.status.as_ref().is_some_and(|status| status.code == 2),
                attributes: resource.iter().chain(&span.attributes).map(plain).collect(),
                key: key.to_owned(),
                text: format!("{span:?}"),
            });
            self.spans.send_modify(|all| all.extend(spans));
        }
    }

    pub fn spans(&self) -> Vec<Span> {
        self.spans.borrow().clone()
    }

    /// The first span of that name, once it has come.
    pub async fn span(&self, name: &str) -> Span {
        let find = |spans: &Vec<Span>| spans.iter().find(|span| span.name == name).cloned();
        let mut spans = self.spans.subscribe();
        in_time(name, spans.wait_for(|spans| find(spans).is_some())).await.map(drop).unwrap();
        find(&self.spans()).unwrap()
    }
}
