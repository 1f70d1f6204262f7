//! Times are microseconds since the Unix epoch. `src/store/entity.rs` says what each table is for.

use sea_orm::DbBackend;
use sea_orm_migration::{prelude::*, schema::*};

#[derive(DeriveMigrationName)]
pub struct Migration;

pub(super) fn table<const N: usize>(
    name: &'static str,
    key: &[&'static str],
    columns: [ColumnDef; N],
) -> TableCreateStatement {
    let mut table = Table::create();
    for column in columns {
        table.col(column);
    }
    table.table(name).primary_key(&mut index_of(key)).take()
}

pub(super) fn index(table: &'static str, columns: &[&'static str]) -> IndexCreateStatement {
    index_of(columns).table(table).name(format!("{table}_by_{}", columns.join("_"))).take()
}

fn index_of(columns: &[&'static str]) -> IndexCreateStatement {
    let mut index = Index::create();
    for &column in columns {
        index.col(column);
    }
    index
}

fn tables() -> Vec<TableCreateStatement> {
    let time = big_integer::<&'static str>;
    vec![
        table("events", &["run", "seq"], [uuid("run"), big_integer("seq"), blob("body")]),
        table("blobs", &["run", "id", "chunk"], [uuid("run"), uuid("id"), big_integer("chunk"), blob("data")]),
        table("plans", &["digest"], [text("digest"), blob("definition")]),
        table(
            "runs",
            &["id"],
            [
                uuid("id"),
                time("created_at"),
                big_integer_null("ended_at"),
                big_integer("findings"),
                boolean("listed"),
                text("tenant"),
                text("name"),
                text("started_by"),
                text("status"),
                text_null("error"),
            ],
        ),
        table(
            "jobs",
            &["tenant", "id"],
            [
                uuid("id"),
                uuid("run"),
                uuid("bank"),
                boolean("open"),
                big_integer_null("closed_at"),
                text("tenant"),
                text_null("closed_by"),
                text_null("verdict"),
            ],
        ),
        table(
            "work",
            &["run", "node"],
            [
                uuid("run"),
                time("since"),
                time("changed_at"),
                big_integer_null("lease"),
                uuid_null("worker"),
                text("node"),
                text("tenant"),
                text_null("queue"),
            ],
        ),
        table("findings", &["tenant", "id"], [integer("status"), text("tenant"), text("id"), blob("body")]),
        table("timers", &["run"], [uuid("run"), time("due")]),
        table("workers", &["id"], [uuid("id"), time("expires_at"), text("tenant"), text("subject"), text("queues")]),
        table("members", &["bank", "ordinal"], [uuid("bank"), big_integer("ordinal"), uuid("id"), uuid("worker")]),
        table(
            "catalog",
            &["tenant", "kind", "key"],
            [text("tenant"), text("kind"), text("key"), big_integer("revision"), blob_null("body")],
        ),
        table(
            "revisions",
            &["tenant", "revision"],
            [text("tenant"), big_integer("revision"), time("made_at"), text("made_by")],
        ),
    ]
}

fn indexes() -> Vec<IndexCreateStatement> {
    let present = |column: &'static str| Expr::col(column).is_not_null();
    vec![
        index("runs", &["tenant", "created_at", "id"]),
        index("runs", &["tenant", "name", "created_at"]),
        index("jobs", &["bank"]).and_where(Expr::col("open")).take(),
        index("work", &["tenant", "queue", "since"]).and_where(present("queue")).take(),
        index("work", &["worker"]).and_where(present("worker")).take(),
        index("timers", &["due"]),
        index("catalog", &["tenant", "revision"]),
        index("catalog", &["kind"]).and_where(Expr::col("body").is_null()).take(),
    ]
}

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        for table in tables() {
            manager.create_table(table).await?;
        }
        for index in indexes() {
            manager.create_index(index).await?;
        }
        if manager.get_database_backend() == DbBackend::Postgres {
            // Bundles are compressed already, and compressing anything else would hold up the commit loop.
            let uncompressed = "ALTER TABLE blobs ALTER COLUMN data SET STORAGE EXTERNAL";
            manager.get_connection().execute_unprepared(uncompressed).await?;
        }
        Ok(())
    }
}
