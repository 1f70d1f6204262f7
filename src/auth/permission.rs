//! The one place that answers "may this caller do that?", within the caller's own tenant.

use tonic::Status;

use super::Caller;
use crate::types::{Component, Principal, Role, Tenant};

#[derive(Debug, Clone, Copy)]
pub enum Need<'a> {
    /// To be a user or service with at least this role.
    Role(Role),
    /// The same, for what services may not do.
    UserRole(Role),
    Worker,
    /// To act on a tenant, which may be another than one's own.
    Reach(&'a Tenant),
    Execute(&'a Component),
    Resolve {
        secret: &'a str,
    },
    ReadBank {
        bank: &'a str,
    },
    SendToBank {
        bank: &'a str,
    },
    OwnBank {
        bank: &'a str,
    },
    ReadJob {
        opener: &'a Principal,
    },
    CloseJob,
}

pub fn permit(caller: &Caller, need: Need<'_>) -> Result<(), Status> {
    let who = &caller.principal;
    let has = |role| matches!(who, Principal::User(_) | Principal::Service(_)) && caller.role >= role;
    let lacks = |what: String| Err(Status::permission_denied(format!("{who} lacks {what}")));
    // Every bank belongs to its tenant, whose admins hold every relation.
    let admin = has(Role::Admin);
    match need {
        Need::Role(role) if !has(role) => lacks(format!("the {role} role, which users and services can hold")),
        Need::UserRole(role) if !has(role) || !matches!(who, Principal::User(_)) => {
            lacks(format!("the {role} role as a user"))
        }
        Need::Worker if !matches!(who, Principal::Worker(_)) => {
            lacks("a worker's token, which `muster token worker NAME` makes".to_owned())
        }
        Need::Reach(tenant) if *tenant != caller.tenant && !caller.operator => {
            lacks(format!("the operator's right to name tenant {tenant}"))
        }
        Need::Execute(component) if !admin => lacks(format!("can_execute on {component}")),
        Need::Resolve { secret } if !admin => lacks(format!("can_resolve on secret/{secret}")),
        // What one may not read does not exist.
        Need::ReadBank { bank } | Need::OwnBank { bank } if !admin => {
            Err(Status::not_found(format!("there is no bank `{bank}` that {who} may read")))
        }
        Need::SendToBank { bank } if !admin => {
            Err(Status::not_found(format!("there is no bank `{bank}` on which {who} has can_send")))
        }
        Need::ReadJob { opener } if !admin && opener != who => Err(Status::not_found("there is no such job")),
        Need::CloseJob if !admin => lacks("can_close on this job: it is for the bank's owner and admins".to_owned()),
        _ => Ok(()),
    }
}
