//! Turns a lease into what the worker is sent, with the secrets that this work needs and no others.

use std::collections::BTreeSet;

use bytes::Bytes;
use tonic::Status;

use super::{Link, prompt::Prompt};
use crate::{
    api::{
        error::{Result, no_such},
        ops::secrets::withheld,
        view,
    },
    auth::permit_dispatch,
    engine::{Brief, Job, Step},
    plan::{JobSpec, NodeKind},
    proto::muster::{self, assignment::Work},
    store::{Catalog, Deed},
    types::WorkId,
};

/// The names of what an assignment must carry.
#[derive(Default)]
struct Needs<'a> {
    secrets: BTreeSet<&'a str>,
    connectors: BTreeSet<&'a str>,
}

impl<'a> Needs<'a> {
    fn of(offer: Option<&'a muster::Offer>) -> Self {
        let secrets = offer.into_iter().flat_map(|offer| &offer.secrets).map(String::as_str).collect();
        let connectors = offer.map(|offer| offer.connector.as_str()).filter(|name| !name.is_empty());
        Self { secrets, connectors: connectors.into_iter().collect() }
    }
}

impl Link {
    /// Any error but UNAVAILABLE means that the work cannot be done as it is written.
    pub(super) async fn assignment(&self, brief: &Brief) -> Result<muster::Assignment> {
        let catalog = self.ops.store.recent_catalog(&self.caller.tenant, brief.origin.revision).await?;
        permit_dispatch(brief, &catalog)?;
        let prompt = Prompt::read(&self.ops.store, brief).await?;
        let (work, needs) = match (&brief.plan.nodes[brief.node].kind, &brief.job) {
            (NodeKind::Tool { tool, input }, _) => {
                let call = muster::ToolCall {
                    tool: tool.to_string(),
                    input_json: prompt.tool_input(input)?,
                    repositories: Vec::new(),
                };
                (Work::Tool(call), Needs::of(self.worker.tools.get(tool)))
            }
            (NodeKind::Job(spec), Some(job)) => self.job_work(brief, spec, job, &prompt).await?,
            _ => return Err(Status::internal("this kind of node has no work")),
        };
        let tokens = needs.connectors.iter().filter_map(|name| catalog.connectors.get(*name)?.secret.as_deref());
        let reads = needs.secrets.iter().copied().chain(tokens);
        let reads: Vec<_> = reads.map(|name| Deed::secret_read(name, format!("for work {}", brief.id))).collect();
        let secrets = needs.secrets.into_iter().map(|name| match withheld(&catalog, name) {
            Some(reason) => Err(Status::failed_precondition(reason)),
            None => Ok((name.to_owned(), self.unseal(&catalog, name)?)),
        });
        let assignment = muster::Assignment {
            work_id: brief.id.to_string(),
            member_id: brief.holder.member.map(|member| member.to_string()).unwrap_or_default(),
            // A job's limit is for the whole loop, and must not lift the limit on one turn or check.
            time_limit: brief.time_limit.filter(|_| brief.step == Step::Call).and_then(|limit| limit.try_into().ok()),
            secrets: secrets.collect::<Result<_>>()?,
            connectors: needs
                .connectors
                .into_iter()
                .map(|name| self.connector(&catalog, name))
                .collect::<Result<_>>()?,
            work: Some(work),
        };
        self.ops.audit(&self.caller, reads).await?;
        Ok(assignment)
    }

    async fn job_work<'a>(
        &'a self,
        brief: &Brief,
        spec: &'a JobSpec,
        job: &Job,
        prompt: &Prompt<'_>,
    ) -> Result<(Work, Needs<'a>)> {
        let agent = brief.origin.banks.get(&spec.bank).map(|bank| &bank.agent);
        let verifier = spec.acceptance.as_ref().map(|acceptance| &acceptance.verifier.name);
        let job_id = job.id.to_string();
        let repositories = || spec.repositories.iter().map(|repository| view::repository(repository, job)).collect();
        let protection = job
            .protection
            .clone()
            .map(|fixed| muster::Protection { protect: fixed.protect, unprotect: fixed.unprotect });

        let mut needs = Needs::of(match brief.step {
            Step::Verify => verifier.and_then(|name| self.worker.tools.get(name)),
            _ => agent.and_then(|name| self.worker.agents.get(name)),
        });
        needs.connectors.extend(spec.repositories.iter().map(|repository| &*repository.connector));
        if brief.step != Step::Verify {
            // A delivery gets whatever the agent had, to search the commits for it.
            needs.secrets.extend(spec.credential_names.iter().map(String::as_str));
        }
        let work = match brief.step {
            Step::Turn | Step::Call | Step::Guard | Step::Evaluate => Work::Turn(muster::Turn {
                job_id,
                agent: agent.map(ToString::to_string).unwrap_or_default(),
                number: job.turns + 1,
                message: prompt.message(spec, job).await?,
                repositories: repositories(),
                state: job.checkpoint.as_ref().and_then(|checkpoint| checkpoint.state).map(view::part),
                credential_names: spec.credential_names.clone(),
                resumes: job
                    .checkpoint
                    .as_ref()
                    .map(|from| WorkId { lease: from.lease, ..brief.id }.to_string())
                    .unwrap_or_default(),
            }),
            Step::Verify => Work::Verification(muster::Verification {
                job_id,
                tool: verifier.map(ToString::to_string).unwrap_or_default(),
                question_json: prompt.question(spec, job)?,
                repositories: repositories(),
                protection,
                ..Default::default()
            }),
            Step::Deliver => Work::Delivery(muster::Delivery {
                job_id,
                branch: job.id.branch(),
                repositories: job.to_deliver(spec).map(|(repository, _)| view::repository(repository, job)).collect(),
                protection,
            }),
        };
        Ok((work, needs))
    }

    fn connector(&self, catalog: &Catalog, name: &str) -> Result<muster::Connector> {
        let unknown = || Status::not_found(no_such("connector", name, catalog.connectors.keys().map(String::as_str)));
        let connector = catalog.connectors.get(name).ok_or_else(unknown)?;
        let token = connector.secret.as_ref().map(|secret| self.unseal(catalog, secret)).transpose()?;
        Ok(muster::Connector { token: token.unwrap_or_default(), ..view::connector(name, connector) })
    }

    fn unseal(&self, catalog: &Catalog, name: &str) -> Result<Bytes> {
        let missing = || Status::not_found(format!("there is no secret `{name}`; store it with `muster secret set`"));
        let value =
            self.ops.key.unseal(&self.caller.tenant, name, &catalog.secrets.get(name).ok_or_else(missing)?.sealed);
        value.map(Bytes::from).ok_or_else(|| Status::data_loss(format!("secret `{name}` was stored with another key")))
    }
}
