//! Bringing a database to this program's schema.

use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, TransactionTrait};
use sea_orm_migration::MigratorTrait;

use super::{Error, Result, dialect::Database, migrations::Migrator};

/// An advisory lock's key: "muster" in ASCII.
const LOCK: i64 = 0x6d75_7374_6572;
/// Where the applied migrations are listed.
pub const VERSIONS: &str = "seaql_migrations";

/// A transaction in which nobody else changes the schema, the tallies or the sums of spending. On SQLite the one
/// writer and the data folder's lock see to that.
pub async fn lock(database: &Database) -> Result<DatabaseTransaction> {
    let transaction = database.writer.begin().await?;
    if transaction.get_database_backend() == DbBackend::Postgres {
        transaction.execute_unprepared(&format!("SELECT pg_advisory_xact_lock({LOCK})")).await?;
    }
    Ok(transaction)
}

pub async fn applied(transaction: &DatabaseTransaction) -> Result<Vec<String>> {
    Ok(Migrator::get_migration_models(transaction).await?.into_iter().map(|model| model.version).collect())
}

/// Applies the first `count` of the migrations that are pending, or all of them.
pub async fn migrate(transaction: &DatabaseTransaction, count: Option<u32>) -> Result<()> {
    refuse_newer("the database", &applied(transaction).await?)?;
    Migrator::up(transaction, count).await.map_err(Error::unreadable)
}

/// This program would misread what a newer one has stored, and write what that one cannot read.
pub fn refuse_newer(what: &'static str, migrations: &[String]) -> Result<()> {
    let known = Migrator::migrations();
    match migrations.iter().find(|name| known.iter().all(|known| known.name() != *name)) {
        Some(unknown) => Err(Error::Newer { what, migration: unknown.clone() }),
        None => Ok(()),
    }
}
