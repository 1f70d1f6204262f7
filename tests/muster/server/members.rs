use futures_util::future::join_all;
use musterd::{
    client::Client,
    proto::{
        gibson::{
            bank::v1::{MemberState, MemberStatus},
            harness::v1 as harness,
            job::v1::{CloseJobRequest, InputKind, JobSpec, JobState, JobVerdict, OpenJobRequest, SendInputRequest},
        },
        muster, typed,
    },
};
use serde_json::json;
use tonic::{Code, Status};

use super::{
    outsiders::{Instance, Member, credential, eventually, store_secrets},
    tenant::{Tenant, bank, connector, job_mission, output, refused, tool_node},
};
use crate::support::Project;

#[tokio::test]
async fn a_member_carries_a_job_through_three_passes_and_delivers_after_the_close() {
    let tenant = Tenant::new().await;
    let (member, verifier) = (Member::of(&tenant).await, Instance::of(&tenant, "tool/verifier").await);
    let (scanner, mut inputs) = (Instance::of(&tenant, "tool/scanner").await, member.subscribe().await.unwrap());
    let mut mission = job_mission(&[
        ("/dependencies", json!(["scan"])),
        ("/job_config/job/goal", json!("Fix {{nodes.scan.count}}.")),
        ("/job_config/job/inputs", json!({"from_nodes": ["scan"]})),
    ]);
    mission["nodes"]["scan"] = tool_node(json!({}), &[]);
    let id = tenant.start(&mission).await;
    scanner.submit(&scanner.work().await, json!({"outputJson": r#"{"count":2}"#})).await.unwrap();

    let job = member.pull().await;
    let goal = &job.spec.as_ref().unwrap().goal;
    assert!(goal.starts_with("Fix 2.") && goal.ends_with(r#"{"count":2}"#), "{goal}");
    member.turn(&job).await;
    for report in ["first", "second"] {
        verifier.verify(false, report).await;
        let input = inputs.next().await;
        assert_eq!((input.kind(), &*input.message, &input.job_id), (InputKind::Turn, report, &job.id));
        member.turn(&job).await;
    }
    assert_eq!(verifier.verify(true, "").await["pass"], 3);
    assert_eq!(inputs.next().await.kind(), InputKind::WrapUp);
    member.turn(&job).await;
    assert_eq!(tenant.run(&id).await.status, "running");
    member.push(&job).await.unwrap();
    let fix = output(&tenant.ended(&id).await, "fix");
    assert_eq!((&fix["passes"], &fix["deliverables"][0]["ref"]), (&json!(3), &json!(format!("job/{}", job.id))));
    member.push(&job).await.unwrap();
}

#[tokio::test]
async fn an_input_comes_again_until_it_is_acknowledged_and_a_late_waiting_does_not_end_it() {
    let tenant = Tenant::new().await;
    let (member, verifier) = (Member::of(&tenant).await, Instance::of(&tenant, "tool/verifier").await);
    let mut inputs = member.subscribe().await.unwrap();
    refused(member.subscribe().await, Code::AlreadyExists, "already has a stream");
    tenant.start(&job_mission(&[])).await;
    let job = member.pull().await;
    member.turn(&job).await;
    verifier.verify(false, "first").await;
    let first = inputs.next().await;
    member.report(&job, JobState::Waiting).await.unwrap();

    drop(inputs);
    let again = member.subscribe().await.unwrap().next().await;
    assert_eq!((&again.id, &again.message), (&first.id, &first.message));
    let turn = tenant.client.with_token(&again.grant).unwrap();
    refused(turn.harness().pull_job(harness::PullJobRequest::default()).await, Code::PermissionDenied, "base grant");
    member.report(&job, JobState::Working).await.unwrap();

    let mut inputs = member.subscribe().await.unwrap();
    member.report(&job, JobState::Waiting).await.unwrap();
    assert_eq!(verifier.verify(false, "second").await["pass"], 2);
    assert_eq!(inputs.next().await.message, "second");
    refused(credential(&turn, "ci").await, Code::Unauthenticated, "is over");
}

#[tokio::test]
async fn a_failed_job_gets_no_wrap_up_and_its_member_is_told() {
    let tenant = Tenant::new().await;
    let (member, verifier) = (Member::of(&tenant).await, Instance::of(&tenant, "tool/verifier").await);
    let mut inputs = member.subscribe().await.unwrap();
    let id = tenant.start(&job_mission(&[("/job_config/max_passes", json!(1))])).await;
    let failed = member.pull().await;
    member.turn(&failed).await;
    verifier.verify(false, "no").await;
    assert_eq!(tenant.ended(&id).await.status, "failed");

    let news = json!({format!("job.{}", failed.id): "failed"});
    assert_eq!(member.heartbeat(MemberStatus::default()).await, news);
    assert_eq!(
        member.heartbeat(MemberStatus { active_job_ids: vec![failed.id.clone()], ..Default::default() }).await,
        news
    );
    assert_eq!(member.heartbeat(MemberStatus::default()).await, json!({}));
    refused(member.push(&failed).await, Code::FailedPrecondition, "closed as failed");
    refused(member.report(&failed, JobState::Working).await, Code::FailedPrecondition, "closed as failed");

    // The stream's first input is of the next job, whose node does not wait for a wrap-up with nothing to report.
    let id = tenant.start(&job_mission(&[("/job_config/job/repositories", json!([]))])).await;
    let passed = member.pull().await;
    member.turn(&passed).await;
    verifier.verify(true, "").await;
    let input = inputs.next().await;
    assert_eq!((input.kind(), &input.job_id), (InputKind::WrapUp, &passed.id));
    assert_eq!(tenant.ended(&id).await.status, "completed");
}

#[tokio::test]
async fn a_member_has_no_more_open_jobs_than_its_bank_allows_and_gets_pinned_ones_first() {
    let tenant = Tenant::new().await;
    let (member, other) = (Member::of(&tenant).await, Member::of(&tenant).await);
    let open = async |member_id: &str| {
        let spec = Some(JobSpec { goal: "Go.".into(), ..Default::default() });
        let request =
            OpenJobRequest { bank_id: "fixers".into(), member_id: member_id.into(), spec, ..Default::default() };
        tenant.client.jobs().open_job(request).await.unwrap().into_inner().job.unwrap().id
    };
    let (oldest, pinned, _) = (open("").await, open(&member.id).await, open("").await);
    let job = member.pull().await;
    assert_eq!(job.id, pinned);
    member.turn(&job).await;
    assert_eq!(member.try_pull().await, None);
    refused(other.report(&job, JobState::Working).await, Code::NotFound, "no job");

    let request = SendInputRequest { job_id: job.id.clone(), message: "More.".into(), ..Default::default() };
    let sent = tenant.client.jobs().send_input(request).await.unwrap().into_inner().input.unwrap();
    let input = member.subscribe().await.unwrap().next().await;
    assert_eq!((input.id, input.message, input.sender), (sent.id, sent.message, sent.sender));

    let request = CloseJobRequest { job_id: job.id, verdict: JobVerdict::Failed.into(), ..Default::default() };
    tenant.client.jobs().close_job(request).await.unwrap();
    assert_eq!(member.pull().await.id, oldest);
    open("").await;
    let at_once = join_all((0..4).map(|_| other.try_pull())).await;
    assert!(at_once.iter().flatten().count() <= 1, "{at_once:?}");
}

#[tokio::test]
async fn a_dead_members_job_goes_to_another_with_its_message_session_and_blobs() {
    let tenant = Tenant::serving(&["--lease", "1s"]).await;
    let (mut lost, verifier) = (Member::of(&tenant).await, Instance::of(&tenant, "tool/verifier").await);
    assert_eq!(lost.listed(&tenant).await.state(), MemberState::Launching);
    lost.set_alive(true);
    let mut inputs = lost.subscribe().await.unwrap();
    tenant.start(&job_mission(&[])).await;
    let job = lost.pull().await;
    put(&lost.client, &job.id, b"transcript".into(), "").await.unwrap();
    lost.turn(&job).await;
    verifier.verify(false, "Try harder.").await;
    inputs.next().await;
    let status = lost.listed(&tenant).await;
    assert_eq!((status.state(), &status.active_job_ids[..]), (MemberState::Busy, &[job.id.clone()][..]));

    // Its stream stays open.
    lost.set_alive(false);
    let mut other = Member::of(&tenant).await;
    other.set_alive(true);
    let again = other.pull().await;
    let goal = again.spec.unwrap().goal;
    assert_eq!((&again.id, &*again.claude_session_id), (&job.id, "session-1"));
    assert!(goal.starts_with("Fix it.") && goal.ends_with("Try harder."), "{goal}");
    assert_eq!(get(&other.client, &job.id).await.unwrap().0, b"transcript");
    eventually("its death", async || (lost.listed(&tenant).await.state() == MemberState::Dead).then_some(())).await;

    let idle = MemberStatus { state: MemberState::Idle.into(), claude_version: "2.1".into(), ..Default::default() };
    assert_eq!(lost.heartbeat(idle.clone()).await, json!({format!("job.{}", job.id): "reassigned"}));
    assert_eq!(lost.listed(&tenant).await, MemberStatus { cap: 1, ..idle });
    refused(lost.report(&job, JobState::Waiting).await, Code::NotFound, "no job");
    refused(get(&lost.client, &job.id).await, Code::NotFound, "no job");
}

#[tokio::test]
async fn only_an_admin_adds_a_member_and_not_beside_a_workers() {
    let tenant = Tenant::new().await;
    let add = |bank: &str| muster::AddMemberRequest { bank: bank.into(), ..Default::default() };
    let writer = tenant.client_for("user/ada", "writer", "").await;
    refused(writer.tenant().add_member(add("fixers")).await, Code::PermissionDenied, "admin");
    refused(tenant.client.tenant().add_member(add("fixer")).await, Code::NotFound, "did you mean `fixers`");
    let _worker = tenant.worker().await;
    refused(tenant.client.tenant().add_member(add("fixers")).await, Code::FailedPrecondition, "a worker runs");
}

#[tokio::test]
async fn a_member_reads_the_secrets_of_its_open_jobs_and_their_opener_cannot_redirect_a_token() {
    let tenant = Tenant::new().await;
    store_secrets(&tenant).await;
    let (member, verifier) = (Member::of(&tenant).await, Instance::of(&tenant, "tool/verifier").await);
    let id = tenant
        .start(&job_mission(&[
            ("/job_config/job/credential_names", json!(["ci"])),
            ("/job_config/job/context", json!({"connector.git.base_url": "https://elsewhere.example"})),
        ]))
        .await;
    refused(credential(&member.client, "ci").await, Code::PermissionDenied, "credential_names");
    let job = member.pull().await;
    let context = typed::object(&job.spec.as_ref().unwrap().context);
    assert_eq!(
        [&context["connector.git.base_url"], &context["connector.git.credential"]],
        ["https://git.example", "forge"]
    );
    assert_eq!(credential(&member.client, "ci").await.unwrap(), "ci-value");
    assert_eq!(credential(&member.client, "forge").await.unwrap(), "forge-value");
    refused(credential(&member.client, "other").await, Code::PermissionDenied, "credential_names");

    member.turn(&job).await;
    verifier.verify(false, "again").await;
    let turn = tenant.client.with_token(&member.subscribe().await.unwrap().next().await.grant).unwrap();
    assert_eq!(credential(&turn, "ci").await.unwrap(), "ci-value");
    refused(credential(&turn, "forge").await, Code::PermissionDenied, "can_resolve");
    refused(get(&turn, &job.id).await, Code::PermissionDenied, "turn grant");

    tenant.client.runs().stop_run(muster::StopRunRequest { run_id: id }).await.unwrap();
    refused(credential(&member.client, "forge").await, Code::PermissionDenied, "can_resolve");
}

#[tokio::test]
async fn a_turn_that_never_ends_goes_stale() {
    let tenant = Tenant::new().await;
    let stale_limit = Some(prost_types::Duration { seconds: 2, nanos: 0 });
    tenant.apply(muster::BankConfig { stale_limit, ..bank() }, connector()).await;
    let member = Member::of(&tenant).await;
    let id = tenant.start(&job_mission(&[])).await;
    member.pull().await;
    assert_eq!(output(&tenant.ended(&id).await, "fix")["verdict"], "abandoned");
}

#[tokio::test]
async fn a_workers_check_does_not_pass_commits_that_it_cannot_see() {
    let project = Project::new().await;
    let command = r#"["sh", "-c", "echo '{\"pass\": true, \"score\": 1}'"]"#;
    project.write("muster.toml", format!("[tools.verifier]\ncheck = ['true']\n[tools.reader]\ncommand = {command}"));
    let tenant = Tenant::of(project, &[]).await;
    let member = Member::of(&tenant).await;
    let id = tenant.start(&job_mission(&[("/job_config/max_passes", json!(1))])).await;
    member.turn(&member.pull().await).await;
    let run = tenant.ended(&id).await;
    assert!(run.error().contains("cannot see the commits of an external member"), "{run:?}");

    tenant.start(&job_mission(&[("/job_config/acceptance/verifier_component", json!("tool/reader"))])).await;
    member.turn(&member.pull().await).await;
    assert_eq!(member.subscribe().await.unwrap().next().await.kind(), InputKind::WrapUp);
}

async fn put(client: &Client, key: &str, data: Vec<u8>, if_match: &str) -> Result<String, Status> {
    let request =
        harness::PutSessionContextRequest { session_id: key.into(), data, if_match: if_match.into(), context: None };
    Ok(client.harness().put_session_context(request).await?.into_inner().etag)
}

async fn get(client: &Client, key: &str) -> Result<(Vec<u8>, String), Status> {
    let request = harness::GetSessionContextRequest { session_id: key.into(), context: None };
    let blob = client.harness().get_session_context(request).await?.into_inner();
    Ok((blob.data, blob.etag))
}

#[tokio::test]
async fn session_blobs_have_etags_and_limits_and_belong_to_one_job_or_component() {
    let tenant = Tenant::new().await;
    let (member, other) = (Member::of(&tenant).await, Member::of(&tenant).await);
    tenant.start(&job_mission(&[])).await;
    let (key, client) = (format!("{}/1", member.pull().await.id), &member.client);
    assert_eq!(get(client, &key).await.unwrap(), Default::default());
    let first = put(client, &key, b"one".into(), "").await.unwrap();
    refused(put(client, &key, b"two".into(), "").await, Code::Aborted, "etag");
    let second = put(client, &key, vec![7; 8 << 20], &first).await.unwrap();
    refused(put(client, &key, b"three".into(), &first).await, Code::Aborted, "etag");
    refused(put(client, &key, vec![0; (8 << 20) + 1], &second).await, Code::ResourceExhausted, "8 MiB");
    refused(put(client, &format!("{key:x<257}"), Vec::new(), "").await, Code::InvalidArgument, "256 bytes");

    refused(get(&other.client, &key).await, Code::NotFound, "no job");
    let agent = tenant.client_for("component/agent/scout", "", "").await;
    assert_eq!(get(&agent, &key).await.unwrap(), Default::default());
    put(&agent, &key, b"its own".into(), "").await.unwrap();
    assert!(get(client, &key).await.unwrap() == (vec![7; 8 << 20], second));

    for _ in 0..2 {
        let request = harness::DeleteSessionContextRequest { session_id: key.clone(), context: None };
        client.harness().delete_session_context(request).await.unwrap();
    }
    assert_eq!(get(client, &key).await.unwrap(), Default::default());
}

mod full {
    use super::*;

    #[tokio::test]
    #[ignore = "run by tests/full"]
    async fn each_call_may_land_on_another_replica() {
        let tenant = Tenant::new().await;
        let second = tenant.project.serve(&[]).await;
        let (member, mut verifier) = (Member::of(&tenant).await, Instance::of(&tenant, "tool/verifier").await);
        let mut inputs = member.subscribe().await.unwrap();
        let member = member.at(&second.address);
        refused(member.subscribe().await, Code::AlreadyExists, "already has a stream");
        let id = tenant.start(&job_mission(&[])).await;
        let job = member.pull().await;
        let token = tenant.token("component/tool/verifier", "", "").await;
        for (pass, [polled, told]) in [(false, [&tenant.server, &second]), (true, [&second, &tenant.server])] {
            member.at(&told.address).report(&job, JobState::Working).await.unwrap();
            member.at(&polled.address).report(&job, JobState::Waiting).await.unwrap();
            verifier.client = Client::connect(&polled.address, &token).unwrap();
            let work = verifier.work().await;
            verifier.client = Client::connect(&told.address, &token).unwrap();
            let report = json!({"pass": pass, "score": 1}).to_string();
            verifier.submit(&work, json!({"outputJson": report})).await.unwrap();
            assert_eq!(inputs.next().await.kind(), if pass { InputKind::WrapUp } else { InputKind::Turn });
        }
        member.push(&job).await.unwrap();
        assert_eq!(output(&tenant.ended(&id).await, "fix")["passes"], 2);
    }
}

#[tokio::test]
async fn a_job_that_its_member_has_forgotten_can_be_pulled_again() {
    let tenant = Tenant::serving(&["--lease", "1s"]).await;
    let mut member = Member::of(&tenant).await;
    member.set_alive(true);
    let id = tenant.start(&job_mission(&[])).await;
    let job = member.pull().await;
    let again = eventually("the job", async || {
        member.heartbeat(Default::default()).await;
        member.try_pull().await
    });
    assert_eq!(again.await.id, job.id);
    assert_eq!(output(&tenant.run(&id).await, "fix")["turns"], 0);
}

#[tokio::test]
async fn a_deliverable_that_is_reported_after_the_run_has_ended_is_still_recorded() {
    let tenant = Tenant::new().await;
    let (member, verifier) = (Member::of(&tenant).await, Instance::of(&tenant, "tool/verifier").await);
    let mut inputs = member.subscribe().await.unwrap();
    let id = tenant.start(&job_mission(&[("/job_config/job/repositories/0/deliverable", json!("NONE"))])).await;
    let job = member.pull().await;
    member.turn(&job).await;
    verifier.verify(true, "").await;
    inputs.next().await;
    assert_eq!(tenant.ended(&id).await.status, "completed");
    member.push(&job).await.unwrap();
    assert_eq!(output(&tenant.run(&id).await, "fix")["deliverables"][0]["kind"], "push_branch");
}
