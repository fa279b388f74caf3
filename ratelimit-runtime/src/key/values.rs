//! The types that can name a caller.

use std::{
    borrow::Cow,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    rc::Rc,
    sync::Arc,
};

use super::{Key, Part};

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

    /// A faster way to the key that `append_to` makes of an empty one.
    #[doc(hidden)]
    #[inline(always)]
    fn to_key(&self) -> Key {
        let mut key = Key::default();
        self.append_to(&mut key);
        key
    }
}

/// The caller at this address who gave no value for a [`By`](crate::By) source. Shown as `~ADDRESS`.
#[derive(Clone, Copy, Debug)]
pub struct Missing(pub IpAddr);

impl KeyPart for Key {
    fn append_to(&self, key: &mut Key) {
        self.0.iter().for_each(|part| key.push(*part));
    }
}

impl<T: KeyPart> KeyPart for Option<T> {
    fn append_to(&self, key: &mut Key) {
        match self {
            Some(value) => value.append_to(key),
            None => key.push(Part::missing(None)),
        }
    }
}

/// Values of one part. Their key is built whole, so that it need not be copied.
macro_rules! key_parts {
    ($($type:ty),+ => |$value:ident| $part:expr) => {$(
        impl KeyPart for $type {
            fn append_to(&self, key: &mut Key) {
                let $value = self;
                key.push($part);
            }

            #[inline(always)]
            fn to_key(&self) -> Key {
                let $value = self;
                Key::of($part)
            }
        }
    )+};
}

key_parts!(str, String => |text| Part::text(text.as_bytes()));
key_parts!([u8], Vec<u8> => |bytes| Part::text(bytes));
key_parts!(IpAddr, Ipv4Addr, Ipv6Addr => |ip| Part::address(*ip));
key_parts!(Missing => |missing| Part::missing(Some(missing.0)));
// Without the port, which differs for each connection.
key_parts!(std::net::SocketAddr => |socket| Part::address(socket.ip()));
key_parts!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
    => |number| Part::text(itoa::Buffer::new().format(*number).as_bytes()));

macro_rules! pointer_key_parts {
    ($($pointer:ty),+) => {$(
        impl<T: KeyPart + ?Sized> KeyPart for $pointer {
            #[inline(always)]
            fn append_to(&self, key: &mut Key) {
                T::append_to(self, key);
            }

            #[inline(always)]
            fn to_key(&self) -> Key {
                T::to_key(self)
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
