//! A job's turn, verification or delivery, as its worker is sent it.

use super::{
    Link,
    assignment::Needs,
    prompt::{Prompt, judging},
};
use crate::{
    api::{error::Result, view},
    engine::{Brief, Job, Step},
    plan::{JobSpec, loops::LoopRole},
    proto::muster::{self, assignment::Work},
    store::Catalog,
    types::{ComponentKind, WorkId, model::Driver},
};

impl Link {
    pub(super) async fn job_work<'a>(
        &'a self,
        catalog: &Catalog,
        brief: &Brief,
        (spec, job): (&'a JobSpec, &Job),
        prompt: &Prompt<'_>,
    ) -> Result<(Work, Needs<'a>)> {
        let (mut work, mut needs) = if brief.step == Step::Verify {
            self.verification(spec, job, prompt)?
        } else {
            // Members run the agent that their bank has now.
            let bound = brief.bank();
            let now = bound.and_then(|bound| catalog.banks.get(&bound.id.to_string())).map(|bank| &bank.agent);
            let agent = now.or(bound.map(|bound| &bound.agent)).map_or("", |agent| agent);
            let mut needs = Needs::of_agent(self.worker.agents.get(agent));
            // A delivery gets whatever the agent had, to search the commits for it.
            needs.secrets.extend(spec.credential_names.iter().map(String::as_str));
            match brief.step {
                Step::Deliver => {
                    let requests = self.merge_requests(brief, (spec, job), prompt).await?;
                    (delivery(spec, job, requests, is_subticket(brief)), needs)
                }
                _ => {
                    let offer = self.worker.agents.get(agent);
                    let converses =
                        offer.is_some_and(|offer| offer.driver.parse().is_ok_and(|it| Driver::Command != it));
                    let opening = if converses { prompt.reminder(spec, job)? } else { String::new() };
                    (turn(brief, spec, job, agent, prompt.message(spec, job).await?, opening), needs)
                }
            }
        };
        needs
            .connectors
            .extend(spec.repositories.iter().filter(|_| !job.external).map(|repository| &*repository.connector));
        if let Work::Turn(muster::Turn { repositories, .. })
        | Work::Verification(muster::Verification { repositories, .. })
        | Work::Delivery(muster::Delivery { repositories, .. }) = &mut work
        {
            repositories
                .iter_mut()
                .for_each(|repository| repository.fallback_branch = view::fallback_branch(&brief.plan));
        }
        Ok((work, needs))
    }

    fn verification(&self, spec: &JobSpec, job: &Job, prompt: &Prompt<'_>) -> Result<(Work, Needs<'_>)> {
        let question = prompt.question(spec, job, None)?;
        let mut verification = muster::Verification {
            job_id: job.id.to_string(),
            // An external member's commits are not here, and a check of the base alone must not pass for them.
            repositories: if job.external { Vec::new() } else { repositories(spec, job) },
            commits_withheld: job.external && !spec.repositories.is_empty(),
            protection: protection(job),
            ..Default::default()
        };
        let needs = match job.verifier(spec).map(|verifier| &verifier.component) {
            Some(verifier) if verifier.kind == ComponentKind::Agent => {
                (verification.agent, verification.message) = (verifier.name.to_string(), judging(&question));
                Needs::of_agent(self.worker.agents.get(&verifier.name))
            }
            Some(verifier) => {
                (verification.tool, verification.question_json) = (verifier.name.to_string(), question);
                Needs::of_tool(self.worker.tools.get(&verifier.name))
            }
            None => Needs::default(),
        };
        Ok((Work::Verification(verification), needs))
    }
}

fn turn(brief: &Brief, spec: &JobSpec, job: &Job, agent: &str, message: String, opening: String) -> Work {
    // A subticket that was sent back gets a new checkout, with the branches that it is to merge.
    let resumes = job
        .checkpoint
        .as_ref()
        .filter(|_| job.checkpoint != job.handed_in)
        .map(|from| WorkId { lease: from.lease, ..brief.id }.to_string());
    let mut repositories = repositories(spec, job);
    for repository in &mut repositories {
        repository.others = job.others.iter().map(view::tip).collect();
    }
    Work::Turn(muster::Turn {
        job_id: job.id.to_string(),
        agent: agent.to_owned(),
        number: job.turns + 1,
        message,
        opening,
        repositories,
        state: job.checkpoint.as_ref().and_then(|checkpoint| checkpoint.state).map(view::part),
        credential_names: spec.credential_names.clone(),
        resumes: resumes.unwrap_or_default(),
        session: job.conversation().cloned().unwrap_or_default(),
        mode: spec.mode.to_string(),
        ticket: is_subticket(brief),
    })
}

fn delivery(spec: &JobSpec, job: &Job, merge_requests: Vec<muster::MergeRequest>, optional: bool) -> Work {
    Work::Delivery(muster::Delivery {
        job_id: job.id.to_string(),
        branch: job.id.branch(),
        repositories: job.to_deliver(spec).map(|(repository, _)| view::repository(repository, job)).collect(),
        protection: protection(job),
        merge_requests,
        optional,
    })
}

fn is_subticket(brief: &Brief) -> bool {
    brief.plan.nodes[brief.node].role() == Some(LoopRole::Subticket)
}

fn repositories(spec: &JobSpec, job: &Job) -> Vec<muster::Repository> {
    spec.repositories.iter().map(|repository| view::repository(repository, job)).collect()
}

fn protection(job: &Job) -> Option<muster::Protection> {
    job.protection.clone().map(|fixed| muster::Protection { protect: fixed.protect, unprotect: fixed.unprotect })
}
