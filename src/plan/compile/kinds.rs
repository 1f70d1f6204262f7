//! The config of each node type but the job, and the retry policy that any node may have.

use std::time::Duration;

use super::{Compiler, SEE_DOCS, distinct};
use crate::{
    plan::{Backoff, MergeStrategy, NodeKind, RetryPolicy},
    proto::gibson::mission::v1::{self as proto, BackoffStrategy, NodeType, mission_node::Config},
    proto::typed::context,
};

impl Compiler<'_> {
    pub(super) fn kind(&mut self, path: &str, node: &proto::MissionNode) -> Option<NodeKind> {
        let Some(config) = &node.config else {
            let declared =
                self.declared_type(path, node, "use AGENT, TOOL, PLUGIN, CONDITION, PARALLEL, JOIN or JOB")?;
            self.flaw(format!("{path}.{}", config_field(declared)), "is required for this type of node", SEE_DOCS);
            return None;
        };
        let actual = match config {
            Config::AgentConfig(_) => NodeType::Agent,
            Config::ToolConfig(_) => NodeType::Tool,
            Config::PluginConfig(_) => NodeType::Plugin,
            Config::ConditionConfig(_) => NodeType::Condition,
            Config::ParallelConfig(_) => NodeType::Parallel,
            Config::JoinConfig(_) => NodeType::Join,
            Config::JobConfig(_) => NodeType::Job,
        };
        let (field, fix) = (config_field(actual), format!("write `type: {}`", actual.as_str_name()));
        if let Some(declared) = self.declared_type(path, node, &fix).filter(|declared| *declared != actual) {
            let message = format!("{} does not match the node's `{field}`", declared.as_str_name());
            self.flaw(format!("{path}.type"), message, format!("{fix}, or give it `{}`", config_field(declared)));
        }
        let at = &format!("{path}.{field}");
        match config {
            Config::AgentConfig(config) => self.agent(at, config),
            Config::ToolConfig(config) => self.tool(at, config),
            Config::PluginConfig(config) => self.plugin(at, config),
            Config::ConditionConfig(config) => self.condition(at, config),
            Config::ParallelConfig(config) => Some(self.parallel(at, config)),
            Config::JoinConfig(config) => self.join(at, config),
            Config::JobConfig(config) => self.job(at, config).map(|job| NodeKind::Job(Box::new(job))),
        }
    }

    fn declared_type(&mut self, path: &str, node: &proto::MissionNode, hint: &str) -> Option<NodeType> {
        match self.variant(path, "type", node.r#type)? {
            NodeType::Unspecified => self.checked(path, "type", Err("is required"), hint),
            declared => Some(declared),
        }
    }

    fn variant<E: TryFrom<i32>>(&mut self, at: &str, field: &str, number: i32) -> Option<E> {
        self.checked(at, field, E::try_from(number).map_err(|_| format!("{number} is not one of its values")), SEE_DOCS)
    }

    fn agent(&mut self, at: &str, config: &proto::AgentNodeConfig) -> Option<NodeKind> {
        let mut task = config.task.clone().unwrap_or_default();
        self.unsupported_if(at, "llm_slots", !config.llm_slots.is_empty());
        let own = task.constraints.as_ref().map(|set| self.constraints(&format!("{at}.task.constraints"), set));
        let mut limits = own.unwrap_or_default();
        limits.max_tokens_per_call = self.count(at, "max_tokens_per_call", config.max_tokens_per_call());
        let caps = [limits.max_turns, self.constraints.max_turns_per_agent];
        if let Some(cap) = caps.into_iter().flatten().min() {
            task.constraints.get_or_insert_default().max_turns = cap.cast_signed();
        }
        Some(NodeKind::Agent {
            goal: self.template(&task.goal, &|| format!("{at}.task.goal")),
            context: context(&task.context),
            agent: self.name(at, "agent_name", &config.agent_name, "name the agent to run")?,
            task: Box::new(task),
            limits: Box::new(limits),
        })
    }

    fn tool(&mut self, at: &str, config: &proto::ToolNodeConfig) -> Option<NodeKind> {
        Some(NodeKind::Tool {
            input: self.json_template(&format!("{at}.input"), &config.input),
            tool: self.name(at, "tool_name", &config.tool_name, "use NAME from a worker's [tools.NAME]")?,
        })
    }

    fn plugin(&mut self, at: &str, config: &proto::PluginNodeConfig) -> Option<NodeKind> {
        if config.method.trim().is_empty() {
            self.flaw(format!("{at}.method"), "is required", "name the plugin's method to call");
        }
        Some(NodeKind::Plugin {
            method: config.method.clone(),
            params: self.json_template(&format!("{at}.params"), &config.params),
            plugin: self.name(at, "plugin_name", &config.plugin_name, "name the plugin to call")?,
        })
    }

    fn condition(&mut self, at: &str, config: &proto::ConditionNodeConfig) -> Option<NodeKind> {
        let expression = self.expression(format!("{at}.expression"), &config.expression, super::cel::OF_MISSION);
        self.variant::<proto::Language>(at, "language", config.language).map(|_| NodeKind::Condition { expression })
    }

    fn parallel(&mut self, at: &str, config: &proto::ParallelNodeConfig) -> NodeKind {
        if config.sub_nodes.is_empty() {
            self.flaw(format!("{at}.sub_nodes"), "must list at least one node", "list the nodes to run side by side");
        }
        NodeKind::Parallel {
            sub_nodes: self.outline.children[self.current].iter().map(|child| self.graph.index[*child]).collect(),
            max_concurrency: self.count(at, "max_concurrency", config.max_concurrency),
        }
    }

    fn join(&mut self, at: &str, config: &proto::JoinNodeConfig) -> Option<NodeKind> {
        use proto::MergeStrategy as Written;
        let aggregator = format!("{at}.aggregator");
        let strategy = match (self.variant(at, "strategy", config.strategy)?, config.aggregator.is_empty()) {
            (Written::Unspecified | Written::Concat, true) => MergeStrategy::Concat,
            (Written::Reduce, true) => MergeStrategy::Reduce,
            (Written::First, true) => MergeStrategy::First,
            (Written::Last, true) => MergeStrategy::Last,
            (Written::Unspecified | Written::Custom, _) => {
                MergeStrategy::Custom(self.expression(aggregator, &config.aggregator, super::cel::OF_AGGREGATOR))
            }
            (_, false) => {
                self.flaw(aggregator, "is used only by the CUSTOM strategy", "write `strategy: CUSTOM`, or remove it");
                return None;
            }
        };
        // The graph has reported the ids that name no node.
        let sources = config.wait_for.iter().filter_map(|id| self.outline.get(id));
        Some(NodeKind::Join { wait_for: distinct(sources.map(|node| self.graph.index[node])), strategy })
    }

    pub(super) fn retry(&mut self, at: &str, policy: &proto::RetryPolicy) -> Option<RetryPolicy> {
        let max_retries = self.count(at, "max_retries", policy.max_retries);
        let initial_delay = self.duration(at, "initial_delay", policy.initial_delay).unwrap_or_default();
        let max_delay = self.duration(at, "max_delay", policy.max_delay);
        let multiplier = Some(policy.multiplier).filter(|multiplier| *multiplier != 0.0);
        if multiplier.is_some_and(|multiplier| !(1.0..f64::INFINITY).contains(&multiplier)) {
            self.flaw(format!("{at}.multiplier"), "must be at least 1", "leave it out to double each delay");
        }
        let backoff = match (self.variant(at, "backoff_strategy", policy.backoff_strategy)?, multiplier) {
            (BackoffStrategy::Constant, _) | (BackoffStrategy::Unspecified, None) => Backoff::Constant,
            (BackoffStrategy::Linear, _) => Backoff::Linear,
            _ => Backoff::Exponential { multiplier: multiplier.unwrap_or(2.0) },
        };
        let max_retries = max_retries?;
        let unused = !matches!(backoff, Backoff::Exponential { .. }) && multiplier.is_some_and(|factor| factor != 1.0);
        self.unsupported_if(at, "multiplier", unused);
        Some(RetryPolicy { max_retries, backoff, initial_delay, max_delay })
    }
}

/// An agent's `max_duration` is another spelling of its node's timeout.
pub fn task_duration(kind: &NodeKind) -> Option<Duration> {
    let NodeKind::Agent { task, .. } = kind else { return None };
    Duration::try_from(task.constraints.as_ref()?.max_duration?).ok().filter(|duration| !duration.is_zero())
}

fn config_field(node_type: NodeType) -> String {
    format!("{}_config", node_type.as_str_name().trim_start_matches("NODE_TYPE_").to_lowercase())
}
