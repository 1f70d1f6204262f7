//! Names that a config uses and does not define. Another config may define them, so they are not errors.

use super::Config;
use crate::types::text;

impl Config {
    /// A sentence for each such name that is close to one that it does define.
    pub fn likely_slips(&self) -> Vec<String> {
        let agents = Vec::from_iter(self.agents.keys().chain(&self.external_agents).map(|name| &**name));
        let models = Vec::from_iter(self.models.keys().map(|name| &**name));
        let connectors = Vec::from_iter(self.connectors.keys().map(|name| &**name));
        let secrets = Vec::from_iter(self.secrets.keys().map(String::as_str));

        let mut slips = Vec::new();
        let mut check = |place: String, used: Option<&str>, defined: &[&str]| {
            if let Some(used) = used.filter(|used| !defined.contains(used))
                && let Some(meant) = text::nearest(used, defined.iter().copied())
            {
                slips.push(format!("{place}: this file does not define `{used}`; did you mean `{meant}`?"));
            }
        };
        for (name, tool) in &self.tools {
            let connector = tool.repository.as_ref().map(|repository| &*repository.connector);
            check(format!("tools.{name}.repository.connector"), connector, &connectors);
        }
        for (name, agent) in &self.agents {
            check(format!("agents.{name}.model"), agent.model.as_deref(), &models);
        }
        for (name, model) in &self.models {
            check(format!("models.{name}.secret"), model.secret.as_deref(), &secrets);
        }
        for (name, bank) in &self.banks {
            check(format!("banks.{name}.agent"), Some(&*bank.agent), &agents);
            check(format!("banks.{name}.model"), bank.model.as_deref().filter(|_| !bank.subscription), &models);
        }
        for (name, connector) in &self.connectors {
            check(format!("connectors.{name}.secret"), connector.secret.as_deref(), &secrets);
        }
        slips
    }
}
