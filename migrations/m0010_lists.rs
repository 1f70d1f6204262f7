//! What keeps lists and counts quick in a large store.

use sea_orm_migration::{prelude::*, schema::*};

use super::m0001_initial::{index, table};

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        let number = big_integer::<&'static str>;
        let columns = [number("since"), number("until"), number("runs"), text("tenant"), text("name"), text("status")];
        manager.create_table(table("tallies", &["tenant", "name", "since", "status"], columns)).await?;
        manager.create_index(index("tallies", &["tenant", "since"])).await?;

        // Only the runs of missions are listed, so a job or a call need not enter these, nor a list pass over them.
        for (columns, only) in [
            (&["tenant", "created_at", "id"][..], "listed"),
            (&["tenant", "name", "created_at", "id"][..], "listed"),
            (&["tenant", "status", "created_at", "id"][..], "listed AND status <> 'completed'"),
        ] {
            manager.drop_index(Index::drop().name(format!("runs_by_{}", columns.join("_"))).to_owned()).await?;
            manager.create_index(index("runs", columns).and_where(Expr::cust(only)).take()).await?;
        }
        // A run that completes never enters this one.
        let mut unhappy = index("runs", &["tenant", "name", "status", "created_at", "id"]);
        manager
            .create_index(unhappy.and_where(Expr::cust("listed AND status IN ('failed', 'cancelled')")).take())
            .await?;
        manager.create_index(index("jobs", &["bank", "id"]).and_where(Expr::cust("NOT open")).take()).await?;
        manager.create_index(index("audit", &["tenant", "action", "at", "id"])).await
    }
}
