//! The first two commands that a newcomer types.

use anyhow::{Result, ensure};

use crate::{
    figures::Figures,
    stage::{Place, Setting},
};

const MISSION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/demo/mission.yaml");

pub async fn measure(setting: &Setting) -> Result<()> {
    let (place, mut figures) = (Place::new(setting, None).await?, Figures::new(setting, None));
    figures.take("muster validate", 21, async || place.cli(&["validate", MISSION])).await?;
    let mut round = 0;
    let demo = async || {
        round += 1;
        let run = place.cli_json(&["demo", &format!("demo-{round}")])?;
        ensure!(run["status"] == "completed", "the demo is {}", run["status"]);
        Ok(())
    };
    figures.take("muster demo", 3, demo).await
}
