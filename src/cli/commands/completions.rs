//! `completions`.

use anyhow::Result;
use clap_complete::{Shell, generate};

use crate::cli::{self, output};

#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // Written straight to stdout, it would panic at a closed pipe.
        let mut script = Vec::new();
        generate(self.shell, &mut cli::command(), "muster", &mut script);
        output::data(String::from_utf8(script)?.trim_end())
    }
}
