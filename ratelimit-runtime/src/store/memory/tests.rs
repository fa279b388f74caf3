use std::time::Duration;

use super::*;
use crate::{Algorithm, Limit};

const SECOND: Micros = 1_000_000;

fn passes(store: &MemoryStore, charge: Charge<'_>, now: Micros) -> bool {
    let mut decision = Decision::default();
    store.decide(&[charge], now, &mut decision);
    decision.denial.is_none()
}

#[test]
fn a_fixed_window_key_takes_at_most_100_bytes() {
    let (store, limit) = (MemoryStore::new(1_000_000), Limit::new("size"));
    for key in 1..=300_000 {
        assert!(passes(&store, limit.key(key), 0));
        if key >= 20_000 && key % 1000 == 0 {
            let (keys, bytes) = store.records.len_and_bytes();
            assert!(keys == key && bytes <= 100 * keys, "{bytes} bytes for {keys} keys");
        }
    }
}

#[test]
fn a_sweep_frees_expired_keys_and_their_memory() {
    let (store, limit) = (MemoryStore::new(10_000), Limit::new("sweep"));
    assert!((0..5000).all(|key| passes(&store, limit.key(key), 0)));
    store.sweep(0, 1, 9 * SECOND);
    assert_eq!(store.records.len_and_bytes().0, 5000);
    store.sweep(0, 1, 10 * SECOND);
    assert_eq!(store.records.len_and_bytes(), (0, 0));
}

#[test]
fn a_flood_of_keys_frees_no_spent_caller_and_locks_out_no_newcomer() {
    for max_keys in [10, 100, 10_000] {
        let (store, limit) = (MemoryStore::new(max_keys), Limit::new("flood").lock_num(5));
        let slots = Limit::new("slots").algorithm(Algorithm::Concurrency).lock_num(1000);
        assert!(passes(&store, limit.key("spent").cost(5), 0));
        assert!(passes(&store, limit.key("busy").cost(3), 0));
        assert!(passes(&store, slots.charge(), 0));

        assert!((0..50_000).all(|key| passes(&store, limit.key(key), 1)));

        assert!(store.records.len_and_bytes().0 <= max_keys);
        assert!(!passes(&store, limit.key("spent"), 2));
        assert_eq!(store.peek(&limit.key("busy"), 2).remaining, 2);
        assert_eq!(store.peek(&slots.charge(), 2).remaining, 999);
    }
}

#[test]
fn only_a_table_of_spent_counters_denies_a_newcomer() {
    let (store, limit) = (MemoryStore::new(50), Limit::new("full").lock_num(1).lock_time(Duration::from_secs(5)));
    assert!((0..50).all(|key| passes(&store, limit.key(key), 0)));
    assert!(!passes(&store, limit.key("newcomer"), SECOND));
    assert!((0..50).all(|key| !passes(&store, limit.key(key), SECOND)));
    assert!(passes(&store, limit.key("newcomer"), 5 * SECOND));
}

#[tokio::test]
async fn a_charge_that_is_not_taken_leaves_a_spent_counter_safe_from_eviction() {
    let limiter = crate::Limiter::new(crate::Config { max_keys: 1, ..Default::default() }).unwrap();
    let limit = Limit::new("spent").lock_num(1);
    assert!(limiter.check(limit.key("a")).await.is_ok());
    assert!(limiter.check(limit.key("a").lock_num(10).cost(10)).await.is_err());
    assert!(limiter.check(limit.key("a").lock_num(10).cost(0)).await.is_ok());
    assert!(limiter.check(limit.key("b")).await.is_err());
}
