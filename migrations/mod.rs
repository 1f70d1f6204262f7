//! The schema, for both databases. A released migration is never edited.

use sea_orm_migration::{MigrationTrait, MigratorTrait};

mod m0001_initial;
mod m0002_access;
mod m0003_definitions;
mod m0004_components;
mod m0005_ledger;
mod m0006_board;
mod m0007_retention;
mod m0008_console;
mod m0010_lists;

pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![
            Box::new(m0001_initial::Migration),
            Box::new(m0002_access::Migration),
            Box::new(m0003_definitions::Migration),
            Box::new(m0004_components::Migration),
            Box::new(m0005_ledger::Migration),
            Box::new(m0006_board::Migration),
            Box::new(m0007_retention::Migration),
            Box::new(m0008_console::Migration),
            Box::new(m0010_lists::Migration),
        ]
    }
}
