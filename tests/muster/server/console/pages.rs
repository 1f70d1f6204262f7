use musterd::proto::gibson::bank::v1::{MemberState, MemberStatus};
use musterd::proto::muster::{self, act_request::Act, assignment::Work, turn_result::Pause, work_result::Outcome};
use reqwest::StatusCode;
use serde_json::json;

use super::{Visitor, between, first_with, holds};
use crate::{
    server::{
        metered::paused,
        outsiders::Member,
        stand_in::{commit, turn_ending_at, usual_answer},
        tenant::{self, Tenant, job_mission, output},
    },
    support::in_time,
};

const MARKUP: &str = "<script>alert(1)</script><a href=\"javascript:alert(1)\">x</a>";

fn turn_with_diff(turn: u32, line: &str) -> Outcome {
    let mut result = muster::TurnResult { reply: line.into(), ..turn_ending_at(turn) };
    result.repositories[0].diff = format!("1\t0\ta.txt\n\ndiff --git a/a.txt b/a.txt\n@@ -0,0 +7 @@\n+{line}\n");
    Outcome::Turn(result)
}

fn diff_url(job: &str, turn: u32) -> String {
    format!("/jobs/{job}/diff?repository=api&commit={}", commit(turn))
}

#[tokio::test]
async fn markup_and_script_links_in_a_goal_a_report_a_diff_and_a_deliverable_are_text() {
    let tenant = Tenant::new().await;
    let (mut worker, visitor) = (tenant.worker().await, Visitor::operator(&tenant).await);
    let forge = muster::ConnectorConfig { kind: "gitlab".into(), secret: "token".into(), ..tenant::connector() };
    let config = muster::ApplyConfigRequest {
        connectors: vec![forge],
        secrets: [("token".into(), "the-forge-token".into())].into(),
        ..Default::default()
    };
    tenant.client.tenant().apply_config(config).await.unwrap();
    let request = ("/job_config/job/repositories/0/deliverable", json!("MERGE_REQUEST"));
    let id = tenant.start(&job_mission(&[("/job_config/job/goal", json!(MARKUP)), request])).await;
    worker.step(|_| turn_with_diff(1, &format!("{MARKUP}\u{202e}"))).await;
    worker.verify(json!({"pass": true, "score": 1, "report": MARKUP})).await;
    let url = "javascript:alert(2)".to_owned();
    let pushed = vec![muster::Pushed { merge_request: true, repository: "api".into(), commit: commit(1), url }];
    worker.step(|_| Outcome::Delivery(muster::DeliveryResult { pushed, log: String::new() })).await;
    tenant.ended(&id).await;

    let job = tenant.job_id(&id).await;
    for (path, times) in [
        (format!("/runs/{id}"), 1),
        (format!("/runs/{id}/node?id=fix"), 1),
        (format!("/jobs/{job}"), 3),
        (diff_url(&job, 1), 1),
        (format!("/builder?run={id}"), 1),
        ("/banks/fixers".to_owned(), 1),
    ] {
        let html = visitor.page(&path).await;
        assert!(html.matches("&lt;script&gt;alert(1)").count() >= times, "{path}: {html}");
        assert!(!html.contains("<script>") && !html.contains("href=\"javascript"), "{path}: {html}");
    }
    holds(&visitor.page(&format!("/runs/{id}")).await, &["<span>javascript:alert(2)</span>"]);
    holds(&visitor.page(&diff_url(&job, 1)).await, &["<mark>U+202E</mark>", "data-line=\"7\""]);
}

#[tokio::test]
async fn a_diff_warns_of_a_binary_file_and_spells_out_invisible_characters() {
    let tenant = Tenant::new().await;
    let (mut worker, visitor) = (tenant.worker().await, Visitor::operator(&tenant).await);
    let id = tenant.start(&job_mission(&[])).await;
    let turn = || {
        let mut result = turn_ending_at(1);
        result.repositories[0].diff =
            "1\t0\ta.js\n-\t-\tb.sh\n\ndiff --git a/a.js b/a.js\n@@ -0,0 +1 @@\n+\u{3164}\u{e0041}\n".to_owned();
        Outcome::Turn(result)
    };
    worker.step(|_| turn()).await;
    let diff = visitor.page(&diff_url(&tenant.job_id(&id).await, 1)).await;
    holds(&diff, &["1 binary file", "<mark>U+3164</mark><mark>U+E0041</mark>"]);
}

#[tokio::test]
async fn a_question_and_a_permission_request_are_in_the_inbox_until_they_are_answered() {
    let (tenant, mut worker) = Tenant::metered().await;
    let (visitor, member) = (Visitor::operator(&tenant).await, Visitor::user(&tenant, "bob", "member").await);
    let id = tenant.start(&job_mission(&[])).await;
    worker.step(|_| paused(Pause::Question("Which branch?".into()))).await;
    let job = tenant.job_id(&id).await;
    holds(&visitor.page("/inbox").await, &["Which branch?", "class=\"count\">1<"]);
    assert!(!member.page("/inbox").await.contains("Which branch?"));
    let answer = [("message", "The new one."), ("is_answer", "true")];
    assert_eq!(member.post(&format!("/jobs/{job}/input"), &answer).await, StatusCode::NOT_FOUND);
    assert_eq!(visitor.post(&format!("/jobs/{job}/input"), &answer).await, StatusCode::NO_CONTENT);
    let turn = worker.assignment().await;
    assert!(matches!(&turn.work, Some(Work::Turn(turn)) if turn.message.contains("The new one.")));
    holds(&visitor.page("/inbox").await, &["Nothing waits for you"]);

    let request = muster::PermissionRequest {
        key: "k".into(),
        tool: "Bash".into(),
        input_json: r#"{"command":"ls\u202e"}"#.into(),
    };
    let asked = worker.act(&turn, Act::Permission(request));
    let request = between(&visitor.sees("/inbox", "Permission request").await, "name=\"request\" value=\"", "\"");
    holds(&visitor.page("/inbox").await, &["ls<mark>U+202E</mark>"]);
    let denial = [("request", &*request), ("allow", "false"), ("message", "Not that.")];
    assert_eq!(visitor.post(&format!("/jobs/{job}/permission"), &denial).await, StatusCode::NO_CONTENT);
    let answer = in_time("the answer", asked).await.unwrap().unwrap();
    assert!(!answer.allowed && answer.text.contains("Not that."));
    holds(&visitor.page("/inbox").await, &["Nothing waits for you"]);
}

#[tokio::test]
async fn a_long_transcript_is_followed_live_and_paged_from_its_end() {
    let (tenant, mut worker) = Tenant::metered().await;
    let visitor = Visitor::operator(&tenant).await;
    let id = tenant.start(&job_mission(&[])).await;
    let (turn, page) = (worker.assignment().await, format!("/jobs/{}", tenant.job_id(&id).await));
    let entry = |number| muster::LogEntry { kind: "text".into(), text: format!("line {number}."), tool: String::new() };
    let request = muster::LogRequest { work_id: turn.work_id, offset: 0, entries: (1..=250).map(entry).collect() };
    let mut attempts = worker.client.attempts();
    let (latest, logged) = tokio::join!(visitor.sees(&page, "line 250."), attempts.log(request));
    logged.unwrap();
    assert!(latest.contains("line 51.") && !latest.contains("line 50."));
    let earlier = visitor.page(&format!("{page}?before={}", between(&latest, "?before=", "\""))).await;
    assert!(earlier.contains("line 1.") && earlier.contains("line 50.") && !earlier.contains("line 51."));
}

#[tokio::test]
async fn a_job_with_no_verifier_is_closed_only_by_who_may_and_its_diff_is_only_for_its_readers() {
    let tenant = Tenant::new().await;
    let (mut worker, owner) = (tenant.worker().await, Visitor::operator(&tenant).await);
    let mut mission = job_mission(&[]);
    let config = mission["nodes"]["fix"]["job_config"].as_object_mut().unwrap();
    config.retain(|key, _| key == "bank" || key == "job");
    let id = tenant.start(&mission).await;
    worker.step(|_| turn_with_diff(1, "private")).await;
    let job = tenant.job_id(&id).await;
    holds(&owner.page("/inbox").await, &["Close job"]);

    let ada = Visitor::user(&tenant, "ada", "writer").await;
    let rival = Visitor::with(&tenant, &tenant.token("user/eve", "admin", "rival").await).await;
    assert!(!ada.page(&format!("/runs/{id}")).await.contains("/jobs/"));
    assert_eq!(rival.status(&format!("/runs/{id}")).await, StatusCode::NOT_FOUND);
    assert_eq!(ada.status(&format!("/builder?run={id}")).await, StatusCode::FORBIDDEN);
    holds(&rival.page("/inbox").await, &["Nothing waits for you"]);
    for path in [format!("/jobs/{job}"), diff_url(&job, 1), "/banks/fixers".to_owned()] {
        assert_eq!([ada.status(&path).await, rival.status(&path).await], [StatusCode::NOT_FOUND; 2], "{path}");
    }
    tenant.project.muster(&["grant", "can_send", "bank/fixers", "user/ada"]).await.ok();
    holds(&ada.page(&diff_url(&job, 1)).await, &["+private"]);
    assert!(!ada.page(&format!("/jobs/{job}")).await.contains("Close job"));
    let shown = between(&owner.page(&format!("/jobs/{job}")).await, "name=\"commits\" value=\"", "\"");
    let at = |commits| [("verdict", "accomplished"), ("score", "0.5"), ("commits", commits)];
    let (close, verdict, other) = (format!("/jobs/{job}/close"), at(shown.as_str()), "e".repeat(40));
    for stale in ["", other.as_str()] {
        assert_eq!(owner.post(&close, &at(stale)).await, StatusCode::CONFLICT);
    }
    assert_eq!(ada.post(&close, &verdict).await, StatusCode::FORBIDDEN);
    assert_eq!(owner.post(&close, &verdict).await, StatusCode::NO_CONTENT);
    worker.deliver().await;
    assert_eq!(output(&tenant.ended(&id).await, "fix")["score"], 0.5);
}

#[tokio::test]
async fn an_approver_sees_the_commit_its_checks_and_its_diff_and_approves_no_other() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let params = json!({"repository": {"connector": "git", "project": "acme/api"}, "bank": "fixers", "checks": ["tool/verifier"]});
    let nodes = json!([
        {"id": "work", "type": "subticket", "params": {"scope": "Do it."}},
        {"id": "ok", "type": "gate", "params": {"kind": "human_approval", "approvers": ["ada"]}},
    ]);
    let id = tenant
        .start(&json!({"version": 1, "params": params, "nodes": nodes, "edges": [{"source": "work", "target": "ok"}]}))
        .await;
    worker.step(|_| turn_with_diff(1, "the change")).await;
    worker.verify(json!({"pass": true, "score": 1, "report": "all green"})).await;
    worker.step(usual_answer).await;

    // Neither may read the bank's jobs.
    let (ada, bob) = (Visitor::user(&tenant, "ada", "writer").await, Visitor::user(&tenant, "bob", "writer").await);
    let inbox = ada.sees("/inbox", "Approve this commit").await;
    holds(&inbox, &[&commit(1), "Checks passed", "all green"]);
    let diff = between(&inbox, "data-load=\"", "\"");
    holds(&ada.page(&diff).await, &["+the change"]);
    assert_eq!(bob.status(&diff).await, StatusCode::NOT_FOUND);
    holds(&bob.page("/inbox").await, &["not for you to answer"]);
    for (visitor, commit, status) in [
        (&bob, commit(1), StatusCode::FORBIDDEN),
        (&ada, commit(2), StatusCode::CONFLICT),
        (&ada, between(&inbox, "name=\"commits\" value=\"", "\""), StatusCode::NO_CONTENT),
    ] {
        let decision = [("node", "ok"), ("action", "approve"), ("text", ""), ("commits", &commit)];
        assert_eq!(visitor.post(&format!("/runs/{id}/gate"), &decision).await, status);
    }
    assert_eq!(tenant.ended(&id).await.status, "completed");
}

#[tokio::test]
async fn runs_are_filtered_and_a_bank_shows_its_slots_and_its_queue() {
    let tenant = Tenant::new().await;
    let (mut worker, visitor) = (tenant.worker().await, Visitor::operator(&tenant).await);
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.push(tenant.start(&job_mission(&[])).await);
    }
    worker.assignment().await;
    visitor.post(&format!("/runs/{}", ids[3]), &[("action", "stop")]).await;
    for (query, listed) in [("", 4), ("status=running", 3), ("status=cancelled&name=fix", 1), ("name=other", 0)] {
        assert_eq!(visitor.page(&format!("/runs?{query}")).await.matches("<tr id=\"run-").count(), listed, "{query}");
    }
    assert_eq!(visitor.status("/runs?status=odd").await, StatusCode::BAD_REQUEST);
    holds(&visitor.page("/banks").await, &["Busy", "</progress>1 of 1", "data-label=\"queued\">2<"]);
}

#[tokio::test]
async fn the_settings_show_the_mode_that_a_worker_really_has() {
    let mut project = crate::support::Project::new().await;
    project.write("muster.toml", "[tools.nothing]\ncommand = ['true']\n");
    project.env.insert("MUSTER_SANDBOX", "landlock".into());
    let tenant = Tenant::of(project, &["--lease", "3s"]).await;
    let visitor = Visitor::operator(&tenant).await;
    visitor.sees("/settings", "<code>landlock</code>, in place of srt").await;
    visitor.post("/settings", &[("name", "loop_script_sandbox"), ("value", "off")]).await;
    holds(&visitor.page("/settings").await, &["scripts fail here", "has not agreed"]);
}

#[tokio::test]
async fn a_writer_adds_moves_and_comments_on_a_ticket_and_a_member_only_reads_it() {
    let tenant = Tenant::new().await;
    let (ada, bob) = (Visitor::user(&tenant, "ada", "writer").await, Visitor::user(&tenant, "bob", "member").await);
    assert_eq!(bob.post("/board", &[("title", "Mine")]).await, StatusCode::FORBIDDEN);
    ada.post("/board", &[("title", MARKUP)]).await;
    let ticket = format!("/tickets/{}", between(&bob.page("/board").await, "href=\"/tickets/", "\""));
    ada.post(&ticket, &[("status", "in_review")]).await;
    ada.post(&format!("{ticket}/comments"), &[("body", "Looks right.")]).await;
    holds(&between(&bob.page("/board").await, "id=\"lane-in_review\"", "</section>"), &[&ticket]);
    let page = bob.page(&ticket).await;
    holds(&page, &["Looks right.", "&lt;script&gt;"]);
    assert!(!page.contains("<script>") && !page.contains("<textarea"));
}

#[tokio::test]
async fn a_banks_owner_signs_a_member_in() {
    let tenant = Tenant::new().await;
    tenant.apply(muster::BankConfig { subscription: true, ..tenant::bank() }, tenant::connector()).await;
    let (member, owner) = (Member::of(&tenant).await, Visitor::operator(&tenant).await);
    let saying = |state: MemberState| MemberStatus { state: state.into(), ..Default::default() };
    member.heartbeat(saying(MemberState::NeedsSignIn)).await;
    let mut inputs = member.subscribe().await.unwrap();
    let page = format!("/banks/fixers/members/{}/sign-in", member.id);
    holds(&owner.page("/banks/fixers").await, &["Needs sign in", &format!("{}/sign-in", member.id)]);

    assert_eq!(owner.status("/banks/fixers/members/..%2F..%2F..%2Fsign-out%3F/sign-in").await, StatusCode::NOT_FOUND);

    let mut states = owner.watch(&page).await;
    first_with(&mut states, "Send the code").await;
    for (fields, message) in [(&[][..], "start"), (&[("code", "the#code")], "the#code")] {
        assert_eq!(owner.post(&page, fields).await, StatusCode::NO_CONTENT);
        assert_eq!(inputs.next().await.message, message);
    }
    member.heartbeat(saying(MemberState::Idle)).await;
    first_with(&mut states, "It is signed in").await;
}

#[tokio::test]
async fn a_member_starts_a_stored_mission_and_is_offered_a_retry_only_with_its_grants() {
    let tenant = Tenant::new().await;
    let tool = json!({"type": "TOOL", "tool_config": {"tool_name": "scanner", "input": {"area": "{{vars.area}}"}}});
    tenant.project.write("stored.json", json!({"name": "stored", "nodes": {"scan": tool}}).to_string());
    tenant.project.muster(&["apply", "stored.json"]).await.ok();
    let (ada, bob) = (Visitor::user(&tenant, "ada", "member").await, Visitor::user(&tenant, "bob", "member").await);
    tenant.project.muster(&["grant", "can_execute", "tool/scanner", "user/ada"]).await.ok();
    holds(&ada.page("/templates").await, &["/start?name=stored"]);
    holds(&ada.page("/start?name=stored").await, &["name=\"area\""]);
    assert_eq!(bob.post("/start?name=stored", &[("area", "web")]).await, StatusCode::FORBIDDEN);
    assert_eq!(ada.post("/start?name=stored", &[("area", "web")]).await, StatusCode::NO_CONTENT);

    let runs = tenant.project.muster(&["runs", "--json"]).await.json();
    let run = format!("/runs/{}", runs[0]["id"].as_str().unwrap());
    assert_eq!(ada.post(&run, &[("action", "stop")]).await, StatusCode::NO_CONTENT);
    holds(&ada.page(&run).await, &["value=\"retry\""]);
    assert!(!bob.page(&run).await.contains("value=\"retry\""));
}
