//! The server. [`ops`] holds each authorized operation once, and the gRPC services only translate to it.

mod error;
mod evaluator;
mod front;
mod headers;
mod health;
mod http;
mod link;
mod models;
mod ops;
mod prepare;
mod server;
mod services;
mod shares;
mod tls;
mod triggers;
mod upkeep;
mod view;

pub use headers::Headers;
pub use ops::{Choices, Conversation, Inspection, Ops, SESSION_LIFETIME, Said};
pub use server::{Options, Server, Serving};
pub use shares::{Limits, Resource};
pub use tls::Tls;
pub use upkeep::Storage;
pub use view::finding::status_word as finding_status_word;

pub use crate::store::{Retention, Turns};
