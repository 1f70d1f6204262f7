//! The data folder, and how commands find or start a server on it.

use std::{fs, io::ErrorKind, net::TcpListener, os::unix::fs::PermissionsExt, path::Path};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use super::{assert_pushed_after_two_passes, scan_fix_verify};
use crate::support::{Process, Project, Upstream};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_never_dialled(listener: &TcpListener) {
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn commands_that_race_to_start_a_server_all_work() {
    let (mut project, _) = scan_fix_verify().await;
    // Far longer than the test may take, so each worker must hand its work back.
    project.env.insert("MUSTER_LEASE", "1h".into());
    let run = ["run", "scan.yaml", "--var", "word=w"];
    let commands = [&["runs"][..], &run, &["bank", "list"], &run, &["token", "worker", "w"], &run, &["runs"]];
    for finished in join_all(commands.map(|args| project.muster(args))).await {
        finished.exits(0);
    }
    let runs = project.muster(&["runs", "--json"]).await.json();
    assert_eq!(runs.as_array().unwrap().iter().map(|run| &run["status"]).collect::<Vec<_>>(), ["completed"; 3]);
}

#[tokio::test]
async fn a_watcher_takes_over_when_the_command_whose_server_it_uses_is_killed() {
    let (mut project, upstream) = scan_fix_verify().await;
    project.env.insert("MUSTER_LEASE", "2s".into());
    let mut first = project.spawn(&["run", "mission.yaml"]);
    let mut second = project.spawn(&["watch", &first.says("  run ").await, "--json"]);
    second.says("expected 42").await;
    first.kill().await;
    project.open_gate("second-turn");
    assert_pushed_after_two_passes(&second.finish().await.exits(0).json(), &upstream);
}

#[tokio::test]
async fn a_worker_waits_for_the_server_of_its_folder_and_follows_it_to_another_port() {
    let (project, _) = scan_fix_verify().await;
    fs::rename(project.path("muster.toml"), project.path("worker.toml")).unwrap();
    let mut worker = project.spawn(&["worker", "--config", "worker.toml"]);
    worker.says("waiting for a server").await;
    let mut first = project.serve(&[]).await;
    worker.says("worker ready").await;
    first.kill().await;
    let _second = project.serve(&[]).await;
    project.muster(&["run", "scan.yaml", "--var", "word=w"]).await.exits(0);
}

#[tokio::test]
async fn the_data_folder_and_the_operators_token_are_private() {
    let project = Project::new().await;
    fs::create_dir(project.data_dir()).unwrap();
    let server = project.serve(&[]).await;
    let notices = || fs::read_dir(project.data_dir().join("servers")).unwrap();
    assert_eq!(mode(&project.data_dir()), 0o700);
    assert_eq!(mode(&notices().next().unwrap().unwrap().path()), 0o600);

    server.process.signal(Signal::INT);
    server.process.finish().await.exits(0);
    assert_eq!(notices().count(), 0);
}

#[tokio::test]
async fn the_address_of_a_killed_server_is_not_trusted() {
    let project = Project::new().await;
    let mut server = project.serve(&[]).await;
    server.kill().await;
    let newcomer = TcpListener::bind(&server.address).unwrap();
    assert_eq!(project.muster(&["runs", "--json"]).await.exits(0).json(), json!([]));
    project.muster(&["runs", "--server", &server.address]).await.exits(1).said("MUSTER_TOKEN");
    assert_never_dialled(&newcomer);
}

#[tokio::test]
async fn the_operators_token_goes_to_its_own_server_and_to_no_other() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    project.muster(&["runs", "--server", &format!("http://{}", server.address)]).await.exits(0);
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    project.muster(&["runs", "--server", &other.local_addr().unwrap().to_string()]).await.exits(1).said("MUSTER_TOKEN");
    assert_never_dialled(&other);
}

#[tokio::test]
async fn a_server_that_cannot_be_reached_is_named_at_once() {
    let project = Project::new().await;
    let mut server = project.serve(&[]).await;
    server.kill().await;
    let mut command = project.command(&["runs", "--server", &server.address]);
    let finished = Process::start(command.env("MUSTER_TOKEN", &server.token)).finish().await;
    finished.exits(1).said(&format!("cannot reach a server at {}", server.address));
}

#[tokio::test]
async fn a_second_server_shares_the_folder_only_on_postgresql() {
    let project = Project::new().await;
    let first = project.serve(&[]).await;
    if project.env.contains_key("MUSTER_DATABASE_URL") {
        assert_ne!(project.serve(&[]).await.address, first.address);
    } else {
        project.muster(&["serve", "--listen", "127.0.0.1:0"]).await.exits(1).said(&first.address);
    }
    project.muster(&["runs"]).await.exits(0);
}

#[tokio::test]
async fn a_data_folder_in_a_repository_must_be_ignored_unless_the_repository_is_home() {
    let mut project = Project::new().await;
    Upstream::git_in(&project.path(""), &["init"]);
    project.muster(&["runs", "--data-dir", "state/muster"]).await.exits(2).said("inside the git repository");
    assert!(!project.path("state").exists());
    project.write(".gitignore", "muster/\n");
    project.muster(&["runs", "--data-dir", "state/muster"]).await.exits(0);

    // The database stays with the key in that folder, so the next folder gets its own.
    project.env.retain(|variable, _| !variable.starts_with("MUSTER_DATA"));
    Upstream::git_in(Path::new(&project.env["HOME"]), &["init"]);
    project.muster(&["runs"]).await.exits(0);
    assert!(project.path("../home/.local/share/muster/key").exists());
}

#[tokio::test]
async fn serve_refuses_an_address_beyond_loopback_without_a_proxy() {
    let project = Project::new().await;
    project.muster(&["serve", "--listen", "0.0.0.0:0"]).await.exits(2).said("--behind-proxy");
}

#[tokio::test]
async fn detach_needs_a_running_server() {
    let (project, _) = scan_fix_verify().await;
    project.muster(&["run", "mission.yaml", "--detach"]).await.exits(1).said("muster serve");
    assert_eq!(project.muster(&["runs", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn serve_waits_for_a_command_that_holds_the_folder_and_then_finishes_its_run() {
    let (mut project, upstream) = scan_fix_verify().await;
    // Only on SQLite does a server hold the folder.
    project.env.remove("MUSTER_DATABASE_URL");
    let mut run = project.spawn(&["run", "mission.yaml"]);
    let id = run.says("  run ").await;
    let mut serve = project.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    serve.says("waiting for process").await;
    run.signal(Signal::TERM);
    run.finish().await.exits(143);
    serve.says("listening on").await;
    project.open_gate("second-turn");
    assert_pushed_after_two_passes(&project.muster(&["watch", &id, "--json"]).await.exits(0).json(), &upstream);
}

#[tokio::test]
async fn a_worker_that_stops_just_after_its_server_still_hands_its_work_back() {
    let (mut project, upstream) = scan_fix_verify().await;
    project.env.insert("MUSTER_LEASE", "1h".into());
    project.write("host.toml", "[tools.scanner]\ncommand = ['sleep', '600']");
    let mut host = project.spawn(&["run", "scan.yaml", "--var", "word=w", "--config", "host.toml"]);
    host.says("  run ").await;
    let mut guest = project.spawn(&["run", "mission.yaml"]);
    let id = guest.says("  run ").await;
    guest.says("turn 2").await;

    guest.signal(Signal::STOP);
    host.signal(Signal::TERM);
    host.finish().await.exits(143);
    guest.signal(Signal::TERM);
    guest.signal(Signal::CONT);
    guest.finish().await.exits(143);
    project.open_gate("second-turn");
    assert_pushed_after_two_passes(&project.muster(&["watch", &id, "--json"]).await.exits(0).json(), &upstream);
}

/// Two projects with the same names on one data folder. Each agent signs its work with its project's place in the list.
async fn twin_projects() -> [(Project, Upstream); 2] {
    let mut twins = [scan_fix_verify().await, scan_fix_verify().await];
    twins[1].0.env = twins[0].0.env.clone();
    for (number, (project, _)) in twins.iter().enumerate() {
        let agent = fs::read_to_string(project.path("agent.sh")).unwrap();
        project.write("agent.sh", format!("{agent}echo {number} >> signed"));
    }
    twins
}

#[track_caller]
fn assert_done_by(number: usize, run: &serde_json::Value, upstream: &Upstream) {
    assert_pushed_after_two_passes(run, upstream);
    let signed = upstream.git(&["show", &format!("{}:signed", upstream.branches()[0])]);
    assert_eq!(signed, format!("{number}\n{number}"));
}

#[tokio::test]
async fn an_interrupted_run_is_left_alone_by_another_project_with_the_same_names() {
    let [(first, first_upstream), (second, second_upstream)] = twin_projects().await;
    let mut interrupted = first.spawn(&["run", "mission.yaml"]);
    let id = interrupted.says("  run ").await;
    interrupted.says("turn 2").await;
    interrupted.signal(Signal::INT);
    interrupted.finish().await.exits(130);

    second.open_gate("second-turn");
    let run = second.muster(&["run", "mission.yaml", "--json"]).await.exits(0).json();
    assert_eq!(first_upstream.branches(), ["main"]);
    first.open_gate("second-turn");
    assert_done_by(0, &first.muster(&["watch", &id, "--json"]).await.exits(0).json(), &first_upstream);
    assert_done_by(1, &run, &second_upstream);
}

#[tokio::test]
async fn projects_with_the_same_names_run_at_once_and_each_does_its_own_work() {
    let twins = twin_projects().await;
    twins.iter().for_each(|(project, _)| project.open_gate("second-turn"));
    let runs = join_all(twins.iter().map(|(project, _)| project.muster(&["run", "mission.yaml", "--json"]))).await;
    for (number, run) in runs.into_iter().enumerate() {
        assert_done_by(number, &run.exits(0).json(), &twins[number].1);
    }
}
