use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use musterd::{
    git::{Mirror, Remote},
    proto::muster::{ApplyConfigRequest, ConnectorConfig},
};
use serde_json::{Map, json};

use super::{
    Job, assert_says,
    forge::{Forge, Request},
    in_arguments, repository,
};

const TOKEN: &str = "a-token-for-the-forge";

fn basic() -> String {
    STANDARD.encode(format!("x-access-token:{TOKEN}"))
}

fn needs_token(request: &Request) -> Option<String> {
    (request.authorization != format!("Basic {}", basic()))
        .then(|| "401 Unauthorized\r\nWWW-Authenticate: Basic".into())
}

impl Job {
    /// Puts its upstream behind HTTP, for a connector that has a token.
    async fn over_http(&mut self, guard: impl Fn(&Request) -> Option<String> + Send + Sync + 'static) -> Forge {
        let forge = Forge::serve(self.project.path("upstream"), guard).await;
        self.project.env.insert("FORGE_TOKEN", format!("{TOKEN}\n").into());
        self.configure(r#"url = "upstream""#, &format!("url = '{}'\nsecret = 'forge-token'", forge.url));
        self.configure("[secrets]", "[secrets]\nforge-token = { env = 'FORGE_TOKEN' }");
        forge
    }
}

#[tokio::test]
async fn the_token_reaches_its_forge_and_no_argument_file_or_agent() {
    let mut job = Job::new("{ env | grep -v CREDENTIAL; cat .git/config; } > seen; echo 42 > answer").await;
    let is_exposed = || in_arguments(TOKEN) || in_arguments(&basic());
    job.over_http(move |request| needs_token(request).or(is_exposed().then(|| "403 Exposed".into()))).await;
    let mut seen = job.show(&job.assert_delivered(&job.run().await, 1), "seen");
    seen.extend(job.files_named("config").iter().map(|config| fs::read_to_string(config).unwrap()));
    assert!(!seen.contains(TOKEN) && !seen.contains(&basic()), "{seen}");

    // What the right token fetched is no use to a wrong one.
    job.project.env.insert("FORGE_TOKEN", "a-wrong-token".into());
    assert_says(&job.run().await["error"], "it needs a valid token");
}

#[tokio::test]
async fn git_connects_to_the_address_that_was_checked() {
    let job = Job::new("").await;
    let forge = Forge::serve(job.project.path("upstream"), |_| None).await;
    // No resolver knows this name.
    let url = format!("{}/acme/api", forge.url.replace("127.0.0.1", "forge.invalid")).parse().unwrap();
    let remote = Remote::http(&url, "x-access-token", TOKEN.as_bytes(), &[[127, 0, 0, 1].into()]);
    let folder = tempfile::tempdir().unwrap();
    let tip = Mirror::new(folder.path().into()).tip(&remote, "main").await.unwrap();
    assert_eq!(tip.as_str(), job.upstream.git(&["rev-parse", "main"]));
    assert_eq!(forge.requests()[0].authorization, format!("Basic {}", basic()));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let mut job = Job::new("echo 42 > answer").await;
    let elsewhere = Forge::serve(job.project.path("upstream"), |_| None).await;
    let url = elsewhere.url.clone();
    job.over_http(move |request| Some(format!("302 Found\r\nLocation: {url}{}", request.target))).await;
    job.assert_failed(&job.run().await, "redirects are not followed");
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_forge_that_is_briefly_down_costs_no_pass() {
    let mut job = Job::new("echo 42 > answer").await;
    let (fetched, pushed) = (AtomicBool::new(false), AtomicBool::new(false));
    job.over_http(move |request| {
        let tried = if request.target.contains("receive-pack") { &pushed } else { &fetched };
        (!tried.swap(true, Ordering::Relaxed)).then(|| "503 Service Unavailable".into())
    })
    .await;
    job.assert_delivered(&job.run().await, 1);
}

#[tokio::test]
async fn a_folder_or_private_address_needs_the_workers_consent() {
    for over_http in [false, true] {
        let mut job = Job::new("echo 42 > answer").await;
        let forge = if over_http { Some(job.over_http(needs_token).await) } else { None };
        job.separate_the_worker();
        job.project.write("worker.toml", super::PROGRAMS);
        let server = job.project.serve(&[]).await;
        let mut worker = job.project.worker(&server, &["--config", "worker.toml"]).await;
        job.assert_failed(&job.run().await, "MUSTER_ALLOW");
        assert!(forge.iter().all(|forge| forge.requests().is_empty()));

        worker.signal(rustix::process::Signal::TERM);
        worker.finish().await.exits(0);
        let place = forge.map_or_else(|| job.project.path("upstream").display().to_string(), |forge| forge.url);
        job.project.env.insert("MUSTER_ALLOW", format!("/nowhere, {place}").into());
        worker = job.project.worker(&server, &["--config", "worker.toml"]).await;
        job.assert_delivered(&job.run().await, 1);
        worker.kill().await;
    }
}

#[tokio::test]
async fn git_gets_none_of_the_workers_environment_or_configuration() {
    let mut job = Job::new("echo 42 > answer").await;
    let hook = job.project.path("upstream/acme/api/hooks/pre-receive");
    job.project.script(hook.to_str().unwrap(), "env > seen");
    let gitconfig = std::path::Path::new(&job.project.env["HOME"]).join(".gitconfig");
    fs::write(gitconfig, "[url \"/nowhere/\"]\ninsteadOf = /\n").unwrap();
    job.project.env.insert("GIT_OBJECT_DIRECTORY", "/nowhere".into());
    job.assert_delivered(&job.run().await, 1);
    let seen = fs::read_to_string(job.upstream.path.join("seen")).unwrap();
    assert!(["CI_TOKEN", "MUSTER_", "HOME="].iter().all(|name| !seen.contains(name)), "{seen}");
}

#[tokio::test]
async fn a_push_that_the_remote_declines_fails_the_node_in_its_words() {
    let job = Job::new("echo 42 > answer").await;
    job.project.script("upstream/acme/api/hooks/pre-receive", "echo closed for the holidays; exit 1");
    job.assert_failed(&job.run().await, "closed for the holidays");
}

#[tokio::test]
async fn a_repository_that_cannot_be_started_from_is_named_with_the_cause() {
    let mut job = Job::new("echo 42 > answer").await;
    job.upstream.git(&["init", "--bare", "../empty"]);
    job.project.upstream("acme/headless", &[]).git(&["symbolic-ref", "HEAD", "refs/heads/master"]);
    let _server = job.project.serve(&[]).await;
    for (project, branch, cause) in [
        ("acme/empty", "main", "acme/empty is empty"),
        ("acme/api", "trunk", "has no branch `trunk`; it has main"),
        ("acme/headless", "", "has no default branch"),
        ("acme/absent", "main", "acme/absent: there is no such project"),
    ] {
        job.config()["job"]["repositories"] = json!([repository(project)]);
        job.config()["job"]["repositories"][0]["base_branch"] = branch.into();
        job.assert_failed(&job.run().await, cause);
    }
}

#[tokio::test]
async fn thirty_two_jobs_start_at_once_on_one_repository_and_share_fetches() {
    let mut job = Job::new("gate go; echo 42 > answer").await;
    let forge = job.over_http(needs_token).await;
    job.configure("members = 1", "members = 32");
    let node = job.mission["nodes"]["fix"].take();
    let copy = |id: String| (id.clone(), json!({"id": id, "type": node["type"], "job_config": node["job_config"]}));
    job.mission["nodes"] = (0..32).map(|n| copy(format!("fix{n}"))).collect::<Map<_, _>>().into();
    let _server = job.project.serve(&[]).await;
    let run = job.start().await;
    super::until("32 checkouts", || job.files_named("answer").len() == 32).await;
    let fetches = forge.requests().iter().filter(|request| request.target.contains("info/refs")).count();
    assert!(fetches <= 8, "{fetches} fetches");
    job.project.open_gate("go");
    job.project.muster(&["watch", &run]).await.exits(0);
    assert_eq!(job.upstream.branches().len(), 33);
}

#[tokio::test]
async fn a_folder_of_another_user_is_fetched_from_and_pushed_to() {
    let mut job = Job::new("echo 42 > answer").await;
    // Only root could give the folder away, so git is told to act as if it had.
    let git = which::which("git").unwrap();
    job.project.script("wrapper/git", &format!("GIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec '{}' \"$@\"", git.display()));
    let path = format!("{}:{}", job.project.path("wrapper").display(), job.project.env["PATH"].display());
    job.project.env.insert("PATH", path.into());
    job.assert_delivered(&job.run().await, 1);
}

#[tokio::test]
async fn a_stalled_fetch_or_hook_ends_with_a_killed_worker() {
    let job = Job::new("echo 42 > answer").await;
    let word = uuid::Uuid::now_v7().to_string();
    job.project.script("upstream/acme/api/hooks/pre-receive", &format!("sh -c 'sleep 150; :' {word}"));
    let mut server = job.project.serve(&[]).await;
    job.start().await;
    super::until("the hook", || in_arguments(&word)).await;
    server.kill().await;
    super::until("the hook to end", || !in_arguments(&word)).await;

    let job = Job::new("").await;
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    job.configure(r#"url = "upstream""#, &format!("url = 'http://{}/{word}'", silent.local_addr().unwrap()));
    let mut server = job.project.serve(&[]).await;
    job.start().await;
    let _connection = crate::support::in_time("git's call", silent.accept()).await.unwrap();
    assert!(in_arguments(&word));
    server.kill().await;
    super::until("git's helper to end", || !in_arguments(&word)).await;
}

#[tokio::test]
async fn the_server_refuses_a_url_that_holds_a_credential() {
    let job = Job::new("").await;
    let server = job.project.serve(&[]).await;
    for url in [format!("https://{TOKEN}@git.example"), format!("https://:{TOKEN}@git.example")] {
        let connector = ConnectorConfig { name: "leaky".into(), kind: "git".into(), url, ..Default::default() };
        let request = ApplyConfigRequest { connectors: vec![connector], ..Default::default() };
        let refusal = server.client().tenant().apply_config(request).await.unwrap_err();
        assert!(refusal.message().contains("user name") && !refusal.message().contains(TOKEN), "{refusal}");
    }
}

#[tokio::test]
async fn nothing_is_fetched_from_a_url_that_the_agent_wrote() {
    let job = Job::new("").await;
    let other = Forge::serve(job.project.path("upstream"), |_| None).await;
    let url = format!("{}/acme/api", other.url);
    job.project.script(
        "agent.sh",
        &format!(
            r#"git config -f .gitmodules submodule.vendor.path vendor
               git config -f .gitmodules submodule.vendor.url {url}
               git config -f .lfsconfig lfs.url {url}
               git config remote.origin.url {url}; git config submodule.recurse true
               echo 'answer filter=lfs' > .gitattributes; echo 42 > answer; git add -A
               mkdir vendor; git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),vendor"
               git commit -qm Vendor"#
        ),
    );
    job.configure("protect = [", "unprotect = ['**']\nprotect = [");
    job.project.script("check.sh", "[ ! -e vendor/answer ]");
    let branch = job.assert_delivered(&job.run().await, 1);
    assert!(job.show(&branch, ".gitmodules").contains(&url));
    assert!(job.upstream.git(&["ls-tree", &branch, "vendor"]).starts_with("160000"));
    assert!(other.requests().is_empty(), "{:?}", other.requests());
}
