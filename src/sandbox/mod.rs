//! Runs a command that may be hostile, under one [`Policy`] and with no network but its gateway.
//!
//! [`Sandbox::detect`] finds a back end that isolates, or says how to get one. It never settles for less.
//! `docs/sandbox.md` lists what a command sees, and where each limit binds.

#[cfg(target_os = "linux")]
mod linux;
mod patience;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fmt,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use bytes::Bytes;
#[cfg(target_os = "linux")]
use linux as platform;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
#[cfg(not(target_os = "linux"))]
use unsupported as platform;

pub use self::patience::{Hold, Patience};

/// Where, on 127.0.0.1, a command reaches its [`Policy::gateway`]. Below the ephemeral ports, and no known service's.
pub const GATEWAY_PORT: u16 = 28417;

/// Searched for a command's program, after our own `PATH`.
const SYSTEM_PATH: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Where bubblewrap shows [`Policy::root`].
const FIXED_ROOT: &str = "/muster/job";

/// Where it shows [`Policy::shared`].
pub const SHARED: &str = "/muster/shared";

/// What a command may see and use. Not `Debug`, since `env` holds secrets.
#[derive(Clone)]
pub struct Policy {
    /// The one folder in which writes last. Absolute; the command sees it at [`Sandbox::inside`].
    pub root: PathBuf,
    /// A second one, which other commands may have too, at [`SHARED`]. It needs bubblewrap.
    pub shared: Option<PathBuf>,
    /// What it prints on stderr goes to stdout.
    pub joins_stderr: bool,
    /// Relative to `root`.
    pub cwd: PathBuf,
    /// Read-only, at their own paths. Each is absolute and must exist. One inside a hidden folder is visible on its own.
    pub read: Vec<PathBuf>,
    /// Names that are looked up on `PATH`. Those that are found bring their installations, as the command's own does.
    pub programs: Vec<String>,
    /// On top of a minimal `PATH`, `LANG`, and a `HOME` and `TMPDIR` that end with the command.
    pub env: BTreeMap<String, String>,
    /// A Unix socket that is already listening, reached inside at [`GATEWAY_PORT`]. Landlock refuses one.
    pub gateway: Option<PathBuf>,
    /// A loopback that it shares with other commands, in place of its own.
    pub network: Option<Arc<Network>>,
    /// A command that succeeds has ended only when its last descendant has.
    pub linger: bool,
    pub limits: Limits,
    /// Holds off [`Limits::idle`].
    pub patience: Patience,
}

impl Policy {
    /// Starts in `root`, with the default limits and nothing added.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            shared: None,
            joins_stderr: false,
            cwd: PathBuf::new(),
            read: vec![],
            programs: vec![],
            env: BTreeMap::new(),
            gateway: None,
            network: None,
            linger: false,
            limits: Limits::default(),
            patience: Patience::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub wall: Duration,
    /// How long the command may print nothing.
    pub idle: Option<Duration>,
    /// Used by all its processes together.
    pub cpu: Option<Duration>,
    /// Memory in use by all its processes. Address space that is only reserved is free.
    pub memory_bytes: u64,
    /// Processes and threads at one time.
    pub max_processes: u64,
    /// The size of any one file that it writes.
    pub file_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        let wall = Duration::from_secs(30 * 60);
        Self { wall, idle: None, cpu: None, memory_bytes: 8 << 30, max_processes: 1024, file_bytes: 16 << 30 }
    }
}

/// The command always reads a pipe, so it cannot seek in a `File`, or reopen it to write.
pub enum Stdin {
    Empty,
    Bytes(Bytes),
    /// From its current position.
    File(File),
    /// Passed on as it arrives. Its end closes the command's input.
    Stream(Box<dyn AsyncRead + Send + Unpin>),
}

pub enum Stdout {
    /// All of it, in [`Finished::stdout`]. More than `limit` bytes ends the command with [`Ending::OutputLimit`].
    Capture { limit: usize },
    /// The last `keep` bytes, after a line that says how many were left out, if any were.
    Tail { keep: usize },
    /// Written to `file`. More than `limit` bytes ends the command with [`Ending::OutputLimit`].
    File { file: File, limit: u64 },
    /// Passed on as it is printed, and shut down at the end. What cannot be written, since the reader has gone or the
    /// command is being stopped, is dropped.
    Stream(Box<dyn AsyncWrite + Send + Unpin>),
}

/// A command that started, and of which no process is left.
#[derive(Debug)]
pub struct Finished {
    pub ending: Ending,
    /// Empty for [`Stdout::File`] and [`Stdout::Stream`].
    pub stdout: Vec<u8>,
    /// The last 64 KiB, marked like [`Stdout::Tail`].
    pub stderr: String,
}

/// Displays as the rest of a sentence that starts with the command's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    Idle,
    OutputLimit,
    CpuLimit,
    MemoryLimit,
    ProcessLimit,
    Cancelled,
}

impl Ending {
    pub fn success(self) -> bool {
        self == Self::Exited(0)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::Signalled(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Idle => f.write_str("printed nothing for longer than its idle timeout"),
            Self::OutputLimit => f.write_str("printed more than its output limit"),
            Self::CpuLimit => f.write_str("used more than its limit of CPU time"),
            Self::MemoryLimit => f.write_str("used more than its memory limit"),
            Self::ProcessLimit => f.write_str("ran more processes and threads than its limit"),
            Self::Cancelled => f.write_str("was stopped"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Backend {
    Srt,
    Bwrap,
    Landlock,
    /// The limits, and no isolation.
    Subprocess,
}

/// A network namespace with only a loopback. It lasts while this or a command in it does.
#[derive(Debug)]
pub struct Network(platform::Network);

impl Network {
    /// The TCP ports that something in it listens on.
    pub fn listening_ports(&self) -> io::Result<BTreeSet<u16>> {
        self.0.listening_ports()
    }
}

/// A back end that is known to work on this machine. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Sandbox {
    launcher: Arc<platform::Launcher>,
}

impl Sandbox {
    /// Bubblewrap if it works, else Landlock; `MUSTER_SANDBOX` pins one.
    ///
    /// No command will see the `hidden` files and folders, even under a path that it may read. The running program
    /// must call [`enter_if_helper`].
    pub async fn detect(hidden: Vec<PathBuf>) -> Result<Self> {
        let pinned = std::env::var_os("MUSTER_SANDBOX").filter(|name| !name.is_empty()).map(|name| {
            let name = name.to_string_lossy();
            let pinned = name.parse().ok().filter(|pinned| matches!(pinned, Backend::Bwrap | Backend::Landlock));
            pinned.ok_or_else(|| anyhow!("MUSTER_SANDBOX is `{name}`, but must be `bwrap` or `landlock`"))
        });
        // Unlike the program's path, this still names the running version after an upgrade.
        Self::detect_with(hidden, Path::new("/proc/self/exe"), pinned.transpose()?).await
    }

    /// Like [`Self::detect`], for a program other than `muster`: `helper` is the path of the `muster` binary.
    pub async fn detect_with(hidden: Vec<PathBuf>, helper: &Path, pinned: Option<Backend>) -> Result<Self> {
        Ok(Self { launcher: platform::Launcher::detect(hidden, helper, pinned).await? })
    }

    /// The same with another back end, if a test command runs in it. srt and what it needs are looked up on `path`.
    pub async fn switched_to(&self, backend: Backend, path: &OsStr) -> Result<Self> {
        Ok(Self { launcher: self.launcher.switched_to(backend, path).await? })
    }

    /// For [`Policy::network`]. Only bubblewrap has one.
    pub async fn network(&self) -> Result<Network> {
        self.launcher.network().await.map(Network)
    }

    pub fn backend(&self) -> Backend {
        self.launcher.backend()
    }

    pub fn name(&self) -> &'static str {
        self.launcher.backend().into()
    }

    /// The path at which a command sees its [`Policy::root`].
    pub fn inside(&self, root: &Path) -> PathBuf {
        match self.launcher.backend() {
            Backend::Bwrap => FIXED_ROOT.into(),
            Backend::Srt | Backend::Landlock | Backend::Subprocess => root.into(),
        }
    }

    /// Runs `argv` to its end. An error means that it could not start, or that its input or output failed on our side.
    ///
    /// Dropping the future kills the command and all its descendants. Cancelling does too, and waits for them.
    pub async fn run(
        &self,
        policy: &Policy,
        argv: &[impl AsRef<OsStr>],
        stdin: Stdin,
        stdout: Stdout,
        cancel: &CancellationToken,
    ) -> Result<Finished> {
        let argv = argv.iter().map(|argument| argument.as_ref().to_owned()).collect();
        self.launcher.run(policy.clone(), argv, stdin, stdout, cancel).await
    }
}

/// If this process was started to supervise a sandboxed command, does that and exits. Call it first in `main`, before
/// there is a second thread.
pub fn enter_if_helper() {
    #[cfg(target_os = "linux")]
    linux::helper::enter_if_asked();
}

/// Whether a command would find the program of this name.
pub fn is_installed(name: &str) -> bool {
    which::which_global(name).is_ok() || SYSTEM_PATH.iter().any(|folder| Path::new(folder).join(name).is_file())
}

/// The likeliest way to mend a command whose `program` was not found.
pub fn remedy_for_absent(program: &str) -> &'static str {
    if program.split_once(' ').is_some_and(|(word, _)| !word.contains('/')) {
        "write each argument as an item of its own, as in [\"make\", \"test\"]"
    } else if program.contains('/') {
        "check both, and that the lines of a script end in LF, not CRLF"
    } else {
        "install it where the worker runs, or correct its name"
    }
}
