//! Applying a config or a mission to the tenant.

use std::{sync::Arc, time::Duration};

use prost::Message;
use tonic::{Code, Status};

use super::{Ops, accept};
use crate::{
    api::error::{Result, invalid, parse, positive_duration, violations},
    auth::{Caller, Need},
    plan::{self, Plan},
    proto::{
        gibson::{mission::v1::MissionDefinition, secrets::v1::SecretCategory},
        muster,
    },
    store::{Bank, Connector, Edit, Mission},
    types::{BankId, DefinitionId, Money, Name, Role, limits},
};

const DEFAULT_STALE_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);

impl Ops {
    pub async fn apply_config(
        &self,
        caller: &Caller,
        request: muster::ApplyConfigRequest,
    ) -> Result<muster::ApplyConfigResponse> {
        accept(caller, Need::Role(Role::Admin), &request)?;
        let mut names = std::collections::HashSet::new();
        if let Some(bank) = request.banks.iter().find(|bank| !names.insert(&bank.name)) {
            return Err(invalid("banks", format!("`{}` is listed twice", bank.name)));
        }
        let applied = self.store.edit_catalog(&caller.tenant, &caller.principal, |edit| {
            request.banks.iter().try_for_each(|bank| put_bank(edit, bank))?;
            request.connectors.iter().try_for_each(|connector| put_connector(edit, connector))?;
            for (name, value) in &request.secrets {
                self.put_secret(caller, edit, name, value, SecretCategory::Unspecified)?;
            }
            Ok(muster::ApplyConfigResponse {})
        });
        applied.await
    }

    pub async fn apply_mission(
        &self,
        caller: &Caller,
        request: muster::ApplyMissionRequest,
    ) -> Result<muster::ApplyMissionResponse> {
        accept(caller, Need::Role(Role::Writer), &request)?;
        let (digest, plan) = self.save_definition(request.definition.unwrap_or_default()).await?;
        let applied = self.store.edit_catalog(&caller.tenant, &caller.principal, |edit| {
            let old = edit.catalog.missions.get(&plan.name);
            let mission = Mission {
                id: old.map_or_else(DefinitionId::generate, |old| old.id),
                plan: digest.clone(),
                created_at: old.map_or(edit.now, |old| old.created_at),
                updated_at: old.filter(|old| old.plan == digest).map_or(edit.now, |old| old.updated_at),
            };
            edit.put(&plan.name, &mission);
            Ok(muster::ApplyMissionResponse { mission_definition_id: mission.id.to_string() })
        });
        applied.await
    }

    /// Checks and stores a definition, and returns its digest and plan.
    pub(super) async fn save_definition(&self, definition: MissionDefinition) -> Result<(String, Arc<Plan>)> {
        if definition.encoded_len() > limits::DEFINITION_BYTES {
            let limit = limits::DEFINITION_BYTES / limits::MIB;
            return Err(Status::resource_exhausted(format!("a mission may be at most {limit} MiB")));
        }
        let compiled = tokio::task::spawn_blocking(move || plan::compile(&definition).map(|plan| (definition, plan)));
        let compiled = compiled.await.map_err(|error| Status::internal(error.to_string()))?;
        let (definition, plan) = compiled.map_err(|problems| violations(Code::InvalidArgument, &problems))?;
        let plan = Arc::new(plan);
        Ok((self.store.save_plan(&definition, plan.clone()).await?, plan))
    }
}

fn put_bank(edit: &mut Edit, config: &muster::BankConfig) -> Result<()> {
    let name: Name = parse("banks.name", &config.name)?;
    let field = |field: &str| format!("banks.{name}.{field}");
    if config.members.max(config.jobs_per_member) > limits::MEMBERS {
        return Err(invalid(
            &field("members"),
            format!("members and jobs_per_member may each be at most {}", limits::MEMBERS),
        ));
    }
    let max_budget = config.max_budget_usd.map(Money::from_usd).transpose();
    let old = edit.catalog.banks.values().find(|bank| bank.name == name);
    let mut bank = Bank {
        id: old.map_or_else(BankId::generate, |old| old.id),
        name: name.clone(),
        agent: parse(&field("agent"), &config.agent)?,
        members: config.members,
        jobs_per_member: config.jobs_per_member.max(1),
        max_budget: max_budget.map_err(|error| invalid(&field("max_budget_usd"), error))?,
        stale_limit: positive_duration(&field("stale_limit"), config.stale_limit)?.unwrap_or(DEFAULT_STALE_LIMIT),
        owner: old.and_then(|old| old.owner.clone()),
        external: false,
        spill: false,
        login_shape: 0,
        provider_config_name: String::new(),
        model: String::new(),
        created_at: old.map_or(edit.now, |old| old.created_at),
        updated_at: old.map_or(edit.now, |old| old.updated_at),
    };
    if old.is_none_or(|old| **old != bank) {
        bank.updated_at = edit.now;
        edit.put(bank.id, &bank);
    }
    Ok(())
}

fn put_connector(edit: &mut Edit, config: &muster::ConnectorConfig) -> Result<()> {
    let name: Name = parse("connectors.name", &config.name)?;
    let field = |field: &str| format!("connectors.{name}.{field}");
    let usable = match url::Url::parse(&config.url) {
        Ok(url) => matches!(url.scheme(), "https" | "http") && url.password().is_none(),
        Err(_) => config.url.starts_with('/'),
    };
    if !usable {
        return Err(invalid(&field("url"), "use an https or http URL without a password, or a folder's absolute path"));
    }
    let connector = Connector {
        kind: config.kind.parse().map_err(|_| invalid(&field("kind"), "use git, github, gitlab or gitea"))?,
        url: config.url.clone(),
        secret: Some(config.secret.clone()).filter(|secret| !secret.is_empty()),
    };
    edit.put(name, &connector);
    Ok(())
}
