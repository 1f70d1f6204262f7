//! Too much: input past the limits, a tenant's floods, readers that stop, and full disks.

mod full;
mod inputs;
mod shares;

use super::tenant::Tenant;
use crate::support::{Project, Server};

/// A server that is refused any memory past 1 GiB.
pub async fn capped() -> Tenant {
    let project = Project::new().await;
    let server = Server::start(under_cap(&project, &["serve"]), project.data_dir()).await;
    Tenant { client: server.client(), server, project }
}

fn under_cap(project: &Project, args: &[&str]) -> tokio::process::Command {
    let mut command = project.program("sh");
    command.args(["-c", r#"ulimit -d 1048576 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_muster")]).args(args);
    // Each thread's stack counts, so the machine's size must not.
    command.env("TOKIO_WORKER_THREADS", "2");
    command
}

/// A few lines whose aliases stand for `10^levels` of `leaf`.
pub fn alias_bomb(leaf: &str, levels: usize) -> String {
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
    format!("x-0: &a0 {leaf}\n") + &(1..=levels).map(level).collect::<String>()
}

fn conditions(expressions: impl IntoIterator<Item = impl AsRef<str>>) -> serde_json::Value {
    let node = |(n, expression): (usize, &str)| {
        (format!("n{n}"), serde_json::json!({"type": "CONDITION", "condition_config": {"expression": expression}}))
    };
    let nodes = expressions.into_iter().enumerate().map(|(n, expression)| node((n, expression.as_ref())));
    serde_json::json!({"name": "conditions", "nodes": nodes.collect::<serde_json::Value>()})
}

/// It uses up its time, and little memory.
fn slow_expression() -> String {
    let hundred = format!("{:?}", Vec::from_iter(0..100));
    format!("{hundred}.all(a, {hundred}.all(b, !'x'.matches('\\\\pL{{20}}' + string(b))))")
}
