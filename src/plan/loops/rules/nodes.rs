//! The rules of each node type.

use croner::Cron;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::{Rules, Setting};
use crate::{
    plan::{
        flaw::quoted,
        loops::params::{
            Agent, Gate, Params, Pipeline, Shell, ShellCommand, Subticket, Transform, TransformOperation, Trigger,
        },
    },
    types::{
        Malformed, repository,
        service::{Sink, SinkOperation},
        text,
    },
};

impl Rules<'_> {
    pub(super) fn node(&mut self, params: &Params, setting: &Setting) {
        match params {
            Params::Trigger(trigger) => self.trigger(trigger),
            Params::Source(source) => {
                self.max_items(source.max_items);
                self.faults(source.faults(self.is_set));
            }
            Params::Transform(transform) => self.transform(transform, setting),
            Params::Script(script) => {
                self.filled_in("code", &script.code);
                self.seconds("timeout_s", script.timeout_s);
            }
            Params::Shell(shell) => self.shell(shell),
            Params::Agent(agent) => self.agent(agent),
            Params::Subticket(subticket) => self.subticket(subticket, &setting.pipeline),
            Params::Gate(gate) => self.gate(gate),
            Params::Sink(sink) => self.sink(sink, setting),
        }
    }

    fn trigger(&mut self, trigger: &Trigger) {
        match trigger {
            Trigger::Schedule { cron, timezone, .. } => {
                // From a fixed instant, so that a Loop that was valid stays valid.
                let epoch = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
                let fires = match cron.parse::<Cron>() {
                    Ok(parsed) => parsed.find_next_occurrence(&epoch, true).map_err(|_| "never fires".to_owned()),
                    Err(error) => Err(format!("is not a cron expression: {}", text::line(&error.to_string(), 200))),
                };
                let hint = "write minute, hour, day, month and weekday, as in `0 3 * * 1-5`";
                self.check("cron", fires.map_err(|cause| format!("{} {cause}", quoted(cron))), hint);
                if let Some(name) = timezone {
                    let zone = TimeZone::get(name).map_err(|_| Malformed::new(name, "a time zone"));
                    self.check("timezone", zone, "use an IANA name, such as Europe/Paris");
                }
            }
            Trigger::Webhook { secret, .. } => {
                self.name("secret", Some(secret), "name a secret; do not paste it here");
            }
            Trigger::Event { .. } => {}
        }
    }

    fn transform(&mut self, transform: &Transform, setting: &Setting) {
        match transform.operation {
            TransformOperation::Passthrough => self.forbid(&["expression"], "`filter` and `map`"),
            _ => self.require("expression", "for `filter` and `map`", "write CEL over `item`, such as `item.open`"),
        }
        if setting.inputs != 1 {
            let reason = format!("when a node has {} inputs", setting.inputs);
            self.require("items", &reason, r#"give a list, or {"from": ID}, or one edge into the node"#);
        }
    }

    fn shell(&mut self, shell: &Shell) {
        if (self.is_set)("stop") {
            return self.forbid(&["command", "env", "timeout_s", "detach", "ttl_s"], "a node without `stop`");
        }
        self.require("command", "without `stop`", "give a line for `sh -c`, or a list of arguments");
        let words = match &shell.command {
            Some(ShellCommand::Line(line)) => std::slice::from_ref(line),
            Some(ShellCommand::Arguments(arguments)) => arguments.as_slice(),
            None => &[],
        };
        if shell.command.is_some() {
            self.filled_in("command", words.first().map_or("", String::as_str));
        }
        if words.iter().any(|word| word.contains('\0')) {
            self.flaw("command", "cannot hold a NUL character", "such data can be read from stdin");
        }
        for (name, value) in &shell.env {
            if name.is_empty() || name.contains(['=', '\0']) {
                self.flaw("env", format!("{} is not a variable's name", quoted(name)), "use letters, digits and `_`");
            } else if value.contains('\0') {
                self.flaw("env", format!("{} holds a NUL character", quoted(name)), "such data can be read from stdin");
            }
        }
        self.seconds("timeout_s", shell.timeout_s);
        self.seconds("ttl_s", shell.ttl_s);
        if shell.detach {
            self.require("ttl_s", "with `detach`", "say after how many seconds the process is ended");
        } else {
            self.forbid(&["ttl_s"], "`detach: true`");
        }
    }

    fn agent(&mut self, agent: &Agent) {
        self.filled_in("prompt", &agent.prompt);
        self.names(agent.bank.as_deref(), agent.model.as_deref(), None);
        self.each(agent.max_items, agent.concurrency);
        self.count("max_turns", agent.max_turns);
        self.seconds("timeout_s", agent.timeout_s);
        if agent.sandbox == Some(false) {
            for bound in ["max_turns", "timeout_s"] {
                self.require(bound, "with `sandbox: false`", "an agent with tools needs `max_turns` and `timeout_s`");
            }
            self.inherit("bank");
        } else {
            self.forbid(&["max_turns", "bank"], "`sandbox: false`");
            self.inherit("model");
        }
        if let Some(schema) = &agent.output_schema {
            let valid = match schema {
                Value::Object(_) => jsonschema::validator_for(schema).map_err(|error| error.to_string()),
                _ => Err("it must be a map".to_owned()),
            };
            let valid = valid.map_err(|cause| format!("is not a valid JSON Schema: {}", text::line(&cause, 200)));
            self.check("output_schema", valid, r#"write it as {"type": "object", "properties": {...}}"#);
        }
    }

    fn subticket(&mut self, subticket: &Subticket, pipeline: &Pipeline) {
        if !(self.is_set)("title") {
            self.require("scope", "without a `title`", "say what the agent must do");
        }
        self.names(subticket.bank.as_deref(), subticket.model.as_deref(), subticket.checks.as_deref());
        self.inherit("bank");
        self.each(subticket.max_items, None);
        self.count("max_passes", subticket.max_passes);
        self.needs_repository("a subticket", pipeline);
        // Set, and yet false, may mean that it is not known yet. Then it is checked once it is.
        if subticket.merge_into_parent {
            self.needs_checks("merge_into_parent", pipeline);
        }
    }

    fn gate(&mut self, gate: &Gate) {
        match gate {
            Gate::HumanApproval { approvers, timeout_s, .. } => {
                for (position, user) in approvers.iter().enumerate() {
                    let name = user.strip_prefix("user/").unwrap_or(user);
                    self.name(&format!("approvers[{position}]"), Some(name), "name a user, as `ada` or `user/ada`");
                }
                self.seconds("timeout_s", *timeout_s);
            }
            Gate::AdversarialReview { model, max_rounds, .. } => {
                self.names(None, model.as_deref(), None);
                self.inherit("model");
                self.count("max_rounds", *max_rounds);
            }
            Gate::KillSwitch { .. } => {}
        }
    }

    fn sink(&mut self, sink: &Sink, setting: &Setting) {
        self.faults(sink.faults(self.is_set));
        if sink.operation != SinkOperation::Merge {
            return;
        }
        self.needs_repository("a merge", &setting.pipeline);
        self.needs_checks("operation", &setting.pipeline);
        if let Some(into) = &sink.into
            && repository::is_trunk(into)
            && !setting.follows_approval
        {
            let message = format!("a merge into {} needs a `human_approval` gate directly before it", quoted(into));
            self.flaw("into", message, "add such a gate, with an edge from it to this sink");
        }
    }

    fn needs_repository(&mut self, what: &str, pipeline: &Pipeline) {
        if pipeline.repository.is_none() {
            let hint = "set the Loop's `params.repository` to {connector, project}";
            self.flaw("", format!("{what} needs the Loop to have a `repository`"), hint);
        }
    }

    fn needs_checks(&mut self, param: &str, pipeline: &Pipeline) {
        if pipeline.checks.is_none() {
            let hint = "list verifiers in the Loop's `params.checks`, or write [] to merge unchecked work";
            self.flaw(param, "a Loop that merges must give `checks`", hint);
        }
    }
}
