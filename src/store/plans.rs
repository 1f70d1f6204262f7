//! Mission definitions, stored once under their hash, and their compiled plans.

use std::sync::{Arc, Mutex};

use prost::Message;
use sea_orm::EntityTrait;

use super::{Error, Result, Store, cache::Cache, dialect, entity, lock};
use crate::{
    plan::{self, Plan},
    proto::gibson::mission::v1::MissionDefinition,
    types::bulk,
};

const SMALL_BYTES: usize = 4_096;
/// About what a plan keeps for each of its values.
const VALUE_BYTES: usize = 128;

pub type Plans = Mutex<Cache<String, Arc<Plan>>>;
pub type Definitions = Mutex<Cache<String, Arc<MissionDefinition>>>;

impl Store {
    /// Stores a definition, given the plan that it compiles to, and returns its digest.
    pub async fn save_plan(&self, definition: &MissionDefinition, plan: Arc<Plan>) -> Result<String> {
        let definition = definition.encode_to_vec();
        let digest = blake3::hash(&definition).to_hex().to_string();
        if lock(&self.plans).get_mut(&digest).is_none() {
            let bytes = definition.len();
            let row = entity::plan::Model { digest: digest.clone(), definition };
            dialect::insert_missing(self.writer(), vec![row]).await?;
            self.keep_plan(&digest, bytes, plan);
        }
        Ok(digest)
    }

    pub async fn definition(&self, digest: &str) -> Result<MissionDefinition> {
        if let Some(encoded) = self.memos.definitions.get(&digest.to_owned()) {
            return MissionDefinition::decode(encoded.as_slice()).map_err(Error::unreadable);
        }
        let row = entity::plan::Entity::find_by_id(digest).one(self.reader()).await?;
        let row = row.ok_or_else(|| Error::Unreadable(format!("mission definition {digest} is missing")))?;
        if row.definition.len() <= SMALL_BYTES {
            self.memos.definitions.put(row.digest, row.definition.clone());
        }
        MissionDefinition::decode(row.definition.as_slice()).map_err(Error::unreadable)
    }

    /// The same, for those who read a little of it often.
    pub async fn shared_definition(&self, digest: &str) -> Result<Arc<MissionDefinition>> {
        if let Some(definition) = lock(&self.definitions).get_mut(digest) {
            return Ok(definition.clone());
        }
        let definition = Arc::new(self.definition(digest).await?);
        let bytes = definition.encoded_len();
        let mut definitions = lock(&self.definitions);
        definitions.trim();
        definitions.insert(digest.to_owned(), definition.nodes.len(), bytes, definition.clone());
        Ok(definition)
    }

    pub async fn plan(&self, digest: &str) -> Result<Arc<Plan>> {
        if let Some(plan) = lock(&self.plans).get_mut(digest) {
            return Ok(plan.clone());
        }
        let definition = self.definition(digest).await?;
        let bytes = definition.encoded_len();
        let compiled = bulk::spawn(move || plan::compile(&definition)).await.map_err(Error::unreadable)?;
        let plan = Arc::new(compiled.map_err(|problems| Error::Unreadable(format!("mission {digest}: {problems:?}")))?);
        self.keep_plan(digest, bytes, plan.clone());
        Ok(plan)
    }

    fn keep_plan(&self, digest: &str, bytes: usize, plan: Arc<Plan>) {
        let mut plans = lock(&self.plans);
        plans.trim();
        plans.insert(digest.to_owned(), plan.nodes.len(), bytes + plan.values * VALUE_BYTES, plan);
    }
}
