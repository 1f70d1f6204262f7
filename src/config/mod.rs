//! `muster.toml`: what a worker can run, and what is applied to the tenant.

mod model;
mod sections;
mod slips;
mod table;
pub mod values;

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::ffi::OsStringExt,
    path::{self, Path, PathBuf},
};

pub use model::*;
pub use values::domain;

/// One thing wrong with a config file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}:{line}: {message}", file.display())]
pub struct Problem {
    pub file: PathBuf,
    /// From 1.
    pub line: u64,
    pub message: String,
}

/// A secret whose environment variable is unset or empty.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("secret `{secret}` is read from the environment variable {variable}, which is unset or empty")]
pub struct MissingSecret {
    pub secret: String,
    pub variable: String,
}

impl Config {
    /// Reads a config file, and reports every problem in line order.
    pub fn load(file: &Path) -> Result<Self, Vec<Problem>> {
        let problem = |line, message| Problem { file: file.to_owned(), line, message };
        let unreadable = |error| vec![problem(1, format!("cannot read the file: {error}"))];
        let source = fs::read_to_string(file).map_err(unreadable)?;
        // The file itself may be a link, or a pipe: only its folder is resolved.
        let folder = path::absolute(file).and_then(|file| file.parent().unwrap_or(&file).canonicalize());
        let folder = folder.map_err(unreadable)?;
        table::read(&source, |root| sections::config(root, &folder))
            .map_err(|errors| errors.into_iter().map(|(line, message)| problem(line, message)).collect())
    }

    /// The JSON Schema of the file.
    pub fn schema() -> serde_json::Value {
        let mut schema = table::describe(|root| sections::config(root, Path::new("/")));
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema["title"] = "muster.toml".into();
        schema
    }

    /// The value of each of `[secrets]`, from this process's environment.
    pub fn secret_values(&self) -> Result<BTreeMap<String, Vec<u8>>, MissingSecret> {
        let read = |(secret, variable): (&String, &String)| match env::var_os(variable) {
            Some(value) if !value.is_empty() => Ok((secret.clone(), value.into_vec())),
            _ => Err(MissingSecret { secret: secret.clone(), variable: variable.clone() }),
        };
        self.secrets.iter().map(read).collect()
    }
}
