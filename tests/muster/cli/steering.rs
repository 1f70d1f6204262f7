//! `pause`, `resume` and `retry`.

use crate::support::Project;

const CONFIG: &str = r#"
[tools.first]
command = ["./first.sh"]
read = ["gates"]

[tools.second]
command = ["./second.sh"]
read = ["gates"]
"#;

const MISSION: &str = r#"
name: two-steps
nodes:
  first: {type: NODE_TYPE_TOOL, tool_config: {tool_name: first}}
  second: {type: NODE_TYPE_TOOL, tool_config: {tool_name: second}, dependencies: [first]}
"#;

async fn two_steps(first: &str, second: &str) -> Project {
    let project = Project::new().await;
    project.write("muster.toml", CONFIG);
    project.write("mission.yaml", MISSION);
    project.script("first.sh", first);
    project.script("second.sh", second);
    project
}

#[tokio::test]
async fn a_paused_run_finishes_the_work_under_way_and_starts_no_more_until_it_is_resumed() {
    let project = two_steps("gate first; echo 1", "echo 2").await;
    let server = project.serve(&[]).await;
    let id = project.muster(&["run", "mission.yaml", "--detach"]).await.ok();
    server.event(&id, |event| event.r#type == "work.leased").await;
    project.muster(&["resume", &id]).await.exits(1).said("running");
    project.muster(&["pause", &id]).await.exits(0).said("is paused");
    project.open_gate("first");
    server.event(&id, |event| event.r#type == "node.ended").await;
    let shown = project.muster(&["show", &id, "--json"]).await.json();
    assert_eq!((&shown["status"], &shown["nodes"]["second"]["status"]), (&"paused".into(), &"pending".into()));

    assert_eq!(project.muster(&["resume", &id, "--json"]).await.exits(0).json()["status"], "running");
    assert_eq!(project.muster(&["watch", &id, "--json"]).await.exits(0).json()["nodes"]["second"]["output"], 2);
}

#[tokio::test]
async fn retry_follows_a_new_run_that_keeps_the_completed_outputs() {
    let project = two_steps("echo 1", "exit 3").await;
    let failed = project.muster(&["run", "mission.yaml", "--json"]).await.exits(1).json();
    let id = failed["id"].as_str().unwrap();
    project.script("first.sh", "exit 3");
    project.script("second.sh", "echo 2");
    let retried = project.muster(&["retry", id, "--json"]).await.exits(0).json();
    assert_ne!(retried["id"], failed["id"]);
    assert_eq!((&retried["nodes"]["first"]["output"], &retried["nodes"]["second"]["output"]), (&1.into(), &2.into()));

    let _server = project.serve(&[]).await;
    let detached = project.muster(&["retry", id, "--detach"]).await.ok();
    project.muster(&["watch", &detached]).await.exits(0);
}
