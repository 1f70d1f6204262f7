//! Jobs that are opened directly.

use musterd::proto::{
    gibson::job::v1::{JobEventKind as Kind, *},
    muster::{self, assignment::Work},
};
use serde_json::json;
use tokio_stream::StreamExt;
use tonic::{Code, Request};
use tonic_types::StatusExt;

use super::{
    stand_in::{commit, usual_answer},
    tenant::{Tenant, job_mission, refused, tool_node},
};
use crate::support::in_time;

pub fn spec(goal: &str) -> JobSpec {
    let repository = RepositorySpec {
        name: "api".into(),
        connector_ref: "connector/git".into(),
        project: "acme/api".into(),
        deliverable: DeliverableKind::PushBranch.into(),
        ..Default::default()
    };
    JobSpec { goal: goal.into(), repositories: vec![repository], ..Default::default() }
}

pub fn opening(spec: JobSpec) -> OpenJobRequest {
    OpenJobRequest { bank_id: "fixers".into(), spec: Some(spec), ..Default::default() }
}

fn input(job: &Job, message: &str, key: &str) -> SendInputRequest {
    SendInputRequest { job_id: job.id.clone(), message: message.into(), idempotency_key: key.into(), kind: 0 }
}

fn closing(job: &Job, verdict: JobVerdict, key: &str) -> CloseJobRequest {
    CloseJobRequest {
        job_id: job.id.clone(),
        verdict: verdict.into(),
        score: 1.0,
        idempotency_key: key.into(),
        commits: None,
    }
}

fn outline(events: &[JobEvent]) -> Vec<(Kind, JobState)> {
    events.iter().map(|event| (event.kind(), event.state())).collect()
}

impl Tenant {
    pub async fn open(&self, request: OpenJobRequest) -> Job {
        self.client.jobs().open_job(request).await.unwrap().into_inner().job.unwrap()
    }

    pub async fn job_now(&self, id: &str) -> Job {
        self.client.jobs().get_job(GetJobRequest { job_id: id.into() }).await.unwrap().into_inner().job.unwrap()
    }

    pub async fn all_jobs(&self) -> Vec<Job> {
        self.client.jobs().list_jobs(ListJobsRequest::default()).await.unwrap().into_inner().jobs
    }

    pub async fn allow(&self, relation: &str, object: &str, subject: &str) {
        let (relation, object, subject) = (relation.into(), object.into(), subject.into());
        self.client
            .access()
            .grant(muster::Permission { relation, object, subject, ..Default::default() })
            .await
            .unwrap();
    }

    /// Once the job has closed.
    async fn job_events(&self, id: &str, since_seq: u64) -> Vec<JobEvent> {
        let request = StreamJobEventsRequest { job_id: id.into(), since_seq };
        let events = self.client.jobs().stream_job_events(request).await.unwrap().into_inner();
        in_time("the job's close", events.map(|next| next.unwrap().event.unwrap()).collect()).await
    }
}

#[tokio::test]
async fn a_job_opened_with_a_verifier_is_verified_and_delivered_and_its_events_end_with_the_close() {
    use JobState::*;
    let tenant = Tenant::new().await;
    let acceptance = Acceptance { verifier_component: "tool/verifier".into(), passing_score: 0.5, max_passes: 2 };
    let sent = JobSpec { acceptance: Some(acceptance), ..spec("Keep {{vars.x}} and {{nodes.y}} as they are.") };
    let job = tenant.open(opening(sent.clone())).await;
    assert_eq!((job.state(), job.spec.as_ref()), (Open, Some(&sent)));

    let mut worker = tenant.worker().await;
    let work = async {
        assert_eq!(worker.turn().await.message, sent.goal);
        worker.verify(json!({"pass": false, "score": 0, "report": "not yet"})).await;
        worker.turn().await;
        worker.verify(json!({"pass": true, "score": 0.9})).await;
        worker.deliver().await;
    };
    let (events, ()) = tokio::join!(tenant.job_events(&job.id, 0), work);
    let expected = [
        (Kind::Opened, Open),
        (Kind::State, Working),
        (Kind::State, Waiting),
        (Kind::Input, Working),
        (Kind::State, Working),
        (Kind::State, Waiting),
        (Kind::Deliverable, Waiting),
        (Kind::Closed, Closed),
    ];
    assert_eq!(outline(&events), expected);
    assert!(events.iter().map(|event| event.seq).eq(1..=8));
    assert!(events[2].message.starts_with("All fixed"));
    assert_eq!(events[3].input.as_ref().unwrap().message, "not yet");
    assert_eq!(events[6].deliverable.as_ref().unwrap().commit, commit(2));
    assert_eq!((events[7].verdict(), events[7].score), (JobVerdict::Accomplished, 0.9));
    assert_eq!(tenant.job_events(&job.id, 5).await, events[5..]);
    assert_eq!(tenant.job_events(&job.id, 99).await, []);

    assert_eq!(tenant.job_now(&job.id).await.attempts, 2);
    let runs = tenant.client.runs().list_runs(muster::ListRunsRequest::default()).await.unwrap().into_inner();
    assert_eq!(runs.runs, []);
}

#[tokio::test]
async fn inputs_get_a_turn_each_in_order_and_a_closed_job_takes_none() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let job = tenant.open(opening(spec("Begin."))).await;
    worker.turn().await;
    assert_eq!(tenant.job_now(&job.id).await.state(), JobState::Waiting);

    let long = "é".repeat(100_000);
    for message in ["second", &long] {
        tenant.client.jobs().send_input(input(&job, message, "")).await.unwrap();
        assert_eq!(tenant.job_now(&job.id).await.state(), JobState::Working);
    }
    assert_eq!([worker.turn().await.message, worker.turn().await.message], ["second", &long]);
    let too_long = input(&job, &"x".repeat((16 << 20) + 1), "");
    refused(tenant.client.jobs().send_input(too_long).await, Code::InvalidArgument, "16 MiB");

    tenant.client.jobs().close_job(closing(&job, JobVerdict::Failed, "")).await.unwrap();
    refused(tenant.client.jobs().send_input(input(&job, "more", "")).await, Code::FailedPrecondition, "closed");
    let inputs = tenant.job_events(&job.id, 0).await.into_iter().filter_map(|event| Some(event.input?.message));
    assert!(inputs.eq(["second", &long]));
}

#[tokio::test]
async fn a_repeat_under_the_same_key_changes_nothing_and_another_request_is_refused() {
    let tenant = Tenant::new().await;
    let mut jobs = tenant.client.jobs();
    let keyed = |goal| OpenJobRequest { idempotency_key: "k".into(), ..opening(spec(goal)) };
    let (job, again) = tokio::join!(tenant.open(keyed("Begin.")), tenant.open(keyed("Begin.")));
    let mut by_metadata = Request::new(opening(spec("Begin.")));
    by_metadata.metadata_mut().insert("idempotency-key", "k".parse().unwrap());
    let third = jobs.open_job(by_metadata).await.unwrap().into_inner().job.unwrap();
    assert_eq!([&again.id, &third.id], [&job.id; 2]);
    refused(jobs.open_job(keyed("Something else.")).await, Code::AlreadyExists, "idempotency key");
    let ada = tenant.client_for("user/ada", "admin", "").await;
    assert_ne!(ada.jobs().open_job(keyed("Begin.")).await.unwrap().into_inner().job.unwrap().id, job.id);

    let sent = jobs.send_input(input(&job, "more", "k")).await.unwrap().into_inner();
    refused(jobs.send_input(input(&job, "other", "k")).await, Code::AlreadyExists, "idempotency key");
    for _ in 0..2 {
        jobs.close_job(closing(&job, JobVerdict::Failed, "k")).await.unwrap();
    }
    refused(jobs.close_job(closing(&job, JobVerdict::Accomplished, "k")).await, Code::FailedPrecondition, "closed");
    assert_eq!(jobs.send_input(input(&job, "more", "k")).await.unwrap().into_inner(), sent);
    let kinds: Vec<_> = tenant.job_events(&job.id, 0).await.iter().map(JobEvent::kind).collect();
    assert_eq!(kinds, [Kind::Opened, Kind::Input, Kind::State, Kind::Closed]);
}

#[tokio::test]
async fn a_form_is_told_every_violation_and_opening_reports_the_same() {
    let tenant = Tenant::new().await;
    let mut bad = JobSpec { credential_names: vec!["nope".into()], inputs: vec!["finding-7".into()], ..spec(" ") };
    bad.repositories[0].connector_ref = "gti".into();
    bad.acceptance = Some(Acceptance { verifier_component: "shell/x".into(), ..Default::default() });
    let validate = async |client: &musterd::client::Client, spec: &JobSpec| {
        let request =
            muster::ValidateJobRequest { bank_id: "fixers".into(), spec: Some(spec.clone()), ..Default::default() };
        let found = client.tenant().validate_job(request).await.unwrap().into_inner().violations;
        found.into_iter().map(|violation| violation.field).collect::<Vec<_>>()
    };
    let expected = [
        "spec.repositories[0].connector_ref",
        "spec.credential_names[0]",
        "spec.inputs[0]",
        "spec.goal",
        "spec.acceptance.verifier_component",
    ];
    assert_eq!(validate(&tenant.client, &bad).await, expected);
    let refusal = tenant.client.jobs().open_job(opening(bad)).await.unwrap_err();
    let fields = refusal.get_details_bad_request().unwrap().field_violations.into_iter().map(|each| each.field);
    assert!(refusal.code() == Code::InvalidArgument && fields.eq(expected), "{refusal:?}");

    assert!(validate(&tenant.client, &spec("Fix it.")).await.is_empty());
    assert_eq!(validate(&tenant.client_for("user/ada", "member", "").await, &spec("Fix it.")).await, ["bank_id"]);
    assert_eq!(tenant.all_jobs().await, []);
}

#[tokio::test]
async fn opening_takes_can_send_and_gives_no_right_to_close() {
    let tenant = Tenant::new().await;
    let mut ada = tenant.client_for("user/ada", "member", "").await.jobs();
    let others = tenant.open(opening(spec("Mine."))).await;
    refused(ada.open_job(opening(spec("Go."))).await, Code::NotFound, "no bank");
    assert_eq!(ada.list_jobs(ListJobsRequest::default()).await.unwrap().into_inner().jobs, []);
    refused(ada.send_input(input(&others, "hello", "")).await, Code::NotFound, "no job");

    tenant.allow("can_read", "bank/fixers", "user/ada").await;
    refused(ada.open_job(opening(spec("Go."))).await, Code::PermissionDenied, "can_send");
    refused(ada.send_input(input(&others, "hello", "")).await, Code::PermissionDenied, "can_send");

    tenant.allow("can_send", "bank/fixers", "user/ada").await;
    let acceptance = Some(Acceptance { verifier_component: "agent/judge".into(), ..Default::default() });
    refused(ada.open_job(opening(JobSpec { acceptance, ..spec("Go.") })).await, Code::PermissionDenied, "can_execute");
    let job = ada.open_job(opening(spec("Go."))).await.unwrap().into_inner().job.unwrap();
    refused(ada.close_job(closing(&job, JobVerdict::Accomplished, "")).await, Code::PermissionDenied, "can_close");
}

#[tokio::test]
async fn a_job_node_shows_its_filled_goal_its_place_and_the_jobs_of_earlier_tries() {
    let tenant = Tenant::new().await;
    let mut worker = tenant.worker().await;
    let mut mission = job_mission(&[
        ("/dependencies", json!(["scan"])),
        ("/job_config/job/goal", json!("Fix {{nodes.scan.finding}}.")),
        ("/job_config/max_passes", json!(1)),
        ("/retry_policy", json!({"max_retries": 1})),
    ]);
    mission["nodes"]["scan"] = tool_node(json!({"finding": "the leak"}), &[]);
    let run = tenant.start(&mission).await;
    worker.step(usual_answer).await;
    let first = worker.turn().await;
    worker.verify(json!({"pass": false, "score": 0})).await;
    assert!(matches!(worker.assignment().await.work, Some(Work::Turn(turn)) if turn.job_id != first.job_id));

    let jobs = tenant.all_jobs().await;
    assert_eq!(jobs.iter().map(Job::state).collect::<Vec<_>>(), [JobState::Working, JobState::Closed]);
    let spec = jobs[1].spec.as_ref().unwrap();
    assert_eq!(spec.goal, "Fix the leak.");
    assert_eq!(musterd::proto::typed::object(&spec.context), json!({"mission_run_id": run, "node_id": "fix"}));
    assert_eq!(tenant.job_events(&first.job_id, 0).await.last().unwrap().verdict(), JobVerdict::Failed);
}

#[tokio::test]
async fn a_mission_cannot_use_a_tool_that_it_blocks() {
    let tenant = Tenant::new().await;
    let mut mission = job_mission(&[]);
    mission["constraints"] = json!({"blocked_tools": ["verifier"]});
    let started = tenant.client.runs().start_run(super::tenant::start_request(&mission)).await;
    refused(started, Code::FailedPrecondition, "verifier_component: tool `verifier` is among");
}
