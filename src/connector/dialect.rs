//! Where each service has its API, how it takes a token, and how it words a refusal.

use std::time::{Duration, UNIX_EPOCH};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{
    StatusCode,
    header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;
use url::Url;

use super::{Error, Result, http};
use crate::types::{repository::ConnectorKind, text};

/// For a rate limit that does not say.
const USUAL_WAIT: Duration = Duration::from_secs(60);

pub(super) fn root(kind: ConnectorKind, site: &Url) -> Option<Url> {
    let host = site.host_str()?;
    let below = |path: &str| Url::parse(&format!("{}/{path}", site.as_str().trim_end_matches('/')));
    let root = match kind {
        ConnectorKind::Git => return None,
        ConnectorKind::Github if host == "github.com" || host.ends_with(".ghe.com") => {
            Url::parse(&format!("https://api.{host}"))
        }
        ConnectorKind::Github if host == "api.github.com" => site.join("/"),
        ConnectorKind::Github => site.join("/api/v3"),
        ConnectorKind::Gitlab if host == "gitlab.com" => site.join("/api/v4"),
        ConnectorKind::Gitlab => below("api/v4"),
        ConnectorKind::Gitea => below("api/v1"),
        ConnectorKind::Jira => below("rest/api/3"),
        ConnectorKind::Slack => site.join("/api"),
    };
    root.ok()
}

pub(super) fn headers(kind: ConnectorKind, token: &[u8]) -> Result<HeaderMap> {
    let token = token.trim_ascii();
    let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
    if kind == ConnectorKind::Github {
        headers.insert(ACCEPT, HeaderValue::from_static("application/vnd.github+json"));
        headers.insert("x-github-api-version", HeaderValue::from_static("2022-11-28"));
    }
    let (name, value) = match kind {
        _ if token.is_empty() => return Ok(headers),
        ConnectorKind::Gitlab => (HeaderName::from_static("private-token"), token.to_vec()),
        ConnectorKind::Gitea => (AUTHORIZATION, [b"token ", token].concat()),
        ConnectorKind::Jira if token.contains(&b':') => {
            (AUTHORIZATION, format!("Basic {}", STANDARD.encode(token)).into_bytes())
        }
        _ => (AUTHORIZATION, [b"Bearer ", token].concat()),
    };
    let mut value = HeaderValue::from_bytes(&value)
        .map_err(|_| Error::Failed("its secret is not a token: it has a line break or a control character".into()))?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(headers)
}

/// How long to wait, if the answer is a rate limit. GitHub may send one as a 403, and Slack as a 200.
pub(super) fn rate_limit(status: StatusCode, headers: &HeaderMap, said: &str) -> Option<Duration> {
    let told = http::retry_after(headers);
    let used_up = http::header(headers, "x-ratelimit-remaining") == Some("0");
    let limited = match status.as_u16() {
        429 => true,
        403 => told.is_some() || used_up || said.contains("rate limit"),
        _ => matches!(said, "ratelimited" | "rate_limited"),
    };
    let reset = || {
        let seconds = http::header(headers, "x-ratelimit-reset").filter(|_| used_up)?.parse().ok()?;
        Some(http::until(UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?, headers))
    };
    limited.then(|| told.or_else(reset).unwrap_or(USUAL_WAIT))
}

/// What a refusal says, wherever its service puts that.
pub(super) fn complaint(json: Option<Value>, body: &[u8]) -> String {
    fn words(value: &Value) -> Vec<String> {
        match value {
            Value::Null => Vec::new(),
            Value::String(text) => vec![text.clone()],
            Value::Array(list) => list.iter().flat_map(words).collect(),
            Value::Object(fields) if fields.contains_key("message") => words(&fields["message"]),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| format!("{name}: {}", words(value).join(", "))).collect()
            }
            other => vec![other.to_string()],
        }
    }
    let json = json.unwrap_or_default();
    let fields = ["message", "error", "error_description", "needed", "errorMessages", "errors"];
    let said: Vec<_> = fields.iter().flat_map(|field| words(&json[field])).filter(|said| !said.is_empty()).collect();
    text::line(&if said.is_empty() { String::from_utf8_lossy(body).into_owned() } else { said.join("; ") }, 500)
}

pub(super) fn remedy(status: StatusCode, said: &str) -> &'static str {
    match (status.as_u16(), said.split(';').next().unwrap_or_default()) {
        (401, _) | (_, "invalid_auth" | "not_authed" | "token_revoked") => " (check the connector's `secret`)",
        (403, _) | (_, "missing_scope") => " (the connector's token may not do this)",
        (404, _) | (_, "channel_not_found") => " (there is no such thing, or the connector's token may not see it)",
        (_, "not_in_channel") => " (invite the app to the channel)",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_service_has_its_api_where_it_documents_it() {
        for (kind, site, api) in [
            ("github", "https://github.com/", "https://api.github.com/"),
            ("github", "https://acme.ghe.com", "https://api.acme.ghe.com/"),
            ("github", "https://github.acme.example", "https://github.acme.example/api/v3"),
            ("gitlab", "https://gitlab.com/acme", "https://gitlab.com/api/v4"),
            ("gitlab", "https://acme.example/gitlab/", "https://acme.example/gitlab/api/v4"),
            ("gitea", "http://gitea.example:3000", "http://gitea.example:3000/api/v1"),
            ("jira", "https://acme.atlassian.net", "https://acme.atlassian.net/rest/api/3"),
            ("slack", "https://slack.com/api/", "https://slack.com/api"),
        ] {
            assert_eq!(root(kind.parse().unwrap(), &site.parse().unwrap()).unwrap().as_str(), api);
        }
    }
}
