//! Keeping a tenant's secrets out of what is stored and shown.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tonic::Status;

use super::Ops;
use crate::{
    api::error::Result,
    store::{Catalog, lock},
    types::{Mask, Tenant},
};

/// Each with the catalog that it was last found to fit.
pub type Masks = Arc<Mutex<HashMap<Tenant, (Arc<Catalog>, Mask)>>>;

impl Ops {
    /// Of all the tenant's secrets. Whatever a worker, component or member reports goes through it.
    pub async fn mask(&self, tenant: &Tenant) -> Result<Mask> {
        let catalog = self.store.recent_catalog(tenant, 0).await?;
        if catalog.secrets.is_empty() {
            return Ok(Mask::default());
        }
        let known = lock(&self.masks).get(tenant).cloned();
        let mask = match known {
            Some((old, mask)) if old.revision == catalog.revision => return Ok(mask),
            Some((old, mask)) if old.secrets == catalog.secrets => mask,
            _ => {
                let values =
                    catalog.secrets.iter().filter_map(|(name, secret)| self.key.unseal(tenant, name, &secret.sealed));
                let values: Vec<_> = values.collect();
                let built = tokio::task::spawn_blocking(move || Mask::new(values.iter().map(Vec::as_slice))).await;
                let failed = |error: &dyn ToString| Status::internal(error.to_string());
                built.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?
            }
        };
        lock(&self.masks).insert(tenant.clone(), (catalog, mask.clone()));
        Ok(mask)
    }
}
