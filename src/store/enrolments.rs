//! The keys of enrolled components, and the tokens that they have used up.

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use uuid::Uuid;

use super::{Error, Result, Store, dialect, entity::entity};
use crate::types::Timestamp;

entity!(
    /// One registration. The first has its bootstrap token's id, which is what makes that token good only once.
    enrolment, "enrolments" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        /// This and the next four are the bootstrap token's.
        pub token: Uuid,
        pub revision: i64,
        pub expires_at: i64,
        pub tenant: String,
        pub subject: String,
        pub host_id: String,
        /// Public Ed25519 keys, as in a JWK.
        pub host_key: String,
        pub agent_key: String,
    }
);

entity!(
    spent, "spent_tokens" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub expires_at: i64,
    }
);

pub type Enrolment = enrolment::Model;

/// Of this many spent tokens, about one clears away what has expired.
const SWEEP_EVERY: u128 = 256;

impl Store {
    /// Whether its id was free.
    pub async fn enrol(&self, enrolment: Enrolment) -> Result<bool> {
        was_free(dialect::insert(self.writer(), vec![enrolment], None).await)
    }

    pub async fn enrolment(&self, id: Uuid) -> Result<Option<Enrolment>> {
        Ok(enrolment::Entity::find_by_id(id).one(self.reader()).await?)
    }

    /// Those made with a bootstrap token, newest first.
    pub async fn enrolments_of_host(&self, host_key: &str) -> Result<Vec<Enrolment>> {
        let first = enrolment::Column::Id.into_expr();
        let first = sea_orm::ExprTrait::equals(first, enrolment::Column::Token);
        let query = enrolment::Entity::find().filter(enrolment::Column::HostKey.eq(host_key)).filter(first);
        Ok(query.order_by_desc(enrolment::Column::Id).all(self.reader()).await?)
    }

    /// Whether this is the token's first use, on any replica. `id` is a hash.
    pub async fn spend_token(&self, id: Uuid, expires_at: Timestamp) -> Result<bool> {
        if id.as_u128().is_multiple_of(SWEEP_EVERY) {
            let now = self.now().0;
            spent::Entity::delete_many().filter(spent::Column::ExpiresAt.lt(now)).exec(self.writer()).await?;
            enrolment::Entity::delete_many().filter(enrolment::Column::ExpiresAt.lt(now)).exec(self.writer()).await?;
        }
        was_free(dialect::insert(self.writer(), vec![spent::Model { id, expires_at: expires_at.0 }], None).await)
    }
}

fn was_free(inserted: Result<()>) -> Result<bool> {
    match inserted {
        Err(Error::Conflict) => Ok(false),
        other => other.map(|()| true),
    }
}
