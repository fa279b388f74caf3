//! From the expressions of `key` to a charge.

use std::fmt::Display;

use crate::{Charge, Key, KeyPart, Limit};

/// `(&AnyKey(&value)).key()` finds [`NativeKey`] first, and [`DisplayKey`] for other types.
pub struct AnyKey<'a, T: ?Sized>(pub &'a T);

pub trait NativeKey {
    fn key(&self) -> Key;
}

impl<T: KeyPart + ?Sized> NativeKey for AnyKey<'_, T> {
    #[inline(always)]
    fn key(&self) -> Key {
        self.0.to_key()
    }
}

pub trait DisplayKey {
    fn key(&self) -> Key;
}

impl<T: Display + ?Sized> DisplayKey for &AnyKey<'_, T> {
    fn key(&self) -> Key {
        self.0.to_string().to_key()
    }
}

/// [`Limit::key`], without copying the key.
#[inline(always)]
pub fn charge(limit: &Limit, key: Key) -> Charge<'_> {
    Charge::new(limit, key)
}

pub fn join(mut key: Key, more: &Key) -> Key {
    more.append_to(&mut key);
    key
}
