//! Finds, starts and calls the server that a command needs.

mod apply;
mod folder;
mod host;
mod locator;
mod session;
mod site;

pub use apply::{Applied, Duty, apply_config};
pub use folder::DataFolder;
pub use host::Host;
pub use locator::Need;
pub use session::{Session, connected};
