//! The data folder, and how the processes that share it find each other.
//!
//! `lock` is held by a server while it starts and, on SQLite, until it ends. Each server that is ready also keeps a
//! file in `servers/` locked. The kernel drops that lock however the server ends, so a stale address is never trusted.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, BufReader, Write},
    net::SocketAddr,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::{
    api::Storage,
    cli::{exit::usage, settings::Settings},
};

const PRIVATE: u32 = 0o700;
const STICKY: u32 = 0o1000;

pub struct DataFolder {
    pub path: PathBuf,
    pub key_file: PathBuf,
}

/// What a server tells the other processes on its folder.
#[derive(Serialize, Deserialize)]
pub struct Notice {
    pub address: SocketAddr,
    pub operator_token: String,
    pub pid: u32,
    /// It was started by a command other than `serve`, and ends with that command.
    pub temporary: bool,
    /// It holds the folder's lock until it ends.
    pub exclusive: bool,
    pub database: Database,
}

/// Tells databases apart without holding a password. `None` is the folder's SQLite.
#[derive(Serialize, Deserialize, Clone, PartialEq)]
pub struct Database(Option<String>);

impl Database {
    pub fn of(settings: &Settings) -> Self {
        Self(settings.database_url.as_ref().map(|url| blake3::hash(url.as_bytes()).to_string()))
    }
}

/// Another server's notice.
pub struct Sighting {
    pub notice: Notice,
    file: File,
}

impl Sighting {
    pub fn is_live(&self) -> bool {
        is_held(&self.file)
    }
}

fn is_held(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

impl DataFolder {
    /// Makes the folder if need be.
    pub fn open(settings: &Settings) -> Result<Self> {
        let path = settings.data_dir.clone().or_else(|| Some(dirs::data_local_dir()?.join("muster")));
        let path = path::absolute(path.ok_or_else(|| usage("there is no home folder; set MUSTER_DATA_DIR"))?)?;
        let advise = |error: anyhow::Error| match error.is::<std::io::Error>() {
            true => anyhow::anyhow!("{error:#}; name another with --data-dir"),
            false => error,
        };
        let prepared = prepare(&path).map_err(advise);
        let path = prepared.with_context(|| format!("cannot use {} as the data folder", path.display()))?;
        let key_file = settings.key_file.as_ref().map_or_else(|| Ok(path.join("key")), path::absolute)?;
        Ok(Self { path, key_file })
    }

    pub fn storage(&self, settings: &Settings) -> Storage {
        Storage::new(settings.database_url.clone(), &self.path, self.key_file.clone())
    }

    /// `None` while another process holds the lock. Closing the file releases it.
    pub fn try_lock(&self) -> Result<Option<File>> {
        self.try_lock_file("lock")
    }

    /// The same, for the lock that is held from applying a config until its run has started.
    pub fn try_lock_config(&self) -> Result<Option<File>> {
        self.try_lock_file("config.lock")
    }

    fn try_lock_file(&self, name: &str) -> Result<Option<File>> {
        let path = self.path.join(name);
        let context = || format!("cannot lock {}", path.display());
        let file = File::options().create(true).append(true).open(&path).with_context(context)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(context),
        }
    }

    /// The live servers, with those that will last first.
    pub fn servers(&self) -> Vec<Sighting> {
        let read = |file: File| Some(Sighting { notice: serde_json::from_reader(BufReader::new(&file)).ok()?, file });
        let mut live: Vec<_> = self.notices().map(|(_, file)| file).filter(is_held).filter_map(read).collect();
        live.sort_by_key(|sighting| sighting.notice.temporary);
        live
    }

    /// The notice stands until the returned file is dropped. Call this with the folder's lock held.
    pub fn announce(&self, notice: &Notice) -> io::Result<NamedTempFile> {
        for (path, _) in self.notices().filter(|(_, file)| !is_held(file)) {
            fs::remove_file(path).ok();
        }
        let servers = self.path.join("servers");
        fs::create_dir_all(&servers)?;
        let mut file = tempfile::Builder::new().prefix("server-").suffix(".json").tempfile_in(servers)?;
        file.as_file().lock()?;
        file.write_all(&serde_json::to_vec(notice)?)?;
        Ok(file)
    }

    fn notices(&self) -> impl Iterator<Item = (PathBuf, File)> {
        let entries = fs::read_dir(self.path.join("servers")).into_iter().flatten().flatten();
        let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("server-"));
        ours.filter_map(|entry| Some((entry.path(), File::open(entry.path()).ok()?)))
    }
}

fn prepare(path: &Path) -> Result<PathBuf> {
    if path.is_file() {
        return Err(usage("it is a file; name a folder with --data-dir"));
    }
    refuse_inside_repository(path)?;
    DirBuilder::new().recursive(true).mode(PRIVATE).create(path)?;
    let metadata = fs::metadata(path)?;
    let ours = metadata.uid() == rustix::process::geteuid().as_raw();
    if !ours || metadata.mode() & STICKY != 0 {
        return Err(usage("it is shared, or belongs to another user; name a folder of your own with --data-dir"));
    }
    if metadata.mode() & 0o777 != PRIVATE {
        fs::set_permissions(path, Permissions::from_mode(PRIVATE))?;
    }
    Ok(path.canonicalize()?)
}

/// The key and the database must not be one `git add` away from being published.
fn refuse_inside_repository(path: &Path) -> Result<()> {
    let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path);
    let resolved = existing.canonicalize()?;
    let Some(repository) = resolved.ancestors().find(|ancestor| ancestor.join(".git").exists()) else { return Ok(()) };
    // People keep their dotfiles in a repository at home, which is above the default folder.
    if dirs::home_dir().and_then(|home| home.canonicalize().ok()).as_deref() == Some(repository) {
        return Ok(());
    }
    let mut git = Command::new("git");
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    // The trailing slash lets a pattern for folders match one that does not exist yet.
    let folder = resolved.join(path.strip_prefix(existing)?).join("");
    git.current_dir(repository).args(["check-ignore", "--quiet", "--"]).arg(folder).stderr(Stdio::null());
    if git.status().is_ok_and(|status| status.success()) {
        return Ok(());
    }
    Err(usage(format!(
        "it is inside the git repository {}, where its key could be committed; \
         name another with --data-dir, or add it to .gitignore",
        repository.display()
    )))
}
