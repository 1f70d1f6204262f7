//! Keeps each tenant's catalog current in memory, and stores edits to it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    AppliedLoop, Bank, Catalog, Edit, Error, Result, Store,
    catalog::Entry,
    dialect,
    entity::{catalog, revision},
    lock, triggers,
    wake::Hint,
};
use crate::types::{BankId, Principal, Tenant};

/// How old a catalog may be when a caller is let in or work is handed out.
const MAX_AGE: Duration = Duration::from_secs(1);

pub type Catalogs = Mutex<HashMap<Tenant, Arc<Cached>>>;

#[derive(Debug, Default)]
pub struct Cached {
    /// With the moment before it was last found current.
    snapshot: Mutex<(Arc<Catalog>, Option<Instant>)>,
    reading: tokio::sync::Mutex<()>,
    changes: watch::Sender<Arc<Catalog>>,
}

impl Store {
    /// The catalog with every edit that any replica had acknowledged before this call.
    pub async fn catalog(&self, tenant: &Tenant) -> Result<Arc<Catalog>> {
        let asked = Instant::now();
        self.catalog_that(tenant, |_, checked| checked >= asked).await
    }

    /// A catalog that is at most a second old, and no older than `revision`.
    pub async fn recent_catalog(&self, tenant: &Tenant, revision: i64) -> Result<Arc<Catalog>> {
        self.catalog_that(tenant, |catalog, checked| catalog.revision >= revision && checked.elapsed() < MAX_AGE).await
    }

    /// Callers that wait at the same time share one read.
    async fn catalog_that(
        &self,
        tenant: &Tenant,
        suffices: impl Fn(&Catalog, Instant) -> bool,
    ) -> Result<Arc<Catalog>> {
        let cached = lock(&self.catalogs).entry(tenant.clone()).or_default().clone();
        let look = || {
            let (catalog, checked) = lock(&cached.snapshot).clone();
            if checked.is_some_and(|checked| suffices(&catalog, checked)) { Ok(catalog) } else { Err(catalog) }
        };
        if let Ok(catalog) = look() {
            return Ok(catalog);
        }
        let _reading = cached.reading.lock().await;
        let mut catalog = match look() {
            Ok(catalog) => return Ok(catalog),
            Err(catalog) => catalog,
        };
        let checked = Instant::now();
        let newer = catalog::Entity::find().filter(catalog::Column::Tenant.eq(&**tenant));
        // It takes no turn, since the whole tenant waits for it.
        for row in newer.filter(catalog::Column::Revision.gt(catalog.revision)).all(&self.database.reader).await? {
            let catalog = Arc::make_mut(&mut catalog);
            catalog.read(&row.kind, row.key, row.body.as_deref())?;
            catalog.revision = catalog.revision.max(row.revision);
        }
        *lock(&cached.snapshot) = (catalog.clone(), Some(checked));
        if cached.changes.borrow().revision < catalog.revision {
            cached.changes.send_replace(catalog.clone());
        }
        Ok(catalog)
    }

    /// Learns of every edit within a second, whichever replica made it.
    pub fn watch_catalog(&self, tenant: &Tenant) -> watch::Receiver<Arc<Catalog>> {
        lock(&self.catalogs).entry(tenant.clone()).or_default().changes.subscribe()
    }

    /// Keeps the watched catalogs fresh, with one read however many watch.
    pub(super) async fn poll_catalogs(self: Arc<Self>) {
        loop {
            sleep(MAX_AGE / 4).await;
            let watched: Vec<_> = lock(&self.catalogs)
                .iter()
                .filter(|(_, cached)| cached.changes.receiver_count() > 0)
                .map(|(tenant, _)| tenant.clone())
                .collect();
            for tenant in watched {
                if let Err(error) = self.catalog_that(&tenant, |_, checked| checked.elapsed() < MAX_AGE / 2).await {
                    tracing::debug!(%error, %tenant, "cannot read the catalog");
                }
            }
        }
    }

    /// Waits until no replica acts on a catalog from before now.
    pub async fn outwait_catalogs(&self) {
        if self.database.is_shared() {
            sleep(MAX_AGE).await;
        }
    }

    /// Stores what `change` does to the current catalog. It is called again if another edit came first.
    pub async fn edit_catalog<T, E: From<Error>>(
        &self,
        tenant: &Tenant,
        by: &Principal,
        mut change: impl FnMut(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            let mut edit = Edit {
                catalog: self.catalog(tenant).await?,
                now: self.now(),
                deeds: Vec::new(),
                bodies: BTreeMap::new(),
            };
            let value = change(&mut edit)?;
            if edit.bodies.is_empty() {
                return Ok(value);
            }
            let changes_banks = edit.bodies.keys().any(|(kind, _)| *kind == Bank::KIND);
            match self.write_edit(tenant, by, edit).await {
                Err(Error::Conflict) => continue,
                written => written?,
            }
            self.catalog(tenant).await?;
            if changes_banks {
                self.wake.hint_all(Hint::Workers);
            }
            return Ok(value);
        }
    }

    async fn write_edit(&self, tenant: &Tenant, by: &Principal, edit: Edit) -> Result<()> {
        let records = edit.deeds.into_iter().map(|deed| deed.record(tenant, by, edit.now)).collect();
        let (tenant, revision) = (tenant.to_string(), edit.catalog.revision + 1);
        let rows = edit.bodies.into_iter().map(|((kind, key), body)| catalog::Model {
            tenant: tenant.clone(),
            kind: kind.to_owned(),
            key,
            revision,
            body,
        });
        let rows: Vec<_> = rows.collect();
        let fence = revision::Model { tenant, revision, made_at: edit.now.0, made_by: by.to_string() };
        let transaction = self.writer().begin().await?;
        dialect::insert(&transaction, vec![fence], None).await?;
        for row in rows.iter().filter(|row| row.kind == AppliedLoop::KIND) {
            triggers::rearm(&transaction, row, edit.now).await?;
        }
        dialect::upsert(&transaction, rows).await?;
        dialect::insert(&transaction, records, None).await?;
        Ok(transaction.commit().await?)
    }

    /// Of all tenants.
    pub(super) async fn deleted_banks(&self) -> Result<Vec<BankId>> {
        let deleted = catalog::Entity::find().filter(catalog::Column::Body.is_null());
        let rows = deleted.filter(catalog::Column::Kind.eq(Bank::KIND)).all(self.reader()).await?;
        Ok(rows.into_iter().filter_map(|row| row.key.parse().ok()).collect())
    }
}
