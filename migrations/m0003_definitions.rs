//! What is kept beside a mission's definition.

use sea_orm_migration::{prelude::*, schema::*};

use super::m0001_initial::table;

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        manager.create_table(table("sources", &["digest"], [text("digest"), blob("body")])).await?;
        let layouts = [uuid("definition"), big_integer("version"), blob("body")];
        manager.create_table(table("layouts", &["definition"], layouts)).await
    }
}
