//! A rule's `list`, `exempt` or `only`. Each matches whole values.

use std::{collections::HashSet, net::IpAddr, ops::RangeInclusive};

use ratelimit_runtime::parse_range;
use sha2::{Digest, Sha256};

use super::{
    source::{Source, Subject},
    tree::{Pattern, Prefixes},
};
use crate::{
    records::Fields,
    request::path::{Path, decode, fold},
};

pub(crate) enum List {
    /// Sorted and apart. IPv4 and IPv6 are kept from meeting by the first element.
    Ranges(Vec<RangeInclusive<(bool, u128)>>),
    Paths(Box<Prefixes>),
    /// Digests of the entries as they are written, and as they are counted.
    Text {
        written: HashSet<[u8; 32]>,
        counted: HashSet<[u8; 32]>,
    },
}

impl List {
    pub(crate) fn read(fields: &mut Fields<'_>, field: &str, source: &Source) -> Self {
        match source {
            Source::Ip => Self::Ranges(merged(fields.list(field, |entry| {
                let range = parse_range(entry)
                    .ok_or(format!("must hold addresses or ranges such as 10.0.0.0/8, not {entry:?}"))?;
                Ok(ordinal(range.network())..=ordinal(range.broadcast()))
            }))),
            Source::Url => Self::Paths(Box::new(Prefixes::new(&fields.list(field, Pattern::parse)))),
            _ => {
                let (written, counted) = fields.list(field, |entry| digests(entry, source)).into_iter().unzip();
                Self::Text { written, counted }
            }
        }
    }

    /// Whether some upstream would take the subject for an entry: the test of a deny list.
    pub(crate) fn may_hold(&self, subject: &Subject<'_>) -> bool {
        match (self, subject) {
            (Self::Ranges(ranges), Subject::Address { ip, .. }) => {
                let ip = ordinal(*ip);
                ranges.get(ranges.partition_point(|range| *range.end() < ip)).is_some_and(|range| range.contains(&ip))
            }
            (Self::Paths(prefixes), Subject::Path(path)) => prefixes.may_cover(path),
            (Self::Text { counted: entries, written }, Subject::Text { counted, path, .. }) => {
                // A digest cannot be put in lower case, so the segment is tried as it was sent.
                let has_segment = |path: &Path<'_>| {
                    let is_it = |piece: &str| {
                        fold(piece).as_bytes() == &**counted
                            && written.contains(&digest(piece.trim_end_matches(['.', ' ']).as_bytes()))
                    };
                    decode(&decode(path.raw)).split(['/', '\\', ';', '\0']).any(is_it)
                };
                !counted.is_empty() && entries.contains(&digest(counted))
                    || self.surely_holds(subject)
                    || path.is_some_and(has_segment)
            }
            _ => false,
        }
    }

    /// Whether every upstream would: the test of an allow list or an exemption.
    pub(crate) fn surely_holds(&self, subject: &Subject<'_>) -> bool {
        match (self, subject) {
            (Self::Ranges(_), Subject::Address { is_certain, .. }) => *is_certain && self.may_hold(subject),
            (Self::Paths(prefixes), Subject::Path(path)) => prefixes.surely_cover(path),
            (Self::Text { written, .. }, Subject::Text { certain: Some(text), .. }) => {
                !text.is_empty() && written.contains(&digest(text))
            }
            _ => false,
        }
    }
}

fn digest(text: &[u8]) -> [u8; 32] {
    Sha256::digest(text).into()
}

fn digests(entry: &str, source: &Source) -> Result<([u8; 32], [u8; 32]), String> {
    if let Some((_, hex)) = entry.split_at_checked(7).filter(|(start, _)| start.eq_ignore_ascii_case("sha256:")) {
        let mut given = [0; 32];
        hex::decode_to_slice(hex, &mut given).map_err(|_| "needs 64 hexadecimal digits after `sha256:`")?;
        return Ok((given, given));
    }
    if matches!(source, Source::WholeQuery) && !entry.starts_with('/') {
        return Err("must hold paths with their parameters, such as /search?q=all".into());
    }
    let counted = digest(source.normalise(entry).as_bytes());
    Ok((if matches!(source, Source::WholeQuery) { counted } else { digest(entry.as_bytes()) }, counted))
}

fn ordinal(ip: IpAddr) -> (bool, u128) {
    match ip {
        IpAddr::V4(ip) => (false, ip.to_bits().into()),
        IpAddr::V6(ip) => (true, ip.to_bits()),
    }
}

/// CIDR ranges nest or lie apart, so dropping the nested ones leaves them apart.
fn merged<T: Ord + Copy>(mut ranges: Vec<RangeInclusive<T>>) -> Vec<RangeInclusive<T>> {
    ranges.sort_unstable_by_key(|range| (*range.start(), std::cmp::Reverse(*range.end())));
    ranges.dedup_by(|next, kept| next.end() <= kept.end());
    ranges
}
