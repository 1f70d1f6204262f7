//! The `fanout` workload: 1,000 tool nodes at once, and a join that gathers what they gave.

use std::{collections::HashMap, time::Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, json};

use crate::{
    figures::{Figures, named, percentile, sorted_ms},
    payload::payload,
    stage::{self, Stage},
    usage::Usage,
};

pub const BRANCHES: u32 = 1_000;
const WARM_UPS: usize = 2;
const SAMPLES: usize = 3;

pub async fn measure(stage: &Stage) -> Result<Figures> {
    let branches = (0..BRANCHES).map(|index| {
        let tool = json!({"tool_name": "branch", "input": {"index": index.to_string()}});
        (format!("branch-{index}"), json!({"type": "NODE_TYPE_TOOL", "tool_config": tool}))
    });
    let mut nodes = Map::from_iter(branches);
    let join = json!({"type": "NODE_TYPE_JOIN", "join_config": {"wait_for": Vec::from_iter(nodes.keys()), "strategy": "MERGE_STRATEGY_CONCAT"}});
    nodes.insert("join".to_owned(), join);
    stage::apply(stage.client(), &json!({"name": "fanout", "nodes": nodes}).to_string()).await?;

    let (mut spans, before) = (Vec::new(), Usage::read(stage));
    for _ in 0..WARM_UPS + SAMPLES {
        let start = Instant::now();
        let run = stage::run(stage.client(), "fanout").await?;
        spans.push(start..Instant::now());
        ensure!(run.status == "completed", "{:?}", run.error);
        let outputs: HashMap<_, _> = run.nodes.iter().map(|node| (node.id.as_str(), &node.output_json)).collect();
        let joined = outputs.get("join").context("the run has no join")?;
        for index in 0..BRANCHES {
            let (given, kept) = (payload(&run.id, "branch", index), outputs.get(format!("branch-{index}").as_str()));
            ensure!(kept.is_some_and(|kept| kept.contains(given)) && joined.contains(given), "branch {index} is wrong");
        }
    }
    Ok(named([
        ("steps", BRANCHES.into()),
        ("wall_ms", percentile(&sorted_ms(spans[WARM_UPS..].iter()), 50)),
        ("other_cores", Usage::read(stage).other_cores(&before)),
    ]))
}
