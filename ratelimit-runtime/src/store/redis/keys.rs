//! The names of Redis keys. They are stored data: a change needs a new layout version.
//!
//! `prefix:1:{caller}:f10000:sources:service:name`, where `f10000` is the algorithm's letter and the
//! period in milliseconds.

use std::{cell::RefCell, fmt::Write, sync::Arc};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{Algorithm, Charge, limit::Spec, random::random, store::memory::CounterId};

const LAYOUT_VERSION: u8 = 1;

/// Braces would become a hash tag.
const TEXT: &AsciiSet = &CONTROLS.add(b'%').add(b'{').add(b'}').add(b' ');
/// A field that others follow also keeps clear of the separators.
const FIELD: &AsciiSet = &TEXT.add(b':').add(b',');

const RECENT_KEYS: usize = 64;

/// A key, with the [`Layout::id`] and the counter that it was made for.
type Recent = Option<(u64, CounterId, Arc<str>)>;

thread_local! {
    /// Spares a hot key its SHA-256.
    static RECENT: RefCell<[Recent; RECENT_KEYS]> = const { RefCell::new([const { None }; RECENT_KEYS]) };
}

pub(super) struct Layout {
    id: u64,
    start: String,
}

impl Layout {
    pub(super) fn new(prefix: &str) -> Self {
        Self { id: random(), start: format!("{}:{LAYOUT_VERSION}:", utf8_percent_encode(prefix, TEXT)) }
    }

    pub(super) fn counter(&self, charge: &Charge<'_>, id: CounterId) -> Arc<str> {
        let recall =
            |recent: &RefCell<[Recent; RECENT_KEYS]>| match &mut recent.borrow_mut()[id.hash as usize % RECENT_KEYS] {
                Some((layout, counter, key)) if (*layout, *counter) == (self.id, id) => key.clone(),
                other => other.insert((self.id, id, self.spell(charge).into())).2.clone(),
            };
        RECENT.try_with(recall).unwrap_or_else(|_| self.spell(charge).into())
    }

    fn spell(&self, charge: &Charge<'_>) -> String {
        let spec = &*charge.limit.0;
        let ending = spec.redis_ending.get_or_init(|| ending(spec));
        let mut key = String::with_capacity(self.start.len() + ending.len() + 40);
        key.push_str(&self.start);
        key.push('{');
        if charge.key.is_empty() {
            // With no caller, the name places the counter, so that such limits spread over shards.
            key.push('*');
            key.push_str(itoa::Buffer::new().format(slot_of_tag(&spec.name)));
        }
        charge.key.write_public(&mut key);
        key.push_str(match charge.quota.algorithm {
            Algorithm::FixedWindow => "}:f",
            Algorithm::SlidingWindow => "}:s",
            Algorithm::TokenBucket => "}:t",
            Algorithm::ResettingBucket => "}:r",
            Algorithm::Concurrency => "}:c",
        });
        key.push_str(itoa::Buffer::new().format(charge.quota.period / 1000));
        key.push_str(ending);
        key
    }

    /// A key of the limiter's own. No counter has its shape.
    pub(super) fn internal(&self, tag: impl std::fmt::Display, name: &str) -> Box<str> {
        format!("{}{{{tag}}}:{name}", self.start).into()
    }
}

fn ending(spec: &Spec) -> String {
    let mut ending = String::from(":");
    // Writing to a `String` cannot fail.
    for (index, source) in spec.by.iter().enumerate() {
        let separator = if index == 0 { "" } else { "," };
        let _ = write!(ending, "{separator}{}", utf8_percent_encode(&source.to_string(), FIELD));
    }
    let (service, name) = (utf8_percent_encode(&spec.service, FIELD), utf8_percent_encode(&spec.name, TEXT));
    let _ = write!(ending, ":{service}:{name}");
    ending
}

pub(super) const SLOTS: u16 = 16384;

/// The cluster slot of a key made here: each has exactly one pair of braces.
pub(super) fn slot(key: &str) -> u16 {
    slot_of_tag(key.split(['{', '}']).nth(1).unwrap_or(key))
}

fn slot_of_tag(tag: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % SLOTS
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::{By, Limit};

    #[test]
    fn the_layout_is_pinned() {
        let layout = Layout::new("ratelimit");
        let login = Limit::new("app::login").by(By::Ip).by(By::Header("X-Key".into()));
        assert_eq!(
            layout.spell(&login.key((Ipv4Addr::new(203, 0, 113, 7), "abc"))),
            "ratelimit:1:{203.0.113.7,ungWv48Bz-pBQUDeXa4iIw}:f10000:ip,header=x-key:admin:app::login"
        );
        // The cluster specification gives 0x31C3 as the checksum of "123456789".
        let shared = Limit::new("123456789").algorithm(Algorithm::TokenBucket);
        assert_eq!(layout.spell(&shared.charge()), "ratelimit:1:{*12739}:t10000::admin:123456789");
    }

    #[test]
    fn a_remembered_key_serves_only_its_own_prefix_and_counter() {
        let (layouts, limit) = ([Layout::new("a"), Layout::new("b")], Limit::new("login"));
        for caller in (0..200).chain(0..200) {
            let charge = limit.key(caller);
            for layout in [0, 0, 1].map(|index| &layouts[index]) {
                assert_eq!(*layout.counter(&charge, charge.id()), layout.spell(&charge));
            }
        }
    }

    #[test]
    fn names_cannot_make_a_tag_or_meet_another_key() {
        let key = |prefix, service, name| Layout::new(prefix).spell(&Limit::new(name).service(service).key("abc"));
        assert_eq!(slot(&key("{a}", "{b}", "{c}")), slot(&key("a", "b", "c")));
        assert_ne!(key("p", "a:b", "c"), key("p", "a", "b:c"));
    }
}
