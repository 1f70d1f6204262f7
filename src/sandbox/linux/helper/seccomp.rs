//! The system calls that neither namespaces nor Landlock confine.
//!
//! The filter is assembled here because one program needs several verdicts, among them user notification.

use std::{
    io,
    mem::offset_of,
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

use libc::*;

use super::{checked, metadata};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: Option<u32> = Some(0xc000_003e);
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: Option<u32> = Some(0xc000_00b7);
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const ARCHITECTURE: Option<u32> = None;

/// `mseal`. Later calls are refused until someone has judged them: several change files' attributes.
const NEWEST_KNOWN: u32 = 462;

const ALLOW: u32 = SECCOMP_RET_ALLOW;
const DENY: u32 = SECCOMP_RET_ERRNO | EPERM as u32;
/// Makes programs fall back to an older call.
const ABSENT: u32 = SECCOMP_RET_ERRNO | ENOSYS as u32;
const UNSUPPORTED: u32 = SECCOMP_RET_ERRNO | EOPNOTSUPP as u32;

/// These change a file through a descriptor that is only open to read, or type into a terminal.
const IOCTLS: [u32; 10] = [
    0x4008_6602, // FS_IOC_SETFLAGS
    0x4004_6602, // FS_IOC32_SETFLAGS
    0x4008_7602, // FS_IOC_SETVERSION
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x401c_5820, // FS_IOC_FSSETXATTR
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800c_6613, // FS_IOC_SET_ENCRYPTION_POLICY
    0x4008_941a, // BTRFS_IOC_SUBVOL_SETFLAGS
    0x5412,      // TIOCSTI
    0x541c,      // TIOCLINUX
];

/// Filters this thread and its future children. With `guard_metadata`, returns the descriptor that is asked about
/// [`metadata::calls`].
pub fn install(shares_host: bool, guard_metadata: bool) -> io::Result<Option<OwnedFd>> {
    let architecture = ARCHITECTURE.ok_or_else(|| io::Error::other("only x86-64 and AArch64 are supported"))?;
    let mut filter = Filter::new(architecture);
    filter.confine_always();
    if shares_host {
        filter.confine_on_host();
    } else {
        // Some families, such as vsock, ignore network namespaces.
        let families = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|family| family as u32);
        filter.by_argument(SYS_socket, 0, u32::MAX, &families, ALLOW, SECCOMP_RET_ERRNO | EAFNOSUPPORT as u32);
    }
    if guard_metadata {
        filter.always(&metadata::calls(), SECCOMP_RET_USER_NOTIF);
    }
    filter.0.push(statement(BPF_RET, ALLOW));

    let program = sock_fprog { len: filter.0.len() as u16, filter: filter.0.as_mut_ptr() };
    // SAFETY: `program` points at the filter, which outlives the call.
    let load = |flags: c_ulong| checked(unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) });
    if !guard_metadata {
        return load(0).map(|_| None);
    }
    // Kernels before 5.19 lack the second flag, which spares the command an `EINTR` while we work.
    let listen = SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let listener = load(listen | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| load(listen))?;
    // SAFETY: the call made this descriptor for us.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as RawFd) }))
}

/// Between rules, the accumulator holds the call's number.
struct Filter(Vec<sock_filter>);

impl Filter {
    fn new(architecture: u32) -> Self {
        Self(vec![
            load(offset_of!(seccomp_data, arch)),
            jump(BPF_JEQ, architecture, 1, 0),
            statement(BPF_RET, SECCOMP_RET_KILL_PROCESS),
            load(offset_of!(seccomp_data, nr)),
            jump(BPF_JGT, NEWEST_KNOWN, 0, 1),
            statement(BPF_RET, ABSENT),
        ])
    }

    fn confine_always(&mut self) {
        // A filter sees neither the operations in a ring nor the flags of `clone3`.
        self.always(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_clone3], ABSENT);
        self.always(&[SYS_keyctl, SYS_add_key, SYS_request_key, SYS_bpf, SYS_perf_event_open, SYS_syslog], DENY);
        self.always(&[SYS_userfaultfd, SYS_setns], DENY);
        self.by_argument(SYS_ioctl, 1, u32::MAX, &IOCTLS, DENY, ALLOW);
        // A new user namespace would bring capabilities back.
        for call in [SYS_clone, SYS_unshare] {
            self.by_argument(call, 0, CLONE_NEWUSER as u32, &[0], ALLOW, DENY);
        }
        // Sharing a user id is all that these ask for, so they are allowed only on the caller, process 0.
        let scheduling = [SYS_sched_setaffinity, SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr];
        for call in [SYS_prlimit64, SYS_migrate_pages, SYS_move_pages].into_iter().chain(scheduling) {
            self.by_argument(call, 0, u32::MAX, &[0], ALLOW, DENY);
        }
        const IOPRIO_WHO_PROCESS: u32 = 1;
        self.only_with(SYS_setpriority, [0, 0]);
        self.only_with(SYS_ioprio_set, [IOPRIO_WHO_PROCESS, 0]);
    }

    /// With no namespaces, the network, System V IPC and files' attributes are the machine's own.
    fn confine_on_host(&mut self) {
        self.always(&[SYS_socket, SYS_connect, SYS_bind], DENY);
        // One end of a datagram pair could still send to any named socket.
        const TYPE: u32 = 0xf;
        self.by_argument(SYS_socketpair, 1, TYPE, &[SOCK_STREAM as u32, SOCK_SEQPACKET as u32], ALLOW, DENY);
        self.always(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl], DENY);
        self.always(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink], DENY);
        // Programs expect file systems that have no extended attributes.
        self.always(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr], UNSUPPORTED);
        self.always(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr], UNSUPPORTED);
    }

    fn always(&mut self, calls: &[c_long], verdict: u32) {
        for call in calls {
            self.rule(*call, &[statement(BPF_RET, verdict)]);
        }
    }

    /// `listed` if the argument, under `mask`, is one of `values`.
    fn by_argument(&mut self, call: c_long, index: usize, mask: u32, values: &[u32], listed: u32, otherwise: u32) {
        let mut body = vec![load_argument(index), statement(BPF_ALU | BPF_AND, mask)];
        body.extend(values.iter().enumerate().map(|(at, value)| jump(BPF_JEQ, *value, (values.len() - at) as u8, 0)));
        body.extend([statement(BPF_RET, otherwise), statement(BPF_RET, listed)]);
        self.rule(call, &body);
    }

    fn only_with(&mut self, call: c_long, [first, second]: [u32; 2]) {
        let tests = [load_argument(0), jump(BPF_JEQ, first, 0, 3), load_argument(1), jump(BPF_JEQ, second, 0, 1)];
        self.rule(call, &[&tests[..], &[statement(BPF_RET, ALLOW), statement(BPF_RET, DENY)]].concat());
    }

    /// Every path through `body` must return.
    fn rule(&mut self, call: c_long, body: &[sock_filter]) {
        self.0.push(jump(BPF_JEQ, call as u32, 0, body.len() as u8));
        self.0.extend(body);
    }
}

/// Its low half, which is all that the kernel reads of the arguments tested here.
fn load_argument(index: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + index * size_of::<u64>())
}

fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn jump(test: u32, k: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: skip_if_true, jf: skip_if_false, k }
}
