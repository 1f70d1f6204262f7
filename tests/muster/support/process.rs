use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::watch,
    task::JoinHandle,
};

use super::in_time;

/// A child that is killed when dropped. Its stderr is copied to the test's, which shows if the test fails.
pub struct Process {
    child: Child,
    stdout: JoinHandle<String>,
    stderr: watch::Receiver<String>,
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let (mut out, err, pid) = (child.stdout.take().unwrap(), child.stderr.take().unwrap(), child.id().unwrap());
        let stdout = tokio::spawn(async move {
            let mut text = String::new();
            out.read_to_string(&mut text).await.unwrap();
            text
        });
        let (said, stderr) = watch::channel(String::new());
        tokio::spawn(async move {
            let mut lines = BufReader::new(err).lines();
            while let Some(line) = lines.next_line().await.unwrap() {
                eprintln!("[{pid}] {line}");
                said.send_modify(|all| all.extend([&line, "\n"]));
            }
        });
        Self { child, stdout, stderr }
    }

    pub async fn feed(mut self, stdin: &[u8]) -> Self {
        // It may refuse its input before it has read all of it.
        self.child.stdin.take().unwrap().write_all(stdin).await.ok();
        self
    }

    /// Waits for a line of stderr that holds `text`, and gives what follows `text` on it.
    pub async fn says(&mut self, text: &str) -> String {
        self.may_say(text).await.unwrap_or_else(|| panic!("the process ended without saying `{text}`"))
    }

    /// The same, with `None` if it ends first.
    pub async fn may_say(&mut self, text: &str) -> Option<String> {
        let all = in_time(text, self.stderr.wait_for(|all| all.contains(text))).await.ok()?;
        Some(all.split_once(text).unwrap().1.lines().next().unwrap_or_default().to_owned())
    }

    /// Returns its process id.
    #[track_caller]
    pub fn assert_running(&mut self) -> u32 {
        assert_eq!(self.child.try_wait().unwrap(), None, "a process has ended by itself");
        self.child.id().unwrap()
    }

    /// Sends `signal`, at which it must exit with 0.
    pub async fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        assert_eq!(in_time("the end of a process", self.child.wait()).await.unwrap().code(), Some(0));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    pub async fn finish(mut self) -> Finished {
        in_time("the end of a process", async {
            let code = self.child.wait().await.unwrap().code();
            while self.stderr.changed().await.is_ok() {}
            Finished { code, stdout: self.stdout.await.unwrap(), stderr: self.stderr.borrow().clone() }
        })
        .await
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    /// Its stdout without the last line ending, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks `{text}`: {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
