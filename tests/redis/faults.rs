//! Faults under concurrent load. The bounds are those of `docs/redis.md`: one more capacity each
//! time Redis forgets, and one for each process in an outage.

use test_support::{Cluster, Redis, Relay, SentinelGroup, wait_until};

use super::{
    load::{Load, PROCESSES},
    *,
};

const PATIENT: Duration = Duration::from_secs(20);
const HASTY: Duration = Duration::from_millis(700);

#[test]
fn kill_and_restart() {
    let mut redis = Redis::start();
    let load = Load::start(&redis.url(), PATIENT);
    redis.process.kill();
    load.sees_an_outage();
    redis.restart();
    load.finish(1 + PROCESSES + 1);
}

#[test]
fn freeze() {
    let redis = Redis::start();
    let load = Load::start(&redis.url(), HASTY);
    redis.process.signal("STOP");
    load.sees_an_outage();
    redis.process.signal("CONT");
    load.finish(1 + PROCESSES);
}

#[test]
fn a_dropped_reply_and_half_open_sockets() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port);
    let load = Load::start(&relay.url(), HASTY);
    relay.cut_next_reply();
    load.goes_on();
    relay.forget_connections();
    load.goes_on();
    load.finish(1 + PROCESSES);
}

#[test]
fn script_flush() {
    let redis = Redis::start();
    let load = Load::start(&redis.url(), PATIENT);
    for _ in 0..5 {
        redis.run::<()>("SCRIPT FLUSH");
        load.goes_on();
    }
    load.finish(1);
}

#[test]
fn sentinel_failover_after_a_crash() {
    let mut group = SentinelGroup::start(None);
    let load = Load::start(&group.url, HASTY);
    group.sentinels[0].process.kill();
    group.primary.process.kill();
    load.sees_an_outage();
    load.finish(1 + PROCESSES + 1);
    assert_eq!(group.replica.run::<Vec<String>>("KEYS *afterwards").len(), 30);
}

#[test]
fn sentinel_failover_while_the_old_primary_still_takes_writes() {
    let group = SentinelGroup::start(None);
    let load = Load::start(&group.url, PATIENT);
    wait_until("the failover starts", || group.sentinels[0].try_run::<()>("SENTINEL FAILOVER main").is_ok());
    wait_until("both follow", || group.replica.run::<String>("CLIENT LIST").matches("cmd=evalsha").count() >= 3);
    load.finish(1 + PROCESSES + 1);
    assert_eq!(group.replica.run::<Vec<String>>("KEYS *afterwards").len(), 30);
}

#[test]
fn cluster_failover() {
    let mut cluster = Cluster::start(1, None);
    let load = Load::start(&cluster.url, HASTY);
    cluster.nodes[0].process.kill();
    load.sees_an_outage();
    load.finish(1 + PROCESSES + 1);
    assert!(!cluster.nodes[3].run::<Vec<String>>("KEYS *afterwards").is_empty());
}

#[test]
fn slot_migration() {
    let cluster = Cluster::start(0, None);
    let load = Load::start(&cluster.url, PATIENT);
    let (source, target) = (cluster.nodes.iter().max_by_key(|node| node.counters().len()).unwrap(), &cluster.nodes);
    let target = target.iter().find(|node| node.port != source.port).unwrap();
    let [source_id, target_id] = [source, target].map(|node| node.run::<String>("CLUSTER MYID"));
    let slot: u16 = source.run(&format!("CLUSTER KEYSLOT {}", source.counters()[0]));

    target.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
    source.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
    let keys: Vec<String> = source.run(&format!("CLUSTER GETKEYSINSLOT {slot} 100"));
    for key in &keys {
        source.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", target.port));
        load.goes_on();
    }
    for node in [target, source] {
        node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
    }
    load.finish(1);
    assert!(keys.len() >= 2 && keys.iter().all(|key| target.counters().contains(key)));
    assert!(source.info("errorstat_ASK").starts_with("count="));
}
