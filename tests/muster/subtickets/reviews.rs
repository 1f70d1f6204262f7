//! A review that fails, and the three answers to it.

use futures_util::StreamExt;
use musterd::proto::gibson::job::v1::{JobEventKind, StreamJobEventsRequest};

use super::*;

#[tokio::test]
async fn a_return_continues_the_same_jobs_and_checks_and_reviews_the_new_commits() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let nodes = [
        ticket("a", "1$ echo TODO >a\n2$ echo done >a; touch broken\n3$ rm broken; echo Mended"),
        ticket("b", "1$ echo b >b\n2$ merge_listed; cp $HEARD heard"),
        review(),
        merge("work"),
    ];
    let run = rig.start(&nodes, "a>b>review>land").await;
    let failed = rig.parked(&run, "review", 1).await;
    let old = rig.tip(branch(&failed, "a"));
    assert_eq!([&failed["status"], &failed["nodes"]["land"]["status"]], ["waiting", "pending"]);
    rig.project.muster(&["resolve", &run, "review", "return", "--feedback", "Finish it."]).await.ok();

    let ended = rig.end(&run, 0).await;
    assert_eq!(branch(&ended, "a"), branch(&failed, "a"));
    assert_eq!(ended["nodes"]["a"]["output"]["summary"], "Mended");
    assert_eq!([rig.read("work", "a"), rig.read(branch(&ended, "b"), "a")], ["done", "done"]);
    for part in ["It is unfinished.", "Finish it.", "have changed since"] {
        holds(&rig.read("work", "heard").into(), part);
    }

    let job_id = ended["nodes"]["a"]["output"]["id"].as_str().unwrap().to_owned();
    let events =
        rig.server.client().jobs().stream_job_events(StreamJobEventsRequest { job_id, ..Default::default() }).await;
    let events: Vec<_> = events.unwrap().into_inner().map(|sent| sent.unwrap().event.unwrap()).collect().await;
    assert_eq!(events.iter().filter(|event| event.kind() == JobEventKind::Closed).count(), 2);
    assert!(events.iter().filter_map(|event| event.input.as_ref()).any(|input| input.message.contains("Finish it.")));

    let (requests, new) = (model.requests(), rig.tip(branch(&ended, "a")));
    assert_eq!(requests.len(), 4);
    assert_eq!(requests[0].tools(), ["read_handoff", "list_commits", "read_diff", "read_checks"]);
    assert!(requests[1].latest().contains(&format!("all is well at {old}")));
    let second = requests[3].text();
    assert!(second.contains(&format!("all is well at {new}")) && !second.contains(&old), "{second}");
    assert_eq!(second.matches("+done").count(), 1, "b's diff has only b's own work: {second}");
}

#[tokio::test]
async fn accept_lands_the_work_as_it_is_and_review_again_gives_no_agent_a_turn() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let run =
        rig.start(&[ticket("a", "1$ echo TODO >a\n*$ touch again"), review(), merge("work")], "a>review>land").await;
    rig.parked(&run, "review", 1).await;
    rig.project.muster(&["resolve", &run, "review", "review_again"]).await.ok();
    rig.parked(&run, "review", 2).await;
    rig.project.muster(&["resolve", &run, "review", "accept"]).await.ok();
    let ended = rig.end(&run, 0).await;
    holds(&ended["nodes"]["review"]["summary"], "accepted");
    assert_eq!((rig.files("work"), model.requests().len()), ("a".into(), 4));
}

#[tokio::test]
async fn a_review_that_keeps_failing_ends_at_max_rounds_and_nothing_lands() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let nodes = [ticket("a", "1$ echo TODO >a"), with(review(), "max_rounds", 2), merge("work")];
    let run = rig.start(&nodes, "a>review>land").await;
    rig.parked(&run, "review", 1).await;
    rig.project.muster(&["resolve", &run, "review", "return"]).await.ok();
    holds(&rig.end(&run, 1).await["error"], "the rounds ran out");
    assert!(!rig.upstream.branches().contains(&"work".into()));
}

#[tokio::test]
async fn what_an_amend_takes_out_does_not_come_back_through_a_step_that_built_on_it() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let amending = ticket("a", "1$ echo TODO >bad; touch a\n2$ git rm -q bad; git commit -q --amend --no-edit");
    let nodes = [amending, ticket("b", "1$ touch b\n*$ touch again"), review(), merge("work")];
    let run = rig.start(&nodes, "a>b>review>land").await;
    rig.parked(&run, "review", 1).await;
    rig.project.muster(&["resolve", &run, "review", "return", "--only", "a"]).await.ok();
    let ended = rig.end(&run, 0).await;
    assert_eq!([rig.files("work"), rig.files(branch(&ended, "a"))], ["a b", "a"]);
}

#[tokio::test]
async fn one_item_of_a_for_each_can_be_returned_alone() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let each = ticket("each", "1$ echo {{item.1}} >{{item.0}}\n2$ echo again >{{item.0}}; echo Mended");
    let nodes = [with(each, "for_each", json!([["x", "fine"], ["y", "TODO"]])), review(), merge("work")];
    let run = rig.start(&nodes, "each>review>land").await;
    let second = rig.parked(&run, "review", 1).await["nodes"]["review"]["output"]["commits"][1]["node"].clone();
    rig.project.muster(&["resolve", &run, "review", "return", "--only", second.as_str().unwrap()]).await.ok();
    assert_eq!(rig.end(&run, 0).await["nodes"]["each"]["output"][1]["summary"], "Mended");
    assert_eq!([rig.read("work", "x"), rig.read("work", "y")], ["fine", "again"]);
}

#[tokio::test]
async fn work_that_a_review_holds_back_does_not_land_by_another_path() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let nodes =
        [ticket("a", "1$ echo TODO >a"), review(), ticket("b", "1$ gate b; touch b"), adding("c"), merge("work")];
    let run = rig.start(&nodes, "a>review a>b>land c>land").await;
    rig.parked(&run, "review", 1).await;
    rig.project.open_gate("b");
    rig.nth(&run, "land", "node.ended", 1).await;
    assert_eq!(rig.files("work"), "c");
}

#[tokio::test]
async fn the_reviewer_is_told_of_overridden_checks_and_the_merge_must_still_pass_them() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let run =
        rig.start(&[ticket("a", "1$ touch broken\n2$ gate never"), review(), merge("work")], "a>review>land").await;
    rig.nth(&run, "a", "job.pass", 1).await;
    let child = rig.child(&run, "a").await;
    rig.project.muster(&["ticket", "override-checks", &child, "--reason", "it is flaky"]).await.ok();

    holds(&rig.end(&run, 1).await["nodes"]["land"]["error"], "it is broken");
    let read = model.requests()[1].text();
    assert!(read.contains(r#""checks":"overridden""#) && read.contains("it is flaky"), "{read}");
}

#[tokio::test]
async fn held_work_does_not_land_through_a_step_that_started_from_the_orchestrators_branch() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let a = with(ticket("a", "1$ gate a; echo TODO >a"), "merge_into_parent", true);
    let b = with(ticket("b", "1$ gate b; touch b"), "base", "orchestrator");
    let run = rig.start(&[a, review(), b, adding("c"), merge("work")], "a>review a>b>land c>land").await;
    rig.nth(&run, "c", "node.ended", 1).await;
    rig.project.open_gate("a");
    rig.parked(&run, "review", 1).await;
    rig.project.open_gate("b");
    rig.nth(&run, "land", "node.ended", 1).await;
    assert_eq!(rig.files("work"), "c");
    holds(&rig.show(&run).await["nodes"]["land"]["summary"], "2 more are held back by a gate");
}

#[tokio::test]
async fn an_awaiting_agent_cannot_accept_commits_that_it_was_not_shown() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let run = rig.start(&[ticket("a", "1$ echo TODO >a\n2$ echo TODO >b"), review()], "a>review").await;
    let mut mcp = crate::gates::mcp::Mcp::start(&rig.project).await;
    let woken = mcp.call("await_run", json!({"run_id": run})).await.unwrap();
    rig.project.muster(&["resolve", &run, "review", "return"]).await.ok();
    rig.parked(&run, "review", 2).await;

    let accept = json!({"run_id": run, "ticket_id": woken["ticket_id"], "action": "accept"});
    assert!(mcp.call("resolve_loop_gate", accept.clone()).await.unwrap_err().contains("look at it again"));
    mcp.call("get_run", json!({"run_id": run})).await.unwrap();
    mcp.call("resolve_loop_gate", accept).await.unwrap();
    rig.end(&run, 0).await;
}

#[tokio::test]
async fn a_service_cannot_take_a_subticket_past_its_checks_by_closing_its_job() {
    let rig = Rig::new().await;
    let run = rig.start(&[ticket("a", "1$ touch broken\n2$ gate never")], "").await;
    rig.nth(&run, "a", "job.pass", 1).await;
    let (child, token) =
        (rig.child(&run, "a").await, rig.project.muster(&["token", "service", "ci", "--role", "admin"]).await.ok());
    let close = async |verdict: &str| {
        let mut command = rig.project.command(&["job", "close", &child, "--verdict", verdict, "--score", "1"]);
        crate::support::Process::start(command.env("MUSTER_TOKEN", &token)).finish().await
    };
    close("accomplished").await.exits(1).said("as a user");
    close("failed").await.ok();
    rig.project.muster(&["ticket", "override-checks", &child]).await.exits(1).said("closed as failed");
}

#[tokio::test]
async fn the_reviewer_reads_what_someone_put_on_the_orchestrators_branch() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let run = rig.start(&[approval(), adding("a"), review(), merge("work")], "approve>a>review>land").await;
    rig.parked(&run, "approve", 1).await;
    rig.push("main", &format!("ticket/{run}"), "smuggled", "TODO\n");
    rig.approve(&run, 1).await;
    rig.parked(&run, "review", 1).await;
    let read = model.requests()[1].text();
    assert!(read.contains(r#""id":"inherited","commits":1"#) && read.contains("+++ b/smuggled"), "{read}");
}
