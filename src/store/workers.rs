//! What the store knows of a worker: that it is alive, which leases it has, and which members it runs.

use std::collections::{BTreeSet, HashMap, HashSet};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};

use super::{
    Bank, Result, Seat, Store, dialect,
    entity::{member, work, worker},
    wake::Hint,
};
use crate::{
    engine::{Command, Queue, Release},
    types::{BankId, MemberId, Principal, RunId, Tenant, Timestamp, WorkId, WorkerId},
};

/// A bank's member, as of its worker's last heartbeat.
#[derive(Debug, Clone)]
pub struct Member {
    pub id: MemberId,
    pub ordinal: u32,
    pub worker: WorkerId,
    pub last_heartbeat: Timestamp,
    pub alive: bool,
    /// Its worker takes the bank's turns. For a subscription, it does once it has signed in.
    pub takes_turns: bool,
}

impl Member {
    /// Its place is no longer wanted, and it leaves once it is idle.
    pub fn is_draining(&self, bank: &Bank) -> bool {
        !bank.external && self.ordinal >= bank.members
    }
}

impl Store {
    /// Extends all of the worker's leases. `queues` are those that it could serve.
    pub async fn heartbeat(&self, tenant: &Tenant, id: WorkerId, subject: &Principal, queues: &[Queue]) -> Result<()> {
        let row = worker::Model {
            id: id.0,
            expires_at: (self.now() + self.settings.lease).0,
            tenant: tenant.to_string(),
            subject: subject.to_string(),
            queues: queues.iter().map(Queue::to_string).collect::<Vec<_>>().join(" "),
        };
        dialect::upsert(self.writer(), vec![row]).await.inspect_err(|_| self.clock.lose_touch())
    }

    /// Whose token the worker linked with.
    pub async fn subject_of(&self, worker: WorkerId) -> Result<Option<Principal>> {
        let row = worker::Entity::find_by_id(worker.0).one(self.reader()).await?;
        Ok(row.and_then(|row| row.subject.parse().ok()))
    }

    /// The worker's live leases, each with the time it was given.
    pub async fn leases_of(&self, worker: WorkerId) -> Result<HashMap<WorkId, Timestamp>> {
        let rows = work::Entity::find().filter(work::Column::Worker.eq(worker.0)).all(self.reader()).await?;
        let leases = rows.into_iter().filter_map(|row| {
            Some((WorkId { run: RunId(row.run), lease: row.lease?.try_into().ok()? }, Timestamp(row.changed_at)))
        });
        Ok(leases.collect())
    }

    pub async fn take_back(&self, worker: WorkerId, leases: Vec<WorkId>, cause: Release) -> Result<()> {
        let release = |work: WorkId| (work.run, Command::Release { lease: work.lease, worker, cause: cause.clone() });
        self.command_all(leases.into_iter().map(release)).await
    }

    /// Keeps `banks` at their desired counts: the worker fills every empty place, and leaves those that are no longer
    /// wanted once they are idle. Returns the members that may take work.
    pub async fn seat_members(&self, worker: WorkerId, banks: &[&Bank], busy: &HashSet<MemberId>) -> Result<Vec<Seat>> {
        let in_banks = member::Column::Bank.is_in(banks.iter().map(|bank| bank.id.0));
        let relevant = member::Entity::find()
            .filter(sea_orm::Condition::any().add(in_banks).add(member::Column::Worker.eq(worker.0)));
        let mut rows = relevant.clone().all(self.reader()).await?;
        let taken: HashSet<_> = rows.iter().map(|row| (row.bank, row.ordinal)).collect();
        let places = banks.iter().flat_map(|bank| (0..bank.members.into()).map(|ordinal| (bank.id.0, ordinal)));
        let vacancies: Vec<_> = places
            .filter(|place| !taken.contains(place))
            .map(|(bank, ordinal)| member::Model { bank, ordinal, id: MemberId::generate().0, worker: worker.0 })
            .collect();
        if !vacancies.is_empty() {
            dialect::insert_missing(self.writer(), vacancies).await?;
            rows = relevant.all(self.reader()).await?;
        }

        let mut seats = Vec::new();
        for row in rows.into_iter().filter(|row| row.worker == worker.0) {
            let member = MemberId(row.id);
            let wanted_by = banks.iter().find(|bank| bank.id.0 == row.bank && row.ordinal < bank.members.into());
            seats.extend(wanted_by.map(|bank| Seat { member, bank: bank.id, slots: bank.jobs_per_member }));
            if wanted_by.is_none() && !busy.contains(&member) {
                let in_bank = member::Entity::delete_many().filter(member::Column::Bank.eq(row.bank));
                in_bank.filter(member::Column::Id.eq(row.id)).exec(self.writer()).await?;
                self.wake.hint_all(Hint::Workers);
            }
        }
        seats.sort_by_key(|seat| seat.member);
        Ok(seats)
    }

    /// Gives `members` the places that they have between them, in this order. If one has left, nothing changes.
    pub async fn reorder_members(&self, bank: BankId, members: &[Member]) -> Result<()> {
        let places: BTreeSet<_> = members.iter().map(|member| member.ordinal).collect();
        let moved = members.iter().zip(places).filter(|(member, place)| member.ordinal != *place);
        let rows: Vec<_> = moved
            .map(|(each, place)| member::Model {
                bank: bank.0,
                ordinal: place.into(),
                id: each.id.0,
                worker: each.worker.0,
            })
            .collect();
        let transaction = self.writer().begin().await?;
        let in_bank = member::Entity::delete_many().filter(member::Column::Bank.eq(bank.0));
        let old = in_bank.filter(member::Column::Id.is_in(rows.iter().map(|row| row.id)));
        if old.exec(&transaction).await?.rows_affected == rows.len() as u64 {
            dialect::insert(&transaction, rows, None).await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Frees the worker's places for other workers at once.
    pub async fn unseat_members(&self, worker: WorkerId) -> Result<()> {
        member::Entity::delete_many().filter(member::Column::Worker.eq(worker.0)).exec(self.writer()).await?;
        self.wake.hint_all(Hint::Workers);
        Ok(())
    }

    pub async fn members(&self, bank: BankId) -> Result<Vec<Member>> {
        let rows = member::Entity::find().filter(member::Column::Bank.eq(bank.0)).order_by_asc(member::Column::Ordinal);
        let rows = rows.all(self.reader()).await?;
        let workers: BTreeSet<_> = rows.iter().map(|row| row.worker).collect();
        let workers = worker::Entity::find().filter(worker::Column::Id.is_in(workers)).all(self.reader()).await?;
        let turns = Queue::Bank(bank).to_string();
        let takes_turns = |row: &worker::Model| row.queues.split(' ').any(|queue| queue.ends_with(&turns));
        let workers: HashMap<_, _> =
            workers.iter().map(|row| (row.id, (Timestamp(row.expires_at), takes_turns(row)))).collect();
        let members = rows.into_iter().filter_map(|row| {
            let (expires_at, takes_turns) = *workers.get(&row.worker)?;
            Some(Member {
                id: MemberId(row.id),
                ordinal: row.ordinal.try_into().ok()?,
                worker: WorkerId(row.worker),
                last_heartbeat: expires_at - self.settings.lease,
                alive: expires_at >= self.now(),
                takes_turns,
            })
        });
        Ok(members.collect())
    }
}
