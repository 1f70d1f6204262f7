//! `via: merge_request`, on the mocks of GitHub and GitLab.

use super::*;
use crate::support::{Hosted, hosted::Trouble};

/// A run whose approved work waits in a request that the forge will not merge yet.
async fn waiting(kind: &'static str) -> (Rig, Hosted, String) {
    let mut project = Project::new().await;
    let forge = Hosted::start(kind, &project).await;
    let config = forge.config(&mut project, "forge");
    let rig = Rig::with(project, &format!("{config}{BANK}")).await;
    forge.change(|world| world.blocks_new_requests = true);
    let run =
        rig.start(&[adding("a"), approval(), with(merge("main"), "via", "merge_request")], "a>approve>land").await;
    rig.approve(&run, 1).await;
    rig.nth(&run, "land", "work.released", 1).await;
    (rig, forge, run)
}

#[tokio::test]
async fn one_request_follows_a_moving_target_and_is_merged_once_the_forge_allows() {
    for kind in ["github", "gitlab"] {
        let (rig, forge, run) = waiting(kind).await;
        rig.push("main", "main", "moved", "");
        rig.nth(&run, "land", "node.checked", 2).await;
        forge.trouble("PUT /merge", Trouble::Lost);
        forge.change(|world| world.entries[0].blocked = false);

        let output = rig.end(&run, 0).await["nodes"]["land"]["output"].clone();
        assert_eq!(rig.files("main"), "a moved");
        assert_eq!(output["commit"], rig.tip("main"));
        holds(&output["url"], &forge.url);
        assert_eq!(Vec::from_iter(forge.entries().iter().map(|entry| entry.state)), ["merged"]);
    }
}

#[tokio::test]
async fn a_commit_pushed_to_the_requests_branch_lands_nothing() {
    let (rig, forge, run) = waiting("github").await;
    let (head, _) = forge.entries()[0].branches.clone().unwrap();
    let foreign = rig.push(&head, &head, "foreign", "");
    forge.change(|world| world.entries[0].blocked = false);
    holds(&rig.end(&run, 1).await["error"], "someone pushed");
    assert_eq!([rig.files("main"), rig.tip(&head)], [String::new(), foreign]);
}

#[tokio::test]
async fn the_request_of_a_sink_that_is_stopped_is_closed() {
    for kind in ["github", "gitlab"] {
        let (rig, forge, run) = waiting(kind).await;
        rig.project.muster(&["stop", &run]).await.ok();
        let (head, _) = forge.entries()[0].branches.clone().unwrap();
        holds(&rig.end(&run, 1).await["nodes"]["land"]["error"], &format!("merge request from {head} is closed"));
        in_time("the request to be closed", async {
            while forge.entries()[0].state != "closed" {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        })
        .await;
        assert_eq!(rig.project.muster(&["runs", "--json"]).await.json().as_array().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_request_that_is_closed_fails_the_sink() {
    let (rig, forge, run) = waiting("gitlab").await;
    forge.change(|world| world.entries[0].state = "closed");
    holds(&rig.end(&run, 1).await["error"], "was closed");
}

#[tokio::test]
async fn a_connector_with_no_merge_requests_is_refused_before_any_agent_works() {
    let rig = Rig::new().await;
    rig.project
        .write("loop.json", source(&[adding("a"), with(merge("work"), "via", "merge_request")], "a>land").to_string());
    rig.project.muster(&["run", "loop.json"]).await.said("has no merge requests").said("nodes.land.via");
    assert_eq!(rig.project.muster(&["runs", "--json"]).await.json(), json!([]));
}
