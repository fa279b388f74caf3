//! Routes and rules, ready to match requests.

mod judge;
mod list;
mod route;
mod rule;
mod source;
mod tree;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::bail;
use bytes::Bytes;
use http::HeaderMap;
pub(crate) use judge::Finding;
use ratelimit_runtime::control::Override;
pub(crate) use ratelimit_runtime::web::Charges;
pub(crate) use route::Route;
pub(crate) use rule::{Rule, parse_period};
use smallvec::SmallVec;
pub(crate) use source::Source;
use tree::Tree;

use crate::{
    overrides,
    records::{Kind, Mistake, Record, Records, of_kind},
    request::{Parameters, Problem, Request, body_parameters, path::segments},
};

/// How many bad rows one message names.
const MAX_REPORTED: usize = 10;

#[derive(Default)]
pub(crate) struct RuleSet {
    /// By host; the empty one is for any.
    routes: HashMap<String, Tree<Route>>,
    last_resort: Option<Arc<Route>>,
    /// In their order.
    pub(crate) rules: Vec<Rule>,
    /// Indexes of the rules that name no service, and of those that do.
    for_all: Tree<usize>,
    by_service: HashMap<String, Tree<usize>>,
    pub(crate) overrides: Vec<Override>,
}

pub(crate) struct Matched<'r> {
    pub(crate) route: Option<&'r Route>,
    /// Those whose service and path match, in their order.
    pub(crate) rules: SmallVec<[&'r Rule; 4]>,
}

impl Matched<'_> {
    pub(crate) fn reads_body(&self) -> bool {
        self.rules.iter().any(|rule| rule.reads_body())
    }

    /// For a rule in shadow, a body that cannot be read is only a missing value.
    pub(crate) fn needs_body(&self) -> bool {
        self.rules.iter().any(|rule| rule.reads_body() && !rule.shadow)
    }

    /// What these rules get to see of a body.
    pub(crate) fn body_parameters(
        &self,
        headers: &HeaderMap,
        query: &str,
        body: &Bytes,
    ) -> Result<Parameters<'static>, Problem> {
        match self.reads_body().then(|| body_parameters(headers, query, body)) {
            Some(Err(problem)) if self.needs_body() => Err(problem),
            parameters => Ok(parameters.and_then(Result::ok).unwrap_or_default()),
        }
    }
}

pub(crate) fn check(kind: Kind, record: &Record) -> Result<(), Vec<Mistake>> {
    match kind {
        Kind::Route => Route::read(record).map(drop),
        Kind::Rule => Rule::read(record).map(drop),
        Kind::Override => overrides::read(record).map(drop),
    }
}

/// What no two records of a kind may share: the id, however a route spells it.
pub(crate) fn identity(kind: Kind, record: &Record) -> String {
    match (kind == Kind::Route).then(|| Route::read(record)) {
        Some(Ok(route)) => {
            route.path.folded().fold(route.host.clone(), |start, segment| start + "/" + segment.unwrap_or("{}"))
        }
        _ => kind.id(record),
    }
}

/// Services that rules name and neither a route nor `--upstream` has.
pub(crate) fn services_without_route(records: &Records) -> BTreeSet<String> {
    let named =
        |kind| of_kind(records, kind).filter_map(|(_, record)| Some(record.get("service")?.as_str()?.to_lowercase()));
    let routed = named(Kind::Route).chain([route::LAST_RESORT.into()]).collect();
    &named(Kind::Rule).collect::<BTreeSet<_>>() - &routed
}

impl RuleSet {
    /// Fails, naming the rows, unless every record is good.
    pub(crate) fn compile(records: &Records, last_resort: Option<Arc<Route>>) -> anyhow::Result<Self> {
        let (mut set, mut problems, mut routes) = (Self { last_resort, ..Self::default() }, Vec::new(), HashMap::new());
        for ((kind, id), record) in records {
            let added = match kind {
                Kind::Route => Route::read(record).map(|route| {
                    if let Some(other) = routes.insert(identity(*kind, record), id) {
                        problems.push(format!("route {id:?} repeats the route {other:?}"));
                    }
                    let path = route.path.clone();
                    set.routes.entry(route.host.clone()).or_default().insert(path.folded(), route);
                }),
                Kind::Rule => Rule::read(record).map(|rule| set.rules.push(rule)),
                Kind::Override => overrides::read(record).map(|entry| set.overrides.push(entry)),
            };
            problems
                .extend(added.err().into_iter().flatten().map(|mistake| format!("{} {id:?}: {mistake}", kind.label())));
        }
        if !problems.is_empty() {
            problems.truncate(MAX_REPORTED);
            bail!("{}", problems.join("; "));
        }

        // The records come by name, and this sort keeps that order among equals.
        set.rules.sort_by_key(|rule| rule.order);
        for (index, rule) in set.rules.iter().enumerate() {
            let tree = rule
                .service
                .as_deref()
                .map(str::to_lowercase)
                .map_or(&mut set.for_all, |service| set.by_service.entry(service).or_default());
            tree.insert(rule.path.folded(), index);
        }
        Ok(set)
    }

    /// What [`matching`](Self::matching) finds, less the rules that [spare](Rule::spares) the request.
    pub(crate) fn applying(&self, request: &Request<'_>) -> Matched<'_> {
        let mut matched = self.matching(request);
        matched.rules.retain(|rule| rule.spares(request).is_none());
        matched
    }

    /// The first reading of the path picks the route; every reading brings its rules.
    pub(crate) fn matching(&self, request: &Request<'_>) -> Matched<'_> {
        let has_named_hosts = self.routes.len() > usize::from(self.routes.contains_key(""));
        let host = if has_named_hosts { route::host_name(request.host) } else { String::new() };
        let routes: SmallVec<[_; 1]> = request.path.readings.iter().map(|reading| self.route(&host, reading)).collect();

        let mut indexes = SmallVec::<[usize; 4]>::new();
        let of_services = routes.iter().flatten().filter_map(|route| self.by_service.get(&route.service));
        for tree in of_services.chain([&self.for_all]) {
            for reading in &request.path.readings {
                tree.visit(segments(reading), &mut |&index, is_whole| {
                    indexes.extend((is_whole || !self.rules[index].exact).then_some(index));
                });
            }
        }
        indexes.sort_unstable();
        indexes.dedup();
        Matched { route: routes[0], rules: indexes.into_iter().map(|index| &self.rules[index]).collect() }
    }

    /// A route for the host comes before one for any. Then the longest path wins.
    fn route(&self, host: &str, reading: &str) -> Option<&Route> {
        let longest_of = |host: &str| {
            let mut best: Option<&Route> = None;
            self.routes.get(host)?.visit(segments(reading), &mut |route, _| {
                if best.is_none_or(|best| route.path.folded().count() > best.path.folded().count()) {
                    best = Some(route);
                }
            });
            best
        };
        longest_of(host).or_else(|| longest_of("")).or(self.last_resort.as_deref())
    }
}
