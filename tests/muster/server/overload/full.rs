//! Real full disks: a small tmpfs, which only the process under test has mounted.

use std::{fs, io::Write, path::PathBuf};

use musterd::proto::muster::work_result::Outcome;
use sea_orm::ConnectionTrait;
use tonic::Code;

use crate::{
    server::{
        outsiders::eventually,
        stand_in::StandIn,
        tenant::{Tenant, refused, start_request, tool_mission},
    },
    support::{Project, Server},
};

/// A file that takes up what is left of the disk.
struct Filler(PathBuf);

impl Filler {
    fn fill(&self) {
        let mut file = fs::File::create(&self.0).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
    }

    fn remove(&self) {
        fs::remove_file(&self.0).unwrap();
    }
}

/// Serves with `folder`, of the data folder, on a disk of 32 MiB.
async fn on_small_disk(project: Project, folder: &str) -> (Tenant, Filler) {
    let (disk, notices) = (project.data_dir().join(folder), project.data_dir().join("servers"));
    for folder in [&disk, &notices] {
        fs::create_dir_all(folder).unwrap();
    }
    let mut command = project.program("bwrap");
    command.args(["--die-with-parent", "--dev-bind", "/", "/", "--size", "33554432", "--tmpfs"]).arg(&disk);
    command.arg("--bind").args([&notices, &notices]).args([env!("CARGO_BIN_EXE_muster"), "serve"]);
    let server = Server::start(command, project.data_dir()).await;
    let notice = fs::read(fs::read_dir(notices).unwrap().next().unwrap().unwrap().path()).unwrap();
    let pid = serde_json::from_slice::<serde_json::Value>(&notice).unwrap()["pid"].clone();
    let filler = Filler(format!("/proc/{pid}/root{}/filler", disk.display()).into());
    (Tenant { client: server.client(), server, project }, filler)
}

/// A result that is handed in while the disk is full is not lost.
async fn refuses_and_heals(tenant: &Tenant, fill: impl Future<Output = ()>, free: impl Future<Output = ()>) {
    let (mut worker, id) = (tenant.worker().await, tenant.start(&tool_mission()).await);
    let (work, result) = (worker.assignment().await, Outcome::OutputJson("42".into()));
    fill.await;
    let message = musterd::proto::muster::WorkResult { work_id: work.work_id.clone(), outcome: Some(result.clone()) };
    worker.send(musterd::proto::muster::link_request::Message::Result(message));
    let request = start_request(&tool_mission());
    refused(tenant.client.runs().start_run(request.clone()).await, Code::Unavailable, "its disk is full");
    assert_eq!(tenant.run(&id).await.status, "running");

    free.await;
    let (client, hello) = (worker.client.clone(), worker.hang_up());
    let mut worker = eventually("a link", async || StandIn::link(client.clone(), hello.clone()).await.ok()).await;
    assert!(worker.answer(&work, result).await);
    assert_eq!(tenant.ended(&id).await.nodes[0].output_json, "42");
    tenant.client.runs().start_run(request).await.unwrap();
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn sqlite_on_a_full_disk_says_so_loses_nothing_and_heals() {
    let mut project = Project::new().await;
    project.env.remove("MUSTER_DATABASE_URL");
    let (tenant, filler) = on_small_disk(project, "").await;
    refuses_and_heals(&tenant, async { filler.fill() }, async { filler.remove() }).await;
}

/// The tests share one PostgreSQL, whose disk is not theirs to fill. So a trigger gives its answer.
#[tokio::test]
#[ignore = "run by tests/full"]
async fn postgres_that_answers_53100_is_said_to_be_full_loses_nothing_and_heals() {
    let tenant = Tenant::new().await;
    let database =
        sea_orm::Database::connect(tenant.project.env["MUSTER_DATABASE_URL"].to_str().unwrap()).await.unwrap();
    let fill = "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'; \
                CREATE TRIGGER no_room BEFORE INSERT ON events EXECUTE FUNCTION no_room()";
    let sql = async |statement: &str| {
        database.execute_unprepared(statement).await.unwrap();
    };
    refuses_and_heals(&tenant, sql(fill), sql("DROP TRIGGER no_room ON events")).await;
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn work_waits_while_its_workers_disk_is_full_and_a_failure_for_lack_of_room_is_tried_again() {
    let project = Project::new().await;
    project.write("muster.toml", "[tools.scanner]\ncommand = ['./scan.sh']\nread = ['gates']");
    project.script("scan.sh", "gate go; head -c 2000000 /dev/zero > large; echo 42");
    let (tenant, filler) = on_small_disk(project, "work").await;
    let id = tenant.start(&tool_mission()).await;
    let summary = async |words: &str| {
        eventually(words, async || tenant.run(&id).await.nodes[0].summary.contains(words).then_some(())).await
    };
    let started = |folder: fs::DirEntry| fs::read_dir(folder.path()).unwrap().next().is_some();
    let folders = || fs::read_dir(filler.0.parent().unwrap()).unwrap().flatten();
    eventually("the tool's folder", async || folders().any(started).then_some(())).await;
    filler.fill();
    tenant.project.open_gate("go");
    summary("room on its worker's disk").await;
    filler.remove();
    assert_eq!(tenant.ended(&id).await.nodes[0].output_json, "42");
}
