//! A reply that a test has chosen, and how each API spells it.

use axum::http::{HeaderMap, HeaderName, StatusCode};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Model, Request};

/// Keeps replies back until the test lets them go.
#[derive(Clone, Default)]
pub struct Hold(pub(super) watch::Sender<bool>);

impl Hold {
    /// Later replies pass too.
    pub fn release(&self) {
        self.0.send_replace(true);
    }
}

#[derive(Clone, Default)]
pub struct Reply {
    pub(super) text: String,
    calls: Vec<(String, Value)>,
    pub(super) error: Option<StatusCode>,
    pub(super) headers: HeaderMap,
    /// Input, output, cache reads and cache writes.
    tokens: [u64; 4],
    pub(super) cut: bool,
    truncated: bool,
    pub(super) hold: Option<Hold>,
}

impl Reply {
    /// It reports 1,000 tokens in and 100 out.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), tokens: [1000, 100, 0, 0], ..Self::default() }
    }

    pub fn tool(name: &str, input: Value) -> Self {
        Self::text("").and_tool(name, input)
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self { error: Some(status.try_into().unwrap()), ..Self::text(message) }
    }

    pub fn and_tool(mut self, name: &str, input: Value) -> Self {
        self.calls.push((name.into(), input));
        self
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(HeaderName::from_static(name), value.to_string().parse().unwrap());
        self
    }

    pub fn usage(mut self, input: u64, output: u64) -> Self {
        self.tokens[..2].copy_from_slice(&[input, output]);
        self
    }

    /// On top of the input. OpenAI's API reports no writes.
    pub fn cached(mut self, read: u64, written: u64) -> Self {
        self.tokens[2..].copy_from_slice(&[read, written]);
        self
    }

    /// The connection breaks before the answer, and its final usage, is complete.
    pub fn cut(self) -> Self {
        Self { cut: true, ..self }
    }

    /// The model stops at `max_tokens`.
    pub fn truncated(self) -> Self {
        Self { truncated: true, ..self }
    }

    pub fn held(self, hold: &Hold) -> Self {
        Self { hold: Some(hold.clone()), ..self }
    }

    fn ending(&self, [done, tools, full]: [&'static str; 3]) -> &'static str {
        match (self.truncated, self.calls.is_empty()) {
            (true, _) => full,
            (_, true) => done,
            (_, false) => tools,
        }
    }

    /// The whole message, and the events that stream it.
    pub(super) fn anthropic(&self, request: &Request) -> (Value, Vec<Value>) {
        let [input, output, read, written] = self.tokens;
        let stop = self.ending(["end_turn", "tool_use", "max_tokens"]);
        let text = (!self.text.is_empty()).then(|| json!({"type": "text", "text": self.text}));
        let calls = self
            .calls
            .iter()
            .map(|(name, input)| json!({"type": "tool_use", "id": id("toolu"), "name": name, "input": input}));
        let blocks: Vec<_> = text.into_iter().chain(calls).collect();
        let mut message = json!({
            "id": id("msg"), "type": "message", "role": "assistant", "content": [], "stop_reason": null,
            "model": request.body["model"].as_str().unwrap_or(Model::ID), "stop_sequence": null,
            "usage": {"input_tokens": input, "output_tokens": 1,
                      "cache_read_input_tokens": read, "cache_creation_input_tokens": written},
        });
        let mut events = vec![json!({"type": "message_start", "message": message})];
        for (index, block) in blocks.iter().enumerate() {
            let mut start = block.clone();
            let delta = match start.get_mut("input") {
                Some(input) => {
                    json!({"type": "input_json_delta", "partial_json": std::mem::replace(input, json!({})).to_string()})
                }
                None => json!({"type": "text_delta", "text": std::mem::replace(&mut start["text"], json!(""))}),
            };
            events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": null}, "usage": {"output_tokens": output}}));
        events.push(json!({"type": "message_stop"}));
        message["content"] = blocks.into();
        message["stop_reason"] = stop.into();
        message["usage"]["output_tokens"] = output.into();
        (message, events)
    }

    pub(super) fn openai(&self, request: &Request) -> (Value, Vec<Value>) {
        let [input, output, read, _] = self.tokens;
        let finish = self.ending(["stop", "tool_calls", "length"]);
        let mut message = json!({"role": "assistant", "content": Some(&self.text).filter(|text| !text.is_empty())});
        if !self.calls.is_empty() {
            let calls = self.calls.iter().enumerate().map(|(index, (name, input))| {
                json!({"index": index, "id": id("call"), "type": "function", "function": {"name": name, "arguments": input.to_string()}})
            });
            message["tool_calls"] = calls.collect();
        }
        let usage = json!({"prompt_tokens": input + read, "completion_tokens": output,
                           "total_tokens": input + read + output, "prompt_tokens_details": {"cached_tokens": read}});
        let id = id("chatcmpl");
        let wrap = |object: &str, choices: Value, usage: &Value| json!({"id": id, "object": object, "created": 1, "model": request.body["model"], "choices": choices, "usage": usage});
        let chunk = |choices, usage| wrap("chat.completion.chunk", choices, usage);
        let mut events = vec![
            chunk(json!([{"index": 0, "delta": message, "finish_reason": null}]), &Value::Null),
            chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish}]), &Value::Null),
        ];
        // As at OpenAI, a stream has usage only if that was asked for.
        if request.body["stream_options"]["include_usage"] == true {
            events.push(chunk(json!([]), &usage));
        }
        (wrap("chat.completion", json!([{"index": 0, "message": message, "finish_reason": finish}]), &usage), events)
    }
}

fn id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}
