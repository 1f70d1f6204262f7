use musterd::proto::muster::{NarrowTokenRequest, RevokeTokensRequest, revoke_tokens_request::Which};
use reqwest::StatusCode;

use super::{Visitor, form, header, holds, sign_in};
use crate::{
    server::tenant::{Tenant, tool_mission},
    support::{http, in_time},
};

#[tokio::test]
async fn a_link_signs_in_one_browser_once_and_neither_it_nor_the_cookie_is_a_token() {
    let tenant = Tenant::new().await;
    let link = tenant.project.muster(&["console"]).await.ok();
    let code = link.strip_prefix(&format!("http://{}/sign-in#", tenant.server.address)).unwrap();
    let answers = futures_util::future::join_all([(); 4].map(|()| sign_in(&tenant, code, "/inbox"))).await;
    let [winner] = &answers.iter().filter(|answer| answer.status().is_success()).collect::<Vec<_>>()[..] else {
        panic!("{answers:?}")
    };
    assert_eq!(header(winner, "location"), "/inbox");
    holds(header(winner, "set-cookie"), &["HttpOnly", "SameSite=Lax", "Max-Age=86400"]);

    let half = header(winner, "set-cookie").split(['=', ';']).nth(1).unwrap();
    let secret = &format!("{half}{}", header(winner, "muster-key"));
    assert_eq!(sign_in(&tenant, secret, "").await.status(), StatusCode::UNAUTHORIZED);
    let client = tenant.client.with_token(secret).unwrap();
    let listed = client.runs().list_runs(musterd::proto::muster::ListRunsRequest::default()).await;
    assert_eq!(listed.unwrap_err().code(), tonic::Code::Unauthenticated);
    let worker = tenant.token("worker/one", "", "").await;
    assert_eq!(sign_in(&tenant, &worker, "").await.status(), StatusCode::FORBIDDEN);
    for elsewhere in ["//example.com", "/\\example.com", "/\t/example.com", "https://example.com"] {
        assert_eq!(header(&sign_in(&tenant, &tenant.server.token, elsewhere).await, "location"), "/runs");
    }

    let tenant = Tenant::serving(&["--public-url", "https://muster.example/"]).await;
    let proxied = tenant.project.muster(&["console", "--json"]).await.json();
    let code = proxied["url"].as_str().unwrap().strip_prefix("https://muster.example/sign-in#").unwrap();
    let request = http().post(format!("http://{}/sign-in", tenant.server.address)).header("muster-key", "none");
    let answer = form(request.header("x-forwarded-proto", "https"), &[("token", code)]).send().await.unwrap();
    holds(header(&answer, "set-cookie"), &["__Host-muster", "Secure"]);
}

#[tokio::test]
async fn a_session_and_its_streams_end_with_signing_out_or_with_its_token() {
    let mut tenant = Tenant::new().await;
    let (ada, bob) = (Visitor::user(&tenant, "ada", "member").await, Visitor::user(&tenant, "bob", "member").await);
    tenant.server.kill().await;
    tenant.server.restart().await;
    let streams = [ada.get("/runs", "text/event-stream").await, bob.get("/runs", "text/event-stream").await];
    assert_eq!(ada.post("/sign-out", &[]).await, StatusCode::NO_CONTENT);
    let revoke = RevokeTokensRequest { which: Some(Which::Subject("user/bob".into())) };
    tenant.server.client().access().revoke_tokens(revoke).await.unwrap();
    for (visitor, stream) in [ada, bob].iter().zip(streams) {
        holds(&in_time("the end of the stream", stream.text()).await.unwrap(), &["event: gone"]);
        assert_eq!(
            header(&visitor.get("/runs?status=failed", "text/html").await, "location"),
            "/sign-in?next=%2Fruns%3Fstatus%3Dfailed"
        );
    }
}

#[tokio::test]
async fn an_action_needs_its_own_sessions_key_and_pages_have_a_strict_policy() {
    let tenant = Tenant::new().await;
    let (visitor, other) = (Visitor::operator(&tenant).await, Visitor::operator(&tenant).await);
    let id = tenant.start(&tool_mission()).await;
    let stop = || form(visitor.request(&format!("/runs/{id}")), &[("action", "stop")]);
    assert_eq!(stop().header("muster-key", &other.key).send().await.unwrap().status(), StatusCode::UNAUTHORIZED);
    for forged in [
        stop(),
        stop().header("muster-key", &visitor.key).header("sec-fetch-site", "same-site"),
        form(visitor.request("/sign-in"), &[("token", &tenant.server.token)]),
    ] {
        assert_eq!(forged.send().await.unwrap().status(), StatusCode::FORBIDDEN);
    }
    assert_eq!(tenant.run(&id).await.status, "running");
    assert_eq!(visitor.post(&format!("/runs/{id}"), &[("action", "stop")]).await, StatusCode::NO_CONTENT);
    assert_eq!(tenant.run(&id).await.status, "cancelled");

    for path in ["/runs", "/sign-in", "/nowhere"] {
        let page = visitor.get(path, "text/html").await;
        let policy = header(&page, "content-security-policy");
        holds(policy, &["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"]);
        assert!(!policy.contains("unsafe"));
        assert_eq!(header(&page, "cache-control"), "no-store");
    }
}

#[tokio::test]
async fn a_link_made_under_a_narrowed_token_is_no_way_around_it() {
    let tenant = Tenant::new().await;
    let narrowed = tenant.client.access().narrow_token(NarrowTokenRequest {}).await.unwrap().into_inner().token;
    let client = tenant.client.with_token(&narrowed).unwrap();
    let link = client.access().create_sign_in_link(musterd::proto::muster::CreateSignInLinkRequest {}).await.unwrap();
    let visitor = Visitor::with(&tenant, link.get_ref().path.split_once('#').unwrap().1).await;
    let change = [("name", "loop_script_sandbox"), ("value", "landlock")];
    assert_eq!(visitor.post("/settings", &change).await, StatusCode::FORBIDDEN);
    assert_eq!(Visitor::operator(&tenant).await.post("/settings", &change).await, StatusCode::NO_CONTENT);
    holds(&visitor.page("/settings").await, &["value=\"landlock\" checked", "Only admins change this"]);
}

#[tokio::test]
async fn another_server_on_the_host_that_is_sent_the_cookie_can_read_and_do_nothing_with_it() {
    let tenant = Tenant::new().await;
    let visitor = Visitor::operator(&tenant).await;
    let id = tenant.start(&tool_mission()).await;
    holds(&visitor.page("/runs").await, &[&id]);
    for accept in ["text/html", "text/event-stream", "*/*"] {
        let request = http().get(format!("{}/runs", visitor.origin)).header("cookie", &visitor.cookie);
        let answer = request.header("accept", accept).send().await.unwrap().text().await.unwrap();
        assert!(!answer.contains(&id) && !answer.contains("operator") && !answer.contains(&visitor.key), "{answer}");
    }
    let thief = Visitor { origin: visitor.origin.clone(), cookie: visitor.cookie.clone(), key: String::new() };
    assert_eq!(thief.post(&format!("/runs/{id}"), &[("action", "stop")]).await, StatusCode::UNAUTHORIZED);
    assert_eq!(thief.status("/runs").await, StatusCode::SEE_OTHER);
}

#[tokio::test]
async fn someone_elses_link_does_not_replace_a_session_and_is_good_after_signing_out() {
    let tenant = Tenant::new().await;
    let ada = Visitor::user(&tenant, "ada", "member").await;
    let link = tenant.project.muster(&["console"]).await.ok();
    let entry = [("token", link.split_once('#').unwrap().1)];
    assert_eq!(ada.post("/sign-in", &entry).await, StatusCode::CONFLICT);
    holds(&ada.page("/runs").await, &["user/ada"]);
    assert_eq!(ada.post("/sign-out", &[]).await, StatusCode::NO_CONTENT);
    assert_eq!(ada.post("/sign-in", &entry).await, StatusCode::NO_CONTENT);
}
