//! OpenTelemetry spans. Until [`install`] is called, each function here costs one load and does nothing.
//!
//! Calls and attempts live within one process, and are `tracing` spans. A run's own spans outlive any process, and are
//! [`record`]ed whole when they end.

use std::{
    borrow::Cow,
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, UNIX_EPOCH},
};

use heck::ToUpperCamelCase;
use opentelemetry::{
    Context, InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId,
    propagation::TextMapPropagator,
    trace::{SpanContext, SpanKind, Status, TraceContextExt, TraceState, TracerProvider},
};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{
        self as sdk, BatchSpanProcessor, IdGenerator, RandomIdGenerator, SamplingDecision, SdkTracer,
        SdkTracerProvider, ShouldSample, SpanData, SpanProcessor,
    },
};
use tonic::metadata::MetadataMap;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use uuid::Uuid;

use crate::types::{Timestamp, Trace};

/// Only spans with this target are exported, and no log line is.
pub const TARGET: &str = module_path!();
pub const TRACEPARENT: &str = "traceparent";

static PIPELINE: OnceLock<Pipeline> = OnceLock::new();
static INHERITED: OnceLock<String> = OnceLock::new();

struct Pipeline {
    queue: Queue,
    sampler: Box<dyn ShouldSample>,
    scope: InstrumentationScope,
}

/// Lets both kinds of span share one exporter.
#[derive(Debug, Clone)]
struct Queue(Arc<BatchSpanProcessor>);

impl SpanProcessor for Queue {
    fn on_start(&self, _: &mut sdk::Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }
}

/// Gives the tracer for the `tracing` layer.
pub fn install(processor: BatchSpanProcessor) -> SdkTracer {
    let queue = Queue(Arc::new(processor));
    let scope = InstrumentationScope::builder("muster").with_version(env!("CARGO_PKG_VERSION")).build();
    PIPELINE.get_or_init(|| Pipeline {
        queue: queue.clone(),
        sampler: sdk::Config::default().sampler,
        scope: scope.clone(),
    });
    SdkTracerProvider::builder().with_span_processor(queue).build().tracer_with_scope(scope)
}

/// Sends the spans that are left, unless that takes longer than `patience`.
pub fn finish(patience: Duration) {
    if let Some(pipeline) = PIPELINE.get() {
        pipeline.queue.shutdown_with_timeout(patience).ok();
    }
}

fn parse(traceparent: &str) -> Option<Context> {
    let carrier = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
    let is_valid = context.span().span_context().is_valid();
    is_valid.then_some(context)
}

fn format(context: &Context) -> Option<String> {
    let mut carrier: HashMap<String, String> = HashMap::new();
    TraceContextPropagator::new().inject_context(context, &mut carrier);
    carrier.remove(TRACEPARENT)
}

/// Makes the calls of this process part of the trace that it was started in, whether or not it exports anything.
pub fn inherit(traceparent: &str) {
    if let Some(traceparent) = parse(traceparent).as_ref().and_then(format) {
        INHERITED.get_or_init(|| traceparent);
    }
}

/// For a call that is being made.
pub fn traceparent() -> Option<String> {
    PIPELINE.get().and_then(|_| format(&Context::current())).or_else(|| INHERITED.get().cloned())
}

fn under(traceparent: &str, span: impl FnOnce() -> Span) -> Span {
    let Some(parent) = PIPELINE.get().and_then(|_| parse(traceparent)) else { return Span::none() };
    let span = span();
    span.set_parent(parent).ok();
    span
}

/// A call that is being served. One that is no part of a trace gets none, or every poll would be a trace.
pub fn call(service: &str, method: &str, metadata: &MetadataMap) -> Span {
    let traceparent = PIPELINE.get().and_then(|_| metadata.get(TRACEPARENT)?.to_str().ok());
    under(traceparent.unwrap_or_default(), || {
        let name = format!("{service}/{}", method.to_upper_camel_case());
        tracing::info_span!("call", otel.name = name.as_str(), otel.kind = "server", rpc.system.name = "grpc")
    })
}

/// A worker's attempt at the work that it was assigned.
pub fn attempt(traceparent: &str, work_id: &str) -> Span {
    under(traceparent, || tracing::info_span!("attempt", otel.kind = "consumer", muster.work.id = work_id))
}

/// `kind` is a fixed word. An error's message may quote anything, and stays out.
pub fn fail(span: &Span, kind: impl ToString) {
    if !span.is_none() {
        span.set_status(Status::error(kind.to_string()));
    }
}

/// Where a run that starts now belongs: under the call that starts it, or else in a trace of its own.
/// `None`: it is not sampled.
pub fn place_run() -> Option<Trace> {
    let (pipeline, context) = (PIPELINE.get()?, Context::current());
    let call = context.span().span_context().clone();
    let (id, is_sampled) = if call.is_valid() {
        (call.trace_id(), call.is_sampled())
    } else {
        let id = RandomIdGenerator::default().new_trace_id();
        let sampling = pipeline.sampler.should_sample(None, id, "run", &SpanKind::Internal, &[], &[]);
        (id, matches!(sampling.decision, SamplingDecision::RecordAndSample))
    };
    is_sampled
        .then(|| Trace { id: Uuid::from_bytes(id.to_bytes()), span: u64::from_be_bytes(call.span_id().to_bytes()) })
}

pub struct Finished {
    pub own: Trace,
    pub parent: Trace,
    pub name: Cow<'static, str>,
    pub began_at: Timestamp,
    pub ended_at: Timestamp,
    pub attributes: Vec<KeyValue>,
    pub failure: Option<&'static str>,
}

/// Never waits: a span that finds the queue full is dropped.
pub fn record(spans: impl Iterator<Item = Finished>) {
    let Some(pipeline) = PIPELINE.get() else { return };
    let time = |at: Timestamp| UNIX_EPOCH + at.since(Timestamp::default());
    let id = |of: Trace| SpanId::from_bytes(of.span.to_be_bytes());
    for span in spans {
        let trace = TraceId::from_bytes(span.own.id.into_bytes());
        pipeline.queue.on_end(SpanData {
            span_context: SpanContext::new(trace, id(span.own), TraceFlags::SAMPLED, false, TraceState::default()),
            parent_span_id: id(span.parent),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: span.name,
            start_time: time(span.began_at),
            end_time: time(span.ended_at.max(span.began_at)),
            attributes: span.attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: span.failure.map_or(Status::Unset, Status::error),
            instrumentation_scope: pipeline.scope.clone(),
        });
    }
}
