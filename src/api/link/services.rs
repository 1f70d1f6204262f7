//! Sources and sinks, as their worker is sent them.

use std::sync::Arc;

use serde_json::Value;
use tonic::Status;

use super::{Link, assignment::Needs, prompt::Prompt};
use crate::{
    api::error::Result,
    auth::{Caller, Need, permit},
    engine::Brief,
    plan::loops::params::Params,
    proto::muster::{ServiceCall, assignment::Work, service_call},
    store::Catalog,
    types::service::SinkOperation,
};

impl Link {
    pub(super) fn service_call<'a>(
        &self,
        catalog: &'a Arc<Catalog>,
        brief: &Brief,
        params: Params,
        prompt: &Prompt<'_>,
    ) -> Result<(Work, Needs<'a>)> {
        let unreadable = |error: serde_json::Error| Status::data_loss(error.to_string());
        let (connector, params, said, since) = match params {
            Params::Source(source) => {
                let json = serde_json::to_string(&source).map_err(unreadable)?;
                (source.connector, service_call::Params::SourceJson(json), None, brief.run_created_at)
            }
            Params::Sink(mut sink) => {
                sink.body = match (sink.body, &prompt.upstream().collect::<Vec<_>>()[..]) {
                    (Some(body), _) => Some(body),
                    (None, [(_, only)]) => Some(
                        crate::types::tally::parse::<Value>(crate::types::json::exact(only).as_bytes())
                            .map_err(unreadable)?,
                    ),
                    (None, _) if sink.operation == SinkOperation::CloseRequest => None,
                    (None, []) if sink.operation == SinkOperation::CreateIssue => None,
                    (None, _) => return Err(Status::failed_precondition("it needs a `body`, or exactly one input")),
                };
                let json = serde_json::to_string(&sink).map_err(unreadable)?;
                let said = blake3::hash(json.as_bytes()).to_hex().to_string();
                (sink.connector, service_call::Params::SinkJson(json), Some(said), brief.first_try().at)
            }
            _ => return Err(Status::internal("this node is no source or sink")),
        };
        let name = connector.as_deref().unwrap_or_default().trim_start_matches("connector/");
        let gone = || Status::not_found(format!("there is no longer a connector `{name}`"));
        let (connector, _) = catalog.connectors.get_key_value(name).ok_or_else(gone)?;
        permit(&Caller::starter_of(&brief.origin, catalog.clone())?, Need::Connect { connector })?;
        let call = ServiceCall {
            connector: connector.clone(),
            params: Some(params),
            key: format!("{}/{}/{}", brief.first_try().run, brief.plan.nodes[brief.node].id, said.unwrap_or_default()),
            run_started_at: Some(since.into()),
        };
        Ok((Work::Service(call), Needs { connectors: [connector.as_str()].into(), ..Needs::default() }))
    }
}
