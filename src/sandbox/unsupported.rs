//! Systems other than Linux have no back end, so no `Launcher` can exist.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, bail};
use tokio_util::sync::CancellationToken;

use super::{Backend, Finished, Policy, Stdin, Stdout};

#[derive(Debug)]
pub enum Launcher {}

impl Launcher {
    pub async fn detect(_: Vec<PathBuf>, _: &Path, _: Option<Backend>) -> Result<Arc<Self>> {
        let system = std::env::consts::OS;
        bail!("agents and tools need a Linux sandbox, and this is {system}: run `muster worker` on Linux, or in a VM")
    }

    pub fn backend(&self) -> Backend {
        match *self {}
    }

    pub async fn run(
        &self,
        _: Policy,
        _: Vec<OsString>,
        _: Stdin,
        _: Stdout,
        _: &CancellationToken,
    ) -> Result<Finished> {
        match *self {}
    }
}
