//! Loads missions and configs, and reports their problems in one form.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{
    exit::Exit,
    output::{self, paint},
};
use crate::{
    config::Config,
    plan::{self, Mission},
    types::{
        limits::{DEFINITION_BYTES, MIB},
        text,
    },
};

#[derive(Serialize)]
pub struct Problem {
    file: String,
    line: u64,
    message: String,
    hint: Option<String>,
}

impl Problem {
    fn new(file: &Path, line: u64, message: String, hint: Option<String>) -> Self {
        Self { file: file.display().to_string(), line, message, hint }
    }
}

pub enum Loaded {
    Config(Config),
    Mission(Box<Mission>),
}

pub fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Any other file is a mission or a Loop.
pub fn is_config(file: &Path) -> bool {
    has_extension(file, "toml")
}

pub fn load(file: &Path) -> Result<Loaded, Vec<Problem>> {
    if is_config(file) {
        config(file).map(Loaded::Config)
    } else {
        mission(file).map(|mission| Loaded::Mission(Box::new(mission)))
    }
}

/// The files that loaded, and the problems of the others.
pub fn load_all(files: &[PathBuf]) -> (Vec<(&Path, Loaded)>, Vec<Problem>) {
    let (mut loaded, mut problems) = (Vec::new(), Vec::new());
    for file in files {
        match load(file) {
            Ok(content) => loaded.push((file.as_path(), content)),
            Err(found) => problems.extend(found),
        }
    }
    (loaded, problems)
}

pub fn config(file: &Path) -> Result<Config, Vec<Problem>> {
    Config::load(file).map_err(|problems| {
        problems.into_iter().map(|problem| Problem::new(file, problem.line, problem.message, meant(file))).collect()
    })
}

pub fn mission(file: &Path) -> Result<Mission, Vec<Problem>> {
    let source = read(file).map_err(|message| vec![Problem::new(file, 1, message, meant(file))])?;
    plan::load_named(&source, &file.file_stem().unwrap_or_default().to_string_lossy()).map_err(|problems| {
        problems.into_iter().map(|problem| Problem::new(file, problem.line, problem.message, problem.hint)).collect()
    })
}

/// For a file that does not exist, a hint that names the one beside it that was likely meant.
fn meant(file: &Path) -> Option<String> {
    let typed = file.file_name()?.to_str().filter(|_| !file.exists())?;
    let beside = fs::read_dir(Path::new(".").join(file.parent()?)).ok()?.flatten();
    let names = Vec::from_iter(beside.filter_map(|entry| entry.file_name().into_string().ok()));
    let nearest = text::nearest(typed, names.iter().map(String::as_str).filter(|name| *name != typed))?;
    Some(format!("did you mean {}?", output::quoted(file.with_file_name(nearest))))
}

fn read(file: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|file| file.take(DEFINITION_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read the file: {error}"))? > DEFINITION_BYTES {
        return Err(format!("the file is larger than the limit for a definition, {} MiB", DEFINITION_BYTES / MIB));
    }
    String::from_utf8(bytes).map_err(|error| format!("the file is not UTF-8 ({error}); save it as UTF-8"))
}

/// Prints the problems, and gives the error that ends the command.
pub fn reject(problems: Vec<Problem>) -> anyhow::Error {
    for Problem { file, line, message, hint } in problems {
        output::note(format!(
            "{} {}",
            paint(format!("{}:{line}:", output::line(&file))).bold(),
            output::line(&message)
        ));
        if let Some(hint) = hint {
            output::note(format!("  {} {}", paint("hint:").cyan(), output::line(&hint)));
        }
    }
    Exit::Invalid.into()
}
