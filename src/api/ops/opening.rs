//! Opening a job outside any mission. It is a run of one job node, and so has the same executor.

use std::sync::Arc;

use prost::Message;
use tonic::{Code, Status};
use uuid::{Builder, Uuid};

use super::{
    Ops, accept,
    admission::{Admission, JobFields, JobNames, unfit},
};
use crate::{
    api::{error::Result, headers::Headers, models},
    auth::{Caller, Need},
    engine::{Origin, Purpose, Run, Site, Waiter},
    plan::Plan,
    proto::{
        gibson::{
            harness::v1 as harness,
            job::v1 as proto,
            mission::v1::{JobNodeConfig, MissionDefinition, MissionNode, NodeType, mission_node::Config},
            types::v1::TaskConstraints,
        },
        muster, typed,
    },
    store::Catalog,
    types::{JobId, Role, RunId, Trace, limits},
};

const NODE: &str = "job";
const CONFIG: &str = "nodes.job.job_config.";
const REQUEST_FIELDS: JobFields<'_> = JobFields { bank: "bank_id", spec: "spec" };

/// A job that someone asks for.
pub(super) struct Opening {
    pub fields: JobFields<'static>,
    pub bank: String,
    /// Empty: any.
    pub member: String,
    pub spec: proto::JobSpec,

    pub constraints: Option<TaskConstraints>,
    pub waiters: Vec<Waiter>,
    /// The span of the work that delegates it.
    pub trace: Option<Trace>,
    pub site: Option<Site>,
}

/// The same for the same caller, key and `scope`, and different for any other.
pub(super) fn keyed_id(caller: &Caller, scope: &str, key: &str) -> Uuid {
    let identity = format!("{} {} {} {scope} {key}", caller.tenant, caller.principal, caller.actor().principal);
    let mut id = [0; 16];
    blake3::Hasher::new().update(identity.as_bytes()).finalize_xof().fill(&mut id);
    Builder::from_custom_bytes(id).into_uuid()
}

pub(super) fn key_reused() -> Status {
    Status::already_exists("this idempotency key was used for a different request")
}

pub(super) fn mission_of_one(name: &str, node: MissionNode) -> MissionDefinition {
    let node = MissionNode { id: name.to_owned(), ..node };
    MissionDefinition { name: name.to_owned(), nodes: [(name.to_owned(), node)].into(), ..Default::default() }
}

impl Opening {
    fn requested(bank: String, member: String, spec: Option<proto::JobSpec>) -> Self {
        let spec = spec.unwrap_or_default();
        Self {
            fields: REQUEST_FIELDS,
            bank,
            member,
            spec,
            constraints: None,
            waiters: Vec::new(),
            site: None,
            trace: None,
        }
    }

    /// Without the goal, which is no template and goes in the run's origin.
    fn mission(&self) -> MissionDefinition {
        let goal = if self.spec.goal.trim().is_empty() { "" } else { "-" };
        let config = JobNodeConfig {
            bank_ref: self.bank.clone(),
            spec: Some(proto::JobSpec { goal: goal.to_owned(), ..self.spec.clone() }),
            constraints: self.constraints.clone(),
        };
        let config = Some(Config::JobConfig(config));
        mission_of_one(NODE, MissionNode { r#type: NodeType::Job.into(), config, ..Default::default() })
    }

    /// The request's field, for one of [`mission`](Self::mission).
    fn field(&self, of_mission: &str) -> String {
        match of_mission.strip_prefix(CONFIG) {
            Some("bank_ref") => self.fields.bank.to_owned(),
            Some(field) if field.starts_with("constraints") => format!("task.{field}"),
            Some(field) => field.replacen("spec", self.fields.spec, 1),
            None => self.fields.spec.to_owned(),
        }
    }
}

impl Ops {
    pub async fn validate_job(
        &self,
        caller: &Caller,
        request: muster::ValidateJobRequest,
    ) -> Result<muster::ValidateJobResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let opening = Opening::requested(request.bank_id, request.member_id, request.spec);
        let catalog = self.store.catalog(&caller.tenant).await?;
        let (admission, _) = self.examine(caller, &catalog, &opening).await?;
        let unmet = admission.unmet.into_iter();
        let violations = unmet.map(|(_, each)| muster::FieldViolation { field: each.field, description: each.message });
        Ok(muster::ValidateJobResponse { violations: violations.collect() })
    }

    pub async fn open_job(
        &self,
        caller: &Caller,
        request: proto::OpenJobRequest,
        headers: Headers,
    ) -> Result<proto::OpenJobResponse> {
        accept(caller, Need::Role(Role::Member), &request)?;
        let budget = TaskConstraints { max_budget_usd: request.max_budget_usd, ..Default::default() };
        let constraints = (budget != TaskConstraints::default()).then_some(budget);
        let opening = Opening { constraints, ..Opening::requested(request.bank_id, request.member_id, request.spec) };
        let (run, job) = self.open(caller, opening, headers.key(&request.idempotency_key)).await?;
        Ok(proto::OpenJobResponse { job: self.show_job(&run, job).await? })
    }

    pub async fn open_job_by_callback(
        &self,
        caller: &Caller,
        request: harness::OpenJobRequest,
        headers: Headers,
    ) -> Result<harness::OpenJobResponse> {
        accept(caller, Need::Component, &request)?;
        let opening = Opening::requested(request.bank_id, request.member_id, request.spec);
        let (run, job) = self.open(caller, opening, headers.key(&request.idempotency_key)).await?;
        Ok(harness::OpenJobResponse { job: self.show_job(&run, job).await?, error: None })
    }

    pub(super) async fn open(
        &self,
        caller: &Caller,
        mut opening: Opening,
        key: Option<&str>,
    ) -> Result<(Arc<Run>, JobId)> {
        let mask = self.mask(&caller.tenant).await?;
        opening.spec.goal = mask.text(opening.spec.goal);
        for value in opening.spec.context.values_mut() {
            let plain = typed::json(value);
            Some(mask.value(plain.clone()))
                .filter(|masked| *masked != plain)
                .into_iter()
                .for_each(|masked| *value = typed::of(masked));
        }
        let id = key.map(|key| RunId(keyed_id(caller, "open", key)));
        // A repeat is not checked again: the first may itself have filled the member that it is pinned to.
        let earlier = if let Some(id) = id { self.store.load_run(id).await? } else { None };
        let run = match earlier {
            Some(run) => Arc::new(run),
            None => self.start_job(caller, id.unwrap_or_else(RunId::generate), &opening).await?,
        };
        if key.is_some() {
            let same = run.origin.input.as_deref() == Some(&opening.spec.goal)
                && run.origin.member == opening.member.parse().ok()
                && self.store.definition(&run.origin.plan).await?.encode_to_vec() == opening.mission().encode_to_vec();
            same.then_some(()).ok_or_else(key_reused)?;
        }
        let job = run.nodes[0].job.as_ref().map(|job| job.id);
        Ok((run, job.ok_or_else(|| Status::internal("the run has opened no job"))?))
    }

    async fn start_job(&self, caller: &Caller, id: RunId, opening: &Opening) -> Result<Arc<Run>> {
        let catalog = self.store.catalog(&caller.tenant).await?;
        let (admission, plan) = self.examine(caller, &catalog, opening).await?;
        let origin = admission.decide(Code::InvalidArgument)?;
        let plan = Arc::new(plan.ok_or_else(|| Status::internal("an admitted job has no plan"))?);
        let origin = Origin {
            plan: self.store.save_plan(&opening.mission(), plan.clone()).await?,
            purpose: Purpose::Job,
            server: Some(self.url(None).into()),
            input: Some(opening.spec.goal.as_str().into()),
            waiters: opening.waiters.clone(),
            site: opening.site.clone(),
            trace: opening.trace.or(origin.trace),
            ..origin
        };
        Ok(self.store.start_run(id, origin, plan).await?)
    }

    /// Everything that is wrong with the job, and its plan if it compiles.
    async fn examine<'a>(
        &self,
        caller: &'a Caller,
        catalog: &'a Catalog,
        opening: &'a Opening,
    ) -> Result<(Admission<'a>, Option<Plan>)> {
        let (_, compiled) = self.compile(opening.mission()).await?;
        let mut admission = Admission::new(caller, catalog)?;
        let bank = admission.job(&opening.fields, JobNames::written(&opening.bank, &opening.spec));
        admission.look_up_world_ids(self).await?;
        if let Some(bank) = bank.filter(|_| !opening.member.is_empty()) {
            let pinned = self.free_member(&bank, &opening.member).await?;
            admission.origin.member = admission.require(|| "member_id".to_owned(), pinned);
        }
        if opening.spec.goal.len() > limits::OUTPUT_BYTES {
            admission.refuse(format!("{}.goal", opening.fields.spec), super::jobs::too_long());
        }
        for flaw in compiled.as_ref().err().into_iter().flatten() {
            // What is malformed names nothing either, and is reported once: a bank as unknown, the rest as malformed.
            let field = opening.field(&flaw.field);
            if field != opening.fields.bank {
                admission.unmet.retain(|(_, other)| other.field != field);
                admission.refuse(field, &flaw.message);
            }
        }
        if let (Ok(plan), Some(_)) = (&compiled, admission.origin.banks.get(&opening.bank)) {
            admission.require(
                || opening.fields.bank.to_owned(),
                models::foresee(catalog, plan, &plan.nodes[0]).map_err(unfit),
            );
        }
        for field in compiled.iter().flat_map(|plan| &plan.unsupported) {
            admission.refuse(opening.field(field), "this version of Muster cannot run this field");
        }
        Ok((admission, compiled.ok()))
    }
}
