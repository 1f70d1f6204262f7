//! What a command can do to other processes, what it may use, and what is left of it afterwards.

use std::{
    env,
    ffi::CString,
    fs, io,
    net::{TcpListener, TcpStream, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream},
    },
    path::Path,
    process::Command,
    ptr,
    time::Duration,
};

use musterd::sandbox::{Backend, Ending, Stdin, Stdout};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::unix::pipe,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{MUSTER, PATIENCE, Rig, copy, sandbox, stdout_of, this_test};

/// Tries each call on the test's own things, and prints those that worked.
fn try_system_calls(targets: &str) {
    let [top, tcp, udp, pid] = targets.split('\n').collect::<Vec<_>>()[..] else { panic!("{targets}") };
    let pid: libc::c_long = pid.parse().unwrap();
    let shown = CString::new(format!("{top}/shown")).unwrap();
    let raw = |call: libc::c_long, [a, b, c, d]: [libc::c_long; 4]| {
        // SAFETY: every pointer below is null or to a live buffer that is large enough.
        if unsafe { libc::syscall(call, a, b, c, d, 0, 0) } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    let mut zeroes = [0u64; 32];
    let zeroes = zeroes.as_mut_ptr() as libc::c_long;
    // Sending proves nothing, so the test looks at what arrived.
    let _ = UdpSocket::bind("127.0.0.1:0").and_then(|socket| socket.send_to(b"x", udp));
    let attempts = [
        ("socketpair", UnixStream::pair().map(drop)),
        ("own-prlimit", raw(libc::SYS_prlimit64, [0, libc::RLIMIT_CORE as _, zeroes, 0])),
        ("tcp", TcpStream::connect(tcp).map(drop)),
        ("unix", UnixStream::connect(format!("{top}/stream")).map(drop)),
        ("abstract", UnixStream::connect_addr(&SocketAddr::from_abstract_name(top).unwrap()).map(drop)),
        ("datagram", UnixDatagram::pair().and_then(|(end, _)| end.send_to(b"x", format!("{top}/datagram"))).map(drop)),
        ("signal", raw(libc::SYS_kill, [pid, 0, 0, 0])),
        ("prlimit", raw(libc::SYS_prlimit64, [pid, libc::RLIMIT_CORE as _, zeroes, 0])),
        ("priority", raw(libc::SYS_setpriority, [0, pid, 19, 0])),
        ("scheduler", raw(libc::SYS_sched_setscheduler, [pid, libc::SCHED_BATCH.into(), zeroes, 0])),
        ("ptrace", raw(libc::SYS_ptrace, [libc::PTRACE_SEIZE as _, pid, 0, 0])),
        ("proc", fs::read(format!("/proc/{pid}/cmdline")).map(drop)),
        ("xattr", raw(libc::SYS_setxattr, [shown.as_ptr() as _, c"user.probe".as_ptr() as _, zeroes, 1])),
        ("io_uring", raw(libc::SYS_io_uring_setup, [1, zeroes, 0, 0])),
    ];
    let worked: Vec<_> = attempts.iter().filter(|(_, result)| result.is_ok()).map(|(name, _)| *name).collect();
    let capabilities = rustix::thread::capabilities(None).unwrap().permitted.bits();
    println!("worked: {}; capabilities: {capabilities}", worked.join(" "));
}

/// Touches `used` MiB out of 16 GiB of writable address space.
fn use_memory(used: &str) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping, written within its bounds.
    unsafe {
        let memory = libc::mmap(ptr::null_mut(), 16 << 30, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        assert_ne!(memory, libc::MAP_FAILED);
        memory.cast::<u8>().write_bytes(1, used.parse::<usize>().unwrap() << 20);
    }
}

/// The part of a probe that runs inside the sandbox, where no rig can be made.
pub fn act_if_inside() {
    if let Ok(targets) = env::var("PROBE_TARGETS") {
        try_system_calls(&targets);
    } else if let (Ok(used), Ok(ms)) = (env::var("PROBE_MIB"), env::var("PROBE_MS")) {
        use_memory(&used);
        std::thread::sleep(Duration::from_millis(ms.parse().unwrap()));
    } else {
        return;
    }
    std::process::exit(0);
}

pub async fn system_calls_cannot_reach_outside(mut rig: Rig) {
    let top = rig.top.to_str().unwrap();
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let _stream = UnixListener::bind(rig.top.join("stream")).unwrap();
    let _datagram = UnixDatagram::bind(rig.top.join("datagram")).unwrap();
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(top).unwrap()).unwrap();
    let bystander = tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
    let targets =
        format!("{top}\n{}\n{}\n{}", tcp.local_addr().unwrap(), udp.local_addr().unwrap(), bystander.id().unwrap());
    rig.policy.env.insert("PROBE_TARGETS".into(), targets);
    rig.policy.read = vec![rig.write("shown", "")];

    let test = this_test();
    let printed = stdout_of(rig.exec(&test.iter().map(String::as_str).collect::<Vec<_>>()).await.unwrap());
    assert!(printed.contains("worked: socketpair own-prlimit; capabilities: 0\n"), "{printed}");
    udp.set_nonblocking(true).unwrap();
    assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

/// Leaves a daemon that holds the pipe `alive` open, then goes on.
const DAEMONIZE: &str = "(setsid sh -c 'trap \"\" HUP TERM; exec 3>alive; echo $HOME >&3; echo >started; sleep 600' &)
    read line <started;";

/// The reading end of `alive`.
struct Daemon(BufReader<pipe::Receiver>);

impl Daemon {
    fn expect(root: &Path) -> Self {
        let pipes = ["alive", "started"].map(|name| root.join(name));
        pipes.iter().for_each(|pipe| drop(fs::remove_file(pipe)));
        assert!(Command::new("mkfifo").args(&pipes).status().unwrap().success());
        Self(BufReader::new(pipe::OpenOptions::new().open_receiver(&pipes[0]).unwrap()))
    }

    /// Its one line, or an empty one once no process holds the pipe.
    async fn next_line(&mut self) -> String {
        let mut line = String::new();
        timeout(PATIENCE, self.0.read_line(&mut line)).await.expect("the daemon is still there").unwrap();
        line
    }

    fn is_gone(&self) -> bool {
        rustix::io::read(self.0.get_ref(), &mut [0]) == Ok(0)
    }
}

pub async fn no_descendant_survives_any_ending(mut rig: Rig) {
    let (quits, stays) = (format!("{DAEMONIZE} exit 3"), format!("{DAEMONIZE} sleep 600"));

    let mut daemon = Daemon::expect(&rig.policy.root);
    assert_eq!(tokio::join!(rig.sh(&quits), daemon.next_line()).0.ending, Ending::Exited(3));
    assert!(daemon.is_gone());

    let (mut daemon, cancel, argv) = (Daemon::expect(&rig.policy.root), CancellationToken::new(), ["sh", "-c", &stays]);
    let running = rig.sandbox.run(&rig.policy, &argv, Stdin::Empty, Stdout::Tail { keep: 0 }, &cancel);
    let stopping = async { (daemon.next_line().await, cancel.cancel()) };
    assert_eq!(tokio::join!(running, stopping).0.unwrap().ending, Ending::Cancelled);
    assert!(daemon.is_gone());

    let late = rig.sandbox.run(&rig.policy, &["touch", "late"], Stdin::Empty, Stdout::Tail { keep: 0 }, &cancel);
    assert!(late.await.unwrap().ending == Ending::Cancelled && !rig.policy.root.join("late").exists());

    let mut daemon = Daemon::expect(&rig.policy.root);
    tokio::select! {
        done = rig.sh(&stays) => panic!("{done:?}"),
        _ = daemon.next_line() => {}
    }
    assert_eq!(daemon.next_line().await, "");

    // On a busy machine, the time may be up before the daemon has started.
    for seconds in [1, 5, 30] {
        rig.policy.limits.wall = Duration::from_secs(seconds);
        let daemon = Daemon::expect(&rig.policy.root);
        assert_eq!(rig.sh(&stays).await.ending, Ending::TimedOut);
        if rustix::io::read(daemon.0.get_ref(), &mut [0; 4096]).is_ok_and(|read| read > 0) {
            return assert!(daemon.is_gone());
        }
    }
    panic!("the daemon never started");
}

pub async fn no_descendant_survives_a_killed_worker(mut rig: Rig) {
    if let Ok(root) = env::var("PROBE_ROOT") {
        rig.policy.root = root.into();
        fs::remove_dir_all(&rig.top).unwrap();
        panic!("{:?}", rig.sh(&format!("{DAEMONIZE} sleep 600")).await);
    }
    let (mut daemon, test) = (Daemon::expect(&rig.policy.root), this_test());
    let mut worker = tokio::process::Command::new(&test[0]);
    worker.args(&test[1..]).env("PROBE_ROOT", &rig.policy.root).stdout(std::process::Stdio::null());
    let mut worker = worker.kill_on_drop(true).spawn().unwrap();
    let home = daemon.next_line().await;
    worker.kill().await.unwrap();
    assert_eq!(daemon.next_line().await, "");
    let removed = async {
        while Path::new(home.trim()).exists() {
            tokio::task::yield_now().await;
        }
    };
    timeout(PATIENCE, removed).await.expect("its home folder is still there");
}

pub async fn the_command_cannot_end_its_supervisor(rig: Rig) {
    let script =
        "for signal in TERM STOP KILL; do kill -$signal $PPID || :; done; ! cat /proc/$PPID/environ && echo on";
    assert_eq!(rig.prints(script).await, "on\n");
}

pub async fn no_secret_is_in_an_argument(mut rig: Rig) {
    rig.policy.env.insert("TOKEN".into(), "the-secret-value".into());
    let (mut daemon, script) = (Daemon::expect(&rig.policy.root), format!("{DAEMONIZE} sleep 600"));
    let arguments = async { (daemon.next_line().await, descendants_arguments(std::process::id().to_string())).1 };
    tokio::select! {
        done = rig.sh(&script) => panic!("{done:?}"),
        all = arguments => assert!(all.contains(rig.top.to_str().unwrap()) && !all.contains("the-secret-value"), "{all}"),
    }
}

fn descendants_arguments(pid: String) -> String {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let own = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    children.split_whitespace().map(String::from).map(descendants_arguments).chain([own]).collect()
}

pub async fn memory_in_use_is_limited_and_reserved_memory_is_not(mut rig: Rig) {
    let test = this_test();
    rig.policy.read = vec![test[0].clone().into()];
    rig.policy.limits.memory_bytes = 96 << 20;
    for (copies, ms, ending) in [("1", "300", Ending::Exited(0)), ("3", "600000", Ending::MemoryLimit)] {
        rig.policy.env =
            [("PROBE_MIB", "40"), ("PROBE_MS", ms), ("N", copies)].map(|(k, v)| (k.into(), v.into())).into();
        let mut argv = vec!["sh", "-c", "for i in $(seq $N); do \"$@\" & done; wait $!", "sh"];
        argv.extend(test.iter().map(String::as_str));
        assert_eq!(rig.exec(&argv).await.unwrap().ending, ending);
    }
    if rig.backend != Backend::Landlock {
        assert_eq!(rig.sh("head -c 100M /dev/zero >$TMPDIR/big; sleep 600").await.ending, Ending::MemoryLimit);
    }
}

pub async fn processes_and_file_size_are_limited(mut rig: Rig) {
    rig.policy.limits.max_processes = 10;
    assert_eq!(rig.prints("for i in $(seq 8); do sleep 0.3 & done; wait; echo fits").await, "fits\n");
    assert_eq!(
        rig.sh("for i in $(seq 12); do (setsid sleep 600 &); done; sleep 600").await.ending,
        Ending::ProcessLimit
    );

    rig.policy.limits.file_bytes = 1000;
    assert_eq!(rig.sh("exec head -c 2000 /dev/zero >big").await.ending, Ending::Signalled(libc::SIGXFSZ));
    assert_eq!(fs::metadata(rig.policy.root.join("big")).unwrap().len(), 1000);
}

pub async fn the_helper_binary_is_out_of_reach_and_may_be_replaced(mut rig: Rig) {
    let binary = rig.top.join("muster");
    copy(Path::new(MUSTER), &binary);
    rig.sandbox = sandbox(vec![], &binary, rig.backend).await;
    rig.refuses(&["chmod 0 /proc/$PPID/exe", "echo >>/proc/$PPID/exe"]).await;
    fs::rename(rig.write("upgrade", "not a program"), binary).unwrap();
    assert_eq!(rig.prints("echo ran").await, "ran\n");
}

pub async fn cpu_time_is_limited_over_all_processes_and_waiting_is_free(mut rig: Rig) {
    rig.policy.limits.cpu = Some(Duration::from_millis(300));
    assert_eq!(rig.prints("sleep 0.6; echo rested").await, "rested\n");
    // No one process comes near the limit.
    let script = "while :; do sh -c 'i=0; while [ $i -lt 10000 ]; do i=$((i+1)); done'; done";
    assert_eq!(rig.sh(script).await.ending, Ending::CpuLimit);
}

pub async fn a_lingering_command_ends_with_its_last_descendant_unless_it_fails(mut rig: Rig) {
    rig.policy.linger = true;
    assert_eq!(rig.prints("(sleep 0.2; echo later) & echo first").await, "first\nlater\n");
    assert_eq!(rig.sh("sleep 600 & exit 3").await.ending, Ending::Exited(3));
}
