//! A gRPC request's messages, each weighed before it is decoded. Two bytes on the wire can be a KiB in memory.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::body::{Body, BodyDataStream};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use prost::{
    Name,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_reflect::{Kind, MessageDescriptor};
use tokio::time::timeout;
use tonic::Status;

use super::Room;
use crate::{
    api::error::{Result, invalid},
    proto::{DESCRIPTORS, gibson::mission::v1::MissionNode},
    types::{
        limits::{self, MIB},
        tally::{COLLECTION, Tally},
    },
};

/// A flag and a length.
const PREFIX: usize = 5;
/// A message this short is not worth a walk.
const SHORT: usize = 256;
/// Roughly what a decoded value takes besides its text.
const VALUE_BYTES: usize = 48;
/// Where the decoder would give up.
const DEPTH: usize = 100;
/// For the next piece of a message that has begun, or that is the only one.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Method {
    input: Option<MessageDescriptor>,
    takes_stream: bool,
    /// In either direction.
    pub streams: bool,
}

/// Health and reflection, whose descriptors are not among ours.
static STANDARD_CALL: Method = Method { input: None, takes_stream: false, streams: false };
static STANDARD_STREAM: Method = Method { input: None, takes_stream: true, streams: true };

static METHODS: LazyLock<HashMap<String, Method>> = LazyLock::new(|| {
    let mut methods = HashMap::new();
    for service in DESCRIPTORS.services() {
        for method in service.methods() {
            let (input, takes_stream) = (Some(method.input()), method.is_client_streaming());
            let streams = takes_stream || method.is_server_streaming();
            methods
                .insert(format!("/{}/{}", service.full_name(), method.name()), Method { input, takes_stream, streams });
        }
    }
    methods
});

static NODE: LazyLock<Option<MessageDescriptor>> =
    LazyLock::new(|| DESCRIPTORS.get_message_by_name(&MissionNode::full_name()));

pub fn method(path: &str) -> Option<&'static Method> {
    match path {
        "/grpc.health.v1.Health/Check" => Some(&STANDARD_CALL),
        _ if path.starts_with("/grpc.") => Some(&STANDARD_STREAM),
        _ => METHODS.get(path),
    }
}

/// `body` as whole messages, each of at most `largest` bytes and paid for in `room`.
pub fn checked(body: Body, method: &'static Method, largest: usize, room: Arc<Room>) -> Body {
    let reader = Reader { chunks: body.into_data_stream(), unread: BytesMut::new(), method, largest, room, read: 0 };
    Body::from_stream(stream::try_unfold(reader, |mut reader| async {
        Ok::<_, Status>(reader.next().await?.map(|message| (message, reader)))
    }))
}

struct Reader {
    chunks: BodyDataStream,
    unread: BytesMut,
    method: &'static Method,
    largest: usize,
    room: Arc<Room>,
    read: u64,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.method.takes_stream {
            // The last one has been dealt with.
            self.room.resize(0)?;
        }
        if !self.fill(PREFIX).await? {
            return Ok(self.rest());
        }
        self.read += 1;
        if self.read > 1 && !self.method.takes_stream {
            return Err(Status::invalid_argument("this method takes one message"));
        }
        let length = u32::from_be_bytes([self.unread[1], self.unread[2], self.unread[3], self.unread[4]]) as usize;
        if length > self.largest {
            let limit = match self.largest / MIB {
                0 => format!("{} KiB for a method that needs no token", self.largest / 1024),
                whole => format!("{whole} MiB"),
            };
            return Err(Status::resource_exhausted(format!("the message is over the limit of {limit}")));
        }
        // At any moment there are two of the three: this copy, the decoder's, and what that makes of it.
        self.room.resize(2 * length)?;
        if !self.fill(PREFIX + length).await? {
            return Ok(self.rest());
        }
        let message = self.unread.split_to(PREFIX + length).freeze();
        if let Some(input) = self.method.input.as_ref().filter(|_| length > SHORT) {
            // An idle stream must not keep the buffer of its largest message.
            self.unread = BytesMut::from(&self.unread[..]);
            let mut scales = Scales::default();
            scales.weigh(input, &message[PREFIX..], 0)?;
            self.room
                .resize(2 * length + scales.values.counted() * VALUE_BYTES + scales.nodes * size_of::<MissionNode>())?;
        }
        Ok(Some(message))
    }

    /// Returns false if the body ends first.
    async fn fill(&mut self, bytes: usize) -> Result<bool> {
        self.unread.reserve(bytes.saturating_sub(self.unread.len()));
        while self.unread.len() < bytes {
            let chunk = if self.method.takes_stream && self.unread.is_empty() {
                self.chunks.next().await
            } else {
                let stalled = |_| Status::deadline_exceeded("the rest of the request did not arrive");
                timeout(PATIENCE, self.chunks.next()).await.map_err(stalled)?
            };
            let Some(chunk) = chunk else { return Ok(false) };
            self.unread.extend_from_slice(&chunk.map_err(|error| Status::from_error(error.into_inner()))?);
        }
        Ok(true)
    }

    /// A message that is cut short, for the decoder to refuse.
    fn rest(&mut self) -> Option<Bytes> {
        (!self.unread.is_empty()).then(|| self.unread.split().freeze())
    }
}

#[derive(Default)]
struct Scales {
    values: Tally,
    nodes: usize,
}

impl Scales {
    /// It stops at anything malformed, as the decoder will.
    fn weigh(&mut self, kind: &MessageDescriptor, mut bytes: &[u8], depth: usize) -> Result<()> {
        self.nodes += usize::from(NODE.as_ref() == Some(kind));
        if self.nodes > limits::NODES {
            return Err(invalid("nodes", format!("the mission is over the limit of {} nodes", limits::NODES)));
        } else if depth > DEPTH {
            let message = format!("the message is nested deeper than the limit of {} levels", limits::NESTING);
            return Err(Status::invalid_argument(message));
        }
        while !bytes.is_empty() {
            let Ok((number, wire_type)) = decode_key(&mut bytes) else { break };
            let inner = match kind.get_field(number).map(|field| field.kind()) {
                Some(Kind::Message(inner)) if wire_type == WireType::LengthDelimited => Some(inner),
                _ => None,
            };
            // A map's entry is paid for by its key and its value.
            let values = inner.as_ref().map_or(1, |inner| if inner.is_map_entry() { 1 } else { COLLECTION });
            let too_many = |error| Status::resource_exhausted(format!("the message cannot be read: {error}"));
            self.values.add(values).map_err(too_many)?;
            if let Some(inner) = inner {
                let length = decode_varint(&mut bytes).ok().and_then(|length| usize::try_from(length).ok());
                let Some((field, rest)) = length.and_then(|length| bytes.split_at_checked(length)) else { break };
                self.weigh(&inner, field, depth + 1)?;
                bytes = rest;
            } else if skip_field(wire_type, number, &mut bytes, DecodeContext::default()).is_err() {
                break;
            }
        }
        Ok(())
    }
}
