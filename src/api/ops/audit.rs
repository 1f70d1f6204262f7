//! Adding to the audit record, and reading it.

use strum::VariantNames;
use tonic::Status;

use super::{Ops, accept, page, page_size};
use crate::{
    api::error::{Result, invalid, parse, parse_optional},
    auth::{Caller, Need},
    proto::muster,
    store::{Action, Deed},
    types::{Role, Timestamp},
};

impl Ops {
    /// To be awaited before a secret or a token is handed over, so that none leaves without a record.
    pub async fn audit(&self, caller: &Caller, deeds: impl IntoIterator<Item = Deed>) -> Result<()> {
        Ok(self.store.audit(&caller.tenant, &caller.principal, deeds).await?)
    }

    pub async fn list_audit(
        &self,
        caller: &Caller,
        request: muster::ListAuditRequest,
    ) -> Result<muster::ListAuditResponse> {
        accept(caller, Need::Role(Role::Admin), &request)?;
        let action = parse_optional("action", &request.action)
            .map_err(|_| invalid("action", format!("use one of {}", Action::VARIANTS.join(", "))))?;
        let before = (!request.page_token.is_empty()).then(|| {
            let (at, id) = request.page_token.split_once('/').unwrap_or_default();
            Ok::<_, Status>((Timestamp(parse("page_token", at)?), parse("page_token", id)?))
        });
        let size = page_size(request.page_size);
        let records = self.store.list_audit(&caller.tenant, action, before.transpose()?, size as u64 + 1).await?;
        let (records, next_page_token) = page(records, size, |record| format!("{}/{}", record.at, record.id));
        let records = records.into_iter().map(|record| muster::AuditRecord {
            at: Some(Timestamp(record.at).into()),
            by: record.by,
            action: record.action,
            object: record.object,
            detail: record.detail,
        });
        Ok(muster::ListAuditResponse { records: records.collect(), next_page_token })
    }
}
