//! Banks and their members.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tonic::Status;

use super::{Ops, accept, page, page_size};
use crate::{
    api::{
        error::{Result, invalid, no_such, parse, parse_optional, positive_duration},
        models, view,
    },
    auth::{Caller, Need, permit},
    engine::Run,
    plan::NodeIndex,
    proto::gibson::bank::v1::{self as proto, LoginShape, SpillPolicy},
    store::{Bank, Catalog, Member},
    types::{BankId, JobId, MemberId, Money, Name, Principal, Role, limits, text},
};

pub(super) const DEFAULT_STALE_LIMIT: Duration = Duration::from_hours(24);
pub(super) const NO_SPILL: &str = "an external bank cannot spill, since the server starts none of its members";
const DEFAULT_AGENT: &str = "claude";

/// For a bank's members, and for the jobs of each.
pub(super) fn within_member_limit(field: &str, count: impl TryInto<u32>) -> Result<u32> {
    let count = count.try_into().ok().filter(|count| *count <= limits::MEMBERS);
    count.ok_or_else(|| invalid(field, format!("may be at most {}", limits::MEMBERS)))
}

/// A subscription is one person's, and every other shape takes its credential from a provider config.
fn check_login(request: &proto::CreateBankRequest, owner: Option<&Principal>) -> Result<()> {
    match (request.login_shape() == LoginShape::Subscription, request.provider_config_name.is_empty()) {
        (true, _) if !matches!(owner, Some(Principal::User(_))) => {
            Err(invalid("login_shape", "a subscription bank must be owned by a person, not a service or the tenant"))
        }
        (true, false) => Err(invalid("provider_config_name", "a subscription bank has none")),
        (false, true) if !request.login_from_model => {
            Err(invalid("provider_config_name", "is required, unless the bank uses a subscription"))
        }
        _ => Ok(()),
    }
}

/// A model that is not defined yet may be meant for an external bank's members, which know it by themselves.
fn login_shape(request: &proto::CreateBankRequest, catalog: &Catalog) -> Result<LoginShape> {
    let (name, asked) = (&request.provider_config_name, request.login_shape());
    match catalog.models.get(name).map(|model| models::login_shape(model.login)) {
        Some(shape) if request.login_from_model || shape == asked => Ok(shape),
        Some(shape) => Err(invalid("login_shape", format!("that of model `{name}` is {}", shape.as_str_name()))),
        None if !request.login_from_model => Ok(asked),
        None if name.is_empty() => Ok(LoginShape::Unspecified),
        None => models::named(catalog, name).map(|_| asked),
    }
}

fn max_budget(usd: Option<f64>) -> Result<Option<Money>> {
    usd.map(Money::from_usd).transpose().map_err(|error| invalid("max_budget_usd", error))
}

/// Zero is the protos' way of leaving it unset.
fn stale_limit(limit: Option<prost_types::Duration>) -> Result<Option<Duration>> {
    positive_duration("stale_limit", limit.filter(|limit| *limit != Default::default()))
}

fn short_text(field: &str, text: &str) -> Result<String> {
    let fits = text.len() <= 256 && !text.contains(char::is_control);
    fits.then(|| text.to_owned()).ok_or_else(|| invalid(field, "must be one line of up to 256 bytes"))
}

/// A bank that the caller may read. Of any other, the answer does not tell whether it exists.
pub(super) fn bank_of(caller: &Caller, catalog: &Catalog, id_or_name: &str) -> Result<Arc<Bank>> {
    let readable = |bank: &&Arc<Bank>| permit(caller, Need::ReadBank(bank)).is_ok();
    catalog.bank(id_or_name).filter(readable).cloned().ok_or_else(|| {
        let unknown = no_such("bank", id_or_name, catalog.banks.values().filter(readable).map(|bank| &*bank.name));
        let remedy = "an admin defines one under [banks] in muster.toml, and shares it with `muster grant`";
        Status::not_found(format!("{unknown} on which {} has can_read or can_send; {remedy}", caller.actor().principal))
    })
}

impl Ops {
    pub async fn create_bank(
        &self,
        caller: &Caller,
        request: proto::CreateBankRequest,
    ) -> Result<proto::CreateBankResponse> {
        accept(caller, Need::Role(Role::Writer), &request)?;
        let name: Name = parse("name", &request.name)?;
        let owner = (!request.tenant_owned).then(|| caller.principal.clone());
        check_login(&request, owner.as_ref())?;
        let agent = Some(&*request.agent_name).filter(|agent| !agent.is_empty()).unwrap_or(DEFAULT_AGENT);
        let now = self.store.now();
        let bank = Bank {
            id: BankId::generate(),
            name,
            agent: parse("agent_name", agent)?,
            members: within_member_limit("desired_count", request.desired_count)?,
            jobs_per_member: within_member_limit("max_jobs_in_flight", request.max_jobs_in_flight)?.max(1),
            max_budget: max_budget(request.max_budget_usd)?,
            stale_limit: stale_limit(request.stale_limit)?.unwrap_or(DEFAULT_STALE_LIMIT),
            owner,
            external: false,
            spill: request.spill_policy() == SpillPolicy::Ephemeral,
            login_shape: login_shape(&request, &*self.store.catalog(&caller.tenant).await?)?.into(),
            provider_config_name: short_text("provider_config_name", &request.provider_config_name)?,
            model: short_text("model", &request.model)?,
            created_at: now,
            updated_at: now,
        };
        let created = self.store.edit_catalog(&caller.tenant, &caller.principal, |edit| {
            if edit.catalog.bank(&bank.name).is_some() {
                return Err(Status::already_exists(format!("there is already a bank `{}`", bank.name)));
            }
            edit.put(bank.id, &bank);
            Ok(())
        });
        created.await?;
        Ok(proto::CreateBankResponse { bank: self.show_banks(caller, &[&bank]).await?.pop() })
    }

    pub async fn update_bank(
        &self,
        caller: &Caller,
        request: proto::UpdateBankRequest,
    ) -> Result<proto::UpdateBankResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let owned = |catalog: &Catalog| {
            let bank = bank_of(caller, catalog, &request.id)?;
            permit(caller, Need::OwnBank(&bank)).map(|()| bank)
        };
        let bank = owned(&*self.store.catalog(&caller.tenant).await?)?;
        let members = request.desired_count.map(|count| within_member_limit("desired_count", count)).transpose()?;
        let jobs =
            request.max_jobs_in_flight.map(|jobs| within_member_limit("max_jobs_in_flight", jobs)).transpose()?;
        let stale_limit = stale_limit(request.stale_limit)?;
        let spill = request.spill_policy.map(|_| request.spill_policy() == SpillPolicy::Ephemeral);
        self.prepare_to_drain(&bank, members.unwrap_or(bank.members)).await?;

        let updated = self.store.edit_catalog(&caller.tenant, &caller.principal, |edit| {
            let old = owned(&edit.catalog)?;
            let mut bank = Bank {
                members: members.unwrap_or(old.members),
                jobs_per_member: jobs.unwrap_or(old.jobs_per_member).max(1),
                stale_limit: stale_limit.unwrap_or(old.stale_limit),
                spill: spill.unwrap_or(old.spill),
                max_budget: max_budget(request.max_budget_usd)?.or(old.max_budget),
                ..Bank::clone(&old)
            };
            if bank.external && spill == Some(true) {
                return Err(invalid("spill_policy", NO_SPILL));
            }
            if bank != *old {
                bank.updated_at = edit.now;
                edit.put(bank.id, &bank);
            }
            Ok(bank)
        });
        Ok(proto::UpdateBankResponse { bank: self.show_banks(caller, &[&updated.await?]).await?.pop() })
    }

    async fn show_banks(&self, caller: &Caller, banks: &[&Bank]) -> Result<Vec<proto::Bank>> {
        let catalog = self.store.recent_catalog(&caller.tenant, caller.catalog.revision).await?;
        let spent = self.store.spent_by_banks(&banks.iter().map(|bank| bank.id).collect::<Vec<_>>()).await?;
        let spent = |bank: &Bank| spent.get(&bank.id.0).copied().unwrap_or_default();
        Ok(banks.iter().map(|bank| view::bank(&caller.tenant, &catalog, bank, spent(bank), self.store.now())).collect())
    }

    /// A bank that shrinks loses its last places, so the least busy members are moved there.
    pub(super) async fn prepare_to_drain(&self, bank: &Bank, wanted: u32) -> Result<()> {
        if wanted >= bank.members || bank.external {
            return Ok(());
        }
        let mut members = self.store.members(bank.id).await?;
        members.retain(|member| member.ordinal < bank.members);
        let jobs = self.jobs_in_flight(&members).await?;
        members.sort_by_key(|member| Reverse((member.alive, jobs.get(&member.id).map_or(0, Vec::len))));
        Ok(self.store.reorder_members(bank.id, &members).await?)
    }

    /// The member that a job can be pinned to, or why it cannot. The outer error is the store's.
    pub(super) async fn free_member(&self, bank: &Bank, id: &str) -> Result<Result<MemberId>> {
        let mut members = self.store.members(bank.id).await?;
        members.retain(|member| member.alive && id.parse().ok() == Some(member.id));
        let Some(member) = members.first() else {
            return Ok(Err(Status::not_found(format!(
                "bank {} has no live member `{}`",
                bank.name,
                text::line(id, 80)
            ))));
        };
        let jobs = if bank.external {
            self.open_jobs_of(member.id).await?
        } else {
            self.jobs_in_flight(&members).await?.get(&member.id).map_or(0, Vec::len)
        };
        Ok(if member.is_draining(bank) {
            Err(Status::resource_exhausted(format!("member {id} is draining, and takes no new job")))
        } else if jobs >= bank.jobs_per_member as usize {
            Err(Status::resource_exhausted(format!("member {id} is full: it takes {} at once", bank.jobs_per_member)))
        } else {
            Ok(member.id)
        })
    }

    pub async fn get_bank(&self, caller: &Caller, request: proto::GetBankRequest) -> Result<proto::GetBankResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let bank = bank_of(caller, &*self.store.catalog(&caller.tenant).await?, &request.id)?;
        Ok(proto::GetBankResponse { bank: self.show_banks(caller, &[&bank]).await?.pop() })
    }

    /// Newest first.
    pub async fn list_banks(
        &self,
        caller: &Caller,
        request: proto::ListBanksRequest,
    ) -> Result<proto::ListBanksResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let before: Option<BankId> = parse_optional("page_token", &request.page_token)?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        let banks = catalog.banks.values().rev().filter(|bank| before.is_none_or(|before| bank.id < before));
        let banks = banks.filter(|bank| permit(caller, Need::ReadBank(bank)).is_ok());
        let (banks, next_page_token) =
            page(banks.map(|bank| &**bank), page_size(request.page_size), |bank| bank.id.to_string());
        Ok(proto::ListBanksResponse { banks: self.show_banks(caller, &banks).await?, next_page_token })
    }

    pub async fn list_members(
        &self,
        caller: &Caller,
        request: proto::ListMembersRequest,
    ) -> Result<proto::ListMembersResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let catalog = self.store.catalog(&caller.tenant).await?;
        let bank = bank_of(caller, &catalog, &request.bank_id)?;
        if bank.external {
            return self.list_external_members(&bank, &request).await;
        }
        let after: Option<u32> = parse_optional("page_token", &request.page_token)?;
        let members = self.store.members(bank.id).await?.into_iter().filter(|member| Some(member.ordinal) > after);
        let (members, next_page_token) =
            page(members, page_size(request.page_size), |member| member.ordinal.to_string());
        let mut jobs = self.jobs_in_flight(&members).await?;
        let spent =
            self.store.spent_by_members(bank.id, &members.iter().map(|member| member.id).collect::<Vec<_>>()).await?;
        let is_parked = catalog.parking_of(bank.id, self.store.now()).is_some();
        let members = members.iter().map(|member| {
            let spent = spent.get(&member.id.0).copied().unwrap_or_default();
            view::member(&bank, member, jobs.remove(&member.id).unwrap_or_default(), is_parked, spent)
        });
        Ok(proto::ListMembersResponse { members: members.collect(), next_page_token })
    }

    async fn jobs_in_flight(&self, members: &[Member]) -> Result<HashMap<MemberId, Vec<JobId>>> {
        let mut jobs = HashMap::<_, Vec<_>>::new();
        for (member, run, index) in self.turns_in_flight(members).await? {
            jobs.entry(member).or_default().extend(run.nodes[index].job.as_ref().map(|job| job.id));
        }
        Ok(jobs)
    }

    /// Banks hold no counters, so this is read off the leases of the members' workers. It may list others' turns too.
    pub(super) async fn turns_in_flight(&self, members: &[Member]) -> Result<Vec<(MemberId, Arc<Run>, NodeIndex)>> {
        let mut runs = BTreeSet::new();
        for worker in members.iter().map(|member| member.worker).collect::<BTreeSet<_>>() {
            runs.extend(self.store.leases_of(worker).await?.into_keys().map(|work| work.run));
        }
        let mut turns = Vec::new();
        for run in self.store.read_runs(Vec::from_iter(runs)).await?.into_values().flatten() {
            let holders = run.nodes.iter().map(|node| node.lease()?.1.member).enumerate();
            turns.extend(holders.filter_map(|(index, member)| Some((member?, run.clone(), index))));
        }
        Ok(turns)
    }

    /// Its open jobs are abandoned. The stored deletion is what makes sure of that, should this call be cut short.
    pub async fn delete_bank(
        &self,
        caller: &Caller,
        request: proto::DeleteBankRequest,
    ) -> Result<proto::DeleteBankResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let deleted = self.store.edit_catalog(&caller.tenant, &caller.principal, |edit| {
            let bank = bank_of(caller, &edit.catalog, &request.id)?;
            permit(caller, Need::OwnBank(&bank)).map(|()| edit.delete::<Bank>(bank.id))
        });
        deleted.await?;
        self.store.abandon_jobs_of_deleted_banks().await?;
        Ok(proto::DeleteBankResponse {})
    }
}
