//! Applied Loops, and when each of their schedules is next due.

use std::collections::BTreeMap;

use sea_orm::{
    ColumnTrait, DatabaseTransaction, EntityTrait, QueryFilter, QueryOrder, QuerySelect,
    sea_query::{Expr, ExprTrait},
};
use serde::{Deserialize, Serialize};

use super::{
    Catalog, Cause, Error, Firing, Result, Store,
    catalog::Entry,
    dialect,
    entity::{catalog, entity},
    poll::PAGE,
};
use crate::{
    plan::loops::params::Trigger,
    types::{NodeId, Principal, Role, Schedule, Tenant, Timestamp},
};

pub const DEFAULT_ZONE: &str = "UTC";

entity!(
    /// A schedule of an enabled Loop. Whoever moves `due` on stores the firing for it, in the same commit.
    schedule, "schedules" {
        #[sea_orm(primary_key, auto_increment = false)]
        pub tenant: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub name: String,
        #[sea_orm(primary_key, auto_increment = false)]
        pub node: String,
        pub due: i64,
        pub cron: String,
        pub timezone: String,
    }
);

/// What a catalog holds of a Loop, beside the definition of the same name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AppliedLoop {
    /// Who last applied it, with their role and the revision at which their token was issued.
    pub by: Principal,
    pub role: Role,
    pub revision: i64,
    pub disabled_by: Option<Principal>,
    pub triggers: BTreeMap<NodeId, Trigger>,
}

impl AppliedLoop {
    pub fn verifies_with(&self, name: &str) -> bool {
        self.triggers.values().any(|trigger| matches!(trigger, Trigger::Webhook { secret, .. } if secret == name))
    }
}

impl Catalog {
    /// The Loop whose webhook this secret verifies. Whoever holds such a secret can start that Loop.
    pub fn webhook_using(&self, name: &str) -> Option<&str> {
        self.loops.iter().find(|(_, applied)| applied.verifies_with(name)).map(|(name, _)| name.as_str())
    }
}

impl schedule::Model {
    fn next_after(&self, instant: Timestamp) -> Option<i64> {
        Some(Schedule::new(&self.cron, &self.timezone).ok()?.next_after(instant)?.0)
    }
}

fn of_loop(tenant: &str, name: &str) -> Expr {
    schedule::Column::Tenant.eq(tenant).and(schedule::Column::Name.eq(name))
}

/// Makes a Loop's schedules those of its new entry. One that is unchanged stays due when it was.
pub(super) async fn rearm(transaction: &DatabaseTransaction, entry: &catalog::Model, now: Timestamp) -> Result<()> {
    let applied = entry.body.as_deref().map(serde_json::from_slice::<AppliedLoop>).transpose();
    let applied = applied.map_err(Error::unreadable)?.filter(|applied| applied.disabled_by.is_none());
    let mut wanted = Vec::new();
    for (node, trigger) in applied.into_iter().flat_map(|applied| applied.triggers) {
        if let Trigger::Schedule { cron, timezone, .. } = trigger {
            let (tenant, name, node) = (entry.tenant.clone(), entry.key.clone(), node.to_string());
            let timezone = timezone.unwrap_or_else(|| DEFAULT_ZONE.to_owned());
            let row = schedule::Model { tenant, name, node, due: 0, cron, timezone };
            wanted.extend(row.next_after(now).map(|due| schedule::Model { due, ..row }));
        }
    }
    for old in schedule::Entity::find().filter(of_loop(&entry.tenant, &entry.key)).all(transaction).await? {
        match wanted
            .iter()
            .position(|new| (&new.node, &new.cron, &new.timezone) == (&old.node, &old.cron, &old.timezone))
        {
            Some(same) => drop(wanted.swap_remove(same)),
            None => {
                schedule::Entity::delete_by_id((old.tenant, old.name, old.node)).exec(transaction).await?;
            }
        }
    }
    dialect::insert(transaction, wanted, None).await
}

impl Store {
    /// Without reading the tenant's catalog, which is then kept in memory: a stranger can name any number of tenants.
    pub async fn has_loop(&self, tenant: &Tenant, name: &str) -> Result<bool> {
        let key = (tenant.to_string(), AppliedLoop::KIND.to_owned(), name.to_owned());
        Ok(catalog::Entity::find_by_id(key).one(self.reader()).await?.is_some_and(|row| row.body.is_some()))
    }

    /// By trigger.
    pub async fn next_times(&self, tenant: &Tenant, name: &str) -> Result<BTreeMap<String, Timestamp>> {
        let rows = schedule::Entity::find().filter(of_loop(tenant, name)).all(self.reader()).await?;
        Ok(rows.into_iter().map(|row| (row.node, Timestamp(row.due))).collect())
    }

    /// Stores a firing for each schedule that is due, and returns when to look again. However many instants a schedule
    /// has missed, it fires once.
    pub async fn fire_schedules(&self) -> Result<Option<Timestamp>> {
        let (soonest, now) = (schedule::Entity::find().order_by_asc(schedule::Column::Due), self.now());
        for row in soonest.clone().filter(schedule::Column::Due.lte(now.0)).limit(PAGE).all(self.reader()).await? {
            let this = of_loop(&row.tenant, &row.name).and(schedule::Column::Node.eq(&row.node));
            let this = this.and(schedule::Column::Due.eq(row.due));
            let (tenant, node) = (row.tenant.parse(), row.node.parse());
            let (tenant, node) = (tenant.map_err(Error::unreadable)?, node.map_err(Error::unreadable)?);
            let cause = Cause::Schedule { instant: Timestamp(row.due) };
            let firing = Firing::of_trigger((&tenant, &row.name, &node), &row.due.to_string(), cause, now);

            let transaction = self.writer().begin().await?;
            let moved = match row.next_after(now) {
                Some(next) => {
                    let update = schedule::Entity::update_many().col_expr(schedule::Column::Due, Expr::value(next));
                    update.filter(this).exec(&transaction).await?.rows_affected
                }
                None => schedule::Entity::delete_many().filter(this).exec(&transaction).await?.rows_affected,
            };
            self.commit_with_firings(transaction, (moved > 0).then_some(firing).into_iter().collect()).await?;
        }
        Ok(soonest.one(self.reader()).await?.map(|row| Timestamp(row.due)))
    }
}
