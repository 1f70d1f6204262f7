//! The exporter that the `OTEL_` variables describe.

use std::{fs, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use opentelemetry::Key;
use opentelemetry_otlp::{WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor},
};
use reqwest::Certificate;
use tokio::runtime::Runtime;
use tonic::transport::Endpoint;

use super::variable;
use crate::{client, types::tls};

/// Shorter than the usual five seconds, since it is what a killed process loses.
const DELAY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);

/// The name and value of the variable for traces, or else of the one for all signals.
fn setting(name: &str) -> Option<(String, String)> {
    let names = [format!("OTEL_EXPORTER_OTLP_TRACES_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

/// `None` unless traces are wanted, and have somewhere to go.
pub fn processor(runtime: &Runtime) -> Result<Option<BatchSpanProcessor>> {
    let is = |name: &str, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let is_off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
    let Some((name, endpoint)) = setting("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
    let mut batches = BatchConfigBuilder::default();
    if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
        batches = batches.with_scheduled_delay(DELAY);
    }
    let exporter = Reporting(exporter(&name, &endpoint, runtime)?);
    let mut processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build();
    processor.set_resource(&resource());
    Ok(Some(processor))
}

fn exporter(name: &str, endpoint: &str, runtime: &Runtime) -> Result<opentelemetry_otlp::SpanExporter> {
    // The URL is not repeated, as it may hold a password.
    let url = url::Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let is_secure = url.with_context(|| format!("{name} must start with http:// or https://"))?.scheme() == "https";
    let timeout = setting("TIMEOUT").and_then(|(_, millis)| millis.parse().ok()).map_or(TIMEOUT, Duration::from_millis);
    let authority = setting("CERTIFICATE").filter(|_| is_secure);
    if let Some((name, _)) = setting("CLIENT_CERTIFICATE") {
        bail!("{name} is not supported; authenticate with OTEL_EXPORTER_OTLP_HEADERS");
    }
    let builder = opentelemetry_otlp::SpanExporter::builder();
    match setting("PROTOCOL") {
        Some((_, protocol)) if protocol == "grpc" => {
            let _within = runtime.enter();
            let target = Endpoint::from_shared(endpoint.to_owned()).with_context(|| format!("{name} is no URL"))?;
            let target = target.timeout(timeout).connect_timeout(timeout);
            let channel = match is_secure {
                true => client::tls::channel(&target, authority.as_ref().map(|(_, file)| Path::new(file)))?,
                false => target.connect_lazy(),
            };
            Ok(builder.with_tonic().with_channel(channel).build()?)
        }
        Some((name, protocol)) if protocol != "http/protobuf" => bail!("{name} must be grpc or http/protobuf"),
        _ => {
            // This fails only if there is a provider already.
            let _ = Arc::unwrap_or_clone(tls::provider()).install_default();
            let mut http = reqwest::blocking::Client::builder().timeout(timeout);
            if let Some((name, file)) = authority {
                let roots = Certificate::from_pem_bundle(&fs::read(&file).with_context(|| format!("{name}: {file}"))?)?;
                ensure!(!roots.is_empty(), "{name}: {file} holds no certificate in PEM form");
                http = http.tls_certs_only(roots);
            } else if !is_secure {
                // A proxy would read the headers, and the machine need not have any certificates.
                http = http.no_proxy().tls_certs_only(Vec::new());
            }
            let http = http.redirect(reqwest::redirect::Policy::none()).build()?;
            Ok(builder.with_http().with_http_client(http).build()?)
        }
    }
}

fn resource() -> Resource {
    let found = Resource::builder().build();
    let name = found.get(&Key::from_static_str("service.name"));
    match name.is_some_and(|name| !name.as_str().starts_with("unknown_service")) {
        true => found,
        false => Resource::builder().with_service_name("muster").build(),
    }
}

/// The SDK would drop a batch without a word.
#[derive(Debug)]
struct Reporting(opentelemetry_otlp::SpanExporter);

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len();
        self.0.export(batch).await.inspect_err(|error| tracing::warn!(%error, spans, "cannot send traces"))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
