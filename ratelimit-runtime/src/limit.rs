//! A limit: so many calls per period, under a name.

use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use crate::{
    Algorithm, Charge, Key, KeyPart, algorithm::Quota, declaration::Declaration, digest::digest, rejected::BUSY,
    telemetry,
};

/// So many calls per period, under a name. Cheap to clone.
///
/// Limits share a counter when their service, name, algorithm, period and [`by`](Self::by) agree,
/// whether an attribute, a middleware or your own code declares them.
///
/// ```
/// use ratelimit_runtime::{Algorithm, Limit};
/// use std::time::Duration;
///
/// let sms = Limit::new("sms")
///     .service("shop")
///     .lock_time(Duration::from_secs(60))
///     .lock_num(3)
///     .algorithm(Algorithm::SlidingWindow);
/// # assert_eq!(sms.name(), "sms");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Limit(pub(crate) Arc<Spec>);

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub(crate) service: Cow<'static, str>,
    pub(crate) name: Cow<'static, str>,
    pub(crate) by: Vec<By>,
    pub(crate) quota: Quota,
    pub(crate) message: Cow<'static, str>,
    pub(crate) on_outage: OnOutage,
    pub(crate) refund_on: Option<RefundOn>,
    pub(crate) wait: Duration,
    pub(crate) shadow: bool,
    /// Zero for none.
    pub(crate) lease: u64,
    /// Stands for the service, name, algorithm and sources.
    pub(crate) fingerprint: u128,
    /// Of a limit that an attribute declares.
    pub(crate) declaration: Option<Arc<Declaration>>,
    pub(crate) labels: telemetry::Labels,
    /// The part of a Redis key that all callers have in common.
    pub(crate) redis_ending: OnceLock<String>,
}

impl Limit {
    /// A fixed window of 100 calls per 10 seconds in the service `admin`, as the bare attribute is.
    pub fn new(name: impl Into<Cow<'static, str>>) -> Self {
        let spec = Spec {
            service: "admin".into(),
            name: name.into(),
            by: Vec::new(),
            quota: Quota::default(),
            message: BUSY.into(),
            on_outage: OnOutage::Local,
            refund_on: None,
            wait: Duration::ZERO,
            shadow: false,
            lease: 0,
            fingerprint: 0,
            declaration: None,
            labels: telemetry::Labels::default(),
            redis_ending: OnceLock::new(),
        };
        Self(Arc::new(spec)).with_identity(|_| ())
    }

    /// The namespace of the counter.
    pub fn service(self, service: impl Into<Cow<'static, str>>) -> Self {
        self.with_identity(|spec| spec.service = service.into())
    }

    /// How calls are counted.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        self.with_identity(|spec| spec.quota.algorithm = algorithm)
    }

    /// Adds a part of the request that tells who is counted.
    ///
    /// A middleware reads it. Your own code passes the same values, in order, to [`key`](Self::key).
    pub fn by(self, source: By) -> Self {
        let source = match source {
            By::Header(name) => By::Header(name.to_ascii_lowercase().into()),
            other => other,
        };
        self.with_identity(|spec| spec.by.push(source))
    }

    /// The period: from a millisecond to ten years, rounded up to whole milliseconds.
    pub fn lock_time(self, period: Duration) -> Self {
        self.with(|spec| spec.quota.set_period(period))
    }

    /// The quota per period, up to 10<sup>15</sup>. Zero denies everything.
    pub fn lock_num(self, calls: u64) -> Self {
        self.with(|spec| spec.quota.lock_num = calls)
    }

    /// The capacity of a bucket; `lock_num` unless set.
    pub fn burst(self, calls: u64) -> Self {
        self.with(|spec| spec.quota.set_burst(calls))
    }

    /// The text of a denial.
    pub fn message(self, message: impl Into<Cow<'static, str>>) -> Self {
        self.with(|spec| spec.message = message.into())
    }

    /// What happens while Redis is out of reach.
    pub fn on_outage(self, policy: OnOutage) -> Self {
        self.with(|spec| spec.on_outage = policy)
    }

    /// Gives the charge back when the call ends this way: see [`Permit::settle`](crate::Permit::settle).
    pub fn refund_on(self, ending: RefundOn) -> Self {
        self.with(|spec| spec.refund_on = Some(ending))
    }

    /// Waits up to this long for room instead of denying at once. Not with `concurrency`.
    pub fn wait(self, longest: Duration) -> Self {
        self.with(|spec| spec.wait = longest)
    }

    /// Counts and reports, but never rejects.
    pub fn shadow(self, shadow: bool) -> Self {
        self.with(|spec| spec.shadow = shadow)
    }

    /// Lets a busy process reserve up to this many calls from Redis at once. Fixed window only.
    ///
    /// No more than the limit ever pass. It has no effect on a call that several limits decide
    /// together, and a call spent from a lease cannot be refunded.
    pub fn lease(self, calls: u64) -> Self {
        self.with(|spec| spec.lease = calls)
    }

    /// The limit's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The namespace that [`service`](Self::service) set.
    pub fn service_name(&self) -> &str {
        &self.0.service
    }

    /// What [`by`](Self::by) added, in order.
    pub fn sources(&self) -> &[By] {
        &self.0.by
    }

    /// One call by the caller `key`.
    #[inline(always)]
    pub fn key(&self, key: impl KeyPart) -> Charge<'_> {
        Charge::new(self, key.to_key())
    }

    /// One call on the counter that all callers share.
    #[inline]
    pub fn charge(&self) -> Charge<'_> {
        Charge::new(self, Key::default())
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    fn with_identity(self, change: impl FnOnce(&mut Spec)) -> Self {
        self.with(|spec| {
            change(spec);
            let identity = (&spec.service, &spec.name, spec.quota.algorithm, &spec.by);
            spec.fingerprint = u128::from_le_bytes(digest(format!("{identity:?}").as_bytes()));
            spec.labels = telemetry::Labels::default();
            spec.redis_ending = OnceLock::new();
        })
    }
}

/// A part of a request that tells who is counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum By {
    /// The caller's address; for IPv6, its /64.
    Ip,
    /// A header.
    Header(Cow<'static, str>),
    /// A query parameter.
    Query(Cow<'static, str>),
    /// A cookie.
    Cookie(Cow<'static, str>),
    /// A parameter of the route's path.
    Path(Cow<'static, str>),
    /// Anything else that a server's own view of a request supplies under this name.
    Custom(Cow<'static, str>),
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => f.write_str("ip"),
            Self::Header(name) => write!(f, "header={name}"),
            Self::Query(name) => write!(f, "query={name}"),
            Self::Cookie(name) => write!(f, "cookie={name}"),
            Self::Path(name) => write!(f, "path={name}"),
            Self::Custom(name) => write!(f, "custom={name}"),
        }
    }
}

/// What a limit does while Redis is out of reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnOutage {
    /// Enforce the limit in each process, starting from the usage that it last saw.
    #[default]
    Local,
    /// Let every call through.
    Allow,
    /// Reject every call (503).
    Deny,
}

/// A way for a call to end that can earn a refund.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Fills its place in a struct: padding makes a copy of one slow.
#[repr(u32)]
pub enum RefundOn {
    /// A status under 400, or `Ok`.
    Success,
    /// A 5xx status, or `Err`.
    ServerError,
}
