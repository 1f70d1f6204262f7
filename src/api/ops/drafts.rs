//! Checking a mission or a Loop while it is being written, by the rules that would start it. Nothing is stored.

use tonic::Status;

use super::{
    Ops,
    admission::{Admission, JobFields, JobNames},
    runs::READER,
};
use crate::{
    api::error::Result,
    auth::{Caller, Need, permit},
    engine::Queue,
    plan::{self, Draft},
    proto::{gibson::mission::v1::mission_node::Config, rules::Violation},
    store::Turns,
    types::{Component, Role},
};

/// The names that a draft can use.
#[derive(Debug, Default)]
pub struct Choices {
    /// Those that the caller may send to.
    pub banks: Vec<String>,
    /// These two are for writers, who can use a draft.
    pub connectors: Vec<String>,
    pub models: Vec<String>,
    /// Those that are offered now, and that the caller may run.
    pub components: Vec<Component>,
}

impl Ops {
    /// The draft, and all that the tenant has against it. Its jobs are checked even if it does not compile.
    pub async fn examine_draft(&self, caller: &Caller, source: String) -> Result<(Draft, Vec<Violation>)> {
        permit(caller, READER)?;
        let draft = Turns::compute(move || plan::draft(&source)).await;
        let draft = draft.map_err(|error| Status::internal(error.to_string()))?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        let mut admission = Admission::new(caller, &catalog)?;
        if let Some(plan) = &draft.plan {
            admission.plan(plan);
        } else {
            for (id, node) in &draft.definition.nodes {
                let Some(Config::JobConfig(config)) = &node.config else { continue };
                let Some(spec) = &config.spec else { continue };
                let (bank, at) = (format!("nodes.{id}.job_config.bank_ref"), format!("nodes.{id}.job_config.spec"));
                // Here an input may also name a node, which only compiling tells.
                let names = JobNames { world_ids: &[], ..JobNames::written(&config.bank_ref, spec) };
                admission.job(&JobFields { bank: &bank, spec: &at }, names);
            }
        }
        admission.look_up_world_ids(self).await?;
        let unmet = admission.unmet.into_iter().map(|(_, violation)| violation).collect();
        Ok((draft, unmet))
    }

    pub async fn choices(&self, caller: &Caller) -> Result<Choices> {
        permit(caller, READER)?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        let banks = catalog.banks.values().filter(|bank| permit(caller, Need::SendToBank(bank)).is_ok());
        let queues = self.store.live_workers(&caller.tenant).await?.into_iter().flat_map(|worker| worker.queues);
        let offered = queues.filter_map(|queue| if let Queue::Component(name) = queue { Some(name) } else { None });
        let mut components: Vec<_> = offered.filter(|name| permit(caller, Need::Execute(name)).is_ok()).collect();
        components.sort_by_cached_key(Component::to_string);
        components.dedup();
        let writes = permit(caller, Need::Role(Role::Writer)).is_ok();
        Ok(Choices {
            banks: banks.map(|bank| bank.name.to_string()).collect(),
            connectors: catalog.connectors.keys().filter(|_| writes).cloned().collect(),
            models: catalog.models.keys().filter(|_| writes).cloned().collect(),
            components,
        })
    }
}
