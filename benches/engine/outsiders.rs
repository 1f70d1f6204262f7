//! Tools and members that speak the published methods as `docs/components.md` describes them, and answer at once.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use musterd::{
    client::Client,
    proto::{
        gibson::{
            component::v1::{HeartbeatRequest, PollWorkRequest, RegisterComponentRequest, SubmitResultRequest},
            harness::v1::{PullJobRequest, ReportDeliverableRequest, ReportJobStateRequest, SubscribeInputRequest},
            job::v1::{Deliverable, DeliverableKind, Input, InputKind, JobState},
        },
        muster::AddMemberRequest,
        typed,
    },
};
use serde_json::json;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{interval, sleep},
};

use crate::{
    payload::{commit, payload, report, run_of},
    stage,
    verify_loop::{FORGE, IN_FLIGHT, MEMBERS},
};

/// After a pull that gave nothing.
const PAUSE: Duration = Duration::from_millis(20);

pub async fn serve(admin: Client) -> Result<()> {
    let mut tasks = JoinSet::new();
    for name in ["scanner", "verifier"] {
        let client = admin.with_token(&stage::issue(&admin, &format!("component/tool/{name}")).await?)?;
        for _ in 0..IN_FLIGHT {
            tasks.spawn(tool(client.clone(), name));
        }
    }
    for _ in 0..MEMBERS {
        let added = admin.tenant().add_member(AddMemberRequest { bank: "fixers".into(), ..Default::default() }).await?;
        let client = admin.with_token(&added.into_inner().grant.context("no grant")?.token)?;
        let member = Member { client, jobs: Mutex::default(), slots: Semaphore::new((IN_FLIGHT / MEMBERS) as usize) };
        tasks.spawn(async move { tokio::try_join!(member.pull(), member.follow(), member.beat()).map(drop) });
    }
    println!("ready");
    tasks.join_next().await.context("nothing was started")??
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Execute {
    input_json: String,
}

async fn tool(client: Client, name: &str) -> Result<()> {
    let registration = RegisterComponentRequest { kind: "tool".into(), name: name.into(), ..Default::default() };
    let instance_id = client.components().register_component(registration).await?.into_inner().instance_id;
    loop {
        let poll = PollWorkRequest { instance_id: instance_id.clone(), timeout_ms: 0 };
        let work = client.components().poll_work(poll).await?.into_inner();
        if work.work_id.is_empty() {
            continue;
        }
        let (run, Execute { input_json }) = (run_of(&work.work_id), serde_json::from_slice(&work.payload)?);
        let output =
            if name == "scanner" { json!(payload(run, "scan", 0)).to_string() } else { report(run, &input_json)? };
        let result = json!({"outputJson": output}).to_string().into();
        client.components().submit_result(SubmitResultRequest { work_id: work.work_id, result, error: None }).await?;
    }
}

struct Member {
    client: Client,
    /// Each with its run, and the number of its turns so far.
    jobs: Mutex<HashMap<String, (String, u32)>>,
    slots: Semaphore,
}

impl Member {
    async fn beat(&self) -> Result<()> {
        let mut every = interval(Duration::from_secs(10));
        loop {
            every.tick().await;
            self.client.components().heartbeat(HeartbeatRequest::default()).await?;
        }
    }

    async fn pull(&self) -> Result<()> {
        let pulled = futures_util::stream::try_unfold((), |()| async {
            self.slots.acquire().await?.forget();
            loop {
                match self.client.harness().pull_job(PullJobRequest::default()).await?.into_inner().job {
                    Some(job) => return anyhow::Ok(Some((job, ()))),
                    None => sleep(PAUSE).await,
                }
            }
        });
        let first_turns = pulled.try_for_each_concurrent(None, |job| async move {
            let run = job.spec.and_then(|mut spec| spec.context.remove("mission_run_id")).context("it names no run")?;
            let run = serde_json::from_value(typed::json(&run))?;
            self.jobs.lock().expect("nothing panics with it").insert(job.id.clone(), (run, 0));
            self.turn(job.id, false).await
        });
        first_turns.await
    }

    async fn follow(&self) -> Result<()> {
        let inputs = self.client.harness().subscribe_input(SubscribeInputRequest::default()).await?.into_inner();
        let turns = inputs.err_into().try_for_each_concurrent(None, |sent| async move {
            let input: Input = sent.input.context("an empty input")?;
            let wraps_up = input.kind() == InputKind::WrapUp;
            self.turn(input.job_id, wraps_up).await
        });
        turns.await
    }

    async fn turn(&self, job_id: String, wraps_up: bool) -> Result<()> {
        let (run, turns) = {
            let mut jobs = self.jobs.lock().expect("nothing panics with it");
            let (run, turns) = jobs.remove(&job_id).context("an input for a job that it does not have")?;
            jobs.extend((!wraps_up).then(|| (job_id.clone(), (run.clone(), turns + 1))));
            (run, turns)
        };
        let state = |state: JobState| ReportJobStateRequest {
            job_id: job_id.clone(),
            state: state.into(),
            ..Default::default()
        };
        let mut waiting = state(JobState::Waiting);
        self.client.harness().report_job_state(state(JobState::Working)).await?;
        if wraps_up {
            self.slots.add_permits(1);
            let deliverable = Some(Deliverable {
                kind: DeliverableKind::PushBranch.into(),
                r#ref: format!("job/{job_id}"),
                commit: commit(&run, turns),
                url: format!("{FORGE}/{}", payload(&run, "deliver", 0)),
                ..Default::default()
            });
            let request = ReportDeliverableRequest { job_id: job_id.clone(), deliverable, context: None };
            self.client.harness().report_deliverable(request).await?;
        } else {
            waiting.reply = payload(&run, "turn", turns + 1).into();
        }
        self.client.harness().report_job_state(waiting).await?;
        Ok(())
    }
}
