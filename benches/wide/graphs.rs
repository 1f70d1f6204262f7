//! Missions and Loops of 1,000 and 10,000 nodes, from the file to the console's page.

use anyhow::{Result, anyhow, ensure};
use musterd::plan;
use serde_json::Value;

use crate::{
    figures::Figures,
    shapes::{self, Shape, TRANSFORM},
    stage::{Setting, Stage, call},
};

const ROUNDS: usize = 3;

pub async fn measure(setting: &Setting) -> Result<()> {
    let stage = Stage::new(setting).await?;
    let mut figures = Figures::new(setting, stage.process());
    for format in ["mission", "loop"] {
        for shape in [Shape::Chain, Shape::Fan, Shape::Random] {
            for nodes in [1_000, 10_000] {
                let (name, inputs) = (format!("{format}-{shape:?}").to_lowercase(), shape.inputs(nodes));
                let file = match format {
                    "mission" => shapes::mission(&name, &inputs),
                    _ => shapes::looped(&name, &inputs, |_| TRANSFORM),
                };
                figures.about(name, nodes);
                one(&stage, &mut figures, &file, nodes).await?;
            }
        }
    }
    Ok(())
}

fn has_completed(run: Value, nodes: usize) -> Result<String> {
    let completed = run["nodes"].as_object().into_iter().flatten().filter(|(_, node)| node["status"] == "completed");
    ensure!(run["status"] == "completed" && completed.count() == nodes, "the run failed: {}", run["error"]);
    Ok(run["id"].as_str().unwrap_or_default().to_owned())
}

async fn one(stage: &Stage, figures: &mut Figures<'_>, file: &str, nodes: usize) -> Result<()> {
    let Stage { client, place, .. } = stage;
    place.write("graph.yaml", file)?;
    let load = async || plan::load(file).map(drop).map_err(|problems| anyhow!("{problems:?}"));
    figures.take("load", ROUNDS, load).await?;
    figures.take("muster validate", ROUNDS, async || place.cli(&["validate", "graph.yaml"])).await?;
    let id =
        &figures.once("muster run", async || has_completed(place.cli_json(&["run", "graph.yaml"])?, nodes)).await?;

    let run = figures.take("GetRun", ROUNDS, async || Ok(call!(client.runs(), get_run, {"run_id": id}))).await?;
    ensure!(run.nodes.len() == nodes, "GetRun gives {} nodes", run.nodes.len());
    figures.take("muster show", ROUNDS, async || has_completed(place.cli_json(&["show", id])?, nodes)).await?;
    let replay = async || {
        let (mut events, mut last) = (call!(client.runs(), watch_run, {"run_id": id}), 0);
        while let Some(event) = events.message().await? {
            last = event.seq;
        }
        Ok(last)
    };
    ensure!(figures.once("WatchRun", replay).await? == run.seq, "the stream ended early");
    let (run_page, node_page) = (format!("/runs/{id}"), format!("/runs/{id}/node?id=n{}", nodes - 1));
    figures.take("run page", ROUNDS, async || stage.page(&run_page, "/node?", 50).await).await?;
    figures.take("node page", ROUNDS, async || stage.page(&node_page, "completed", 1).await).await
}
