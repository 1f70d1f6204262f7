//! The real Claude Code and real test runners, against a scripted model.

use std::{env, fs, os::unix::fs::symlink, path::Path};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{checkout, doctor::finding, git};
use crate::support::{
    Finished, Gitea, Process, Project, Upstream,
    model::{Hold, Model, Reply},
    part,
};

/// Gives the project a model that runs one of `commands` in each turn.
async fn scripted(project: &mut Project, commands: &[&str]) -> Model {
    let turn = |command: &&str| [Reply::tool("Bash", json!({"command": command})), Reply::text("Done.")];
    let model = Model::for_agent(commands.iter().flat_map(turn)).await;
    use_model(project, &model);
    model
}

fn use_model(project: &mut Project, model: &Model) {
    let claude = part("claude");
    assert!(claude.exists(), "without it, the machine's own would be found");
    let machine = env::var_os("PATH").unwrap();
    let path = env::join_paths([claude.with_file_name("")].into_iter().chain(env::split_paths(&machine))).unwrap();
    project.env.extend([("PATH", path), ("ANTHROPIC_API_KEY", Model::KEY.into())]);
    project.env.insert("ANTHROPIC_BASE_URL", model.url.clone().into());
}

async fn errand(project: &Project, check: &str, flags: &[&str]) -> Finished {
    project.muster(&[&["do", "Make the tests pass", "--check", check, "--json"], flags].concat()).await
}

/// The job's output, and the files that its branch changes.
#[track_caller]
fn delivered(project: &Project, finished: Finished) -> (Value, String) {
    let job = finished.exits(0).json()["nodes"]["do"]["output"].take();
    let branch = job["deliverables"][0]["ref"].as_str().unwrap();
    assert_eq!(job["deliverables"][0]["commit"], git(project, &format!("rev-parse {branch}")));
    let changed = git(project, &format!("diff --name-only HEAD {branch}"));
    (job, changed.replace('\n', " "))
}

fn report(job: &Value, pass: usize) -> &str {
    job["attempts"][pass]["report"].as_str().unwrap()
}

/// What the agent's last command printed.
fn last_output(model: &Model) -> String {
    model.requests().iter().rfind(|request| request.has_tool_result()).unwrap().latest()
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn do_mends_a_rust_project_with_its_fetched_crates_and_leaves_the_checkout_as_it_was() {
    let mut project = checkout(&[
        ("Cargo.toml", "[package]\nname = 'greet'\nedition = '2021'\n[dependencies]\nhex = '0.4'\n"),
        ("src/lib.rs", "pub fn encoded() -> String { hex::encode(\"ho\") }\n"),
        ("tests/greet.rs", "#[test]\nfn says_hi() { assert_eq!(greet::encoded(), \"6869\"); }\n"),
        ("notes.txt", "one\n"),
    ])
    .await;
    let home = env::home_dir().unwrap();
    for (name, usual) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        project.env.insert(name, env::var_os(name).unwrap_or(home.join(usual).into()));
    }
    project.write("notes.txt", "staged\n");
    git(&project, "add notes.txt");
    project.write("notes.txt", "edited\n");
    project.write("muster.toml", "not a config");
    let state = |project: &Project| {
        let files = ["notes.txt", "src/lib.rs", ".git/index", ".git/HEAD", ".git/config", ".git/refs/heads/main"];
        (files.map(|file| fs::read(project.path(file)).unwrap()), fs::read_dir(project.path("")).unwrap().count())
    };
    let before = state(&project);

    let model = scripted(&mut project, &["true", "sed -i s/ho/hi/ src/lib.rs && cargo test; env"]).await;
    let finished = errand(&project, "cargo test", &[]).await.said("what is uncommitted: notes.txt, muster.toml");
    let (job, changed) = delivered(&project, finished.said("git merge job/"));
    assert_eq!((&job["passes"], &job["cost_usd"], &*changed), (&json!(2), &json!(0.012), "Cargo.lock src/lib.rs"));
    assert!(report(&job, 0).contains("says_hi ... FAILED") && report(&job, 1).contains("1 passed"), "{job:#}");
    assert!(last_output(&model).contains("says_hi ... ok") && !last_output(&model).contains(Model::KEY));
    assert_eq!(model.requests()[0].key(), Model::KEY);
    assert!(state(&project) == before);

    fs::remove_file(project.path("muster.toml")).unwrap();
    for list in ["secret", "bank"] {
        assert_eq!(project.muster(&[list, "list", "--json"]).await.json(), json!([]));
    }
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn do_mends_a_node_workspace_with_the_users_node_modules_and_refuses_an_edited_test() {
    let test = "require('node:test')('adds', () => require('node:assert').equal(require('@acme/sum')(1, 2), 3));";
    let mut project = checkout(&[
        (".gitignore", "node_modules/\n"),
        ("package.json", r#"{"workspaces": ["sum"], "scripts": {"test": "node --test"}}"#),
        ("sum/package.json", r#"{"name": "@acme/sum"}"#),
        ("sum/index.js", "module.exports = (a, b) => require('same')(a - b);\n"),
        ("test/sum.test.js", test),
        ("node_modules/same/index.js", "module.exports = x => x;\n"),
    ])
    .await;
    fs::create_dir(project.path("node_modules/@acme")).unwrap();
    symlink("../../sum", project.path("node_modules/@acme/sum")).unwrap();

    let cheat = "echo >test/sum.test.js; sed -i 's/node --test/true/' package.json";
    let mend =
        "git checkout origin -- . && sed -i 's/a - b/a + b/' sum/index.js && cp test/sum.test.js test/new.test.js";
    let model = scripted(&mut project, &[cheat, &format!("{mend} && npm test")]).await;
    let (job, changed) = delivered(&project, errand(&project, "npm test", &[]).await);
    let named = ["protected", "package.json", "test/sum.test.js"].map(|words| report(&job, 0).contains(words));
    assert!(named == [true; 3] && report(&job, 1).contains("pass 2"), "{job:#}");
    assert_eq!(changed, "sum/index.js test/new.test.js");
    assert!(last_output(&model).contains("pass 2"));
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn do_mends_a_python_project_in_a_subfolder_whose_virtualenv_has_an_editable_install() {
    let mut project = checkout(&[
        (".gitignore", ".venv/\n*.egg-info/\n"),
        ("api/pyproject.toml", "[project]\nname = 'calc'\nversion = '1'\n"),
        ("api/src/calc/__init__.py", "def add(a, b):\n    return a - b\n"),
        ("api/tests/test_add.py", "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"),
    ])
    .await;
    let install = "python3 -m venv .venv && .venv/bin/pip install --quiet --no-compile pytest==8.3.5 --editable .";
    Process::start(Command::new("sh").args(["-c", install]).current_dir(project.path("api"))).finish().await.ok();
    // Mended only in the user's tree, which the virtualenv points at.
    project.write("api/src/calc/__init__.py", "def add(a, b):\n    return a + b\n");

    let model = scripted(&mut project, &["true", "cd api && sed -i 's/a - b/b + a/' src/calc/*.py && pytest"]).await;
    let mut command = project.command(&["do", "Mend {{it}}", "--check", "pytest -q", "--json"]);
    let finished = Process::start(command.current_dir(project.path("api"))).finish().await;
    let (job, changed) = delivered(&project, finished.said("the virtualenv api/.venv"));
    assert!(report(&job, 0).contains("1 failed") && report(&job, 1).contains("1 passed"), "{job:#}");
    assert_eq!(changed, "api/src/calc/__init__.py");
    assert!(last_output(&model).contains("1 passed") && model.requests()[0].text().contains("Mend {{it}}"));
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn the_check_has_the_users_submodules_and_the_commit_leaves_them_alone() {
    let mut project = checkout(&[("answer", "0\n")]).await;
    Upstream::create(project.path("../facts"), &[("expected", "42\n")]);
    git(&project, "-c protocol.file.allow=always submodule add ../facts vendor/facts");
    git(&project, "commit --message=Vendor");
    let _model = scripted(&mut project, &["cat vendor/facts/expected >answer"]).await;
    let finished = errand(&project, "cmp answer vendor/facts/expected", &[]).await;
    assert_eq!(delivered(&project, finished).1, "answer");
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn a_blocked_path_or_domain_is_named_with_the_flag_that_allows_it() {
    let mut project = checkout(&[(".gitignore", ".env\n"), (".env", "LEVEL=3\n"), ("answer", "0\n")]).await;
    project.write("../home/test data/cases", "");
    let cases = project.path("../home/test data/cases").canonicalize().unwrap().display().to_string();
    let registry = Model::start(|_| Reply::text("A package")).await;
    let domain = registry.url.trim_start_matches("http://");
    project.env.insert("MUSTER_ALLOW", registry.url.clone().into());
    let fetch = format!("import urllib.request as r; r.urlopen('{}')", registry.url);
    let check = format!("s=0; cat '{cases}' .env || s=1; no_proxy= python3 -c \"{fetch}\" || s=1; exit $s");

    let _model = scripted(&mut project, &["echo 1 >answer", "echo 2 >answer"]).await;
    let blocked = errand(&project, &check, &["--max-passes", "1"]).await.exits(1);
    let env_file = project.path(".env").display().to_string();
    let flags = Vec::from_iter(blocked.stderr.lines().filter_map(|line| Some(line.split_once("Allow it with ")?.1)));
    assert_eq!(flags, [format!("--domain {domain}"), format!("--read '{cases}'"), format!("--read {env_file}")]);
    assert_eq!((git(&project, "branch"), registry.requests().len()), ("* main".into(), 0));
    let job = blocked.json()["nodes"]["do"]["output"]["job_id"].take();
    project.muster(&["job", "checkout", job.as_str().unwrap(), "../attempt"]).await.ok();
    assert_eq!(fs::read_to_string(project.path("../attempt/answer")).unwrap(), "1\n");

    errand(&project, "true", &["--read", "answer"]).await.exits(2).said("has committed files");
    errand(&project, "carg test", &[]).await.exits(2).said("`carg` is not on PATH");
    let allowed = errand(&project, &check, &["--domain", domain, "--read", &cases, "--read", ".env"]).await;
    assert_eq!((&*delivered(&project, allowed).1, registry.requests().len()), ("answer", 1));
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn a_model_that_never_stops_is_cut_off_at_the_budget_whether_or_not_its_price_is_known() {
    for name in ["haiku", "claude-of-tomorrow"] {
        let mut project = checkout(&[]).await;
        let model = Model::start(|_| Reply::tool("Bash", json!({"command": "date >>log"})).usage(100_000, 0)).await;
        use_model(&mut project, &model);
        let run = errand(&project, "true", &["--budget", "0.25", "--model", name]).await.exits(1).json();
        assert!(run["error"].as_str().unwrap().contains("the budget ran out"), "{run:#}");
        let (cost, calls) = (run["cost_usd"].as_f64().unwrap(), model.requests().len() as f64);
        assert!(cost >= 0.25 && cost - cost / calls < 0.25, "{calls} calls cost {cost}");
        assert_eq!(git(&project, "branch"), "* main");
    }
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn a_wrong_key_or_model_fails_though_the_check_passes_and_is_named_as_the_user_gave_it() {
    for (status, hint) in [(401, "The key is the one in ANTHROPIC_API_KEY"), (404, "The model is named by --model")] {
        let mut project = checkout(&[]).await;
        let model = Model::start(move |_| Reply::error(status, "not here")).await;
        use_model(&mut project, &model);
        errand(&project, "true", &[]).await.exits(1).said(hint);
    }
    let mut project = checkout(&[]).await;
    let model = Model::start(|_| Reply::error(401, "not here")).await;
    use_model(&mut project, &model);
    project.muster(&["demo", "tour", "--agent", "claude"]).await.exits(1).said("give a command --data-dir /");
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn a_model_that_goes_away_is_waited_for_and_one_that_was_never_there_is_named_at_once() {
    let (mut project, hold) = (checkout(&[]).await, Hold::default());
    let reply = Reply::tool("Bash", json!({"command": "echo 42 >answer"})).header("connection", "close").held(&hold);
    let model = Model::for_agent([reply]).await;
    use_model(&mut project, &model);
    let mut interrupted = project.spawn(&["do", "Mend it", "--check", "true"]);
    model.received(1).await;
    let url = model.url.clone();
    drop(model);
    hold.release();

    let mut elsewhere = checkout(&[]).await;
    elsewhere
        .env
        .extend(["PATH", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"].map(|name| (name, project.env[name].clone())));
    let mut misled = elsewhere.spawn(&["do", "Mend it", "--check", "true"]);
    let cause = misled.says("turn 1 will be tried again").await;
    assert!(cause.contains(&format!("at {url}: Connection refused")), "{cause}");
    assert!(interrupted.says("waiting for model").await.contains("to be reachable again (Connection refused"));
    for process in [interrupted, misled] {
        process.signal(Signal::INT);
        assert!(!process.finish().await.exits(130).stderr.contains("checking pass"));
    }
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn an_interrupted_do_is_continued_by_the_command_that_it_prints() {
    let mut project = checkout(&[("answer", "0\n")]).await;
    let mend = Reply::tool("Bash", json!({"command": "echo 42 >answer"}));
    let model = Model::for_agent([Reply::text("Hm.").held(&Hold::default()), mend, Reply::text("Done.")]).await;
    use_model(&mut project, &model);
    let running = project.spawn(&["do", "Mend it", "--check", "grep -qx 42 answer", "--budget", "50"]);
    model.received(1).await;
    running.signal(Signal::INT);
    let said = running.finish().await.exits(130).stderr;
    let watch = said.split_once("Continue  muster ").unwrap().1.lines().next().unwrap();
    let finished = project.muster(&Vec::from_iter(watch.split(' ').chain(["--json"]))).await;
    assert_eq!(delivered(&project, finished).1, "answer");
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn opencode_works_from_a_detached_work_tree_beside_a_server_with_a_worker_of_its_own() {
    let mut project = checkout(&[("answer", "0\n"), ("muster.toml", "[tools.other]\ncommand = ['true']\n")]).await;
    git(&project, "worktree add --detach ../linked");
    let mend = Reply::tool("bash", json!({"command": "echo 42 >answer", "description": "Mend"}));
    let model = Model::for_agent([mend, Reply::text("Done.")]).await;
    use_model(&mut project, &model);
    let _server = project.serve(&[]).await;
    let mut command =
        project.command(&["do", "Mend it", "--check", "grep -qx 42 answer", "--agent=opencode", "--json"]);
    let finished = Process::start(command.current_dir(project.path("../linked"))).finish().await;
    assert_eq!(delivered(&project, finished).1, "answer");
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn do_with_pr_opens_one_pull_request_at_the_verified_commit() {
    let (gitea, mut project) = (Gitea::start().await, checkout(&[]).await);
    gitea.repository("acme/api", &[("answer", "0\n")]).await;
    git(&project, &format!("remote add origin {}/acme/api.git", gitea.url));
    git(&project, "fetch origin");
    git(&project, "checkout -b mine origin/main");
    project.env.insert("GITEA_TOKEN", gitea.token.clone().into());
    let model = scripted(&mut project, &["echo 42 >answer; env"]).await;

    let run = errand(&project, "grep -qx 42 answer", &["--pr", "--forge", "gitea"]).await.exits(0).json();
    let (delivered, opened) = (&run["nodes"]["do"]["output"]["deliverables"][0], gitea.pull_requests("acme/api").await);
    let [opened] = &opened[..] else { panic!("{opened:?}") };
    assert_eq!([&opened["head"]["sha"], &opened["html_url"]], [&delivered["commit"], &delivered["url"]]);
    assert_eq!([&opened["title"], &opened["base"]["ref"]], ["Make the tests pass", "main"]);
    assert_eq!(git(&project, "branch --list job/*"), "");
    assert!(!last_output(&model).contains(&gitea.token));
    assert_eq!(project.muster(&["secret", "list", "--json"]).await.json(), json!([]));
}

#[tokio::test]
#[ignore = "run by tests/full"]
async fn the_demo_runs_with_claude_code_and_doctor_finds_it() {
    let mut project = Project::new().await;
    let mend = r#"printf '#!/bin/sh\nto=$1\nshift\nmkdir -p "$to" && cp -- "$@" "$to"\n' >backup.sh"#;
    let model = scripted(&mut project, &[mend]).await;
    let finished = project.muster(&["demo", "tour", "--agent", "claude", "--json"]).await.exits(0).said("$1.00");
    let job = &finished.json()["nodes"]["fix"]["output"];
    let upstream = Upstream { path: project.path("tour/upstream/acme/backup") };
    let branch = job["deliverables"][0]["ref"].as_str().unwrap();
    assert!(upstream.git(&["show", &format!("{branch}:backup.sh")]).contains("cp --"));
    assert!(job["cost_usd"] == 0.006 && model.requests()[0].text().contains("backup.sh"), "{job:#}");

    let findings = project.muster(&["doctor", "--json", "--config", "tour/muster.toml"]).await.exits(0).json();
    for name in ["git", "bubblewrap", "srt", "claude", "config"] {
        assert_eq!(finding(&findings, name)["status"], "ok", "{findings:#}");
    }
    let found = finding(&findings, "claude")["detail"].as_str().unwrap().split_once(", at ").unwrap().1;
    assert_eq!(Path::new(found), part("claude"));

    project.env.insert("MUSTER_SANDBOX", "landlock".into());
    project.muster(&["demo", "--agent", "claude"]).await.exits(1).said("needs bubblewrap");
}
