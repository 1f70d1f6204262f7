//! Banks and their members.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tonic::Status;

use super::{Ops, accept, page, page_size};
use crate::{
    api::{
        error::{Result, no_such, parse_optional},
        view,
    },
    auth::{Caller, Need, permit},
    proto::gibson::bank::v1 as proto,
    store::{Bank, Catalog, Member},
    types::{BankId, JobId, MemberId, Role},
};

/// A bank that the caller may read. Of any other, the answer does not tell whether it exists.
pub(super) fn bank_of(caller: &Caller, catalog: &Catalog, id_or_name: &str) -> Result<Arc<Bank>> {
    let readable = |bank: &&Arc<Bank>| permit(caller, Need::ReadBank(bank)).is_ok();
    catalog.bank(id_or_name).filter(readable).cloned().ok_or_else(|| {
        let unknown = no_such("bank", id_or_name, catalog.banks.values().filter(readable).map(|bank| &*bank.name));
        Status::not_found(format!("{unknown} on which {} has can_read or can_send", caller.actor().principal))
    })
}

impl Ops {
    pub async fn get_bank(&self, caller: &Caller, request: proto::GetBankRequest) -> Result<proto::GetBankResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let bank = bank_of(caller, &*self.store.catalog(&caller.tenant).await?, &request.id)?;
        Ok(proto::GetBankResponse { bank: Some(view::bank(&caller.tenant, &bank)) })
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
        let banks = banks.map(|bank| view::bank(&caller.tenant, bank));
        let (banks, next_page_token) = page(banks, page_size(request.page_size), |bank| bank.id.clone());
        Ok(proto::ListBanksResponse { banks, next_page_token })
    }

    pub async fn list_members(
        &self,
        caller: &Caller,
        request: proto::ListMembersRequest,
    ) -> Result<proto::ListMembersResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let after: Option<u32> = parse_optional("page_token", &request.page_token)?;
        let bank = bank_of(caller, &*self.store.catalog(&caller.tenant).await?, &request.bank_id)?;
        let members = self.store.members(bank.id).await?.into_iter().filter(|member| Some(member.ordinal) > after);
        let (members, next_page_token) =
            page(members, page_size(request.page_size), |member| member.ordinal.to_string());
        let mut jobs = self.jobs_in_flight(&members).await?;
        let members =
            members.iter().map(|member| view::member(&bank, member, jobs.remove(&member.id).unwrap_or_default()));
        Ok(proto::ListMembersResponse { members: members.collect(), next_page_token })
    }

    /// Banks hold no counters, so this is read off the leases of the members' workers.
    async fn jobs_in_flight(&self, members: &[Member]) -> Result<HashMap<MemberId, Vec<JobId>>> {
        let mut runs = BTreeSet::new();
        for worker in members.iter().map(|member| member.worker).collect::<BTreeSet<_>>() {
            runs.extend(self.store.leases_of(worker).await?.into_keys().map(|work| work.run));
        }
        let mut jobs = HashMap::<_, Vec<_>>::new();
        for run in self.store.load_runs(&Vec::from_iter(runs)).await?.into_values().flatten() {
            for node in &run.nodes {
                if let (Some(member), Some(job)) = (node.lease().and_then(|(_, holder)| holder.member), &node.job) {
                    jobs.entry(member).or_default().push(job.id);
                }
            }
        }
        Ok(jobs)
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
