use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_STANDARD};
use musterd::types::{
    Timestamp,
    service::{MERGED_BY, Marker},
};
use serde_json::{Value, json};

use super::{SECRET, Stage, assert_outcomes, deliver, hold, mac, post, signed, webhook};
use crate::board::{as_user, chain, column, data};

fn seconds_ago(seconds: i64) -> String {
    (Timestamp::from(SystemTime::now()).seconds() - seconds).to_string()
}

impl Stage {
    /// Signs `payload` as the scheme has it, for the Loop of that name. `id` names the delivery.
    pub(super) async fn send(&self, scheme: &str, id: &str, mut payload: Value) -> u16 {
        if scheme == "slack" {
            payload["event_id"] = json!(id);
        }
        let (body, now) = (payload.to_string(), seconds_ago(0));
        let (plain, timed) =
            (format!("sha256={}", signed(&body)), format!("v0={}", signed(&format!("v0:{now}:{body}"))));
        let headers = match scheme {
            "github" => [("x-hub-signature-256", &*plain), ("x-github-delivery", id)],
            "gitlab" => [("x-gitlab-token", SECRET), ("idempotency-key", id)],
            "jira" => [("x-hub-signature", &*plain), ("x-atlassian-webhook-identifier", id)],
            _ => [("x-slack-signature", &*timed), ("x-slack-request-timestamp", &*now)],
        };
        post(&self.server, &format!("default/{scheme}"), &headers, body).await.0
    }
}

#[tokio::test]
async fn each_scheme_starts_one_run_for_a_signed_delivery_and_none_for_any_other() {
    let stage = Stage::new().await;
    for scheme in ["github", "gitlab", "slack", "jira"] {
        stage.apply(scheme, json!({}), &[webhook(scheme, json!({}))]).await;
        let (path, now) = (format!("default/{scheme}"), seconds_ago(0));
        let (of_another, timed) =
            (format!("sha256={}", signed("[]")), format!("v0={}", signed(&format!("v0:{now}:[]"))));
        let wrong = [
            ("x-hub-signature-256", &*of_another),
            ("x-hub-signature", &*of_another),
            ("x-gitlab-token", &SECRET[1..]),
            ("x-slack-signature", &*timed),
            ("x-slack-request-timestamp", &*now),
        ];
        assert_eq!(post(&stage.server, &path, &[], "{}").await.0, 401, "{scheme}");
        assert_eq!(post(&stage.server, &path, &wrong, "{}").await.0, 401, "{scheme}");
        for (id, status) in [("one", 202), ("one", 200), ("two", 202)] {
            assert_eq!(stage.send(scheme, id, json!({"word": "é\0"})).await, status, "{scheme} {id}");
        }
        let firings = stage.firings(scheme, 2).await;
        assert_outcomes(&firings, &["started", "started"]);
        assert_eq!(stage.output_of(&firings[0]).await["word"], "é\0");
    }
    assert_eq!(stage.run_count().await, 8);
    for path in ["default/absent", "other/github", "default/%00"] {
        assert_eq!(post(&stage.server, path, &[], "{}").await.0, 404, "{path}");
    }
}

#[tokio::test]
async fn githubs_test_vector_its_forms_and_its_ping_are_understood() {
    let stage = Stage::new().await;
    stage.apply("hook", json!({}), &[webhook("github", json!({}))]).await;
    let vector = ("x-hub-signature-256", "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17");
    assert_eq!(post(&stage.server, "default/hook", &[vector], "Hello, World!").await.0, 202);
    let ping = [vector, ("x-github-delivery", "1"), ("x-github-event", "ping")];
    assert_eq!(post(&stage.server, "default/hook", &ping, "Hello, World!").await.0, 202);
    let form = "payload=%7B%22a%22%3A1%7D";
    let signature = format!("sha256={}", signed(form));
    let headers = [("x-hub-signature-256", &*signature), ("content-type", "application/x-www-form-urlencoded")];
    assert_eq!(post(&stage.server, "default/hook", &headers, form).await.0, 202);

    let firings = stage.firings("hook", 3).await;
    assert_outcomes(&firings, &["started", "skipped … ping", "started"]);
    assert_eq!(stage.output_of(&firings[0]).await, "Hello, World!");
    assert_eq!(stage.output_of(&firings[2]).await, json!({"a": 1}));
}

#[tokio::test]
async fn a_redelivery_by_gitea_starts_no_second_run_although_it_has_a_new_id() {
    let stage = Stage::new().await;
    stage.apply("hook", json!({}), &[webhook("github", json!({}))]).await;
    for (id, body, status) in [("a", "[1]", 202), ("b", "[1]", 200), ("c", "[2]", 202)] {
        let signature = format!("sha256={}", signed(body));
        let headers = [("x-hub-signature-256", &*signature), ("x-github-delivery", id), ("x-gitea-delivery", id)];
        assert_eq!(post(&stage.server, "default/hook", &headers, body).await.0, status);
    }
}

#[tokio::test]
async fn a_signed_time_must_be_recent_and_slacks_challenge_is_echoed() {
    let stage = Stage::new().await;
    stage.apply("slack", json!({}), &[webhook("slack", json!({}))]).await;
    let body = r#"{"type": "url_verification", "challenge": "3eZbrw"}"#;
    for (age, status) in [(400, 401), (0, 200)] {
        let time = seconds_ago(age);
        let signature = format!("v0={}", signed(&format!("v0:{time}:{body}")));
        let headers = [("x-slack-signature", &*signature), ("x-slack-request-timestamp", &*time)];
        let answer = post(&stage.server, "default/slack", &headers, body).await;
        assert_eq!((answer.0, answer.1 == "3eZbrw"), (status, status == 200));
    }
    assert_outcomes(&stage.firings("slack", 0).await, &[]);

    let token = format!("whsec_{}", BASE64_STANDARD.encode("a signing key"));
    stage.project.spawn(&["secret", "set", "hook"]).feed(token.as_bytes()).await.finish().await.ok();
    stage.apply("gitlab", json!({}), &[webhook("gitlab", json!({}))]).await;
    for (age, status) in [(400, 401), (0, 202)] {
        let time = seconds_ago(age);
        let signature = format!("v1,{}", BASE64_STANDARD.encode(mac(b"a signing key", &format!("7.{time}.{{}}"))));
        let headers = [("webhook-signature", &*signature), ("webhook-timestamp", &*time), ("webhook-id", "7")];
        assert_eq!(post(&stage.server, "default/gitlab", &headers, "{}").await.0, status);
    }
}

#[tokio::test]
async fn a_webhook_needs_a_secret_of_its_own_which_no_job_is_given() {
    let stage = Stage::new().await;
    let project = &stage.project;
    let config = "[connectors.forge]\nkind = 'github'\nurl = 'https://github.example.com'\nsecret = 'token'\n\
                  [agents.idle]\ndriver = 'command'\ncommand = ['true']\n[banks.idlers]\nagent = 'idle'";
    project.write("other.toml", config);
    project.spawn(&["secret", "set", "token"]).feed(b"a token").await.finish().await.ok();
    project.muster(&["apply", "other.toml"]).await.ok();
    let source = chain(json!({}), &[webhook("github", json!({}))]);
    for (secret, cause) in [("absent", "there is no secret `absent`"), ("token", "a secret of its own")] {
        project.write("hook.json", source.replace("\"hook\"", &format!("\"{secret}\"")));
        project.muster(&["apply", "hook.json"]).await.exits(1).said(cause);
    }
    project.write("hook.json", source);
    as_user(project, ["ada", "writer"], &["apply", "hook.json"]).await.exits(1).said("can_resolve on secret/hook");
    assert_eq!(data(project, &["loop", "list"]).await, json!([]));

    project.muster(&["apply", "hook.json"]).await.ok();
    project.muster(&["job", "open", "idlers", "Go.", "--credential", "hook"]).await.said("never leaves the server");
    project.muster(&["secret", "delete", "hook"]).await.ok();
    assert_eq!(deliver(&stage.server, "hook", "1", &json!({})).await, 401);
    let keyless = format!("sha256={}", hex::encode(mac(b"", "{}")));
    assert_eq!(post(&stage.server, "default/hook", &[("x-hub-signature-256", &keyless)], "{}").await.0, 401);
}

#[tokio::test]
async fn deliveries_are_limited_in_size_and_rate() {
    let stage = Stage::new().await;
    stage.apply("hook", json!({}), &[webhook("github", json!({}))]).await;
    assert_eq!(deliver(&stage.server, "hook", "fits", &json!("x".repeat((5 << 20) - 2))).await, 202);
    assert_eq!(deliver(&stage.server, "hook", "over", &json!("x".repeat((5 << 20) - 1))).await, 413);
    let firings = stage.firings("hook", 1).await;
    assert_eq!(stage.output_of(&firings[0]).await.as_str().unwrap().len(), (5 << 20) - 2);

    stage.apply("flooded", json!({}), &[webhook("github", json!({}))]).await;
    stage.project.muster(&["loop", "disable", "flooded"]).await.ok();
    let (mut sent, mut status) = (0, 202);
    while status == 202 && sent < 3_000 {
        sent += 1;
        status = deliver(&stage.server, "flooded", &sent.to_string(), &json!({})).await;
    }
    assert!(status == 429 && sent > 300, "{status} after {sent}");
    assert_eq!(deliver(&stage.server, "hook", "another", &json!({})).await, 202);
}

#[tokio::test]
async fn a_delivery_that_was_answered_survives_a_kill_and_starts_one_run() {
    let mut stage = Stage::new().await;
    stage.apply("hook", json!({}), &[webhook("github", json!({}))]).await;
    let ids: Vec<_> = (0..20).map(|id| id.to_string()).collect();
    let empty = json!({});
    let statuses =
        futures_util::future::join_all(ids.iter().map(|id| deliver(&stage.server, "hook", id, &empty))).await;
    stage.server.kill().await;
    assert_eq!(statuses, [202; 20]);
    stage.server.restart().await;
    assert_eq!(deliver(&stage.server, "hook", "0", &empty).await, 200);
    let token = stage.project.muster(&["token", "user", "ada", "--role", "member"]).await.ok();
    stage.server.token = token;
    assert_outcomes(&stage.firings("hook", 20).await, &["started"; 20]);
    assert_eq!(stage.run_count().await, 20);
}

#[tokio::test]
async fn a_key_allows_one_live_run_for_each_subject_that_passes_the_filter() {
    let stage = Stage::new().await;
    let params = json!({"filter": "event == 'issues' && payload.number > 0", "key": "payload.number"});
    stage.apply("hook", json!({}), &[webhook("github", params), hold()]).await;
    for (id, payload) in [json!(1), json!(1), json!(2), json!(0), json!("one")].iter().enumerate() {
        deliver(&stage.server, "hook", &id.to_string(), &json!({"number": payload})).await;
    }
    let firings = stage.firings("hook", 5).await;
    let expected = ["started", "skipped … same `key`", "started", "skipped … `filter`", "refused … the `filter`"];
    assert_outcomes(&firings, &expected);

    stage.project.muster(&["stop", firings[0].run_id()]).await.ok();
    deliver(&stage.server, "hook", "again", &json!({"number": 1})).await;
    assert_outcomes(&stage.firings("hook", 6).await[5..], &["started"]);
    stage.project.muster(&["retry", firings[0].run_id(), "--detach"]).await.exits(1).said("same `key`");
    assert_eq!(
        column(&data(&stage.project, &["loop", "firings", "hook", "--limit", "2"]).await, "outcome"),
        ["started", "refused"]
    );
}

#[tokio::test]
async fn max_runs_and_disabling_hold_for_triggers_and_for_people() {
    let stage = Stage::new().await;
    let project = &stage.project;
    stage.apply("hook", json!({"resource_caps": {"max_runs": 2}}), &[webhook("github", json!({}))]).await;
    as_user(project, ["bob", "writer"], &["loop", "disable", "hook"]).await.ok();
    project.muster(&["apply", "hook.json"]).await.ok();
    deliver(&stage.server, "hook", "0", &json!({})).await;
    stage.firings("hook", 1).await;
    project.muster(&["run", "hook"]).await.exits(1).said("user/bob has disabled");
    as_user(project, ["bob", "writer"], &["loop", "enable", "hook"]).await.exits(1).said("admin role");
    project.muster(&["loop", "enable", "hook"]).await.ok();

    let by_hand = data(project, &["run", "hook", "--var", "word=hello"]).await;
    assert_eq!(by_hand["nodes"]["go"]["output"], json!({"word": "hello"}));
    for id in ["1", "2"] {
        deliver(&stage.server, "hook", id, &json!({})).await;
    }
    assert_outcomes(&stage.firings("hook", 3).await, &["skipped … disabled", "started", "refused … `max_runs`"]);
    project.muster(&["run", "hook"]).await.exits(1).said("2 runs in 24 hours");
    assert_eq!(stage.run_count().await, 2);
}

#[tokio::test]
async fn a_trigger_acts_for_whoever_last_applied_its_loop() {
    let stage = Stage::new().await;
    let project = &stage.project;
    let shell = ("work", "shell", json!({"command": "true"}));
    stage.apply("hook", json!({}), &[webhook("github", json!({})), hold(), shell]).await;
    let fire = async |count: usize| {
        deliver(&stage.server, "hook", &count.to_string(), &json!({})).await;
        stage.firings("hook", count).await
    };
    fire(1).await;
    as_user(project, ["ada", "writer"], &["apply", "hook.json"]).await.exits(0).said("user/ada lacks can_execute");
    fire(2).await;
    project.muster(&["grant", "can_execute", "tool/shell", "user/ada"]).await.ok();
    fire(3).await;
    project.muster(&["revoke", "subject", "user/ada"]).await.ok();
    assert_outcomes(
        &fire(4).await,
        &["started", "refused … can_execute on tool/shell", "started", "refused … revoked"],
    );
    let runs = data(project, &["runs"]).await;
    assert!(matches!(column(&runs, "started_by")[..], ["user/ada", first] if first != "user/ada"), "{runs:#}");
}

#[tokio::test]
async fn musters_own_writes_start_nothing_and_a_persons_answer_to_them_does() {
    let stage = Stage::new().await;
    let own = format!("<!-- {} -->\nDone.", Marker::new(&["a run"]));
    let (bot, ada) = (json!({"id": 1}), json!({"id": 2}));
    let issue = json!({"body": own, "user": bot});
    let document = json!({"type": "doc", "content": [{"type": "text", "text": own}]});
    let cases = [
        ("github", json!({"comment": {"body": own}, "sender": bot}), false),
        ("github", json!({"action": "labeled", "issue": issue, "sender": bot}), false),
        ("github", json!({"pull_request": issue, "sender": bot}), false),
        ("github", json!({"ref": format!("refs/heads/job/{}", uuid::Uuid::now_v7())}), false),
        (
            "github",
            json!({"ref": "refs/heads/main", "head_commit": {"committer": {"email": "muster@muster.invalid"}}}),
            false,
        ),
        ("github", json!({"ref": "refs/heads/main", "head_commit": {"committer": {"email": "ada@example.com"}}}), true),
        ("github", json!({"ref": "refs/heads/main", "head_commit": {"message": format!("A\n\n{MERGED_BY}\n")}}), false),
        ("github", json!({"comment": {"body": format!("> {own}\n\nNot quite.")}, "sender": ada}), true),
        ("github", json!({"action": "labeled", "issue": issue, "sender": ada}), true),
        ("github", json!({"issue": issue, "comment": {"body": "Thanks."}, "sender": ada}), true),
        ("gitlab", json!({"object_attributes": {"note": own}}), false),
        ("gitlab", json!({"object_attributes": {"description": own, "author_id": 1}, "user": bot}), false),
        ("gitlab", json!({"object_attributes": {"description": own, "author_id": 1}, "user": ada}), true),
        ("slack", json!({"event": {"text": own}}), false),
        ("slack", json!({"event": {"text": "Thanks."}}), true),
        ("jira", json!({"comment": {"body": document}}), false),
        ("jira", json!({"webhookEvent": "jira:issue_created", "issue": {"fields": {"description": own}}}), false),
        ("jira", json!({"webhookEvent": "jira:issue_updated", "issue": {"fields": {"description": own}}}), true),
    ];
    for of_scheme in cases.chunk_by(|a, b| a.0 == b.0) {
        let scheme = of_scheme[0].0;
        let more = if scheme.starts_with("git") { json!({"authors": "anyone"}) } else { json!({}) };
        stage.apply(scheme, json!({}), &[webhook(scheme, more)]).await;
        for (id, (_, payload, _)) in of_scheme.iter().enumerate() {
            assert_eq!(stage.send(scheme, &id.to_string(), payload.clone()).await, 202);
        }
        let expected =
            Vec::from_iter(of_scheme.iter().map(|case| if case.2 { "started" } else { "skipped … own write" }));
        assert_outcomes(&stage.firings(scheme, expected.len()).await, &expected);
    }
}
