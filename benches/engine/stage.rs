//! The servers and their workers, each in its own process, on a fresh data folder.

use std::{cell::Cell, env, path::Path, process::Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use musterd::{
    client::Client,
    plan,
    proto::muster::{ApplyMissionRequest, IssueTokenRequest, Run, StartRunRequest, start_run_request::Mission},
    types::RunId,
};
use sea_orm::sqlx::{self, Connection, PgConnection};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{Workload, verify_loop};

pub struct Stage {
    /// The jobs are done by external members.
    pub external: bool,
    /// One for each replica, as a user with the admin role.
    clients: Vec<Client>,
    calls: Cell<usize>,
    token: String,
    workers: Vec<Child>,
    servers: Vec<Child>,
    postgres: Option<(String, u32)>,
    folder: TempDir,
}

impl Stage {
    /// `postgres` is a database's URL and its server's process id.
    pub async fn set(
        data: &Path,
        postgres: Option<(String, u32)>,
        replicas: usize,
        workload: Workload,
    ) -> Result<Self> {
        let (folder, external) = (tempfile::tempdir_in(data)?, workload == Workload::Unary);
        let (clients, calls, token, workers, servers) = Default::default();
        let mut stage = Self { external, clients, calls, token, workers, servers, postgres, folder };
        for replica in 0..replicas {
            let (server, address) = stage.serve(replica).await?;
            stage.servers.push(server);
            let token = stage.muster(replica).args(["token", "user", "bench", "--role", "admin"]).output().await?;
            ensure!(token.status.success(), "{}", String::from_utf8_lossy(&token.stderr));
            stage.token = String::from_utf8(token.stdout)?;
            let client = Client::connect(&address, &stage.token)?;
            verify_loop::apply(&client).await?;

            // Outsiders make their own tokens.
            let token = if external { stage.token.clone() } else { issue(&client, "worker/bench").await? };
            let mut worker = Command::new(env::current_exe()?);
            worker.args(["--workload", &workload.to_string(), "--work-for", &address]).env("MUSTER_TOKEN", token);
            let mut worker = worker.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
            let said = BufReader::new(worker.stdout.take().context("no stdout")?).lines().next_line().await?;
            said.context("the worker did not start")?;
            stage.workers.push(worker);
            stage.clients.push(client);
        }
        Ok(stage)
    }

    fn muster(&self, replica: usize) -> Command {
        let (mut command, folder) = (Command::new(env!("CARGO_BIN_EXE_muster")), self.folder.path());
        command.current_dir(folder).env_clear().kill_on_drop(true);
        command.env("MUSTER_DATA_DIR", folder.join(replica.to_string())).env("MUSTER_KEY_FILE", folder.join("0/key"));
        command.envs(self.postgres.iter().map(|(url, _)| ("MUSTER_DATABASE_URL", url)));
        command
    }

    /// With its address.
    async fn serve(&self, replica: usize) -> Result<(Child, String)> {
        let mut server =
            self.muster(replica).args(["serve", "--listen", "127.0.0.1:0"]).stderr(Stdio::piped()).spawn()?;
        let mut log = BufReader::new(server.stderr.take().context("no stderr")?).lines();
        let address = loop {
            let line = log.next_line().await?.context("the server did not start")?;
            match line.split_once("listening on ") {
                Some((_, address)) => break address.to_owned(),
                None => eprintln!("{line}"),
            }
        };
        tokio::spawn(async move { tokio::io::copy(&mut log.into_inner(), &mut tokio::io::stderr()).await });
        Ok((server, address))
    }

    /// Each replica's in turn.
    pub fn client(&self) -> &Client {
        &self.clients[self.calls.replace(self.calls.get() + 1) % self.clients.len()]
    }

    /// Muster's first, and PostgreSQL's last.
    pub fn server_pids(&self) -> Vec<u32> {
        self.servers.iter().filter_map(Child::id).chain(self.postgres.as_ref().map(|(_, pid)| *pid)).collect()
    }

    pub fn worker_pids(&self) -> Vec<u32> {
        self.workers.iter().filter_map(Child::id).collect()
    }

    async fn database(&self) -> Result<Option<PgConnection>> {
        let Some((url, _)) = &self.postgres else { return Ok(None) };
        Ok(Some(PgConnection::connect(url).await?))
    }

    /// It ends when the connection is dropped.
    pub async fn open_transaction(&self) -> Result<PgConnection> {
        let mut connection = self.database().await?.context("this workload needs PostgreSQL")?;
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM workers";
        sqlx::raw_sql(begin).execute(&mut connection).await?;
        Ok(connection)
    }

    /// By PostgreSQL's own count, which may be a second behind.
    pub async fn commits_undone(&self) -> Result<f64> {
        let Some(mut connection) = self.database().await? else { return Ok(0.0) };
        let count = "SELECT xact_rollback::float8 FROM pg_stat_database WHERE datname = current_database()";
        Ok(sqlx::query_scalar(count).fetch_one(&mut connection).await?)
    }

    /// With `kill -9`.
    pub async fn clear(&mut self) -> Result<()> {
        for mut process in self.workers.drain(..).chain(self.servers.drain(..)) {
            process.kill().await?;
        }
        Ok(())
    }

    /// One server, after [`clear`](Self::clear).
    pub async fn restart(&mut self) -> Result<()> {
        let (server, address) = self.serve(0).await?;
        (self.servers, self.clients) = (vec![server], vec![Client::connect(&address, &self.token)?]);
        Ok(())
    }
}

pub async fn issue(client: &Client, subject: &str) -> Result<String> {
    let request = IssueTokenRequest { subject: subject.into(), ..Default::default() };
    Ok(client.tenant().issue_token(request).await?.into_inner().token)
}

/// Stores a mission or a Loop.
pub async fn apply(client: &Client, source: &str) -> Result<()> {
    let definition = plan::load(source).map_err(|problems| anyhow!("{problems:?}"))?.definition;
    client.tenant().apply_mission(ApplyMissionRequest { definition: Some(definition) }).await?;
    Ok(())
}

pub fn start_of(name: &str) -> StartRunRequest {
    let (run_id, mission) = (RunId::generate().to_string(), Some(Mission::Name(name.into())));
    StartRunRequest { run_id, mission, ..Default::default() }
}

/// To its end.
pub async fn run(client: &Client, name: &str) -> Result<Run> {
    Ok(client.runs().start_run(StartRunRequest { wait: true, ..start_of(name) }).await?.into_inner())
}
