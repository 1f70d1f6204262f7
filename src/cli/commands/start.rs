//! The request that starts a run, whichever command asks for it.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{
    cli::server::{Applied, Duty, Session},
    client::Client,
    plan::{Mission, Plan},
    proto::muster::{self as api, RetryRunRequest, StartRunRequest, start_run_request},
    types::RunId,
};

/// A run to start. Its id is made here, so that asking again after a lost reply starts no second one.
pub struct Start {
    pub id: RunId,
    source: Source,
    pub plan: Option<Plan>,
    pub duty: Duty,
    /// A bank whose members must first sign in.
    pub sign_in: Option<String>,
    pub ticket: Option<String>,
}

pub enum Source {
    /// With its variables.
    Mission(Box<start_run_request::Mission>, BTreeMap<String, String>),
    Retry(RunId),
}

impl Start {
    pub fn new(source: Source, plan: Option<Plan>) -> Self {
        // A retry keeps the site of the run that it repeats, which may have none.
        let duty = if matches!(source, Source::Retry(_)) { Duty::Any } else { Duty::Project };
        Self { id: RunId::generate(), source, plan, duty, sign_in: None, ticket: None }
    }

    pub fn inline(Mission { definition, plan }: Mission) -> Self {
        let mission = Box::new(start_run_request::Mission::Definition(definition));
        Self::new(Source::Mission(mission, BTreeMap::new()), Some(plan))
    }

    /// One that only this command's worker works on.
    pub fn private(
        Mission { definition, plan }: Mission,
        variables: BTreeMap<String, String>,
        sign_in: Option<String>,
    ) -> Self {
        let source = Source::Mission(Box::new(start_run_request::Mission::Definition(definition)), variables);
        Self { duty: Duty::Private, sign_in, ..Self::new(source, Some(plan)) }
    }

    pub async fn send(&self, session: &mut Session, applied: Option<Applied>) -> Result<api::Run> {
        let send = async |client: Client| match &self.source {
            Source::Mission(mission, variables) => {
                let (run_id, mission, variables) = (self.id.to_string(), Some(*mission.clone()), variables.clone());
                let site = applied.as_ref().and_then(|applied| applied.site.clone());
                let ticket_id = self.ticket.clone().unwrap_or_default();
                client
                    .runs()
                    .start_run(StartRunRequest { run_id, mission, variables, site, ticket_id, ..Default::default() })
                    .await
            }
            Source::Retry(ended) => {
                let request = RetryRunRequest { run_id: ended.to_string(), new_run_id: self.id.to_string() };
                client.runs().retry_run(request).await
            }
        };
        session.call(send).await
    }
}
