//! What a replica remembers so that it need not ask the database on every call. Any of it may be forgotten.

use std::{hash::Hash, sync::Mutex};

use hashlink::LruCache;
use tokio::time::Instant;

use super::{Lessee, lock};
use crate::types::{JobId, Principal, RunId, Tenant, WorkId, WorkerId};

const ENTRIES: usize = 8_192;

#[derive(Debug, Default)]
pub struct Memos {
    pub runs_of_jobs: Memo<(Tenant, JobId), RunId>,
    /// Small ones, by their digests.
    pub definitions: Memo<String, Vec<u8>>,
    pub lessees: Memo<WorkId, Lessee>,
    /// When a component's or member's heartbeat was last stored.
    pub heard: Memo<(Tenant, Principal, WorkerId), Instant>,
}

#[derive(Debug)]
pub struct Memo<K: Hash + Eq, V>(Mutex<LruCache<K, V>>);

impl<K: Hash + Eq, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(ENTRIES)))
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        lock(&self.0).get(key).cloned()
    }

    pub fn take(&self, key: &K) -> Option<V> {
        lock(&self.0).remove(key)
    }

    pub fn put(&self, key: K, value: V) {
        lock(&self.0).insert(key, value);
    }
}
