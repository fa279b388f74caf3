//! One value of a key, in a fixed size.

use std::{
    fmt::Write,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::digest::digest;

/// Forty bytes hold a UUID and most e-mail addresses. A longer value is kept as its digest.
const WORDS: usize = 5;
const MAX_BYTES: usize = 8 * WORDS;

#[derive(Clone, Copy, Eq)]
pub(super) struct Part {
    /// The bytes, eight at a time from each [`offset`].
    words: [u64; WORDS],
    length: u32,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
enum Kind {
    Text,
    Digest,
    Address,
    /// A value is missing. The bytes are the caller's address, where there is one.
    Missing,
}

/// No word reaches past the end: the last ones overlap instead. So packing has no branch on the length.
#[inline(always)]
fn offset(word: usize, length: usize) -> usize {
    (8 * word).min(length.saturating_sub(8))
}

/// Derived, it would call `memcmp`.
impl PartialEq for Part {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.words().iter().zip(other.words()).all(|(a, b)| *a == b)
    }
}

impl Part {
    #[inline(always)]
    pub(super) fn text(bytes: &[u8]) -> Self {
        if bytes.len() <= MAX_BYTES { Self::new(Kind::Text, bytes) } else { Self::new(Kind::Digest, &digest(bytes)) }
    }

    /// Every spelling of one caller's address gives the same part.
    #[inline(always)]
    pub(super) fn address(address: impl Into<IpAddr>) -> Self {
        match address.into().to_canonical() {
            IpAddr::V4(address) => Self::new(Kind::Address, &address.octets()),
            IpAddr::V6(address) => Self::new(Kind::Address, &address.octets()[..8]),
        }
    }

    /// Stands for a value that the caller at `address` did not give.
    pub(super) fn missing(address: Option<IpAddr>) -> Self {
        Self { kind: Kind::Missing, ..address.map_or(Self::text(&[]), Self::address) }
    }

    #[inline(always)]
    fn new(kind: Kind, bytes: &[u8]) -> Self {
        let word =
            |index| bytes[offset(index, bytes.len())..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
        let words = match bytes.len() {
            8.. => [word(0), word(1), word(2), word(3), word(4)],
            _ => [bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)), 0, 0, 0, 0],
        };
        Self { words, length: bytes.len() as u32, kind }
    }

    /// Equal only for equal parts.
    #[inline(always)]
    pub(super) fn words(&self) -> [u64; WORDS + 1] {
        let [a, b, c, d, e] = self.words;
        [a, b, c, d, e, u64::from(self.length << 2 | self.kind as u32)]
    }

    pub(super) fn write_public(&self, out: &mut String) {
        let (mut unpacked, length) = ([0; MAX_BYTES], self.length as usize);
        for (index, word) in self.words.iter().enumerate().rev() {
            unpacked[offset(index, length)..][..8].copy_from_slice(&word.to_le_bytes());
        }
        let bytes = &unpacked[..length];
        match self.kind {
            Kind::Text => return write_base64(&digest(bytes), out),
            Kind::Digest => return write_base64(bytes, out),
            Kind::Missing => out.push('~'),
            Kind::Address => {}
        }
        // Writing to a `String` cannot fail.
        if let Ok(octets) = <[u8; 4]>::try_from(bytes) {
            let _ = write!(out, "{}", Ipv4Addr::from(octets));
        } else if let Ok(network) = <[u8; 8]>::try_from(bytes) {
            let _ = write!(out, "{}/64", Ipv6Addr::from(u128::from(u64::from_be_bytes(network)) << 64));
        }
    }
}

/// `encode_string` would clear a kilobyte first.
fn write_base64(digest: &[u8], out: &mut String) {
    let mut text = [0; 22];
    if URL_SAFE_NO_PAD.encode_slice(digest, &mut text).is_ok() {
        out.push_str(str::from_utf8(&text).unwrap_or_default());
    }
}
