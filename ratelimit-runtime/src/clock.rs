//! The process's own time: monotonic, or moved by hand in a test.

use std::time::Duration;

use once_cell::sync::Lazy;
use tokio::sync::watch;

use crate::background;

/// A time or a duration, in microseconds.
pub(crate) type Micros = u64;

/// Clocks start here, not at zero, so that a time seen in Redis can lie in their past.
const START: Micros = 1 << 50;

pub(crate) fn micros(duration: Duration) -> Micros {
    Micros::try_from(duration.as_micros()).unwrap_or(Micros::MAX)
}

#[derive(Clone, Debug)]
pub(crate) enum Clock {
    System {
        source: &'static quanta::Clock,
        origin: u64,
        /// In units of 2^-64, so that a reading takes one multiplication and no division.
        micros_per_tick: u64,
    },
    Manual(watch::Sender<Micros>),
}

impl Clock {
    pub(crate) fn system() -> Self {
        static SOURCE: Lazy<quanta::Clock> = Lazy::new(quanta::Clock::new);
        let micros_per_tick = ((u128::from(SOURCE.delta_as_nanos(0, 1 << 48)) << 16) / 1000) as u64;
        Self::System { source: &SOURCE, origin: SOURCE.raw(), micros_per_tick }
    }

    pub(crate) fn manual() -> watch::Sender<Micros> {
        watch::Sender::new(START)
    }

    #[inline(always)]
    pub(crate) fn now(&self) -> Micros {
        match self {
            Self::System { source, origin, micros_per_tick } => {
                let ticks = source.raw().saturating_sub(*origin);
                START + ((u128::from(ticks) * u128::from(*micros_per_tick)) >> 64) as u64
            }
            Self::Manual(time) => *time.borrow(),
        }
    }

    /// Works under any executor: the timer is the background thread's.
    pub(crate) async fn sleep_until(&self, time: Micros) {
        match self {
            Self::System { .. } => {
                background::sleep(Duration::from_micros(time.saturating_sub(self.now()))).await;
            }
            Self::Manual(clock) => drop(clock.subscribe().wait_for(|now| *now >= time).await),
        }
    }
}
