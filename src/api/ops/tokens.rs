//! Issuing tokens.

use std::time::Duration;

use super::{Ops, accept};
use crate::{
    api::error::{Result, invalid, parse, parse_optional, positive_duration},
    auth::{Caller, Need, permit},
    proto::muster,
    types::{Principal, Role},
};

const DAY: u64 = 24 * 60 * 60;
const DEFAULT_LIFETIME: Duration = Duration::from_secs(90 * DAY);
const MAX_LIFETIME: Duration = Duration::from_secs(3_650 * DAY);

impl Ops {
    pub async fn issue_token(
        &self,
        caller: &Caller,
        request: muster::IssueTokenRequest,
    ) -> Result<muster::IssueTokenResponse> {
        accept(caller, Need::Role(Role::Admin), &request)?;
        let tenant = parse_optional("tenant", &request.tenant)?.unwrap_or_else(|| caller.tenant.clone());
        permit(caller, Need::Reach(&tenant))?;
        let principal = parse("subject", &request.subject)?;
        let role = match (&principal, request.role.as_str()) {
            (Principal::User(_) | Principal::Service(_), role) => {
                role.parse().map_err(|_| invalid("role", "use admin, writer or member"))?
            }
            (_, "") => Role::Member,
            _ => return Err(invalid("role", "only users and services have roles")),
        };
        let lifetime = positive_duration("lifetime", request.lifetime)?.unwrap_or(DEFAULT_LIFETIME);
        if lifetime > MAX_LIFETIME {
            return Err(invalid("lifetime", "a token may last at most 3650 days"));
        }
        let (catalog, now) = (self.store.catalog(&tenant).await?, self.store.now());
        let issued = self.key.tokens.issue((&tenant, &catalog), (&principal, role), now, lifetime);
        Ok(muster::IssueTokenResponse { token: issued.token, expires_at: Some((now + lifetime).into()) })
    }

    pub fn operator_token(&self) -> String {
        self.key.tokens.operator(self.store.now(), MAX_LIFETIME).token
    }
}
