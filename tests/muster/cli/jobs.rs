//! Making a bank, and opening and steering a job on it.

use serde_json::{Value, json};

use crate::support::Project;

#[tokio::test]
async fn a_job_on_a_new_bank_answers_each_message_until_it_is_closed() {
    let project = Project::new().await;
    project.write("muster.toml", "[agents.echo]\ndriver = 'command'\ncommand = ['./echo.sh']");
    project.script("echo.sh", r#"echo "turn $MUSTER_TURN heard $(cat)""#);
    let server = project.serve(&[]).await;
    project.muster(&["bank", "create", "echoes", "--agent", "echo"]).await.exits(0);
    let bank = project.muster(&["bank", "update", "echoes", "--jobs-per-member", "2", "--json"]).await.exits(0).json();
    assert_eq!([&bank["desired_members"], &bank["jobs_per_member"]], [&json!(1), &json!(2)]);

    project.muster(&["job", "open", "echoes", "hi", "--repo", "nowhere:acme/api"]).await.said("no connector `nowhere`");
    let job = project.muster(&["job", "open", "echoes", "hello"]).await.ok();
    let job = job.trim();
    project.spawn(&["job", "send", job, "-"]).feed(b"again").await.finish().await.exits(0);
    let request = musterd::proto::gibson::job::v1::StreamJobEventsRequest { job_id: job.into(), since_seq: 0 };
    let mut events = server.client().jobs().stream_job_events(request).await.unwrap().into_inner();
    let second_reply =
        async { while !events.message().await.unwrap().unwrap().event.unwrap().message.contains("turn 2") {} };
    crate::support::in_time("the second reply", second_reply).await;
    let members = project.muster(&["bank", "members", "echoes", "--json"]).await.exits(0).json();
    assert_eq!(members[0]["state"], "idle");

    project.muster(&["job", "close", job, "--verdict", "failed"]).await.exits(0);
    let shown = project.muster(&["job", "events", job]).await.ok();
    assert!(shown.contains("turn 1 heard hello") && shown.contains("turn 2 heard again"), "{shown}");
    let lines = project.muster(&["job", "events", job, "--json"]).await.ok();
    assert_eq!(serde_json::from_str::<Value>(lines.lines().last().unwrap()).unwrap()["verdict"], "failed");
}
