//! The name of a counter inside the process.

use crate::Charge;

/// The high 96 bits of a counter's identity under a keyed hash. No caller's value is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))]
pub(crate) struct CounterId {
    /// Picks the shard, and places the counter in it.
    pub(crate) hash: u64,
    more: u32,
}

/// Multiplying by an odd number keeps distinct numbers distinct and spreads their bits.
const SPREAD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;

impl Charge<'_> {
    #[inline(always)]
    pub(crate) fn id(&self) -> CounterId {
        let id = self.limit.0.fingerprint ^ u128::from(self.quota.period).wrapping_mul(SPREAD) ^ self.key.hash();
        CounterId { hash: (id >> 64) as u64, more: (id >> 32) as u32 }
    }
}
