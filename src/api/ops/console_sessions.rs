//! Signing in to the console. A link and a session each stand for a token, whose rights and revocation they share.
//! Neither is a token itself, so neither opens the API.

use std::time::Duration;

use tonic::Status;
use uuid::{Builder, Uuid};

use super::{Ops, accept, runs::READER};
use crate::{
    api::{error::Result, headers::Bearer},
    auth::{Authenticate, Caller, permit},
    proto::muster,
    types::Tenant,
};

const LINK_LIFETIME: Duration = Duration::from_mins(10);
pub const SESSION_LIFETIME: Duration = Duration::from_hours(24);

#[derive(Clone, Copy)]
enum Kind {
    Link,
    Session,
}

impl Kind {
    /// What is stored in place of the secret.
    fn id(self, secret: &str) -> Uuid {
        let mut id = [0; 16];
        blake3::Hasher::new().update(&[self as u8]).update(secret.as_bytes()).finalize_xof().fill(&mut id);
        Builder::from_custom_bytes(id).into_uuid()
    }
}

/// What its token is sealed under. No secret can have this name.
fn label(id: Uuid) -> String {
    format!("\0sign-in {id}")
}

impl Ops {
    pub async fn create_sign_in_link(
        &self,
        caller: &Caller,
        request: muster::CreateSignInLinkRequest,
        Bearer(token): Bearer,
    ) -> Result<muster::SignInLink> {
        accept(caller, READER, &request)?;
        let code = self.stand_in_for(&token, Kind::Link, LINK_LIFETIME).await?;
        let expires_at = Some((self.store.now() + LINK_LIFETIME).into());
        Ok(muster::SignInLink { path: format!("/sign-in#{code}"), expires_at, public_url: self.public_url.clone() })
    }

    /// Gives the secret of a new session, for a token or for the code of a link, which it uses up. It takes the place of
    /// the session `present`, unless that is someone else's: anyone can send a browser to a link of their own.
    pub async fn open_session(&self, token_or_code: &str, present: &str) -> Result<String> {
        let spent = || {
            Status::unauthenticated(
                "this is no token, or it is a link that has been used or has expired; `muster console` makes a new link",
            )
        };
        let link = (!token_or_code.contains('.')).then(|| Kind::Link.id(token_or_code));
        let token = match link {
            Some(link) => self.token_behind(link).await?.ok_or_else(spent)?,
            None => token_or_code.to_owned(),
        };
        let new = self.reader_with(&token).await?;
        if let Ok(old) = self.caller_of_session(present).await
            && (&old.tenant, &old.principal) != (&new.tenant, &new.principal)
        {
            return Err(Status::failed_precondition(format!(
                "you are signed in as {} of tenant {}; to be {} of tenant {}, sign out first",
                old.principal, old.tenant, new.principal, new.tenant
            )));
        }
        if let Some(link) = link
            && !self.store.remove_sign_in(link).await?
        {
            return Err(spent());
        }
        self.close_session(present).await?;
        self.stand_in_for(&token, Kind::Session, SESSION_LIFETIME).await
    }

    pub async fn caller_of_session(&self, secret: &str) -> Result<Caller> {
        let token = self.token_behind(Kind::Session.id(secret)).await?;
        self.reader_with(&token.ok_or_else(|| Status::unauthenticated("you are signed out"))?).await
    }

    pub async fn close_session(&self, secret: &str) -> Result<()> {
        Ok(self.store.remove_sign_in(Kind::Session.id(secret)).await.map(drop)?)
    }

    async fn reader_with(&self, token: &str) -> Result<Caller> {
        let caller = Authenticate { key: self.key.clone(), store: self.store.clone() }.holder_of(token).await?;
        permit(&caller, READER).map(|()| caller)
    }

    async fn stand_in_for(&self, token: &str, kind: Kind, lifetime: Duration) -> Result<String> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| Status::internal(error.to_string()))?;
        let secret = hex::encode(secret);
        let id = kind.id(&secret);
        let sealed = self.key.seal(&Tenant::default(), &label(id), token.as_bytes());
        self.store.add_sign_in(id, sealed, self.store.now() + lifetime).await?;
        Ok(secret)
    }

    async fn token_behind(&self, id: Uuid) -> Result<Option<String>> {
        let sealed = self.store.sign_in(id).await?;
        Ok(sealed.and_then(|sealed| String::from_utf8(self.key.unseal(&Tenant::default(), &label(id), &sealed)?).ok()))
    }
}
