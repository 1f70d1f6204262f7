//! What the model was asked, in either API.

use axum::http::HeaderMap;
use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Request {
    /// Counts from 0.
    pub number: usize,
    /// With its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Request {
    /// Empty if it was not sent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The key, from either header.
    pub fn key(&self) -> &str {
        self.header("authorization").strip_prefix("Bearer ").unwrap_or(self.header("x-api-key"))
    }

    /// The names of the tools on offer.
    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.filter_map(|tool| tool.get("function").unwrap_or(tool)["name"].as_str()).collect()
    }

    /// Every string of the system prompt and the messages, a line each.
    pub fn text(&self) -> String {
        strings(&self.body["system"]) + &strings(&self.body["messages"])
    }

    /// The same, of what follows the model's last reply.
    pub fn latest(&self) -> String {
        self.unanswered().iter().map(strings).collect()
    }

    /// Whether a tool's result follows the model's last reply.
    pub fn has_tool_result(&self) -> bool {
        self.unanswered().iter().any(|message| {
            let mut blocks = message["content"].as_array().into_iter().flatten();
            message["role"] == "tool" || blocks.any(|block| block["type"] == "tool_result")
        })
    }

    /// How many replies of the model the conversation holds.
    pub fn replies(&self) -> usize {
        self.messages().iter().filter(|message| message["role"] == "assistant").count()
    }

    fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().map_or(&[], Vec::as_slice)
    }

    fn unanswered(&self) -> &[Value] {
        self.messages().rsplit(|message| message["role"] == "assistant").next().unwrap_or_default()
    }
}

fn strings(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text}\n"),
        Value::Array(items) => items.iter().map(strings).collect(),
        Value::Object(fields) => fields.values().map(strings).collect(),
        _ => String::new(),
    }
}
