use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use sea_orm::{ConnectionTrait, Database};
use tempfile::TempDir;
use tokio::process::Command;

use super::{Finished, Process, Server, Upstream};

/// A working folder, with a home, a data folder and a database that no other test shares.
pub struct Project {
    root: TempDir,
    /// The whole environment of its commands.
    pub env: BTreeMap<&'static str, OsString>,
}

impl Project {
    pub async fn new() -> Self {
        let root = tempfile::tempdir_in(env::temp_dir().canonicalize().unwrap()).unwrap();
        for folder in ["home", "tmp", "project/gates"] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        let folders = [("HOME", "home"), ("TMPDIR", "tmp"), ("MUSTER_DATA_DIR", "data")];
        let mut env = BTreeMap::from(folders.map(|(variable, folder)| (variable, root.path().join(folder).into())));
        env.extend(
            ["PATH", "MUSTER_LOG", "MUSTER_SANDBOX"].into_iter().filter_map(|name| Some((name, env::var_os(name)?))),
        );
        // Most tests that stop a worker have made sure that its work will not finish.
        env.insert("MUSTER_DRAIN", "0s".into());
        if let Ok(admin_url) = env::var("MUSTER_TEST_POSTGRES") {
            env.insert("MUSTER_DATABASE_URL", fresh_database(&admin_url).await.into());
        }
        Self { root, env }
    }

    /// Below the working folder.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("project").join(relative)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.env["MUSTER_DATA_DIR"].clone().into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes a shell script. In it, `gate NAME` waits for [`Project::open_gate`], given `read = ["gates"]`.
    pub fn script(&self, name: &str, body: &str) {
        let gate = format!("gate() {{ until [ -e '{}'\"$1\" ]; do sleep 0.05; done; }}", self.path("gates/").display());
        self.write(name, format!("#!/bin/sh\nset -e\n{gate}\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn open_gate(&self, name: &str) {
        self.write(&format!("gates/{name}"), "");
    }

    /// A bare repository with one commit on `main`, for a connector whose `url` is "upstream".
    pub fn upstream(&self, project: &str, files: &[(&str, &str)]) -> Upstream {
        Upstream::create(self.path("upstream").join(project), files)
    }

    /// Any program, in the working folder and the project's environment.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env_clear().envs(&self.env);
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let binary = env::var("MUSTER_TEST_BINARY");
        let mut command = self.program(binary.as_deref().unwrap_or(env!("CARGO_BIN_EXE_muster")));
        command.args(args);
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::start(&mut self.command(args))
    }

    pub async fn muster(&self, args: &[&str]) -> Finished {
        self.spawn(args).finish().await
    }

    /// The same, under a new token of that kind, name and role.
    pub async fn muster_as(&self, [kind, name, role]: [&str; 3], args: &[&str]) -> Finished {
        let token = self.muster(&["token", kind, name, "--role", role]).await.ok();
        Process::start(self.command(args).env("MUSTER_TOKEN", token)).finish().await
    }

    /// `muster serve` on a free port, once it listens. It has a worker if `muster.toml` has tools or agents.
    pub async fn serve(&self, args: &[&str]) -> Server {
        Server::start(self.command(&[&["serve"], args].concat()), self.data_dir()).await
    }

    /// `muster worker` with a token of its own, once the server has welcomed it.
    pub async fn worker(&self, server: &Server, args: &[&str]) -> Process {
        let token = self.muster(&["token", "worker", "test"]).await.ok();
        let mut command = self.command(&[&["worker", "--server", &server.address], args].concat());
        let mut worker = Process::start(command.env("MUSTER_TOKEN", token));
        worker.says("worker ready").await;
        worker
    }
}

async fn fresh_database(admin_url: &str) -> String {
    let name = format!("muster_{}", uuid::Uuid::now_v7().simple());
    let admin = Database::connect(admin_url).await.unwrap();
    admin.execute_unprepared(&format!("CREATE DATABASE {name}")).await.unwrap();
    admin.close().await.unwrap();
    let mut url = url::Url::parse(admin_url).unwrap();
    url.set_path(&name);
    url.into()
}
