//! One server that works.

use futures_util::FutureExt;
use ratelimit_runtime::{Algorithm, Reason};
use test_support::{Redis, Relay, eventually};

use super::*;

pub const ALGORITHMS: [Algorithm; 5] = [
    Algorithm::FixedWindow,
    Algorithm::SlidingWindow,
    Algorithm::TokenBucket,
    Algorithm::ResettingBucket,
    Algorithm::Concurrency,
];

#[tokio::test(flavor = "multi_thread")]
async fn limiters_share_each_algorithm_exactly_and_every_key_expires() {
    let redis = Redis::start();
    let limiters = [(); 4].map(|()| limiter(&redis.url()));
    for algorithm in ALGORITHMS {
        let limit = hourly("shared", 50).algorithm(algorithm);
        let calls = limiters.iter().cycle().take(400).cloned().map(|limiter| {
            let limit = limit.clone();
            tokio::spawn(async move { limiter.check(limit.key("a secret")).await.map(|permit| permit.into_owned()) })
        });
        let permits: Vec<_> = join_all(calls).await.into_iter().flatten().flatten().collect();
        let mut remaining: Vec<_> = permits.iter().map(|permit| permit.usage().unwrap().remaining()).collect();
        remaining.sort_unstable();
        assert_eq!(remaining, (0..50).collect::<Vec<_>>(), "{algorithm:?}");
        for key in redis.counters() {
            assert!(!key.contains("secret") && redis.run::<i64>(&format!("PTTL {key}")) != -1, "{key}");
        }
    }
}

#[tokio::test]
async fn raising_a_limit_lets_exactly_the_difference_through() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url());
    assert_eq!(passes(&limiter, &hourly("raised", 10), 50).await, 10);
    assert_eq!(passes(&limiter, &hourly("raised", 20), 50).await, 10);
}

#[tokio::test]
async fn calls_are_batched_and_a_flood_of_denials_stays_in_the_process() {
    let redis = Redis::start();
    let (limiter, limit) = (limiter(&redis.url()), hourly("flood", 1000));
    assert_eq!(passes(&limiter, &limit, 2000).await, 1000);
    for _ in 0..5000 {
        assert!(limiter.check(limit.key("k")).await.is_err());
    }
    assert!(redis.script_calls() < 500, "{} script calls", redis.script_calls());
}

#[tokio::test]
async fn a_remembered_denial_yields_to_a_smaller_cost_a_refund_and_a_reset() {
    let redis = Redis::start();
    let (limiter, other, limit) = (limiter(&redis.url()), limiter(&redis.url()), hourly("memory", 3));
    let two = limiter.check(limit.key("k").cost(2)).await.unwrap();
    assert!(limiter.check(limit.key("k").cost(2)).await.is_err());
    assert_eq!(passes(&limiter, &limit, 2).await, 1);
    two.refund();
    assert_eq!(passes(&limiter, &limit, 3).await, 2);
    limiter.reset(limit.key("k")).await.unwrap();
    assert_eq!(passes(&limiter, &limit, 4).await, 3);
    other.reset(limit.key("k")).await.unwrap();
    eventually!("the other's reset is seen", passes(&limiter, &limit, 1).await == 1);
}

#[tokio::test]
async fn a_window_ends_and_a_key_without_expiry_gets_one() {
    let redis = Redis::start();
    let (limiter, limit) = (limiter(&redis.url()), hourly("ttl", 2).lock_time(Duration::from_millis(1500)));
    assert_eq!(passes(&limiter, &limit, 1).await, 1);
    let key = redis.counters().remove(0);
    redis.run::<()>(&format!("SET {key} 2"));
    assert_eq!(passes(&limiter, &limit, 1).await, 0);
    eventually!("the window ends", passes(&limiter, &limit, 1).await == 1);
}

#[tokio::test]
async fn a_damaged_key_is_replaced_and_harms_no_other_call() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url());
    let garbage = ["RPUSH {} x", "SET {} nonsense", "SET {} -500", "SET {} 9223372036854775807", "SET {} 1.5"];
    let not_numbers = [44, 100].map(|length| format!("SET {{}} {}", "z".repeat(length)));
    for (algorithm, stacked) in ALGORITHMS.into_iter().flat_map(|algorithm| [(algorithm, false), (algorithm, true)]) {
        for damage in garbage.into_iter().chain(not_numbers.iter().map(String::as_str)) {
            redis.run::<()>("FLUSHALL");
            let (damaged, sound) = (hourly("damaged", 5).algorithm(algorithm), hourly("sound", 9));
            let _first = limiter.check(damaged.charge()).await.unwrap();
            let key = redis.counters().remove(0);
            redis.run::<()>(&format!("DEL {key}"));
            redis.run::<()>(&damage.replace("{}", &key));

            let charges = [damaged.charge()].into_iter().chain(stacked.then(|| sound.key("stacked")));
            let (repaired, neighbour) = tokio::join!(limiter.check_all(charges), limiter.check(sound.charge()));
            let remaining = [repaired, neighbour].map(|result| result.unwrap().usage().unwrap().remaining());
            assert_eq!(remaining, [4, 8], "{algorithm:?} after {damage}");
            assert!(limiter.health().is_ready());
        }
    }
}

#[test]
fn one_limiter_serves_many_runtimes_and_none() {
    let redis = Redis::start();
    let (limiter, limit) = (limiter(&redis.url()), hourly("runtimes", 2000));
    let mut passed = 0;
    for _ in 0..8 {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // Enough calls in a row for the runtime to get a connection of its own.
        passed += (0..300).map(|_| runtime.block_on(passes(&limiter, &limit, 1))).sum::<usize>();
    }
    assert_eq!(passed, 2000);

    let mut bare = Box::pin(limiter.check(limit.key("without a runtime")));
    test_support::wait_until("it is answered", || (&mut bare).now_or_never().is_some_and(|result| result.is_ok()));
    test_support::wait_until("ended runtimes leave no connection", || redis.info("connected_clients") == "2");
}

#[tokio::test]
async fn a_blocked_runtime_is_not_taken_for_an_outage() {
    let redis = Redis::start();
    let limiter = limiter_with_timeout(&redis.url(), Duration::from_secs(1));
    let limit = hourly("blocked", 1000).on_outage(ratelimit_runtime::OnOutage::Deny);
    open_a_lane(&limiter, &redis).await;
    let block = async {
        tokio::task::yield_now().await;
        std::thread::sleep(Duration::from_millis(1500));
    };
    assert_eq!(tokio::join!(passes(&limiter, &limit, 10), block).0, 10);
}

#[tokio::test]
async fn a_cancelled_call_is_not_charged() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let limiter = limiter(&relay.url());
    limiter.ready().await.unwrap();
    relay.delay_replies(Duration::from_millis(100));
    for algorithm in ALGORITHMS {
        let limit = hourly("cancelled", 1).algorithm(algorithm);
        assert!(tokio::time::timeout(Duration::from_millis(30), limiter.check(limit.key("k"))).await.is_err());
        // A bucket's refund leaves a sliver for time to return.
        eventually!(
            "it is refunded",
            limiter.peek(limit.key("k")).await.unwrap().reset_after() < Duration::from_secs(1)
        );
        eventually!("it passes", passes(&limiter, &limit, 1).await == 1);
    }
}

#[tokio::test]
async fn a_slot_is_kept_through_a_call_that_outlasts_its_lock_time() {
    let redis = Redis::start();
    let (holder, other) = (limiter(&redis.url()), limiter(&redis.url()));
    let limit = hourly("long", 1).algorithm(Algorithm::Concurrency).lock_time(Duration::from_secs(1));
    let permit = holder.check(limit.key("k")).await.unwrap();
    tokio::time::sleep(Duration::from_millis(2500)).await;
    assert_eq!(other.check(limit.key("k")).await.unwrap_err().reason(), Reason::OverLimit);
    drop(permit);
    eventually!("it is released", redis.counters().is_empty());
}

#[tokio::test]
async fn waiters_do_not_stampede() {
    let redis = Redis::start();
    let limiter = limiter(&redis.url());
    let limit = hourly("paced", 100).algorithm(Algorithm::TokenBucket).lock_time(Duration::from_secs(1)).burst(1);
    assert_eq!(passes(&limiter, &limit.wait(Duration::from_secs(30)), 100).await, 100);
    assert!(redis.script_calls() < 400, "{} script calls", redis.script_calls());
}

#[tokio::test]
async fn metrics_name_the_limit_and_never_the_caller() {
    let metrics = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
    let redis = Redis::start();
    let limiter = limiter(&redis.url());
    assert_eq!(passes(&limiter, &hourly("measured", 2).service("shop"), 5).await, 2);
    assert_eq!(passes(&limiter, &hourly("watched", 2).shadow(true), 3).await, 3);
    assert_eq!(
        passes(&super::limiter(&format!("redis://127.0.0.1:{}", test_support::free_port())), &hourly("offline", 2), 1)
            .await,
        1
    );
    let text = metrics.render();
    for line in [
        r#"ratelimit_decisions_total{service="shop",name="measured",outcome="passed"} 2"#,
        r#"ratelimit_decisions_total{service="shop",name="measured",outcome="denied"} 3"#,
        r#"ratelimit_decisions_total{service="admin",name="watched",outcome="shadowed"} 1"#,
        r#"ratelimit_fallbacks_total{policy="local"}"#,
        "ratelimit_store_latency_seconds_count",
        "ratelimit_store_batch_size_count",
    ] {
        assert!(text.contains(line), "{line} is not in\n{text}");
    }
}

#[test]
fn a_release_leaves_a_runtime_that_nobody_drives() {
    let redis = Redis::start();
    let (limiter, limit) = (limiter(&redis.url()), hourly("idle", 1).algorithm(Algorithm::Concurrency));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(open_a_lane(&limiter, &redis));
    assert_eq!(runtime.block_on(passes(&limiter, &limit, 1)), 1);
    test_support::wait_until("the slot is released", || redis.run::<Vec<String>>("KEYS *idle").is_empty());
}

#[test]
fn a_runtime_without_io_counts_in_redis_too() {
    let redis = Redis::start();
    let (limiter, limit) = (limiter(&redis.url()), hourly("bare", 250));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!((0..300).map(|_| runtime.block_on(passes(&limiter, &limit, 1))).sum::<usize>(), 250);
    assert_eq!(redis.run::<u64>(&format!("GET {}", redis.counters()[0])), 250);
}
