//! A finding as JSON and as a message. The JSON has the message's field names, with lower-case words and RFC 3339
//! times, and keeps any other fields that its finder gave it.

use std::time::{Duration, UNIX_EPOCH};

use prost::Message;
use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::{Value, json};

use crate::{
    engine::Found,
    proto::{
        gibson::types::v1::{self as proto, FindingSeverity, FindingStatus},
        json::descriptor,
    },
    store::Finding,
    types::Timestamp,
};

const SEVERITY: &str = "FINDING_SEVERITY_";
const STATUS: &str = "FINDING_STATUS_";
const EVIDENCE: &str = "EVIDENCE_TYPE_";
const TIMES: [&str; 2] = ["created_at", "updated_at"];
const ID_BYTES: usize = 256;

fn constant(prefix: &str, word: &Value) -> String {
    format!("{prefix}{}", word.as_str().unwrap_or_default().to_uppercase().trim_start_matches(prefix))
}

fn word(prefix: &str, constant: &str) -> String {
    constant.trim_start_matches(prefix).to_lowercase()
}

pub fn severity_word(severity: i32) -> String {
    word(SEVERITY, FindingSeverity::try_from(severity).unwrap_or_default().as_str_name())
}

pub fn status_word(status: i32) -> String {
    word(STATUS, FindingStatus::try_from(status).unwrap_or_default().as_str_name())
}

/// It keeps its own id if it has one that can be stored, so that finding it again updates it.
pub fn new(given: Value) -> (Finding, Found) {
    let given = if given.is_object() { given } else { json!({"title": given}) };
    let own_id = given["id"].as_str().filter(|id| (1..=ID_BYTES).contains(&id.len()) && !id.contains(char::is_control));
    let id = own_id.map_or_else(|| uuid::Uuid::now_v7().to_string(), str::to_owned);
    let status = FindingStatus::from_str_name(&constant(STATUS, &given["status"]));
    let status = status.filter(|status| *status != FindingStatus::Unspecified).unwrap_or(FindingStatus::Open).into();
    let severity = FindingSeverity::from_str_name(&constant(SEVERITY, &given["severity"])).unwrap_or_default().into();
    let has_evidence = ![Value::Null, json!([]), json!("")].contains(&given["evidence"]);
    (Finding { id: id.clone(), status, json: given.to_string().into_bytes() }, Found { id, severity, has_evidence })
}

pub fn json(finding: &Finding) -> Value {
    let mut fields: serde_json::Map<_, _> = serde_json::from_slice(&finding.json).unwrap_or_default();
    fields.extend([("id".to_owned(), json!(finding.id)), ("status".to_owned(), json!(status_word(finding.status)))]);
    fields.into()
}

/// Rewrites each word of an enum, given that enum's prefix.
fn reword(finding: &mut Value, change: impl Fn(&str, &Value) -> String) {
    let evidence =
        (0..finding["evidence"].as_array().map_or(0, Vec::len)).map(|at| (format!("/evidence/{at}/type"), EVIDENCE));
    for (pointer, prefix) in
        [("/severity".to_owned(), SEVERITY), ("/status".to_owned(), STATUS)].into_iter().chain(evidence)
    {
        finding.pointer_mut(&pointer).into_iter().for_each(|value| *value = change(prefix, value).into());
    }
}

pub fn from_message(message: &proto::Finding) -> Value {
    let options = SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
    let dynamic = DynamicMessage::decode(descriptor::<proto::Finding>(), message.encode_to_vec().as_slice()).ok();
    let value =
        dynamic.and_then(|dynamic| dynamic.serialize_with_options(serde_json::value::Serializer, &options).ok());
    let mut value = value.unwrap_or_else(|| json!({}));
    reword(&mut value, |prefix, constant| word(prefix, constant.as_str().unwrap_or_default()));
    for field in TIMES {
        // Up to the year 5138, well inside what RFC 3339 can say.
        if let Some(millis) = value[field].as_u64().filter(|millis| *millis < 100_000_000_000_000) {
            value[field] =
                humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis)).to_string().into();
        }
    }
    value
}

/// Tools write findings as they like, so a field that does not fit the message is left out of it.
pub fn message(mut value: Value) -> proto::Finding {
    reword(&mut value, constant);
    for field in TIMES {
        if let Some(time) = value[field].as_str().and_then(|time| humantime::parse_rfc3339_weak(time).ok()) {
            value[field] = (Timestamp::from(time).0 / 1_000).into();
        }
    }
    let mut message = proto::Finding::default();
    for (field, value) in value.as_object().into_iter().flatten() {
        if let Ok(one) = DynamicMessage::deserialize(descriptor::<proto::Finding>(), json!({field: value})) {
            message.merge(one.encode_to_vec().as_slice()).ok();
        }
    }
    message
}
