//! `muster serve` on a new database, and the three ways to it: gRPC, the CLI and the console.

use std::{env, fs, path::PathBuf, process::Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use musterd::{
    client::Client,
    plan,
    proto::{self, muster::ApplyMissionRequest},
};
use sea_orm::{ConnectionTrait, Database};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::{muster, timed};

/// An admin's URL, as `tests/with-postgres` gives it.
pub const POSTGRES: &str = "MUSTER_TEST_POSTGRES";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Store {
    Postgres,
    Sqlite,
}

pub struct Setting {
    pub case: String,
    pub store: Store,
    pub data: PathBuf,
}

/// What outlasts a server.
pub struct Place {
    pub folder: TempDir,
    pub postgres: Option<String>,
}

pub struct Stage {
    /// As a user with the admin role.
    pub client: Client,
    server: Child,
    pub place: Place,
    address: String,
    token: String,
    http: reqwest::Client,
    cookie: String,
    key: String,
}

/// Calls a method with a request in its JSON form, and gives the answer.
macro_rules! call {
    ($service:expr, $method:ident, $($json:tt)+) => {
        $service.$method($crate::stage::request(serde_json::json!($($json)+))?).await?.into_inner()
    };
}
pub(crate) use call;

pub fn request<M: prost::Name + Default>(json: Value) -> Result<tonic::Request<M>> {
    Ok(tonic::Request::new(proto::json::decode(&json.to_string())?))
}

impl Place {
    /// Without a `config`, the server has no worker.
    pub async fn new(setting: &Setting, config: Option<&str>) -> Result<Self> {
        let mut place = Self { folder: tempfile::tempdir_in(&setting.data)?, postgres: None };
        if setting.store == Store::Postgres {
            let (mut url, name) = (url::Url::parse(&env::var(POSTGRES)?)?, format!("wide_{}", fastrand::u64(..)));
            Database::connect(url.as_str()).await?.execute_unprepared(&format!("CREATE DATABASE {name}")).await?;
            url.set_path(&name);
            place.postgres = Some(url.into());
        }
        if let Some(config) = config {
            place.write("muster.toml", config)?;
        }
        Ok(place)
    }

    pub fn write(&self, file: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.folder.path().join(file), text)?)
    }

    fn command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = muster(self.folder.path());
        command.args(arguments).envs(self.postgres.iter().map(|url| ("MUSTER_DATABASE_URL", url)));
        command
    }

    /// Its stdout.
    pub fn cli(&self, arguments: &[&str]) -> Result<String> {
        Ok(timed(&mut self.command(arguments))?.0)
    }

    pub fn cli_json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.cli(&[arguments, &["--json"]].concat())?)?)
    }

    pub async fn serve(self) -> Result<Stage> {
        let mut server = Command::from(self.command(&["serve", "--listen", "127.0.0.1:0"]));
        let mut server = server.stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (mut log, mut said) = (BufReader::new(server.stderr.take().context("no stderr")?).lines(), String::new());
        let address = loop {
            let line = log.next_line().await?.with_context(|| format!("the server did not start: {said}"))?;
            match line.split_once("listening on ") {
                Some((_, address)) => break address.to_owned(),
                None => said += &line,
            }
        };
        tokio::spawn(async move { tokio::io::copy(&mut log.into_inner(), &mut tokio::io::sink()).await });
        let token = self.cli(&["token", "user", "bench", "--role", "admin"])?.trim().to_owned();

        let http = reqwest::Client::builder().no_proxy().build()?;
        let sign_in = http.post(format!("http://{address}/sign-in")).header("muster-key", "none");
        let sign_in = sign_in.header("content-type", "application/x-www-form-urlencoded");
        let answer = sign_in.body(format!("token={token}")).send().await?.error_for_status()?;
        let cookie = answer.headers()["set-cookie"].to_str()?.split(';').next().unwrap_or_default().to_owned();
        let key = answer.headers()["muster-key"].to_str()?.to_owned();
        Ok(Stage { client: Client::connect(&address, &token)?, server, place: self, address, token, http, cookie, key })
    }
}

impl Stage {
    pub async fn new(setting: &Setting) -> Result<Self> {
        Place::new(setting, None).await?.serve().await
    }

    pub fn process(&self) -> Option<u32> {
        self.server.id()
    }

    pub async fn stop(mut self) -> Result<Place> {
        self.server.kill().await?;
        Ok(self.place)
    }

    /// A connection of its own, as `token` or else as the admin.
    pub fn connect(&self, token: Option<&str>) -> Result<Client> {
        Ok(Client::connect(&self.address, token.unwrap_or(&self.token))?)
    }

    /// Gets a page of the console, which must have `mark` at least so many times.
    pub async fn page(&self, path: &str, mark: &str, marks: usize) -> Result<()> {
        let request = self
            .http
            .get(format!("http://{}{path}", self.address))
            .header("cookie", &self.cookie)
            .header("muster-key", &self.key);
        let found = request.send().await?.error_for_status()?.text().await?.matches(mark).count();
        ensure!(found >= marks, "{path} has `{mark}` {found} times, and not {marks}");
        Ok(())
    }

    /// Stores a mission or a Loop.
    pub async fn apply(&self, file: &str) -> Result<()> {
        let definition = Some(plan::load(file).map_err(|problems| anyhow!("{problems:?}"))?.definition);
        self.client.tenant().apply_mission(ApplyMissionRequest { definition }).await?;
        Ok(())
    }

    /// Returns the run's id at once.
    pub async fn start(&self, name: &str) -> Result<String> {
        Ok(call!(self.client.runs(), start_run, {"name": name}).id)
    }

    /// Returns once so many of the run's nodes wait at a gate.
    pub async fn parked(&self, run_id: &str, gates: usize) -> Result<()> {
        let (mut events, mut parked) = (call!(self.client.runs(), watch_run, {"run_id": run_id}), 0);
        while parked < gates {
            let event = events.message().await?.context("the run ended before it parked")?;
            parked += usize::from(!event.node_id.is_empty() && event.status == "waiting");
        }
        Ok(())
    }

    pub async fn approve(&self, run_id: &str, node_id: &str) -> Result<()> {
        call!(self.client.gates(), decide_gate, {"run_id": run_id, "node_id": node_id, "action": "approve"});
        Ok(())
    }
}
