//! Holds the README and the manual to the product.

mod commands;
mod files;
mod links;

use std::{
    fs,
    path::{Path, PathBuf},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

struct Page {
    /// From the repository's root.
    path: PathBuf,
    /// All that is outside the fenced blocks.
    prose: String,
    blocks: Vec<Block>,
}

struct Block {
    language: String,
    text: String,
}

impl Page {
    fn read(path: impl AsRef<Path>) -> Self {
        let text = fs::read_to_string(Path::new(ROOT).join(&path)).unwrap();
        let mut page = Self { path: path.as_ref().to_owned(), prose: String::new(), blocks: Vec::new() };
        for (index, part) in text.split("\n```").enumerate() {
            match part.split_once('\n') {
                Some((language, text)) if index % 2 == 1 => {
                    page.blocks.push(Block { language: language.into(), text: format!("{text}\n") })
                }
                _ => page.prose += part,
            }
        }
        page
    }

    fn all() -> Vec<Self> {
        let others = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "deploy/README.md"].map(PathBuf::from);
        let pages = files_below("docs").into_iter().filter(|file| file.extension() == Some("md".as_ref()));
        pages.chain(others).map(Self::read).collect()
    }

    fn blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |block| block.language == language).map(|block| block.text.as_str())
    }
}

/// From the repository's root.
fn files_below(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(&folder)).unwrap().map(Result::unwrap);
    let of_entry = |entry: fs::DirEntry| {
        let path = folder.as_ref().join(entry.file_name());
        if entry.path().is_dir() { files_below(path) } else { vec![path] }
    };
    entries.flat_map(of_entry).collect()
}

#[track_caller]
fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
