//! Metrics, and logs as JSON.

use rustix::process::Signal;
use serde_json::Value;

use super::{answers, scan_fix_verify};
use crate::support::Project;

#[tokio::test]
async fn metrics_count_what_waits_and_what_was_decided_on_an_address_of_their_own() {
    let (project, _) = scan_fix_verify().await;
    let mut server = project.serve(&["--no-worker", "--metrics-listen", "127.0.0.1:0"]).await;
    let address = server.process.says("metrics at http://").await.replace("/metrics", "");
    let has = async |lines: &[&str]| {
        let text = answers(&address, "/metrics", 200).await;
        for line in lines {
            assert!(text.contains(&format!("\nmuster_{line}\n")), "no {line} in {text}");
        }
        text
    };
    let before = has(&["passes_total{judgement=\"rejected\"} 0", "workers 0", "database_writable 1"]).await;
    let id = project.muster(&["run", "mission.yaml", "--detach"]).await.ok();
    has(&["queue_depth{queue=\"component\"} 1", "queue_depth{queue=\"turn\"} 0", "runs_started_total 1"]).await;

    let _worker = project.worker(&server, &[]).await;
    super::draining::second_turn(&project, &server, &id).await;
    has(&["queue_depth{queue=\"component\"} 0", "work_leased 1", "workers 1"]).await;
    project.open_gate("second-turn");
    project.muster(&["watch", &id]).await.exits(0);
    let after = has(&[
        "passes_total{judgement=\"rejected\"} 1",
        "passes_total{judgement=\"accepted\"} 1",
        "verdicts_total{verdict=\"accomplished\"} 1",
        "runs_ended_total{status=\"completed\"} 1",
        "commits_total{result=\"conflict\"} 0",
        "work_leased 0",
    ])
    .await;
    assert!(!after.contains("muster_commit_duration_seconds_count 0\n") && after.ends_with("# EOF\n"), "{after}");
    assert_eq!(before.lines().count(), after.lines().count(), "a series has appeared");

    answers(&server.address, "/metrics", 401).await;
    answers(&address, "/healthz", 404).await;
    let other = Project::new().await;
    let taken = other.muster(&["serve", "--listen", "127.0.0.1:0", "--metrics-listen", &address]).await;
    taken.exits(1).said("cannot serve metrics on");
}

#[tokio::test]
async fn with_json_logs_every_line_of_a_server_is_an_object() {
    let (mut project, _) = scan_fix_verify().await;
    project.env.insert("MUSTER_LOG_FORMAT", "json".into());
    project.env.insert("MUSTER_LOG", "musterd=debug".into());
    let mut server = project.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    server.says("listening on ").await;
    let second = project.muster(&["worker", "--config", "absent.toml"]).await;
    let refused = project.muster(&["serve", "--listen", "127.0.0.1:0", "--lease", "1ms"]).await;
    server.signal(Signal::TERM);
    let levels = [server.finish().await.exits(0), second.exits(2), refused.exits(2)].map(|finished| {
        let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("{finished:#?}"));
        let lines: Vec<_> = finished.stderr.lines().map(parse).collect();
        assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()), "{lines:#?}");
        lines.iter().rfind(|line| line["target"] == "notice").unwrap()["level"].clone()
    });
    assert_eq!((&levels[0], &levels[2]), (&"INFO".into(), &"ERROR".into()));
}
