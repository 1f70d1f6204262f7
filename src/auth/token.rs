//! Tokens: JWTs that name a subject, its tenant and its role.

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use serde::{Deserialize, Serialize};
use tonic::Status;
use uuid::Uuid;

use crate::types::{Principal, Role, Tenant};

/// Whom a valid token speaks for. These are its claims.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Caller {
    #[serde(rename = "sub")]
    pub principal: Principal,
    pub tenant: Tenant,
    pub role: Role,
    /// Whoever can read the server's data folder. Only they may reach into other tenants.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub operator: bool,
    /// In seconds since the Unix epoch.
    #[serde(rename = "exp")]
    pub expires: i64,
    #[serde(rename = "jti")]
    pub token_id: Uuid,
}

pub struct Tokens {
    encoding: EncodingKey,
    decoding: DecodingKey,
    validation: Validation,
}

impl Tokens {
    pub(super) fn new(secret: &[u8]) -> jsonwebtoken::errors::Result<Self> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = 0;
        // A token is good until `exp`, not through it.
        validation.reject_tokens_expiring_in_less_than = 1;
        Ok(Self {
            encoding: EncodingKey::from_secret(secret)?,
            decoding: DecodingKey::from_secret(secret)?,
            validation,
        })
    }

    pub fn issue(&self, caller: &Caller) -> String {
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), caller, &self.encoding).expect("claims are plain JSON")
    }

    pub fn verify(&self, token: &str) -> Result<Caller, Status> {
        match jsonwebtoken::decode(token, &self.decoding, &self.validation) {
            Ok(token) => Ok(token.claims),
            Err(error) if *error.kind() == ErrorKind::ExpiredSignature => Err(Caller::expired()),
            Err(_) => {
                Err(Status::unauthenticated("the token is not one that this server issued; `muster token` makes one"))
            }
        }
    }
}

impl Caller {
    pub fn expired() -> Status {
        Status::unauthenticated("the token has expired; `muster token` makes a new one")
    }
}
