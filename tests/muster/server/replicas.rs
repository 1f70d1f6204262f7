//! Two servers on one PostgreSQL, which they reach through a proxy that cuts connections in the middle of commits.

mod full {
    use std::{
        collections::BTreeMap,
        sync::{
            Arc,
            atomic::{AtomicUsize, Ordering},
        },
    };

    use futures_util::future::join_all;
    use musterd::{
        client::Client,
        proto::muster::{self, link_request::Message as Request, link_response::Message as Response},
    };
    use serde_json::json;
    use tonic::Status;

    use crate::{
        server::{
            stand_in::{self, StandIn, commit, usual_answer},
            tenant::{Tenant, bank, connector, job_mission, output, start_request, tool_node},
        },
        support::{
            Project, in_time,
            proxy::{self, Cut},
        },
    };

    const RUNS: usize = 24;
    const CUT_EVERY: usize = 5;

    /// Cuts every few commits, in each way in turn, and returns the count of commits.
    async fn cut_commits(project: &mut Project) -> Arc<AtomicUsize> {
        let commits = Arc::new(AtomicUsize::new(0));
        let counted = commits.clone();
        let choose = move || {
            let number = counted.fetch_add(1, Ordering::Relaxed) + 1;
            let cut = [Cut::NeverSent, Cut::SentLate, Cut::AnswerLost][number / CUT_EVERY % 3];
            number.is_multiple_of(CUT_EVERY).then_some(cut)
        };
        proxy::cut_commits(project, choose).await;
        commits
    }

    /// Answers what it holds on one server, takes what that brings, and dials the other.
    async fn work_on_each_in_turn(clients: [Client; 2]) {
        let mut hello = stand_in::hello();
        let mut unacknowledged = BTreeMap::<String, muster::Assignment>::new();
        for client in clients.iter().cycle() {
            let held = unacknowledged
                .values()
                .map(|each| muster::Held { work_id: each.work_id.clone(), member_id: each.member_id.clone() });
            hello.held = held.collect();
            let Ok(mut link) = StandIn::link(client.clone(), hello.clone()).await else { continue };
            let mut answered: Vec<_> = unacknowledged.keys().cloned().collect();
            for (work_id, assignment) in &unacknowledged {
                link.send(Request::Result(muster::WorkResult {
                    work_id: work_id.clone(),
                    outcome: Some(usual_answer(assignment)),
                }));
            }
            while !answered.is_empty() || unacknowledged.is_empty() {
                match link.receive(|_| true).await {
                    Ok(Response::Assignment(new)) => drop(unacknowledged.insert(new.work_id.clone(), new)),
                    Ok(Response::Ack(ack)) => {
                        answered.retain(|work_id| *work_id != ack.work_id);
                        unacknowledged.remove(&ack.work_id);
                    }
                    Ok(_) => {}
                    Err(_) => break,
                }
            }
        }
    }

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn every_run_ends_once_with_no_gap_though_commands_alternate_and_commits_are_cut() {
        let mut project = Project::new().await;
        let commits = cut_commits(&mut project).await;
        let tenant = Tenant::of(project, &["--lease", "3s"]).await;
        let second = tenant.project.serve(&["--lease", "3s"]).await;
        tenant.apply(muster::BankConfig { members: 4, ..bank() }, connector()).await;
        let on_both =
            |token: &str| [&tenant.server, &second].map(|server| Client::connect(&server.address, token).unwrap());
        let (callers, workers) = (on_both(&tenant.server.token), on_both(&tenant.token("worker/test", "", "").await));

        // Parallel nodes make both servers write to one run at the same time.
        let mut mission = job_mission(&[("/dependencies", json!(["a", "b", "c"])), ("/timeout", json!("1h"))]);
        for name in ["a", "b", "c"] {
            mission["nodes"][name] = tool_node(json!({"name": name}), &[]);
        }
        let runs = join_all((0..RUNS).map(async |number| {
            let request = start_request(&mission);
            callers[number % 2].runs().start_run(request.clone()).await?;
            let repeated = muster::StartRunRequest { wait: true, ..request };
            Ok::<_, Status>(callers[(number + 1) % 2].runs().start_run(repeated).await?.into_inner())
        }));
        let reversed = [workers[1].clone(), workers[0].clone()];
        let runs = tokio::select! {
            runs = in_time("the runs", runs) => runs,
            _ = async { tokio::join!(work_on_each_in_turn(workers), work_on_each_in_turn(reversed)) } => unreachable!(),
        };

        for run in runs.into_iter().map(Result::unwrap) {
            let job = output(&run, "fix");
            assert_eq!(
                (run.status.as_str(), &job["passes"], &job["turns"]),
                ("completed", &json!(3), &json!(3)),
                "{run:?}"
            );
            assert_eq!(job["deliverables"][0]["commit"], commit(3));
            assert_eq!(tenant.run(&run.id).await, run);
            let events = tenant.events(&run.id).await;
            assert!(events.iter().map(|event| event.seq).eq(1..=run.seq));
            let count = |kind| events.iter().filter(|event| event.r#type == kind).count();
            let kinds =
                ["run.started", "node.ended", "job.opened", "job.pass", "job.closed", "job.delivered", "run.ended"];
            assert_eq!(kinds.map(count), [1, 4, 1, 3, 1, 1, 1]);
        }
        let listed = callers[1].runs().list_runs(muster::ListRunsRequest::default()).await.unwrap().into_inner();
        assert_eq!(listed.runs.len(), RUNS);
        assert!(commits.load(Ordering::Relaxed) >= 12 * CUT_EVERY, "each kind of cut happened several times");
    }

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn a_stop_on_one_server_reaches_the_worker_on_the_other_before_its_next_heartbeat_is_due() {
        let tenant = Tenant::serving(&["--lease", "1h"]).await;
        let second = tenant.project.serve(&["--lease", "1h"]).await;
        let mut worker = tenant.worker().await;
        worker.stop_heartbeats();
        let run = second.client().runs().start_run(start_request(&job_mission(&[]))).await.unwrap().into_inner();
        let turn = worker.assignment().await;
        second.client().runs().stop_run(muster::StopRunRequest { run_id: run.id.clone() }).await.unwrap();
        worker.told_to_cancel(&turn).await;
        assert_eq!(tenant.ended(&run.id).await.status, "cancelled");
    }
}
