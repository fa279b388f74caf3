//! Where counters live. A store decides a list of charges, all or nothing.

#[cfg(test)]
#[cfg(feature = "redis")]
mod conformance;
pub(crate) mod memory;
#[cfg(feature = "redis")]
pub(crate) mod redis;

use smallvec::SmallVec;

use crate::{
    Charge, RefundOn, Rejected, Usage,
    algorithm::{Algorithm, Quota, Room, Stamp, Verdict},
    few::Few,
    telemetry::{self, Outcome},
};
use memory::CounterId;

/// A charge that a store took: all that is needed to refund it or to release its slot.
#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    pub(crate) id: CounterId,
    pub(crate) quota: Quota,
    pub(crate) cost: u64,
    pub(crate) stamp: Stamp,
    pub(crate) refund_on: Option<RefundOn>,
    /// The counter's key if it is in Redis.
    #[cfg(feature = "redis")]
    pub(crate) redis_key: Option<std::sync::Arc<str>>,
}

impl Receipt {
    #[inline]
    pub(crate) fn new(charge: &Charge<'_>, id: CounterId, stamp: Stamp) -> Self {
        Self {
            id,
            quota: charge.quota,
            cost: charge.cost,
            stamp,
            refund_on: charge.limit.0.refund_on,
            #[cfg(feature = "redis")]
            redis_key: None,
        }
    }

    #[inline]
    pub(crate) fn is_slot(&self) -> bool {
        self.quota.algorithm == Algorithm::Concurrency
    }
}

pub(crate) type Receipts = Few<Receipt>;

/// The fingerprints of the shadow limits that would have denied. Boxed, to keep a permit small.
pub(crate) type Shadowed = Option<Box<SmallVec<[u128; 2]>>>;

/// What the stores said to the charges of one call.
///
/// A denial can come with receipts, from another shard; the limiter refunds those.
#[derive(Default)]
pub(crate) struct Decision {
    /// Of the tightest enforced limit.
    pub(crate) usage: Option<Usage>,
    pub(crate) receipts: Receipts,
    /// The enforced limit that stays shut the longest.
    pub(crate) denial: Option<Denial>,
    pub(crate) shadowed: Shadowed,
}

pub(crate) struct Denial {
    pub(crate) id: CounterId,
    pub(crate) quota: Quota,
    pub(crate) cost: u64,
    pub(crate) room: Room,
    pub(crate) rejected: Rejected,
    /// How long its limit lets a call wait, or less if another limit that denied says so.
    pub(crate) patience: std::time::Duration,
}

impl Decision {
    /// Records a charge that was taken.
    #[inline]
    fn take(&mut self, charge: &Charge<'_>, usage: Usage, receipt: Receipt) {
        self.see(charge, usage);
        self.receipts.push(receipt);
    }

    /// Records a charge that was not taken: it had no room, cost nothing, or another had no room.
    pub(crate) fn note(&mut self, charge: &Charge<'_>, id: CounterId, Verdict { usage, room }: Verdict) {
        if room == Room::Now {
            return self.see(charge, usage);
        }
        if charge.shadow {
            self.shadowed.get_or_insert_default().push(charge.limit.0.fingerprint);
            return telemetry::decision(charge, Outcome::Shadowed);
        }
        let wait = charge.limit.0.wait;
        let patience = self.denial.as_ref().map_or(wait, |other| other.patience.min(wait));
        match &mut self.denial {
            Some(longer) if longer.room >= room => longer.patience = patience,
            shorter => {
                let rejected = Rejected::over_limit(charge, usage, room);
                *shorter = Some(Denial { id, quota: charge.quota, cost: charge.cost, room, rejected, patience });
            }
        }
    }

    #[inline]
    fn see(&mut self, charge: &Charge<'_>, usage: Usage) {
        if !charge.shadow {
            self.usage = Usage::tightest(self.usage, Some(usage));
        }
    }
}
