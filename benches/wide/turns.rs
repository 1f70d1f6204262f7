//! A job of 20 and of 200 turns, each with its commit and its check, on Muster's own worker.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    figures::Figures,
    stage::{Place, Setting, call},
    support::timed,
};

const CONFIG: &str = r#"
[connectors.local]
kind = "git"
url = "upstream"
[agents.agent]
driver = "command"
command = ["sh", "-c", "echo $MUSTER_TURN >turn && echo Turn $MUSTER_TURN is done."]
[tools.after-20]
check = ["grep", "-qx", "20", "turn"]
[tools.after-200]
check = ["grep", "-qx", "200", "turn"]
[banks.bank]
agent = "agent"
"#;

pub async fn measure(setting: &Setting) -> Result<()> {
    let place = Place::new(setting, Some(CONFIG)).await?;
    for arguments in [
        "init --initial-branch=main upstream/small",
        "-C upstream/small -c user.name=Bench -c user.email=bench@example.com commit --allow-empty --message=Start",
    ] {
        let mut git = Command::new("git");
        timed(git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(place.folder.path()).args(arguments.split(' ')))?;
    }
    let stage = &place.serve().await?;
    let (client, place, mut figures) = (&stage.client, &stage.place, Figures::new(setting, stage.process()));
    for turns in [20, 200] {
        let repository = json!({"connector": "connector/local", "project": "small", "deliverable": "PUSH_BRANCH"});
        let acceptance = json!({"verifier_component": format!("tool/after-{turns}"), "passing_score": 1});
        let job = json!({"goal": "Count.", "repositories": [repository]});
        let job = json!({"bank": "bank", "job": job, "max_passes": turns, "acceptance": acceptance});
        let mission = json!({"name": "turns", "nodes": {"job": {"type": "NODE_TYPE_JOB", "job_config": job}}});
        place.write("turns.json", &mission.to_string())?;
        figures.about("", turns);

        let run = figures.once("muster run", async || place.cli_json(&["run", "turns.json"])).await?;
        let output = &run["nodes"]["job"]["output"];
        ensure!(
            output["verdict"] == "accomplished" && output["passes"] == turns,
            "the job ended as {}",
            output["verdict"]
        );
        let (id, job) = (run["id"].as_str().unwrap_or_default(), output["job_id"].as_str().unwrap_or_default());
        ensure!(figures.often("muster show", async || place.cli_json(&["show", id])).await? == run);
        let shown = figures.often("GetJob", async || Ok(call!(client.jobs(), get_job, {"job_id": job}).job)).await?;
        ensure!(shown.is_some_and(|job| job.attempts as usize == turns), "GetJob counts other passes");
        let replay = async || {
            let (mut events, mut count) = (call!(client.jobs(), stream_job_events, {"job_id": job}), 0);
            while events.message().await?.is_some() {
                count += 1;
            }
            Ok(count)
        };
        ensure!(figures.often("StreamJobEvents", replay).await? > turns, "the stream ended early");
        let (path, last) = (format!("/jobs/{job}"), format!("Turn {turns} is done."));
        figures.often("job page", async || stage.page(&path, &last, 1).await).await?;
    }
    Ok(())
}
