//! Overrides and reports as Redis holds them: one form-encoded line for each limit.
//!
//! Processes of different releases share them, so a reader skips what it does not know.

use std::{collections::BTreeMap, time::Duration};

use url::form_urlencoded::{Serializer, parse};

use super::{Announced, Override};
use crate::{Algorithm, By, Limit, telemetry::Outcome};

struct Line(Vec<(String, String)>);

impl Line {
    fn read(text: &str) -> impl Iterator<Item = Self> {
        text.lines().map(|line| Self(parse(line.as_bytes()).into_owned().collect()))
    }

    /// Leaves out the fields that have no value.
    fn write<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
        let present = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        Serializer::new(String::new()).extend_pairs(present).finish() + "\n"
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    fn get<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.all(name).next()?.parse().ok()
    }
}

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

pub(super) fn write_overrides(overrides: &[Override]) -> String {
    let line = |entry: &Override| {
        Line::write([
            ("service", text(&entry.service)),
            ("name", text(&entry.name)),
            ("variant", entry.variant.clone()),
            ("lock_num", entry.lock_num.and_then(text)),
            ("shadow", text(entry.shadow)),
            ("replace_computed", text(entry.replace_computed)),
        ])
    };
    overrides.iter().map(line).collect()
}

pub(super) fn read_overrides(lines: &str) -> Vec<Override> {
    let entry = |line: Line| {
        Some(Override {
            service: line.get("service")?,
            name: line.get("name")?,
            variant: line.get("variant"),
            lock_num: line.get("lock_num"),
            shadow: line.get("shadow")?,
            replace_computed: line.get("replace_computed")?,
        })
    };
    Line::read(lines).filter_map(entry).collect()
}

pub(super) fn write_report(declared: &[Limit]) -> String {
    let line = |limit: &Limit| {
        let (declaration, quota) = (limit.0.declaration.as_ref()?, limit.0.quota);
        let fields = [
            ("service", text(limit.service_name())),
            ("name", text(limit.name())),
            ("variant", text(&declaration.variant)),
            ("algorithm", text(quota.algorithm.name())),
            ("lock_time", text(quota.period).filter(|_| !declaration.source.computes_lock_time)),
            ("lock_num", text(quota.lock_num).filter(|_| !declaration.source.computes_lock_num)),
            ("burst", quota.burst().and_then(text)),
            ("key_parts", text(declaration.source.key_parts)),
            ("passed", text(declaration.counted(Outcome::Passed))),
            ("denied", text(declaration.counted(Outcome::Denied))),
            ("shadowed", text(declaration.counted(Outcome::Shadowed))),
        ];
        Some(Line::write(fields.into_iter().chain(limit.sources().iter().map(|source| ("by", text(source))))))
    };
    declared.iter().filter_map(line).collect()
}

/// One report for each process.
pub(super) fn read_reports(reports: &[String]) -> Vec<Announced> {
    let mut limits = BTreeMap::<_, (Announced, usize)>::new();
    for (process, report) in reports.iter().enumerate() {
        for found in Line::read(report).filter_map(|line| read_limit(&line)) {
            let identity =
                (found.limit.service_name().to_owned(), found.limit.name().to_owned(), found.variant.clone());
            let add = |(sum, last_process): &mut (Announced, usize)| {
                sum.processes += u64::from(std::mem::replace(last_process, process) != process);
                sum.lock_num = found.lock_num.and(sum.lock_num);
                for (sum, more) in [
                    (&mut sum.passed, found.passed),
                    (&mut sum.denied, found.denied),
                    (&mut sum.shadowed, found.shadowed),
                ] {
                    *sum = sum.saturating_add(more);
                }
            };
            limits.entry(identity).and_modify(add).or_insert((found, process));
        }
    }
    limits.into_values().map(|(found, _)| found).collect()
}

fn read_limit(line: &Line) -> Option<Announced> {
    let algorithm = Algorithm::ALL.into_iter().find(|algorithm| line.all("algorithm").eq([algorithm.name()]))?;
    let limit = Limit::new(line.get::<String>("name")?).service(line.get::<String>("service")?).algorithm(algorithm);
    let limit = line.all("by").try_fold(limit, |limit, source| Some(limit.by(read_source(source)?)))?;
    Some(Announced {
        limit: line.get("burst").into_iter().fold(limit, Limit::burst),
        variant: line.get("variant")?,
        lock_time: line.get("lock_time").map(Duration::from_micros),
        lock_num: line.get("lock_num"),
        key_parts: line.get::<u8>("key_parts")?.into(),
        processes: 1,
        passed: line.get("passed")?,
        denied: line.get("denied")?,
        shadowed: line.get("shadowed")?,
    })
}

fn read_source(source: &str) -> Option<By> {
    let name = || source.split_once('=').map_or(String::new(), |(_, name)| name.into()).into();
    [By::Ip, By::Header(name()), By::Query(name()), By::Cookie(name()), By::Path(name())]
        .into_iter()
        .find(|by| by.to_string() == source)
}
