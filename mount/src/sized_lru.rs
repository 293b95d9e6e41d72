//! A cache that is bounded by the bytes in it.

use std::hash::Hash;

use lru::LruCache;

/// So that a lookup's value is still there for the open that follows, however large it is.
const ALWAYS_KEPT: usize = 4;
/// About what a key and its links take.
const ENTRY_BYTES: usize = 128;

/// Drops the least recently used values once it holds too many bytes.
pub struct SizedLru<K, V> {
    entries: LruCache<K, (V, usize)>,
    bytes: usize,
    most_bytes: usize,
}

impl<K: Hash + Eq, V: Clone> SizedLru<K, V> {
    /// An empty cache.
    pub fn new(most_bytes: usize) -> Self {
        Self { entries: LruCache::unbounded(), bytes: 0, most_bytes }
    }

    /// The value of a key, which then counts as used.
    pub fn get(&mut self, key: &K) -> Option<V> {
        self.entries.get(key).map(|(value, _)| value.clone())
    }

    /// Drops the value of a key.
    pub fn remove(&mut self, key: &K) {
        self.bytes -= self.entries.pop(key).map_or(0, |old| old.1);
    }

    /// Adds or replaces a value of this size.
    pub fn put(&mut self, key: K, value: V, bytes: usize) {
        let bytes = bytes + ENTRY_BYTES;
        self.remove(&key);
        self.entries.put(key, (value, bytes));
        self.bytes += bytes;
        while self.bytes > self.most_bytes && self.entries.len() > ALWAYS_KEPT {
            self.bytes -= self.entries.pop_lru().map_or(0, |(_, old)| old.1);
        }
    }
}
