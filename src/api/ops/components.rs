//! Tools, agents and plugins written by others. Each instance is a worker that serves one queue, a call at a time.

use std::time::Duration;

use tokio::time::Instant;
use tonic::Status;

use super::{Ops, accept};
use crate::{
    api::{
        error::{Result, invalid, parse},
        link::{prompt::Prompt, result},
        view::{answer, payload::Payload},
    },
    auth::{Caller, Grant, Need, permit},
    engine::{Brief, Holder, Outcome, Purpose, Queue},
    proto::gibson::component::v1 as proto,
    store::{Attachments, Lessee, Profile},
    types::{Component, ComponentKind, Mask, WorkId, WorkerId, limits::DESCRIPTION_BYTES},
};

const DEFAULT_POLL: Duration = Duration::from_secs(20);
const LONGEST_POLL: Duration = Duration::from_secs(30);

/// How long work may take that has no timeout of its own. An agent has for as long as it is heard from.
fn default_wait(kind: ComponentKind) -> Option<Duration> {
    match kind {
        ComponentKind::Tool => Some(Duration::from_mins(5)),
        ComponentKind::Plugin => Some(Duration::from_mins(1)),
        ComponentKind::Agent => None,
    }
}

fn milliseconds(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

fn served_by(caller: &Caller) -> &Component {
    caller.component().expect("only components may poll")
}

/// The profile as others may be shown it.
pub(super) fn described(mask: &Mask, mut profile: Profile) -> Result<Profile> {
    let Profile { version, description, endpoint, capabilities, health, state: _, script_modes: _ } = &mut profile;
    let mut bytes = 0;
    for text in [version, description, endpoint, health].into_iter().chain(capabilities) {
        bytes += text.len() + 1;
        *text = mask.text(std::mem::take(text));
    }
    if bytes > DESCRIPTION_BYTES {
        let limit = DESCRIPTION_BYTES / 1024;
        return Err(Status::resource_exhausted(format!("what a component says of itself may be at most {limit} KiB")));
    }
    Ok(profile)
}

impl Ops {
    pub async fn register_component(
        &self,
        caller: &Caller,
        mut request: proto::RegisterComponentRequest,
    ) -> Result<proto::RegisterComponentResponse> {
        accept(caller, Need::Poll, &request)?;
        let kind = request.kind.parse().map_err(|_| invalid("kind", "use tool, agent or plugin"))?;
        permit(caller, Need::Serve(&Component { kind, name: parse("name", &request.name)? }))?;
        let profile = Profile {
            version: request.version,
            description: request.metadata.remove("description").unwrap_or_default(),
            endpoint: request.metadata.remove("endpoint").unwrap_or_default(),
            capabilities: request.capabilities,
            ..Profile::default()
        };
        let (profile, instance) = (described(&self.mask(&caller.tenant).await?, profile)?, WorkerId::generate());
        self.keep_instance(caller, instance).await?;
        self.store.put_profile(instance, None, &profile).await?;
        let beat = self.store.settings.lease / 3;
        Ok(proto::RegisterComponentResponse {
            instance_id: instance.to_string(),
            heartbeat_interval_ms: milliseconds(beat),
            poll_interval_ms: milliseconds(beat.min(Duration::from_secs(1))),
            poll_timeout_ms: milliseconds(DEFAULT_POLL),
            config: Default::default(),
        })
    }

    async fn keep_instance(&self, caller: &Caller, instance: WorkerId) -> Result<()> {
        let queue = Queue::Component(served_by(caller).clone());
        Ok(self.store.heartbeat(&caller.tenant, instance, &caller.principal, &[queue]).await?)
    }

    /// The caller's instance, which is thereby known to be alive. `None`: it must register again.
    async fn hear_instance(&self, caller: &Caller, id: &str) -> Result<Option<WorkerId>> {
        let Ok(instance) = id.parse() else { return Ok(None) };
        let heard = self.store.hear((&caller.tenant, &caller.principal, instance), async {
            if !self.store.knows_instance(&caller.tenant, &caller.principal, instance).await? {
                return Ok(false);
            }
            self.keep_instance(caller, instance).await.map(|()| true)
        });
        Ok(heard.await?.then_some(instance))
    }

    pub async fn heartbeat(
        &self,
        caller: &Caller,
        request: proto::HeartbeatRequest,
    ) -> Result<proto::HeartbeatResponse> {
        accept(caller, Need::Presence, &request)?;
        if caller.member().is_some() {
            return self.member_heartbeat(caller, request).await;
        }
        let Some(instance) = self.hear_instance(caller, &request.instance_id).await? else {
            return Ok(proto::HeartbeatResponse::default());
        };
        let profile = self.store.profile(instance).await?.unwrap_or_default();
        if profile.health != request.health_status {
            let profile = Profile { health: request.health_status, ..profile };
            self.store.put_profile(instance, None, &described(&self.mask(&caller.tenant).await?, profile)?).await?;
        }
        Ok(proto::HeartbeatResponse { registered: true, ..Default::default() })
    }

    pub async fn poll_work(&self, caller: &Caller, request: proto::PollWorkRequest) -> Result<proto::PollWorkResponse> {
        accept(caller, Need::Poll, &request)?;
        let asked = u64::try_from(request.timeout_ms).ok().filter(|&asked| asked > 0).map(Duration::from_millis);
        let until = Instant::now() + asked.unwrap_or(DEFAULT_POLL).min(LONGEST_POLL);
        let poll = async {
            loop {
                let instance = self.hear_instance(caller, &request.instance_id).await?;
                let instance =
                    instance.ok_or_else(|| Status::not_found("the instance is not known; register again"))?;
                let wait = until.duration_since(Instant::now()).min(self.slice());
                let (ops, caller) = (self.clone(), caller.clone());
                let work = self.hand_over(async move { ops.lease_to(&caller, instance, wait).await }).await?;
                if work.is_some() || Instant::now() >= until {
                    return Ok(work.unwrap_or_default());
                }
            }
        };
        tokio::select! {
            biased;
            interruption = self.interruption(caller) => Err(interruption),
            polled = poll => polled,
        }
    }

    async fn lease_to(
        &self,
        caller: &Caller,
        worker: WorkerId,
        wait: Duration,
    ) -> Result<Option<(Brief, proto::PollWorkResponse)>> {
        let (component, holder) =
            (served_by(caller), Holder { worker, member: None, external: true, remote: false, sandbox: None });
        let lane = (caller.tenant.clone(), Queue::Component(component.clone()));
        let claim = self.store.claim(&lane, holder, default_wait(component.kind), wait);
        let Some(brief) = claim.await? else { return Ok(None) };
        self.store.remember_lessee(&brief, &caller.principal);
        let work = self.dispatch(&brief, async {
            let job = brief.job.as_ref().map(|job| job.id);
            let grant = self.sign(&brief, Grant::work(&brief.origin, component.clone(), brief.id, job)).await?;
            let server = self.url(caller.reached_at.clone());
            let prompt = Prompt::read(&self.store, &brief).await?;
            let run_number = match (component.kind, brief.origin.purpose) {
                (ComponentKind::Agent, Purpose::Mission) => {
                    self.store.number_of_run(&caller.tenant, brief.id.run).await?
                }
                _ => 1,
            };
            Payload { brief: &brief, prompt, component, grant, server, run_number }.work()
        });
        match work.await {
            Ok(work) => Ok(work.map(|work| (brief, work))),
            Err(status) => self.give_back(&brief).await.and(Err(status)),
        }
    }

    /// A result that is sent again is answered as the first was, and changes nothing.
    pub async fn submit_result(
        &self,
        caller: &Caller,
        request: proto::SubmitResultRequest,
    ) -> Result<proto::SubmitResultResponse> {
        accept(caller, Need::Poll, &request)?;
        let work: WorkId = parse("work_id", &request.work_id)?;
        let Some(Lessee { worker, subject, verifies }) = self.store.lessee(&caller.tenant, work).await? else {
            let repeat = (Outcome::Interrupted, Attachments::default());
            self.store.answer(&caller.tenant, WorkerId(Default::default()), work, repeat).await?;
            return Ok(proto::SubmitResultResponse {});
        };
        if subject.as_ref() != Some(&caller.principal) {
            return Err(Status::not_found(format!("{} does not have the work {work}", caller.principal)));
        }
        let reported = answer::read(served_by(caller).kind, verifies, request);
        let result = result::read(&self.store, work.run, &self.mask(&caller.tenant).await?, Some(reported)).await?;
        self.store.answer(&caller.tenant, worker, work, result).await?;
        Ok(proto::SubmitResultResponse {})
    }
}
