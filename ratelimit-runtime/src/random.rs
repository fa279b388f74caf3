//! Unpredictable bits.

use std::hash::{BuildHasher, RandomState};

/// The standard library keys this hasher from the operating system.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(0u8)
}
