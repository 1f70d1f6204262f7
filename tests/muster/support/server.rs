use std::{fs, path::PathBuf};

use musterd::{
    client::Client,
    proto::muster::{RunEvent, WatchRunRequest},
};
use serde_json::Value;
use tokio::process::Command;

use super::{Process, in_time};

/// A `muster serve` process.
pub struct Server {
    pub process: Process,
    pub address: String,
    /// The operator's.
    pub token: String,
    command: Command,
}

impl Server {
    pub async fn start(mut command: Command, data_dir: PathBuf) -> Self {
        let mut process = Process::start(command.env("MUSTER_LISTEN", "127.0.0.1:0"));
        let address = process.says("listening on ").await;
        let notices =
            fs::read_dir(data_dir.join("servers")).unwrap().flatten().flat_map(|entry| fs::read(entry.path()));
        let mut notices = notices.flat_map(|bytes| serde_json::from_slice::<Value>(&bytes));
        let notice = notices.find(|notice| notice["address"] == address).unwrap();
        Self { process, address, token: notice["operator_token"].as_str().unwrap().to_owned(), command }
    }

    /// A new connection, as the operator.
    pub fn client(&self) -> Client {
        Client::connect(&self.address, &self.token).unwrap()
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.process.kill().await;
    }

    /// Starts it again on the same port, after it has ended.
    pub async fn restart(&mut self) {
        assert!(self.try_restart().await, "the server ended as it started");
    }

    /// The same, and says whether it came to listen.
    pub async fn try_restart(&mut self) -> bool {
        self.process = Process::start(self.command.env("MUSTER_LISTEN", &self.address));
        self.process.may_say("listening on ").await.is_some()
    }

    /// The run's first event that `wanted` picks, whether it is past or still to come.
    pub async fn event(&self, run_id: &str, mut wanted: impl FnMut(&RunEvent) -> bool) -> RunEvent {
        in_time("an event", async {
            let request = WatchRunRequest { run_id: run_id.into(), since_seq: 0 };
            let mut events = self.client().runs().watch_run(request).await.unwrap().into_inner();
            loop {
                let event = events.message().await.unwrap().expect("the run ended without the event");
                if wanted(&event) {
                    return event;
                }
            }
        })
        .await
    }
}
