//! Runs the real `muster` binary on a project of its own.
//!
//! With `MUSTER_TEST_POSTGRES` set to an admin's URL, each project gets a fresh database there in place of SQLite.
//! `MUSTER_TEST_BINARY` names another build to run, such as an optimised one.

mod browser;
mod collector;
mod gitea;
pub mod hosted;
pub mod model;
mod process;
mod project;
pub mod proxy;
mod server;
pub mod spans;
mod upstream;

use std::{env, path::PathBuf, time::Duration};

pub use browser::Browser;
pub use collector::{Collector, Span};
pub use gitea::Gitea;
pub use hosted::Hosted;
pub use process::{Finished, Process};
pub use project::Project;
pub use server::Server;
pub use upstream::Upstream;

/// A program that `tests/parts` has installed. It is never taken from `PATH`, where it could be someone's own.
pub fn part(name: &str) -> PathBuf {
    let folder = env::var_os("MUSTER_TEST_PARTS").expect("MUSTER_TEST_PARTS is unset; run this with tests/full");
    PathBuf::from(folder).join("bin").join(name)
}

/// It follows no redirect, and uses no proxy.
pub fn http() -> reqwest::Client {
    std::sync::Arc::unwrap_or_clone(musterd::types::tls::provider()).install_default().ok();
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy();
    client.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

/// Fails the test if `future` hangs. The limit is generous, because no passing test waits it out.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.unwrap_or_else(|_| panic!("timed out on {what}"))
}
