//! Decisions on Redis, without HTTP.

use std::{slice, time::Duration};

use ratelimit_runtime::{Algorithm, Rejected, repeat_limit};
use test_support::{Cluster, Redis, Relay};

use crate::{
    contenders::*,
    load::{drive, keys, pin, pinned_redis, runtime},
    report::{Contender, compare, is_chosen},
};

const CALLERS: u64 = 256;
const UNREACHED: u64 = 2_000_000_000;

/// Each round has empty servers, a new runtime and a new limiter, and warms up for as long as it runs.
fn contender<'a, C: AsyncFn(usize) -> bool + Clone + 'static>(
    name: &'a str,
    (servers, callers, work): (&'a [Redis], u64, Work<'a>),
    build: impl AsyncFn(Work<'a>) -> C + 'a,
) -> Contender<'a> {
    let round = move || {
        servers.iter().for_each(|server| server.run("FLUSHALL"));
        let runtime = runtime();
        let call = runtime.block_on(build(work));
        drive(&runtime, servers, callers, work.keys.len(), call.clone());
        drive(&runtime, servers, callers, work.keys.len(), call)
    };
    (name, Box::new(round))
}

pub fn fixed_window() {
    let redis = pinned_redis();
    let url = &redis.url();
    config(url).install().unwrap();
    let setting = |count, quota| (slice::from_ref(&redis), CALLERS, Work { url, keys: keys(count), quota });
    let exact = |setting| contender("repeat-limit", setting, async |work| ours(work, limit(work.quota)).await);
    let script = |setting| contender("hand-written script", setting, async |work| by_hand(work, WINDOW_SCRIPT).await);
    let peer = |setting| contender("actix-extensible-rate-limit", setting, extensible);
    let hybrid = |setting| contender("trypema hybrid (not exact)", setting, trypema_hybrid);

    let spread = setting(100_000, UNREACHED);
    let slow_peers = [contender("trypema", spread, trypema), contender("actix-limitation", spread, limitation)];
    compare("100,000 keys", [exact(spread), script(spread), peer(spread)].into_iter().chain(slow_peers).collect());
    let hot = setting(1, UNREACHED);
    compare("One hot key", vec![exact(hot), script(hot), peer(hot)]);
    let over = setting(100, 10);
    compare("100 keys over their limit", vec![exact(over), script(over), peer(over), hybrid(over)]);
    let leased = contender("Limiter::check, lease = 100000", hot, async |work| {
        ours(work, limit(work.quota).lease(100_000)).await
    });
    let by_attribute = contender("the attribute, lease = 100000", hot, async |work| {
        let keys = work.keys;
        async move |key: usize| annotated_with_lease(&keys[key]).await.is_ok()
    });
    compare("One hot key with a lease", vec![by_attribute, hybrid(hot), leased]);

    if is_chosen("exactness") {
        println!("\n## Passed of a limit of 1,000, on four instances\n");
        let work = Work { url, keys: keys(1), quota: 1000 };
        exactness("repeat-limit", &redis, async || ours(work, limit(1000)).await);
        exactness("repeat-limit, lease", &redis, async || ours(work, limit(1000).lease(100_000)).await);
        exactness("hand-written script", &redis, async || by_hand(work, WINDOW_SCRIPT).await);
        exactness("actix-extensible-rate-limit", &redis, async || extensible(work).await);
        exactness("actix-limitation", &redis, async || limitation(work).await);
        exactness("trypema", &redis, async || trypema(work).await);
        exactness("trypema hybrid", &redis, async || trypema_hybrid(work).await);
    }
}

fn exactness<C: AsyncFn(usize) -> bool>(name: &str, redis: &Redis, build: impl AsyncFn() -> C) {
    redis.run::<()>("FLUSHALL");
    let passed = runtime().block_on(async {
        let (instances, mut passed) = ([build().await, build().await, build().await, build().await], 0);
        for call in instances.iter().cycle().take(8000) {
            passed += u32::from(call(0).await);
        }
        passed
    });
    println!("- {name}: {passed}");
}

#[repeat_limit(plain, lock_time = PERIOD, lock_num = UNREACHED, key = user)]
async fn annotated(user: &str) -> Result<(), Rejected> {
    Ok(())
}

#[repeat_limit(plain, lock_time = "1m", lock_num = 2_000_000_000, key = user, lease = 100_000)]
async fn annotated_with_lease(user: &str) -> Result<(), Rejected> {
    Ok(())
}

pub fn algorithms() {
    let redis = pinned_redis();
    let url = &redis.url();
    config(url).install().unwrap();

    for (title, count) in [("100,000 keys", 100_000), ("one hot key", 1)] {
        // A slow refill keeps a bucket's key alive between calls, as in real use.
        let quota = if count == 1 { UNREACHED } else { 100 };
        let setting = (slice::from_ref(&redis), CALLERS, Work { url, keys: keys(count), quota });
        let with = |name, algorithm| {
            contender(name, setting, async move |work| ours(work, limit(work.quota).algorithm(algorithm)).await)
        };
        let attribute = async |work: Work<'_>| {
            let keys = work.keys;
            async move |key: usize| annotated(&keys[key]).await.is_ok()
        };
        compare(
            &format!("Algorithms, {title}"),
            vec![
                with("fixed_window", Algorithm::FixedWindow),
                contender("fixed_window, by the attribute", setting, attribute),
                with("sliding_window", Algorithm::SlidingWindow),
                with("token_bucket", Algorithm::TokenBucket),
                with("resetting_bucket", Algorithm::ResettingBucket),
                with("concurrency, with its release", Algorithm::Concurrency),
            ],
        );
        let gcra = contender("hand-written GCRA script", setting, async |work| by_hand(work, GCRA_SCRIPT).await);
        compare(&format!("Token bucket, {title}"), vec![with("repeat-limit", Algorithm::TokenBucket), gcra]);
    }

    if is_chosen("size") {
        println!("\n## Bytes in Redis for each of 100,000 keys\n");
        for algorithm in
            [Algorithm::FixedWindow, Algorithm::SlidingWindow, Algorithm::TokenBucket, Algorithm::Concurrency]
        {
            redis.run::<()>("FLUSHALL");
            let used = || redis.info("used_memory").parse::<u64>().unwrap();
            let (before, limiter) = (used(), limiter(url));
            let limit =
                ratelimit_runtime::Limit::new("app::orders").lock_time(10 * PERIOD).lock_num(1).algorithm(algorithm);
            let runtime = runtime();
            let _permits: Vec<_> = (0..100_000).map(|key| runtime.block_on(limiter.check(limit.key(key)))).collect();
            println!("- {algorithm:?}: {}", (used() - before) / 100_000);
        }
    }
}

pub fn lone_caller() {
    let redis = pinned_redis();
    let relay = Relay::to(redis.port);
    relay.delay_replies(Duration::from_millis(1));
    for (title, url) in [("A lone caller", redis.url()), ("A lone caller, 1 ms away", relay.url())] {
        let setting = (slice::from_ref(&redis), 1, Work { url: &url, keys: keys(1000), quota: UNREACHED });
        let script = contender("hand-written script", setting, async |work| by_hand(work, WINDOW_SCRIPT).await);
        compare(
            title,
            vec![script, contender("repeat-limit", setting, async |work| ours(work, limit(work.quota)).await)],
        );
    }
}

pub fn cluster() {
    let cluster = Cluster::start(0, None);
    cluster.nodes.iter().for_each(|node| pin(node.process.id(), "1"));
    pin(std::process::id(), "0");
    let setting = (&cluster.nodes[..], CALLERS, Work { url: &cluster.url, keys: keys(100_000), quota: UNREACHED });
    compare(
        "Three shards on one core, 100,000 keys",
        vec![contender("repeat-limit", setting, async |work| ours(work, limit(work.quota)).await)],
    );
}
