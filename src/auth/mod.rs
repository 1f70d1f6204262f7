//! Who is calling, and what they may do.

mod caller;
mod grant;
mod key;
mod layer;
mod permission;
mod token;

pub use caller::{Actor, Caller, Scope};
pub use grant::{GRANT_LIFETIME, Grant};
pub use key::Key;
pub use layer::Authenticate;
pub use permission::{JobRef, Need, permit};
pub use token::Issued;
