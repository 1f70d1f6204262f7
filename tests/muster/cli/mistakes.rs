//! What a new user gets wrong. Each message names the cause and the next step.

use std::net::TcpListener;

use super::{CONFIG, MISSION, scan_fix_verify};
use crate::support::{Finished, Process, Project};

#[track_caller]
fn explains(finished: Finished, cause: &str, step: &str) {
    assert_ne!(finished.code, Some(0), "{finished:#?}");
    finished.said(cause).said(step);
}

#[tokio::test]
async fn a_mistake_on_the_command_line_is_explained() {
    let (project, _) = scan_fix_verify().await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (taken, id) = (taken.local_addr().unwrap().to_string(), musterd::types::RunId::generate().to_string());
    let cases: [(&[&str], &str, &str); _] = [
        (&["run", "misson.yaml"], "cannot read the file", "did you mean mission.yaml?"),
        (&["run", "ABSENT.YML"], "ABSENT.YML:1", "cannot read the file"),
        (&["run", "mission"], "there is no mission `mission`", "`muster run mission.yaml` runs the file"),
        (&["run", "muster.toml"], "is a config", "--config muster.toml"),
        (&["run", "scan.yaml"], "needs a value for `word`", "--var word=VALUE"),
        (&["run", "mission.yaml", "--detach"], "needs a running server", "`muster serve`"),
        (&["do", "Mend it", "--check", "cargo", "test"], "unexpected argument 'test'", "needs quotes"),
        (&["serve", "--listen", &taken], "Address already in use", "--listen"),
        (&["runs", "--data-dir", "muster.toml/data"], "as the data folder", "--data-dir"),
        (&["show", &id], "there is no run", "--data-dir"),
    ];
    for (args, cause, step) in cases {
        explains(project.muster(args).await, cause, step);
    }
    let refused = project.muster(&["secret", "set", "key", "sesame"]).await.exits(2).said("give it on stdin");
    assert!(!refused.stderr.contains("sesame"));
}

#[tokio::test]
async fn a_mistake_in_a_mission_or_its_config_is_explained_before_an_agent_works() {
    let (project, upstream) = scan_fix_verify().await;
    let check = r#"["sh", "tests/check.sh"]"#;
    let cases = [
        ("bank: fixers", "bank: fixer", "did you mean `fixers`?", "[banks] in muster.toml"),
        ("bank: fixers", "bank: absent", ".job_config.bank: ", "[banks] in muster.toml"),
        ("tool_name: scanner", "tool_name: scaner", "did you mean `scanner`?", "--config"),
        ("agent = \"fixer\"", "agent = \"fixr\"", "agent `fixr`", "did you mean `fixer`?"),
        (check, r#"["no-such-shell"]"#, "`no-such-shell`, which is not on PATH", "install it"),
        (check, r#"["sh tests/check.sh"]"#, "is not on PATH", "each argument as an item"),
        ("\"CI_TOKEN\"", "\"UNSET_TOKEN\"", "UNSET_TOKEN, which is unset", "muster secret set ci-token"),
        ("{ env = \"CI_TOKEN\" }", "'sesame'", "a value never goes in this file", "{ env ="),
    ];
    // From the last, since a config that gets as far as being applied stores the secret.
    for (right, wrong, cause, step) in cases.into_iter().rev() {
        project.write("muster.toml", CONFIG.replace(right, wrong));
        project.write("mission.yaml", MISSION.replace(right, wrong));
        explains(project.muster(&["run", "mission.yaml"]).await, cause, step);
    }
    assert_eq!(project.muster(&["runs", "--json"]).await.ok(), "[]");
    assert_eq!(upstream.branches(), ["main"]);

    project.write("muster.toml", CONFIG.replace("agent = \"fixer\"", "agent = \"fixr\""));
    project.muster(&["validate", "muster.toml"]).await.exits(0).said("banks.fixers.agent").said("`fixer`?");
    project.write("muster.toml", CONFIG);
    project.write("scan.sh", "#!/bin/sh\r\necho {}\r\n");
    explains(project.muster(&["run", "scan.yaml", "--var", "word=a"]).await, "`#!` line", "not CRLF");
}

#[tokio::test]
async fn a_run_that_does_not_move_says_what_it_waits_for_and_a_wrong_token_or_address_is_explained() {
    let (project, _) = scan_fix_verify().await;
    let mut server = project.serve(&["--no-worker"]).await;
    let run = project.muster(&["run", "mission.yaml", "--detach"]).await.ok();
    let mut watching = project.spawn(&["watch", &run]);
    watching.says("waiting for a worker with tool/scanner").await;
    watching.says("`muster worker` starts one").await;
    watching.kill().await;
    let shown = project.muster(&["show", &run]).await.said("`muster worker` starts one").ok();
    assert!(shown.contains("waiting for a worker with tool/scanner"), "{shown}");
    explains(project.muster(&["approve", &run, "scan"]).await, "not a gate", "no gate of this run waits");

    let calling = async |address: &str, token: &str| {
        Process::start(project.command(&["runs", "--server", address]).env("MUSTER_TOKEN", token)).finish().await
    };
    explains(calling(&server.address, "stale").await, "not one that this server issued", "MUSTER_TOKEN");

    project.muster(&["pause", &run]).await.ok();
    project.muster(&["show", &run]).await.said(&format!("`muster resume {run}`"));
    project.muster(&["resume", &run]).await.ok();
    server.kill().await;
    explains(calling(&server.address, "stale").await, "cannot reach a server", "`muster serve`");
    // On PostgreSQL, a server elsewhere may have the run.
    if !project.env.contains_key("MUSTER_DATABASE_URL") {
        project.muster(&["show", &run]).await.said(&format!("the run waits for `muster watch {run}`"));
    }
}

#[tokio::test]
async fn a_database_that_does_not_run_is_named_without_its_password() {
    let project = Project::new().await;
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let finished = project.muster(&["runs", "--database-url", &format!("postgres://ada:sesame@{closed}/muster")]).await;
    assert!(!finished.stderr.contains("sesame"));
    explains(finished.said(&format!("PostgreSQL at {closed}")), "Connection refused", "--database-url");
}
