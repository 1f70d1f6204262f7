//! Finds a command's program and interpreters, makes their installations readable, and builds its `PATH`.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::view::View;
use crate::sandbox::{Policy, SYSTEM_PATH};

/// A folder that holds one of these is an installation and nothing else: venv, conda, Homebrew, a JDK, Go.
const INSTALLATION_MARKS: [&str; 5] = ["pyvenv.cfg", "conda-meta", "Cellar", "lib/jrt-fs.jar", "pkg/tool"];

/// Any other folder above a `bin` may be someone's project, so only these parts of it are shown.
const INSTALLATION_PARTS: [&str; 6] = ["bin", "lib", "lib64", "libexec", "include", "share"];

/// Passed on from our own environment when they name a folder that the command can read.
const TOOLCHAIN_VARIABLES: [&str; 5] = ["RUSTUP_HOME", "CARGO_HOME", "PYENV_ROOT", "JAVA_HOME", "GOROOT"];

/// The kernel's own limits on nested interpreters, links, and the length of a `#!` line.
const MAX_INTERPRETERS: usize = 5;
const MAX_LINKS: usize = 40;
const SHEBANG_BYTES: u64 = 256;

/// Adds what `program` needs to `view`, and returns the environment that the policy's own goes on top of.
pub fn environment(program: &OsStr, policy: &Policy, view: &mut View) -> BTreeMap<String, OsString> {
    let listed = policy.env.get("PATH").map(OsString::from).or_else(|| env::var_os("PATH")).unwrap_or_default();
    let mut search = Vec::new();
    for folder in env::split_paths(&listed).chain(SYSTEM_PATH.map(PathBuf::from)) {
        if folder.is_absolute() && !folder.starts_with(&policy.root) && !search.contains(&folder) {
            search.push(folder);
        }
    }
    let mut finder = Finder { view, search: &search, found_in: Vec::new() };
    finder.allow_command(Path::new(program), policy);
    for name in policy.programs.iter().map(Path::new).filter(|name| is_bare(name)) {
        finder.allow_program(name, MAX_INTERPRETERS);
    }
    // Every checkout needs git, wherever it is installed.
    if !SYSTEM_PATH.iter().any(|folder| Path::new(folder).join("git").exists()) {
        finder.allow_program(Path::new("git"), MAX_INTERPRETERS);
    }
    let found_in = finder.found_in;
    search.retain(|folder| view.shows(folder) || found_in.contains(folder));

    let mut env = BTreeMap::from([
        ("PATH".to_owned(), env::join_paths(search).unwrap_or_default()),
        ("LANG".to_owned(), "C.UTF-8".into()),
        // That file may be hidden, and git gives up on one that it cannot read.
        ("GIT_CONFIG_NOSYSTEM".to_owned(), "1".into()),
    ]);
    for name in TOOLCHAIN_VARIABLES {
        env.extend(env::var_os(name).filter(|folder| view.shows(folder.as_ref())).map(|folder| (name.into(), folder)));
    }
    env
}

struct Finder<'a> {
    view: &'a mut View,
    search: &'a [PathBuf],
    found_in: Vec<PathBuf>,
}

impl Finder<'_> {
    fn allow_command(&mut self, program: &Path, policy: &Policy) {
        let in_root = match program.strip_prefix(&policy.root) {
            Ok(relative) => relative.to_owned(),
            Err(_) if program.is_relative() && !is_bare(program) => policy.cwd.join(program),
            Err(_) => return self.allow_program(program, MAX_INTERPRETERS),
        };
        // An agent may have written this script, so it gets no interpreter but those that are on our PATH.
        for interpreter in open_beneath(&policy.root, &in_root).map(interpreters).unwrap_or_default() {
            if is_bare(&interpreter) || self.search.iter().any(|folder| Some(&**folder) == interpreter.parent()) {
                self.allow_program(&interpreter, MAX_INTERPRETERS);
            }
        }
    }

    fn allow_program(&mut self, program: &Path, depth: usize) {
        let Some(mut file) = self.locate(program) else { return };
        // Each link on the way may be in an installation of its own, as a venv's `python` is.
        for _ in 0..MAX_LINKS {
            self.allow_installation(&file);
            let (Ok(target), Some(folder)) = (fs::read_link(&file), file.parent()) else { break };
            file = folder.join(target);
        }
        if depth > 0 {
            for interpreter in File::open(&file).map(interpreters).unwrap_or_default() {
                self.allow_program(&interpreter, depth - 1);
            }
        }
    }

    fn locate(&mut self, program: &Path) -> Option<PathBuf> {
        if !is_bare(program) {
            return (program.is_absolute() && program.is_file()).then(|| program.to_owned());
        }
        let file = which::which_in_global(program, env::join_paths(self.search).ok()).ok()?.next()?;
        self.found_in.extend(file.parent().map(Path::to_owned));
        Some(file)
    }

    fn allow_installation(&mut self, file: &Path) {
        let Some(folder) = file.parent() else { return };
        if is_rustup_proxy(file) {
            if let Some(toolchains) = self.tool_home("RUSTUP_HOME", ".rustup") {
                self.view.allow(&toolchains);
            }
            if let Some(cargo) = self.tool_home("CARGO_HOME", ".cargo") {
                self.view.allow_settings(&cargo.join("config.toml"));
            }
        }
        if !self.view.shows(folder) {
            for part in installation(folder, self.view.home(), is_native(file)) {
                self.view.allow(&part);
            }
        }
        self.view.allow(file);
    }

    fn tool_home(&self, variable: &str, in_home: &str) -> Option<PathBuf> {
        env::var_os(variable).map(PathBuf::from).or_else(|| Some(self.view.home()?.join(in_home)))
    }
}

/// What the programs in `folder` need beside themselves. Any project may keep a script in its `bin`, so one that is not
/// `native` brings only what is plainly an installation. An interpreter in the same prefix brings that on its own.
fn installation(folder: &Path, home: Option<&Path>, native: bool) -> Vec<PathBuf> {
    if let Some(modules) = folder.ancestors().filter(|above| above.ends_with("node_modules")).last() {
        return vec![modules.to_owned()];
    }
    let Some(prefix) = folder.parent() else { return vec![] };
    let programs = folder.ends_with("bin") || folder.ends_with("sbin");
    let real = prefix.canonicalize().unwrap_or_default();
    if home.and_then(|home| home.canonicalize().ok()).is_some_and(|home| home.starts_with(&real)) {
        vec![]
    } else if programs && prefix.ends_with(".local") {
        // `pip install --user` writes to `lib`. The rest is the user's own scripts and data.
        vec![prefix.join("lib")]
    } else if folder.ends_with("shims") || programs && INSTALLATION_MARKS.iter().any(|mark| prefix.join(mark).exists())
    {
        let base = venv_base(prefix).filter(|base| !base.join("../pyvenv.cfg").exists());
        base.into_iter().flat_map(|base| installation(&base, home, true)).chain([prefix.to_owned()]).collect()
    } else if programs && (native || holds_packages(&prefix.join("lib"))) {
        INSTALLATION_PARTS.iter().map(|part| prefix.join(part)).chain([folder.to_owned()]).collect()
    } else {
        vec![]
    }
}

fn is_native(program: &Path) -> bool {
    let mut magic = [0; 4];
    // A program that may be run but not read cannot be a script.
    File::open(program).map_or(true, |mut file| file.read_exact(&mut magic).is_ok() && magic == *b"\x7fELF")
}

/// Whether `npm --global` or `pip --prefix` has installed to `lib`, or it is that of a Java program such as Gradle.
fn holds_packages(lib: &Path) -> bool {
    let mut entries = fs::read_dir(lib).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_package = |path: PathBuf| {
        path.ends_with("node_modules")
            || path.join("site-packages").is_dir()
            || path.extension() == Some("jar".as_ref())
    };
    !lib.with_file_name(".git").exists() && entries.any(is_package)
}

/// The `bin` folder of the Python that a venv was made from.
fn venv_base(prefix: &Path) -> Option<PathBuf> {
    let config = fs::read_to_string(prefix.join("pyvenv.cfg")).ok()?;
    config.lines().find_map(|line| line.strip_prefix("home = ")).map(PathBuf::from).filter(|base| base.is_absolute())
}

fn is_rustup_proxy(file: &Path) -> bool {
    let identity = |file: &Path| fs::metadata(file).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(&file.with_file_name("rustup")).is_some_and(|rustup| Some(rustup) == identity(file))
}

fn is_bare(program: &Path) -> bool {
    !program.as_os_str().as_encoded_bytes().contains(&b'/')
}

/// Opens a regular file without leaving `root`, whatever links are in it.
fn open_beneath(root: &Path, relative: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::openat2(File::open(root).ok()?, relative, flags, Mode::empty(), ResolveFlags::BENEATH);
    Some(File::from(file.ok()?)).filter(|file| file.metadata().is_ok_and(|metadata| metadata.is_file()))
}

/// The program on a script's `#!` line and, if that is `env`, the one that it starts.
fn interpreters(script: File) -> Vec<PathBuf> {
    let mut start = Vec::new();
    let _ = script.take(SHEBANG_BYTES).read_to_end(&mut start);
    let start = String::from_utf8_lossy(&start);
    let mut words = start.strip_prefix("#!").and_then(|rest| rest.lines().next()).unwrap_or("").split_whitespace();
    let Some(first) = words.next().map(PathBuf::from) else { return vec![] };
    let second = words.find(|word| !word.starts_with('-') && !word.contains('=')).filter(|_| first.ends_with("env"));
    [first].into_iter().chain(second.map(PathBuf::from)).collect()
}
