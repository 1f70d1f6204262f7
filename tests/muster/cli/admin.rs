//! Tokens, secrets, banks and `apply`.

use serde_json::json;

use super::scan_fix_verify;
use crate::support::{Process, Project};

#[tokio::test]
async fn a_token_carries_its_role_and_its_tenant() {
    let (project, _) = scan_fix_verify().await;
    let server = project.serve(&[]).await;
    let as_holder = async |token: &str, args: &[&str]| {
        Process::start(project.command(args).env("MUSTER_SERVER", &server.address).env("MUSTER_TOKEN", token))
            .finish()
            .await
    };
    let member = project.muster(&["token", "user", "ada", "--role", "member", "--expires", "1h"]).await.ok();
    let outsider = project.muster(&["token", "service", "ci", "--role", "admin", "--tenant", "other"]).await.ok();

    as_holder(&member, &["runs"]).await.exits(0);
    as_holder(&member, &["run", "mission.yaml"]).await.exits(1).said("muster.toml is not used").said("writer");
    as_holder(&member, &["token", "component", "tool/scanner"]).await.exits(1).said("admin");
    assert_eq!(as_holder(&outsider, &["bank", "list", "--json"]).await.exits(0).json(), json!([]));
    as_holder("forged", &["runs"]).await.exits(1).said("MUSTER_TOKEN");
}

#[tokio::test]
async fn a_secret_goes_in_by_stdin_and_is_never_printed() {
    let project = Project::new().await;
    let set = async |value: &[u8]| project.spawn(&["secret", "set", "key"]).feed(value).await.finish().await;
    set(b"\n").await.exits(2).said("empty");
    set(&[b'x'; 200_000]).await.exits(2).said("64 KiB");
    set(b"open sesame\n").await.exits(0);

    for args in [&["secret", "list"][..], &["secret", "show", "key"], &["secret", "show", "key", "--json"]] {
        let shown = project.muster(args).await.ok();
        assert!(shown.contains("key") && !shown.contains("sesame"), "{shown}");
    }
    project.muster(&["secret", "delete", "key"]).await.exits(0);
    project.muster(&["secret", "show", "key"]).await.exits(1).said("key");
}

#[tokio::test]
async fn a_secret_saved_with_a_bom_and_a_line_ending_is_the_same_secret() {
    let project = Project::new().await;
    project.write("scan.yaml", super::SCAN);
    project.write("muster.toml", "[tools.scanner]\ncommand = ['./scan.sh']\nenv = { KEY = { secret = 'key' } }");
    project.script("scan.sh", r#"echo "${#KEY}""#);
    project.spawn(&["secret", "set", "key"]).feed("\u{feff}open sesame\r\n".as_bytes()).await.finish().await.exits(0);
    let run = project.muster(&["run", "scan.yaml", "--var", "word=w", "--json"]).await.exits(0).json();
    assert_eq!(run["nodes"]["scan"]["output"], "open sesame".len());
}

#[tokio::test]
async fn a_secret_whose_variable_is_unset_keeps_its_value_or_is_named() {
    let (project, _) = scan_fix_verify().await;
    let without =
        async || Process::start(project.command(&["apply", "muster.toml"]).env_remove("CI_TOKEN")).finish().await;
    without().await.exits(2).said("CI_TOKEN, which is unset");
    project.muster(&["apply", "muster.toml"]).await.exits(0);
    without().await.exits(0).said("keeps its stored value");
}

#[tokio::test]
async fn apply_stores_nothing_if_one_file_is_invalid() {
    let (project, _) = scan_fix_verify().await;
    project.write("bad.yaml", "nodes: 3");
    project.muster(&["apply", "muster.toml", "bad.yaml"]).await.exits(2).said("bad.yaml:1:");
    assert_eq!(project.muster(&["bank", "list", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn a_bank_is_shown_and_deleted_by_its_name() {
    let (project, _) = scan_fix_verify().await;
    let _server = project.serve(&[]).await;
    let bank = project.muster(&["bank", "show", "fixers", "--json"]).await.exits(0).json();
    assert_eq!((&bank["agent"], &bank["desired_members"]), (&json!("fixer"), &json!(1)));
    project.muster(&["bank", "delete", "fixer"]).await.exits(1).said("did you mean `fixers`");
    project.muster(&["bank", "delete", "fixers"]).await.exits(0);
    assert_eq!(project.muster(&["bank", "list", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn a_server_never_reads_its_own_variables_for_a_clients_config() {
    let (project, _) = scan_fix_verify().await;
    project.write("none.toml", "");
    let _server = project.serve(&["--config", "none.toml"]).await;
    let applied = Process::start(project.command(&["apply", "muster.toml"]).env_remove("CI_TOKEN")).finish().await;
    applied.exits(2).said("CI_TOKEN, which is unset");
    assert_eq!(project.muster(&["secret", "list", "--json"]).await.exits(0).json(), json!([]));
}
