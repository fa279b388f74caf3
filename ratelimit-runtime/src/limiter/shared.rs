//! Deciding through Redis: a lease or a remembered denial first, and `on_outage` last.

use std::sync::Arc;

use super::{Limiter, lease::Leases};
use crate::{
    Charge, Config, Limit, OnOutage, Reason, Rejected,
    clock::{Clock, Micros},
    store::{
        Decision,
        memory::MemoryStore,
        redis::{Address, Fault, RedisStore, Settings},
    },
    telemetry,
};

pub(super) struct Shared {
    pub(super) redis: RedisStore,
    pub(super) leases: Leases,
}

impl Shared {
    /// Keeps `max_keys` denials and as many leases at most.
    pub(super) fn new(
        url: &str,
        config: &Config,
        max_keys: usize,
        lua_clock: Option<&str>,
        local: Arc<MemoryStore>,
        clock: Clock,
    ) -> Result<Self, String> {
        let settings = Settings {
            address: Address::parse(url)?,
            timeout: config.redis_timeout,
            prefix: &config.prefix,
            max_denials: max_keys,
            prelude: lua_clock.unwrap_or_default(),
        };
        Ok(Self { redis: RedisStore::new(settings, local, clock)?, leases: Leases::new(max_keys) })
    }

    pub(super) fn sweep(&self, part: usize, parts: usize, now: Micros) {
        self.redis.sweep(part, parts, now);
        self.leases.sweep(part, parts, now);
    }
}

impl Limiter {
    pub(super) async fn ask_redis(
        &self,
        shared: &Shared,
        charges: &[Charge<'_>],
        now: Micros,
        decision: &mut Decision,
    ) -> Result<(), Rejected> {
        for charge in charges.iter().filter(|charge| !charge.shadow) {
            let id = charge.id();
            if let Some(verdict) = shared.redis.recall(id, charge, now) {
                decision.note(charge, id, verdict);
            }
        }
        if decision.denial.is_some() {
            return Ok(());
        }
        if let [charge] = charges
            && charge.limit.0.lease > 0
            && !charge.shadow
            && let id = charge.id()
            && let Some(size) = shared.leases.plan(id, charge, now)
        {
            match Box::pin(shared.leases.reserve(&shared.redis, id, charge, size, now, decision)).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(fault) => return self.fall_back(vec![(charge, fault)], decision),
            }
        }
        let undecided = shared.redis.decide(charges, now, decision).await;
        if undecided.is_empty() { Ok(()) } else { self.fall_back(undecided, decision) }
    }

    #[cold]
    fn fall_back(&self, undecided: Vec<(&Charge<'_>, Fault)>, decision: &mut Decision) -> Result<(), Rejected> {
        if decision.denial.is_some() {
            return Ok(());
        }
        let mut local = Vec::new();
        for (charge, fault) in undecided {
            match (&fault, charge.limit.0.on_outage) {
                // What no counter could hold is denied without one.
                (Fault::Outage, OnOutage::Allow) if charge.quota.can_hold(charge.cost) => telemetry::fallback("allow"),
                (Fault::Outage, OnOutage::Local | OnOutage::Allow) => {
                    telemetry::fallback("local");
                    local.push(charge.clone());
                }
                _ if charge.shadow => {}
                _ => {
                    if matches!(fault, Fault::Outage) {
                        telemetry::fallback("deny");
                    }
                    return Err(fault.rejection(charge.limit));
                }
            }
        }
        self.0.local.decide(&local, self.0.clock.now(), decision);
        Ok(())
    }
}

impl Fault {
    pub(super) fn rejection(&self, limit: &Limit) -> Rejected {
        match self {
            Self::Outage => Rejected::because(Reason::Outage, limit),
            Self::Overloaded => Rejected::because(Reason::Overloaded, limit),
            Self::Refused(problem) => Rejected::misconfigured(limit, problem.to_string()),
        }
    }
}
