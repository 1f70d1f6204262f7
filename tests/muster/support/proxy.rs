//! TCP proxies: one address for several servers, and a way to PostgreSQL that cuts connections during commits.

use std::sync::Arc;

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::Project;

/// What becomes of a commit whose connection is cut. Its server cannot tell which.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    NeverSent,
    /// It is stored after the server has given it up.
    SentLate,
    AnswerLost,
}

/// Returns an address whose connections go to each of `targets` in turn, past those that refuse.
pub async fn balance(targets: Vec<String>) -> String {
    let relay = |mut near: TcpStream, mut far: TcpStream| async move {
        io::copy_bidirectional(&mut near, &mut far).await.map(drop)
    };
    format!("127.0.0.1:{}", listen(targets, relay).await)
}

/// Puts a proxy between the project and its database, which asks `choose` about each commit.
pub async fn cut_commits(project: &mut Project, choose: impl Fn() -> Option<Cut> + Send + Sync + 'static) {
    let mut url = url::Url::parse(project.env["MUSTER_DATABASE_URL"].to_str().unwrap()).unwrap();
    let (database, choose) = (format!("{}:{}", url.host_str().unwrap(), url.port().unwrap()), Arc::new(choose));
    let port = listen(vec![database], move |server, database| relay_commits(server, database, choose.clone())).await;
    url.set_port(Some(port)).unwrap();
    project.env.insert("MUSTER_DATABASE_URL", url.as_str().into());
}

async fn listen<F>(mut targets: Vec<String>, relay: impl Fn(TcpStream, TcpStream) -> F + Send + 'static) -> u16
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let (near, _) = listener.accept().await.unwrap();
            for _ in 0..targets.len() {
                targets.rotate_left(1);
                if let Ok(far) = TcpStream::connect(&targets[0]).await {
                    near.set_nodelay(true).and(far.set_nodelay(true)).ok();
                    tokio::spawn(relay(near, far));
                    break;
                }
            }
        }
    });
    port
}

async fn relay_commits(
    mut server: TcpStream,
    mut database: TcpStream,
    choose: Arc<impl Fn() -> Option<Cut> + Send + Sync>,
) -> io::Result<()> {
    let (mut up, mut down) = (vec![0; 1 << 20], vec![0; 1 << 16]);
    loop {
        let sent = tokio::select! {
            read = server.read(&mut up) => &up[..read?],
            read = database.read(&mut down) => match read? {
                0 => return Ok(()),
                read => { server.write_all(&down[..read]).await?; continue }
            },
        };
        let is_commit = String::from_utf8_lossy(sent).contains("\"events\":[");
        let cut = if is_commit { choose() } else { None };
        if sent.is_empty() || cut == Some(Cut::NeverSent) {
            return Ok(());
        }
        if cut == Some(Cut::SentLate) {
            server.shutdown().await?;
        }
        database.write_all(sent).await?;
        if cut.is_some() {
            return database.read(&mut down).await.map(drop);
        }
    }
}
