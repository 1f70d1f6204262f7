//! The JSON in a model's reply.

use serde_json::Value;

use super::text;

const FENCE: &str = "```";

/// `text` without the code fence, if there is one, around the whole of it.
pub fn unfenced(text: &str) -> &str {
    let text = text.trim();
    let inside = text.strip_prefix(FENCE).and_then(|rest| rest.strip_suffix(FENCE));
    inside.map_or(text, |inside| inside.trim_matches('`').trim_start_matches("json").trim())
}

fn last_fence(text: &str) -> Option<&str> {
    let end = text.rfind(FENCE)?;
    Some(&text[text[..end].rfind(FENCE)?..end + FENCE.len()])
}

/// The JSON in `reply`, which may stand in a code fence, if it fits `schema`.
pub fn fitted(reply: &str, schema: &Value) -> Result<Value, String> {
    let read = |text: &str| super::tally::parse::<Value>(unfenced(text));
    let value = read(reply).or_else(|error| last_fence(reply).map_or(Err(error), read));
    let value: Value = value.map_err(|error| format!("the reply is not JSON ({error}): {}", text::line(reply, 200)))?;
    let validator =
        jsonschema::validator_for(schema).map_err(|error| format!("`output_schema` is not valid: {error}"))?;
    if let Err(error) = validator.validate(&value) {
        let (place, cause) = (error.instance_path(), text::line(&error.to_string(), 300));
        let place = if place.as_str().is_empty() { String::new() } else { format!(" at `{place}`") };
        return Err(format!("the reply does not fit `output_schema`{place}: {cause}"));
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_is_found_in_a_fence_even_if_it_quotes_one() {
        let quoting = json!({"report": "Use ```sh here."});
        assert_eq!(fitted(&format!("```json\n{quoting}\n```\n"), &json!({})), Ok(quoting));
        assert_eq!(fitted("Not ```1```, but:\n```json\n2\n```\nThat is all.", &json!({})), Ok(json!(2)));
        assert_eq!(unfenced("It says: ```2```"), "It says: ```2```");
    }
}
