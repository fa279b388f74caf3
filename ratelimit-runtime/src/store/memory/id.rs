//! The name of a counter inside the process.

use std::hash::{BuildHasher, RandomState};

use once_cell::sync::Lazy;
use polymur_hash::PolymurHash;

use crate::Charge;

/// 96 bits of a keyed digest of a counter's identity. No caller's value is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))]
pub(crate) struct CounterId {
    /// Places the counter in its shard.
    pub(crate) hash: u64,
    /// Picks the shard.
    pub(super) shard: u32,
}

/// Two universal hashes of a key, under secrets, so that callers cannot choose keys that collide.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct KeyHash([u64; 2]);

impl KeyHash {
    #[inline(always)]
    pub(crate) fn add(&mut self, kind: u8, bytes: &[u8]) {
        static SECRETS: Lazy<[PolymurHash; 2]> =
            Lazy::new(|| [(); 2].map(|()| PolymurHash::new(u128::from(random()) << 64 | u128::from(random()))));
        let [first, second] = &*SECRETS;
        let chain =
            |before: u64, hash: u64| before.rotate_left(23).wrapping_mul(SPREAD as u64) ^ hash ^ u64::from(kind);
        self.0 = [chain(self.0[0], first.hash(bytes)), chain(self.0[1], second.hash(bytes))];
    }
}

/// Multiplying by an odd number keeps distinct numbers distinct and spreads their bits.
const SPREAD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;

impl Charge<'_> {
    #[inline(always)]
    pub(crate) fn id(&self) -> CounterId {
        let limit = self.limit.0.fingerprint ^ u128::from(self.quota.period).wrapping_mul(SPREAD);
        let KeyHash([first, second]) = self.key.hash();
        CounterId { hash: first ^ limit as u64, shard: second as u32 ^ (limit >> 64) as u32 }
    }
}

/// Unpredictable bits: the standard library keys this hasher from the operating system.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(0u8)
}
