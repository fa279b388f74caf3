//! What happens to charges that Redis did not decide.

use super::Limiter;
use crate::{
    Charge, Limit, OnOutage, Reason, Rejected,
    store::{Decision, redis::Fault},
    telemetry,
};

impl Limiter {
    #[cold]
    pub(super) fn fall_back(
        &self,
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
