//! Says, before a run starts, that its config cannot do its work.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::{
    cli::{exit::usage, output, server::Session},
    config::Config,
    plan::{self, NodeKind, Plan, loops::params::Params},
    sandbox,
    types::{Component, ComponentKind, Name, text},
};

/// On this command's own server, work that its config cannot do would only wait and then fail.
pub fn check_staffing(session: &Session, plan: &Plan, config: Option<&Config>) -> Result<()> {
    let Some(host) = session.host() else { return Ok(()) };
    let nothing = Config::default();
    let needs = Needs::of(plan, config.unwrap_or(&nothing));
    needs.check_verifiers()?;
    let missing = needs.lacking();
    if missing.is_empty() {
        return Ok(());
    }
    let missing = text::clip(&missing.join(", "), 1_000);
    let problem = match config {
        Some(_) => format!("the mission needs {missing}, which the config lacks"),
        None => format!("the mission needs {missing}, and there is no muster.toml here"),
    };
    if !host.is_shared() {
        bail!("{problem}; add what is missing, or name another config with --config");
    }
    let wait = humantime::format_duration(session.settings.worker_wait);
    output::note(output::line(&format!("{problem}; that work will wait up to {wait} for another worker")));
    Ok(())
}

/// What a plan asks of a config.
struct Needs<'a> {
    config: &'a Config,
    tools: BTreeSet<Name>,
    agents: BTreeSet<Name>,
    verifiers: Vec<Component>,
}

impl<'a> Needs<'a> {
    fn of(plan: &Plan, config: &'a Config) -> Self {
        let (mut tools, mut agents) = (BTreeSet::new(), BTreeSet::new());
        let (mut banks, mut verifiers) = (Vec::new(), Vec::<Component>::new());
        for node in &plan.nodes {
            match &node.kind {
                NodeKind::Tool { tool, .. } => tools.extend([tool.clone()]),
                NodeKind::Agent { agent, .. } => agents.extend([agent.clone()]),
                NodeKind::Job(job) => {
                    banks.push(job.bank.as_str());
                    verifiers.extend(job.verifiers().iter().map(|verifier| verifier.component.clone()));
                }
                NodeKind::Loop(node) => match &*node.literal {
                    Params::Subticket(subticket) => {
                        banks.extend(subticket.bank.as_deref());
                        let checks = subticket.checks.iter().flatten();
                        verifiers.extend(checks.filter_map(|check| Some(plan::verifier(check)?.0)));
                    }
                    Params::Agent(agent) => banks.extend(agent.bank.as_deref()),
                    _ => {}
                },
                _ => {}
            }
        }

        agents.extend(banks.into_iter().filter_map(|bank| Some(config.banks.get(bank)?.agent.clone())));
        for verifier in &verifiers {
            match verifier.kind {
                ComponentKind::Tool => tools.extend([verifier.name.clone()]),
                ComponentKind::Agent => agents.extend([verifier.name.clone()]),
                _ => {}
            }
        }
        Self { config, tools, agents, verifiers }
    }

    /// A check that cannot start would otherwise show only once a turn had been paid for.
    fn check_verifiers(&self) -> Result<()> {
        let tools = self.verifiers.iter().filter(|verifier| verifier.kind == ComponentKind::Tool);
        for (name, tool) in tools.filter_map(|verifier| self.config.tools.get_key_value(&verifier.name)) {
            let program = &tool.program.argv[0];
            let is_bare = program.split(' ').next().is_some_and(|word| !word.contains('/'));
            if is_bare && !tool.program.env.contains_key("PATH") && !sandbox::is_installed(program) {
                let remedy = sandbox::remedy_for_absent(program);
                return Err(usage(format!("tool `{name}` runs `{program}`, which is not on PATH; {remedy}")));
            }
        }
        Ok(())
    }

    fn lacking(&self) -> Vec<String> {
        let Config { tools, agents, external_agents, .. } = self.config;
        let mut lacking = absent("tool", &self.tools, tools.keys().collect());
        lacking.extend(absent("agent", &self.agents, agents.keys().chain(external_agents).collect()));
        lacking
    }
}

fn absent(kind: &str, needed: &BTreeSet<Name>, defined: BTreeSet<&Name>) -> Vec<String> {
    let describe = |name: &Name| {
        let nearest = text::nearest(name, defined.iter().map(|name| &***name));
        format!("{kind} `{name}`{}", nearest.map(|name| format!(" (did you mean `{name}`?)")).unwrap_or_default())
    };
    needed.iter().filter(|name| !defined.contains(name)).map(describe).collect()
}
