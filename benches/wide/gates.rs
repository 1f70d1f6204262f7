//! A Loop with 1,000 and 10,000 approvals side by side.

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    figures::Figures,
    shapes::{self, APPROVAL, Shape, TRANSFORM},
    stage::{Setting, Stage, call},
};

const DECIDING_AT_ONCE: usize = 16;

pub async fn measure(setting: &Setting) -> Result<()> {
    let stage = &Stage::new(setting).await?;
    let (client, mut figures) = (&stage.client, Figures::new(setting, stage.process()));
    for gates in [1_000, 10_000] {
        let kind = |node| if (1..=gates).contains(&node) { APPROVAL } else { TRANSFORM };
        stage.apply(&shapes::looped("gates", &Shape::Fan.inputs(gates + 2), kind)).await?;
        figures.about("", gates);
        let park = async || {
            let id = stage.start("gates").await?;
            stage.parked(&id, gates).await.map(|()| id)
        };
        let id = &figures.once("park all", park).await?;
        let listed = figures.often("ListGates", async || Ok(call!(client.gates(), list_gates, {"run_id": id}))).await?;
        ensure!(listed.gates.len() == gates, "{} gates are listed", listed.gates.len());
        figures.often("run page", async || stage.page(&format!("/runs/{id}"), "Approve", 1).await).await?;
        figures.often("inbox", async || stage.page("/inbox", "Approve", 1).await).await?;
        let approve = async || {
            let decisions = stream::iter(&listed.gates).map(|gate| stage.approve(id, &gate.node_id));
            decisions.buffer_unordered(DECIDING_AT_ONCE).try_collect::<()>().await
        };
        figures.once("approve all", approve).await?;
        let run = stage.place.cli_json(&["watch", id])?;
        ensure!(run["status"] == "completed", "the run is {}", run["status"]);
    }
    Ok(())
}
