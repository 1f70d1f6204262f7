//! Blobs that components and members keep under keys of their own choice, such as transcripts.

use sea_orm::{ColumnTrait, Condition, EntityTrait, PaginatorTrait, QueryFilter, sea_query::Expr};
use uuid::Uuid;

use super::{Error, Result, Store, dialect, entity::entity};
use crate::types::Tenant;

entity!(
    session, "sessions" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub tenant: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub owner: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub key: String,
        pub etag: Uuid,
        pub data: Vec<u8>,
    }
);

#[derive(Debug, Clone)]
pub struct SessionKey {
    pub tenant: Tenant,
    /// A job or a component. Each has keys of its own.
    pub owner: String,
    pub key: String,
}

impl SessionKey {
    fn same_owner(&self) -> Condition {
        Condition::all().add(session::Column::Tenant.eq(&*self.tenant)).add(session::Column::Owner.eq(&self.owner))
    }

    fn row(&self) -> Condition {
        self.same_owner().add(session::Column::Key.eq(&self.key))
    }
}

impl Store {
    /// The blob and its etag.
    pub async fn session(&self, key: &SessionKey) -> Result<Option<(Vec<u8>, Uuid)>> {
        Ok(session::Entity::find().filter(key.row()).one(self.reader()).await?.map(|row| (row.data, row.etag)))
    }

    /// How many blobs the key's owner has.
    pub async fn count_sessions(&self, key: &SessionKey) -> Result<u64> {
        Ok(session::Entity::find().filter(key.same_owner()).count(self.reader()).await?)
    }

    /// Returns the new etag. It is a [`Conflict`](Error::Conflict) unless `replaces` is the key's etag so far.
    pub async fn put_session(&self, key: SessionKey, data: Vec<u8>, replaces: Option<Uuid>) -> Result<Uuid> {
        let etag = Uuid::now_v7();
        let Some(old) = replaces else {
            let row = session::Model { tenant: key.tenant.to_string(), owner: key.owner, key: key.key, etag, data };
            return dialect::insert(self.writer(), vec![row], None).await.map(|()| etag);
        };
        let update = session::Entity::update_many().filter(key.row()).filter(session::Column::Etag.eq(old));
        let update = update.col_expr(session::Column::Etag, Expr::value(etag));
        let updated = update.col_expr(session::Column::Data, Expr::value(data)).exec(self.writer()).await?;
        if updated.rows_affected == 0 { Err(Error::Conflict) } else { Ok(etag) }
    }

    pub async fn delete_session(&self, key: &SessionKey) -> Result<()> {
        session::Entity::delete_many().filter(key.row()).exec(self.writer()).await?;
        Ok(())
    }
}
