//! One file for each page, with its actions.

pub mod banks;
pub mod board;
pub mod inbox;
pub mod job;
pub mod login;
pub mod node;
pub mod run;
pub mod runs;
pub mod settings;
pub mod sign_in;
pub mod start;
pub mod templates;

use serde::Deserialize;

/// The query of a list.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    name: String,
    status: String,
    after: String,
}
