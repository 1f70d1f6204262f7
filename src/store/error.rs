use sea_orm::{DbErr, RuntimeErr, sqlx};

use super::dialect;
use crate::engine::Refusal;

/// The SQLSTATE with which a former primary refuses a write.
const READ_ONLY: &str = "25006";

/// A full disk: PostgreSQL's SQLSTATE, and SQLite's codes for the database and for the index of its log.
const DISK_FULL: [&str; 3] = ["53100", "13", "4874"];

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Another writer came first. Nothing was stored.
    #[error("another server changed the same thing at the same time")]
    Conflict,
    /// It may pass by itself. Whether a write was stored is not known.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The database will never take these values. Nothing was stored.
    #[error("the database refused the data: {0}")]
    Rejected(String),
    #[error("stored data cannot be read: {0}")]
    Unreadable(String),
    #[error("{what} is from a newer Muster: this one, {}, does not know its migration `{migration}`; upgrade it", env!("CARGO_PKG_VERSION"))]
    Newer { what: &'static str, migration: String },
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(super) fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }

    pub(super) fn stopping() -> Self {
        Self::Unavailable("the server is stopping".to_owned())
    }

    pub(super) fn silent() -> Self {
        Self::Unavailable("it did not answer".to_owned())
    }

    fn of_driver(error: &sqlx::Error) -> Self {
        let Some(answer) = error.as_database_error() else { return Self::Unavailable(error.to_string()) };
        let code = answer.code().unwrap_or_default();
        if code == READ_ONLY {
            dialect::drop_connections();
        }
        // SQLSTATE classes: 40 is a rolled-back transaction; 22, 23 and 54 are bad or oversized values.
        match code.get(..2).filter(|_| code.len() == 5) {
            _ if answer.is_unique_violation() => Self::Conflict,
            _ if DISK_FULL.contains(&&*code) => {
                Self::Unavailable(format!("its disk is full, and work goes on by itself once there is room ({answer})"))
            }
            Some("40") => Self::Conflict,
            Some("22" | "23" | "54") => Self::Rejected(answer.to_string()),
            _ => Self::Unavailable(answer.to_string()),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::of_driver(&error)
    }
}

impl From<DbErr> for Error {
    fn from(error: DbErr) -> Self {
        match &error {
            DbErr::Exec(RuntimeErr::SqlxError(cause)) | DbErr::Query(RuntimeErr::SqlxError(cause)) => {
                Self::of_driver(cause)
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
