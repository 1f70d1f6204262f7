//! Starting the run of a mission, new or as the retry of another.

use std::{collections::BTreeMap, sync::Arc};

use tonic::Status;

use super::{
    Ops, accept,
    runs::{READER, no_such_run, run_id},
};
use crate::{
    api::{
        error::{Result, invalid, no_such, parse, parse_optional},
        view,
    },
    auth::{Caller, Need, permit},
    engine::{self, Kept, Origin, Run, Site},
    plan::Plan,
    proto::muster::{self, start_run_request::Mission},
    store::Attachments,
    types::{Role, RunId, limits},
};

impl Ops {
    pub async fn start_run(&self, caller: &Caller, request: muster::StartRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        let id = parse_optional("run_id", &request.run_id)?.unwrap_or_else(RunId::generate);
        let mission = request.mission.ok_or_else(|| invalid("name", "give a name or a definition"))?;
        let (origin, plan) = self.admit_mission(caller, mission, request.variables).await?;
        let origin = Origin { site: request.site.map(site).transpose()?, ..origin };

        let subscription = request.wait.then(|| self.store.subscribe(id));
        let mut run = self.store.start_run(id, origin, plan).await?;
        if let Some(mut subscription) = subscription.filter(|_| !run.status.has_ended()) {
            // Holding on to it would make the commit loop copy the run.
            drop(run);
            run = tokio::select! {
                biased;
                ended = subscription.ended() => ended?.ok_or_else(|| no_such_run(&request.run_id))?,
                interruption = self.interruption(caller) => return Err(interruption),
            };
        }
        view::run(&self.store, &run).await
    }

    /// Admits and starts a mission. A `held` one stays pending until it is resumed.
    pub(in crate::api) async fn launch(
        &self,
        caller: &Caller,
        id: RunId,
        mission: Mission,
        variables: BTreeMap<String, String>,
        labels: BTreeMap<String, String>,
        held: bool,
    ) -> Result<Arc<Run>> {
        let (origin, plan) = self.admit_mission(caller, mission, variables).await?;
        Ok(self.store.start_run(id, Origin { labels, held, ..origin }, plan).await?)
    }

    async fn admit_mission(
        &self,
        caller: &Caller,
        mission: Mission,
        variables: BTreeMap<String, String>,
    ) -> Result<(Origin, Arc<Plan>)> {
        let catalog = self.store.catalog(&caller.tenant).await?;
        let (digest, plan) = match mission {
            Mission::Name(name) => {
                let known = catalog.missions.keys().map(String::as_str);
                let unknown =
                    || Status::not_found(no_such("mission", &name, known) + "; `muster apply FILE` stores one");
                let digest = catalog.missions.get(&name).ok_or_else(unknown)?.plan.clone();
                (digest.clone(), self.store.plan(&digest).await?)
            }
            Mission::Definition(definition) => {
                permit(caller, Need::Role(Role::Writer))?;
                self.save_definition(definition).await?
            }
        };
        Ok((self.admit(caller, &catalog, (digest, &plan), variables).await?, plan))
    }

    /// The new run acts for the caller, and has the same version of the mission.
    pub async fn retry_run(&self, caller: &Caller, request: muster::RetryRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        let id = parse_optional("new_run_id", &request.new_run_id)?.unwrap_or_else(RunId::generate);
        let old = self.mission_run_of(caller, run_id(&request.run_id)?).await?;
        if !matches!(old.status, engine::Status::Failed | engine::Status::Cancelled) {
            return Err(Status::failed_precondition(format!(
                "the run is {}; only a failed or cancelled one can be retried",
                old.status
            )));
        }
        let catalog = self.store.catalog(&caller.tenant).await?;
        let mut origin =
            self.admit(caller, &catalog, (old.origin.plan.clone(), &old.plan), old.origin.variables.clone()).await?;
        (origin.site, origin.labels) = (old.origin.site.clone(), old.origin.labels.clone());

        let completed = || (0..old.nodes.len()).filter(|&index| old.nodes[index].status == engine::Status::Completed);
        if completed().filter_map(|index| old.output(index)).map(|output| view::output_bytes(&output)).sum::<u64>()
            > limits::RUN_OUTPUTS_BYTES
        {
            let limit = limits::RUN_OUTPUTS_BYTES >> 20;
            return Err(Status::resource_exhausted(format!("the outputs to keep exceed the limit of {limit} MiB")));
        }
        let mut attachments = Attachments::default();
        for index in completed() {
            let mut kept = Kept { output: None, findings: old.nodes[index].findings.clone() };
            if let Some(output) = old.output(index) {
                kept.output = Some(attachments.text(view::output_json(&self.store, old.id, &output).await?));
            }
            origin.kept.insert(old.plan.nodes[index].id.clone(), kept);
        }
        view::run(&self.store, &*self.store.start_run_with(id, origin, old.plan, attachments).await?).await
    }
}

fn site(site: muster::Site) -> Result<Site> {
    let components = site.components.iter().map(|component| parse("site.components", component));
    Ok(Site { id: parse("site.id", &site.id)?, components: components.collect::<Result<_>>()? })
}
