//! Starting the run of a mission, new or as the retry of another.

use std::{collections::BTreeMap, sync::Arc};

use tonic::Status;

use super::{
    Ops, accept,
    definitions::{mission_named, override_constraints},
    runs::{READER, no_such_run, run_id},
};
use crate::{
    api::{
        error::{Result, invalid, parse, parse_optional},
        view::{self, mission::TARGET},
    },
    auth::{Caller, Need, permit},
    engine::{self, Adoptable, Firing, FirstTry, Kept, Origin, OwningTicket, Run, Site},
    plan::Plan,
    proto::{
        gibson::mission::v1::{MissionConstraints, MissionDefinition},
        muster::{self, start_run_request::Mission},
    },
    store::Attachments,
    types::{Role, RunId, limits},
};

/// A run to start.
pub(super) struct Launch {
    pub id: RunId,
    pub mission: Mission,
    pub variables: BTreeMap<String, String>,
    /// In place of the definition's.
    pub name: Option<String>,
    /// Over the definition's.
    pub constraints: Option<MissionConstraints>,
    pub labels: BTreeMap<String, String>,
    pub site: Option<muster::Site>,
    /// It stays pending until it is resumed.
    pub held: bool,
    /// The id of the one that owns a Loop's run.
    pub ticket: Option<String>,
}

impl Launch {
    pub fn new(id: RunId, mission: Mission) -> Self {
        let (variables, labels) = Default::default();
        Self { id, mission, variables, name: None, constraints: None, labels, site: None, held: false, ticket: None }
    }
}

impl Ops {
    pub async fn start_run(&self, caller: &Caller, request: muster::StartRunRequest) -> Result<muster::Run> {
        accept(caller, READER, &request)?;
        let id = parse_optional("run_id", &request.run_id)?.unwrap_or_else(RunId::generate);
        let mission = request.mission.ok_or_else(|| invalid("name", "give a name or a definition"))?;
        let launch = Launch {
            variables: request.variables,
            constraints: request.constraints,
            site: request.site,
            ticket: Some(request.ticket_id).filter(|id| !id.is_empty()),
            ..Launch::new(id, mission)
        };

        let subscription = request.wait.then(|| self.store.subscribe(id));
        let mut run = self.launch(caller, launch).await?;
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

    /// Admits and starts a mission.
    pub(super) async fn launch(&self, caller: &Caller, launch: Launch) -> Result<Arc<Run>> {
        let Launch { id, mission, variables, name, constraints, mut labels, site, held, ticket } = launch;
        let catalog = self.store.catalog(&caller.tenant).await?;
        if constraints.as_ref().is_some_and(|given| *given != MissionConstraints::default()) {
            // An override can lift what the mission's author forbade.
            permit(caller, Need::Role(Role::Writer))?;
        }
        let changed = |mut definition: MissionDefinition| {
            name.iter().for_each(|name| definition.name.clone_from(name));
            constraints.iter().for_each(|given| override_constraints(&mut definition, given));
            definition
        };
        let mut stored_as = None;
        let (digest, plan) = match mission {
            Mission::Name(stored) => {
                let stored = stored_as.insert(stored);
                let digest = &mission_named(&catalog, stored)?.plan;
                if name.is_none() && constraints.is_none() {
                    (digest.clone(), self.store.plan(digest).await?)
                } else {
                    self.save_definition(changed(self.store.definition(digest).await?)).await?
                }
            }
            Mission::Definition(definition) => {
                permit(caller, Need::Role(Role::Writer))?;
                self.save_definition(changed(definition)).await?
            }
        };
        let site = site.map(checked).transpose()?;
        let origin = self.admit(caller, &catalog, (digest, &plan), variables).await?;
        if !plan.target_ref.is_empty() && !labels.contains_key(TARGET) {
            // Boxed, so that it does not enlarge every other start.
            labels.insert(TARGET.to_owned(), Box::pin(self.target_for(caller, &catalog, &plan.target_ref)).await?);
        }
        let ticket = match (&plan.looped, ticket) {
            (None, None) => None,
            (None, Some(_)) => {
                return Err(invalid("ticket_id", "only a Loop's run belongs to a ticket, and this is a mission"));
            }
            (Some(_), None) => Some(OwningTicket::made_for(id)),
            (Some(_), Some(ticket)) => {
                permit(caller, Need::Role(Role::Writer))?;
                let ticket = Box::pin(self.ticket_of(&caller.tenant, &ticket)).await?;
                Some(OwningTicket { id: ticket.id, branch: ticket.branch, follows: false })
            }
        };
        if plan.looped.is_some() {
            Box::pin(self.place_by_hand(stored_as.as_ref().unwrap_or(&plan.name), id, &origin, &plan)).await?;
        }
        Ok(self.store.start_run(id, Origin { ticket, labels, site, held, ..origin }, plan).await?)
    }

    /// Those that a stored mission needs.
    pub async fn variables_of(&self, caller: &Caller, name: &str) -> Result<Vec<String>> {
        permit(caller, READER)?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        Ok(self.store.plan(&mission_named(&catalog, name)?.plan).await?.variables.iter().cloned().collect())
    }

    /// Whether the caller has all that a retry of this run takes.
    pub async fn may_retry(&self, caller: &Caller, run: &Run) -> bool {
        self.goal_is_over(run).await.is_ok()
            && self.origin_after(caller, run, None, &mut Attachments::default()).await.is_ok()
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
        self.goal_is_over(&old).await?;
        let mut attachments = Attachments::default();
        let firing = old.origin.firing.clone().map(|firing| Firing { earlier_runs: 0, depth: 0, ..firing });
        let (mut origin, plan) = self.origin_after(caller, &old, firing, &mut attachments).await?;

        origin.first_try = old.origin.first_try.or(Some(FirstTry { run: old.id, at: old.created_at }));
        let keep = old.worth_keeping();
        let completed = || keep.iter().copied();
        origin.adoptable = old.adoptable();
        let mut blobs: Vec<_> = origin.adoptable.values().flat_map(Adoptable::blobs).collect();
        blobs.sort_by_key(|blob| blob.id);
        blobs.dedup();
        let outputs = completed().filter_map(|index| old.output(index)).map(|output| view::output_bytes(&output));
        if outputs.chain(blobs.iter().map(|blob| blob.size)).sum::<u64>() > limits::RUN_OUTPUTS_BYTES {
            let limit = limits::RUN_OUTPUTS_BYTES >> 20;
            return Err(Status::resource_exhausted(format!(
                "the outputs and commits to keep exceed the limit of {limit} MiB"
            )));
        }
        for blob in blobs {
            self.store.copy_blob(old.id, blob, &mut attachments).await?;
        }
        for index in completed() {
            let mut kept = Kept { output: None, findings: old.nodes[index].findings.clone() };
            if let Some(output) = old.output(index) {
                kept.output = Some(attachments.text(view::output_json(&self.store, old.id, &output).await?));
            }
            origin.kept.insert(old.plan.nodes[index].id.clone(), kept);
        }
        if plan.looped.is_some() {
            self.place_by_hand(&plan.name, id, &origin, &plan).await?;
        }
        view::run(&self.store, &*self.store.start_run_with(id, origin, plan, attachments).await?).await
    }

    /// Admits another run like `old`. The texts of `firing` are those of `old`, and are copied to `attachments`.
    pub(in crate::api) async fn origin_after(
        &self,
        caller: &Caller,
        old: &Run,
        mut firing: Option<Firing>,
        attachments: &mut Attachments,
    ) -> Result<(Origin, Arc<Plan>)> {
        let catalog = self.store.catalog(&caller.tenant).await?;
        // The old run's own has grown by the items of each `for_each`.
        let plan = self.store.plan(&old.origin.plan).await?;
        let mut origin =
            self.admit(caller, &catalog, (old.origin.plan.clone(), &plan), old.origin.variables.clone()).await?;
        origin.ticket = old.origin.ticket.clone();
        (origin.site, origin.labels) = (old.origin.site.clone(), old.origin.labels.clone());
        if origin.site.is_some() {
            origin.connectors = old.origin.connectors.clone();
        }
        if let Some(firing) = &mut firing {
            for text in firing.payload.iter_mut().chain(&mut firing.previous) {
                *text = attachments.text(self.store.read_text(old.id, text).await?.to_string());
            }
        }
        Ok((Origin { firing, ..origin }, plan))
    }
}

fn checked(site: muster::Site) -> Result<Site> {
    let components = site.components.iter().map(|component| parse("site.components", component));
    Ok(Site { id: parse("site.id", &site.id)?, components: components.collect::<Result<_>>()? })
}
