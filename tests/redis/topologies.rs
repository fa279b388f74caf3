//! Each form of `RATELIMIT_REDIS_URL`.

use ratelimit_runtime::{Health, OnOutage, Reason};
use test_support::{Certificates, Cluster, Redis, SentinelGroup, eventually, free_port};

use super::{counting::ALGORITHMS, *};

/// Two limiters share every algorithm, alone and stacked on other slots, and refund and reset it.
async fn works(url: &str) {
    let (first, second) = (limiter(url), limiter(url));
    first.ready().await.unwrap();
    for algorithm in ALGORITHMS {
        let own = hourly("own", 3).algorithm(algorithm).on_outage(OnOutage::Deny);
        let group = hourly("group", 100).algorithm(algorithm).on_outage(OnOutage::Deny);
        let calls = [&first, &second].into_iter().cycle().take(50).enumerate();
        let results =
            join_all(calls.map(|(call, limiter)| limiter.check_all([group.charge(), own.key(call / 5)]))).await;
        assert_eq!(results.iter().flatten().count(), 30, "{algorithm:?}");
        assert!(
            results
                .iter()
                .filter_map(|result| result.as_ref().err())
                .all(|rejected| rejected.reason() == Reason::OverLimit)
        );
        eventually!("denied calls are refunded", first.peek(group.charge()).await.unwrap().remaining() == 70);
        second.reset(own.key(0)).await.unwrap();
    }
    assert_eq!([first.health(), second.health()], [Health::Shared, Health::Shared]);
}

#[tokio::test]
async fn a_unix_socket_with_a_database_number() {
    let redis = Redis::start();
    works(&format!("redis+unix://{}?db=5", redis.socket().display())).await;
    assert!(redis.info("db5").starts_with("keys=") && redis.info("db0").is_empty());
}

#[tokio::test]
async fn a_user_with_only_the_acl_of_the_manual() {
    let redis = Redis::start();
    let rule = include_str!("../../docs/redis.md").lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    redis.run::<()>(&rule.replace("PASSWORD", "p@ss/word"));
    works(&format!("redis://ratelimit:p%40ss%2Fword@127.0.0.1:{}/2", redis.port)).await;
    assert_eq!(redis.run::<Vec<redis::Value>>("ACL LOG"), []);
}

#[tokio::test]
async fn tls_with_a_private_ca_and_no_other() {
    let (certificates, port) = (Certificates::generate(), free_port());
    let _redis = Redis::with(&certificates.redis_settings(port));
    works(&format!("rediss://localhost:{port}?ca_file={}", certificates.ca)).await;

    let stranger = Certificates::generate();
    let error = limiter(&format!("rediss://localhost:{port}?ca_file={}", stranger.ca)).ready().await.unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
}

#[tokio::test]
async fn sentinel_with_tls() {
    let certificates = Certificates::generate();
    let group = SentinelGroup::start(Some(&certificates));
    works(&group.url).await;
    assert!(
        matches!(settled(&group.url.replace("/main", "/typo")).await, Health::Misconfigured(cause) if cause.contains("no primary"))
    );
}

#[tokio::test]
async fn cluster_with_tls() {
    let certificates = Certificates::generate();
    let cluster = Cluster::start(0, Some(&certificates));
    works(&cluster.url).await;
}

#[tokio::test]
async fn callers_spread_over_a_cluster_and_a_dead_shard_affects_only_its_own() {
    let mut cluster = Cluster::start(0, None);
    let (limiter, limit) = (limiter(&cluster.url), hourly("spread", 9).on_outage(OnOutage::Deny));
    let passed = async || join_all((0..300).map(|key| limiter.check(limit.key(key)))).await.iter().flatten().count();
    assert_eq!(passed().await, 300);
    let shares = cluster.nodes.iter().map(|node| node.counters().len()).collect::<Vec<_>>();
    assert!(shares.iter().all(|share| (70..130).contains(share)), "{shares:?}");

    cluster.nodes[0].process.kill();
    assert_eq!(passed().await, 300 - shares[0]);
}

async fn settled(url: &str) -> Health {
    let limiter = limiter(url);
    assert!(limiter.ready().await.is_err());
    limiter.health()
}

#[tokio::test]
async fn the_wrong_form_for_a_server_is_a_configuration_error() {
    let (cluster, single) = (Cluster::start(0, None), Redis::start());
    let as_cluster = single.url().replace("redis:", "redis+cluster:");
    for url in cluster.nodes.iter().map(Redis::url).chain([as_cluster, single.url() + "/99"]) {
        let health = settled(&url).await;
        assert!(matches!(health, Health::Misconfigured(_)), "{url}: {health:?}");
    }
}

#[tokio::test]
async fn a_sentinel_that_missed_a_failover_is_outvoted() {
    let group = SentinelGroup::start(None);
    let stale = Redis::with(&format!("sentinel monitor main 127.0.0.1 {} 2\n", free_port()));
    let [first, second] = [0, 1].map(|index| group.sentinels[index].port);
    let url = format!("redis+sentinel://127.0.0.1:{},127.0.0.1:{first},127.0.0.1:{second}/main", stale.port);
    // While the others are frozen, it is the first to answer.
    group.sentinels.iter().for_each(|sentinel| sentinel.process.signal("STOP"));
    let limiter = limiter(&url);
    assert!(limiter.ready().await.is_err());
    group.sentinels.iter().for_each(|sentinel| sentinel.process.signal("CONT"));

    eventually!("the majority is followed", limiter.health() == Health::Shared);
    assert_eq!(passes(&limiter, &hourly("vote", 3), 5).await, 3);
    assert_eq!(group.primary.counters().len(), 1);
}

#[tokio::test]
async fn a_new_node_keeps_its_connection_while_its_first_slot_migrates() {
    let cluster = Cluster::start(0, None);
    let (target, limiter) = (cluster.add_node(), limiter(&cluster.url));
    let limit = hourly("moving", 10).on_outage(OnOutage::Deny);
    assert_eq!(passes(&limiter, &limit, 1).await, 1);
    let source = cluster.nodes.iter().find(|node| !node.counters().is_empty()).unwrap();
    let key = &source.counters()[0];
    let slot: u16 = source.run(&format!("CLUSTER KEYSLOT {key}"));
    target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", source.run::<String>("CLUSTER MYID")));
    source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", target.run::<String>("CLUSTER MYID")));
    source.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", target.port));

    let connection = || {
        let clients: String = target.run("CLIENT LIST");
        let ours = clients.lines().find(|line| line.contains("cmd=evalsha") || line.contains("cmd=ping"));
        ours.unwrap().split(' ').next().unwrap().to_owned()
    };
    assert_eq!(passes(&limiter, &limit, 1).await, 1);
    let before = connection();
    // The map of slots is fetched twice a second.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(passes(&limiter, &limit, 20).await, 8);
    assert_eq!(connection(), before);
}
