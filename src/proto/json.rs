//! Messages as proto JSON.

use prost::Name;
use prost_reflect::{DeserializeOptions, DynamicMessage, MessageDescriptor};
use serde::de::Error;

use super::DESCRIPTORS;
use crate::types::tally::Tally;

pub fn descriptor<M: Name>() -> MessageDescriptor {
    DESCRIPTORS.get_message_by_name(&M::full_name()).expect("every generated message has a descriptor")
}

/// With camelCase names.
pub fn encode<M: Name>(message: &M) -> serde_json::Result<Vec<u8>> {
    let mut dynamic = DynamicMessage::new(descriptor::<M>());
    dynamic.transcode_from(message).map_err(serde_json::Error::custom)?;
    serde_json::to_vec(&dynamic)
}

/// Takes either spelling of a name, and ignores unknown ones.
pub fn decode<M: Name + Default>(json: &str) -> serde_json::Result<M> {
    Tally::default().add_json(json.as_bytes()).map_err(serde_json::Error::custom)?;
    let (mut reader, options) =
        (serde_json::Deserializer::from_str(json), DeserializeOptions::new().deny_unknown_fields(false));
    let dynamic = DynamicMessage::deserialize_with_options(descriptor::<M>(), &mut reader, &options)?;
    reader.end()?;
    dynamic.transcode_to().map_err(serde_json::Error::custom)
}
