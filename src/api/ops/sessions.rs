//! Session blobs. A member reaches those of its jobs, and any other component only its own.

use tonic::Status;

use super::{Ops, accept};
use crate::{
    api::error::{Result, invalid},
    auth::{Caller, Need},
    proto::gibson::harness::v1 as proto,
    store::{self, SessionKey},
    types::limits::{MIB, SESSION_BYTES, SESSION_KEY_BYTES, SESSION_KEYS},
};

impl Ops {
    async fn session_key(&self, caller: &Caller, key: String) -> Result<SessionKey> {
        if key.is_empty() || key.len() > SESSION_KEY_BYTES || key.contains(char::is_control) {
            let rule = format!("a key is 1 to {SESSION_KEY_BYTES} bytes, without control characters");
            return Err(invalid("session_id", rule));
        }
        let owner = match caller.member() {
            Some(_) => {
                let job = key.split_once('/').map_or(key.as_str(), |(job, _)| job);
                format!("job/{}", self.job_of_member(caller, job).await?.id)
            }
            None => caller.principal.to_string(),
        };
        Ok(SessionKey { tenant: caller.tenant.clone(), owner, key })
    }

    pub async fn put_session_context(
        &self,
        caller: &Caller,
        request: proto::PutSessionContextRequest,
    ) -> Result<proto::PutSessionContextResponse> {
        accept(caller, Need::Sessions, &request)?;
        let key = self.session_key(caller, request.session_id).await?;
        if request.data.len() > SESSION_BYTES {
            return Err(Status::resource_exhausted(format!("a blob may be at most {} MiB", SESSION_BYTES / MIB)));
        }
        let stale = || Status::aborted("if_match is not the key's current etag; it is empty only for a new key");
        let replaces = Some(request.if_match).filter(|etag| !etag.is_empty());
        let replaces = replaces.map(|etag| etag.parse()).transpose().map_err(|_| stale())?;
        if replaces.is_none() && self.store.count_sessions(&key).await? >= SESSION_KEYS {
            return Err(Status::resource_exhausted(format!("{} may have at most {SESSION_KEYS} blobs", key.owner)));
        }
        match self.store.put_session(key, request.data, replaces).await {
            Err(store::Error::Conflict) => Err(stale()),
            etag => Ok(proto::PutSessionContextResponse { etag: etag?.to_string(), error: None }),
        }
    }

    pub async fn get_session_context(
        &self,
        caller: &Caller,
        request: proto::GetSessionContextRequest,
    ) -> Result<proto::GetSessionContextResponse> {
        accept(caller, Need::Sessions, &request)?;
        let stored = self.store.session(&self.session_key(caller, request.session_id).await?).await?;
        let (data, etag) = stored.map(|(data, etag)| (data, etag.to_string())).unwrap_or_default();
        Ok(proto::GetSessionContextResponse { data, etag, error: None })
    }

    pub async fn delete_session_context(
        &self,
        caller: &Caller,
        request: proto::DeleteSessionContextRequest,
    ) -> Result<proto::DeleteSessionContextResponse> {
        accept(caller, Need::Sessions, &request)?;
        self.store.delete_session(&self.session_key(caller, request.session_id).await?).await?;
        Ok(proto::DeleteSessionContextResponse::default())
    }
}
