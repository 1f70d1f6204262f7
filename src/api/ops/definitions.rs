//! Storing and reading missions' definitions.

use std::sync::Arc;

use prost::Message;
use tonic::{Code, Status};

use super::{Ops, accept, window};
use crate::{
    api::error::{Result, invalid, no_such, violations},
    auth::{Caller, Need},
    plan::{self, Plan},
    proto::{
        gibson::{
            daemon::v1 as proto,
            mission::v1::{MissionConstraints, MissionDefinition},
        },
        muster,
        rules::Violation,
    },
    store::{Catalog, Mission, Turns},
    types::{DefinitionId, Role, limits},
};

type Compiled = std::result::Result<Plan, Vec<Violation>>;

/// What storing a definition expects of its name.
#[derive(Clone, Copy, PartialEq)]
enum Expect {
    Free,
    Taken,
    Either,
}

pub(super) fn mission_named<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Arc<Mission>> {
    catalog.missions.get(name).ok_or_else(|| {
        let known = catalog.missions.keys().map(String::as_str);
        Status::not_found(no_such("mission", name, known) + "; `muster apply FILE` stores one")
    })
}

/// With its name.
pub(super) fn mission_of<'a>(catalog: &'a Catalog, id_or_name: &'a str) -> Result<(&'a str, &'a Arc<Mission>)> {
    if id_or_name.is_empty() {
        return Err(invalid("mission_definition_id", "is required"));
    }
    let id = id_or_name.parse::<DefinitionId>().ok();
    match id.and_then(|id| catalog.missions.iter().find(|(_, mission)| mission.id == id)) {
        Some((name, mission)) => Ok((name, mission)),
        None => Ok((id_or_name, mission_named(catalog, id_or_name)?)),
    }
}

/// Replaces each of the definition's constraints that `given` sets.
pub(super) fn override_constraints(definition: &mut MissionDefinition, given: &MissionConstraints) {
    let constraints = definition.constraints.get_or_insert_default();
    // A protobuf merge replaces numbers and text, but would add to a list and mix two durations.
    constraints.merge(given.encode_to_vec().as_slice()).expect("it was just encoded");
    constraints.max_duration = given.max_duration.or(constraints.max_duration);
    for (list, given) in [
        (&mut constraints.blocked_tools, &given.blocked_tools),
        (&mut constraints.blocked_domains, &given.blocked_domains),
        (&mut constraints.allowed_techniques, &given.allowed_techniques),
        (&mut constraints.blocked_techniques, &given.blocked_techniques),
    ] {
        if !given.is_empty() {
            list.clone_from(given);
        }
    }
}

fn within_limit(what: &str, bytes: usize) -> Result<()> {
    if bytes > limits::DEFINITION_BYTES {
        let limit = limits::DEFINITION_BYTES / limits::MIB;
        return Err(Status::resource_exhausted(format!("{what} may be at most {limit} MiB")));
    }
    Ok(())
}

impl Ops {
    /// Off the threads that serve requests, since a large definition takes a while. It is handed back.
    pub(super) async fn compile(&self, definition: MissionDefinition) -> Result<(MissionDefinition, Compiled)> {
        let compiled = Turns::compute(move || {
            let compiled = plan::compile(&definition);
            (definition, compiled)
        });
        compiled.await.map_err(|error| Status::internal(error.to_string()))
    }

    async fn checked(&self, definition: MissionDefinition) -> Result<(MissionDefinition, Arc<Plan>)> {
        within_limit("a mission", definition.encoded_len())?;
        let (definition, compiled) = self.compile(definition).await?;
        Ok((definition, Arc::new(compiled.map_err(|problems| violations(Code::InvalidArgument, &problems))?)))
    }

    /// Checks and stores a definition, under no name, and returns its digest and plan.
    pub(in crate::api) async fn save_definition(&self, definition: MissionDefinition) -> Result<(String, Arc<Plan>)> {
        let (definition, plan) = self.checked(definition).await?;
        Ok((self.store.save_plan(&definition, plan.clone()).await?, plan))
    }

    /// With no `source`, a definition that has not changed keeps the one that it has.
    async fn put_mission(
        &self,
        caller: &Caller,
        definition: Option<MissionDefinition>,
        source: Option<String>,
        expect: Expect,
    ) -> Result<Mission> {
        within_limit("cue_source", source.as_ref().map_or(0, String::len))?;
        let (definition, plan) = self.checked(definition.ok_or_else(|| invalid("definition", "is required"))?).await?;
        if !plan.unsupported.is_empty() {
            let message = "this version of Muster cannot honour this field";
            let unsupported = |field: &String| Violation { field: field.clone(), message: message.to_owned() };
            return Err(violations(Code::InvalidArgument, &Vec::from_iter(plan.unsupported.iter().map(unsupported))));
        }
        let stored = |catalog: &Catalog| match mission_named(catalog, &plan.name) {
            Ok(_) if expect == Expect::Free => Err(Status::already_exists(format!(
                "there already is a mission `{}`; UpdateMissionDefinition replaces it",
                plan.name
            ))),
            Err(unknown) if expect == Expect::Taken => Err(unknown),
            found => Ok(found.ok().cloned()),
        };
        // Asked before as well as during the edit, so that a refusal stores nothing.
        stored(&*self.store.catalog(&caller.tenant).await?)?;
        let digest = self.store.save_plan(&definition, plan.clone()).await?;
        let source = match source {
            Some(text) if !text.is_empty() => Some(Some(self.store.save_source(text).await?)),
            empty_or_absent => empty_or_absent.map(|_| None),
        };
        let put = self.store.edit_catalog(&caller.tenant, &caller.principal, |edit| {
            let old = stored(&edit.catalog)?;
            let same = old.as_ref().filter(|old| old.plan == digest);
            let source = source.clone().unwrap_or_else(|| same.and_then(|old| old.source.clone()));
            let mission = Mission {
                id: old.as_ref().map_or_else(DefinitionId::generate, |old| old.id),
                plan: digest.clone(),
                created_at: old.as_ref().map_or(edit.now, |old| old.created_at),
                updated_at: same.filter(|old| old.source == source).map_or(edit.now, |old| old.updated_at),
                source,
            };
            edit.put(&plan.name, &mission);
            super::loops::arm(caller, edit, &plan)?;
            Result::Ok(mission)
        });
        let mission = put.await?;
        if super::loops::listens(&plan) {
            self.store.outwait_catalogs().await;
        }
        Ok(mission)
    }

    pub async fn apply_mission(
        &self,
        caller: &Caller,
        request: muster::ApplyMissionRequest,
    ) -> Result<muster::ApplyMissionResponse> {
        accept(caller, Need::Role(Role::Writer), &request)?;
        let mission = self.put_mission(caller, request.definition, None, Expect::Either).await?;
        Ok(muster::ApplyMissionResponse { mission_definition_id: mission.id.to_string() })
    }

    pub async fn create_mission_definition(
        &self,
        caller: &Caller,
        request: proto::CreateMissionDefinitionRequest,
    ) -> Result<proto::CreateMissionDefinitionResponse> {
        accept(caller, Need::Role(Role::Writer), &request)?;
        let mission = self.put_mission(caller, request.definition, Some(request.cue_source), Expect::Free).await?;
        let info = Some(self.definition_info(&mission).await?);
        Ok(proto::CreateMissionDefinitionResponse { mission_definition_id: mission.id.to_string(), info })
    }

    pub async fn update_mission_definition(
        &self,
        caller: &Caller,
        request: proto::UpdateMissionDefinitionRequest,
    ) -> Result<proto::UpdateMissionDefinitionResponse> {
        accept(caller, Need::Role(Role::Writer), &request)?;
        let mission = self.put_mission(caller, request.definition, Some(request.cue_source), Expect::Taken).await?;
        Ok(proto::UpdateMissionDefinitionResponse { mission_definition_id: mission.id.to_string() })
    }

    pub async fn get_mission_definition(
        &self,
        caller: &Caller,
        request: proto::GetMissionDefinitionRequest,
    ) -> Result<proto::GetMissionDefinitionResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        let mission = mission_named(&catalog, &request.name)?;
        let id = mission.id.to_string();
        Ok(proto::GetMissionDefinitionResponse {
            definition: Some(MissionDefinition { id: id.clone(), ..self.store.definition(&mission.plan).await? }),
            mission_definition_id: id,
            cue_source: match &mission.source {
                Some(digest) => self.store.source(digest).await?,
                None => String::new(),
            },
        })
    }

    /// By name.
    pub async fn list_mission_definitions(
        &self,
        caller: &Caller,
        request: proto::ListMissionDefinitionsRequest,
    ) -> Result<proto::ListMissionDefinitionsResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let (offset, limit) = window(request.offset, request.limit)?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        let mut missions = Vec::new();
        for mission in catalog.missions.values().skip(offset).take(limit) {
            missions.push(self.definition_info(mission).await?);
        }
        Ok(proto::ListMissionDefinitionsResponse { missions, total: catalog.missions.len() as i32 })
    }

    async fn definition_info(&self, mission: &Mission) -> Result<proto::MissionDefinitionInfo> {
        let definition = self.store.definition(&mission.plan).await?;
        let is_loop = !definition.loop_json.is_empty();
        let node_count =
            if is_loop { self.store.plan(&mission.plan).await?.nodes.len() } else { definition.nodes.len() };
        Ok(proto::MissionDefinitionInfo {
            name: definition.name,
            version: definition.version,
            description: definition.description,
            source: definition.source,
            installed_at: mission.created_at.seconds(),
            updated_at: mission.updated_at.seconds(),
            node_count: node_count as i32,
            mission_definition_id: mission.id.to_string(),
        })
    }
}
