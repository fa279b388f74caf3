//! What one rule makes of one request.

use std::net::IpAddr;

use ratelimit_runtime::{
    By, Limiter, Rejected,
    web::{Charges, RequestView, Values},
};

use super::{
    rule::{Mode, Rule},
    source::Subject,
};
use crate::request::Request;

#[derive(Clone, Copy)]
pub(crate) enum Finding {
    /// The rule does not apply, for this reason.
    Spared(&'static str),
    /// Its list refuses the request, for this reason.
    Refused(&'static str),
    /// It lets the request go on to its limit, if it has one.
    Admitted,
}

impl Rule {
    /// Why a rule whose service and path match does not apply, as far as the head of the request shows.
    pub(crate) fn spares(&self, request: &Request<'_>) -> Option<&'static str> {
        if !self.enabled {
            Some("it is switched off")
        } else if !self.methods.is_empty() && !self.methods.iter().any(|method| request.may_be(method)) {
            Some("it is for other methods")
        } else if self.except_paths.as_ref().is_some_and(|paths| paths.surely_cover(&request.path)) {
            Some("the path is in `except_paths`")
        } else {
            None
        }
    }

    /// Judges a request that the rule does not [spare](Self::spares), and adds what it owes to `charges`.
    pub(crate) fn judge<'r>(
        &'r self,
        request: &Request<'_>,
        limiter: &Limiter,
        charges: &mut Charges<'r>,
    ) -> Result<Finding, Rejected> {
        let has_lists =
            self.exempt.is_some() || self.only.is_some() || matches!(self.mode, Mode::AllowList | Mode::DenyList);
        let mut subjects = None;
        if let ([source], true) = (&self.by[..], has_lists) {
            let mut found = source.subjects(request, &self.path, limiter);
            found.retain(|subject| self.only.as_ref().is_none_or(|only| only.may_hold(subject)));
            if found.is_empty() {
                return Ok(Finding::Spared("the value is not in `only`"));
            }
            found.retain(|subject| !self.exempt.as_ref().is_some_and(|exempt| exempt.surely_holds(subject)));
            if found.is_empty() {
                return Ok(Finding::Spared("the value is in `exempt`"));
            }
            subjects = Some(found);
        }
        if let Some(reason) = self.refusal(request, subjects.as_deref().unwrap_or_default()) {
            return Ok(Finding::Refused(reason));
        }

        if let Some(limits) = &self.limits {
            let limit = if request.is_preflight { &limits.preflights } else { &limits.requests };
            let owed = limiter.charges(limit, &Counted { rule: self, request, subjects: subjects.as_deref() })?;
            charges.extend(owed.into_iter().map(|charge| charge.cost(limits.cost)));
        }
        Ok(Finding::Admitted)
    }

    fn refusal(&self, request: &Request<'_>, subjects: &[Subject<'_>]) -> Option<&'static str> {
        let list = self.list.as_ref();
        // A page could never send its key if the preflight, which cannot carry it, were refused.
        let is_excused = || {
            let is_missing =
                |subject: &Subject<'_>| matches!(subject, Subject::Text { counted, .. } if counted.is_empty());
            request.is_preflight
                && self.by.iter().all(|source| source.is_absent_from_preflights())
                && subjects.iter().all(is_missing)
        };
        match self.mode {
            Mode::BlockAll => Some("its mode is `block_all`"),
            Mode::DenyList if subjects.iter().any(|subject| list.is_some_and(|list| list.may_hold(subject))) => {
                Some("the value is in its deny list")
            }
            Mode::AllowList
                if !subjects.iter().all(|subject| list.is_some_and(|list| list.surely_holds(subject)))
                    && !is_excused() =>
            {
                Some("the value is not in its allow list")
            }
            _ => None,
        }
    }
}

/// A request with the values that one rule counts.
struct Counted<'a> {
    rule: &'a Rule,
    request: &'a Request<'a>,
    /// Those that its lists have left, if it has any.
    subjects: Option<&'a [Subject<'a>]>,
}

impl RequestView for Counted<'_> {
    fn peer(&self) -> Option<IpAddr> {
        self.request.peer()
    }

    fn header(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.request.header(name)
    }

    fn query(&self) -> &str {
        self.request.query
    }

    fn parameter(&self, by: &By) -> Values<'_> {
        let position = self
            .rule
            .limits
            .as_ref()
            .and_then(|limits| limits.requests.sources().iter().position(|source| source == by));
        match self.subjects {
            Some(subjects @ [Subject::Text { .. }, ..]) => subjects
                .iter()
                .filter_map(
                    |subject| if let Subject::Text { counted, .. } = subject { Some((**counted).into()) } else { None },
                )
                .collect(),
            _ => position
                .map(|position| self.rule.by[position].values(self.request, &self.rule.path))
                .unwrap_or_default(),
        }
    }
}
