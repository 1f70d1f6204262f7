//! 100 and 1,000 open event streams: each on a run of its own, all on one run, and all on the tenant.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use musterd::{client::Client, proto::muster::RunEvent};
use tonic::Streaming;

use crate::{
    figures::Figures,
    shapes::{self, APPROVAL, Shape, TRANSFORM},
    stage::{Setting, Stage, call},
};

const PER_CONNECTION: usize = 50;
/// An approval, and a chain that follows it.
const NODES: usize = 10;
const IDLE: std::time::Duration = std::time::Duration::from_secs(1);

pub async fn measure(setting: &Setting) -> Result<()> {
    let stage = &Stage::new(setting).await?;
    let kind = |node| if node == 0 { APPROVAL } else { TRANSFORM };
    stage.apply(&shapes::looped("watched", &Shape::Chain.inputs(NODES), kind)).await?;
    let mut figures = Figures::new(setting, stage.process());
    for count in [100, 1_000] {
        let connections = (0..count / PER_CONNECTION).map(|_| stage.connect(None)).collect::<Result<Vec<_>>>()?;
        let clients: Vec<_> = connections.iter().cycle().take(count).collect();
        for (subject, runs) in [("a run each", count), ("one run", 1)] {
            figures.about(subject, count);
            watch(stage, &mut figures, &clients, runs).await?;
        }
        figures.about("the tenant", count);
        subscribe(stage, &mut figures, &clients).await?;
    }
    Ok(())
}

async fn park(stage: &Stage) -> Result<String> {
    let id = stage.start("watched").await?;
    stage.parked(&id, 1).await.map(|()| id)
}

/// Its `server_cpu_ms` is what open streams cost while nothing happens.
async fn idle(figures: &mut Figures<'_>) -> Result<()> {
    figures
        .once("an idle second", async || {
            tokio::time::sleep(IDLE).await;
            Ok(())
        })
        .await
}

async fn to_the_end(events: &mut Streaming<RunEvent>) -> Result<()> {
    let mut completed = 0;
    while let Some(event) = events.message().await? {
        completed += usize::from(event.status == "completed");
    }
    ensure!(completed == NODES + 1, "a stream told of {completed} ends");
    Ok(())
}

async fn watch(stage: &Stage, figures: &mut Figures<'_>, clients: &[&Client], runs: usize) -> Result<()> {
    let runs = try_join_all((0..runs).map(|_| park(stage))).await?;
    let open = async |(client, id): (&&Client, &String)| anyhow::Ok(call!(client.runs(), watch_run, {"run_id": id}));
    let open = async || try_join_all(clients.iter().zip(runs.iter().cycle()).map(open)).await;
    let mut streams = figures.once("open", open).await?;
    idle(figures).await?;
    let finish = async || {
        let approved = try_join_all(runs.iter().map(|id| stage.approve(id, "n0")));
        tokio::try_join!(approved, try_join_all(streams.iter_mut().map(to_the_end))).map(drop)
    };
    figures.once("follow to the end", finish).await
}

async fn subscribe(stage: &Stage, figures: &mut Figures<'_>, clients: &[&Client]) -> Result<()> {
    let open = async |client: &&Client| anyhow::Ok(call!(client.daemon(), subscribe, {"event_types": ["status"]}));
    let mut streams = figures.once("open", async || try_join_all(clients.iter().map(open)).await).await?;
    idle(figures).await?;
    let finish = async || {
        stage.approve(&park(stage).await?, "n0").await?;
        for stream in &mut streams {
            for _start_and_end in 0..2 {
                stream.message().await?.context("a subscription ended")?;
            }
        }
        Ok(())
    };
    figures.once("follow to the end", finish).await
}
