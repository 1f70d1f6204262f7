//! 50 and 500 external members, each with its own connection and stream, at work on one run of 20 jobs for each.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use musterd::client::Client;

use crate::{
    figures::Figures,
    stage::{Setting, Stage, call},
};

const JOBS_PER_MEMBER: usize = 20;

pub async fn measure(setting: &Setting) -> Result<()> {
    let mut figures = Figures::new(setting, None);
    for members in [50, 500] {
        let stage = Stage::new(setting).await?;
        figures.server = stage.process();
        figures.about("", members);
        one(&stage, &mut figures, members).await?;
    }
    Ok(())
}

async fn one(stage: &Stage, figures: &mut Figures<'_>, count: usize) -> Result<()> {
    let client = &stage.client;
    call!(client.tenant(), apply_config, {"banks": [{"name": "bank", "agent": "agent", "members": 1, "external": true}]});
    let add = async |_| {
        let added = call!(client.tenant(), add_member, {"bank": "bank"});
        let member = stage.connect(Some(&added.grant.unwrap_or_default().token))?;
        let inputs = call!(member.harness(), subscribe_input, {});
        anyhow::Ok((member, inputs))
    };
    let added = figures.once("all join", async || try_join_all((0..count).map(add)).await).await?;
    let (members, mut streams): (Vec<_>, Vec<_>) = added.into_iter().unzip();

    let node = |node| format!("  n{node}: {{type: NODE_TYPE_JOB, job_config: {{bank: bank, job: {{goal: Go.}}}}}}\n");
    stage.apply(&format!("name: jobs\nnodes:\n{}", String::from_iter((0..count * JOBS_PER_MEMBER).map(node)))).await?;
    figures.once("open the jobs", async || stage.start("jobs").await).await?;
    let pull = async |member: &Client| loop {
        if let Some(job) = call!(member.harness(), pull_job, {}).job {
            return anyhow::Ok(job.id);
        }
    };
    let jobs = figures.once("all pull a job", async || try_join_all(members.iter().map(pull)).await).await?;
    ensure!(std::collections::HashSet::<_>::from_iter(&jobs).len() == count, "two members have one job");
    let each = || members.iter().zip(&jobs);

    let beat = async |(member, job): (&Client, &String)| {
        Ok::<_, anyhow::Error>(
            call!(member.components(), heartbeat, {"instance_id": "bench", "member": {"jobs_in_flight": 1, "active_job_ids": [job]}}),
        )
    };
    figures.once("all send a heartbeat", async || try_join_all(each().map(beat)).await).await?;
    let report = async |(member, job): (&Client, &String)| {
        anyhow::Ok(
            call!(member.harness(), report_job_state, {"job_id": job, "state": "JOB_STATE_WAITING", "reply": "Done."}),
        )
    };
    figures.once("all end a turn", async || try_join_all(each().map(report)).await).await?;
    let send = async |job: &String| anyhow::Ok(call!(client.jobs(), send_input, {"job_id": job, "message": "More."}));
    let deliver = async || {
        try_join_all(jobs.iter().map(send)).await?;
        for (stream, job) in streams.iter_mut().zip(&jobs) {
            let input = loop {
                if let Some(input) = stream.message().await?.context("a member's stream ended")?.input {
                    break input;
                }
            };
            ensure!(input.job_id == *job && input.message.contains("More."), "a member got the wrong input");
        }
        Ok(())
    };
    figures.once("all get an input", deliver).await?;

    let list = async || Ok(call!(client.banks(), list_members, {"bank_id": "bank"}).members);
    let listed = figures.often("ListMembers", list).await?;
    ensure!(listed.iter().filter(|member| member.status.iter().any(|is| is.jobs_in_flight == 1)).count() == 50);
    let listed = figures.often("ListJobs", async || Ok(call!(client.jobs(), list_jobs, {}).jobs)).await?;
    ensure!(listed.len() == 50, "{} jobs are listed", listed.len());
    figures.often("GetJob", async || Ok(call!(client.jobs(), get_job, {"job_id": jobs[0]}))).await?;
    figures.often("bank page", async || stage.page("/banks/bank", "/jobs/", 25).await).await?;
    figures.often("job page", async || stage.page(&format!("/jobs/{}", jobs[0]), "Done.", 1).await).await
}
