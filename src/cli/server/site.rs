//! Projects that share a data folder may use the same names. A site keeps each one's work for its own workers.

use std::path;

use crate::{cli::settings::Settings, config::Config, proto::muster::Site};

/// The same for every command that uses this config file, however it is named.
pub fn id(settings: &Settings) -> String {
    let Some(file) = settings.config_file() else { return String::new() };
    // A pipe has no real path.
    let file = file.canonicalize().or_else(|_| path::absolute(file)).unwrap_or_default();
    blake3::hash(file.as_os_str().as_encoded_bytes()).to_hex()[..16].to_owned()
}

pub fn of(settings: &Settings, config: &Config) -> Site {
    let tools = config.tools.keys().map(|name| format!("tool/{name}"));
    let agents = config.agents.keys().map(|name| format!("agent/{name}"));
    Site { id: id(settings), components: tools.chain(agents).collect() }
}
