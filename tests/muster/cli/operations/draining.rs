//! What SIGTERM does to running work.

use rustix::process::Signal;

use super::{answers, scan_fix_verify};
use crate::{
    cli::assert_pushed_after_two_passes,
    support::{Process, Project, Server, Upstream},
};

/// A worker in the middle of a run's second turn, and that run's id.
async fn busy_worker(drain: &str) -> (Project, Upstream, Server, Process, String) {
    let (project, upstream) = scan_fix_verify().await;
    project.write("none.toml", "");
    let server = project.serve(&["--config", "none.toml", "--lease", "1h"]).await;
    let worker = project.worker(&server, &["--drain", drain]).await;
    let id = project.muster(&["run", "mission.yaml", "--detach"]).await.ok();
    second_turn(&project, &server, &id).await;
    (project, upstream, server, worker, id)
}

pub async fn second_turn(project: &Project, server: &Server, id: &str) {
    server.event(id, |event| event.r#type == "work.leased" && event.message.contains("turn 2")).await;
    // By the time that this has been answered, the worker has the turn.
    project.muster(&["show", id]).await.exits(0);
}

/// How often work was handed back, once the run has completed.
async fn releases(project: &Project, server: &Server, id: &str, upstream: &Upstream) -> usize {
    assert_pushed_after_two_passes(&project.muster(&["watch", id, "--json"]).await.exits(0).json(), upstream);
    let mut count = 0;
    let end = server.event(id, |event| {
        count += usize::from(event.r#type == "work.released");
        event.r#type == "run.ended"
    });
    end.await;
    count
}

#[tokio::test]
async fn a_draining_worker_finishes_its_turn_even_across_a_restart_of_the_server_and_takes_no_more() {
    let (project, upstream, mut server, mut worker, id) = busy_worker("1h").await;
    worker.signal(Signal::TERM);
    worker.says("draining").await;
    server.process.signal(Signal::TERM);
    worker.says("cannot reach the server").await;
    server.restart().await;
    project.open_gate("second-turn");
    worker.finish().await.exits(0);
    let job = project.muster(&["show", &id, "--json"]).await.json()["nodes"]["fix"]["output"].take();
    assert_eq!((&job["turns"], &job["passes"], upstream.branches()), (&2.into(), &1.into(), vec!["main".into()]));

    // The turn would hang if it were taken again.
    std::fs::remove_file(project.path("gates/second-turn")).unwrap();
    let _next = project.worker(&server, &[]).await;
    assert_pushed_after_two_passes(&project.muster(&["watch", &id, "--json"]).await.exits(0).json(), &upstream);
}

#[tokio::test]
async fn work_that_outlasts_the_drain_or_a_second_signal_is_handed_back() {
    for drain in ["100ms", "1h"] {
        let (project, upstream, server, mut worker, id) = busy_worker(drain).await;
        worker.signal(Signal::TERM);
        worker.says("draining").await;
        if drain == "1h" {
            worker.signal(Signal::TERM);
        }
        worker.finish().await.exits(0);
        project.open_gate("second-turn");
        let _next = project.worker(&server, &[]).await;
        assert_eq!(releases(&project, &server, &id, &upstream).await, 1);
    }
}

#[tokio::test]
async fn a_draining_server_is_not_ready_but_serves_until_its_worker_has_finished() {
    let (project, upstream) = scan_fix_verify().await;
    let server = project.serve(&["--drain", "1h"]).await;
    let id = project.muster(&["run", "mission.yaml", "--detach"]).await.ok();
    second_turn(&project, &server, &id).await;
    server.process.signal(Signal::TERM);
    assert_eq!(answers(&server.address, "/readyz", 503).await, "the server is stopping\n");
    assert_eq!(super::readiness::health(&server, "").await, "NOT_SERVING");
    answers(&server.address, "/healthz", 200).await;
    project.muster(&["show", &id, "--server", &server.address]).await.exits(0);
    project.open_gate("second-turn");
    server.process.finish().await.exits(0);

    let server = project.serve(&[]).await;
    assert_eq!(releases(&project, &server, &id, &upstream).await, 0);
}
