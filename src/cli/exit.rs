//! How a command's failure becomes a message and an exit status.

use std::process::ExitCode;

use anyhow::{Error, anyhow};
use tonic::{Code, Status};

use super::output;

const FAILED: u8 = 1;
const USAGE: u8 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Exit {
    #[error("{0}")]
    Usage(String),
    /// The command has already said what went wrong.
    #[error("invalid input")]
    Invalid,
    /// As above.
    #[error("the run did not complete")]
    RunFailed,
    #[error("stopped by signal {0}")]
    Signal(u8),
}

pub fn usage(message: impl Into<String>) -> Error {
    Exit::Usage(message.into()).into()
}

/// A server's refusal, in its own words.
pub fn refusal(status: &Status) -> Error {
    let message = status.message();
    match status.code() {
        Code::InvalidArgument => usage(message),
        Code::Unauthenticated if message.contains("`muster token`") => anyhow!("{message}, to put in MUSTER_TOKEN"),
        Code::Unauthenticated => anyhow!("{message}; set MUSTER_TOKEN to a token that `muster token` printed"),
        _ if message.is_empty() => anyhow!("the server answered: {}", status.code()),
        _ => anyhow!("{message}"),
    }
}

pub fn report(error: Error) -> ExitCode {
    let say = |status| {
        output::error(&format!("{error:#}"));
        status
    };
    ExitCode::from(match error.downcast_ref() {
        Some(Exit::Usage(_)) => say(USAGE),
        Some(Exit::Invalid) => USAGE,
        Some(Exit::RunFailed) => FAILED,
        Some(Exit::Signal(number)) => 128 + number,
        None => say(FAILED),
    })
}
