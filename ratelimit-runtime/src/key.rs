//! Who is counted.

use std::{
    borrow::Cow,
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    rc::Rc,
    sync::Arc,
};

use smallvec::SmallVec;

use crate::store::memory::KeyHash;

/// Who is counted: a sequence of [`KeyPart`]s. It may hold secrets, so `Debug` does not show it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Key {
    bytes: SmallVec<[u8; INLINE]>,
    /// Made as the parts come, which is faster than reading them back.
    hash: KeyHash,
}

/// What a part is. Each is stored as its kind, its length and its bytes, so that no two sequences
/// of parts have one spelling.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    Text,
    Address,
    /// A value is missing. Its bytes are the caller's address, where there is one.
    Missing,
}

const INLINE: usize = 32;
/// A length from this one up is followed by the real length in eight bytes.
const LONG: u8 = u8::MAX;

impl Key {
    #[inline(always)]
    fn push(&mut self, kind: Kind, bytes: &[u8]) {
        self.hash.add(kind as u8, bytes);
        let length = u8::try_from(bytes.len()).unwrap_or(LONG);
        // One short part is the usual key, and is built in one copy.
        let mut inline = [0; INLINE];
        if let (true, Some([head_kind, head_length, rest @ ..])) =
            (self.bytes.is_empty(), inline.get_mut(..bytes.len() + 2))
        {
            (*head_kind, *head_length) = (kind as u8, length);
            rest.copy_from_slice(bytes);
            self.bytes = SmallVec::from_buf_and_len(inline, bytes.len() + 2);
            return;
        }
        self.bytes.extend_from_slice(&[kind as u8, length]);
        if length == LONG {
            self.bytes.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// Every spelling of one caller's address gives the same bytes.
    #[inline]
    pub(crate) fn push_address(&mut self, kind: Kind, address: IpAddr) {
        match address.to_canonical() {
            IpAddr::V4(address) => self.push(kind, &address.octets()),
            IpAddr::V6(address) => self.push(kind, &address.octets()[..8]),
        }
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub(crate) fn hash(&self) -> KeyHash {
        self.hash
    }

    fn parts(&self) -> impl Iterator<Item = (Kind, &[u8])> {
        let mut unread = self.as_bytes();
        std::iter::from_fn(move || {
            let (&[kind, length], mut rest) = unread.split_first_chunk()?;
            let mut length = usize::from(length);
            if length == usize::from(LONG) {
                let (long, after) = rest.split_first_chunk()?;
                (length, rest) = (usize::try_from(u64::from_le_bytes(*long)).ok()?, after);
            }
            let (bytes, rest) = rest.split_at_checked(length)?;
            unread = rest;
            Some((*[Kind::Text, Kind::Address, Kind::Missing].get(usize::from(kind))?, bytes))
        })
    }

    /// Appends the form that may leave the process: addresses readable, all else as a digest.
    pub(crate) fn write_public(&self, out: &mut String) {
        use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
        use fmt::Write;

        for (index, (kind, bytes)) in self.parts().enumerate() {
            if index > 0 {
                out.push(',');
            }
            if kind == Kind::Text {
                URL_SAFE_NO_PAD.encode_string(crate::limit::digest(bytes), out);
                continue;
            }
            if kind == Kind::Missing {
                out.push('~');
            }
            // Writing to a `String` cannot fail.
            if let Ok(octets) = <[u8; 4]>::try_from(bytes) {
                let _ = write!(out, "{}", Ipv4Addr::from(octets));
            } else if let Ok(network) = <[u8; 8]>::try_from(bytes) {
                let network = u128::from(u64::from_be_bytes(network)) << 64;
                let _ = write!(out, "{}/64", Ipv6Addr::from(network));
            }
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

/// A value that names a caller: text, bytes, an integer, an address, or a tuple of these.
///
/// An integer is the same key as its decimal text. The attribute's `key` also takes any `Display`.
///
/// ```
/// use ratelimit_runtime::{Key, KeyPart};
///
/// struct Tenant { id: u64 }
///
/// impl KeyPart for Tenant {
///     fn append_to(&self, key: &mut Key) {
///         self.id.append_to(key);
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot name a caller",
    note = "use text, an integer, an address or a tuple of these, or implement `KeyPart`"
)]
pub trait KeyPart {
    /// Adds this value to `key`.
    fn append_to(&self, key: &mut Key);
}

impl KeyPart for Key {
    fn append_to(&self, key: &mut Key) {
        self.parts().for_each(|(kind, bytes)| key.push(kind, bytes));
    }
}

impl<T: KeyPart> KeyPart for Option<T> {
    fn append_to(&self, key: &mut Key) {
        match self {
            Some(value) => value.append_to(key),
            None => key.push(Kind::Missing, &[]),
        }
    }
}

macro_rules! key_parts {
    ($($type:ty),+ => |$value:ident, $key:ident| $append:expr) => {$(
        impl KeyPart for $type {
            #[inline]
            fn append_to(&self, $key: &mut Key) {
                let $value = self;
                $append;
            }
        }
    )+};
}

key_parts!(str, String => |text, key| key.push(Kind::Text, text.as_bytes()));
key_parts!([u8], Vec<u8> => |bytes, key| key.push(Kind::Text, bytes));
key_parts!(IpAddr => |ip, key| key.push_address(Kind::Address, *ip));
// Without the port, which differs for each connection.
key_parts!(std::net::SocketAddr => |socket, key| socket.ip().append_to(key));
key_parts!(Ipv4Addr, Ipv6Addr => |ip, key| key.push_address(Kind::Address, IpAddr::from(*ip)));
key_parts!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
    => |number, key| itoa::Buffer::new().format(*number).append_to(key));

macro_rules! pointer_key_parts {
    ($($pointer:ty),+) => {$(
        impl<T: KeyPart + ?Sized> KeyPart for $pointer {
            #[inline]
            fn append_to(&self, key: &mut Key) {
                T::append_to(self, key);
            }
        }
    )+};
}

pointer_key_parts!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

impl<T: KeyPart + ToOwned + ?Sized> KeyPart for Cow<'_, T> {
    fn append_to(&self, key: &mut Key) {
        T::append_to(self, key);
    }
}

macro_rules! tuple_key_parts {
    ($(($($part:ident $index:tt),+))+) => {$(
        impl<$($part: KeyPart),+> KeyPart for ($($part,)+) {
            fn append_to(&self, key: &mut Key) {
                $(self.$index.append_to(key);)+
            }
        }
    )+};
}

tuple_key_parts!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

#[cfg(test)]
mod tests {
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
