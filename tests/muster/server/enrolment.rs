//! Enrolling as the published SDK does.

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use musterd::proto::{gibson::component::v1 as component, muster::revoke_tokens_request::Which};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::{Code, Status, transport::Channel};

use super::{
    permissions::revoke_tokens,
    tenant::{Tenant, refused},
};

const REGISTER_COMPONENT: &str = "/gibson.component.v1.ComponentService/RegisterComponent";

fn key(seed: u8) -> EncodingKey {
    const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
    EncodingKey::from_ed_der(&[PKCS8_PREFIX, &[seed; 32]].concat())
}

fn registration(host: u8, agent: u8) -> Value {
    let public = |seed| Jwk::from_encoding_key(&key(seed), Algorithm::EdDSA).unwrap();
    json!({"host_id": "host", "agent_name": "any", "host_key_jwk": public(host), "agent_key_jwk": public(agent)})
}

/// A fresh token. Later `claims` replace earlier ones.
fn sign(kind: &str, seed: u8, kid: Option<&str>, claims: &[Value]) -> String {
    let mut all = json!({"iss": "host", "exp": get_current_timestamp() + 55, "jti": uuid::Uuid::now_v7()});
    all.as_object_mut().unwrap().extend(claims.iter().flat_map(|more| more.as_object().unwrap().clone()));
    let header = Header { typ: Some(kind.into()), kid: kid.map(str::to_owned), ..Header::new(Algorithm::EdDSA) };
    jsonwebtoken::encode(&header, &all, &key(seed)).unwrap()
}

fn agent_token(agent: &Value, seed: u8, changes: Value) -> String {
    let id = &agent["agent_id"];
    let claims = json!({"sub": id, "aud": "zeroroot.ai/gibson-daemon", "method": REGISTER_COMPONENT});
    sign("agent+jwt", seed, id.as_str(), &[claims, changes])
}

/// One HTTP/1.1 exchange. An answer that is not JSON comes as a string.
async fn http(method: &str, url: &str, token: &str, body: &Value) -> (u16, Value) {
    let ((host, path), body) = (url.trim_start_matches("http://").split_once('/').unwrap(), body.to_string());
    let head = format!("host: {host}\r\nauthorization: Bearer {token}\r\ncontent-length: {}", body.len());
    let (mut stream, mut answer) = (TcpStream::connect(host).await.unwrap(), String::new());
    let request = format!("{method} /{path} HTTP/1.1\r\n{head}\r\nconnection: close\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    let body = answer.split_once("\r\n\r\n").unwrap().1;
    (answer[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
}

/// A tenant, its URL for registering, and a bootstrap token for `tool/scanner`.
async fn begin() -> (Tenant, String, String) {
    let tenant = Tenant::new().await;
    let discovery = format!("http://{}/.well-known/agent-configuration", tenant.server.address);
    let url = http("GET", &discovery, "", &Value::Null).await.1["endpoints"]["register"].as_str().unwrap().to_owned();
    let bootstrap = tenant.project.muster(&["token", "component", "tool/scanner", "--enrol"]).await.ok();
    (tenant, url, bootstrap.trim().to_owned())
}

async fn serve(tenant: &Tenant, name: &str, token: &str) -> Result<(), Status> {
    let channel = Channel::from_shared(format!("http://{}", tenant.server.address)).unwrap().connect_lazy();
    let mut request = tonic::Request::new(component::RegisterComponentRequest {
        kind: "tool".into(),
        name: name.into(),
        version: "1".into(),
        ..Default::default()
    });
    request.metadata_mut().insert("x-capability-grant", token.parse().unwrap());
    component::component_service_client::ComponentServiceClient::new(channel)
        .register_component(request)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_bootstrap_token_enrols_one_host_which_then_registers_with_its_key_until_it_is_revoked() {
    let (tenant, url, bootstrap) = begin().await;
    let register = async |token: &str, host, agent| http("POST", &url, token, &registration(host, agent)).await;
    let host_token = |seed, audience: &str| sign("host+jwt", seed, None, &[json!({"aud": audience})]);
    refused(serve(&tenant, "scanner", &bootstrap).await, Code::Unauthenticated, "bootstrap");
    assert_eq!(register(&tenant.token("component/tool/scanner", "", "").await, 1, 2).await.0, 401);
    assert_eq!(register(&host_token(1, &url), 1, 2).await.0, 401);
    let mut short_key = registration(1, 2);
    short_key["agent_key_jwk"]["x"] = "AAAA".into();
    assert_eq!(http("POST", &url, &bootstrap, &short_key).await.0, 400);

    let (status, first) = register(&bootstrap, 1, 2).await;
    assert_eq!((status, &first["component_scope"]), (201, &json!("component:tool:scanner")));
    assert_eq!(register(&bootstrap, 1, 2).await, (201, first), "a repeat of the same request is answered alike");
    assert_eq!(register(&bootstrap, 1, 3).await.0, 401);
    for wrong in [host_token(9, &url), host_token(1, "http://elsewhere.example/")] {
        assert_eq!(register(&wrong, 1, 3).await.0, 401);
    }
    let again = host_token(1, &url);
    let (_, second) = register(&again, 1, 3).await;
    assert_eq!(register(&again, 1, 4).await.0, 401);
    serve(&tenant, "scanner", &agent_token(&second, 3, json!({}))).await.unwrap();

    revoke_tokens(&tenant.client, Which::Token(bootstrap)).await.unwrap();
    refused(serve(&tenant, "scanner", &agent_token(&second, 3, json!({}))).await, Code::Unauthenticated, "revoked");
    assert_eq!(register(&host_token(1, &url), 1, 5).await.0, 401);
}

#[tokio::test]
async fn an_agents_token_is_good_for_one_call_of_one_method_under_the_enrolled_name() {
    let (tenant, url, bootstrap) = begin().await;
    let (_, agent) = http("POST", &url, &bootstrap, &registration(1, 2)).await;
    let token = agent_token(&agent, 2, json!({}));
    serve(&tenant, "scanner", &token).await.unwrap();
    refused(serve(&tenant, "scanner", &token).await, Code::Unauthenticated, "has been used");
    refused(
        serve(&tenant, "verifier", &agent_token(&agent, 2, json!({}))).await,
        Code::PermissionDenied,
        "tool/verifier",
    );
    for (seed, changes, why) in [
        (1, json!({}), "registered key"),
        (2, json!({"aud": "elsewhere"}), "not one for"),
        (2, json!({"method": "/gibson.component.v1.ComponentService/PollWork"}), "`method`"),
        (2, json!({"iss": "another host"}), "`iss`"),
        (2, json!({"exp": get_current_timestamp() - 1}), "expired"),
        (2, json!({"exp": get_current_timestamp() + 3_600}), "over a minute"),
    ] {
        refused(serve(&tenant, "scanner", &agent_token(&agent, seed, changes)).await, Code::Unauthenticated, why);
    }
}
