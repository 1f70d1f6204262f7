//! Firings: each reason to start a Loop's run, stored in the commit of its cause, and what became of it.
//!
//! A firing's id is derived from its cause, so a cause has one firing, and that firing has chosen its run's id. Any
//! replica may take it from `Pending` through `Admitted` to `Started`, or settle it otherwise; each step can be repeated.

use std::time::Duration;

use sea_orm::{
    ColumnTrait, DatabaseTransaction, EntityTrait, PaginatorTrait, QueryFilter, QueryOrder, QuerySelect, QueryTrait,
    Select,
    sea_query::{Expr, ExprTrait},
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use uuid::Uuid;

use super::{
    Error, Happening, Result, Store, Window, dialect,
    entity::{entity, run},
};
use crate::types::{NodeId, RunId, Tenant, Timestamp, derived_id};

/// How long a firing that has no run is remembered.
const MEMORY: Duration = Duration::from_hours(30 * 24);

entity!(
    firing, "firings" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: Uuid,
        pub run: Uuid,

        pub at: i64,
        /// Counts the Loop's admitted firings. It is unique, which makes it the fence of `max_runs` and `key`.
        pub number: Option<i64>,
        pub numbered_at: Option<i64>,
        pub tenant: String,
        /// The Loop.
        pub name: String,
        /// The trigger.
        pub node: Option<String>,
        pub key: Option<String>,
        pub state: String,
        pub detail: String,
        /// A `Cause` as JSON, until it is settled.
        pub cause: Option<Vec<u8>>,
    }
);

#[derive(Debug, Clone)]
pub struct Firing {
    pub id: Uuid,
    pub tenant: Tenant,
    /// The Loop.
    pub name: String,
    /// The trigger. `None` for what follows a run, and for a run started by hand.
    pub node: Option<NodeId>,
    pub at: Timestamp,
    pub run: RunId,

    /// The digest of its trigger's `key`.
    pub key: Option<String>,
    pub state: FiringState,
    /// Why it started no run.
    pub detail: String,
    /// `None` once it is settled.
    pub cause: Option<Cause>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum FiringState {
    Pending,
    /// It has its place under `max_runs` and holds its key, but its run may not be stored yet.
    Admitted,
    Started,
    /// The Loop does not want it.
    Skipped,
    /// The Loop could not run.
    Refused,
    /// These three end a goal.
    Met,
    Exhausted,
    Stopped,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Schedule {
        instant: Timestamp,
    },
    /// `event` is what the sender's headers call it.
    Webhook {
        event: Option<String>,
        json: String,
    },
    /// `run` did it, and was itself `depth` Loops away from a person, a schedule or a webhook.
    Event {
        happening: Happening,
        run: Option<RunId>,
        depth: u32,
    },
    Goal {
        after: RunId,
    },
    /// It has ended, and may have left merge requests open.
    Abandonment {
        run: RunId,
    },
}

#[derive(Debug, Default)]
pub struct Bells {
    pub(super) stored: Notify,
    settled: watch::Sender<()>,
}

impl Firing {
    /// `occasion` tells this cause from the trigger's others: an instant, a delivery id.
    pub fn of_trigger(
        (tenant, name, node): (&Tenant, &str, &NodeId),
        occasion: &str,
        cause: Cause,
        at: Timestamp,
    ) -> Self {
        let id = derived_id(&["trigger", tenant, name, node, occasion]);
        Self { node: Some(node.clone()), ..Self::new(id, tenant, name, Some(cause), at) }
    }

    /// Its run is started by the caller, who is told if that fails.
    pub fn by_hand(tenant: &Tenant, name: &str, run: RunId, at: Timestamp) -> Self {
        Self { run, ..Self::new(derived_id(&["hand", tenant, name, &run.to_string()]), tenant, name, None, at) }
    }

    /// The id of the firing that decides what follows a goal's run.
    pub fn id_after(run: RunId) -> Uuid {
        derived_id(&["after", &run.to_string()])
    }

    pub(super) fn new(id: Uuid, tenant: &Tenant, name: &str, cause: Option<Cause>, at: Timestamp) -> Self {
        let (tenant, name, run, state) = (tenant.clone(), name.to_owned(), RunId::generate(), FiringState::Pending);
        Self { id, tenant, name, node: None, at, run, key: None, state, detail: String::new(), cause }
    }

    pub(super) fn row(self) -> firing::Model {
        firing::Model {
            id: self.id,
            run: self.run.0,

            at: self.at.0,
            number: None,
            numbered_at: None,
            tenant: self.tenant.to_string(),
            name: self.name,
            node: self.node.map(|node| node.to_string()),
            key: self.key,
            state: self.state.to_string(),
            detail: self.detail,
            cause: self.cause.map(|cause| serde_json::to_vec(&cause).expect("a cause has only text keys")),
        }
    }

    fn read(row: firing::Model) -> Result<Self> {
        Ok(Self {
            id: row.id,
            tenant: row.tenant.parse().map_err(Error::unreadable)?,
            name: row.name,
            node: row.node.map(|node| node.parse()).transpose().map_err(Error::unreadable)?,
            at: Timestamp(row.at),
            run: RunId(row.run),

            key: row.key,
            state: row.state.parse().map_err(Error::unreadable)?,
            detail: row.detail,
            cause: row.cause.map(|json| serde_json::from_slice(&json)).transpose().map_err(Error::unreadable)?,
        })
    }
}

pub(super) fn of_loop(tenant: &str, name: &str) -> Select<firing::Entity> {
    firing::Entity::find().filter(firing::Column::Tenant.eq(tenant)).filter(firing::Column::Name.eq(name))
}

fn open(firings: Select<firing::Entity>, only_goals: bool) -> Select<firing::Entity> {
    let open = firings.filter(firing::Column::Cause.is_not_null());
    open.apply_if(only_goals.then(|| firing::Column::Node.is_null()), |open, of_goals| open.filter(of_goals))
}

impl Store {
    /// Returns whether it is new.
    pub async fn add_firing(&self, firing: Firing) -> Result<bool> {
        let added = dialect::insert(self.writer(), vec![firing.row()], None).await;
        self.bells.stored.notify_one();
        match added {
            Err(Error::Conflict) => Ok(false),
            added => added.map(|()| true),
        }
    }

    pub(super) async fn commit_with_firings(
        &self,
        transaction: DatabaseTransaction,
        firings: Vec<Firing>,
    ) -> Result<()> {
        let any = !firings.is_empty();
        dialect::insert_missing(&transaction, firings.into_iter().map(Firing::row).collect()).await?;
        transaction.commit().await?;
        if any {
            self.bells.stored.notify_one();
        }
        Ok(())
    }

    /// Returns once this replica has stored a firing.
    pub async fn firing_stored(&self) {
        self.bells.stored.notified().await;
    }

    /// Changes whenever this replica settles a firing.
    pub fn settlements(&self) -> watch::Receiver<()> {
        self.bells.settled.subscribe()
    }

    pub async fn firing(&self, id: Uuid) -> Result<Option<Firing>> {
        firing::Entity::find_by_id(id).one(self.reader()).await?.map(Firing::read).transpose()
    }

    /// The tenant and name of each Loop that has firings to settle.
    pub async fn loops_with_open_firings(&self, only_goals: bool) -> Result<Vec<(String, String)>> {
        let open = open(firing::Entity::find(), only_goals).select_only();
        Ok(open
            .columns([firing::Column::Tenant, firing::Column::Name])
            .distinct()
            .into_tuple()
            .all(self.reader())
            .await?)
    }

    /// The oldest first.
    pub async fn open_firings(&self, tenant: &str, name: &str, only_goals: bool, limit: u64) -> Result<Vec<Uuid>> {
        let open = open(of_loop(tenant, name), only_goals).order_by_asc(firing::Column::At);
        Ok(open.select_only().column(firing::Column::Id).limit(limit).into_tuple().all(self.reader()).await?)
    }

    /// Without their causes.
    pub async fn list_firings(&self, tenant: &Tenant, name: &str, node: &str, window: Window) -> Result<Vec<Firing>> {
        let query = of_loop(tenant, name).filter(firing::Column::Node.eq(node));
        let query = window.of(query, [firing::Column::At, firing::Column::Id]);
        let columns =
            <firing::Column as sea_orm::Iterable>::iter().filter(|column| !matches!(column, firing::Column::Cause));
        let query = query.select_only().columns(columns).column_as(Expr::value(None::<Vec<u8>>), firing::Column::Cause);
        query.all(self.reader()).await?.into_iter().map(Firing::read).collect()
    }

    /// How often one trigger has gone off since then.
    pub async fn count_firings(&self, tenant: &Tenant, name: &str, node: &str, since: Timestamp) -> Result<u64> {
        let query = of_loop(tenant, name).filter(firing::Column::Node.eq(node));
        Ok(query.filter(firing::Column::At.gte(since.0)).count(self.reader()).await?)
    }

    /// Does nothing if another replica has moved the firing on, unless its run has been started.
    pub async fn settle_firing(&self, firing: &Firing, state: FiringState, detail: &str) -> Result<()> {
        let mut this = firing::Column::Id.eq(firing.id);
        if state != FiringState::Started {
            this = this.and(firing::Column::State.eq(firing.state.to_string()));
        }
        let update = firing::Entity::update_many()
            .col_expr(firing::Column::State, Expr::value(state.to_string()))
            .col_expr(firing::Column::Detail, Expr::value(crate::types::text::line(detail, 1_000)))
            .col_expr(firing::Column::Cause, Expr::value(None::<Vec<u8>>));
        update.filter(this).exec(self.writer()).await?;
        self.bells.settled.send_replace(());
        Ok(())
    }

    /// One that started a run is kept as long as that run. What ended a goal goes with the goal's last run.
    pub(super) async fn forget_old_firings(&self) -> Result<()> {
        let started = firing::Column::State.eq(FiringState::Started.to_string());
        let old = firing::Column::Cause.is_null().and(firing::Column::At.lt((self.now() - MEMORY).0));
        let its_run = Expr::col((run::Entity, run::Column::Id)).equals((firing::Entity, firing::Column::Run));
        let its_run = run::Entity::find().select_only().column(run::Column::Id).filter(its_run).into_query();
        let spent = old.and(firing::Column::Node.is_not_null().or(started)).and(Expr::exists(its_run).not());
        firing::Entity::delete_many().filter(spent).exec(self.writer()).await?;
        Ok(())
    }
}
