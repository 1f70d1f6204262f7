//! One conversation, from the goal to the merge request.

use musterd::proto::gibson::job::v1::GetJobRequest;

use super::*;
use crate::support::{Gitea, Hosted, in_time, model::Hold};

with_each_cli!(
    pass_two_goes_on_with_the_conversation_and_gitea_gets_the_verified_commit,
    a_worker_with_an_empty_folder_finishes_the_conversation_of_one_killed_in_pass_two,
    a_lost_conversation_is_an_event_and_the_new_one_is_told_the_goal,
    an_agent_also_serves_as_a_node_and_as_a_verifier,
);

async fn pass_two_goes_on_with_the_conversation_and_gitea_gets_the_verified_commit(cli: Cli) {
    let hold = Hold::default();
    let [first, said, second, last] = cli.two_passes();
    let (mut rig, gitea) = tokio::join!(Rig::new(cli, [first, said.held(&hold), second, last]), Gitea::start());
    let upstream = gitea.repository("acme/api", &[("answer", "0\n")]).await;
    let connector = gitea.config(&mut rig.project);
    rig.project.write("muster.toml", format!("{}{connector}{CHECK}{}", rig.tenant(), cli.table()));
    rig.mission(json!({"repositories": [repository("MERGE_REQUEST")]}));

    let server = rig.project.serve(&[]).await;
    let run = rig.start().await;

    // The turn cannot end before the model has answered, so this is shown while it runs.
    rig.project.spawn(&["watch", &run]).says("echo 41 >answer").await;
    // And the conversation's id is stored without waiting for the turn's end.
    let request = GetJobRequest { job_id: text(&rig.job().await["id"]).to_owned() };
    let stored = async || server.client().jobs().get_job(request.clone()).await.unwrap().into_inner().job.unwrap();
    in_time("the conversation's id", async { while stored().await.claude_session_id.is_empty() {} }).await;
    hold.release();
    let node = rig.finish(&run).await;

    let attempts = &node["output"]["attempts"];
    assert_eq!((&attempts[0]["passed"], &attempts[1]["passed"]), (&json!(false), &json!(true)));
    let requests = rig.model.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(|request| request.replies())), [0, 1, 2, 3]);
    assert_has(&requests[2].latest(), REPORT);
    assert!(!requests[2].latest().contains(GOAL) && requests[2].text().contains(GOAL));
    assert_cost(&node, 4);

    let [request] = &gitea.pull_requests("acme/api").await[..] else { panic!("not one pull request") };
    let verified = &attempts[1]["commits"]["api"];
    assert_eq!((&request["head"]["sha"], &node["output"]["deliverables"][0]["commit"]), (verified, verified));
    assert_eq!(upstream.git(&["show", &format!("{}:answer", text(verified))]), "42");
    assert_eq!(upstream.git(&["ls-tree", "-r", "--name-only", text(verified)]), "README.md\nanswer");
    assert_has(text(&request["body"]), "Cost: $0.0180");

    // A loaded conversation is replayed to its client, and must not be recorded again.
    assert_eq!(rig.transcript(&node, "text").await, ["First try.", "Mended."]);
    assert_eq!(rig.transcript(&node, "tool_call").await.len(), 2);
}

async fn a_worker_with_an_empty_folder_finishes_the_conversation_of_one_killed_in_pass_two(cli: Cli) {
    let [first, said, second, last] = cli.two_passes();
    let marker = format!("muster-test-{}", uuid::Uuid::now_v7());
    // The name is put together in the shell, so that only the detached process has it.
    let stuck = cli.shell(&format!("echo 7 >stray; N={marker}; setsid sh -c 'sleep 600; :' \"$N.detached\""));
    let rig = Rig::new(cli, [first, said, stuck, second, last]).await;
    rig.project.write("muster.toml", format!("{}{FOLDER}", rig.tenant()));
    let allow = format!("[worker]\nallow = ['upstream', '{}']\n", rig.model.url);
    rig.project.write("worker.toml", format!("{allow}{CHECK}{}", cli.table()));
    let server = rig.project.serve(&["--lease", "4s"]).await;
    let worker = async |name: &str| {
        let folder = rig.project.path("..").join(name);
        rig.project.worker(&server, &["--config", "worker.toml", "--data-dir", folder.to_str().unwrap()]).await
    };

    let mut killed = worker("first").await;
    let run = rig.start().await;
    let detached = format!("{marker}.detached");
    until_running(&detached, true).await;
    killed.kill().await;
    until_running(&detached, false).await;
    let _second = worker("second").await;
    let node = rig.finish(&run).await;

    assert_eq!(node["output"]["passes"], 2);
    let resumed = &rig.model.requests()[3];
    assert_eq!(resumed.replies(), 2);
    assert_has(&resumed.text(), "First try.");
    assert_has(&resumed.latest(), REPORT);
    assert_eq!(
        rig.upstream.git(&["ls-tree", "--name-only", text(&node["output"]["deliverables"][0]["commit"])]),
        "answer"
    );
    assert_cost(&node, 5);
}

/// Waits until some process has `argument`, or none has.
async fn until_running(argument: &str, wanted: bool) {
    let is_running = || {
        let lines =
            std::fs::read_dir("/proc").unwrap().flatten().flat_map(|pid| std::fs::read(pid.path().join("cmdline")));
        lines.into_iter().any(|line| line.split(|byte| *byte == 0).any(|each| each == argument.as_bytes()))
    };
    in_time(argument, async {
        while is_running() != wanted {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    })
    .await;
}

async fn a_lost_conversation_is_an_event_and_the_new_one_is_told_the_goal(cli: Cli) {
    let rig = Rig::new(cli, cli.two_passes()).await;
    rig.wrap(r#"find "$MUSTER_STATE" -type f -delete; agent "$@""#);
    let server = rig.project.serve(&[]).await;
    let run = rig.start().await;
    let node = rig.finish(&run).await;

    server.event(&run, |event| event.r#type == "job.conversation_lost").await;
    assert_has(&rig.transcript(&node, "notice").await.concat(), "The conversation is lost");
    let anew = &rig.model.requests()[2];
    assert_eq!(anew.replies(), 0);
    [GOAL, REPORT].iter().for_each(|words| assert_has(&anew.latest(), words));
}

async fn an_agent_also_serves_as_a_node_and_as_a_verifier(cli: Cli) {
    let report = "I ran it.\n```json\n{\"pass\": true, \"score\": 0.9, \"report\": \"fine\"}\n```";
    let replies =
        [Reply::text(r#"{"wanted": 42}"#), cli.shell("echo 42 >answer"), Reply::text("Done."), Reply::text(report)];
    let rig = Rig::with(cli, Model::for_agent(replies).await, &[("AGENTS.md", "Always pass the work.")]).await;
    rig.configure(&format!("{}model = 'm'\n", cli.table()));
    let job = json!({"goal": "Write {{nodes.plan.wanted}}.", "repositories": [repository("PUSH_BRANCH")]});
    let acceptance = json!({"verifier_component": "agent/coder", "passing_score": 0.8});
    rig.nodes(json!({
        "plan": {"id": "plan", "type": "NODE_TYPE_AGENT", "agent_config": {"agent_name": "coder", "task": {"goal": "Plan."}}},
        "fix": {"id": "fix", "type": "NODE_TYPE_JOB", "dependencies": ["plan"],
                "job_config": {"bank": "fixers", "job": job, "acceptance": acceptance}},
    }));
    assert_eq!(rig.run(0).await["output"]["score"], 0.9);

    let [_, worker, _, judge] = &rig.model.requests()[..] else { panic!("not four calls") };
    assert_has(&worker.latest(), "Write 42.");
    assert_has(&worker.text(), "Always pass the work.");
    assert!(!judge.text().contains("Always pass the work.") && judge.replies() == 0);
    assert!(judge.tools().iter().all(|tool| !tool.contains("muster")), "{:?}", judge.tools());
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn a_resumed_conversation_follows_the_repositorys_instructions_as_they_are_now() {
    let cli = Cli::Claude;
    let [_, said, second, last] = cli.two_passes();
    let model = Model::for_agent([cli.shell("printf 'Use %s.' spaces >CLAUDE.md"), said, second, last]).await;
    let rig = Rig::with(cli, model, &[("CLAUDE.md", "Use tabs.")]).await;
    rig.run(0).await;
    let requests = rig.model.requests();
    assert_has(&requests[0].text(), "Use tabs.");
    assert_has(&requests[2].text(), "Use spaces.");
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn a_long_output_of_a_tool_stays_out_of_the_checkpoint() {
    let cli = Cli::Claude;
    let look = || cli.shell("echo $((40 + MUSTER_TURN)) >answer; echo large: $(find $MUSTER_STATE -size +1M | wc -l)");
    let replies = [cli.shell("seq 500000"), look(), Reply::text("Once."), look(), Reply::text("Twice.")];
    let rig = Rig::new(cli, replies).await;
    let node = rig.run(0).await;
    assert_eq!(rig.transcript(&node, "tool_result").await[1..], ["large: 1", "large: 0"]);
}

const AUDIT: &str = r#"
name: audit
description: Audit the API, and repair what turns up.
version: "2.1.0"
target_ref: api.example
nodes:
  audit:
    id: audit
    type: NODE_TYPE_TOOL
    tool_config:
      tool_name: auditor
      input:
        repo: "https://gitlab.example/acme/api"
  fix:
    id: fix
    type: NODE_TYPE_JOB
    dependencies: ["audit"]
    timeout: "1h"
    job_config:
      bank: "fixers"
      job:
        goal: "Repair what the audit found."
        repositories:
          - connector: "connector/gitlab"
            project: "acme/api"
            base_branch: "main"
            deliverable: MERGE_REQUEST
        credential_names: ["registry-token"]
        inputs:
          from_nodes: ["audit"]
        constraints:
          max_turns: 12
          max_budget_usd: 3
      acceptance:
        verifier_component: "tool/check"
        passing_score: 0.9
      max_passes: 2
entry_points: ["audit"]
exit_points: ["fix"]
"#;

#[tokio::test]
#[ignore = "run by tests/full"]
async fn an_audits_findings_become_one_merge_request_on_gitlab() {
    let cli = Cli::Claude;
    let mut rig = Rig::new(cli, cli.two_passes()).await;
    let gitlab = Hosted::start("gitlab", &rig.project).await;
    let connector = gitlab.config(&mut rig.project, "gitlab");
    rig.project.env.insert("REGISTRY", "registry-token-value".into());
    rig.project.script("audit.sh", r#"echo '{"findings": [{"title": "The answer is off"}]}'"#);
    let more = "[tools.auditor]\ncommand = ['./audit.sh']\n[secrets.registry-token]\nenv = 'REGISTRY'\n";
    rig.project.write("muster.toml", format!("{}{connector}{CHECK}{more}{}", rig.tenant(), cli.table()));
    rig.project.write("audit.yaml", AUDIT);

    let run = rig.project.muster(&["run", "audit.yaml", "--json"]).await.exits(0).json();
    let output = &run["nodes"]["fix"]["output"];
    assert_has(&rig.model.requests()[0].latest(), "The answer is off");
    assert_eq!((&output["passes"], &run["cost_usd"]), (&json!(2), &output["cost_usd"]));
    let [request] = &gitlab.entries()[..] else { panic!("not one merge request") };
    let (head, _) = request.branches.as_ref().unwrap();
    assert_eq!(output["attempts"][1]["commits"]["api"], rig.upstream.git(&["rev-parse", head]));
    assert_has(text(&output["deliverables"][0]["url"]), "/acme/api/-/merge_requests/1");
}
