//! Failures as gRPC statuses.

use std::{fmt::Display, str::FromStr};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, FieldViolation, StatusExt};

use crate::{engine::Refusal, proto::rules::Violation, store, types::text};

pub type Result<T> = std::result::Result<T, Status>;

/// A status travels in HTTP/2 headers, which clients keep to 8 KiB.
const VIOLATION_BYTES: usize = 1_500;

impl From<store::Error> for Status {
    fn from(error: store::Error) -> Self {
        let code = match &error {
            store::Error::Refused(Refusal::NoSuchRun | Refusal::NoSuchJob) => Code::NotFound,
            store::Error::Refused(Refusal::IdTaken) => Code::AlreadyExists,
            store::Error::Refused(Refusal::InboxFull(_) | Refusal::TooMany(_)) => Code::ResourceExhausted,
            store::Error::Refused(_) => Code::FailedPrecondition,
            store::Error::Conflict => Code::Aborted,
            store::Error::Unavailable(_) => Code::Unavailable,
            store::Error::Rejected(_) => Code::InvalidArgument,
            store::Error::Unreadable(_) | store::Error::Newer { .. } => Code::DataLoss,
        };
        Self::new(code, error.to_string())
    }
}

/// A status that names the first of the fields at fault, in its message and as details that a form can show.
pub fn violations(code: Code, all: &[Violation]) -> Status {
    let mut bytes = 0;
    let shown =
        all.iter().map(|each| FieldViolation::new(text::line(&each.field, 200), text::line(&each.message, 300)));
    let shown = shown.take_while(|each| {
        let fits = bytes == 0 || bytes + each.field.len() + each.description.len() <= VIOLATION_BYTES;
        bytes += each.field.len() + each.description.len();
        fits
    });
    let shown: Vec<_> = shown.collect();
    // People read the message, beside their file. Programs read the details, which keep the protos' names.
    let mut lines: Vec<_> =
        shown.iter().map(|each| format!("{}: {}", crate::plan::friendly_path(&each.field), each.description)).collect();
    lines.extend((shown.len() < all.len()).then(|| format!("and {} more", all.len() - shown.len())));
    Status::with_error_details(code, lines.join("; "), ErrorDetails::with_bad_request(shown))
}

pub fn invalid(field: &str, message: impl Display) -> Status {
    violations(Code::InvalidArgument, &[Violation { field: field.to_owned(), message: message.to_string() }])
}

pub fn parse<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T> {
    text.parse().map_err(|error| invalid(field, error))
}

/// For fields where empty means absent.
pub fn parse_optional<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<Option<T>> {
    (!text.is_empty()).then(|| parse(field, text)).transpose()
}

pub fn positive_duration(field: &str, duration: Option<prost_types::Duration>) -> Result<Option<std::time::Duration>> {
    let positive = |duration| std::time::Duration::try_from(duration).ok().filter(|duration| !duration.is_zero());
    duration.map(|duration| positive(duration).ok_or_else(|| invalid(field, "must be more than zero"))).transpose()
}

/// Says that `name` is unknown, and which of `known` may have been meant.
pub fn no_such<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let guess = text::nearest(name, known).map(|guess| format!(" (did you mean `{guess}`?)")).unwrap_or_default();
    format!("there is no {kind} `{}`{guess}", text::line(name, 200))
}
