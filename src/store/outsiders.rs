//! What the store knows of components and members written by others, beyond what it knows of any worker.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use sea_orm::{
    ColumnTrait, Condition, EntityTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    sea_query::{Expr, ExprTrait},
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Error, Result, Store, dialect,
    entity::{entity, job, member, run, work, worker},
};
use crate::{
    engine::{Brief, Queue},
    types::{BankId, JobId, MemberId, Principal, RunId, Tenant, Timestamp, WorkId, WorkerId},
};

/// How long a member that is not heard from stays listed.
const REMEMBERED: Duration = Duration::from_hours(24);
/// However often a component or member calls, its heartbeat is stored only this many times in a lease.
const HEARTBEATS_STORED: u32 = 30;

entity!(
    /// A [`Profile`](super::Profile), as JSON. `bank` is a member's.
    profile, "profiles" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub worker: Uuid,
        pub bank: Option<Uuid>,
        pub updated_at: i64,
        pub body: Vec<u8>,
    }
);

entity!(
    /// The one stream that a member's inputs go to, on whichever replica.
    input_stream, "input_streams" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub member: Uuid,
        pub id: Uuid,
        pub expires_at: i64,
    }
);

entity!(
    /// A way to find the jobs that a member has pulled, written with each lease. Whether it still has one is for the run to say.
    holding, "holdings" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub member: Uuid,
        #[sea_orm(primary_key, auto_increment = false)]
        pub job: Uuid,
        pub run: Uuid,
        pub begun: i64,
    }
);

/// What an instance or a member has said of itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub version: String,
    pub description: String,
    pub endpoint: String,
    pub capabilities: Vec<String>,
    pub health: String,
    /// A `gibson.bank.v1.MemberState`.
    pub state: i32,
    /// Of one of Muster's workers: by the value of the setting, the mode that a script runs in, or why it cannot.
    pub script_modes: BTreeMap<String, std::result::Result<String, String>>,
}

#[derive(Debug, Clone)]
pub struct LiveWorker {
    pub id: WorkerId,
    /// Of its token.
    pub subject: String,
    pub queues: Vec<Queue>,
    pub last_heard: Timestamp,

    pub profile: Profile,
}

#[derive(Debug, Clone)]
pub struct ExternalMember {
    pub id: MemberId,
    pub profile: Profile,
    pub last_heard: Timestamp,
    pub alive: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Holding {
    pub job: JobId,
    pub run: RunId,
    /// The member's latest lease on it.
    pub begun: u32,
}

/// The instance that was given a lease.
#[derive(Debug, Clone)]
pub struct Lessee {
    pub worker: WorkerId,
    /// Of its token.
    pub subject: Option<Principal>,
    /// The work is a job's.
    pub verifies: bool,
}

impl profile::Model {
    fn read(&self) -> Result<Profile> {
        serde_json::from_slice(&self.body).map_err(Error::unreadable)
    }
}

impl holding::Model {
    fn read(self) -> Holding {
        Holding { job: JobId(self.job), run: RunId(self.run), begun: self.begun.try_into().unwrap_or(0) }
    }
}

impl Store {
    pub async fn profile(&self, worker: WorkerId) -> Result<Option<Profile>> {
        profile::Entity::find_by_id(worker.0).one(self.reader()).await?.map(|row| row.read()).transpose()
    }

    pub async fn put_profile(&self, worker: WorkerId, bank: Option<BankId>, profile: &Profile) -> Result<()> {
        let body = serde_json::to_vec(profile).expect("a profile is plain JSON");
        let row = profile::Model { worker: worker.0, bank: bank.map(|bank| bank.0), updated_at: self.now().0, body };
        dialect::upsert(self.writer(), vec![row]).await
    }

    /// Whether this subject registered the instance, and it has not been forgotten since.
    pub async fn knows_instance(&self, tenant: &Tenant, subject: &Principal, id: WorkerId) -> Result<bool> {
        let row = worker::Entity::find_by_id(id.0).one(self.reader()).await?;
        Ok(row.is_some_and(|row| {
            let alive = row.expires_at >= self.now().0 || !self.clock.may_expire(self.settings.lease);
            alive && row.tenant == **tenant && row.subject == subject.to_string()
        }))
    }

    /// Whether `hear` finds the caller alive and stores so. If it did a moment ago, it is not asked again.
    pub async fn hear<E>(
        &self,
        (tenant, subject, id): (&Tenant, &Principal, WorkerId),
        hear: impl Future<Output = Result<bool, E>>,
    ) -> Result<bool, E> {
        let (key, asked) = ((tenant.clone(), subject.clone(), id), Instant::now());
        if self.memos.heard.get(&key).is_some_and(|at| asked - at < self.settings.lease / HEARTBEATS_STORED) {
            return Ok(true);
        }
        let alive = hear.await?;
        if alive {
            self.memos.heard.put(key, asked);
        }
        Ok(alive)
    }

    pub fn remember_job(&self, brief: &Brief) {
        if let Some(job) = &brief.job {
            self.memos.runs_of_jobs.put((brief.origin.tenant.clone(), job.id), brief.id.run);
        }
    }

    pub fn remember_lessee(&self, brief: &Brief, subject: &Principal) {
        let (worker, subject) = (brief.holder.worker, Some(subject.clone()));
        self.memos.lessees.put(brief.id, Lessee { worker, subject, verifies: brief.job.is_some() });
    }

    /// `None` only for a lease that is over. Only a run with an open job is read for the answer.
    pub async fn lessee(&self, tenant: &Tenant, id: WorkId) -> Result<Option<Lessee>> {
        if let Some(lessee) = self.memos.lessees.take(&id) {
            return Ok(Some(lessee));
        }
        let of_run =
            work::Entity::find().filter(work::Column::Run.eq(id.run.0)).filter(work::Column::Tenant.eq(&**tenant));
        let row = of_run.filter(work::Column::Lease.eq(i64::from(id.lease))).one(self.reader()).await?;
        let Some(worker) = row.and_then(|row| row.worker).map(WorkerId) else { return Ok(None) };
        let subject = self.subject_of(worker).await?;
        let open = job::Entity::find().filter(Expr::col(job::Column::Open)).filter(job::Column::Run.eq(id.run.0));
        if open.one(self.reader()).await?.is_none() {
            return Ok(Some(Lessee { worker, subject, verifies: false }));
        }
        let run = self.read_run(id.run).await?;
        let verifies = run.and_then(|run| Some(run.nodes[run.node_of_lease(id.lease)?].job.is_some()));
        Ok(verifies.map(|verifies| Lessee { worker, subject, verifies }))
    }

    /// As [`run_number`](Self::run_number), of a run that has not been read.
    pub async fn number_of_run(&self, tenant: &Tenant, id: RunId) -> Result<u64> {
        let Some(row) = run::Entity::find_by_id(id.0).one(self.reader()).await? else { return Ok(0) };
        self.run_number(tenant, &row.name, (Timestamp(row.created_at), id)).await
    }

    /// Muster's own and others', oldest first.
    pub async fn live_workers(&self, tenant: &Tenant) -> Result<Vec<LiveWorker>> {
        let live = worker::Entity::find().filter(worker::Column::Tenant.eq(&**tenant));
        let live = live.filter(worker::Column::ExpiresAt.gte(self.now().0));
        let ids = live.clone().select_only().column(worker::Column::Id).into_query();
        let profiles = profile::Entity::find().filter(profile::Column::Worker.in_subquery(ids));
        let profiles: HashMap<_, _> =
            profiles.all(self.reader()).await?.into_iter().map(|row| (row.worker, row)).collect();
        let workers = live.order_by_asc(worker::Column::Id).all(self.reader()).await?.into_iter().map(|row| {
            Ok(LiveWorker {
                id: WorkerId(row.id),
                queues: row.queues.split(' ').filter_map(|queue| queue.parse().ok()).collect(),
                last_heard: Timestamp(row.expires_at) - self.settings.lease,
                subject: row.subject.clone(),
                profile: profiles.get(&row.id).map(|row| row.read()).transpose()?.unwrap_or_default(),
            })
        });
        workers.collect()
    }

    /// Gives the member a place in its bank, unless it has one.
    pub async fn seat_external_member(&self, bank: BankId, id: MemberId) -> Result<()> {
        // Drawn from its id, so that two replicas that seat it at once agree, and above the places that workers fill.
        let ordinal = i64::from(id.0.as_u64_pair().1 as u32 | 1 << 31);
        if member::Entity::find_by_id((bank.0, ordinal)).one(self.reader()).await?.is_some() {
            return Ok(());
        }
        let row = member::Model { bank: bank.0, ordinal, id: id.0, worker: id.0 };
        dialect::insert_missing(self.writer(), vec![row]).await
    }

    /// Oldest first, with those that are silent.
    pub async fn external_members(&self, bank: BankId) -> Result<Vec<ExternalMember>> {
        let seated: HashMap<_, _> = self.members(bank).await?.into_iter().map(|member| (member.id, member)).collect();
        let rows = profile::Entity::find().filter(profile::Column::Bank.eq(bank.0));
        let members = rows.order_by_asc(profile::Column::Worker).all(self.reader()).await?.into_iter().map(|row| {
            let seat = seated.get(&MemberId(row.worker));
            Ok(ExternalMember {
                id: MemberId(row.worker),
                profile: row.read()?,
                last_heard: seat.map_or(Timestamp(row.updated_at), |seat| seat.last_heartbeat),
                alive: seat.is_some_and(|seat| seat.alive),
            })
        });
        members.collect()
    }

    /// Makes or keeps `stream` the member's for `span`, unless another is. Returns whether it did.
    pub async fn keep_stream(&self, member: MemberId, stream: Uuid, span: Duration) -> Result<bool> {
        use input_stream::{Column, Entity, Model};
        let now = self.now();
        let free = Condition::any().add(Column::Id.eq(stream)).add(Column::ExpiresAt.lt(now.0));
        let update = Entity::update_many().filter(Column::Member.eq(member.0)).filter(free);
        let update = update.col_expr(Column::Id, Expr::value(stream));
        let update = update.col_expr(Column::ExpiresAt, Expr::value((now + span).0));
        if update.exec(self.writer()).await?.rows_affected > 0 {
            return Ok(true);
        }
        let row = Model { member: member.0, id: stream, expires_at: (now + span).0 };
        dialect::insert_missing(self.writer(), vec![row]).await?;
        Ok(Entity::find_by_id(member.0).one(self.reader()).await?.is_some_and(|row| row.id == stream))
    }

    pub async fn end_stream(&self, member: MemberId, stream: Uuid) -> Result<()> {
        let of_member = input_stream::Entity::delete_many().filter(input_stream::Column::Member.eq(member.0));
        of_member.filter(input_stream::Column::Id.eq(stream)).exec(self.writer()).await?;
        Ok(())
    }

    /// At least as many as the open jobs that the member has, and more if some have gone to others since.
    pub async fn count_open_holdings(&self, tenant: &Tenant, member: MemberId) -> Result<usize> {
        let of_job = job::Entity::find().select_only().column(job::Column::Open).limit(1);
        let of_job = of_job.filter(job::Column::Tenant.eq(&**tenant));
        let of_job =
            of_job.filter(Expr::col((job::Entity, job::Column::Id)).equals((holding::Entity, holding::Column::Job)));
        let held = holding::Entity::find().filter(holding::Column::Member.eq(member.0)).select_only();
        let open = held.expr(Expr::from(of_job.into_query())).into_tuple::<Option<bool>>().all(self.reader()).await?;
        Ok(open.into_iter().filter(|&open| open == Some(true)).count())
    }

    /// Oldest first.
    pub async fn holdings(&self, members: &[MemberId]) -> Result<Vec<(MemberId, Holding)>> {
        let rows = holding::Entity::find().filter(holding::Column::Member.is_in(members.iter().map(|member| member.0)));
        let rows = rows.order_by_asc(holding::Column::Job).all(self.reader()).await?;
        Ok(rows.into_iter().map(|row| (MemberId(row.member), row.read())).collect())
    }

    /// Leaves the holding alone if the member has had another lease on the job since it was read.
    pub async fn let_go(&self, member: MemberId, held: Holding) -> Result<()> {
        let row = holding::Entity::delete_by_id((member.0, held.job.0));
        row.filter(holding::Column::Begun.eq(i64::from(held.begun))).exec(self.writer()).await?;
        Ok(())
    }

    /// Drops what is kept about those that have long been silent.
    pub(super) async fn forget_outsiders(&self, now: Timestamp) -> Result<()> {
        let workers = worker::Entity::find().select_only().column(worker::Column::Id).into_query();
        let of_no_more_use = Condition::any()
            .add(profile::Column::Bank.is_null())
            .add(profile::Column::UpdatedAt.lt((now - REMEMBERED).0));
        let gone =
            profile::Entity::find().filter(profile::Column::Worker.not_in_subquery(workers)).filter(of_no_more_use);
        let gone = gone.select_only().column(profile::Column::Worker).limit(dialect::PER_STATEMENT as u64);
        let gone: Vec<Uuid> = gone.into_tuple().all(self.reader()).await?;
        if !gone.is_empty() {
            let db = self.writer();
            holding::Entity::delete_many().filter(holding::Column::Member.is_in(gone.clone())).exec(db).await?;
            input_stream::Entity::delete_many()
                .filter(input_stream::Column::Member.is_in(gone.clone()))
                .exec(db)
                .await?;
            profile::Entity::delete_many().filter(profile::Column::Worker.is_in(gone)).exec(db).await?;
        }
        Ok(())
    }
}
