//! The server and the worker, each in its own process, on a fresh data folder.

use std::{env, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use musterd::{client::Client, proto::muster::IssueTokenRequest};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::workload;

pub struct Stage {
    /// As a service with the admin role.
    pub client: Client,
    pub server_pids: Vec<u32>,
    pub worker_pid: u32,
    processes: [Child; 2],
    _folder: TempDir,
}

impl Stage {
    /// `postgres` is a database's URL and its server's process id.
    pub async fn set(data: &Path, postgres: Option<(String, u32)>) -> Result<Self> {
        let folder = tempfile::tempdir_in(data)?;
        let muster = |arguments: &[&str]| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
            command.args(arguments).current_dir(&folder).env_clear().env("MUSTER_DATA_DIR", folder.path().join("data"));
            command.envs(postgres.iter().map(|(url, _)| ("MUSTER_DATABASE_URL", url))).kill_on_drop(true);
            command
        };
        let mut server = muster(&["serve", "--listen", "127.0.0.1:0"]).stderr(Stdio::piped()).spawn()?;
        let mut log = BufReader::new(server.stderr.take().context("no stderr")?).lines();
        let address = loop {
            let line = log.next_line().await?.context("the server did not start")?;
            match line.split_once("listening on ") {
                Some((_, address)) => break address.to_owned(),
                None => eprintln!("{line}"),
            }
        };
        tokio::spawn(async move { tokio::io::copy(&mut log.into_inner(), &mut tokio::io::stderr()).await });

        let token = muster(&["token", "service", "bench", "--role", "admin"]).output().await?;
        ensure!(token.status.success(), "{}", String::from_utf8_lossy(&token.stderr));
        let client = Client::connect(&address, &String::from_utf8(token.stdout)?)?;
        workload::apply(&client).await?;

        let for_worker = IssueTokenRequest { subject: "worker/bench".into(), ..Default::default() };
        let token = client.tenant().issue_token(for_worker).await?.into_inner().token;
        let mut worker = Command::new(env::current_exe()?);
        let worker = worker.args(["--work-for", &address]).env("MUSTER_TOKEN", token).kill_on_drop(true).spawn()?;
        Ok(Self {
            client,
            server_pids: server.id().into_iter().chain(postgres.map(|(_, pid)| pid)).collect(),
            worker_pid: worker.id().context("the worker did not start")?,
            processes: [worker, server],
            _folder: folder,
        })
    }

    pub async fn clear(mut self) -> Result<()> {
        for process in &mut self.processes {
            process.kill().await?;
        }
        Ok(())
    }
}
