//! Who is calling, and what they may do.

mod key;
mod layer;
mod permission;
mod token;

pub use key::Key;
pub use layer::Authenticate;
pub use permission::{Need, permit};
pub use token::Caller;
