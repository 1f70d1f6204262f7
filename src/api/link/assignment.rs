//! Turns a lease into what the worker is sent, with the secrets that this work needs and no others.

use std::collections::BTreeSet;

use bytes::Bytes;
use tonic::Status;

use super::{Link, models::check_caps, prompt::Prompt};
use crate::{
    api::{
        error::{Result, no_such, violations},
        ops::{secrets::withheld, workspace},
        view,
    },
    auth::permit_dispatch,
    engine::{Brief, Step},
    plan::NodeKind,
    proto::{
        gibson::types::v1::Task,
        muster::{self, assignment::Work},
    },
    store::{Catalog, Deed},
    types::{Trace, model::Login},
};

/// The names of what an assignment must carry.
#[derive(Default)]
pub(super) struct Needs<'a> {
    pub secrets: BTreeSet<&'a str>,
    pub connectors: BTreeSet<&'a str>,
    pub model: Option<muster::Model>,
    pub domains: &'a [String],
}

impl<'a> Needs<'a> {
    pub fn of_agent(offer: Option<&'a muster::Offer>) -> Self {
        let secrets = offer.into_iter().flat_map(|offer| &offer.secrets).map(String::as_str).collect();
        Self { secrets, domains: offer.map_or(&[], |offer| &offer.domains), ..Self::default() }
    }

    /// A tool may also have a repository of its own.
    pub fn of_tool(offer: Option<&'a muster::Offer>) -> Self {
        let connector = offer.map(|offer| offer.connector.as_str()).filter(|name| !name.is_empty());
        Self { connectors: connector.into_iter().collect(), ..Self::of_agent(offer) }
    }

    /// The mission's workspace, whose connectors the work then needs.
    fn workspace(&mut self, catalog: &'a Catalog, brief: &Brief) -> Result<Vec<muster::Repository>> {
        let located = workspace::locate(catalog, &brief.plan);
        let repositories = located.map_err(|unmet| violations(tonic::Code::FailedPrecondition, &[unmet]))?;
        let connectors = repositories.iter().filter_map(|each| catalog.connectors.get_key_value(&each.connector));
        self.connectors.extend(connectors.map(|(name, _)| name.as_str()));
        Ok(repositories)
    }
}

/// An agent of a Muster worker cannot be told which programs it may run, and opens no job from its task.
fn check_task(agent: &str, task: &Task) -> Result<()> {
    let constraints = task.constraints.as_ref();
    let fields = [
        ("constraints.allowed_tools", constraints.is_some_and(|set| !set.allowed_tools.is_empty())),
        ("constraints.blocked_tools", constraints.is_some_and(|set| !set.blocked_tools.is_empty())),
        ("job", task.job.is_some()),
    ];
    let Some((field, _)) = fields.iter().find(|(_, is_set)| *is_set) else { return Ok(()) };
    Err(Status::failed_precondition(format!("agent `{agent}` cannot honour task.{field}")))
}

/// A blocked domain covers all below it, on any port.
fn check_domains(allowed: &[String], blocked: &[String]) -> Result<()> {
    fn host(domain: &str) -> &str {
        domain.split(':').next().unwrap_or(domain).trim_start_matches("*.").trim_end_matches('.')
    }
    let is_within = |inner: &str, outer: &str| format!(".{}", host(inner)).ends_with(&format!(".{}", host(outer)));
    let reaches = |domain: &&String| {
        blocked
            .iter()
            .any(|blocked| is_within(domain, blocked) || domain.starts_with("*.") && is_within(blocked, domain))
    };
    let Some(domain) = allowed.iter().find(reaches) else { return Ok(()) };
    Err(Status::failed_precondition(format!("its `domains` has {domain}, which the mission's blocked_domains forbids")))
}

impl Link {
    /// Any error but UNAVAILABLE means that the work cannot be done as it is written.
    pub(super) async fn assignment(&self, brief: &Brief) -> Result<muster::Assignment> {
        let catalog = self.ops.store.recent_catalog(&self.caller.tenant, brief.origin.revision).await?;
        permit_dispatch(brief, &catalog)?;
        let prompt = Prompt::read(&self.ops.store, brief).await?;
        let (work, needs) = match &brief.plan.nodes[brief.node].kind {
            NodeKind::Tool { tool, input } => {
                let mut needs = Needs::of_tool(self.worker.tools.get(tool));
                let has_its_own = !needs.connectors.is_empty();
                let repositories = if has_its_own { Vec::new() } else { needs.workspace(&catalog, brief)? };
                let input_json = prompt.tool_input(input)?;
                (Work::Tool(muster::ToolCall { tool: tool.to_string(), input_json, repositories }), needs)
            }
            NodeKind::Agent { agent, goal, context, task, .. } => {
                check_task(agent, task)?;
                let mut needs = Needs::of_agent(self.worker.agents.get(agent));
                let repositories = needs.workspace(&catalog, brief)?;
                let message = prompt.task(goal, context)?;
                (Work::Agent(muster::AgentCall { agent: agent.to_string(), message, repositories }), needs)
            }
            _ => {
                match brief.spec().zip(brief.job.as_deref()).filter(|_| !matches!(brief.step, Step::Merge | Step::Land))
                {
                    Some(job) => self.job_work(&catalog, brief, job, &prompt).await?,
                    None => self.loop_work(&catalog, brief, &prompt).await?,
                }
            }
        };
        check_domains(needs.domains, &brief.plan.constraints.blocked_domains)?;
        let (model, driver) = self.agent_model(&catalog, brief, &work).await?.unzip();
        let model = model.or(needs.model);
        model.iter().try_for_each(|model| check_caps(brief, model, driver))?;
        let connectors = needs.connectors.iter().map(|name| {
            let unknown =
                || Status::not_found(no_such("connector", name, catalog.connectors.keys().map(String::as_str)));
            view::connector(&brief.origin, &catalog, name).ok_or_else(unknown)
        });
        let connectors = connectors.collect::<Result<Vec<_>>>()?;
        let tokens = connectors.iter().filter_map(|(_, secret)| *secret);
        let reads = needs.secrets.iter().copied().chain(tokens);
        let reads: Vec<_> = reads.map(|name| Deed::secret_read(name, format!("for work {}", brief.id))).collect();
        let secrets = needs.secrets.into_iter().map(|name| match withheld(&catalog, name) {
            Some(reason) => Err(Status::failed_precondition(reason)),
            None => Ok((name.to_owned(), self.unseal(&catalog, name)?)),
        });
        let connectors = connectors.into_iter().map(|(connector, secret)| {
            let token = secret.map(|secret| self.unseal(&catalog, secret)).transpose()?;
            Ok(muster::Connector { token: token.unwrap_or_default(), ..connector })
        });
        let signs_in = model.as_ref().is_some_and(|model| model.login.parse() == Ok(Login::Subscription));
        let assignment = muster::Assignment {
            work_id: brief.id.to_string(),
            member_id: brief.holder.member.map(|member| member.to_string()).unwrap_or_default(),
            // A job's limit is for the whole loop, and must not lift the limit on one turn or check.
            time_limit: brief.time_limit.filter(|_| brief.step == Step::Call).and_then(|limit| limit.try_into().ok()),
            secrets: secrets.collect::<Result<_>>()?,
            connectors: connectors.collect::<Result<_>>()?,
            budget_micros: model.as_ref().and(brief.allowance.dollars).map(|left| left.micros().unsigned_abs()),
            model,
            subscription: brief.bank().filter(|_| signs_in).map(|bank| bank.id.to_string()).unwrap_or_default(),
            traceparent: brief.trace().map(Trace::traceparent).unwrap_or_default(),
            work: Some(work),
        };
        self.ops.audit(&self.caller, reads).await?;
        Ok(assignment)
    }

    pub(super) fn unseal(&self, catalog: &Catalog, name: &str) -> Result<Bytes> {
        let missing = || Status::not_found(format!("there is no secret `{name}`; store it with `muster secret set`"));
        let value =
            self.ops.key.unseal(&self.caller.tenant, name, &catalog.secrets.get(name).ok_or_else(missing)?.sealed);
        value.map(Bytes::from).ok_or_else(|| Status::data_loss(format!("secret `{name}` was stored with another key")))
    }
}
