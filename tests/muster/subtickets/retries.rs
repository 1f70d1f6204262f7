//! `muster retry` of a Loop's run.

use super::*;

/// It writes something else each time that it is run.
fn unrepeatable(id: &str) -> Value {
    ticket(id, &format!("1$ git branch --show-current >{id}; seq 2000"))
}

async fn retry(rig: &Rig, run: &str) -> String {
    rig.project.muster(&["retry", run, "--detach"]).await.ok()
}

#[tokio::test]
async fn a_refused_push_names_the_option_and_a_retry_keeps_the_work_but_not_its_approval() {
    let rig = Rig::new().await;
    rig.hook("pre-receive", "[ -e open ] || { echo main is protected; exit 1; }");
    let run = rig.start(&[unrepeatable("a"), unrepeatable("b"), approval(), merge("main")], "a>b>approve>land").await;
    rig.approve(&run, 1).await;
    let failed = rig.end(&run, 1).await;
    for part in ["`via: merge_request`", "main is protected"] {
        holds(&failed["nodes"]["land"]["error"], part);
    }

    fs::write(rig.upstream.path.join("open"), "").unwrap();
    let again = retry(&rig, &run).await;
    rig.approve(&again, 1).await;
    let ended = rig.end(&again, 0).await;
    assert_eq!([rig.read("main", "a"), rig.read("main", "b")], [branch(&failed, "a"), branch(&failed, "b")]);
    assert_eq!(ended["nodes"]["b"]["output"]["summary"], failed["nodes"]["b"]["output"]["summary"]);
    assert_eq!([rig.count(&again, "job.turn").await, rig.count(&again, "job.pass").await], [0, 2]);
}

#[tokio::test]
async fn a_retry_runs_only_the_items_that_failed_and_an_adopted_child_can_be_sent_back() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let flaky =
        format!("[ {{{{item}}}} = x ] || [ -e {} ] || touch broken", rig.project.path("gates/mended").display());
    let each = ticket("each", &format!("1$ echo TODO >{{{{item}}}}; {flaky}\n2$ echo done >{{{{item}}}}"));
    let nodes = [with(with(each, "for_each", json!(["x", "y"])), "max_passes", 1), review(), merge("work")];
    let run = rig.start(&nodes, "each>review>land").await;
    rig.end(&run, 1).await;

    rig.project.open_gate("mended");
    let again = retry(&rig, &run).await;
    rig.parked(&again, "review", 1).await;
    rig.project.muster(&["resolve", &again, "review", "return"]).await.ok();
    rig.end(&again, 0).await;
    assert_eq!([rig.read("work", "x"), rig.read("work", "y")], ["done", "done"]);
    assert_eq!(rig.count(&again, "job.turn").await, 3);
}

#[tokio::test]
async fn a_retry_does_a_step_again_if_the_step_before_it_has_changed() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let nodes = [ticket("a", "1$ echo TODO >a\n2$ echo done >a"), review(), ticket("b", "1$ cp a b"), approval()];
    let run = rig.start(&nodes, "a>review>b>approve").await;
    rig.parked(&run, "review", 1).await;
    rig.project.muster(&["resolve", &run, "review", "accept"]).await.ok();
    rig.parked(&run, "approve", 1).await;
    rig.project.muster(&["reject", &run, "approve"]).await.ok();

    let again = retry(&rig, &run).await;
    rig.parked(&again, "review", 1).await;
    rig.project.muster(&["resolve", &again, "review", "return"]).await.ok();
    assert_eq!(rig.read(branch(&rig.parked(&again, "approve", 1).await, "b"), "b"), "done");
}

#[tokio::test]
async fn a_child_whose_passes_ran_out_can_be_overridden_and_each_retry_goes_on_from_that_commit() {
    let model = reviewer().await;
    let rig = Rig::reviewed_by(&model).await;
    let a = with(ticket("a", "1$ git branch --show-current >a; touch broken"), "max_passes", 1);
    let nodes = [a, ticket("b", "1$ rm broken"), review(), approval(), merge("main")];
    let run = rig.start(&nodes, "a>b>review>approve>land").await;
    rig.end(&run, 1).await;
    let child = rig.child(&run, "a").await;
    let overriding = ["ticket", "override-checks", &child, "--reason", "b mends it"];
    rig.project.muster(&[&overriding[..], &["--commit", "0123456789"]].concat()).await.exits(1).said("latest commit");
    rig.project.muster(&overriding).await.exits(0).said(&format!("retry {run}"));
    let audit = rig.project.muster(&["audit", "--action", "override_checks", "--json"]).await.json();
    assert_eq!(audit.as_array().unwrap().len(), 1);

    let second = retry(&rig, &run).await;
    assert_eq!(rig.parked(&second, "approve", 1).await["nodes"]["a"]["output"]["status"], "in_review");
    let read = model.requests()[1].text();
    assert!(read.contains(r#""checks":"overridden""#) && read.contains("b mends it"), "{read}");
    let (told, head) =
        (rig.project.muster(&["show", &second]).await.ok(), rig.tip(branch(&rig.show(&second).await, "b")));
    assert!(told.contains(&format!("{head:.10}  Step b")), "{told}");
    rig.project.muster(&["reject", &second, "approve"]).await.ok();

    let third = retry(&rig, &second).await;
    let shown = rig.approve(&third, 1).await;
    rig.end(&third, 0).await;
    holds(&audit[0]["detail"], &rig.tip(branch(&shown, "a")));
    assert_eq!([rig.files("main"), rig.read("main", "a")], ["a".to_owned(), format!("job/{child}")]);
    assert_eq!([rig.count(&second, "job.turn").await, rig.count(&third, "job.turn").await], [1, 0]);
}

#[tokio::test]
async fn an_override_pushes_no_protected_file_and_the_next_retry_lets_the_agent_mend_that() {
    let rig = Rig::new().await;
    let scope = "1$ echo 1 >guarded; touch a\n3$ echo 0 >guarded";
    let run = rig.start(&[with(ticket("a", scope), "max_passes", 2), merge("work")], "a>land").await;
    rig.end(&run, 1).await;
    rig.project.muster(&["ticket", "override-checks", &rig.child(&run, "a").await]).await.ok();
    let second = retry(&rig, &run).await;
    holds(&rig.end(&second, 1).await["error"], "protected files");
    rig.end(&retry(&rig, &second).await, 0).await;
    assert_eq!([rig.files("work"), rig.read("work", "guarded")], ["a", "0"]);
}

#[tokio::test]
async fn an_approval_of_no_commits_lets_none_land_in_a_retry_either() {
    let rig = Rig::new().await;
    let nodes = [approval(), adding("a"), with(ticket("b", "1$ touch broken"), "max_passes", 1), merge("work")];
    let run = rig.start(&nodes, "approve>a>land approve>b approve>land").await;
    rig.approve(&run, 1).await;
    assert_eq!(rig.end(&run, 1).await["nodes"]["land"]["output"]["merged"], json!([]));
    assert_eq!(rig.end(&retry(&rig, &run).await, 1).await["nodes"]["land"]["output"]["merged"], json!([]));
}

#[tokio::test]
async fn a_retry_does_not_say_again_what_a_sink_after_a_subticket_has_said() {
    let mut project = Project::new().await;
    let forge = crate::support::Hosted::start("github", &project).await;
    let config = forge.config(&mut project, "forge");
    let rig = Rig::with(project, &format!("{config}{BANK}")).await;
    let sink = |id: &str, params: Value| json!({"id": id, "type": "sink", "params": params});
    let issue = json!({"provider": "github", "connector": "forge", "operation": "create_issue", "project": "acme/api", "title": "Done", "body": "It is."});
    let comment = |body: &str| json!({"provider": "kanban", "operation": "comment", "body": body});
    let nodes = [
        adding("a"),
        with(ticket("b", "1$ touch broken"), "max_passes", 1),
        sink("issue", issue),
        sink("same", comment("It is done.")),
        sink("new", comment("See {{nodes.a.branch}}.")),
    ];
    let first = rig.run(&nodes, "a>issue a>same a>new", 1).await;
    let second = rig.end(&retry(&rig, first["id"].as_str().unwrap()).await, 1).await;
    let third = rig.end(&retry(&rig, second["id"].as_str().unwrap()).await, 1).await;
    let ids = |node: &str| [&first, &third].map(|run| run["nodes"][node]["output"]["id"].as_str().unwrap().to_owned());
    assert_eq!(forge.entries().len(), 1);
    assert_eq!(ids("same")[0], ids("same")[1]);
    assert_ne!(ids("new")[0], ids("new")[1]);
}
