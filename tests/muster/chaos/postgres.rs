//! A PostgreSQL that no other test uses, so that it can be crashed.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout, Command},
};

use crate::support::in_time;

/// It is removed once its stdin closes, however the test ends.
pub struct Postgres {
    pub url: String,
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Postgres {
    pub async fn start() -> Self {
        let obey =
            r#"echo "$MUSTER_TEST_POSTGRES"; while read -r _; do "$MUSTER_TEST_POSTGRES_CRASH" || exit; echo; done"#;
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/with-postgres"));
        let mut child = command.args(["sh", "-c", obey]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (orders, answers) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        let mut this = Self { url: String::new(), orders, answers };
        this.url = this.answer().await;
        this
    }

    /// Stops it in immediate mode, and returns once it has recovered.
    pub async fn crash(&mut self) {
        self.orders.write_all(b"\n").await.unwrap();
        self.answer().await;
    }

    async fn answer(&mut self) -> String {
        in_time("PostgreSQL's start", self.answers.next_line()).await.unwrap().expect("PostgreSQL did not start")
    }
}
