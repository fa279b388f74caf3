//! Waiting for room.

use std::time::Duration;

use futures_util::FutureExt;
use ratelimit_runtime::{Limit, Rejected, repeat_limit, testing::TestLimiter};
use tokio::task::{JoinHandle, yield_now};

#[repeat_limit(plain, algorithm = token_bucket, lock_time = 1, lock_num = 1, wait = "3s")]
async fn paced() -> Result<(), Rejected> {
    Ok(())
}

async fn finished<T>(calls: &[JoinHandle<T>]) -> Vec<bool> {
    for _ in 0..10 {
        yield_now().await;
    }
    calls.iter().map(JoinHandle::is_finished).collect()
}

#[tokio::test]
async fn waiters_pass_in_order_and_a_hopeless_one_is_rejected_at_once() {
    let limits = TestLimiter::install();
    let calls: Vec<_> = (0..5).map(|_| tokio::spawn(paced())).collect();
    assert_eq!(finished(&calls).await, [true, false, false, false, true]);
    for passed in 2..=4 {
        limits.advance(Duration::from_secs(1));
        assert_eq!(finished(&calls[..4]).await, [0, 1, 2, 3].map(|call| call < passed));
    }
    for (index, call) in calls.into_iter().enumerate() {
        assert_eq!(call.await.unwrap().is_ok(), index < 4);
    }
}

#[tokio::test]
async fn a_cancelled_waiter_is_not_charged_and_holds_up_nobody() {
    let limits = TestLimiter::install();
    let calls: Vec<_> = (0..3).map(|_| tokio::spawn(paced())).collect();
    assert_eq!(finished(&calls).await, [true, false, false]);
    calls[1].abort();
    limits.advance(Duration::from_secs(1));
    assert_eq!(finished(&calls).await, [true; 3]);
    assert!(calls.into_iter().last().unwrap().await.unwrap().is_ok());
}

#[test]
fn the_number_of_waiters_is_bounded() {
    let _limits = TestLimiter::install();
    let limit = Limit::new("bounded").lock_num(1).wait(Duration::from_secs(90));
    let mut waiters = Vec::new();
    for key in 0..=10_000 {
        assert!(limit.key(key).check().now_or_never().unwrap().is_ok());
        let mut waiter = Box::pin(limit.key(key).check());
        assert_eq!((&mut waiter).now_or_never().map(|result| result.is_err()), (key == 10_000).then_some(true));
        waiters.push(waiter);
    }
}
