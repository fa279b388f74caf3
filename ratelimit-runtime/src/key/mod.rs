//! Who is counted.

mod part;
mod values;

use std::fmt;

use once_cell::sync::Lazy;
use part::Part;
pub use values::{KeyPart, Missing};

use crate::{few::Few, random::random};

/// Who is counted: a sequence of [`KeyPart`]s. It may hold secrets, so `Debug` does not show it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Key(Few<Part>);

impl Key {
    #[inline(always)]
    fn of(part: Part) -> Self {
        Self(Some(part).into())
    }

    #[inline(always)]
    fn push(&mut self, part: Part) {
        self.0.push(part);
    }

    #[cfg(feature = "redis")]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().next().is_none()
    }

    /// A hash under this process's secrets, best in its high bits.
    ///
    /// Each part goes through NH, the universal hash of UMAC (RFC 4418), on 64-bit words. Whatever two
    /// values a caller picks, their sums are equal with a probability of 2^-64 at most.
    #[inline(always)]
    pub(crate) fn hash(&self) -> u128 {
        static SECRETS: Lazy<([u64; 6], u128)> =
            Lazy::new(|| (std::array::from_fn(|_| random()), u128::from(random()) << 64 | u128::from(random() | 1)));
        let (secrets, odd) = &*SECRETS;
        self.0.fold(
            0,
            #[inline(always)]
            |hash: u128, part| {
                let words = part.words();
                let masked = |index: usize| u128::from(words[index].wrapping_add(secrets[index]));
                let pair = |index| masked(index) * masked(index + 1);
                hash.wrapping_add(pair(0)).wrapping_add(pair(2)).wrapping_add(pair(4)).wrapping_mul(*odd)
            },
        )
    }

    /// Appends the form that may leave the process: addresses readable, all else as a digest.
    pub(crate) fn write_public(&self, out: &mut String) {
        for (index, part) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(',');
            }
            part.write_public(out);
        }
    }
}

/// Shows addresses as they are and every other part as its digest, as Redis keys do.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut public = String::new();
        self.write_public(&mut public);
        f.write_str(&public)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, net::IpAddr};

    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

    use super::*;

    fn key(part: impl KeyPart) -> Key {
        let mut key = Key::default();
        part.append_to(&mut key);
        key
    }

    fn ip(text: &str) -> Key {
        key(text.parse::<IpAddr>().unwrap())
    }

    #[test]
    fn parts_do_not_run_together() {
        assert_ne!(key(("ab", "c")), key(("a", "bc")));
        assert_ne!(key(None::<&str>), key(""));
        assert_ne!(ip("97.98.99.100"), key("abcd"));
    }

    #[test]
    fn every_byte_of_a_value_of_any_length_counts() {
        let mut hashes = HashSet::new();
        for length in 0..=100 {
            for changed in 0..=length {
                let bytes: Vec<u8> = (0..length).map(|index| if index == changed { 0x80 } else { 0 }).collect();
                let key = key(&bytes);
                assert!(hashes.insert(key.hash() >> 64), "{bytes:?}");
                assert_eq!(key.to_string(), URL_SAFE_NO_PAD.encode(crate::digest::digest(&bytes)));
            }
        }
    }

    #[test]
    fn one_address_has_one_key() {
        assert_eq!(ip("::ffff:203.0.113.7").to_string(), "203.0.113.7");
        assert_eq!(ip("2001:DB8:0:1:ffff::9").to_string(), "2001:db8:0:1::/64");
        assert_ne!(ip("2001:db8:0:1::"), ip("2001:db8:0:2::"));
    }

    #[test]
    fn the_digest_is_the_start_of_sha256() {
        // SHA-256("abc") begins ba7816bf8f01cfea414140de5dae2223.
        assert_eq!(key("abc").to_string(), "ungWv48Bz-pBQUDeXa4iIw");
        assert_eq!(key(42), key("42"));
        let long = key(("x".repeat(300), "abc")).to_string();
        assert_eq!(&long[22..], ",ungWv48Bz-pBQUDeXa4iIw");
    }
}
