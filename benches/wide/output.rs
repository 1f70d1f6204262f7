//! A tool whose output is 1.6 and 16 MiB of random text.

use anyhow::{Result, ensure};
use musterd::types::limits::OUTPUT_BYTES;

use crate::{
    figures::Figures,
    stage::{Place, Setting, call},
};

const ROUNDS: usize = 3;

pub async fn measure(setting: &Setting) -> Result<()> {
    // With room for JSON's quotes.
    let sizes = [OUTPUT_BYTES / 10, OUTPUT_BYTES - 2];
    let tool =
        |bytes| format!("[tools.t{bytes}]\ncommand = ['sh', '-c', 'base64 -w0 /dev/urandom | head -c {bytes}']\n");
    let stage = &Place::new(setting, Some(&sizes.map(tool).concat())).await?.serve().await?;
    let (place, mut figures) = (&stage.place, Figures::new(setting, stage.process()));
    for bytes in sizes {
        let nodes = format!("{{big: {{type: NODE_TYPE_TOOL, tool_config: {{tool_name: t{bytes}}}}}}}");
        place.write("output.yaml", &format!("name: output\nnodes: {nodes}\n"))?;
        figures.about("", bytes);
        let run = figures.take("muster run", ROUNDS, async || place.cli_json(&["run", "output.yaml"])).await?;
        let (id, output) = (run["id"].as_str().unwrap_or_default(), &run["nodes"]["big"]["output"]);
        ensure!(output.as_str().is_some_and(|output| output.len() == bytes), "the output is not whole");
        let get = async || Ok(call!(stage.client.runs(), get_run, {"run_id": id}));
        let stored = figures.take("GetRun", ROUNDS, get).await?;
        ensure!(stored.nodes[0].output_json.trim_matches('"') == *output, "GetRun gives another output");
        let shown = figures.take("muster show", ROUNDS, async || place.cli_json(&["show", id])).await?;
        ensure!(shown == run, "`show` differs from `run`");
        let path = format!("/runs/{id}/node?id=big");
        figures.take("node page", ROUNDS, async || stage.page(&path, "[cut]", 1).await).await?;
    }
    Ok(())
}
