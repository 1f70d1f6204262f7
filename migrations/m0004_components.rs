//! Components and members written by others, and the blobs that they keep.

use sea_orm_migration::{prelude::*, schema::*};

use super::m0001_initial::{index, table};

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let profiles = [uuid("worker"), uuid_null("bank"), big_integer("updated_at"), blob("body")];
        manager.create_table(table("profiles", &["worker"], profiles)).await?;
        manager.create_index(index("profiles", &["bank"])).await?;
        let streams = [uuid("member"), uuid("id"), big_integer("expires_at")];
        manager.create_table(table("input_streams", &["member"], streams)).await?;
        let holdings = [uuid("member"), uuid("job"), uuid("run"), big_integer("begun")];
        manager.create_table(table("holdings", &["member", "job"], holdings)).await?;
        let sessions = [uuid("etag"), text("tenant"), text("owner"), text("key"), blob("data")];
        manager.create_table(table("sessions", &["tenant", "owner", "key"], sessions)).await
    }
}
