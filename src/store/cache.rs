//! A least-recently-used cache that is bounded by weight, since one graph may outweigh thousands. A node weighs one,
//! and so does a KiB of text.

use std::{borrow::Borrow, hash::Hash};

use hashlink::LruCache;

const MAX_WEIGHT: usize = 100_000;
/// What an entry costs besides its nodes.
const OVERHEAD: usize = 8;

#[derive(Debug)]
pub struct Cache<K: Hash + Eq, V> {
    entries: LruCache<K, (usize, V)>,
    weight: usize,
}

impl<K: Hash + Eq, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self { entries: LruCache::new_unbounded(), weight: 0 }
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn get_mut<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.entries.get_mut(key).map(|(_, value)| value)
    }

    pub fn peek(&self, key: &K) -> Option<&V> {
        self.entries.peek(key).map(|(_, value)| value)
    }

    /// Evicts nothing: that waits for [`trim`](Self::trim).
    pub fn insert(&mut self, key: K, nodes: usize, bytes: usize, value: V) {
        let weight = OVERHEAD + nodes + bytes / 1024;
        self.remove(&key);
        self.weight += weight;
        self.entries.insert(key, (weight, value));
    }

    pub fn remove(&mut self, key: &K) {
        self.weight -= self.entries.remove(key).map_or(0, |(weight, _)| weight);
    }

    pub fn trim(&mut self) {
        self.trim_up_to(|_| false)
    }

    /// The same, stopping at the first entry that must stay.
    pub fn trim_up_to(&mut self, stays: impl Fn(&K) -> bool) {
        while self.weight > MAX_WEIGHT
            && self.entries.iter().next().is_some_and(|(key, _)| !stays(key))
            && let Some((_, (weight, _))) = self.entries.remove_lru()
        {
            self.weight -= weight;
        }
    }
}
