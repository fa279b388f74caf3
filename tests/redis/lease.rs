//! Calls reserved ahead.

use test_support::Redis;

use super::*;

async fn passes_in_a_row(limiter: &Limiter, limit: &Limit, calls: usize) -> usize {
    let mut passed = 0;
    for _ in 0..calls {
        passed += passes(limiter, limit, 1).await;
    }
    passed
}

#[tokio::test]
async fn four_busy_processes_pass_the_limit_and_no_more_with_few_round_trips() {
    let redis = Redis::start();
    let (limiters, limit) = ([(); 4].map(|()| limiter(&redis.url())), hourly("hot", 20_000).lease(500));
    let passed: usize =
        join_all(limiters.iter().map(|limiter| passes_in_a_row(limiter, &limit, 21_000))).await.iter().sum();
    assert!((19_800..=20_000).contains(&passed), "{passed} passed");
    assert!(redis.script_calls() < 5000, "{} script calls", redis.script_calls());
}

#[tokio::test]
async fn a_trickle_reserves_nothing() {
    let redis = Redis::start();
    let (limiter, limit) = (limiter(&redis.url()), hourly("trickle", 10_000).lease(500));
    for _ in 0..30 {
        assert_eq!(passes(&limiter, &limit, 1).await, 1);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(limiter.peek(limit.key("k")).await.unwrap().remaining(), 9970);
}

#[tokio::test]
async fn a_lease_ends_with_its_window_and_with_its_quota() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url());
    let limit = hourly("ends", 100_000).lock_time(Duration::from_secs(2)).lease(5000);
    let used = async || 100_000 - limiter.peek(limit.key("k")).await.unwrap().remaining() as usize;
    let hold_a_lease = async || {
        let mut passed = used().await;
        while used().await <= passed {
            passed += passes_in_a_row(&limiter, &limit, 20).await;
        }
    };
    hold_a_lease().await;
    test_support::eventually!("the window ends", used().await == 0);
    assert_eq!((passes(&limiter, &limit, 1).await, used().await > 0), (1, true));

    hold_a_lease().await;
    assert_eq!(passes(&limiter, &limit.clone().lock_num(1), 5).await, 0);
}

#[tokio::test]
async fn waiters_spend_the_lease_that_one_of_them_reserved() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url());
    let limit = hourly("waits", 1000).lock_time(Duration::from_secs(3)).lease(100).wait(Duration::from_secs(5));
    limiter.check(limit.key("k").cost(1000)).await.unwrap();
    assert_eq!(passes(&limiter, &limit, 900).await, 900);
}
