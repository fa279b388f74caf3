//! Deciding through Redis: a lease or a remembered denial first, and `on_outage` last.

use std::sync::Arc;

use super::{Limiter, lease::Leases};
use crate::{
    Charge, Config, Limit, OnOutage, Reason, Rejected,
    algorithm::{Algorithm, Counter, Room},
    clock::{Clock, Micros},
    control::Overrides,
    store::{
        Decision,
        memory::MemoryStore,
        redis::{Address, Fault, RedisStore, Settings},
    },
    telemetry,
};

pub(crate) struct Remote {
    pub(crate) redis: RedisStore,
    pub(super) leases: Leases,
    pub(crate) overrides: Overrides,
}

impl Remote {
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
        Ok(Self {
            redis: RedisStore::new(settings, local, clock)?,
            leases: Leases::new(max_keys),
            overrides: Overrides::default(),
        })
    }

    pub(super) fn sweep(&self, part: usize, parts: usize, now: Micros) {
        self.redis.sweep(part, parts, now);
        self.leases.sweep(part, parts, now);
    }
}

impl Limiter {
    pub(super) async fn ask_redis(
        &self,
        remote: &Remote,
        charges: &[Charge<'_>],
        now: Micros,
        decision: &mut Decision,
    ) -> Result<(), Rejected> {
        // A call that has waited comes here first.
        let leased = if let [charge] = charges {
            Some(charge).filter(|charge| charge.limit.0.lease > 0 && !charge.shadow)
        } else {
            None
        };
        if let Some(usage) = leased.and_then(|charge| remote.leases.spend(charge.id(), charge, now)) {
            decision.usage = Some(usage);
            return Ok(());
        }
        for charge in charges.iter().filter(|charge| !charge.shadow) {
            let id = charge.id();
            if let Some(verdict) = remote.redis.recall(id, charge, now) {
                decision.note(charge, id, verdict);
            }
        }
        if decision.denial.is_some() {
            return Ok(());
        }
        if let Some(charge) = leased
            && let id = charge.id()
            && let Some(size) = remote.leases.plan(id, charge, now)
        {
            match Box::pin(remote.leases.reserve(&remote.redis, id, charge, size, now, decision)).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(fault) => return self.fall_back(remote, vec![(charge, fault)], decision),
            }
        }
        let undecided = remote.redis.decide(charges, now, decision).await;
        if undecided.is_empty() { Ok(()) } else { self.fall_back(remote, undecided, decision) }
    }

    #[cold]
    pub(super) fn fall_back(
        &self,
        remote: &Remote,
        undecided: Vec<(&Charge<'_>, Fault)>,
        decision: &mut Decision,
    ) -> Result<(), Rejected> {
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
                    // Calls that began before the outage are still in progress.
                    let quota = &charge.quota;
                    let held = if quota.algorithm == Algorithm::Concurrency {
                        remote.redis.held_slots(charge.id())
                    } else {
                        0
                    };
                    match Counter::InProgress(held).verdict(quota, charge.cost, 0) {
                        denial if held > 0 && denial.room != Room::Now => decision.note(charge, charge.id(), denial),
                        _ => local.push(charge.clone().lock_num(quota.lock_num.saturating_sub(held))),
                    }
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
