//! Worked examples. Those named after another limiter restate figures from its public tests.

use super::*;
use crate::{Algorithm::*, Charge, Reason};

const DAY: Micros = 86_400 * SECOND;

/// Defines a test for each store.
macro_rules! on_every_store {
    ($(async fn $name:ident($rig:ident) $body:block)+) => {$(
        mod $name {
            use super::*;

            async fn case($rig: Rig) $body

            #[tokio::test]
            async fn memory() {
                case(Rig::memory()).await;
            }

            #[tokio::test]
            async fn redis() {
                case(Rig::redis()).await;
            }
        }
    )+};
}

#[derive(Debug, PartialEq)]
enum Answer {
    /// With so many calls left.
    Pass(u64),
    /// With so many calls left, and room after so many milliseconds.
    Wait(u64, u64),
    Never(u64),
}
use Answer::*;

impl Rig {
    async fn answer(&self, time: Micros, charge: Charge<'_>) -> Answer {
        self.set_time(time);
        match self.limiter.check(charge).await {
            Ok(permit) => Pass(permit.usage().unwrap().remaining()),
            Err(rejected) => {
                let remaining = rejected.usage().unwrap().remaining();
                let wait = |time: Duration| Wait(remaining, time.as_micros().div_ceil(1000) as u64);
                rejected.retry_after().map_or(Never(remaining), wait)
            }
        }
    }

    /// Each row is a time in milliseconds, a cost and the answer.
    async fn table(&self, limit: &Limit, rows: &[(u64, u64, Answer)]) {
        for (index, (time, cost, expected)) in rows.iter().enumerate() {
            assert_eq!(
                self.answer(time * MS, limit.charge().cost(*cost)).await,
                *expected,
                "{} row {index}",
                limit.name()
            );
        }
    }

    async fn remaining(&self, time: Micros, charge: Charge<'_>) -> u64 {
        self.set_time(time);
        self.limiter.peek(charge).await.unwrap().remaining()
    }

    async fn passes(&self, limit: &Limit, times: impl Iterator<Item = Micros>) -> u64 {
        let mut passes = 0;
        for time in times {
            passes += u64::from(matches!(self.answer(time, limit.charge()).await, Pass(_)));
        }
        passes
    }
}

fn bucket(name: &str, burst: u64, lock_num: u64, period_ms: u64) -> Limit {
    limit(name, TokenBucket, lock_num, period_ms * MS).burst(burst)
}

on_every_store! {
    async fn bucket4j(rig) {
        rig.table(&bucket("fraction", 10, 10, 100), &[(0, 10, Pass(0)), (97, 9, Pass(0)), (97, 1, Wait(0, 3)), (100, 1, Pass(0)), (100, 1, Wait(0, 10))]).await;
        rig.table(&bucket("partly", 4, 1, 1000), &[(0, 3, Pass(1)), (0, 1, Pass(0)), (200, 1, Wait(0, 800)), (200, 3, Wait(0, 2800))]).await;
        rig.table(&bucket("denial", 100, 100, 100), &[(0, 30, Pass(70)), (0, 80, Wait(70, 10)), (0, 70, Pass(0))]).await;
        rig.table(&bucket("too much", 100, 100, 100), &[(0, 90, Pass(10)), (0, 120, Never(10))]).await;
        rig.table(&bucket("rounding", 100, 1, 10), &[(10_000, 10, Pass(90)), (10_017, 0, Pass(91))]).await;
        rig.table(&bucket("step back", 1000, 1000, 1000), &[(10_000, 945, Pass(55)), (9999, 0, Pass(55))]).await;

        let stack = [bucket("h", 700_000, 700_000, 3_600_000), bucket("m", 14_500, 14_500, 60_000), bucket("s", 300, 300, 1000)];
        for (time, cost, passes) in [(0, 1, true), (43_200, 1, true), (43_200, 299, true), (43_200, 1, false)] {
            rig.set_time(time * SECOND);
            assert_eq!(rig.limiter.check_all(stack.iter().map(|limit| limit.charge().cost(cost))).await.is_ok(), passes);
        }
    }

    async fn redis_cell(rig) {
        let gcra = bucket("gcra", 5, 1, 1000);
        for (time, cost, answer, full) in [
            (0, 6, Never(5), 0), (0, 1, Pass(4), 1000), (0, 1, Pass(3), 2000), (0, 1, Pass(2), 3000),
            (0, 1, Pass(1), 4000), (0, 1, Pass(0), 5000), (0, 1, Wait(0, 1000), 5000), (3000, 1, Pass(2), 3000),
            (3100, 1, Pass(1), 3900), (4000, 1, Pass(1), 4000), (8000, 1, Pass(4), 1000), (9500, 1, Pass(4), 1000),
            (9500, 0, Pass(4), 1000), (9500, 2, Pass(2), 3000), (9500, 5, Wait(2, 3000), 3000),
        ] {
            rig.table(&gcra, &[(time, cost, answer)]).await;
            assert_eq!(rig.limiter.peek(gcra.charge()).await.unwrap().reset_after(), Duration::from_millis(full));
        }
        let usage = rig.limiter.check(bucket("readme", 16, 30, 60_000).charge()).await.unwrap().usage().unwrap();
        assert_eq!((usage.limit(), usage.remaining(), usage.reset_after()), (16, 15, Duration::from_secs(2)));
    }

    async fn go_rate_and_redis_rate(rig) {
        assert_eq!(rig.passes(&bucket("long run", 100, 100, 1000), (0..2500).map(|call| call * 2 * MS)).await, 599);
        rig.table(&bucket("peek", 10, 10, 1000), &[(0, 0, Pass(10)), (0, 1, Pass(9)), (0, 0, Pass(9))]).await;
    }

    async fn spring_cloud_gateway(rig) {
        let rows = [(100_000, 4, Pass(0)), (100_000, 1, Wait(0, 500)), (90_000, 1, Wait(0, 10_500)), (100_000, 1, Wait(0, 500))];
        rig.table(&bucket("slow clock", 4, 2, 1000), &rows).await;
    }

    async fn python_limits(rig) {
        let window = limit("exact", FixedWindow, 10, 2 * SECOND);
        assert_eq!(rig.passes(&window, [0; 10].into_iter()).await, 10);
        rig.table(&window, &[(1000, 1, Wait(0, 1000)), (2000, 1, Pass(9))]).await;
        rig.table(&limit("cost", FixedWindow, 10, 120 * SECOND), &[(0, 11, Never(10)), (0, 5, Pass(5)), (0, 6, Wait(5, 120_000)), (0, 5, Pass(0))]).await;
    }

    async fn a_resetting_bucket_is_full_when_its_period_ends(rig) {
        let rows = [(0, 100, Pass(0)), (3000, 0, Pass(6)), (3000, 6, Pass(0)), (5000, 0, Pass(4)), (5000, 50, Wait(4, 5000)), (10_000, 0, Pass(100))];
        rig.table(&limit("resets", ResettingBucket, 20, 10 * SECOND).burst(100), &rows).await;
    }

    async fn a_sliding_window_frees_each_charge_within_a_tenth(rig) {
        let rows = [(0, 2, Pass(1)), (900, 1, Pass(0)), (1000, 1, Wait(0, 100)), (1100, 3, Wait(2, 900)), (1100, 2, Pass(0)), (2000, 1, Pass(0))];
        rig.table(&limit("slides", SlidingWindow, 3, SECOND), &rows).await;
    }

    async fn extreme_rates(rig) {
        rig.table(&bucket("thirds", 1, 3, 1000), &[(0, 1, Pass(0)), (333, 1, Wait(0, 1)), (334, 1, Pass(0))]).await;
        let fast = bucket("million", 1, 1_000_000, 1000);
        assert_eq!(rig.passes(&fast, (0..200).map(|call| call / 2)).await, 100);
        let (month, later) = (30 * DAY / MS, 200 * DAY / MS);
        for algorithm in [FixedWindow, TokenBucket, ResettingBucket] {
            let rows = [(0, 1, Pass(0)), (month - 1, 1, Wait(0, 1)), (month, 1, Pass(0)), (later, 1, Pass(0)), (later, 1, Wait(0, month))];
            rig.table(&limit("monthly", algorithm, 1, 30 * DAY), &rows).await;
        }
        // 7 at the start, and 7 for each of the 200 periods.
        assert_eq!(rig.passes(&bucket("sevenths", 7, 7, 3000), (0..=3000).map(|call| call * 200 * MS)).await, 1407);
    }

    async fn extreme_numbers(rig) {
        let most = 1_000_000_000_000_000;
        for algorithm in [FixedWindow, SlidingWindow, TokenBucket, ResettingBucket] {
            let huge = limit("huge", algorithm, most, 3650 * DAY);
            let rows = [(0, u64::MAX, Never(most)), (0, most + 1, Never(most)), (0, most - 1, Pass(1)), (0, 1, Pass(0)), (0, 0, Pass(0))];
            rig.table(&huge, &rows).await;
            let rejected = rig.limiter.check(huge.charge().lock_num(most + 1)).await.unwrap_err();
            assert_eq!(rejected.reason(), Reason::Misconfigured);
            assert!(rejected.to_string().contains("`lock_num` must be from 0 to 10^15"));
        }
        // 10^15 × 1000 days / 3650 days, where the product is far past 2^53.
        let huge = limit("huge", TokenBucket, most, 3650 * DAY);
        assert_eq!(rig.remaining(1000 * DAY, huge.charge()).await, 273_972_602_739_726);
    }

    async fn a_quota_of_zero_denies_everything(rig) {
        for algorithm in [FixedWindow, SlidingWindow, TokenBucket, ResettingBucket, Concurrency] {
            rig.table(&limit("zero", algorithm, 0, SECOND), &[(0, 1, Never(0)), (0, 0, Never(0))]).await;
        }
        rig.table(&bucket("burst", 10, 0, 1000), &[(0, 1, Never(0))]).await;
    }

    async fn a_denied_call_is_charged_to_no_limit(rig) {
        let (group, own) = (limit("group", FixedWindow, 10, SECOND), limit("own", SlidingWindow, 3, 60 * SECOND));
        for call in 0..5 {
            assert_eq!(rig.limiter.check_all([group.charge(), own.key("a")]).await.is_ok(), call < 3);
        }
        assert_eq!(rig.remaining(0, group.charge()).await, 7);
        let rejected = rig.limiter.check_all([group.charge().cost(8), own.key("a")]).await.unwrap_err();
        assert_eq!((rejected.limit().name(), rejected.retry_after()), ("own", Some(Duration::from_secs(66))));
    }

    async fn a_changed_quota_keeps_what_was_used(rig) {
        for algorithm in [FixedWindow, SlidingWindow, TokenBucket, ResettingBucket] {
            let ten = limit("changes", algorithm, 10, 1000 * SECOND);
            assert_eq!(rig.passes(&ten, [0; 50].into_iter()).await, 10);
            assert_eq!(rig.remaining(0, ten.charge().lock_num(5)).await, 0);
            assert_eq!(rig.passes(&ten.lock_num(20), [0; 50].into_iter()).await, 10);
        }
        // The raised rate holds from the first call that names it, even a denied one.
        rig.table(&bucket("faster", 1, 1, 1_000_000), &[(0, 1, Pass(0))]).await;
        rig.table(&bucket("faster", 1, 1000, 1_000_000), &[(500_000, 1, Wait(0, 500)), (500_500, 1, Pass(0))]).await;
    }

    async fn a_refund_returns_only_what_time_has_not(rig) {
        for (algorithm, refunded_at, remaining) in [
            (FixedWindow, 5, 7), (FixedWindow, 10, 7), (SlidingWindow, 10, 7), (SlidingWindow, 11, 7),
            (TokenBucket, 0, 7), (TokenBucket, 1, 7), (TokenBucket, 6, 7), (ResettingBucket, 1, 7), (ResettingBucket, 10, 7),
        ] {
            let ten = limit(&format!("refund at {refunded_at}"), algorithm, 10, 10 * SECOND);
            rig.set_time(0);
            let permit = rig.limiter.check(ten.charge().cost(4)).await.unwrap();
            assert!(matches!(rig.answer(refunded_at * SECOND, ten.charge().cost(3)).await, Pass(_)));
            permit.refund();
            assert_eq!(rig.remaining(refunded_at * SECOND, ten.charge()).await, remaining, "{algorithm:?} at {refunded_at}");
        }
    }

    async fn a_refund_does_not_reach_past_a_reset(rig) {
        for algorithm in [FixedWindow, SlidingWindow, TokenBucket, ResettingBucket] {
            let five = limit("reset", algorithm, 5, DAY);
            rig.set_time(0);
            let permit = rig.limiter.check(five.charge().cost(5)).await.unwrap();
            rig.limiter.reset(five.charge()).await.unwrap();
            assert_eq!(rig.answer(SECOND, five.charge().cost(5)).await, Pass(0));
            permit.refund();
            assert_eq!(rig.remaining(SECOND, five.charge()).await, 0, "{algorithm:?}");
        }
    }

    async fn slots_are_held_until_dropped(rig) {
        let slots = limit("slots", Concurrency, 3, DAY);
        let two = rig.limiter.check(slots.charge().cost(2)).await.unwrap();
        let _one = rig.limiter.check(slots.charge()).await.unwrap();
        rig.limiter.reset(slots.charge()).await.unwrap();
        assert_eq!(rig.answer(SECOND, slots.charge()).await, Wait(0, 1000));
        drop(two);
        assert_eq!(rig.remaining(SECOND, slots.charge()).await, 2);
    }

    async fn a_shadow_counts_what_passes_and_denies_nothing(rig) {
        let (shadow, real) = (limit("shadow", FixedWindow, 2, SECOND).shadow(true), limit("real", FixedWindow, 4, SECOND));
        let twin = real.clone().lock_num(1).shadow(true);
        for remaining in [Some(3), Some(2), Some(1), Some(0), None] {
            let checked = rig.limiter.check_all([twin.charge(), shadow.charge(), real.charge()]).await;
            assert_eq!(checked.ok().map(|permit| permit.usage().unwrap().remaining()), remaining);
        }
        assert_eq!(rig.remaining(0, shadow.charge().lock_num(10)).await, 8);
        assert_eq!(rig.limiter.check(shadow.charge()).await.unwrap().usage(), None);
    }

    async fn charges_on_one_counter_add_up_and_a_reset_clears_it(rig) {
        let three = limit("three", FixedWindow, 3, SECOND);
        assert!(rig.limiter.check_all([three.key("a"), three.key("b"), three.key("a")]).await.is_ok());
        assert!(rig.limiter.check_all([three.key("a"), three.key("a")]).await.is_err());
        rig.limiter.reset(three.key("a")).await.unwrap();
        assert_eq!([rig.remaining(0, three.key("a")).await, rig.remaining(0, three.key("b")).await], [3, 2]);
    }
}
