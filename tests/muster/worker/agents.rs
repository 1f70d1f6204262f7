//! Command agents outside a job's turns: as nodes and as verifiers. And the workspace that nodes start in.

use serde_json::json;

use super::{Job, assert_says};

const JUDGE: &str = "[agents.judge]\ndriver = 'command'\ncommand = ['./judge.sh']\n[agents.fixer]";

#[tokio::test]
async fn tool_and_agent_nodes_each_start_in_a_clean_checkout_of_the_workspace() {
    let mut job = Job::new(r#"printf '%s %s' "$(cat)" "$(cat answer)"; echo 42 > answer"#).await;
    job.project.script("check.sh", "grep -qx 0 answer");
    let agent = json!({"agent_name": "fixer", "task": {"goal": "It is"}});
    job.mission["nodes"] = json!({"ask": {"type": "AGENT", "agent_config": agent},
        "fix": {"type": "TOOL", "dependencies": ["ask"], "tool_config": {"tool_name": "check"}}});
    let url = job.project.path("upstream/acme/api").canonicalize().unwrap();
    job.mission["workspace"] = json!({"repositories": [{"name": "api", "url": url}]});
    job.project.write("mission.json", job.mission.to_string());
    let run = job.project.muster(&["run", "mission.json", "--json"]).await.json();
    assert_eq!((&run["status"], &run["nodes"]["ask"]["output"]), (&json!("completed"), &json!("It is 0")), "{run:#}");
}

#[tokio::test]
async fn an_agent_node_that_exits_badly_fails_and_json_comes_through_as_it_was_written() {
    let mut job = Job::new(r#"[ -z "$(ls -A)" ] && cat || exit 9; [ "$MUSTER_TURN" = 1 ]"#).await;
    let json = r#"{"id": 123456789012345678901234567890, "price": 1.10}"#;
    job.mission["nodes"]["fix"] =
        json!({"type": "AGENT", "agent_config": {"agent_name": "fixer", "task": {"goal": json}}});
    job.project.write("mission.json", job.mission.to_string());
    let printed = job.project.muster(&["run", "mission.json", "--json"]).await.ok();
    assert!(printed.contains(json), "{printed}");
    job.project.script("agent.sh", "echo no luck >&2; exit 3");
    job.assert_failed(&job.run().await, "no luck");
}

async fn judged(agent: &str) -> Job {
    let mut job = Job::new(agent).await;
    job.configure("[agents.fixer]", JUDGE);
    job.config()["acceptance"]["verifier_component"] = "agent/judge".into();
    let judge = r#"tail -n 1 | grep -q '^{"job_id".*"commits"' || exit 1
        grep -qx 42 answer && pass=true || pass=false
        echo "{\"pass\": $pass, \"score\": 1, \"report\": \"write 42\"}""#;
    job.project.script("judge.sh", judge);
    job
}

#[tokio::test]
async fn an_agent_verifies_the_commit_and_its_reply_is_the_report() {
    let job = judged("if grep -q 'write 42'; then echo 42; else echo 1; fi > answer").await;
    job.assert_delivered(&job.run().await, 2);
}

#[tokio::test]
async fn an_agent_verifier_cannot_pass_a_change_to_ci_config() {
    let job = judged("echo 42 | tee answer .gitlab-ci.yml").await;
    let node = job.run().await;
    job.assert_failed(&node, "These files are protected");
    assert_says(&node, ".gitlab-ci.yml");
}
