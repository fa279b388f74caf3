//! Calls reserved from Redis ahead of time, for hot keys.
//!
//! A lease is an ordinary charge, paid before it is spent, so it can only let fewer calls through.

use crate::{
    Charge, Usage,
    algorithm::Quota,
    clock::Micros,
    store::{
        Decision,
        memory::{
            CounterId,
            table::{Entry, Table},
        },
        redis::{Fault, RedisStore},
    },
};

/// A reservation is as large as the demand of this long.
const DEMAND_SPAN: Micros = 50_000;
/// Less demand than this is a trickle, and reserves nothing.
const MIN_RESERVATION: u64 = 8;
/// A reservation takes this part of what is left at most, so that other processes get their share.
const SHARE: u64 = 16;
/// Redis reports the end of a window in whole milliseconds.
const ROUNDING: Micros = 1000;

pub(super) struct Leases(Table<Lease>);

struct Lease {
    id: CounterId,
    quota: Quota,
    unspent: u64,
    /// The end of the window that `unspent` and `left_in_redis` belong to, at the earliest.
    ends: Micros,
    left_in_redis: u64,
    demand: u64,
    demand_since: Micros,
    /// Until then a reservation is under way, and other calls go the exact way.
    reserving_until: Micros,
}

impl Entry for Lease {
    fn id(&self) -> CounterId {
        self.id
    }

    fn worth(&self, now: Micros) -> Option<f32> {
        (now < self.ends.max(self.demand_since + DEMAND_SPAN)).then_some(if self.unspent > 0 { 0.5 } else { 0.0 })
    }
}

impl Lease {
    #[inline]
    fn count_demand(&mut self, cost: u64, now: Micros) {
        if now >= self.demand_since + DEMAND_SPAN {
            (self.demand, self.demand_since) = (0, now);
        }
        self.demand = self.demand.saturating_add(cost);
    }
}

impl Leases {
    pub(super) fn new(max_keys: usize) -> Self {
        Self(Table::new(max_keys))
    }

    /// Pays for `charge` out of its lease, if that covers it.
    #[inline(always)]
    pub(super) fn spend(&self, id: CounterId, charge: &Charge<'_>, now: Micros) -> Option<Usage> {
        if charge.limit.0.lease == 0 {
            return None;
        }
        let mut shard = self.0.lock(id);
        let lease =
            shard.get(id).filter(|lease| lease.quota == charge.quota && now < lease.ends && lease.unspent > 0)?;
        lease.unspent = lease.unspent.checked_sub(charge.cost)?;
        lease.count_demand(charge.cost, now);
        Some(Usage {
            limit: charge.quota.capacity(),
            remaining: lease.left_in_redis + lease.unspent,
            reset: lease.ends - now,
        })
    }

    /// How many calls `charge`, which no lease covers, should reserve, itself included.
    pub(super) fn plan(&self, id: CounterId, charge: &Charge<'_>, now: Micros) -> Option<u64> {
        let (quota, cost) = (charge.quota, charge.cost);
        let mut shard = self.0.lock(id);
        let Some(lease) = shard.get(id).filter(|lease| lease.quota == quota) else {
            let fresh = Lease {
                id,
                quota,
                unspent: 0,
                ends: 0,
                left_in_redis: 0,
                demand: 0,
                demand_since: now,
                reserving_until: 0,
            };
            shard.put(fresh, now);
            return None;
        };
        lease.count_demand(cost, now);
        if now >= lease.ends {
            (lease.unspent, lease.left_in_redis) = (0, quota.capacity());
        }

        let size = charge.limit.0.lease.min(lease.demand).min(lease.left_in_redis / SHARE);
        if size < MIN_RESERVATION.min(charge.limit.0.lease) || size <= cost || now < lease.reserving_until {
            return None;
        }
        lease.reserving_until = now + DEMAND_SPAN;
        Some(size - size % cost.max(1))
    }

    /// Asks Redis for `size` calls, and if it grants them, passes `charge` as the first.
    pub(super) async fn reserve(
        &self,
        redis: &RedisStore,
        id: CounterId,
        charge: &Charge<'_>,
        size: u64,
        sent: Micros,
        decision: &mut Decision,
    ) -> Result<bool, Fault> {
        let (reservation, mut granted) = ([charge.clone().cost(size)], Decision::default());
        if let Some((_, fault)) = redis.decide(&reservation, sent, &mut granted).await.pop() {
            return Err(fault);
        }
        let usage = granted.usage.or(granted.denial.and_then(|denial| denial.rejected.usage()));
        let Some(usage) = usage else { return Ok(false) };
        let receipt = granted.receipts.into_iter().next();
        let extra = if receipt.is_none() { 0 } else { size - charge.cost };
        if let Some(lease) = self.0.lock(id).get(id).filter(|lease| lease.quota == charge.quota) {
            // What an earlier reservation left may belong to an earlier window, so it is not added.
            (lease.unspent, lease.left_in_redis, lease.reserving_until) = (extra, usage.remaining, 0);
            lease.ends = (sent + usage.reset).saturating_sub(ROUNDING);
        }
        let Some(mut receipt) = receipt else { return Ok(false) };
        receipt.cost = charge.cost;
        decision.usage = Some(Usage { remaining: usage.remaining + extra, ..usage });
        decision.receipts.push(receipt);
        Ok(true)
    }

    pub(super) fn forget(&self, id: CounterId) {
        self.0.lock(id).remove(id);
    }

    pub(super) fn sweep(&self, part: usize, parts: usize, now: Micros) {
        self.0.sweep(part, parts, now);
    }
}
