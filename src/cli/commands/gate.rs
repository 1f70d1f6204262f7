//! `approve`, `reject` and `resolve`.

use anyhow::{Result, anyhow, bail};

use super::{id, runs};
use crate::{
    cli::{
        output::{self, paint},
        server::connected,
        settings::Settings,
    },
    proto::muster::{DecideGateRequest, Gate, ListGatesRequest},
    types::RunId,
};

#[derive(clap::Args)]
pub struct Place {
    /// The run's id
    run: String,
    /// The gate's id
    node: String,
    /// Refuse unless the gate holds exactly these commits, as `muster show` gave them; may be repeated
    #[arg(long = "commit", value_name = "HASH")]
    commits: Vec<String>,
}

#[derive(clap::Args)]
pub struct Decide {
    #[command(flatten)]
    place: Place,
    /// Kept with the decision
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
}

#[derive(clap::Args)]
pub struct Resolve {
    #[command(flatten)]
    place: Place,
    /// Send the work back to its agents, take it as it is, or have it reviewed again
    #[arg(value_parser = ["return", "accept", "review_again"])]
    action: String,
    /// What the agents are told besides the review's findings
    #[arg(long, value_name = "TEXT")]
    feedback: Option<String>,
    /// Return only this subticket; may be repeated
    #[arg(long, value_name = "NODE")]
    only: Vec<String>,
}

impl Decide {
    pub async fn run(self, settings: Settings, action: &str) -> Result<()> {
        let text = self.comment.unwrap_or_default();
        self.place.decide(settings, DecideGateRequest { action: action.into(), text, ..Default::default() }).await
    }
}

impl Resolve {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let Self { place, action, feedback, only } = self;
        place
            .decide(
                settings,
                DecideGateRequest { action, text: feedback.unwrap_or_default(), only, ..Default::default() },
            )
            .await
    }
}

impl Place {
    async fn decide(self, settings: Settings, request: DecideGateRequest) -> Result<()> {
        let run: RunId = id(&self.run, "runs")?;

        connected(settings, async |session| {
            let list = ListGatesRequest { run_id: run.to_string() };
            let gates = session.call(async |client| client.gates().list_gates(list.clone()).await).await?.gates;
            let waiting = Vec::from_iter(gates.iter().map(|gate| format!("`{}`", gate.node_id))).join(", ");
            let gate = gates.into_iter().find(|gate| gate.node_id == self.node).unwrap_or_default();
            let request = DecideGateRequest {
                run_id: run.to_string(),
                node_id: self.node.clone(),
                commits: self.commits_of(&gate)?,
                idempotency_key: uuid::Uuid::now_v7().to_string(),
                ..request
            };
            let decided = session.call(async |client| client.gates().decide_gate(request.clone()).await).await;
            decided.map_err(|error| match (gate.node_id.is_empty(), waiting.is_empty()) {
                (true, true) => anyhow!("{error}; no gate of this run waits"),
                (true, false) => anyhow!("{error}; the run waits at {waiting}"),
                (false, _) => error,
            })?;
            output::note(output::line(&format!("{}: {}", self.node, request.action)));
            for each in &gate.commits {
                output::note(format!("  {:.10}  {}", each.commit, paint(output::line(&each.title)).dim()));
            }
            runs::say_unattended(session, run);
            Ok(())
        })
        .await
    }

    /// The gate's commits, provided that they are those named.
    fn commits_of(&self, gate: &Gate) -> Result<Vec<String>> {
        let held: Vec<_> = gate.commits.iter().map(|each| each.commit.clone()).collect();
        let means = |name: &String, commit: &String| name.len() >= 7 && commit.starts_with(name.as_str());
        let same = held.iter().all(|commit| self.commits.iter().any(|name| means(name, commit)))
            && self.commits.iter().all(|name| held.iter().any(|commit| means(name, commit)));
        if !same && !self.commits.is_empty() && !gate.node_id.is_empty() {
            bail!(
                "the commits named are stale: the gate now holds {}",
                if held.is_empty() { "none".into() } else { held.join(", ") }
            );
        }
        Ok(held)
    }
}
