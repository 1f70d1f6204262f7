//! Shell nodes, and the processes that they leave.

use super::*;

#[tokio::test]
async fn a_command_reads_its_inputs_and_data_never_becomes_code() {
    let hostile = "$(echo ran); `echo ran` \"é' \n";
    let text = json!({"from": "first", "field": "stdout"});
    let nodes = [
        node("first", "shell", json!({"command": ["printf", "%s", hostile]})),
        shell("stdin", "cat; echo said >&2"),
        node("argument", "shell", json!({"command": ["printf", "%s", text]})),
        node("variable", "shell", json!({"command": "printf %s \"$TEXT\"", "env": {"TEXT": text}})),
        shell("folder", "ls -A"),
    ];
    let nodes =
        run(&Project::new().await, &nodes, &[("first", "stdin"), ("first", "argument"), ("first", "variable")]).await;
    let first = json!({"exit_code": 0, "stdout": hostile, "stderr": ""});
    for id in ["first", "argument", "variable"] {
        assert_eq!(output(&nodes[id]), &first);
    }
    let read = output(&nodes["stdin"]);
    assert_eq!(serde_json::from_str::<Value>(read["stdout"].as_str().unwrap()).unwrap(), json!({"first": first}));
    assert_eq!(read["stderr"], "said\n");
    assert_eq!(output(&nodes["folder"])["stdout"], "");
}

#[tokio::test]
async fn a_command_that_fails_or_overruns_fails_its_node_and_none_leaves_a_process() {
    let nap = Nap::new();
    let nodes = [
        shell("fails", "echo out; echo why >&2; exit 3"),
        node("missing", "shell", json!({"command": ["no-such-program"]})),
        node("slow", "shell", json!({"command": ["sleep", nap.0], "timeout_s": 0.5})),
        shell("loud", "yes"),
        shell("leaves", &format!("setsid sleep {} &", nap.0)),
    ];
    let nodes = run(&Project::new().await, &nodes, &[]).await;
    fails_with(&nodes["fails"], &["exited with status 3: why"]);
    assert_eq!(nodes["fails"]["output"], json!({"exit_code": 3, "stdout": "out\n", "stderr": "why\n"}));
    fails_with(&nodes["missing"], &["status 127", "no-such-program"]);
    fails_with(&nodes["slow"], &["timed out after 500ms"]);
    fails_with(&nodes["loud"], &["output limit, 16 MiB"]);
    assert_eq!(output(&nodes["leaves"])["exit_code"], 0);
    assert!(!nap.goes_on());
}

#[tokio::test]
async fn each_command_gets_a_throwaway_checkout() {
    let project = Project::new().await;
    project.write("muster.toml", "[connectors.git]\nkind = 'git'\nurl = 'upstream'\n");
    let upstream = project.upstream("api", &[("file", "committed\n")]);
    let nodes = [shell("writes", "cat file; echo changed >file"), shell("reads", "cat file; git log --format=%s")];
    write_loop(&project, &nodes, &[("writes", "reads")], json!({"repository": {"connector": "git", "project": "api"}}));
    let nodes = run_written(&project).await;
    assert_eq!(output(&nodes["writes"])["stdout"], "committed\n");
    assert_eq!(output(&nodes["reads"])["stdout"], "committed\nStart\n");
    assert_eq!(upstream.git(&["show", "main:file"]), "committed");
}

#[tokio::test]
async fn the_checkout_has_what_was_merged_into_the_orchestrators_branch_and_no_other_childs_work() {
    let project = Project::new().await;
    let agent = "[agents.a]\ndriver = 'command'\ncommand = ['./agent.sh']\n[banks.b]\nagent = 'a'\n";
    project.write("muster.toml", format!("{agent}[connectors.git]\nkind = 'git'\nurl = 'upstream'\n"));
    project.script("agent.sh", "if grep -q kept-apart; then touch apart; else touch merged; fi");
    let upstream = project.upstream("api", &[("file", "")]);
    let nodes = [
        node("merged", "subticket", json!({"title": "One", "scope": "Add a file", "merge_into_parent": true})),
        node("apart", "subticket", json!({"title": "Two", "scope": "Add kept-apart"})),
        shell("shell", "ls"),
        script("script", "import glob\nresult = sorted(glob.glob('*'))"),
    ];
    let params = json!({"repository": {"connector": "git", "project": "api"}, "bank": "b", "checks": []});
    write_loop(&project, &nodes, &[("merged", "shell"), ("apart", "shell"), ("shell", "script")], params);
    let nodes = run_written(&project).await;
    assert_eq!(output(&nodes["shell"])["stdout"], "file\nmerged\n");
    assert_eq!(output(&nodes["script"]), &json!(["file", "merged"]));
    assert_eq!(upstream.git(&["ls-tree", "--name-only", "main"]), "file");
}

#[tokio::test]
async fn a_command_gets_the_programs_on_the_workers_path_and_cannot_name_others() {
    let mut project = Project::new().await;
    project.script("listed/bin/tool", "echo listed");
    project.script("private/bin/sh", "echo private");
    let (listed, private) = (project.path("listed/bin"), project.path("private/bin"));
    put_first_on_path(&mut project, listed);
    let nodes = [
        shell("listed", "true && tool"),
        node("by_path", "shell", json!({"command": [private.join("sh")]})),
        node("by_variable", "shell", json!({"command": "true", "env": {"PATH": private}})),
    ];
    let nodes = run(&project, &nodes, &[]).await;
    assert_eq!(output(&nodes["listed"])["stdout"], "listed\n");
    for id in ["by_path", "by_variable"] {
        fails_with(&nodes[id], &["exited with status 12"]);
    }
}

#[tokio::test]
async fn under_landlock_nothing_can_be_detached() {
    let nodes = [node("s", "shell", json!({"command": "sleep 600", "detach": true, "ttl_s": 600}))];
    fails_with(&run(&project_for("landlock").await, &nodes, &[]).await["s"], &["Install the `bubblewrap` package"]);
}

mod full {
    use serde_json::json;

    use super::super::*;

    const SERVE: &str = "echo hello >page; python3 -u -m http.server --bind 127.0.0.1";

    fn detach(id: &str, command: &str, ttl_s: u32) -> Value {
        node(id, "shell", json!({"command": command, "detach": true, "ttl_s": ttl_s, "timeout_s": 60}))
    }

    fn fetch(port: u16) -> String {
        format!(
            "python3 -c \"from urllib.request import *; print(urlopen('http://127.0.0.1:{port}/page').read().decode(), end='')\""
        )
    }

    /// One that the test holds on the host, so that nothing of anyone else's is there.
    fn reserved_port() -> (u16, std::net::TcpListener) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        (listener.local_addr().unwrap().port(), listener)
    }

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn a_later_node_fetches_from_a_detached_web_server_which_is_gone_after_its_ttl() {
        let (project, nap, (port, _held)) = (project_for("bwrap").await, Nap::new(), reserved_port());
        let server = project.serve(&[]).await;
        let _workers = [worker(&project, &server).await, worker(&project, &server).await];
        let nodes = [
            detach("serve", &format!("setsid sleep {} & {SERVE} {port}", nap.0), 12),
            shell("fetch", &fetch(port)),
            shell("gone", &format!("while {}; do sleep 0.5; done >/dev/null", fetch(port))),
            node("stop", "shell", json!({"stop": "serve"})),
        ];
        let nodes = run(&project, &nodes, &[("serve", "fetch"), ("fetch", "gone"), ("gone", "stop")]).await;
        assert_eq!(nodes["serve"]["summary"], format!("detached for 12s, and listening on port {port}"));
        assert_eq!(output(&nodes["fetch"])["stdout"], "hello\n");
        assert!(output(&nodes["gone"])["stderr"].as_str().unwrap().contains("Error"));
        assert_eq!(output(&nodes["stop"])["exit_code"], Value::Null);
        assert!(!nap.goes_on());
    }

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn neither_a_verifier_nor_an_agent_joins_the_network_of_its_runs_shells() {
        let (project, (port, _held)) = (project_for("bwrap").await, reserved_port());
        project.upstream("acme/api", &[("answer", "0")]);
        project.script("apart.sh", &format!("bash -c ': </dev/tcp/127.0.0.1/{port}' 2>&1 | grep refused >tried"));
        let config = "[connectors.forge]\nkind = 'git'\nurl = 'upstream'\n[tools.apart]\ncheck = ['./apart.sh']\n\
    [agents.apart]\ndriver = 'command'\ncommand = ['./apart.sh']\n[banks.coders]\nagent = 'apart'";
        project.write("muster.toml", config);
        let nodes = [
            detach("serve", &format!("{SERVE} {port}"), 600),
            node("work", "subticket", json!({"scope": "Try."})),
            shell("fetch", &fetch(port)),
        ];
        let params = json!({"repository": {"connector": "forge", "project": "acme/api"}, "bank": "coders", "checks": ["tool/apart"]});
        write_loop(&project, &nodes, &[("serve", "work"), ("work", "fetch")], params);
        let nodes = run_written(&project).await;
        assert_eq!(output(&nodes["work"])["status"], "in_review");
        assert_eq!(output(&nodes["fetch"])["stdout"], "hello\n");
    }

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn stop_ends_a_process_that_put_itself_in_the_background_and_gives_what_it_printed() {
        let (port, _held) = reserved_port();
        let nodes = [
            detach("serve", &format!("{SERVE} {port} &"), 600),
            shell("fetch", &fetch(port)),
            script(
                "script",
                &format!("import socket\nresult = socket.socket().connect_ex(('127.0.0.1', {port})) == 0"),
            ),
            node("stop", "shell", json!({"stop": "serve"})),
            shell("late", &fetch(port)),
            detach("broken", "echo no >&2; exit 3", 600),
        ];
        let edges = [("serve", "fetch"), ("fetch", "script"), ("script", "stop"), ("stop", "late"), ("stop", "broken")];
        let nodes = run(&project_for("bwrap").await, &nodes, &edges).await;
        assert_eq!(output(&nodes["fetch"])["stdout"], "hello\n");
        assert_eq!(output(&nodes["script"]), false);
        assert!(output(&nodes["stop"])["stderr"].as_str().unwrap().contains("GET /page"), "{nodes:#}");
        fails_with(&nodes["late"], &["Connection refused"]);
        fails_with(&nodes["broken"], &["exited with status 3: no"]);
    }

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn shell_nodes_that_start_together_share_one_worker_and_one_network() {
        let (project, (port, _held)) = (project_for("bwrap").await, reserved_port());
        let server = project.serve(&[]).await;
        let _workers = [worker(&project, &server).await, worker(&project, &server).await];
        let mut nodes = vec![detach("a", &format!("{SERVE} {port}"), 600)];
        let ids = ["b", "c", "d", "e"];
        nodes.extend(ids.map(|id| shell(id, &format!("until {}; do sleep 0.2; done", fetch(port)))));
        // With two slots, the waiting ones could keep the server from starting.
        nodes.push(script("later", "pass"));
        let nodes = run(&project, &nodes, &ids.map(|id| ("later", id))).await;
        ids.into_iter().for_each(|id| assert_eq!(output(&nodes[id])["stdout"], "hello\n"));
    }

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn when_the_worker_of_a_detached_process_dies_the_run_goes_on_without_it() {
        let (mut project, nap) = (project_for("bwrap").await, Nap::new());
        project.env.insert("MUSTER_LEASE", "3s".into());
        let server = project.serve(&[]).await;
        let mut first = worker(&project, &server).await;
        let nodes = [
            node(
                "serve",
                "shell",
                json!({"command": ["sleep", nap.0], "detach": true, "ttl_s": 600, "timeout_s": 0.2}),
            ),
            node("gate", "gate", json!({"kind": "human_approval"})),
            node("stop", "shell", json!({"stop": "serve"})),
        ];
        write_loop(&project, &nodes, &[("serve", "gate"), ("gate", "stop")], json!({}));
        let run = project.muster(&["run", "loop.json", "--detach"]).await.ok();
        server.event(&run, |event| event.r#type == "gate.parked").await;
        nap.comes_to(true).await;
        first.kill().await;
        let _second = worker(&project, &server).await;
        project.muster(&["approve", &run, "gate"]).await.ok();
        let ended = project.muster(&["watch", &run, "--json"]).await.exits(0).json();
        assert_eq!(ended["nodes"]["stop"]["summary"], "`serve` has no process left");
        assert!(!nap.goes_on());
    }

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn a_detached_process_is_out_of_other_runs_reach_and_ends_with_its_worker() {
        let (project, (port, _held)) = (project_for("bwrap").await, reserved_port());
        let server = project.serve(&[]).await;
        for signal in [rustix::process::Signal::TERM, rustix::process::Signal::KILL] {
            let (worker, nap) = (worker(&project, &server).await, Nap::new());
            let nodes = [detach("serve", &format!("setsid sleep {} & {SERVE} {port}", nap.0), 600)];
            output(&run(&project, &nodes, &[]).await["serve"]);
            fails_with(&run(&project, &[shell("fetch", &fetch(port))], &[]).await["fetch"], &["Connection refused"]);
            nap.comes_to(true).await;
            worker.signal(signal);
            nap.comes_to(false).await;
        }
    }
}
