//! What an operator does to servers, their database and their key.

mod backups;
mod draining;
mod formats;
mod keys;
mod listener;
mod metrics;
mod readiness;
mod retention;
mod tallies;
mod traces;

use sea_orm::{ConnectionTrait, Database, DatabaseConnection, Statement};
use serde_json::Value;

use super::scan_fix_verify;
use crate::support::{Finished, Process, Project, Server, in_time};

const SECRET: &str = "a-secret-for-the-tests";

async fn database(project: &Project) -> DatabaseConnection {
    let url = match project.env.get("MUSTER_DATABASE_URL") {
        Some(url) => url.to_str().unwrap().to_owned(),
        None => format!("sqlite://{}", project.data_dir().join("muster.db").display()),
    };
    Database::connect(url).await.unwrap()
}

async fn sql(project: &Project, statement: &str) {
    let database = database(project).await;
    database.execute_unprepared(statement).await.unwrap();
    database.close().await.unwrap();
}

pub async fn count(project: &Project, rows: &str) -> i64 {
    let database = database(project).await;
    let query = Statement::from_string(database.get_database_backend(), format!("SELECT count(*) FROM {rows}"));
    let count = database.query_one_raw(query).await.unwrap().unwrap().try_get_by_index(0).unwrap();
    database.close().await.unwrap();
    count
}

async fn stop(server: Server) {
    server.process.signal(rustix::process::Signal::TERM);
    server.process.finish().await.exits(0);
}

async fn with_token(project: &Project, token: &str, args: &[&str]) -> Finished {
    Process::start(project.command(args).env("MUSTER_TOKEN", token)).finish().await
}

async fn set_secret(project: &Project) {
    project.spawn(&["secret", "set", "kept"]).feed(SECRET.as_bytes()).await.finish().await.ok();
}

/// Shows the stored secret to a tool, which compares it.
async fn assert_secret_opens(project: &Project) {
    project.script("compare.sh", &format!("[ \"$KEPT\" = {SECRET} ]"));
    project.write("compare.toml", "[tools.compare]\ncommand = ['./compare.sh']\nenv = { KEPT = { secret = 'kept' } }");
    let node = "{id: compare, type: NODE_TYPE_TOOL, tool_config: {tool_name: compare}}";
    project.write("compare.yaml", format!("name: compare\nversion: 1.0.0\nnodes:\n  compare: {node}"));
    project.muster(&["run", "compare.yaml", "--config", "compare.toml"]).await.exits(0);
}

/// Runs the mission of [`scan_fix_verify`] to its end.
async fn finished_run(project: &Project) -> Value {
    project.open_gate("second-turn");
    project.muster(&["run", "mission.yaml", "--json"]).await.exits(0).json()
}

/// Returns once `path` on the server answers with `status`, and gives the body.
async fn answers(address: &str, path: &str, status: u16) -> String {
    let url: url::Url = format!("http://{address}{path}").parse().unwrap();
    let client = musterd::connector::http::client(&url, &[]).build().unwrap();
    in_time(path, async {
        loop {
            let response = client.get(url.clone()).send().await.unwrap();
            if response.status() == status {
                return response.text().await.unwrap();
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    })
    .await
}
