//! The JSON Schema of a mission's file, from the protos and the spellings that files may use.

use heck::ToLowerCamelCase;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value, json};

use super::spelling::{self, SPARE_PREFIX};
use crate::proto::{gibson::mission::v1::MissionDefinition, json::descriptor};

pub fn mission_schema() -> Value {
    let root = descriptor::<MissionDefinition>();
    let mut definitions = Definitions::default();
    let mut schema = definitions.record(&root);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "Muster mission".into();
    schema["required"] = json!(["name", "nodes"]);
    schema["patternProperties"] = json!({format!("^{SPARE_PREFIX}"): true});
    schema["definitions"] = definitions.0.into();
    schema
}

#[derive(Default)]
struct Definitions(Map<String, Value>);

impl Definitions {
    fn record(&mut self, message: &MessageDescriptor) -> Value {
        let mut properties = Map::new();
        for key in spelling::keys(message).into_iter().filter(|key| key != "loop_json") {
            let field = spelling::field_name(message, &key).and_then(|name| message.get_field_by_name(&name));
            let Some(field) = field.or_else(|| spelling::moved_field(message, &key)) else { continue };
            let schema = self.field(&field);
            properties.insert(key.to_lower_camel_case(), schema.clone());
            properties.insert(key, schema);
        }
        if message.name() == "JobSpec" {
            let list = properties["inputs"].take();
            let named = json!({"type": "object", "properties": {"from_nodes": list, "world_nodes": list}});
            properties["inputs"] = json!({"anyOf": [list, named]});
        }
        json!({"type": ["object", "null"], "properties": properties, "additionalProperties": false})
    }

    fn field(&mut self, field: &FieldDescriptor) -> Value {
        match field.kind() {
            _ if field.is_map() && spelling::takes_json(field) => json!({"type": ["object", "null"]}),
            Kind::Message(entry) if field.is_map() => {
                let values = self.value(&entry.map_entry_value_field().kind());
                json!({"type": ["object", "null"], "additionalProperties": values})
            }
            kind if field.is_list() => json!({"type": ["array", "null"], "items": self.value(&kind)}),
            kind => self.value(&kind),
        }
    }

    /// Any scalar may be quoted, and text may be unquoted.
    fn value(&mut self, kind: &Kind) -> Value {
        match kind {
            Kind::Message(message) => match message.name() {
                "TypedValue" => json!({}),
                "Duration" => json!({"type": ["string", "null"], "examples": ["90s", "2h"]}),
                "Timestamp" => json!({"type": ["string", "null"], "examples": ["2030-01-31T17:00:00Z"]}),
                _ => self.reference(message),
            },
            Kind::Enum(declared) => {
                let names: Vec<_> = declared.values().skip(1).map(|value| value.name().to_owned()).collect();
                json!({"type": ["string", "integer", "null"], "examples": names})
            }
            Kind::String | Kind::Bytes => json!({"type": ["string", "number", "boolean", "null"]}),
            Kind::Bool => json!({"type": ["boolean", "string", "null"]}),
            Kind::Double | Kind::Float => json!({"type": ["number", "string", "null"]}),
            _ => json!({"type": ["integer", "string", "null"]}),
        }
    }

    fn reference(&mut self, message: &MessageDescriptor) -> Value {
        let name = message.full_name();
        if !self.0.contains_key(name) {
            // A message may hold itself.
            self.0.insert(name.to_owned(), Value::Null);
            let record = self.record(message);
            self.0[name] = record;
        }
        json!({"$ref": format!("#/definitions/{name}")})
    }
}
