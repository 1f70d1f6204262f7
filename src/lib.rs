//! Muster runs coding agents unattended and lands only the work that passed.
//!
//! `docs/architecture.md` maps the modules, and says which may import which.

pub mod api;
pub mod auth;
pub mod cli;
pub mod client;
pub mod config;
pub mod connector;
pub mod console;
pub mod engine;
pub mod git;
pub mod plan;
pub mod proto;
pub mod sandbox;
pub mod store;
pub mod telemetry;
pub mod types;
pub mod worker;
