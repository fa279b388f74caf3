//! The digest that stands for a value outside the process.

use sha2::{Digest, Sha256};

/// The first half of the SHA-256 of `bytes`: the same in every process and release.
pub(crate) fn digest(bytes: &[u8]) -> [u8; 16] {
    let full = Sha256::digest(bytes);
    std::array::from_fn(|index| full[index])
}
