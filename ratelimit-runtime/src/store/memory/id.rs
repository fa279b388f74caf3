//! The name of a counter inside the process.

use std::hash::{BuildHasher, RandomState};

use polymur_hash::PolymurHash;

use crate::Charge;

/// 96 bits of a keyed digest of a counter's identity. No caller's value is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(Rust, packed(4))]
pub(crate) struct CounterId {
    /// Places the counter in its shard.
    pub(crate) hash: u64,
    /// Picks the shard.
    pub(super) shard: u32,
}

/// Two universal hashes under secret keys, so that callers cannot choose keys that collide.
pub(super) struct Namer([PolymurHash; 2]);

impl Namer {
    pub(super) fn new() -> Self {
        Self([(); 2].map(|()| PolymurHash::new(u128::from(random()) << 64 | u128::from(random()))))
    }

    #[inline]
    pub(super) fn id(&self, charge: &Charge<'_>) -> CounterId {
        // Multiplying by an odd number keeps distinct periods distinct and fills both halves.
        const SPREAD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        let limit = charge.limit.0.fingerprint ^ u128::from(charge.quota.period).wrapping_mul(SPREAD);
        let key = charge.key.as_bytes();
        CounterId { hash: self.0[0].hash(key) ^ limit as u64, shard: self.0[1].hash(key) as u32 ^ (limit >> 64) as u32 }
    }
}

/// Unpredictable bits: the standard library keys this hasher from the operating system.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(0u8)
}
