//! One rule, read from its record.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};
use ratelimit_runtime::{Algorithm, Limit, OnOutage, RefundOn};

use super::{
    list::List,
    source::Source,
    tree::{Pattern, Prefixes},
};
use crate::{
    records::{Fields, Kind, Mistake, Record},
    statistics::Tally,
};

/// The namespace of the counters of a rule that names no service.
const ANY_SERVICE: &str = "gateway";
/// Preflights have a counter of their own. It is roomier, so that the request is what gets the 429.
const PREFLIGHT_FACTOR: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    AllowAll,
    BlockAll,
    AllowList,
    DenyList,
}

pub(crate) struct Rule {
    pub(crate) name: Arc<str>,
    pub(super) order: i64,
    pub(super) enabled: bool,
    pub(super) service: Option<String>,
    /// In upper case. Empty for all.
    pub(super) methods: Vec<String>,
    pub(super) path: Pattern,
    pub(super) exact: bool,
    pub(super) except_paths: Option<Prefixes>,
    pub(crate) by: Vec<Source>,
    pub(super) mode: Mode,
    pub(super) list: Option<List>,
    pub(super) exempt: Option<List>,
    pub(super) only: Option<List>,
    pub(crate) limits: Option<Limits>,
    pub(crate) message: Option<String>,
    pub(crate) shadow: bool,
    pub(crate) status: Option<StatusCode>,
    pub(crate) tally: Arc<Tally>,
}

pub(crate) struct Limits {
    pub(crate) requests: Limit,
    pub(super) preflights: Limit,
    pub(crate) cost: u64,
}

impl Rule {
    pub(crate) fn read(record: &Record) -> Result<Self, Vec<Mistake>> {
        let mut fields = Fields::new(Kind::Rule, record);
        let path = fields.parsed("path", Pattern::parse);
        let has_bad_path = path.is_none() && fields.has("path");
        let path = path.unwrap_or_default();
        let by = fields.list("by", |source| match Source::parse(source, &path) {
            // The mistake is in the path, and is reported there.
            Err(_) if has_bad_path && source.starts_with("path:") => Ok(Source::Path(String::new(), 0)),
            source => source,
        });
        let modes = [
            ("allow_all", Mode::AllowAll),
            ("block_all", Mode::BlockAll),
            ("allow_list", Mode::AllowList),
            ("deny_list", Mode::DenyList),
        ];
        let mode = fields.choice("mode", &modes);
        let method = |name: &str| {
            let is_method = name.parse::<Method>().is_ok() && name != "*";
            is_method
                .then(|| name.to_ascii_uppercase())
                .ok_or(format!("must hold methods such as \"POST\", not {name:?}"))
        };

        let mut rule = Self {
            name: fields.required("name").into(),
            order: fields.number("order", i32::MIN.into(), i32::MAX.into()).unwrap_or(0),
            enabled: fields.flag("enabled", true),
            service: fields.text("service").map(Into::into),
            methods: fields.list("methods", method),
            exact: fields.flag("exact", false),
            except_paths: fields
                .has("except_paths")
                .then(|| Prefixes::new(&fields.list("except_paths", Pattern::parse))),
            mode: mode.unwrap_or(Mode::AllowAll),
            list: read_list(&mut fields, "list", &by),
            exempt: read_list(&mut fields, "exempt", &by),
            only: read_list(&mut fields, "only", &by),
            limits: None,
            message: fields.text("message").map(Into::into),
            shadow: fields.flag("shadow", false),
            status: fields.number("status", 400, 599).and_then(|status| StatusCode::from_u16(status as u16).ok()),
            tally: Arc::default(),
            path,
            by,
        };
        rule.limits = rule.read_limits(&mut fields);

        let has_list_mode = matches!(rule.mode, Mode::AllowList | Mode::DenyList);
        if has_list_mode && count_of(&fields, "by") != 1 {
            fields.mistake("mode", "needs a single `by` for its list to hold values of");
        } else if fields.has("list") && !has_list_mode && (mode.is_some() || !fields.has("mode")) {
            fields.mistake("list", "needs `mode = \"allow_list\"` or `mode = \"deny_list\"`");
        }
        if rule.exact && !fields.has("path") {
            fields.mistake("exact", "needs a `path`");
        }
        fields.finish(rule)
    }

    pub(crate) fn reads_body(&self) -> bool {
        self.by.iter().any(|source| matches!(source, Source::Body(_)))
    }

    fn read_limits(&self, fields: &mut Fields<'_>) -> Option<Limits> {
        let algorithm = fields.choice("algorithm", &Algorithm::ALL.map(|algorithm| (algorithm.name(), algorithm)));
        let refund_on =
            fields.choice("refund_on", &[("success", RefundOn::Success), ("server_error", RefundOn::ServerError)]);
        let on_outage = fields
            .choice("on_outage", &[("local", OnOutage::Local), ("allow", OnOutage::Allow), ("deny", OnOutage::Deny)]);
        let (lock_time, lock_num) = (read_period(fields), fields.count("lock_num", 0));
        let (burst, cost) = (fields.count("burst", 1), fields.count("cost", 0).unwrap_or(1));
        for (field, other) in [("lock_time", "lock_num"), ("lock_num", "lock_time")] {
            if fields.has(field) && !fields.has(other) {
                fields.mistake(field, format!("needs `{other}` beside it"));
            }
        }
        for field in ["algorithm", "burst", "cost", "refund_on", "on_outage"] {
            if fields.has(field) && !fields.has("lock_time") && !fields.has("lock_num") {
                fields.mistake(field, "needs `lock_time` and `lock_num`");
            }
        }
        if algorithm == Some(Algorithm::Concurrency) && refund_on.is_some() {
            fields.mistake("refund_on", "does not go with `concurrency`: a slot is always given back");
        }

        let (lock_time, lock_num) = (lock_time?, lock_num?);
        let limit = |name: String, factor: u64| {
            let scaled = |calls: u64| (calls * factor).min(calls.max(1 << 49));
            let mut limit = Limit::new(name).service(self.service.clone().unwrap_or(ANY_SERVICE.into()));
            limit = limit.algorithm(algorithm.unwrap_or_default()).lock_time(lock_time).lock_num(scaled(lock_num));
            limit = limit.on_outage(on_outage.unwrap_or_default()).shadow(self.shadow);
            limit = self.by.iter().map(Source::by).fold(limit, Limit::by);
            limit = burst.map(scaled).into_iter().fold(limit, Limit::burst);
            limit = refund_on.into_iter().fold(limit, Limit::refund_on);
            self.message.clone().into_iter().fold(limit, Limit::message)
        };
        let requests = limit(self.name.to_string(), 1);
        if let Err(problem) = requests.charge().cost(cost).validate()
            && (algorithm.is_some() || !fields.has("algorithm"))
            && let Some((field, message)) = problem.trim_start_matches('`').split_once("` ")
        {
            fields.mistake(field, message);
        }
        // No rule's name ends in a space, so no rule shares this counter.
        Some(Limits { requests, preflights: limit(format!("{} (preflight) ", self.name), PREFLIGHT_FACTOR), cost })
    }
}

fn count_of(fields: &Fields<'_>, field: &str) -> usize {
    fields.get(field).map_or(0, |value| value.as_array().map_or(1, Vec::len))
}

fn read_list(fields: &mut Fields<'_>, field: &str, by: &[Source]) -> Option<List> {
    fields.get(field)?;
    if count_of(fields, "by") != 1 {
        fields.mistake(field, "needs a single `by` to hold values of");
        return None;
    }
    Some(List::read(fields, field, by.first()?))
}

fn read_period(fields: &mut Fields<'_>) -> Option<Duration> {
    if fields.get("lock_time")?.is_number() {
        return fields.count("lock_time", 1).map(Duration::from_secs);
    }
    fields.parsed("lock_time", parse_period)
}

pub(crate) fn parse_period(text: &str) -> Result<Duration, String> {
    let period = text.trim().parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    period.map_err(|_| format!("must be whole seconds or a duration such as \"500ms\" or \"1h\", not {text:?}"))
}

impl Limits {
    pub(crate) fn include(&self, limit: &Limit) -> bool {
        [&self.requests, &self.preflights].iter().any(|own| own.name() == limit.name())
    }
}
