//! A sharded, bounded table whose entries expire.

use std::sync::{Mutex, MutexGuard};

use hashbrown::HashTable;

use super::CounterId;
use crate::{clock::Micros, sync::lock};

/// Small enough that scanning a shard under its lock takes microseconds.
const MIN_SHARD_KEYS: usize = 2048;
const MAX_SHARDS: usize = 512;
/// How long a shard with nothing to evict refuses newcomers before it looks again.
const RESCAN_AFTER: Micros = 10_000;

/// An entry of a [`Table`].
pub(crate) trait Entry {
    fn id(&self) -> CounterId;

    /// `None` once expired. A full shard drops the lowest first, and never one of 1 or more.
    fn worth(&self, now: Micros) -> Option<f32>;
}

pub(crate) struct Table<E> {
    /// A power of two of them.
    shards: Box<[Padded<E>]>,
}

/// Keeps each lock on a cache line of its own.
#[repr(align(64))]
struct Padded<E>(Mutex<Shard<E>>);

pub(crate) struct Shard<E> {
    entries: HashTable<E>,
    max_entries: usize,
    full_until: Micros,
}

impl<E: Entry> Table<E> {
    pub(crate) fn new(max_entries: usize) -> Self {
        let count = 1 << (max_entries / MIN_SHARD_KEYS).clamp(1, MAX_SHARDS).ilog2();
        let shard = |index| Shard {
            entries: HashTable::new(),
            max_entries: max_entries / count + usize::from(index < max_entries % count),
            full_until: 0,
        };
        Self { shards: (0..count).map(|index| Padded(Mutex::new(shard(index)))).collect() }
    }

    #[inline(always)]
    pub(crate) fn shard_index(&self, id: CounterId) -> usize {
        // A shard's own table uses the lowest bits and the highest seven.
        (id.hash >> 40) as usize & (self.shards.len() - 1)
    }

    /// Several shards must be locked in the order of their indexes.
    #[inline(always)]
    pub(crate) fn lock_index(&self, index: usize) -> MutexGuard<'_, Shard<E>> {
        lock(&self.shards[index].0)
    }

    #[inline(always)]
    pub(crate) fn lock(&self, id: CounterId) -> MutexGuard<'_, Shard<E>> {
        self.lock_index(self.shard_index(id))
    }

    /// Drops the expired entries of every `parts`-th shard, starting with shard `part`.
    pub(crate) fn sweep(&self, part: usize, parts: usize, now: Micros) {
        for shard in self.shards.iter().skip(part).step_by(parts) {
            let entries = &mut lock(&shard.0).entries;
            entries.retain(|entry| entry.worth(now).is_some());
            if entries.len() < entries.capacity() / 4 {
                entries.shrink_to_fit(|entry| entry.id().hash);
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn len_and_bytes(&self) -> (usize, usize) {
        let shards = self.shards.iter().map(|shard| lock(&shard.0));
        shards.fold((0, 0), |(len, bytes), shard| (len + shard.entries.len(), bytes + shard.entries.allocation_size()))
    }
}

impl<E: Entry> Shard<E> {
    #[inline(always)]
    pub(crate) fn get(&mut self, id: CounterId) -> Option<&mut E> {
        self.entries.find_mut(id.hash, |entry| entry.id() == id)
    }

    pub(crate) fn remove(&mut self, id: CounterId) {
        if let Ok(entry) = self.entries.find_entry(id.hash, |entry| entry.id() == id) {
            entry.remove();
        }
    }

    /// Adds an entry that is not there, after [`make_room`](Self::make_room).
    pub(crate) fn insert(&mut self, entry: E) {
        self.entries.insert_unique(entry.id().hash, entry, |entry| entry.id().hash);
    }

    /// Adds or replaces an entry, unless the shard is full of entries that must stay.
    #[cfg(feature = "redis")]
    pub(crate) fn put(&mut self, entry: E, now: Micros) {
        if let Some(old) = self.get(entry.id()) {
            *old = entry;
        } else if self.make_room(now) {
            self.insert(entry);
        }
    }

    /// Whether one more entry fits, after evicting if need be.
    #[inline(always)]
    pub(crate) fn make_room(&mut self, now: Micros) -> bool {
        let fits = |shard: &Self| shard.entries.len() < shard.max_entries;
        if !fits(self) && now >= self.full_until {
            self.evict(now);
            if !fits(self) {
                self.full_until = now + RESCAN_AFTER;
            }
        }
        fits(self)
    }

    /// Frees up to a sixteenth of the shard at once, so that a flood of keys pays for few scans.
    #[cold]
    fn evict(&mut self, now: Micros) {
        let mut candidates = Vec::new();
        self.entries.retain(|entry| {
            let worth = entry.worth(now);
            candidates.extend(worth.filter(|worth| *worth < 1.0).map(|worth| (worth, entry.id())));
            worth.is_some()
        });
        let wanted = (self.max_entries / 16).min(candidates.len() / 2).max(1);
        let excess = (self.entries.len() + wanted).saturating_sub(self.max_entries);
        if excess < candidates.len() {
            candidates.select_nth_unstable_by(excess, |a, b| a.0.total_cmp(&b.0));
            candidates.truncate(excess);
        }
        for (_, id) in candidates {
            self.remove(id);
        }
    }
}
