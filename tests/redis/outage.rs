//! What calls get while Redis cannot decide.

use ratelimit_runtime::{Algorithm, Health, OnOutage, Reason};
use test_support::{Redis, Relay, eventually, free_port};

use super::*;

async fn reason(limiter: &Limiter, limit: &Limit) -> Option<Reason> {
    limiter.check(limit.key("k")).await.err().map(|rejected| rejected.reason())
}

#[tokio::test]
async fn each_policy_holds_from_a_start_without_redis_until_it_comes() {
    let port = free_port();
    let limiter = limiter(&format!("redis://127.0.0.1:{port}"));
    assert!(limiter.ready().await.unwrap_err().to_string().contains("refused"));
    assert!(matches!(limiter.health(), Health::Outage(_)));

    assert_eq!(passes(&limiter, &hourly("local", 3), 10).await, 3);
    let hopeless = limiter.check(hourly("local", 3).key("k").cost(4)).await.unwrap_err();
    assert_eq!((hopeless.retry_after(), hopeless.usage().unwrap().remaining()), (None, 0));
    assert_eq!(passes(&limiter, &hourly("allow", 3).on_outage(OnOutage::Allow), 10).await, 10);
    assert_eq!(passes(&limiter, &hourly("closed", 0).on_outage(OnOutage::Allow), 10).await, 0);
    let deny = hourly("deny", 3).on_outage(OnOutage::Deny);
    assert_eq!(reason(&limiter, &deny).await, Some(Reason::Outage));
    assert_eq!(reason(&limiter, &deny.clone().shadow(true)).await, None);

    let redis = Redis::on(port, "");
    eventually!("Redis is found", reason(&limiter, &deny).await.is_none());
    assert_eq!((limiter.health(), redis.counters().len()), (Health::Shared, 1));
}

#[tokio::test]
async fn an_outage_starts_from_the_usage_last_seen_and_flapping_gives_no_fresh_quota() {
    let mut redis = Redis::with("appendonly yes\nappendfsync always");
    let (limiter, other) = (limiter(&redis.url()), limiter(&redis.url()));
    let limits =
        counting::ALGORITHMS[..4].iter().map(|algorithm| hourly("flap", 10).algorithm(*algorithm)).collect::<Vec<_>>();
    for limit in &limits {
        assert_eq!([passes(&other, limit, 6).await, passes(&limiter, limit, 1).await], [6, 1]);
    }
    for left in [3, 0, 0] {
        redis.process.kill();
        eventually!("the outage is seen", !limiter.health().is_ready());
        for limit in &limits {
            assert_eq!(passes(&limiter, limit, 10).await, left);
        }
        redis.restart();
        eventually!("Redis is back", limiter.health().is_ready());
        for limit in &limits {
            assert_eq!(limiter.peek(limit.key("k")).await.unwrap().remaining(), 3);
        }
    }
}

#[tokio::test]
async fn a_server_that_answers_but_cannot_write_is_an_outage() {
    let redis = Redis::start();
    let (limiter, limit) = (limiter(&redis.url()), hourly("write", 1000).on_outage(OnOutage::Deny));
    let nowhere = format!("REPLICAOF 127.0.0.1 {}", free_port());
    for (fault, cure) in [(nowhere.as_str(), "REPLICAOF NO ONE"), ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0")]
    {
        assert_eq!(reason(&limiter, &limit).await, None);
        redis.run::<()>(fault);
        assert_eq!(reason(&limiter, &limit).await, Some(Reason::Outage));
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_millis(60)).await;
            assert!(matches!(limiter.health(), Health::Outage(_)), "{fault}");
        }
        redis.run::<()>(cure);
        eventually!("it recovers", limiter.health().is_ready());
    }
}

#[tokio::test]
async fn a_server_that_is_loading_is_an_outage() {
    // A loading Redis answers once every 2 MB.
    let mut redis = Redis::with("key-load-delay 1500\nrdbcompression no");
    let fill = "for key = 1, 3000 do redis.call('SET', key, string.rep('x', 16000)) end";
    redis::cmd("EVAL").arg(fill).arg(0).exec(&mut redis.connect().unwrap()).unwrap();
    redis.run::<()>("SAVE");
    redis.restart();
    let limiter = limiter(&redis.url());
    assert!(limiter.ready().await.unwrap_err().to_string().contains("loading"));
    assert_eq!(passes(&limiter, &hourly("loading", 3), 5).await, 3);
    eventually!("it has loaded", limiter.health().is_ready());
}

#[tokio::test]
async fn a_wrong_password_is_a_configuration_error_and_a_rotated_one_an_outage() {
    let redis = Redis::start();
    redis.run::<()>("ACL SETUSER app on >hunter2 ~* +@all");
    let url = |password| format!("redis://app:{password}@127.0.0.1:{}", redis.port);
    let (wrong, right, limit) =
        (limiter(&url("hunter3")), limiter(&url("hunter2")), hourly("auth", 5).on_outage(OnOutage::Allow));

    let rejected = wrong.check(limit.key("k")).await.unwrap_err();
    assert_eq!(rejected.reason(), Reason::Misconfigured);
    let said = format!("{rejected} {rejected:?} {wrong:?} {right:?}");
    assert!(said.contains("RATELIMIT_REDIS_URL") && !said.contains("hunter"), "{said}");
    assert_eq!(passes(&right, &limit, 9).await, 5);

    redis.run::<()>("ACL SETUSER app resetpass >hunter3");
    redis.run::<()>("CLIENT KILL USER app");
    eventually!("it is refused", matches!(right.health(), Health::Outage(cause) if cause.contains("password")));
    assert_eq!(passes(&right, &limit.clone().lock_num(6), 9).await, 9);
    eventually!("the mended one works", reason(&wrong, &limit).await == Some(Reason::OverLimit));
}

#[tokio::test]
async fn a_charge_whose_reply_is_lost_is_not_sent_again_and_its_slot_comes_back() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let limiter = limiter(&relay.url());
    let (window, slots) = (hourly("lost", 10), hourly("lost", 10).algorithm(Algorithm::Concurrency));
    limiter.ready().await.unwrap();
    relay.cut_next_reply();
    assert!(limiter.check_all([window.key("k"), slots.key("k")]).await.is_ok());
    eventually!("the slot is back", limiter.peek(slots.key("k")).await.is_ok_and(|usage| usage.remaining() == 10));
    assert_eq!(limiter.peek(window.key("k")).await.unwrap().remaining(), 9);
}

#[tokio::test(flavor = "multi_thread")]
async fn more_load_than_redis_can_take_is_refused_and_lets_no_more_through() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let limiter = limiter_with_timeout(&relay.url(), Duration::from_secs(2));
    limiter.ready().await.unwrap();
    relay.delay_replies(Duration::from_millis(200));

    let limit = hourly("load", 100).on_outage(OnOutage::Allow);
    let results = join_all((0..100_000).map(|_| tokio::task::unconstrained(limiter.check(limit.key("k"))))).await;
    let count = |reason| {
        results.iter().filter(|result| result.as_ref().err().map(|rejected| rejected.reason()) == reason).count()
    };
    assert_eq!((count(None), count(Some(Reason::Outage))), (100, 0));
    assert_eq!(limiter.health(), Health::Shared);

    let spread = hourly("spread", 1).on_outage(OnOutage::Allow);
    let results = join_all((0..100_000).map(|key| tokio::task::unconstrained(limiter.check(spread.key(key))))).await;
    assert!(results.iter().any(Result::is_err));
    assert!(
        results
            .iter()
            .filter_map(|result| result.as_ref().err())
            .all(|rejected| rejected.reason() == Reason::Overloaded)
    );
    assert!(results.iter().flatten().all(|permit| permit.usage().is_some()), "a call passed unchecked");
}

#[tokio::test]
async fn a_call_in_progress_keeps_its_slot_through_an_outage() {
    let mut redis = Redis::start();
    let (holder, other) = (limiter(&redis.url()), limiter(&redis.url()));
    let limit = hourly("through", 1).algorithm(Algorithm::Concurrency).lock_time(Duration::from_secs(1));
    let _permit = holder.check(limit.key("k")).await.unwrap();
    redis.process.kill();
    assert_eq!(reason(&holder, &limit).await, Some(Reason::OverLimit));
    redis.restart();
    eventually!("the slot is restored", other.peek(limit.key("k")).await.is_ok_and(|usage| usage.remaining() == 0));
}

#[tokio::test]
async fn a_thread_that_is_always_late_still_notices_silence() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let limiter = limiter_with_timeout(&relay.url(), Duration::from_millis(700));
    let limit = hourly("late", 1 << 40).on_outage(OnOutage::Deny);
    open_a_lane(&limiter, &redis).await;
    relay.forget_connections();
    tokio::spawn(async {
        loop {
            std::thread::sleep(Duration::from_millis(40));
            tokio::task::yield_now().await;
        }
    });
    assert_eq!(reason(&limiter, &limit).await, Some(Reason::Outage));
}

#[tokio::test]
async fn the_first_call_waits_for_a_slow_first_connection() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    relay.delay_replies(Duration::from_millis(150));
    let limiter = limiter_with_timeout(&format!("{}/1", relay.url()), Duration::from_millis(500));
    assert_eq!(reason(&limiter, &hourly("far", 1).on_outage(OnOutage::Deny)).await, None);
}

#[tokio::test]
async fn an_acl_that_lacks_one_command_is_a_configuration_error() {
    let redis = Redis::start();
    redis.run::<()>("ACL SETUSER app on >secret ~* +@all -zcount");
    let limiter = limiter(&format!("redis://app:secret@127.0.0.1:{}", redis.port));
    assert_eq!(reason(&limiter, &hourly("acl", 1)).await, Some(Reason::Misconfigured));
}
