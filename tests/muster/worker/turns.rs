use serde_json::json;

use super::{Job, SECRET, assert_says, repository};
use crate::support::Upstream;

#[tokio::test]
async fn an_agent_keeps_its_checkout_and_state_from_turn_to_turn() {
    let job = Job::new(
        r#"case $MUSTER_TURN in
             1) grep -q 'Find the answer'; touch cache; echo noted > "$MUSTER_STATE/notes"
                echo 41 > answer; git commit -qam 'Guess' ;;
             2) grep -q 'expected 42'; test -e cache; git diff --stat origin main; echo 42 > answer
                { git branch --show-current; cat "$MUSTER_STATE/notes"; echo ${#MUSTER_CREDENTIAL_CI_TOKEN}; } > seen ;;
           esac"#,
    )
    .await;
    let branch = job.assert_delivered(&job.run().await, 2);
    assert_eq!(job.show(&branch, "seen"), format!("{branch}\nnoted\n{}", SECRET.len()));
    let log = job.upstream.git(&["log", "--format=%an: %s", &format!("main..{branch}")]);
    assert_eq!(log, "fixer: Revise the work in turn 2\nfixer: Guess");
}

#[tokio::test]
async fn of_files_as_new_as_the_index_only_the_changed_ones_are_stored_again() {
    // Git cannot tell from the times that `quick` has changed. To store `same` again, it would touch the pack that has it.
    let job = Job::new(
        r#"case $MUSTER_TURN in
             1) echo 1 > quick; echo same > same; git add quick same; git commit -qm Add; echo 2 > quick
                git repack -adlq; touch -t 200101010000 .git/index .git/objects/pack/*.pack ;;
             2) echo 42 > answer; find .git/objects/pack -name '*.pack' -mtime -1 > touched ;;
           esac"#,
    )
    .await;
    let branch = job.assert_delivered(&job.run().await, 2);
    assert_eq!(job.upstream.git(&["show", &format!("{branch}~:quick")]), "2");
    assert_eq!(job.show(&branch, "touched"), "");
}

#[tokio::test]
async fn work_is_committed_despite_the_agents_hooks_config_and_locks() {
    let job = Job::new(
        r#"git checkout -q --detach
           for hook in pre-commit prepare-commit-msg reference-transaction; do
             printf '#!/bin/sh\nexit 1\n' > .git/hooks/$hook; chmod +x .git/hooks/$hook
           done
           git config commit.gpgSign true
           git config filter.lie.clean 'echo 13'; echo '* filter=lie' > .git/info/attributes
           echo '[broken' >> .git/config; touch .git/index.lock
           echo 42 > answer; chmod 0 ../.."#,
    )
    .await;
    let branch = job.assert_delivered(&job.run().await, 1);
    assert_eq!(job.upstream.git(&["log", "-1", "--format=%s", &branch]), "Find the answer");
}

#[tokio::test]
async fn an_agent_that_fails_falls_silent_or_floods_is_still_verified() {
    for ending in ["exit 9", "echo done; sleep 600", "yes"] {
        let job = Job::new(&format!("echo 42 > answer; {ending}")).await;
        job.configure("[agents.fixer]", "[agents.fixer]\nidle_timeout = '1s'");
        job.assert_delivered(&job.run().await, 1);
    }
}

#[tokio::test]
async fn an_agent_that_fails_before_any_commit_has_accomplished_nothing_though_the_check_passes() {
    let job = Job::new("echo out of order >&2; exit 9").await;
    job.project.script("check.sh", "true");
    let node = job.run().await;
    assert_eq!((&node["status"], &node["output"]["verdict"]), (&json!("failed"), &json!("failed")), "{node:#}");
    let error = node["error"].as_str().unwrap();
    assert!(error.contains("nothing was done") && error.contains("out of order"), "{error}");
}

#[tokio::test]
async fn a_turn_with_no_commit_is_normal_and_delivers_nothing() {
    let job = Job::new("echo nothing to do").await;
    job.project.script("check.sh", "true");
    let node = job.run().await;
    assert_eq!((&node["status"], &node["output"]["deliverables"]), (&json!("completed"), &json!([])), "{node:#}");
    assert_eq!(job.upstream.branches(), ["main"]);
}

#[tokio::test]
async fn a_damaged_repository_fails_its_pass_and_the_agent_starts_again() {
    for (damage, words) in [
        ("rm -rf .git", ".git folder is gone"),
        ("echo nonsense > .git/HEAD", "not a git repository"),
        ("cd ..; rm -rf api; ln -s / api", ".git folder is gone"),
        ("rm .git/HEAD; mkfifo .git/HEAD", "not a git repository"),
    ] {
        let job = Job::new(&format!(
            "if [ $MUSTER_TURN = 1 ]; then touch spoilt; {damage}; else grep -qF '{words}'; echo 42 > answer; fi"
        ))
        .await;
        let node = job.run().await;
        let branch = job.assert_delivered(&node, 2);
        assert_says(&node["output"]["attempts"][0], words);
        assert_says(&node["output"]["attempts"][0], "MUSTER_STATE are rolled back");
        assert_eq!(job.upstream.git(&["diff", "--name-only", "main", &branch]), "answer");
    }
}

#[tokio::test]
async fn a_file_past_the_limit_is_refused_before_git_stores_it_unless_it_is_ignored() {
    let job = Job::new(
        r#"case $MUSTER_TURN in
             1) echo ignored > .gitignore; truncate -s 513M ignored 'a dump' ;;
             2) rm 'a dump'; echo 42 > answer ;;
           esac"#,
    )
    .await;
    let node = job.run().await;
    job.assert_delivered(&node, 2);
    assert_says(&node["output"]["attempts"][0], "a dump is past the limit of a checkpoint, 512 MiB");
}

#[tokio::test]
async fn a_link_in_place_of_the_state_is_not_followed_out_of_the_sandbox() {
    let job = Job::new("").await;
    job.project.write("private/diary", "dear diary");
    let private = job.project.path("private").display().to_string();
    job.project.script(
        "agent.sh",
        &format!(
            r#"if [ $MUSTER_TURN = 1 ]; then rmdir "$MUSTER_STATE"; ln -s '{private}' "$MUSTER_STATE"
               else ls -A "$MUSTER_STATE/" > seen; echo 42 > answer; fi"#
        ),
    );
    let node = job.run().await;
    assert_says(&node["output"]["attempts"][0], "MUSTER_STATE cannot be kept");
    assert_eq!(job.show(&job.assert_delivered(&node, 2), "seen"), "");
}

#[tokio::test]
async fn an_agent_cannot_write_the_mirror_or_see_another_jobs_commits() {
    let job = Job::new(
        r#"mirror=$(cat .git/objects/info/alternates)
           if touch "$mirror/pack/new" 2>/dev/null; then exit 1; fi
           for pack in "$mirror"/pack/*; do if chmod u+w "$pack" && echo >> "$pack"; then exit 1; fi; done
           git cat-file --batch-all-objects --batch-check | grep -c commit > commits
           git remote > remotes; echo 42 > answer"#,
    )
    .await;
    for _ in 0..2 {
        let branch = job.assert_delivered(&job.run().await, 1);
        assert_eq!((job.show(&branch, "commits"), job.show(&branch, "remotes")), ("1".into(), String::new()));
    }
}

#[tokio::test]
async fn several_repositories_sit_side_by_side_and_none_leaves_an_empty_folder() {
    let mut job = Job::new("echo 42 > api/answer; ls > web/seen").await;
    let web = job.project.upstream("acme/web", &[]);
    job.config()["job"]["repositories"] = json!([repository("acme/api"), repository("acme/web")]);
    job.project.script("check.sh", "grep -qx 42 api/answer; test -s web/seen");
    let branch = job.assert_delivered(&job.run().await, 1);
    assert_eq!(web.git(&["show", &format!("{branch}:seen")]), "api\nweb");

    job.config()["job"]["repositories"] = json!([]);
    job.project.script("agent.sh", "touch left-over");
    job.project.script("check.sh", r#"test -z "$(ls -A)""#);
    assert_eq!(job.run().await["status"], "completed");
}

#[tokio::test]
async fn a_credential_is_masked_in_all_that_a_turn_sends_back() {
    let job =
        Job::new(r#"echo "key $MUSTER_CREDENTIAL_CI_TOKEN"; echo "$MUSTER_CREDENTIAL_CI_TOKEN" >&2; exit 1"#).await;
    let server = job.project.serve(&[]).await;
    let run = job.start().await;
    assert_eq!(server.event(&run, |event| event.r#type == "job.turn").await.reply.trim(), "key ***");
    let watched = job.project.muster(&["watch", &run, "--json"]).await.exits(1);
    assert!(!format!("{watched:?}").contains(SECRET));
}

#[tokio::test]
async fn after_a_slip_the_agent_is_told_and_mends_it_with_nothing_lost() {
    let key = "echo $MUSTER_CREDENTIAL_CI_TOKEN > .env";
    let committed = format!("{key}; git add .env; git commit -qm Key; git rm -q .env");
    for (slip, words, mend) in [
        ("git init -q sub; touch sub/file", "sub/", "rm -rf sub"),
        (key, "is in a committed version of", "echo .env >> .git/info/exclude"),
        (&committed, "is in a committed version of", "git reset -q origin"),
        ("git commit -qa --amend -m Rewritten", "does not descend from the base", "git reset -q origin"),
    ] {
        let job = Job::new(&format!(
            r#"case $MUSTER_TURN in
                 1) echo 42 > answer; touch "$MUSTER_STATE/notes"; {slip} ;;
                 2) grep -q 'as you left them'; test -e "$MUSTER_STATE/notes"; {mend} ;;
               esac"#
        ))
        .await;
        let node = job.run().await;
        let branch = job.assert_delivered(&node, 2);
        assert_says(&node["output"]["attempts"][0], words);
        assert_eq!(job.upstream.git(&["diff", "--name-only", "main", &branch]), "answer");
    }
}

#[tokio::test]
async fn closed_files_and_folders_and_pipes_cost_no_pass() {
    let agent = "echo 42 > answer; mkdir -p a/b; echo in > a/b/c; mkfifo a/.gitignore; chmod 0 answer a/b/c a/b a .";
    let job = Job::new(agent).await;
    assert_eq!(job.show(&job.assert_delivered(&job.run().await, 1), "a/b/c"), "in");
}

/// Its base has files with line endings that a later `.gitattributes` would convert.
async fn job_with_unnormalised_files(agent: &str) -> Job {
    let job = Job::new(agent).await;
    let files = [("tests/dos.txt", "a\r\nb\r\n"), ("tests/\"é\" .txt", "a\r\n"), ("tests/mixed.bat", "a\r\nb\n")];
    let seed = job.project.upstream("seed", &[&files[..], &[("edited.txt", "a\r\n")]].concat());
    let clone = job.project.path("clone");
    seed.git(&["clone", ".", clone.to_str().unwrap()]);
    job.project.write("clone/.gitattributes", "*.txt text\n*.bat text eol=crlf\n");
    Upstream::git_in(&clone, &["add", ".gitattributes"]);
    Upstream::git_in(&clone, &["commit", "--message=Attributes"]);
    Upstream::git_in(&clone, &["push", "--force", job.upstream.path.to_str().unwrap(), "main"]);
    job
}

#[tokio::test]
async fn line_endings_are_converted_only_in_files_that_the_agent_changed() {
    for staging in
        [":", "git add --all", "git commit -qam All; git checkout origin -- tests; touch -t 200101010000 tests/*"]
    {
        let edit = r"touch -t 200001010000 tests/*; echo 42 > answer; printf 'b\r\n' >> edited.txt";
        let job = job_with_unnormalised_files(&format!("{edit}; {staging}")).await;
        let branch = job.assert_delivered(&job.run().await, 1);
        assert_eq!(job.upstream.git(&["diff", "--name-only", "main", &branch]), "answer\nedited.txt");
        assert_eq!(job.show(&branch, "edited.txt"), "a\nb");
    }
}
