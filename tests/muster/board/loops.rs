use musterd::proto::muster::NarrowTokenRequest;
use serde_json::{Value, json};

use super::{as_user, chain, column, data, given, sink, text};
use crate::support::{Process, Project, Upstream};

const CONFIG: &str = r#"
[connectors.forge]
kind = "git"
url = "upstream"

[tools.tests]
check = ["grep", "-qx", "42", "answer"]

[tools.flaky]
command = ["./flaky.sh"]
read = ["gates"]

[agents.fixer]
driver = "command"
command = ["./agent.sh"]

[agents.parrot]
driver = "command"
command = ["cat"]

[banks.fixers]
agent = "fixer"

[banks.parrots]
agent = "parrot"
"#;

async fn staffed() -> (Project, Upstream) {
    let project = Project::new().await;
    project.write("muster.toml", CONFIG);
    project.script("agent.sh", "echo 42 > answer; echo 'The answer is 42 now.'");
    project.script("flaky.sh", "gate never");
    let upstream = project.upstream("acme/api", &[("answer", "0\n")]);
    (project, upstream)
}

fn with_checks(check: &str) -> Value {
    json!({"repository": {"connector": "forge", "project": "acme/api"}, "bank": "fixers", "checks": [check]})
}

async fn run(project: &Project, source: String, more: &[&str]) -> Value {
    project.write("chores.json", source);
    project.muster(&[&["run", "chores.json", "--json"], more].concat()).await.json()
}

async fn ticket(project: &Project, id: &Value) -> Value {
    data(project, &["ticket", "show", text(id)]).await
}

#[tokio::test]
async fn a_loop_creates_tickets_reads_them_back_comments_and_publishes() {
    let project = Project::new().await;
    let _server = project.serve(&[]).await;
    let items = json!(["One", {"title": "Two", "body": "In detail."}, {"title": "Three"}]);
    let made = run(&project, chain(json!({}), &[given(items), sink("create_tickets", json!({}))]), &[]).await;
    assert_eq!(made["nodes"]["write"]["summary"], "created 3 tickets", "{made:#}");
    let own = ticket(&project, &made["ticket_id"]).await;
    assert_eq!(json!([own["title"], own["status"], own["run"]]), json!(["chores", "done", made["id"]]));
    assert_eq!(column(&own["children"], "title"), ["One", "Two", "Three"]);

    let read = ("read", "source", json!({"provider": "kanban", "status": "to_do", "max_items": 2}));
    let on_second = json!({"ticket": {"from": "read", "field": "1.id"}, "body": "Seen: {{nodes.read.1.body}}"});
    let seen = run(&project, chain(json!({}), &[read, sink("comment", on_second)]), &[]).await;
    assert_eq!(column(&seen["nodes"]["read"]["output"], "title"), ["One", "Two"], "{seen:#}");
    assert_eq!(seen["nodes"]["read"]["summary"], "2 tickets; there are more than `max_items`");
    let comments = &ticket(&project, &own["children"][1]["id"]).await["comments"];
    assert_eq!(column(comments, "body"), ["Seen: In detail."]);
    assert_eq!(column(comments, "created_by"), [format!("run/{}", text(&seen["id"]))]);

    let long = "A line of the report.\n".repeat(20_000);
    run(&project, chain(json!({}), &[given(json!(long)), sink("publish_report", json!({"title": "Weekly"}))]), &[])
        .await;
    let reports = data(&project, &["report", "list"]).await;
    assert_eq!(column(&reports, "title"), ["Weekly"]);
    assert_eq!(data(&project, &["report", "show", text(&reports[0]["id"])]).await["body"], long);
}

#[tokio::test]
async fn one_bad_item_creates_no_ticket_and_a_retry_keeps_the_runs_own() {
    let project = Project::new().await;
    let _server = project.serve(&[]).await;
    let steps = [given(json!(["One", {"name": "Two"}])), sink("create_tickets", json!({}))];
    let failed = run(&project, chain(json!({}), &steps), &[]).await;
    assert!(text(&failed["error"]).contains("items[1].title"), "{failed:#}");
    assert_eq!(column(&data(&project, &["ticket", "list"]).await, "status"), ["failed"]);

    project.muster(&["ticket", "update", text(&failed["ticket_id"]), "--title", "Renamed"]).await.ok();
    let again = project.muster(&["retry", text(&failed["id"]), "--json"]).await.exits(1).json();
    let all = data(&project, &["ticket", "list"]).await;
    assert_eq!((column(&all, "title"), column(&all, "run")), (vec!["Renamed"], vec![text(&again["id"])]));
}

#[tokio::test]
async fn a_subticket_is_a_child_of_the_given_ticket_and_merges_into_its_branch() {
    let (project, upstream) = staffed().await;
    let _server = project.serve(&[]).await;
    let owner = project.muster(&["ticket", "create", "The answer", "--branch", "feature/answer"]).await.ok();
    let fix = || ("fix", "subticket", json!({"title": "Fix the answer", "scope": "Make it 42."}));
    let source = chain(with_checks("tool/tests"), &[fix(), sink("merge", json!({"into": "orchestrator"}))]);
    let merged = run(&project, source, &["--ticket", &owner]).await;
    assert_eq!(json!([merged["status"], merged["ticket_id"]]), json!(["completed", owner]), "{merged:#}");
    assert_eq!(upstream.git(&["show", "feature/answer:answer"]), "42");
    let shown = ticket(&project, &json!(owner)).await;
    assert_eq!((text(&shown["status"]), column(&shown["children"], "status")), ("to_do", vec!["done"]));

    let unmerged = run(&project, chain(with_checks("tool/tests"), &[fix()]), &[]).await;
    let child = ticket(&project, &unmerged["nodes"]["fix"]["output"]["id"]).await;
    assert_eq!(
        json!([child["status"], child["title"], child["parent"], child["branch"]]),
        json!(["in_review", "Fix the answer", unmerged["ticket_id"], unmerged["nodes"]["fix"]["output"]["branch"]])
    );
    assert!(text(&child["body"]).contains("Make it 42.") && text(&child["handoff"]).contains("42 now"), "{child:#}");
}

#[tokio::test]
async fn only_a_writer_may_give_a_run_a_ticket_and_only_one_that_exists() {
    let project = Project::new().await;
    let _server = project.serve(&[]).await;
    project.write("chores.json", chain(json!({}), &[given(json!(1))]));
    project.muster(&["apply", "chores.json"]).await.ok();
    let owner = project.muster(&["ticket", "create", "Mine"]).await.ok();
    as_user(&project, ["bob", "member"], &["run", "chores", "--ticket", &owner]).await.exits(1).said("writer role");
    project.muster(&["run", "chores", "--ticket", "nonesuch"]).await.exits(1).said("there is no ticket `nonesuch`");
    assert_eq!(data(&project, &["runs"]).await, json!([]));
}

#[tokio::test]
async fn checks_are_overridden_only_by_a_permitted_user_at_the_commit_that_they_saw() {
    let (project, upstream) = staffed().await;
    let server = project.serve(&[]).await;
    project.write("chores.json", chain(with_checks("tool/flaky"), &[("fix", "subticket", json!({"title": "Fix"}))]));
    let run = project.muster(&["run", "chores.json", "--detach"]).await.ok();
    server.event(&run, |event| event.r#type == "job.turn").await;
    let children = data(&project, &["ticket", "list", "--parent", &run]).await;
    let child = text(&children[0]["id"]);
    assert_eq!(children[0]["status"], "in_progress");

    let overriding = ["ticket", "override-checks", child, "--reason", "the check hangs"];
    project.muster(&["ticket", "update", child, "--status", "done"]).await.exits(1).said("follows run");
    project.muster(&["grant", "can_send", "bank/fixers", "user/bob"]).await.ok();
    as_user(&project, ["bob", "writer"], &overriding).await.exits(1).said("can_close");
    project.muster(&[&overriding[..], &["--commit", "0123456789"]].concat()).await.exits(1).said("latest commit");
    project.muster(&["ticket", "override-checks", &run]).await.exits(1).said("subticket");
    let narrowed = server.client().access().narrow_token(NarrowTokenRequest {}).await.unwrap().into_inner().token;
    for judging in [&overriding[..], &["job", "close", child, "--verdict", "accomplished", "--score", "1"][..]] {
        Process::start(project.command(judging).env("MUSTER_TOKEN", &narrowed))
            .finish()
            .await
            .exits(1)
            .said("narrowed token");
    }
    as_user(&project, ["ada", "admin"], &overriding).await.ok();

    project.muster(&["watch", &run]).await.ok();
    let (shown, commit) =
        (ticket(&project, &json!(child)).await, upstream.git(&["rev-parse", &format!("job/{child}")]));
    assert_eq!(shown["status"], "in_review");
    assert_eq!(column(&shown["comments"], "body"), [format!("Overrode the checks at {commit}: the check hangs")]);
    assert_eq!(column(&data(&project, &["audit", "--action", "override_checks"]).await, "by"), ["user/ada"]);
}

#[tokio::test]
async fn a_job_is_given_the_tickets_and_reports_that_it_names() {
    let (project, _) = staffed().await;
    let server = project.serve(&[]).await;
    let id = project.muster(&["ticket", "create", "Login fails"]).await.ok();
    project.muster(&["ticket", "comment", &id, "Only on Safari."]).await.ok();
    let steps = [given(json!("Nine in ten pass.")), sink("publish_report", json!({}))];
    let report = run(&project, chain(json!({}), &steps), &[]).await["nodes"]["write"]["output"]["id"].take();
    let job = json!({"bank": "parrots", "job": {"goal": "Read.", "inputs": {"world_nodes": [id, report]}}});
    let node = json!({"id": "read", "type": "NODE_TYPE_JOB", "job_config": job});
    project.write("read.json", json!({"name": "read", "version": "1.0.0", "nodes": {"read": node}}).to_string());
    let run = project.muster(&["run", "read.json", "--detach"]).await.ok();
    server.event(&run, |event| event.r#type == "job.turn").await;
    let job = data(&project, &["show", &run]).await["nodes"]["read"]["output"]["job_id"].take();
    project.muster(&["stop", &run]).await.ok();
    let said = project.muster(&["job", "events", text(&job), "--json"]).await.ok();
    for words in ["Login fails", "Only on Safari.", "Nine in ten pass."] {
        assert!(said.contains(words), "`{words}` is not in {said}");
    }
}
