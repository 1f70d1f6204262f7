//! Runs the real `muster` binary on a project of its own.
//!
//! With `MUSTER_TEST_POSTGRES` set to an admin's URL, each project gets a fresh database there in place of SQLite.

#![allow(dead_code, unused_imports, reason = "each topic uses its own part")]

mod process;
mod project;
mod server;
mod upstream;

use std::time::Duration;

pub use process::{Finished, Process};
pub use project::Project;
pub use server::Server;
pub use upstream::Upstream;

/// Fails the test if `future` hangs. The limit is generous, because no passing test waits it out.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.unwrap_or_else(|_| panic!("timed out on {what}"))
}
