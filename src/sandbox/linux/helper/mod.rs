//! The process that starts one command, watches it, and ends all that descends from it.
//!
//! The command cannot signal, trace or throttle it. It runs until the command ends or the worker's socket closes.

mod metadata;
mod relay;
mod seccomp;
mod tree;

use std::{
    fs::{self, DirBuilder},
    io::{self, BufRead, BufReader, ErrorKind, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{
            fs::{DirBuilderExt, PermissionsExt, symlink},
            net::UnixStream,
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::Command,
};

use ::landlock::CompatLevel;
use anyhow::{Context, Result, anyhow, ensure};
use rustix::{
    fs::{Mode, OFlags},
    process::{self, DumpableBehavior, Pid, Resource, Rlimit, Signal},
    thread::{self, CapabilitySet, CapabilitySets},
};

use super::{
    landlock,
    spec::{Confinement, Report, Spec},
    srt,
};
use crate::sandbox::Ending;

/// The first argument of a helper. The second is its socket's descriptor.
pub const FLAG: &str = "--supervise-sandbox";

pub fn enter_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != FLAG) {
        return;
    }
    let served =
        arguments.next().and_then(|fd| fd.to_str()?.parse().ok()).context("no descriptor given").and_then(serve);
    if let Err(error) = &served {
        eprintln!("muster {FLAG}: {error:#}");
    }
    std::process::exit(served.is_err().into());
}

fn serve(control: RawFd) -> Result<()> {
    let inherited = keep_descriptors_from_children()?;
    ensure!(inherited.contains(&control), "descriptor {control} is not open");
    // SAFETY: it is open, and nothing else in this new process owns it.
    let mut control = unsafe { UnixStream::from_raw_fd(control) };
    let mut line = String::new();
    BufReader::new(&control).read_line(&mut line)?;
    let spec: Spec = serde_json::from_str(&line)?;

    let signals = tree::Signals::catch()?;
    let ending = supervise(&spec, &control, &signals);
    // As process 1, exiting does all of this.
    if let Some(scratch) = spec.confinement.scratch() {
        tree::end_all();
        remove(scratch);
    }
    let report: Report = ending.map_err(|error| format!("{error:#}"));
    // The worker may be gone.
    let _ = control.write_all(&serde_json::to_vec(&report)?);
    Ok(())
}

/// The worker may itself have inherited descriptors, and each would be a hole in the sandbox.
fn keep_descriptors_from_children() -> Result<Vec<RawFd>> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let listed: Vec<RawFd> = names.filter(|fd| *fd > 2).collect();
    // SAFETY: this sets a flag, or fails on the listing's own descriptor, which is closed by now.
    Ok(listed.into_iter().filter(|fd| unsafe { libc::fcntl(*fd, libc::F_SETFD, libc::FD_CLOEXEC) } == 0).collect())
}

fn supervise(spec: &Spec, control: &UnixStream, signals: &tree::Signals) -> Result<Ending> {
    thread::set_name(c"sandbox")?;
    let confined = !matches!(spec.confinement, Confinement::Nothing { .. });
    if confined {
        drop_privileges().context("cannot drop privileges")?;
    }
    tree::adopt_orphans()?;
    make_home(spec).context("cannot make its home and temporary folders")?;
    ensure!(spec.cwd.is_dir(), "its working directory {} does not exist", spec.cwd.display());

    spec.gateway.map(relay::start).transpose().context("cannot listen for its gateway")?;

    let ruleset = if confined { confine(spec)? } else { None };
    tree::watch(spawn(spec, ruleset)?, spec, control, signals)
}

/// Filters our system calls, and so the command's. Returns the Landlock ruleset for the command alone, if it has one.
fn confine(spec: &Spec) -> Result<Option<OwnedFd>> {
    let mut writable = vec![spec.root.clone(), spec.confinement.home(), spec.confinement.temp()];
    let ruleset = match &spec.confinement {
        Confinement::Landlock { rules, .. } => Some(landlock::ruleset(rules, &writable, CompatLevel::HardRequirement)?),
        Confinement::Srt { rules, folders, links, .. } => {
            srt::pave(folders, links);
            let writable = [&writable[..], &[PathBuf::from("/dev")]].concat();
            Some(landlock::ruleset(rules, &writable, CompatLevel::BestEffort)?)
        }
        Confinement::Namespaces | Confinement::Nothing { .. } => None,
    };
    let shares_host = !spec.confinement.has_namespaces();
    if !shares_host {
        writable.push(PathBuf::from("/dev/shm"));
    }
    // Read-only mounts protect the rest, but root owns the host's device nodes and `/proc` entries.
    let guard = (shares_host || process::geteuid().is_root()).then(|| metadata::Guard::start(writable)).transpose()?;
    let listener = seccomp::install(shares_host, guard.is_some()).context("cannot install a seccomp filter")?;
    if let Some((guard, listener)) = guard.zip(listener) {
        guard.answer(listener);
    }
    Ok(ruleset)
}

fn drop_privileges() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    // Only a privileged process may shrink the bounding set, and `no_new_privs` already keeps it out of reach.
    let each = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    let _ = each.into_iter().try_for_each(thread::remove_capability_from_bounding_set);
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

fn make_home(spec: &Spec) -> io::Result<()> {
    let home = spec.confinement.home();
    if let Some(scratch) = spec.confinement.scratch() {
        for folder in [scratch, home.as_path(), spec.confinement.temp().as_path()] {
            DirBuilder::new().mode(0o700).create(folder)?;
        }
    }
    for (name, target) in &spec.home_links {
        let link = home.join(name);
        fs::create_dir_all(link.parent().unwrap_or(&home))?;
        symlink(target, link)?;
    }
    Ok(())
}

fn spawn(spec: &Spec, ruleset: Option<OwnedFd>) -> Result<Pid> {
    let mut limits = vec![(Resource::Core, 0), (Resource::Fsize, spec.limits.file_bytes)];
    // In case the measurements stop, as under srt on a kernel that lets the command signal us.
    limits.extend(spec.limits.cpu.map(|cpu| (Resource::Cpu, cpu.as_secs().saturating_add(5))));
    if spec.confinement.has_namespaces() {
        // A brake on a fork bomb between two counts. Outside a user namespace it would count all the user's processes.
        limits.push((Resource::Nproc, spec.limits.max_processes.saturating_mul(2).saturating_add(64)));
    }
    let confine = move || {
        process::setsid()?;
        tree::Signals::release()?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        offer_to_oom_killer();
        for &(resource, wanted) in &limits {
            let limit = Some(process::getrlimit(resource).maximum.map_or(wanted, |ours| ours.min(wanted)));
            process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
        if let Some(ruleset) = &ruleset {
            // SAFETY: the call takes no pointer.
            checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
        }
        Ok(())
    };
    let (program, arguments) = spec.argv.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&spec.env).current_dir(&spec.cwd);
    // SAFETY: `confine` makes only system calls.
    let child = unsafe { command.pre_exec(confine) }.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!(
            "the program was not found, or else the interpreter on its `#!` line; {}",
            crate::sandbox::remedy_for_absent(&std::path::Path::new(program).to_string_lossy())
        ),
        ErrorKind::ArgumentListTooLong => {
            anyhow!(
                "an argument or variable is over Linux's limit of 128 KiB, or all are too long; pass such data on stdin"
            )
        }
        ErrorKind::PermissionDenied => {
            anyhow!("it is not executable (see `chmod +x`), or the sandbox may not read its interpreter")
        }
        _ => error.into(),
    })?;
    Ok(Pid::from_child(&child))
}

/// If the machine runs out of memory between two measurements, the command goes before the worker does.
fn offer_to_oom_killer() {
    // The file belongs to root until we are dumpable again, which `exec` is about to make us anyway.
    let _ = process::set_dumpable_behavior(DumpableBehavior::Dumpable);
    let score = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
    let _ = score.and_then(|score| rustix::io::write(score, b"1000"));
}

/// Removes a tree whose folders may be read-only, as Go's module cache is. No process is left to race with.
fn remove(tree: &Path) {
    if fs::remove_dir_all(tree).is_ok() {
        return;
    }
    // Our own `chmod` goes through the guard too, which must be able to read our memory.
    let _ = process::set_dumpable_behavior(DumpableBehavior::Dumpable);
    let mut folders = vec![tree.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
    let _ = fs::remove_dir_all(tree);
}

/// The result of a C call that sets `errno`.
fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
