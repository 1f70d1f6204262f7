//! External members: adding one, hearing from it, and knowing which jobs it has.

use std::{collections::BTreeMap, sync::Arc};

use tonic::Status;

use super::{Ops, accept, banks::NO_SPILL, components::described, leasing::unless_overtaken, tokens::lifetime};
use crate::{
    api::error::{Result, no_such, parse_optional},
    auth::{Caller, Grant, Need, Scope, permit},
    engine::{Command, Holder, Job, MemberReport, Queue, Refusal, Run, Step, Verdict},
    plan::{JobSpec, NodeIndex},
    proto::{
        gibson::{
            bank::v1::{self as proto, MemberState},
            component::v1::{HeartbeatRequest, HeartbeatResponse},
        },
        muster,
    },
    store::{self, Action, Bank, Deed, Holding, Profile},
    types::{BankId, JobId, MemberId, Principal, Role, Tenant, WorkerId, text},
};

/// A member is its own worker.
pub(super) fn holder(member: MemberId) -> Holder {
    Holder { worker: WorkerId(member.0), member: Some(member), external: true, remote: false, sandbox: None }
}

/// What a member is told of an error about the job that it named.
pub(super) fn of_job(id: &str, error: store::Error) -> Status {
    match error {
        store::Error::Refused(Refusal::NoSuchJob | Refusal::NoSuchRun) => {
            Status::not_found(format!("this member has no job `{}`", text::line(id, 80)))
        }
        error => error.into(),
    }
}

/// A job that a member has pulled.
pub(super) struct Pulled {
    pub id: JobId,
    pub run: Arc<Run>,
    pub node: NodeIndex,
}

impl Pulled {
    fn of(run: Arc<Run>, id: JobId) -> Option<Self> {
        Some(Self { id, node: run.job(id)?.0, run })
    }

    fn is_on(&self, bank: BankId) -> bool {
        self.run.job_spec(self.node).is_some_and(|(_, binding)| binding.id == bank)
    }

    pub fn parts(&self) -> (&JobSpec, &Job) {
        let (_, spec, job) = self.run.job(self.id).expect("it was found in this run");
        (spec, job)
    }

    /// Whether it is open or being wrapped up, and still the member's.
    pub fn is_held_by(&self, member: MemberId) -> bool {
        let (_, job) = self.parts();
        let delivering = job.is_accomplished() && self.run.nodes[self.node].work.is_some();
        job.external && job.seat == Some(member) && (job.closing.is_none() || delivering)
    }

    /// Why the member must drop it without a wrap-up, if it must.
    fn news(&self, member: MemberId) -> Option<String> {
        let (_, job) = self.parts();
        match job.closing.as_ref().map(|closing| closing.verdict) {
            _ if job.seat != Some(member) => Some("reassigned".to_owned()),
            None | Some(Verdict::Accomplished) => None,
            Some(verdict) => Some(verdict.to_string()),
        }
    }
}

impl Ops {
    pub async fn add_member(
        &self,
        caller: &Caller,
        request: muster::AddMemberRequest,
    ) -> Result<muster::AddMemberResponse> {
        accept(caller, Need::Role(Role::Admin), &request)?;
        let tenant = parse_optional("tenant", &request.tenant)?.unwrap_or_else(|| caller.tenant.clone());
        permit(caller, Need::Reach(&tenant))?;
        let lifetime = lifetime(request.lifetime)?;
        let workers = self.store.live_workers(&tenant).await?;
        let marked = self.store.edit_catalog(&tenant, &caller.principal, |edit| {
            let names = edit.catalog.banks.values().map(|bank| &*bank.name);
            let bank = edit.catalog.bank(&request.bank).cloned();
            let bank = bank.ok_or_else(|| Status::not_found(no_such("bank", &request.bank, names)))?;
            if bank.spill {
                return Err(Status::failed_precondition(NO_SPILL));
            }
            if !bank.external {
                if workers.iter().any(|worker| worker.queues.contains(&Queue::Delivery(bank.id))) {
                    return Err(Status::failed_precondition(format!(
                        "a worker runs the members of bank {}; give agent {} the driver \"external\" in its config",
                        bank.name, bank.agent
                    )));
                }
                edit.put(bank.id, &Bank { external: true, updated_at: edit.now, ..(*bank).clone() });
            }
            Ok(bank)
        });
        let (bank, member) = (marked.await?, MemberId::generate());
        let (grant, catalog) = (Grant::member(&tenant, member, bank.id), self.store.catalog(&tenant).await?);
        let (subject, now) = (grant.subject(), self.store.now());
        let issued = self.key.tokens.lasting_grant(grant, &catalog, now, lifetime);
        let deed = Deed::on_token(Action::IssueToken, issued.id, format!("member {member} of bank/{}", bank.name));
        self.store.audit(&tenant, &caller.principal, [deed]).await?;
        self.keep_member(&tenant, &subject, member, bank.id).await?;
        let launching = Profile { state: MemberState::Launching.into(), ..Profile::default() };
        self.store.put_profile(holder(member).worker, Some(bank.id), &launching).await?;
        Ok(muster::AddMemberResponse {
            member_id: member.to_string(),
            bank_id: bank.id.to_string(),
            grant: Some(muster::IssueTokenResponse {
                token: issued.token,
                expires_at: Some((now + lifetime).into()),
                token_id: issued.id.to_string(),
            }),
        })
    }

    async fn keep_member(&self, tenant: &Tenant, subject: &Principal, member: MemberId, bank: BankId) -> Result<()> {
        // Without its seated queue: work waits there only for want of a stream, and that wait must end.
        let queues = [Queue::Member(member), Queue::Bank(bank)];
        self.store.heartbeat(tenant, holder(member).worker, subject, &queues).await?;
        Ok(self.store.seat_external_member(bank, member).await?)
    }

    /// The member whose base grant this is, which is thereby known to be alive.
    pub(super) async fn hear_member(&self, caller: &Caller) -> Result<(MemberId, Arc<Bank>)> {
        let Scope::Member { member, bank } = caller.scope else { unreachable!("the caller has a base grant") };
        let bank = caller.catalog.banks.get(&bank.to_string()).expect("a grant ends with its bank").clone();
        if !bank.external {
            let why =
                format!("bank {} is no longer external; give agent {} the driver \"external\"", bank.name, bank.agent);
            return Err(Status::failed_precondition(why));
        }
        let heard = self.store.hear((&caller.tenant, &caller.principal, holder(member).worker), async {
            self.keep_member(&caller.tenant, &caller.principal, member, bank.id).await?;
            let profile = self.store.profile(holder(member).worker).await?;
            if profile.is_none_or(|profile| profile.state == i32::from(MemberState::Launching)) {
                self.store.put_profile(holder(member).worker, Some(bank.id), &Profile::default()).await?;
            }
            Result::Ok(true)
        });
        heard.await?;
        Ok((member, bank))
    }

    pub(super) async fn member_heartbeat(
        &self,
        caller: &Caller,
        request: HeartbeatRequest,
    ) -> Result<HeartbeatResponse> {
        let (member, bank) = self.hear_member(caller).await?;
        let lists_all =
            request.member.as_ref().is_some_and(|status| status.active_job_ids.len() == status.jobs_in_flight as usize);
        let status = request.member.unwrap_or_default();
        let state = match status.state() {
            MemberState::Launching | MemberState::Dead => MemberState::Unspecified,
            state => state,
        };
        let profile = Profile { state: state.into(), version: status.claude_version, ..Profile::default() };
        let profile = described(&self.mask(&caller.tenant).await?, profile)?;
        self.store.put_profile(holder(member).worker, Some(bank.id), &profile).await?;

        let mut news = BTreeMap::new();
        let mut unknown = status.active_job_ids;
        for (holding, pulled) in self.pulled_by(member).await? {
            let id = pulled.id.to_string();
            if lists_all && !unknown.contains(&id) && pulled.is_held_by(member) {
                self.take_forgotten_turn(&caller.tenant, member, &pulled).await?;
            }
            unknown.retain(|job| *job != id);
            news.extend(pulled.news(member).map(|news| (format!("job.{}", pulled.id), news)));
            if !pulled.is_held_by(member) {
                self.store.let_go(member, holding).await?;
            }
        }
        // It may have missed the answer that told it.
        for job in unknown.iter().filter_map(|job| job.parse().ok()).take(bank.jobs_per_member as usize) {
            let pulled = self.find_job(&caller.tenant, job).await?.filter(|job| job.is_on(bank.id));
            news.extend(pulled.and_then(|pulled| pulled.news(member)).map(|news| (format!("job.{job}"), news)));
        }
        Ok(HeartbeatResponse { registered: true, config_updates: news })
    }

    /// A member that has had a turn for a whole lease and does not list the job has restarted, or never got the answer
    /// to its pull.
    async fn take_forgotten_turn(&self, tenant: &Tenant, member: MemberId, pulled: &Pulled) -> Result<()> {
        let (run, node) = (pulled.run.id, &pulled.run.nodes[pulled.node]);
        let overdue = self.store.now() - self.store.settings.lease;
        let forgotten = node.work.as_ref().is_some_and(|work| work.step == Step::Turn && work.changed_at < overdue);
        let Some((lease, _)) = node.lease().filter(|_| forgotten) else { return Ok(()) };
        let forgot = Command::Member(pulled.id, member, MemberReport::Forgot(lease));
        unless_overtaken(self.store.command(tenant, run, forgot).await)
    }

    /// With some that it no longer has.
    pub(super) async fn pulled_by(&self, member: MemberId) -> Result<Vec<(Holding, Pulled)>> {
        Ok(self.pulled_by_each(&[member]).await?.remove(&member).unwrap_or_default())
    }

    async fn pulled_by_each(&self, members: &[MemberId]) -> Result<BTreeMap<MemberId, Vec<(Holding, Pulled)>>> {
        let holdings = self.store.holdings(members).await?;
        let runs = self.store.read_runs(holdings.iter().map(|(_, holding)| holding.run).collect()).await?;
        let runs = runs.into_iter().map(|(id, run)| Ok((id, run?)));
        let runs = runs.collect::<Result<BTreeMap<_, _>>>()?;
        let pulled = |holding: Holding| Some((holding, Pulled::of(runs.get(&holding.run)?.clone(), holding.job)?));
        let mut each = BTreeMap::<_, Vec<_>>::new();
        for (member, holding) in holdings {
            each.entry(member).or_default().extend(pulled(holding));
        }
        Ok(each)
    }

    async fn find_job(&self, tenant: &Tenant, job: JobId) -> Result<Option<Pulled>> {
        let Some(run) = self.store.run_of_job(tenant, job).await? else { return Ok(None) };
        Ok(self.store.read_run(run).await?.and_then(|run| Pulled::of(run, job)))
    }

    /// A job that the calling member has, or had when it closed.
    pub(super) async fn job_of_member(&self, caller: &Caller, id: &str) -> Result<Pulled> {
        let refused = |refusal: Refusal| of_job(id, refusal.into());
        let unknown = || refused(Refusal::NoSuchJob);
        let pulled = self.find_job(&caller.tenant, id.parse().map_err(|_| unknown())?).await?.ok_or_else(unknown)?;
        pulled.parts().1.belongs_to(caller.member().ok_or_else(unknown)?).map_err(refused)?;
        Ok(pulled)
    }

    /// Oldest first.
    pub(super) async fn list_external_members(
        &self,
        bank: &Bank,
        request: &proto::ListMembersRequest,
    ) -> Result<proto::ListMembersResponse> {
        let after: Option<MemberId> = parse_optional("page_token", &request.page_token)?;
        let rest = self.store.external_members(bank.id).await?.into_iter().filter(|member| Some(member.id) > after);
        let (page, next_page_token) =
            super::page(rest, super::page_size(request.page_size), |each| each.id.to_string());
        let ids: Vec<_> = page.iter().map(|member| member.id).collect();
        let (mut pulled_by, mut members) = (self.pulled_by_each(&ids).await?, Vec::new());
        for member in page {
            let pulled = pulled_by.remove(&member.id).unwrap_or_default().into_iter().map(|(_, job)| job);
            let jobs: Vec<_> = pulled.filter(|job| job.is_held_by(member.id)).map(|job| job.id.to_string()).collect();
            let state = match MemberState::try_from(member.profile.state).unwrap_or_default() {
                MemberState::Launching => MemberState::Launching,
                _ if !member.alive => MemberState::Dead,
                MemberState::Unspecified if jobs.is_empty() => MemberState::Idle,
                MemberState::Unspecified => MemberState::Busy,
                said => said,
            };
            members.push(proto::Member {
                id: member.id.to_string(),
                bank_id: bank.id.to_string(),
                last_heartbeat: (state != MemberState::Launching).then(|| member.last_heard.into()),
                status: Some(proto::MemberStatus {
                    state: state.into(),
                    jobs_in_flight: jobs.len() as i32,
                    cap: bank.jobs_per_member as i32,
                    active_job_ids: jobs,
                    claude_version: member.profile.version,
                }),
                ..Default::default()
            });
        }
        Ok(proto::ListMembersResponse { members, next_page_token })
    }
}
