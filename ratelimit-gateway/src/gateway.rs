//! What all parts of a running gateway share, and the decision on a request.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwapOption;
use http::StatusCode;
use ratelimit_runtime::{Key, KeyPart, Limiter, Permit, Reason, Rejected, web};
use smallvec::SmallVec;

use crate::{
    database::Location,
    request::{Problem, Request},
    rules::{Charges, Finding, Route, Rule, RuleSet},
    statistics::MostDenied,
};

pub(crate) struct Gateway {
    pub(crate) limiter: &'static Limiter,
    pub(crate) database: Location,
    pub(crate) last_resort: Option<Arc<Route>>,
    /// `None` until the first load: nothing is served unprotected.
    pub(crate) rules: ArcSwapOption<RuleSet>,
    /// Why the rules in force may not be the database's.
    pub(crate) database_problem: ArcSwapOption<String>,
    /// How many times rules were put in force, so that the console knows when to fetch them again.
    pub(crate) loads: AtomicU64,
    /// Asks for the rules to be loaded now.
    pub(crate) edited: tokio::sync::Notify,
    pub(crate) is_draining: AtomicBool,
    pub(crate) most_denied: MostDenied,
}

/// A response of the gateway's own.
pub(crate) type Refusal = Box<web::Response>;

pub(crate) fn refusal((status, detail): (StatusCode, &str)) -> Refusal {
    Box::new(web::problem(status, detail))
}

/// The first load has not succeeded yet.
pub(crate) struct NoRules;

impl NoRules {
    pub(crate) const PROBLEM: Problem = (StatusCode::SERVICE_UNAVAILABLE, "The gateway has not loaded its rules yet.");
}

impl From<NoRules> for Refusal {
    fn from(NoRules: NoRules) -> Self {
        let mut response = refusal(NoRules::PROBLEM);
        response.headers_mut().insert(http::header::RETRY_AFTER, 1.into());
        response
    }
}

impl Gateway {
    pub(crate) fn new(limiter: &'static Limiter, database: Location, last_resort: Option<Arc<Route>>) -> Self {
        Self {
            limiter,
            database,
            last_resort,
            rules: ArcSwapOption::empty(),
            database_problem: ArcSwapOption::empty(),
            loads: AtomicU64::new(0),
            edited: tokio::sync::Notify::new(),
            is_draining: AtomicBool::new(false),
            most_denied: MostDenied::default(),
        }
    }

    pub(crate) fn rules(&self) -> Result<Arc<RuleSet>, NoRules> {
        self.rules.load_full().ok_or(NoRules)
    }

    pub(crate) fn install(&self, mut rules: RuleSet) {
        if let Some(old) = self.rules.load_full() {
            let tallies: HashMap<_, _> = old.rules.iter().map(|rule| (&rule.name, &rule.tally)).collect();
            for rule in &mut rules.rules {
                rule.tally = tallies.get(&rule.name).map_or_else(Arc::default, |tally| Arc::clone(tally));
            }
        }
        self.rules.store(Some(Arc::new(rules)));
        self.loads.fetch_add(1, Relaxed);
    }

    /// Checks the lists of `rules` in order, and then charges their limits as one decision.
    pub(crate) async fn decide(&self, rules: &[&Rule], request: &Request<'_>) -> Result<Permit<'static>, Refusal> {
        let mut charges = Charges::new();
        // Each rule that admits the request, and the first caller that it counts.
        let mut admitted = SmallVec::<[(&Rule, Option<Key>); 2]>::new();
        for &rule in rules {
            let first = charges.len();
            match rule
                .judge(request, self.limiter, &mut charges)
                .map_err(|rejected| self.limiter.response(&rejected))?
            {
                Finding::Spared(_) => {}
                Finding::Admitted => admitted.push((rule, charges.get(first).map(|charge| charge.caller().clone()))),
                Finding::Refused(_) if rule.shadow => rule.tally.shadow(),
                Finding::Refused(_) => return Err(self.refuse(rule, request)),
            }
        }

        match self.limiter.check_all(charges).await {
            Ok(permit) => {
                for (rule, _) in &admitted {
                    let is_shadowed = rule.limits.as_ref().is_some_and(|limits| permit.would_deny(&limits.requests));
                    if is_shadowed { rule.tally.shadow() } else { rule.tally.pass() }
                }
                Ok(permit)
            }
            Err(rejected) => Err(self.deny(&rejected, &admitted)),
        }
    }

    fn refuse(&self, rule: &Rule, request: &Request<'_>) -> Refusal {
        rule.tally.deny();
        let mut address = Key::default();
        self.limiter.client_ip(request).append_to(&mut address);
        self.most_denied.count(&rule.name, &address);
        refusal((
            rule.status.unwrap_or(StatusCode::FORBIDDEN),
            rule.message.as_deref().unwrap_or("This request is not allowed."),
        ))
    }

    fn deny(&self, rejected: &Rejected, admitted: &[(&Rule, Option<Key>)]) -> Refusal {
        let mut status = rejected.status();
        let culprit = admitted
            .iter()
            .find(|(rule, _)| rule.limits.as_ref().is_some_and(|limits| limits.include(rejected.limit())));
        if let (Reason::OverLimit, Some((rule, Some(caller)))) = (rejected.reason(), culprit) {
            rule.tally.deny();
            self.most_denied.count(&rule.name, caller);
            status = rule.status.unwrap_or(status);
        }
        Box::new(self.limiter.response_with(rejected, status))
    }
}
