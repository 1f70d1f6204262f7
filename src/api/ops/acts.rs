//! What a worker does for its agent, with the rights of the agent's turn, and a person's answer to a tool call.

use std::sync::Arc;

use tonic::Status;

use super::{Ops, accept, credentials::Use, metering::not_held};
use crate::{
    api::{
        error::{Result, invalid, parse},
        headers::Headers,
        view,
    },
    auth::{Actor, Caller, Grant, JobRef, Need, permit},
    engine::{Command, JobCommand, PermissionAnswer, PermissionRequest, Prompt, Run, Step},
    plan::{NodeIndex, NodeKind},
    proto::{
        gibson::{
            harness::v1::{DelegateToAgentRequest, delegate_to_agent_request::Target},
            types::v1::{FindingStatus, Task},
        },
        muster::{self, ActResponse, act_request::Act},
        typed,
    },
    store::Attachments,
    types::{Component, ComponentKind, JobId, MemberId, Role, WorkId, limits::MIB, text},
};

const KEY_BYTES: usize = 256;
const TOOL_INPUT_BYTES: usize = MIB;

/// A live lease, and its run as it was when the request came.
struct Acting {
    work: WorkId,
    run: Arc<Run>,
    index: NodeIndex,
}

impl Acting {
    fn turn_of(&self) -> Result<JobId> {
        let node = &self.run.nodes[self.index];
        let job = node.job.as_ref().filter(|_| node.work.as_ref().is_some_and(|work| work.step == Step::Turn));
        job.map(|job| job.id).ok_or_else(|| Status::failed_precondition("only a job's turn may do this"))
    }

    /// The one that a member or a component written by others would hold in the agent's place.
    fn grant(&self) -> Result<Grant> {
        let (origin, node) = (&self.run.origin, &self.run.nodes[self.index]);
        if let (Ok(id), Some(job), Some((_, holder))) = (self.turn_of(), &node.job, node.lease()) {
            let sender = match &job.prompt {
                Prompt::Input(sent) => Actor::sender_of(sent),
                _ => Actor::starter_of(origin),
            };
            // A turn that has spilled has no member.
            let member = holder.member.unwrap_or(MemberId(holder.worker.0));
            return Ok(Grant::turn(&origin.tenant, member, self.work, id, sender));
        }
        let NodeKind::Agent { agent, .. } = &self.run.plan.nodes[self.index].kind else {
            return Err(Status::failed_precondition("only a job's turn or an agent node may do this"));
        };
        Ok(Grant::work(origin, Component { kind: ComponentKind::Agent, name: agent.clone() }, self.work, None))
    }
}

fn short(field: &str, text: String) -> Result<String> {
    let fits = (1..=KEY_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    fits.then_some(text).ok_or_else(|| invalid(field, format!("must be one line of 1 to {KEY_BYTES} bytes")))
}

impl Ops {
    pub async fn act(&self, caller: &Caller, request: muster::ActRequest) -> Result<ActResponse> {
        accept(caller, Need::Worker, &request)?;
        let work = parse("work_id", &request.work_id)?;
        let (run, index) = self.leased_run(caller, work).await?;
        let acting = Acting { work, run, index };
        let change = match request.act.ok_or_else(|| invalid("act", "this server does not know it"))? {
            // Nothing resumes the conversation of an agent node or a verifier.
            Act::Session(_) if acting.turn_of().is_err() => return Ok(ActResponse::default()),
            Act::Session(session) => JobCommand::Session(short("session", session)?),
            Act::Finding(change) => self.finding_change(&self.agent(caller, &acting).await?, change).await?,
            Act::Credential(name) => return self.credential(&self.agent(caller, &acting).await?, &acting, &name).await,
            Act::Delegate(task) => return self.delegate(&self.agent(caller, &acting).await?, work, task).await,
            Act::Permission(asked) => return self.ask_permission(caller, &acting, asked).await,
        };
        self.store.command(&caller.tenant, work.run, Command::Job(acting.turn_of()?, change)).await?;
        Ok(ActResponse::default())
    }

    /// The agent as a caller. It lasts no longer than its worker's own token.
    async fn agent(&self, worker: &Caller, acting: &Acting) -> Result<Caller> {
        let catalog = self.store.catalog(&worker.tenant).await?;
        let agent = acting.grant()?.into_caller(catalog, worker.expires);
        // To the worker, UNAUTHENTICATED would be about its own token.
        let revoked = |_| Status::permission_denied(format!("{} has been revoked", agent.actor().principal));
        agent.stands(&agent.catalog).map_err(revoked)?;
        Ok(agent)
    }

    async fn finding_change(&self, agent: &Caller, change: muster::FindingChange) -> Result<JobCommand> {
        let word = change.status.trim().to_lowercase();
        // What an agent is likeliest to call it.
        let word = if word == "fixed" { "closed" } else { &word };
        let all = (1..).map_while(|number| FindingStatus::try_from(number).ok()).map(i32::from);
        let all: Vec<_> = all.map(|status| (view::finding::status_word(status), status)).collect();
        let Some((_, status)) = all.iter().find(|(each, _)| *each == word) else {
            let words: Vec<_> = all.iter().map(|(word, _)| word.as_str()).collect();
            return Err(invalid("status", format!("use one of {}", words.join(", "))));
        };
        if self.store.findings(&agent.tenant, &[&change.id]).await?.is_empty() {
            return Err(Status::not_found(format!("there is no finding `{}`", text::line(&change.id, 80))));
        }
        Ok(JobCommand::FindingStatus { id: change.id, status: *status })
    }

    async fn credential(&self, agent: &Caller, acting: &Acting, name: &str) -> Result<ActResponse> {
        let job = acting.turn_of()?;
        let names = acting.run.job(job).map_or(&[][..], |(_, spec, _)| &spec.credential_names);
        // The job has a secret only while whoever opened it still may.
        let opener = Caller::starter_of(&acting.run.origin, agent.catalog.clone())?;
        let listed = names.iter().any(|each| each == name) && permit(&opener, Need::Resolve { secret: name }).is_ok();
        let text = self.reveal_for(agent, &agent.catalog, name, listed.then_some((job, Use::Listed))).await?;
        Ok(ActResponse { text, ..Default::default() })
    }

    async fn delegate(&self, agent: &Caller, work: WorkId, task: muster::Delegation) -> Result<ActResponse> {
        let target = match (task.bank.is_empty(), task.job_id.is_empty()) {
            (true, true) => None,
            (false, true) => Some(Target::BankId(task.bank)),
            (true, false) => Some(Target::JobId(task.job_id)),
            (false, false) => return Err(invalid("bank", "name a bank or a job, not both")),
        };
        let key = Headers::keyed(format!("{work} {}", short("key", task.key)?));
        let goal = Task { goal: self.mask(&agent.tenant).await?.text(task.goal), ..Default::default() };
        let request = DelegateToAgentRequest { name: task.agent, task: Some(goal), target, ..Default::default() };
        let answer = self.delegate_to_agent(agent, request, key).await?;
        let result = answer.result.unwrap_or_default();
        if let Some(error) = result.error {
            let job = if answer.job_id.is_empty() { String::new() } else { format!(" (job {})", answer.job_id) };
            return Err(Status::failed_precondition(text::line(&format!("it failed{job}: {}", error.message), 2_000)));
        }
        let output = result.output.as_ref().map(typed::json).unwrap_or_default();
        let reply = if answer.job_id.is_empty() { &output } else { &output["text"] };
        let text = reply.as_str().map_or_else(|| reply.to_string(), str::to_owned);
        Ok(ActResponse { text, job_id: answer.job_id, ..Default::default() })
    }

    async fn ask_permission(
        &self,
        worker: &Caller,
        acting: &Acting,
        asked: muster::PermissionRequest,
    ) -> Result<ActResponse> {
        let (work, job) = (acting.work, acting.turn_of()?);
        if asked.input_json.len() > TOOL_INPUT_BYTES {
            return Err(invalid("input_json", "is larger than the limit of 1 MiB, and nobody could read it"));
        }
        // Short enough to type, and never that of another attempt's request.
        let key = blake3::hash(format!("{work} {}", short("key", asked.key)?).as_bytes()).to_hex()[..10].to_owned();
        let (mask, mut attachments) = (self.mask(&worker.tenant).await?, Attachments::default());
        let (tool, input) = (short("tool", mask.text(asked.tool))?, attachments.text(mask.json(asked.input_json)));
        let ask =
            Command::AskPermission { lease: work.lease, request: PermissionRequest { key: key.clone(), tool, input } };
        let mut subscription = self.store.subscribe(work.run);
        let asked = self.store.command_with(&worker.tenant, work.run, None, ask, attachments).await?;

        let mut latest = Some(Run::clone(&asked));
        let answered = async {
            loop {
                let run = latest.as_ref().filter(|run| run.node_of_lease(work.lease).is_some());
                let run = run.ok_or_else(|| not_held(worker, work))?;
                let mut answers = run.job(job).into_iter().flat_map(|(.., job)| &job.permissions);
                if let Some((_, Some(answer))) = answers.find(|(request, _)| request.key == key) {
                    return Ok(ActResponse {
                        allowed: answer.allowed,
                        text: answer.message.clone(),
                        ..Default::default()
                    });
                }
                subscription.events_after(run.seq).await;
                while self.store.follow(work.run, &mut latest, |_, _, _| {}).await? {}
            }
        };
        tokio::select! {
            biased;
            answered = answered => answered,
            interruption = self.interruption(worker) => Err(interruption),
        }
    }

    pub async fn answer_permission(
        &self,
        caller: &Caller,
        request: muster::AnswerPermissionRequest,
    ) -> Result<muster::AnswerPermissionResponse> {
        accept(caller, Need::UserRole(Role::Member), &request)?;
        let (job, run) = self.job_of(caller, &request.job_id).await?;
        let catalog = self.store.recent_catalog(&caller.tenant, run.origin.revision).await?;
        permit(caller, Need::SendToJob(JobRef::of(&run, job, &catalog)))?;
        let message = self.mask(&caller.tenant).await?.text(request.message);
        let (id, allowed, by) = (request.request_id, request.allow, caller.principal.clone());
        let repeat = format!("{by} answers {job} {id} {allowed}");
        let answer = JobCommand::AnswerPermission(PermissionAnswer { key: id.clone(), allowed, by, message });
        let answer = Command::Job(job, answer);
        match self.store.command_with(&caller.tenant, run.id, Some(&repeat), answer, Attachments::default()).await {
            Err(crate::store::Error::Refused(crate::engine::Refusal::Stale)) => {
                Err(Status::failed_precondition(format!(
                    "no request `{}` is waiting; `muster job show {job}` shows the one that is",
                    text::line(&id, 80)
                )))
            }
            answered => Ok(answered.map(|_| muster::AnswerPermissionResponse {})?),
        }
    }
}
