//! What would happen to a request, and why. It charges nothing.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use anyhow::{Context, Result, anyhow};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use ratelimit_runtime::{Charge, Limiter};
use serde::{Deserialize, Serialize};

use crate::{
    request::Request,
    rules::{Charges, Finding, Rule, RuleSet},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Question {
    pub(crate) method: String,
    /// A path, or a whole URL.
    pub(crate) url: String,
    pub(crate) ip: IpAddr,
    /// Each as `name: value`.
    #[serde(default)]
    pub(crate) headers: Vec<String>,
    #[serde(default)]
    pub(crate) body: String,
}

#[derive(Serialize)]
pub(crate) struct Explanation {
    path: String,
    route: Option<String>,
    rules: Vec<Step>,
    /// The gateway's own answer, if the request does not pass.
    status: Option<u16>,
    verdict: String,
}

#[derive(Serialize)]
struct Step {
    rule: String,
    finding: String,
}

pub(crate) async fn explain(rules: &RuleSet, limiter: &Limiter, question: &Question) -> Result<Explanation> {
    let method: Method = question.method.to_ascii_uppercase().parse().context("the method is not one")?;
    let url: Uri = question.url.parse().context("the URL must be a path such as /login?next=1, or a whole URL")?;
    let headers = headers(question)?;
    let host = url.host().or(headers.get(header::HOST).and_then(|host| host.to_str().ok())).unwrap_or_default();
    let target = url.path_and_query().map_or("", |target| target.as_str());
    let mut request = Request::new(&method, host, target, &headers, question.ip).map_err(|(_, why)| anyhow!(why))?;
    let body = rules.applying(&request).body_parameters(&headers, request.query, &question.body.clone().into());
    let unreadable = body.map(|parameters| request.body = parameters).err();

    let matched = rules.matching(&request);
    // Lists answer before limits, so the first refusal of the lowest rank wins.
    let (mut steps, mut refusals) = (Vec::new(), BTreeMap::new());
    for rule in matched.rules {
        let (finding, refusal) = assess(rule, &request, limiter).await;
        let finding = if refusal.is_some() && rule.shadow {
            format!("{finding}; in shadow, so it is only counted")
        } else {
            finding
        };
        if let Some((rank, status)) = refusal.filter(|_| !rule.shadow) {
            refusals.entry(rank).or_insert((status, format!("from the rule {:?}", rule.name)));
        }
        steps.push(Step { rule: rule.name.to_string(), finding });
    }
    let unreadable = unreadable.map(|(status, why)| (status, format!("before any rule: {why}")));
    let refusal = unreadable.or(refusals.into_values().next());
    let verdict = match (&refusal, matched.route) {
        (Some((status, why)), _) => format!("{status}, {why}"),
        (None, Some(_)) => "passes".into(),
        (None, None) => "passes the rules; with no route and no --upstream, the proxy answers 404".into(),
    };
    Ok(Explanation {
        path: request.path.normalised().into(),
        route: matched.route.map(|route| format!("{} at {}", route.service, route.upstreams)),
        rules: steps,
        status: refusal.map(|(status, _)| status.as_u16()),
        verdict,
    })
}

fn headers(question: &Question) -> Result<HeaderMap> {
    let header = |line: &String| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
    };
    let mut headers = HeaderMap::new();
    for line in &question.headers {
        let (name, value) = header(line).context("a header must be written as `name: value`")?;
        headers.try_append(name, value)?;
    }
    if !question.body.is_empty() && !question.body.trim_start().starts_with('{') {
        headers
            .try_entry(header::CONTENT_TYPE)?
            .or_insert(HeaderValue::from_static("application/x-www-form-urlencoded"));
    }
    Ok(headers)
}

/// What `rule` finds, and the rank and status of its refusal, if it would refuse.
async fn assess(rule: &Rule, request: &Request<'_>, limiter: &Limiter) -> (String, Option<(u8, StatusCode)>) {
    let mut charges = Charges::new();
    match rule
        .spares(request)
        .map_or_else(|| rule.judge(request, limiter, &mut charges), |why| Ok(Finding::Spared(why)))
    {
        Err(rejected) => (format!("refuses: {rejected}"), Some((0, rejected.status()))),
        Ok(Finding::Spared(why)) => (format!("does not apply: {why}"), None),
        Ok(Finding::Refused(why)) => {
            (format!("refuses: {why}"), Some((0, rule.status.unwrap_or(StatusCode::FORBIDDEN))))
        }
        Ok(Finding::Admitted) if charges.is_empty() => ("lets it through, and has no limit".into(), None),
        Ok(Finding::Admitted) => {
            let (mut findings, mut is_over) = (Vec::new(), false);
            for charge in charges {
                let (finding, fits) = peek(charge, rule.limits.as_ref().map_or(1, |limits| limits.cost), limiter).await;
                findings.push(finding);
                is_over |= !fits;
            }
            (findings.join("; "), is_over.then(|| (1, rule.status.unwrap_or(StatusCode::TOO_MANY_REQUESTS))))
        }
    }
}

async fn peek(charge: Charge<'_>, cost: u64, limiter: &Limiter) -> (String, bool) {
    let caller = Some(charge.caller().to_string()).filter(|caller| !caller.is_empty()).unwrap_or("all callers".into());
    match limiter.peek(charge).await {
        Ok(usage) => {
            let fits = usage.limit() > 0 && cost <= usage.remaining();
            let verb = if fits { "would charge" } else { "is over its limit: cannot charge" };
            (format!("{verb} {cost} to {caller}, with {} of {} left", usage.remaining(), usage.limit()), fits)
        }
        Err(rejected) => (format!("follows its `on_outage`: {rejected}"), true),
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "path    {}", self.path.escape_debug())?;
        writeln!(f, "route   {}", self.route.as_deref().unwrap_or("none"))?;
        for Step { rule, finding } in &self.rules {
            writeln!(f, "rule    {rule}: {finding}")?;
        }
        if self.rules.is_empty() {
            writeln!(f, "rule    none matches")?;
        }
        writeln!(f, "result  {}", self.verdict)
    }
}
