//! The settings that every command takes, by flag or by variable.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

use super::{files, output::quoted};
use crate::config::Config;

pub const CONFIG_FILE: &str = "muster.toml";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Tools, agents, banks, connectors and secrets [default: ./muster.toml, if there is one]
    #[arg(long, global = true, env = "MUSTER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where Muster keeps its state [default: muster in your data folder]
    #[arg(long, global = true, env = "MUSTER_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// A postgres:// URL [default: SQLite in the data folder]
    #[arg(long, global = true, env = "MUSTER_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: Option<String>,
    /// The key behind tokens and secrets; replicas share it [default: key in the data folder]
    #[arg(long, global = true, env = "MUSTER_KEY_FILE", value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// The server to call, with the token in MUSTER_TOKEN [default: the one on the data folder]
    #[arg(long, global = true, env = "MUSTER_SERVER", value_name = "HOST:PORT")]
    pub server: Option<String>,
    /// The only certificates to trust for an https:// server, as PEM [default: what this machine trusts]
    #[arg(long, global = true, env = "MUSTER_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Silence after which work goes to another worker
    #[arg(long, global = true, env = "MUSTER_LEASE", value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub lease: Duration,
    /// How long work waits when no worker can do it
    #[arg(long, global = true, env = "MUSTER_WORKER_WAIT", value_name = "TIME")]
    #[arg(default_value = "10m", value_parser = duration)]
    pub worker_wait: Duration,
    /// Has no flag, because other users can read a process's arguments.
    #[arg(skip)]
    pub token: Option<String>,
}

impl Settings {
    pub fn config_file(&self) -> Option<&Path> {
        self.config.as_deref().or(Some(Path::new(CONFIG_FILE)).filter(|file| file.exists()))
    }

    pub fn load_config(&self) -> Result<Option<Config>> {
        self.config_file().map(|file| files::config(file).map_err(files::reject)).transpose()
    }

    /// The line to type to run `command` with these settings, in this shell.
    pub fn command_line(&self, command: &str) -> String {
        let flags = [
            ("config", self.config.as_deref().map(Path::as_os_str)),
            ("data-dir", self.data_dir.as_deref().map(Path::as_os_str)),
            ("database-url", self.database_url.as_deref().map(OsStr::new)),
            ("key-file", self.key_file.as_deref().map(Path::as_os_str)),
            ("server", self.server.as_deref().map(OsStr::new)),
            ("tls-ca", self.tls_ca.as_deref().map(Path::as_os_str)),
        ];
        let mut line = format!("muster {command}");
        for (flag, value) in flags {
            let inherited = env::var_os(format!("MUSTER_{}", flag.to_uppercase().replace('-', "_")));
            if let Some(value) = value.filter(|value| inherited.as_deref() != Some(value)) {
                // The URL may hold a password.
                line += &format!(" --{flag} {}", if flag == "database-url" { "URL".into() } else { quoted(value) });
            }
        }
        line
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let valid = humantime::parse_duration(text)
        .ok()
        .filter(|duration| !duration.is_zero() && *duration <= crate::types::limits::CENTURY);
    valid.ok_or_else(|| "expected a time such as 30s, 10m or 90d, above zero and at most 100 years".into())
}
