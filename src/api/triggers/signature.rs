//! How each scheme of webhook proves its sender, and names its delivery and its event.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use serde_json::Value;
use sha2::Sha256;

use crate::types::{
    Timestamp,
    tally::{Tally, TooMany},
};

/// How far a signed time may be from ours.
const TOLERANCE_SECONDS: u64 = 5 * 60;

/// A request as it came.
pub struct Delivery<'a> {
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

/// In constant time.
fn is_mac(tag: &[u8], key: &[u8], parts: &[&[u8]]) -> bool {
    let mac = Hmac::<Sha256>::new_from_slice(key);
    mac.is_ok_and(|mac| parts.iter().fold(mac, |mac, part| mac.chain_update(part)).verify_slice(tag).is_ok())
}

impl Delivery<'_> {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
    }

    /// The header, if it is a time that is close to `now`.
    fn recent(&self, name: &str, now: Timestamp) -> Option<&[u8]> {
        let is_close =
            |time: &&str| time.parse::<i64>().is_ok_and(|at| at.abs_diff(now.seconds()) <= TOLERANCE_SECONDS);
        self.header(name).filter(is_close).map(str::as_bytes)
    }

    pub fn is_signed(&self, scheme: &str, secret: &[u8], now: Timestamp) -> bool {
        let has_hex = |name, prefix: &str, parts: &[&[u8]]| {
            let tag = self.header(name).and_then(|value| hex::decode(value.strip_prefix(prefix)?).ok());
            tag.is_some_and(|tag| is_mac(&tag, secret, parts))
        };
        match scheme {
            "github" => has_hex("x-hub-signature-256", "sha256=", &[self.body]),
            "jira" => has_hex("x-hub-signature", "sha256=", &[self.body]),
            "slack" => self
                .recent("x-slack-request-timestamp", now)
                .is_some_and(|time| has_hex("x-slack-signature", "v0=", &[b"v0:", time, b":", self.body])),
            "gitlab" => {
                // These hashes compare in constant time, and hide the secret's length.
                let token = self.headers.get("x-gitlab-token").map(|token| blake3::hash(token.as_bytes()));
                token == Some(blake3::hash(secret)) || self.has_standard_signature(secret, now) == Some(true)
            }
            _ => false,
        }
    }

    /// As Standard Webhooks has it, which GitLab follows for a signing token.
    fn has_standard_signature(&self, secret: &[u8], now: Timestamp) -> Option<bool> {
        let key = BASE64_STANDARD.decode(secret.strip_prefix(b"whsec_")?).ok().filter(|key| !key.is_empty())?;
        let (id, time) = (self.header("webhook-id")?.as_bytes(), self.recent("webhook-timestamp", now)?);
        // There are several only while a key is replaced, and each costs a pass over the body.
        let tags = self.header("webhook-signature")?.split(' ').take(4);
        let mut tags = tags.filter_map(|tag| BASE64_STANDARD.decode(tag.strip_prefix("v1,")?).ok());
        Some(tags.any(|tag| is_mac(&tag, &key, &[id, b".", time, b".", self.body])))
    }

    /// What a redelivery has in common with the first. Without an id, that is its body.
    pub fn id(&self, scheme: &str, payload: &Value) -> String {
        let id = match scheme {
            // Gitea gives a redelivery a new id.
            "github" if self.header("x-gitea-delivery").is_some() => None,
            "github" => self.header("x-github-delivery"),
            "gitlab" => ["webhook-id", "idempotency-key", "x-gitlab-event-uuid"].iter().find_map(|id| self.header(id)),
            "jira" => self.header("x-atlassian-webhook-identifier"),
            _ => payload["event_id"].as_str(),
        };
        id.map_or_else(|| blake3::hash(self.body).to_string(), str::to_owned)
    }

    pub fn event(&self, scheme: &str, payload: &Value) -> Option<String> {
        let event = match scheme {
            "github" => self.header("x-github-event"),
            "gitlab" => self.header("x-gitlab-event"),
            "jira" => payload["webhookEvent"].as_str(),
            _ => payload["event"]["type"].as_str(),
        };
        event.map(str::to_owned)
    }

    /// JSON; or a form, whose `payload` may be the JSON; or else text.
    pub fn payload(&self) -> Result<Value, TooMany> {
        let mut tally = Tally::of_webhook();
        tally.add_json(self.body)?;
        if let Ok(json) = serde_json::from_slice(self.body) {
            return Ok(json);
        }
        if !self.header("content-type").is_some_and(|kind| kind.contains("x-www-form-urlencoded")) {
            return Ok(String::from_utf8_lossy(self.body).into());
        }
        tally.add(url::form_urlencoded::parse(self.body).count())?;
        let form: Value = url::form_urlencoded::parse(self.body).collect();
        let json = form["payload"].as_str().unwrap_or_default();
        tally.add_json(json.as_bytes())?;
        Ok(serde_json::from_str(json).unwrap_or(form))
    }
}
