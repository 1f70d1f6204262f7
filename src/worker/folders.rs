//! Every folder has an owner, and goes when its owner does.
//!
//! An owner holds a shared lock on its folder, which the kernel drops however the process ends. So a folder that can
//! be locked exclusively has no owner. Claiming and sweeping both lock the parent, so neither sees the other half done.

use std::{
    convert::Infallible,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, SystemTime},
};

use tokio_util::task::TaskTracker;

use crate::{
    git::Remote,
    types::{WorkerId, limits::MIB},
};

const SWEEP_EVERY: Duration = Duration::from_secs(30);
/// How long an unused mirror is kept for the next run.
const MIRROR_LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// With less free, a disk counts as full.
const LEAST_ROOM: u64 = MIB as u64;

pub struct Folders {
    workers: PathBuf,
    mirrors: PathBuf,
    own: Claim,
    next: AtomicU64,
    removals: TaskTracker,
}

/// Keeps a folder from being swept.
pub struct Claim {
    pub path: PathBuf,
    _lock: File,
}

/// A folder that is removed, in the background, when this is dropped.
pub struct Scratch {
    pub path: PathBuf,
    removals: TaskTracker,
}

impl Folders {
    pub fn open(folder: &Path, worker: WorkerId) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder.join("mirrors"))?;
        let workers = folder.canonicalize()?;
        let own = Claim::take(&workers, &worker.to_string())?;
        Ok(Self {
            mirrors: workers.join("mirrors"),
            workers,
            own,
            next: AtomicU64::new(0),
            removals: TaskTracker::new(),
        })
    }

    /// Some file systems report no size, or no count of files.
    pub fn is_full(&self) -> bool {
        rustix::fs::statvfs(&self.workers).is_ok_and(|disk| {
            disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_ROOM
                || disk.f_files > 0 && disk.f_favail == 0
        })
    }

    pub fn path(&self) -> &Path {
        &self.workers
    }

    pub fn scratch(&self) -> io::Result<Scratch> {
        let scratch = self.unmade_scratch();
        fs::create_dir(&scratch.path).map(|()| scratch)
    }

    fn unmade_scratch(&self) -> Scratch {
        let path = self.own.path.join(self.next.fetch_add(1, Ordering::Relaxed).to_string());
        Scratch { path, removals: self.removals.clone() }
    }

    pub fn claim_mirror(&self, name: &str) -> io::Result<Claim> {
        Claim::take(&self.mirrors, name)
    }

    /// Removes the folders of dead workers, and mirrors that are long unused or were never filled.
    pub async fn sweep_now_and_then(&self) -> Infallible {
        let is_worker =
            |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().parse::<WorkerId>().is_ok());
        let is_unwanted = |path: &Path| {
            let unused =
                fs::metadata(path).and_then(|metadata| metadata.modified()).ok().and_then(|at| at.elapsed().ok());
            let is_mirror = path.file_name().is_some_and(|name| Remote::is_fingerprint(&name.to_string_lossy()));
            is_mirror && (unused.is_some_and(|unused| unused > MIRROR_LIFE) || !path.join("HEAD").exists())
        };
        loop {
            if let Err(error) = self.sweep(&self.workers, is_worker).and(self.sweep(&self.mirrors, is_unwanted)) {
                tracing::warn!(%error, "cannot clean {}", self.workers.display());
            }
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }

    fn sweep(&self, parent: &Path, may_go: impl Fn(&Path) -> bool) -> io::Result<()> {
        let _parent = lock(parent)?;
        for entry in fs::read_dir(parent)? {
            let entry = entry?;
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && may_go(&path)
                && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok())
            {
                // Moving it here is instant, and makes it ours if we die while removing it.
                fs::rename(&path, &self.unmade_scratch().path)?;
            }
        }
        Ok(())
    }

    /// Waits for the removals under way, and removes the worker's own folder.
    pub async fn close(&self) {
        self.removals.close();
        self.removals.wait().await;
        drop(Scratch { path: self.own.path.clone(), removals: self.removals.clone() });
        self.removals.wait().await;
    }
}

impl Claim {
    fn take(parent: &Path, name: &str) -> io::Result<Self> {
        let _parent = lock(parent)?;
        let path = parent.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let folder = File::open(&path)?;
        folder.lock_shared()?;
        folder.set_modified(SystemTime::now())?;
        Ok(Self { path, _lock: folder })
    }
}

fn lock(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    folder.lock().map(|()| folder)
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        self.removals.spawn_blocking(move || {
            if let Err(error) = remove(&path) {
                tracing::warn!(%error, "cannot remove {}", path.display());
            }
        });
    }
}

/// Neither step follows a link.
fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Read-only folders, such as Go's module cache, or more depth than we have descriptors.
        Err(error) => {
            let mut shell = Command::new("sh");
            shell.args(["-c", r#"chmod -R u+rwX -- "$0"; rm -rf -- "$0""#]).arg(folder).stderr(Stdio::null());
            if shell.status()?.success() { Ok(()) } else { Err(error) }
        }
        removed => removed,
    }
}
