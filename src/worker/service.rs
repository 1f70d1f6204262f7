//! Calls to a connector's service: a Loop's sources and sinks, and the way to a forge's merge requests.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{attempt::Attempt, upstream};
use crate::{
    connector::{Api, Forge, Listing, Post, RequestState},
    proto::muster::{NodeResult, ServiceCall, service_call::Params, work_result::Outcome},
    types::{
        Timestamp,
        service::{Marker, Sink, SinkOperation, Source},
    },
};

/// How far a service's clock may be behind ours, without a sink missing what it wrote there.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

pub async fn call(attempt: &Attempt, call: ServiceCall) -> Result<Outcome> {
    let started = call.run_started_at.map(Timestamp::from).unwrap_or_default();
    let result = match &call.params {
        Some(Params::SourceJson(json)) => read(attempt, &call, serde_json::from_str(json)?, started).await,
        Some(Params::SinkJson(json)) => write(attempt, &call, serde_json::from_str(json)?, started).await,
        None => bail!("this worker does not know this kind of service call; upgrade it"),
    };
    result.map(Outcome::Node).with_context(|| format!("connector `{}`", call.connector))
}

pub async fn forge(attempt: &Attempt, connector: &str, project: &str) -> Result<Forge> {
    let forge = async { anyhow::Ok(Forge::new(api(attempt, connector, project).await?, project)?) };
    forge.await.with_context(|| format!("connector `{connector}`"))
}

async fn api(attempt: &Attempt, connector: &str, project: &str) -> Result<Api> {
    let (connector, kind) = upstream::connector(attempt, connector)?;
    let project = if kind.is_forge() { project } else { "" };
    Ok(Api::connect(&attempt.shared.upstreams.consent, kind, &connector.url, &connector.token, project).await?)
}

async fn read(attempt: &Attempt, call: &ServiceCall, source: Source, started: Timestamp) -> Result<NodeResult> {
    let api = api(attempt, &call.connector, source.project.as_deref().unwrap_or_default()).await?;
    let Listing { items, more, outsiders, .. } = api.read(&source, started).await?;
    let mut summary = format!("{} {}", items.len(), if items.len() == 1 { "item" } else { "items" });
    if more {
        summary += "; there are more than `max_items`";
    }
    if outsiders > 0 {
        summary += &format!("; left out {outsiders} not by collaborators");
    }
    Ok(NodeResult { output_json: serde_json::to_string(&items)?, summary, ..Default::default() })
}

async fn write(attempt: &Attempt, call: &ServiceCall, sink: Sink, started: Timestamp) -> Result<NodeResult> {
    if sink.operation == SinkOperation::CloseRequest {
        return close_request(attempt, call, &sink).await;
    }
    let text = match &sink.body {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(data) if sink.provider.is_forge() => format!("```json\n{data:#}\n```"),
        Some(data) => format!("{data:#}"),
    };
    ensure!(sink.operation == SinkOperation::CreateIssue || !text.trim().is_empty(), "the body to post is empty");
    let post = Post {
        title: attempt.secrets.mask(sink.title.as_deref().unwrap_or_default().as_bytes()),
        text: attempt.secrets.mask(text.as_bytes()),
        marker: Marker::new(&[&call.key]),
        not_before: started - CLOCK_SKEW,
    };
    let api = api(attempt, &call.connector, sink.project.as_deref().unwrap_or_default()).await?;
    let written = api.post(&sink, &post).await?;
    let verb = if sink.operation == SinkOperation::CreateIssue { "opened" } else { "posted" };
    let summary = format!("{verb} {}", written.url);
    Ok(NodeResult { output_json: serde_json::to_string(&written)?, summary, ..Default::default() })
}

async fn close_request(attempt: &Attempt, call: &ServiceCall, sink: &Sink) -> Result<NodeResult> {
    let [project, branch, into] = [&sink.project, &sink.branch, &sink.into].map(|it| it.as_deref().unwrap_or_default());
    let forge = Forge::new(api(attempt, &call.connector, project).await?, project)?;
    let (output, summary) = match forge.close_request(branch, into).await? {
        None => (Value::Null, format!("{branch} has no request")),
        Some(request) => {
            let state = if matches!(request.state, RequestState::Merged(_)) { "merged" } else { "closed" };
            (json!({"id": request.number.to_string(), "url": request.url}), format!("{} is {state}", request.url))
        }
    };
    Ok(NodeResult { output_json: output.to_string(), summary, ..Default::default() })
}
