//! Workers and servers that stop, and what they leave behind.

use std::fs;

use rustix::process::Signal;

use super::{Job, in_arguments, until};

const WORKER: &[&str] = &["--config", "worker.toml"];

/// Its first turn leaves parts too large to travel in a result, and its second waits for the gate `go`.
const SLOW_SECOND_TURN: &str = r#"
    cd "$MUSTER_STATE"
    case $MUSTER_TURN in
      1) head -c 1500000 /dev/urandom > large; mkdir -p empty locked; ln -s large link
         printf '#!/bin/sh\necho 42\n' > locked/solve; chmod 555 locked/solve locked
         cd "$OLDPWD"; cp "$MUSTER_STATE/large" large; touch cache ;;
      2) cd "$OLDPWD"; echo try >> tries; touch working; gate go; rm working
         cmp large "$MUSTER_STATE/link"; test -d "$MUSTER_STATE/empty"; "$MUSTER_STATE/locked/solve" > answer ;;
    esac"#;

impl Job {
    fn worker_folders(&self) -> usize {
        let entries = fs::read_dir(self.project.data_dir().join("work")).unwrap();
        entries.flatten().filter(|entry| entry.file_name() != "mirrors").count()
    }

    /// Makes the agent leave a daemon, and returns a word of its arguments.
    fn leave_a_daemon(&self, then: &str) -> String {
        let word = uuid::Uuid::now_v7().to_string();
        let daemon = format!("setsid sh -c 'touch working; while sleep 1; do :; done' {word} >/dev/null 2>&1 &");
        self.project.script("agent.sh", &format!("{daemon}\n{then}"));
        word
    }
}

#[tokio::test]
async fn another_worker_resumes_a_job_whose_worker_was_killed_in_mid_turn() {
    let mut job = Job::new(SLOW_SECOND_TURN).await;
    job.separate_the_worker();
    let server = job.project.serve(&["--no-worker", "--lease", "2s"]).await;
    let mut first = job.project.worker(&server, WORKER).await;
    let run = job.start().await;
    job.touched("working").await;
    first.kill().await;

    job.project.open_gate("go");
    let _second = job.project.worker(&server, WORKER).await;
    let branch = job.assert_delivered(&job.finish(&run).await, 2);
    assert_eq!(job.show(&branch, "tries"), "try");
    until("the checkouts to go", || job.worker_folders() == 1 && job.files_named("work").is_empty()).await;
    assert!(job.files_named("solve").is_empty());
}

#[tokio::test]
async fn a_worker_that_is_told_to_stop_hands_its_turn_over_and_leaves_nothing() {
    let mut job = Job::new(SLOW_SECOND_TURN).await;
    job.separate_the_worker();
    // Far longer than the test may take, so only the goodbye can move the job.
    let server = job.project.serve(&["--no-worker", "--lease", "1h"]).await;
    let first = job.project.worker(&server, WORKER).await;
    let run = job.start().await;
    job.touched("working").await;
    first.signal(Signal::TERM);
    first.finish().await.exits(0);
    assert_eq!(job.worker_folders(), 0);

    job.project.open_gate("go");
    let _second = job.project.worker(&server, WORKER).await;
    job.assert_delivered(&job.finish(&run).await, 2);
}

#[tokio::test]
async fn a_turn_goes_on_while_the_server_is_away_and_runs_once() {
    let agent = "touch working; gate go; rm working; head -c 1500000 /dev/urandom > large; echo 42 > answer";
    let mut job = Job::new(agent).await;
    job.separate_the_worker();
    let mut server = job.project.serve(&["--no-worker"]).await;
    let _worker = job.project.worker(&server, WORKER).await;
    let run = job.start().await;
    job.touched("working").await;
    server.kill().await;
    job.project.open_gate("go");
    job.touched("api.bundle").await;
    job.project.script("agent.sh", "exit 1");
    server.restart().await;
    job.assert_delivered(&job.finish(&run).await, 1);
}

#[tokio::test]
async fn heartbeats_keep_a_turn_that_outlasts_its_lease() {
    let job = Job::new("sleep 4; echo 42 > answer").await;
    let server = job.project.serve(&["--lease", "2s"]).await;
    let run = job.start().await;
    job.assert_delivered(&job.finish(&run).await, 1);
    let event = server.event(&run, |event| ["work.released", "run.ended"].contains(&&*event.r#type)).await;
    assert_eq!(event.r#type, "run.ended");
}

#[tokio::test]
async fn a_stop_ends_every_process_of_the_turn_and_removes_its_checkout() {
    let job = Job::new("").await;
    let daemon = job.leave_a_daemon("gate never");
    let _server = job.project.serve(&[]).await;
    let run = job.start().await;
    job.touched("working").await;
    assert!(in_arguments(&daemon));
    job.project.muster(&["stop", &run]).await.exits(0);
    until("the checkout to go", || job.files_named("answer").is_empty()).await;
    assert!(!in_arguments(&daemon));
    assert_eq!(job.upstream.branches(), ["main"]);
}

#[tokio::test]
async fn what_a_killed_run_leaves_is_removed_by_the_next() {
    let mut job = Job::new("").await;
    job.project.env.insert("MUSTER_LEASE", "2s".into());
    let daemon = job
        .leave_a_daemon("mkdir -p locked/in; touch locked/in/file; chmod 0 locked/in locked; touch ready; gate never");
    let mut server = job.project.serve(&[]).await;
    let run = job.start().await;
    job.touched("working").await;
    job.touched("ready").await;
    server.kill().await;
    until("the agent's daemon to end", || !in_arguments(&daemon)).await;

    job.project.muster(&["stop", &run]).await.exits(0);
    job.project.script("agent.sh", "echo 42 > answer");
    job.assert_delivered(&job.run().await, 1);
    assert_eq!(job.worker_folders(), 0);
}

#[tokio::test]
async fn a_worker_with_a_users_token_is_refused_and_leaves_nothing() {
    let mut job = Job::new("").await;
    job.separate_the_worker();
    let server = job.project.serve(&["--no-worker"]).await;
    job.project.env.insert("MUSTER_TOKEN", server.token.clone().into());
    let worker = job.project.muster(&[&["worker", "--server", &server.address], WORKER].concat()).await;
    worker.exits(1).said("refused this worker's token");
    assert_eq!(job.worker_folders(), 0);
}

#[tokio::test]
async fn workers_killed_at_any_step_leave_no_checkout_and_one_branch_per_job() {
    let mut job = Job::new("echo 42 > answer").await;
    job.separate_the_worker();
    let server = job.project.serve(&["--no-worker", "--lease", "1s"]).await;
    // The leases of the turn, the verification and the delivery.
    for step in 1..=3 {
        let run = job.start().await;
        let mut doomed = job.project.worker(&server, WORKER).await;
        let mut leases = 0..step;
        server.event(&run, |event| event.r#type == "work.leased" && leases.next() == Some(step - 1)).await;
        doomed.kill().await;
        let heir = job.project.worker(&server, WORKER).await;
        job.assert_delivered(&job.finish(&run).await, 1);
        heir.signal(Signal::TERM);
        heir.finish().await.exits(0);
        assert_eq!((job.worker_folders(), job.upstream.branches().len()), (0, step + 1));
    }
}

#[tokio::test]
async fn the_sweep_takes_only_what_muster_made() {
    let job = Job::new("echo 42 > answer").await;
    let mirrors = job.project.data_dir().join("work/mirrors");
    let (unfilled, kept) =
        (mirrors.join("0".repeat(32)), ["notes", "photos/cat", &"1".repeat(32)].map(|name| mirrors.join(name)));
    for folder in [&unfilled, &mirrors.join("photos")] {
        fs::create_dir_all(folder).unwrap();
    }
    kept.iter().for_each(|file| fs::write(file, "mine").unwrap());
    job.assert_delivered(&job.run().await, 1);
    assert!(!unfilled.exists() && kept.iter().all(|file| file.exists()));
}

#[tokio::test]
async fn a_worker_names_its_sandbox_and_refuses_a_missing_path_before_any_turn() {
    let job = Job::new("echo 42 > answer").await;
    job.project.write("mission.json", job.mission.to_string());
    let run = job.project.muster(&["run", "mission.json"]).await.exits(0);
    assert_eq!(run.stderr.matches(" sandbox\n").count(), 1);

    fs::remove_file(job.project.path("check.sh")).unwrap();
    let refusal = format!("tool `check` needs {}", job.project.path("check.sh").display());
    job.project.muster(&["run", "mission.json"]).await.exits(2).said(&refusal);
    job.project.script("check.sh", "true");
    job.configure("./agent.sh\"]\nread = [\"gates", "./agent.sh\"]\nread = [\"absent");
    job.project.muster(&["serve", "--listen", "127.0.0.1:0"]).await.exits(2).said("agent `fixer` needs").said("absent");
    assert_eq!(job.project.muster(&["runs", "--json"]).await.json().as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_credential_in_the_agents_state_is_not_stored_and_is_back_on_the_next_worker() {
    let mut job = Job::new(
        r#"if [ $MUSTER_TURN = 1 ]; then echo "it is $MUSTER_CREDENTIAL_CI_TOKEN, noted" > "$MUSTER_STATE/notes"; exit; fi
           touch working; gate go
           grep -qx "it is $MUSTER_CREDENTIAL_CI_TOKEN, noted" "$MUSTER_STATE/notes"; echo 42 > answer"#,
    )
    .await;
    job.separate_the_worker();
    let server = job.project.serve(&["--no-worker", "--lease", "1h"]).await;
    let first = job.project.worker(&server, WORKER).await;
    let run = job.start().await;
    job.touched("working").await;
    first.signal(Signal::TERM);
    first.finish().await.exits(0);
    job.project.open_gate("go");
    let _second = job.project.worker(&server, WORKER).await;
    job.assert_delivered(&job.finish(&run).await, 2);
    let stored = async |text: &str| {
        let holds = match std::env::var_os("MUSTER_TEST_POSTGRES") {
            Some(_) => format!("position('{text}'::bytea in data)"),
            None => format!("instr(data, CAST('{text}' AS BLOB))"),
        };
        crate::cli::operations::count(&job.project, &format!("blobs WHERE {holds} > 0")).await
    };
    assert!(stored(", noted").await > 0);
    assert_eq!(stored(super::SECRET).await, 0);
}
