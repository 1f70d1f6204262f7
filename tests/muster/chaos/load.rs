//! Clients that start runs and follow them, repeat what got no answer, and keep all that they were told.

use std::{
    cell::{Cell, RefCell},
    error::Error,
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join_all;
use musterd::{client::Client, proto::muster};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use crate::server::tenant::{job_mission, start_request, tool_node};

pub const MAX_PASSES: usize = 2;
/// A run that takes longer counts as lost.
const PATIENCE: Duration = Duration::from_mins(4);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// Tool `a`, and in some runs then `b` and `c` side by side, which repeat its nonce.
    Graph,
    /// A job whose verifier wants this many turns, which may be more than it gets.
    Job { turns: usize },
}

/// A run whose start was acknowledged, and the events that its client was sent as they happened.
#[derive(Debug, Clone)]
pub struct Record {
    pub id: String,
    pub kind: Kind,
    pub events: Vec<muster::RunEvent>,
}

pub struct Load {
    pub started: Cell<usize>,
    /// How often a client has been told that work went back to its queue because its worker fell silent.
    pub lost_leases: Cell<usize>,
    /// Once this is set, no more runs start.
    pub is_over: Cell<bool>,
    job_percent: usize,
    remotes: usize,
    rng: RefCell<Rng>,
}

impl Load {
    pub fn new(rng: Rng, job_percent: usize, remotes: usize) -> Self {
        Self {
            started: Cell::new(0),
            lost_leases: Cell::new(0),
            is_over: Cell::new(false),
            job_percent,
            remotes,
            rng: rng.into(),
        }
    }

    /// Each client has a connection of its own, and one run at a time.
    pub async fn drive(&self, clients: usize, address: &str, token: &str) -> Vec<Record> {
        let clients = (0..clients).map(async |_| {
            let (client, mut records) = (Client::connect(address, token).unwrap(), Vec::new());
            while !self.is_over.get() {
                self.started.set(self.started.get() + 1);
                let (kind, mission) = self.draw();
                let id = start(&client, &mission).await;
                let see = |event: &muster::RunEvent| {
                    self.lost_leases
                        .set(self.lost_leases.get() + usize::from(event.message.ends_with("its worker was lost")));
                };
                records.push(Record { events: follow_with(&client, &id, see).await, id, kind });
            }
            records
        });
        join_all(clients).await.concat()
    }

    fn draw(&self) -> (Kind, Value) {
        let mut rng = self.rng.borrow_mut();
        if rng.usize(..100) < self.job_percent {
            let turns = [1, 1, 1, 1, 1, 1, 2, 2, 2, MAX_PASSES + 1][rng.usize(..10)];
            return (Kind::Job { turns }, job(&format!("turns {turns} free"), MAX_PASSES, rng.usize(..self.remotes)));
        }
        let mut nodes = json!({"a": tool_node(json!({}), &[])});
        if rng.usize(..5) == 0 {
            for name in ["b", "c"] {
                nodes[name] = tool_node(json!({"after": "{{nodes.a.nonce}}"}), &["a"]);
            }
        }
        (Kind::Graph, json!({"name": "graph", "nodes": nodes}))
    }
}

pub fn job(goal: &str, max_passes: usize, remote: usize) -> Value {
    job_mission(&[
        ("/job_config/job/goal", json!(goal)),
        ("/job_config/job/repositories/0/project", json!(format!("acme/{remote}"))),
        ("/job_config/max_passes", json!(max_passes)),
    ])
}

pub async fn start(client: &Client, mission: &Value) -> String {
    let request = start_request(mission);
    persist(async || client.runs().start_run(request.clone()).await).await.expect("a start got no answer");
    request.run_id
}

/// The run's events, as far as they could be had. A stream that breaks is opened again after the last.
pub async fn follow(client: &Client, id: &str) -> Vec<muster::RunEvent> {
    follow_with(client, id, |_| {}).await
}

async fn follow_with(client: &Client, id: &str, see: impl Fn(&muster::RunEvent)) -> Vec<muster::RunEvent> {
    let mut events = Vec::<muster::RunEvent>::new();
    let rest = async || {
        let since_seq = events.last().map_or(0, |event| event.seq);
        let request = muster::WatchRunRequest { run_id: id.into(), since_seq };
        let mut stream = client.runs().watch_run(request).await?.into_inner();
        while let Some(event) = stream.message().await? {
            see(&event);
            events.push(event);
        }
        Ok::<_, Status>(())
    };
    persist(rest).await;
    events
}

/// Repeats `call` through outages. `None` if they never end, or if there is no such run.
pub async fn persist<T>(mut call: impl AsyncFnMut() -> Result<T, Status>) -> Option<T> {
    let tries = async {
        loop {
            match call().await {
                Ok(answer) => return Some(answer),
                Err(status) if status.code() == Code::NotFound => return None,
                // Only a status that was made on this side, from a broken connection, has a source.
                Err(status) => assert!(status.code() == Code::Unavailable || status.source().is_some(), "{status:?}"),
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENCE, tries).await.ok().flatten()
}
