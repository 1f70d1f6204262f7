use serde_json::json;

use super::{Job, assert_says, repository};

#[tokio::test]
async fn a_protected_change_fails_the_pass_without_running_the_check() {
    let job = Job::new(
        "case $MUSTER_TURN in
           1) git mv tests/spec spec; touch .gitlab-ci.yml ;;
           2) grep -q tests/spec; git mv spec tests/spec; rm .gitlab-ci.yml; echo 42 > answer ;;
         esac",
    )
    .await;
    job.project.script("check.sh", "echo the check ran");
    let node = job.run().await;
    job.assert_delivered(&node, 2);
    let first = &node["output"]["attempts"][0];
    assert_eq!((&first["passed"], first["score"].as_f64()), (&json!(false), Some(0.0)));
    assert_says(&first["report"], r"  .gitlab-ci.yml\n  tests/spec\n");
    assert!(!first.to_string().contains("the check ran"));
}

#[tokio::test]
async fn unprotect_lets_a_ci_change_through_to_delivery() {
    let job = Job::new("touch .gitlab-ci.yml; echo 42 > answer").await;
    job.assert_failed(&job.run().await, ".gitlab-ci.yml");
    job.configure("protect =", "unprotect = ['.gitlab-ci.yml']\nprotect =");
    job.assert_delivered(&job.run().await, 1);
}

#[tokio::test]
async fn the_check_sees_the_commit_and_nothing_else_and_what_it_writes_is_dropped() {
    let job = Job::new("touch cache; echo 42 > answer").await;
    job.project.script(
        "check.sh",
        r#"grep -q "$(git rev-parse HEAD)"; test ! -e cache; test -z "$MUSTER_CREDENTIAL_CI_TOKEN$(git status --porcelain)"
           echo 13 > answer; git -c user.name=Check -c user.email=check@example.com commit -qam Meddle"#,
    );
    assert_eq!(job.show(&job.assert_delivered(&job.run().await, 1), "answer"), "42");
}

#[tokio::test]
async fn a_check_that_times_out_fails_and_one_that_cannot_start_is_an_error() {
    let mut job = Job::new("echo 42 > answer").await;
    job.config()["max_passes"] = 1.into();
    job.project.script("check.sh", "echo so far so good; sleep 600");
    job.configure("protect =", "timeout = '1s'\nprotect =");
    let node = job.run().await;
    job.assert_failed(&node, r"timed out after 1s.\nso far so good");
    assert_eq!(node["output"]["attempts"][0]["error"], json!(null));

    job.configure("./check.sh", "bin/no-such-program");
    let node = job.run().await;
    job.assert_failed(&node, "no-such-program");
    assert_says(&node["output"]["attempts"][0]["error"], "no-such-program");
}

#[tokio::test]
async fn a_command_verifier_prints_its_own_report() {
    let job = Job::new("echo $MUSTER_TURN > answer").await;
    job.configure("check = [", "command = [");
    job.project.script(
        "check.sh",
        r#"echo "{\"pass\": true, \"score\": 0.$((7 + $(cat answer) * 2 - 2)), \"report\": \"fair\"}""#,
    );
    let node = job.run().await;
    job.assert_delivered(&node, 2);
    assert_eq!((&node["output"]["attempts"][0]["score"], &node["output"]["score"]), (&json!(0.7), &json!(0.9)));
}

#[tokio::test]
async fn a_secret_in_one_repository_stops_the_delivery_of_all() {
    let mut job = Job::new("echo 42 > api/answer; echo the-next-token > web/config").await;
    let web = job.project.upstream("acme/web", &[]);
    job.config()["job"]["repositories"] = json!([repository("acme/api"), repository("acme/web")]);
    job.project.script("check.sh", "touch checking; gate judge");
    let _server = job.project.serve(&[]).await;
    let run = job.start().await;
    job.touched("checking").await;
    // Only now does it become a secret, so the search after the turn could not have found it.
    job.project.spawn(&["secret", "set", "ci-token"]).feed(b"the-next-token").await.finish().await.exits(0);
    job.project.open_gate("judge");
    job.assert_failed(&job.finish(&run).await, "the secret `ci-token` is in a committed version of `config`");
    assert_eq!(web.branches(), ["main"]);
}

#[tokio::test]
async fn a_job_stays_on_its_base_while_upstream_moves() {
    let job = Job::new("touch working; gate go; rm working; echo 42 > answer").await;
    let _server = job.project.serve(&[]).await;
    let run = job.start().await;
    job.touched("working").await;
    let base = job.upstream.git(&["rev-parse", "main"]);
    let next = job.upstream.git(&["commit-tree", "-p", "main", "-m", "Move on", "main:tests"]);
    job.upstream.git(&["update-ref", "refs/heads/main", &next]);
    job.project.open_gate("go");
    let branch = job.assert_delivered(&job.finish(&run).await, 1);
    assert_eq!(job.upstream.git(&["rev-parse", &format!("{branch}~"), "main"]), format!("{base}\n{next}"));
}
