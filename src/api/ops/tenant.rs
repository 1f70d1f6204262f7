//! Applying a config to the tenant.

use super::{
    Ops, accept,
    banks::{DEFAULT_STALE_LIMIT, NO_SPILL, within_member_limit},
};
use crate::{
    api::error::{Result, invalid, parse, positive_duration},
    auth::{Caller, Need},
    proto::{gibson::secrets::v1::SecretCategory, muster},
    store::{Bank, Connector, Edit},
    types::{BankId, Money, Name, Role},
};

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
        for config in &request.banks {
            if let Some(bank) = caller.catalog.bank(&config.name) {
                self.prepare_to_drain(bank, config.members).await?;
            }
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
}

fn put_bank(edit: &mut Edit, config: &muster::BankConfig) -> Result<()> {
    let name: Name = parse("banks.name", &config.name)?;
    let field = |field: &str| format!("banks.{name}.{field}");
    if config.external && config.spill {
        return Err(invalid(&field("spill"), NO_SPILL));
    }
    let max_budget = config.max_budget_usd.map(Money::from_usd).transpose();
    let old = edit.catalog.banks.values().find(|bank| bank.name == name);
    let mut bank = Bank {
        id: old.map_or_else(BankId::generate, |old| old.id),
        name: name.clone(),
        agent: parse(&field("agent"), &config.agent)?,
        members: within_member_limit(&field("members"), config.members)?,
        jobs_per_member: within_member_limit(&field("jobs_per_member"), config.jobs_per_member)?.max(1),
        max_budget: max_budget.map_err(|error| invalid(&field("max_budget_usd"), error))?,
        stale_limit: positive_duration(&field("stale_limit"), config.stale_limit)?.unwrap_or(DEFAULT_STALE_LIMIT),
        owner: None,
        external: config.external,
        spill: config.spill,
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
        Ok(url) => matches!(url.scheme(), "https" | "http") && url.password().is_none() && url.username().is_empty(),
        Err(_) => config.url.starts_with('/'),
    };
    if !usable {
        return Err(invalid(
            &field("url"),
            "use an https or http URL without a password or a user name, or a folder's absolute path",
        ));
    }
    let connector = Connector {
        kind: config.kind.parse().map_err(|_| invalid(&field("kind"), "use git, github, gitlab or gitea"))?,
        url: config.url.clone(),
        secret: Some(config.secret.clone()).filter(|secret| !secret.is_empty()),
    };
    edit.put(name, &connector);
    Ok(())
}
