//! What is deleted with age, and what is not.

use serde_json::{Value, json};

use super::{count, finished_run, scan_fix_verify, sql, stop};
use crate::support::Project;

const TWO_DAYS: i64 = 2 * 86_400 * 1_000_000;

/// What a server with these flags deletes as it starts.
async fn deleted(project: &Project, flags: &[&str]) -> String {
    let mut command = project.command(&[&["serve", "--config", "none.toml"], flags].concat());
    command.env("MUSTER_LOG", "musterd::store::retention=info");
    let mut server = crate::support::Server::start(command, project.data_dir()).await;
    let said = server.process.says("retention: deleted ").await;
    stop(server).await;
    said
}

#[tokio::test]
async fn a_ticket_stays_whole_and_can_be_moved_after_its_run_is_deleted() {
    let (project, _) = scan_fix_verify().await;
    project.write("none.toml", "");
    project.script("agent.sh", "echo 42 > answer");
    let scope = "Mend it. ".repeat(1_000);
    let repository = json!({"connector": "forge", "project": "acme/api", "base_branch": "main"});
    let node = json!({"id": "child", "type": "subticket", "title": "Mend", "params": {"scope": scope}});
    let params = json!({"repository": repository, "bank": "fixers", "checks": []});
    project.write("loop.json", json!({"version": 1, "params": params, "nodes": [node], "edges": []}).to_string());
    project.muster(&["run", "loop.json"]).await.exits(0);
    sql(&project, &format!("UPDATE runs SET ended_at = ended_at - {TWO_DAYS}")).await;
    assert!(deleted(&project, &["--keep-runs", "1d"]).await.starts_with("1 runs"));

    let tickets = project.muster(&["ticket", "list", "--json"]).await.json();
    let child =
        tickets.as_array().unwrap().iter().find(|ticket| ticket["title"] == "Mend").unwrap()["id"].as_str().unwrap();
    assert!(project.muster(&["ticket", "show", child, "--json"]).await.ok().contains(scope.trim()));
    project.muster(&["ticket", "update", child, "--status", "cancelled"]).await.exits(0);
}

#[tokio::test]
async fn each_retention_deletes_only_what_it_names_once_that_is_old_enough() {
    let (project, _) = scan_fix_verify().await;
    project.write("none.toml", "");
    // An output that is long enough to be a blob itself.
    project.script("scan.sh", &format!(r#"echo '{{"text": "the answer is wrong{}"}}'"#, "!".repeat(5_000)));
    let id = |run: &Value| run["id"].as_str().unwrap().to_owned();
    let job = |run: &Value| run["nodes"]["fix"]["output"]["job_id"].as_str().unwrap().to_owned();
    let old = finished_run(&project).await;
    let open = project.muster(&["job", "open", "fixers", "Wait."]).await.ok();
    let token = project.muster(&["token", "user", "ada", "--role", "member", "--json"]).await.json();
    sql(&project, &format!("UPDATE runs SET ended_at = ended_at - {TWO_DAYS}, created_at = created_at - {TWO_DAYS}"))
        .await;
    sql(&project, &format!("UPDATE audit SET at = at - {TWO_DAYS}")).await;
    let recent = finished_run(&project).await;
    let shown = async |run: &Value| project.muster(&["show", &id(run), "--json"]).await;

    let longer = ["--keep-runs", "3d", "--keep-blobs", "3d", "--keep-audit", "3d"];
    assert_eq!(deleted(&project, &longer).await, "0 runs, the blobs of 0 runs and 0 audit records");
    assert_eq!(deleted(&project, &["--keep-blobs", "1d"]).await, "0 runs, the blobs of 1 runs and 0 audit records");
    assert_eq!(deleted(&project, &["--keep-blobs", "1d"]).await, "0 runs, the blobs of 0 runs and 0 audit records");
    assert_eq!(shown(&old).await.json()["nodes"], old["nodes"]);
    project.muster(&["job", "checkout", &job(&old), "old"]).await.exits(1).said("--keep-blobs");

    assert_eq!(deleted(&project, &["--keep-runs", "1d"]).await, "1 runs, the blobs of 0 runs and 0 audit records");
    shown(&old).await.exits(1);
    for table in ["events", "blobs", "jobs", "transcripts"] {
        assert_eq!(count(&project, &format!("{table} WHERE run NOT IN (SELECT id FROM runs)")).await, 0, "{table}");
    }
    assert!(project.muster(&["audit", "--action", "close", "--json"]).await.ok().contains(&job(&old)));

    let reads = count(&project, "audit WHERE action = 'read_secret'").await;
    deleted(&project, &["--keep-audit", "1d"]).await;
    assert!((1..reads).contains(&count(&project, "audit WHERE action = 'read_secret'").await));
    project.muster(&["revoke", "token", token["id"].as_str().unwrap()]).await.exits(0);

    assert_eq!(shown(&recent).await.json()["nodes"], recent["nodes"]);
    project.muster(&["job", "checkout", &job(&recent), "recent"]).await.exits(0);
    project.muster(&["job", "show", &open]).await.exits(0);
    project.muster(&["serve", "--keep-runs", "59m"]).await.exits(2).said("at least 1h");
}

#[tokio::test]
async fn an_old_firing_goes_once_its_run_has() {
    let project = Project::new().await;
    project.write("none.toml", "");
    let node = json!({"id": "pass", "type": "transform", "params": {"operation": "passthrough", "items": [1]}});
    let params = json!({"resource_caps": {"max_runs": 2}, "goal": {"until": "false"}});
    project.write("loop.json", json!({"version": 1, "params": params, "nodes": [node], "edges": []}).to_string());
    project.muster(&["run", "loop.json"]).await.exits(1);
    let all = count(&project, "firings").await;
    sql(&project, &format!("UPDATE runs SET ended_at = ended_at - {TWO_DAYS}")).await;
    sql(&project, &format!("UPDATE firings SET at = at - {}", 16 * TWO_DAYS)).await;
    deleted(&project, &["--keep-runs", "3d"]).await;
    assert!(all >= 2 && count(&project, "firings").await == all);
    deleted(&project, &["--keep-runs", "1d"]).await;
    assert_eq!(count(&project, "firings").await, 0);
}
