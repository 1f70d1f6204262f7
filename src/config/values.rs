//! The single values of a config: durations, sizes, paths, URLs and patterns.

use std::{
    marker::PhantomData,
    ops::RangeInclusive,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;
use url::Url;

use crate::types::{Malformed, limits::MIB, text};

/// Any value, so that the error for a wrong one is in our own words. The schema describes it as a `T`.
#[derive(Deserialize)]
#[serde(transparent, bound = "")]
pub struct Meant<T>(pub Value, #[serde(skip)] PhantomData<T>);

impl<T: JsonSchema> JsonSchema for Meant<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        T::json_schema(generator)
    }
}

pub fn duration(Meant(value, _): Meant<String>) -> Result<Duration, String> {
    let parsed = value.as_str().and_then(|text| humantime::parse_duration(text).ok());
    let year = Duration::from_hours(366 * 24);
    let valid = parsed.filter(|duration| !duration.is_zero() && *duration <= year);
    valid.ok_or_else(|| "must be a duration above zero and up to a year, such as \"90s\", \"30m\" or \"2h\"".into())
}

pub fn memory(Meant(value, _): Meant<serde_json::Value>) -> Result<u64, String> {
    let bytes = match value {
        Value::Integer(bytes) => bytes.try_into().ok(),
        Value::String(text) => size(&text),
        _ => None,
    };
    let valid = bytes.filter(|bytes| *bytes >= MIB as u64);
    valid.ok_or_else(|| "must be a size of at least 1 MiB, such as \"512MiB\" or \"8GiB\"".into())
}

pub fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let unit: u64 = match unit.to_lowercase().as_str() {
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        "t" | "ti" | "tib" => 1 << 40,
        "mb" => 10u64.pow(6),
        "gb" => 10u64.pow(9),
        "tb" => 10u64.pow(12),
        _ => return None,
    };
    Some((number.trim().parse::<f64>().ok()? * unit as f64) as u64)
}

pub fn within(range: RangeInclusive<u32>) -> impl FnOnce(Meant<u32>) -> Result<u32, String> {
    move |Meant(value, _)| {
        let number = value.as_integer().and_then(|number| number.try_into().ok());
        let valid = number.filter(|number| range.contains(number));
        valid.ok_or_else(|| format!("must be a whole number from {} to {}", range.start(), range.end()))
    }
}

pub fn choice(word: String, choices: &[&str]) -> Result<String, String> {
    if choices.contains(&word.as_str()) {
        return Ok(word);
    }
    Err(format!("`{}` is unknown; use \"{}\"", text::line(&word, 80), choices.join("\" or \"")))
}

/// `host` or `*.host`, with or without `:port`.
pub fn domain(written: &str) -> Result<String, String> {
    let domain = written.trim().to_ascii_lowercase();
    let (host, port) = domain.split_once(':').unwrap_or((&domain, "443"));
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let host = host.strip_prefix("*.").filter(|rest| rest.contains('.')).unwrap_or(host);
    if host.split('.').all(is_label) && port.parse::<u16>().is_ok_and(|port| port > 0) {
        return Ok(domain);
    }
    let written = text::line(written, 80);
    Err(format!("`{written}` is not a domain; write \"crates.io\", \"*.crates.io\" or \"example.com:8443\""))
}

/// A list of strings, each of which goes through `check`.
pub fn list<T>(check: impl Fn(&str) -> Result<T, String>) -> impl FnOnce(Meant<Vec<String>>) -> Result<Vec<T>, String> {
    move |Meant(value, _)| {
        let expected = || "must be a list of strings, such as [\"one\", \"two\"]".to_owned();
        let items = value.as_array().ok_or_else(expected)?;
        items.iter().map(|item| check(item.as_str().ok_or_else(expected)?)).collect()
    }
}

/// Text that can be passed to a program.
pub fn argument(text: &str) -> Result<String, String> {
    if text.contains('\0') { Err("must not hold a NUL character".into()) } else { Ok(text.to_owned()) }
}

pub fn program_name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains('/') {
        return Err("must be names on PATH, such as \"cargo\"; list a path under `read`".into());
    }
    argument(text)
}

pub fn env_text(Meant(value, _): Meant<serde_json::Value>) -> Result<String, String> {
    match value {
        Value::String(text) => argument(&text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        _ => Err("must be a string, or { secret = \"NAME\" }".into()),
    }
}

/// The text is not shown: a secret's value may have been pasted in place of the name.
pub fn variable_name(text: String) -> Result<String, &'static str> {
    let valid =
        text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    valid.then_some(text).ok_or("must be the name of an environment variable (letters, digits and `_`)")
}

pub fn secret_name(text: String) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("must name a secret") } else { Ok(text) }
}

/// A pattern as in `.gitignore`. One that could never match would protect nothing, so it is refused.
pub fn glob(pattern: &str) -> Result<String, String> {
    globset::Glob::new(pattern).map_err(|error| error.to_string())?;
    if pattern.starts_with('!') {
        return Err(format!("`{pattern}` cannot be negated; list only the paths that you mean"));
    }
    if pattern.trim().is_empty() || pattern.contains("//") || pattern.split('/').any(|part| part == "..") {
        return Err(format!("`{pattern}` matches no file; write it from the repository's root, as in \"tests/**\""));
    }
    Ok(pattern.to_owned())
}

/// An absolute path without `.` or `..`. `~` is the home folder, and a relative path starts at `folder`.
pub fn path(text: &str, folder: &Path) -> Result<PathBuf, String> {
    if argument(text)?.is_empty() {
        return Err("a path must not be empty".into());
    }
    let joined = match Path::new(text).strip_prefix("~") {
        Ok(rest) => dirs::home_dir().ok_or("cannot expand `~`, since there is no home folder")?.join(rest),
        Err(_) => folder.join(text),
    };
    let mut path = PathBuf::new();
    for component in joined.components() {
        match component {
            Component::ParentDir => drop(path.pop()),
            other => path.push(other),
        }
    }
    Ok(path)
}

pub fn path_text(path: &Path) -> Result<String, String> {
    path.to_str().map(str::to_owned).ok_or_else(|| Malformed::new(path.display(), "a path in UTF-8").to_string())
}

/// Where repositories are: a URL, or a folder that is made absolute. No error shows the text, which may hold a password.
pub fn location(text: &str, folder: &Path) -> Result<String, String> {
    if !text.contains("://") {
        // To git, a colon before the first slash means `host:path`.
        if text.split('/').next().is_some_and(|first| first.contains(':')) {
            return Err("must be an https or http URL, or a folder; SSH is not supported".into());
        }
        return path_text(&path(text, folder)?);
    }
    let url = Url::parse(text).map_err(|error| format!("is not a valid URL: {error}"))?;
    if url.password().is_some() || !url.username().is_empty() {
        return Err(
            "must not hold a password or a user name; store the token as a secret, and name that in `secret`".into()
        );
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err("must not have a `?` or `#` part, since a project's path is appended to it".into());
    }
    match url.scheme() {
        "file" => path_text(&url.to_file_path().map_err(|()| "must name a folder on this machine")?),
        "https" | "http" => Ok(text.trim().trim_end_matches('/').to_owned()),
        other => Err(format!("`{other}` URLs are not supported; use https, http or a folder")),
    }
}
