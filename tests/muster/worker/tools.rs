use musterd::types::limits::OUTPUT_BYTES;
use serde_json::{Map, Value, json};

use super::{SECRET, assert_says};
use crate::support::Project;

/// Runs each tool, given as a name, its TOML and its script, as a node of one mission. Returns the nodes.
async fn run_tools(tools: &[(&str, &str, &str)]) -> Value {
    let mut project = Project::new().await;
    project.env.insert("CI_TOKEN", SECRET.into());
    project.upstream("acme/api", &[("answer", "7\n")]);
    let mut config =
        "[secrets]\nkey = { env = 'CI_TOKEN' }\n[connectors.forge]\nkind = 'git'\nurl = 'upstream'\n".to_owned();
    let mut nodes = Map::new();
    for (name, settings, script) in tools {
        project.script(name, script);
        config += &format!("[tools.{name}]\n{}\n", settings.replace("SCRIPT", &format!("['./{name}']")));
        let tool = json!({"tool_name": name, "input": {"text": "$(exit 1) 'a' \"b\""}});
        nodes.insert((*name).into(), json!({"id": name, "type": "NODE_TYPE_TOOL", "tool_config": tool}));
    }
    project.write("muster.toml", config);
    project.write("mission.json", json!({"name": "tools", "version": "1.0.0", "nodes": nodes}).to_string());
    project.muster(&["run", "mission.json", "--json"]).await.json()["nodes"].take()
}

const COMMAND: &str = "command = SCRIPT";

#[tokio::test]
async fn stdout_is_json_or_else_a_string() {
    let nodes = run_tools(&[
        ("echo", COMMAND, "cat"),
        ("text", COMMAND, "echo plain"),
        ("marked", COMMAND, r#"printf '\357\273\277{"a": 1}\r\n'"#),
        ("binary", COMMAND, r"printf 'a\377\000b'"),
        ("silent", COMMAND, "ls -A"),
    ])
    .await;
    assert_eq!(nodes["echo"]["output"], json!({"text": "$(exit 1) 'a' \"b\""}));
    assert_eq!(nodes["text"]["output"], "plain\n");
    assert_eq!(nodes["marked"]["output"], json!({"a": 1}));
    assert_eq!(nodes["binary"]["output"], "a\u{fffd}\0b");
    assert_eq!(nodes["silent"]["output"], "");
}

#[tokio::test]
async fn outputs_arrive_whole_up_to_the_limit_and_are_refused_past_it() {
    let sizes = [1024, 42 * 1024, 65_537, OUTPUT_BYTES, OUTPUT_BYTES + 1];
    let scripts = sizes.map(|size| {
        (format!("n{size}"), format!(r#"printf '"'; head -c {} /dev/zero | tr '\0' x; printf '"'"#, size - 2))
    });
    let nodes =
        run_tools(&scripts.iter().map(|(name, script)| (&**name, COMMAND, &**script)).collect::<Vec<_>>()).await;
    for size in &sizes[..4] {
        assert!(nodes[format!("n{size}")]["output"] == "x".repeat(size - 2), "{size}");
    }
    assert_says(&nodes[format!("n{}", sizes[4])]["error"], "output limit, 16 MiB");
}

#[tokio::test]
async fn a_tool_that_fails_says_how() {
    let nodes = run_tools(&[
        ("exits", COMMAND, "seq 100000 >&2; echo the last words >&2; exit 3"),
        ("hangs", "command = SCRIPT\ntimeout = '200ms'", "sleep 600"),
        ("absent", "command = ['no-such-program']", ""),
    ])
    .await;
    for words in ["exited with status 3", "earlier output was left out", "the last words"] {
        assert_says(&nodes["exits"]["error"], words);
    }
    assert_says(&nodes["hangs"]["error"], "timed out after 200ms");
    assert_says(&nodes["absent"]["error"], "no-such-program");
}

#[tokio::test]
async fn a_check_as_a_node_gives_its_report_or_fails() {
    let check = "check = SCRIPT\nrepository = { connector = 'forge', project = 'acme/api' }";
    let nodes =
        run_tools(&[("passes", check, "git log --format=%s; grep 7 answer"), ("fails", check, "echo no; exit 1")])
            .await;
    let report = "The check `passes` passed.\nStart\n7";
    assert_eq!(nodes["passes"]["output"], json!({"pass": true, "score": 1, "report": report}));
    assert_eq!(nodes["fails"]["status"], "failed");
    assert_says(&nodes["fails"]["error"], r"exited with status 1.\nno");
}

#[tokio::test]
async fn a_tool_gets_only_its_own_variables_and_its_secrets_come_back_masked() {
    let secret = "command = SCRIPT\nenv = { KEY = { secret = 'key' }, MODE = 'fast' }";
    let nodes = run_tools(&[
        ("prints", secret, r#"echo "{\"$MODE\": \"$KEY\", \"length\": ${#KEY}}""#),
        ("fails", secret, r#"echo "bad key $KEY" >&2; exit 1"#),
        ("other", COMMAND, "env"),
    ])
    .await;
    assert_eq!(nodes["prints"]["output"], json!({"fast": "***", "length": SECRET.len()}));
    assert_says(&nodes["fails"]["error"], "bad key ***");
    let variables = nodes["other"]["output"].as_str().unwrap();
    assert!(["CI_TOKEN", "KEY=", "MUSTER_"].iter().all(|name| !variables.contains(name)), "{variables}");
}
