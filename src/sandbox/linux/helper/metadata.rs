//! Changes files' modes, owners and times for the command, inside its writable folders only.
//!
//! Landlock does not cover these calls, and seccomp cannot read a path. So each one is sent here. We open the file,
//! ask the kernel where it really is, and change it through that descriptor. The command's own call never runs, so
//! swapping the path or a link after the check gains nothing.

use std::{
    ffi::{CStr, OsStr},
    fs::{self, File},
    io, mem,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
    sync::mpsc,
};

use libc::{c_long, seccomp_notif, seccomp_notif_resp};
use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, Timespec, Timestamps, UTIME_NOW},
    io::Errno,
};

use super::checked;

/// The same on every architecture, though `libc` does not name it on all.
const SYS_FCHMODAT2: c_long = 452;

type Decoder = fn([u64; 6]) -> (Target, Change);

const CALLS: &[(c_long, Decoder)] = &[
    (libc::SYS_fchmod, |[fd, mode, ..]| (Target::Open(fd), Change::Mode(mode))),
    (libc::SYS_fchmodat, |[at, path, mode, ..]| (Target::Named { at, path, flags: 0 }, Change::Mode(mode))),
    (SYS_FCHMODAT2, |[at, path, mode, flags, ..]| (Target::Named { at, path, flags }, Change::Mode(mode))),
    (libc::SYS_fchown, |[fd, user, group, ..]| (Target::Open(fd), Change::Owner(user, group))),
    (libc::SYS_fchownat, |[at, path, user, group, flags, _]| {
        (Target::Named { at, path, flags }, Change::Owner(user, group))
    }),
    (libc::SYS_utimensat, |[at, path, times, flags, ..]| {
        (Target::either(at, path, flags), Change::Times(times, Unit::Nanos))
    }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, |[path, mode, ..]| (Target::path(path, 0), Change::Mode(mode))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, |[path, user, group, ..]| (Target::path(path, 0), Change::Owner(user, group))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, |[path, user, group, ..]| {
        (Target::path(path, libc::AT_SYMLINK_NOFOLLOW), Change::Owner(user, group))
    }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, |[path, times, ..]| (Target::path(path, 0), Change::Times(times, Unit::Seconds))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, |[path, times, ..]| (Target::path(path, 0), Change::Times(times, Unit::Micros))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, |[at, path, times, ..]| (Target::either(at, path, 0), Change::Times(times, Unit::Micros))),
];

pub fn calls() -> Vec<c_long> {
    CALLS.iter().map(|(call, _)| *call).collect()
}

/// Descriptors and addresses are the caller's.
enum Target {
    Open(u64),
    Named { at: u64, path: u64, flags: u64 },
}

impl Target {
    #[cfg(target_arch = "x86_64")]
    fn path(path: u64, flags: libc::c_int) -> Self {
        Self::Named { at: libc::AT_FDCWD as u64, path, flags: flags as u64 }
    }

    fn either(at: u64, path: u64, flags: u64) -> Self {
        if path == 0 { Self::Open(at) } else { Self::Named { at, path, flags } }
    }
}

enum Change {
    Mode(u64),
    Owner(u64, u64),
    Times(u64, Unit),
}

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
enum Unit {
    Seconds,
    Micros,
    Nanos,
}

/// A thread that is started before the filter is installed, so that its own calls are not sent to it.
pub struct Guard(mpsc::Sender<OwnedFd>);

impl Guard {
    pub fn start(writable: Vec<PathBuf>) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn(move || receiver.recv().map(|listener| serve(&listener, &writable)))?;
        Ok(Self(sender))
    }

    pub fn answer(self, listener: OwnedFd) {
        // If the thread is gone the listener closes, and the kernel fails the calls.
        let _ = self.0.send(listener);
    }
}

fn serve(listener: &OwnedFd, writable: &[PathBuf]) {
    loop {
        // SAFETY: the kernel wants this plain struct zeroed, and fills it.
        let mut request: seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the request and its argument's type match.
        match checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) }) {
            Ok(_) => {}
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => continue,
            Err(_) => return,
        }
        let error =
            perform(listener, &request, writable).err().map(|error| error.raw_os_error().unwrap_or(libc::EPERM));
        let response = seccomp_notif_resp { id: request.id, val: 0, error: -error.unwrap_or(0), flags: 0 };
        // SAFETY: as above. It fails only if the caller has gone.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

fn perform(listener: &OwnedFd, request: &seccomp_notif, writable: &[PathBuf]) -> io::Result<()> {
    let (_, decode) = CALLS.iter().find(|(call, _)| *call == c_long::from(request.data.nr)).ok_or(Errno::NOSYS)?;
    let (target, change) = decode(request.data.args);
    let caller = Caller(format!("/proc/{}", request.pid).into());
    let file = caller.open(target)?;
    // If it still waits, its id was not reused while we looked.
    // SAFETY: the request and its argument's type match.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &request.id) })?;

    // This leads to the very file that we opened, even if that is a link.
    let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
    let real = fs::read_link(&handle)?;
    if !writable.iter().any(|folder| real.starts_with(folder)) {
        return Err(Errno::PERM.into());
    }
    match change {
        Change::Mode(mode) => Ok(rustix::fs::chmod(handle, Mode::from_bits_truncate(mode as u32))?),
        Change::Owner(user, group) => std::os::unix::fs::chown(handle, Some(user as u32), Some(group as u32)),
        Change::Times(address, unit) => {
            Ok(rustix::fs::utimensat(CWD, handle, &caller.times(address, unit)?, AtFlags::empty())?)
        }
    }
}

/// The calling thread's folder in `/proc`.
struct Caller(PathBuf);

impl Caller {
    fn open(&self, target: Target) -> io::Result<OwnedFd> {
        let (at, path, flags) = match target {
            Target::Open(fd) => return self.descriptor(fd),
            Target::Named { at, path, flags } => (at, self.path(path)?, flags as libc::c_int),
        };
        if path.as_os_str().is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return self.descriptor(at);
        }
        let follow = if flags & libc::AT_SYMLINK_NOFOLLOW == 0 { OFlags::empty() } else { OFlags::NOFOLLOW };
        let (at, path) = match through_descriptor(&path) {
            Some((fd, rest)) if rest.as_os_str().is_empty() => return self.descriptor(fd),
            Some(relative) => relative,
            None => (if path.is_absolute() { libc::AT_FDCWD as u64 } else { at }, &*path),
        };
        // Any other link of `/proc` would be followed with our rights, to our own binary for one.
        let (how, resolve) = (OFlags::PATH | OFlags::CLOEXEC | follow, ResolveFlags::NO_MAGICLINKS);
        Ok(rustix::fs::openat2(self.descriptor(at)?, path, how, Mode::empty(), resolve)?)
    }

    fn descriptor(&self, fd: u64) -> io::Result<OwnedFd> {
        let link = match fd as libc::c_int {
            libc::AT_FDCWD => self.0.join("cwd"),
            fd => self.0.join(format!("fd/{fd}")),
        };
        let opened = rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        Ok(opened.map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })?)
    }

    fn memory(&self) -> io::Result<File> {
        File::open(self.0.join("mem"))
    }

    fn path(&self, address: u64) -> io::Result<PathBuf> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let read = self.memory()?.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        let path = CStr::from_bytes_until_nul(&bytes[..read]).map_err(|_| Errno::NAMETOOLONG)?;
        Ok(Path::new(OsStr::from_bytes(path.to_bytes())).to_owned())
    }

    fn times(&self, address: u64, unit: Unit) -> io::Result<Timestamps> {
        let mut words = [[0; 8]; 4];
        if address != 0 {
            let words = &mut words[..if unit == Unit::Seconds { 2 } else { 4 }];
            self.memory()?.read_exact_at(words.as_flattened_mut(), address).map_err(|_| Errno::FAULT)?;
        }
        let words = words.map(i64::from_ne_bytes);
        let [last_access, last_modification] = [0, 1].map(|nth| match unit {
            _ if address == 0 => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
            Unit::Seconds => Timespec { tv_sec: words[nth], tv_nsec: 0 },
            Unit::Micros => Timespec { tv_sec: words[2 * nth], tv_nsec: words[2 * nth + 1].saturating_mul(1000) as _ },
            Unit::Nanos => Timespec { tv_sec: words[2 * nth], tv_nsec: words[2 * nth + 1] as _ },
        });
        Ok(Timestamps { last_access, last_modification })
    }
}

/// Splits a path that starts at one of the caller's descriptors, as the C library's often do.
fn through_descriptor(path: &Path) -> Option<(u64, &Path)> {
    let mut parts = ["/proc/self/fd", "/dev/fd"].iter().find_map(|own| path.strip_prefix(own).ok())?.iter();
    Some((parts.next()?.to_str()?.parse().ok()?, parts.as_path()))
}
