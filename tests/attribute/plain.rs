//! Functions and methods that keep their signature.

use std::{fmt::Display, time::Duration};

use futures_util::FutureExt;
use ratelimit_runtime::{Reason, Rejected, repeat_limit, testing::TestLimiter};

#[derive(Debug, thiserror::Error)]
enum SmsError {
    #[error(transparent)]
    Limited(#[from] Rejected),
    #[error("no text")]
    Empty,
}

trait Sender {
    fn send(&self, text: &str) -> impl Future<Output = Result<usize, SmsError>> + Send;
}

#[async_trait::async_trait]
trait DynSender {
    async fn send_boxed(&mut self, text: &str) -> anyhow::Result<usize>;
}

struct Provider {
    account: String,
    quota: u32,
}

impl Provider {
    #[repeat_limit(plain, lock_num = 1, key = (self.account, to), service = "sms")]
    async fn first_word<'a, T: Display + Sync>(&self, to: &T, text: &'a str) -> Result<&'a str, SmsError> {
        text.split(' ').next().ok_or(SmsError::Empty)
    }
}

impl Sender for Provider {
    #[repeat_limit(plain, lock_num = self.quota, refund_on = server_error)]
    async fn send(&self, text: &str) -> Result<usize, SmsError> {
        if text.is_empty() {
            return Err(SmsError::Empty);
        }
        Ok(text.len())
    }
}

#[async_trait::async_trait]
impl DynSender for Provider {
    #[repeat_limit(plain, lock_num = 1, key = (self.account, text))]
    async fn send_boxed(&mut self, text: &str) -> anyhow::Result<usize> {
        self.quota += 1;
        Ok(text.parse()?)
    }
}

fn provider() -> Provider {
    Provider { account: "acme".into(), quota: 1 }
}

fn sendable<F: Future + Send>(future: F) -> F {
    future
}

#[tokio::test]
async fn a_method_borrows_its_arguments_and_tells_why_it_was_rejected() {
    let (_limits, provider) = (TestLimiter::install(), provider());
    assert_eq!(sendable(provider.first_word(&1, "hello there")).await.unwrap(), "hello");
    assert!(provider.first_word(&'b', "hello").await.is_ok());

    let Err(SmsError::Limited(rejected)) = provider.first_word(&"1", "again").await else { panic!("passed") };
    assert_eq!((rejected.reason(), rejected.retry_after()), (Reason::OverLimit, Some(Duration::from_secs(10))));
    assert_eq!(
        (rejected.limit().service_name(), rejected.limit().name()),
        ("sms", "attribute::plain::Provider::first_word")
    );
}

#[tokio::test]
async fn trait_methods_are_limited_and_an_err_can_be_free() {
    let (_limits, mut provider) = (TestLimiter::install(), provider());
    assert!(matches!(provider.send("").await, Err(SmsError::Empty)));
    assert_eq!(provider.send("hi").await.unwrap(), 2);
    let Err(SmsError::Limited(rejected)) = provider.send("hi").await else { panic!("passed") };
    assert_eq!(rejected.limit().name(), "<attribute::plain::Provider as attribute::plain::Sender>::send");

    let boxed: &mut dyn DynSender = &mut provider;
    assert_eq!(boxed.send_boxed("7").await.unwrap(), 7);
    assert!(boxed.send_boxed("7").await.unwrap_err().is::<Rejected>());
    assert_eq!(provider.quota, 2);
}

#[repeat_limit(plain, algorithm = concurrency, lock_num = 1)]
async fn exclusive(work: impl Future<Output = ()>) -> Result<(), Rejected> {
    work.await;
    Ok(())
}

#[tokio::test]
async fn a_slot_is_freed_by_cancellation_and_by_a_panic() {
    let _limits = TestLimiter::install();
    let mut stuck = Box::pin(exclusive(std::future::pending()));
    assert!((&mut stuck).now_or_never().is_none());
    assert!(exclusive(async {}).await.is_err());
    drop(stuck);
    assert!(tokio::spawn(exclusive(async { panic!("in the body") })).await.unwrap_err().is_panic());
    assert!(exclusive(async {}).await.is_ok());
}

#[repeat_limit(plain, lock_time = period)]
async fn configured(period: &str) -> Result<(), Rejected> {
    Ok(())
}

#[tokio::test]
async fn a_computed_value_that_makes_no_sense_is_an_error() {
    let _limits = TestLimiter::install();
    assert!(configured("1m 30s").await.is_ok());
    let rejected = configured("soon").await.unwrap_err();
    assert_eq!(rejected.reason(), Reason::Misconfigured);
    assert!(rejected.to_string().contains("`lock_time` must be a duration"), "{rejected}");
}

#[repeat_limit(plain, lock_num = 1, key = peer)]
#[repeat_limit(lock_num = -i32::from(peer.port()), shadow)]
async fn from_peer(peer: std::net::SocketAddr) -> Result<(), Rejected> {
    Ok(())
}

#[tokio::test]
async fn a_socket_address_counts_without_its_port_and_a_senseless_shadow_rejects_nothing() {
    let _limits = TestLimiter::install();
    assert!(from_peer(([203, 0, 113, 7], 1).into()).await.is_ok());
    assert_eq!(from_peer(([203, 0, 113, 7], 2).into()).await.unwrap_err().reason(), Reason::OverLimit);
}

#[tokio::test]
async fn the_manuals_picture_of_the_algorithms_is_true() {
    for algorithm in &ratelimit_runtime::Algorithm::ALL[..4] {
        let (limits, limit) =
            (TestLimiter::install(), ratelimit_runtime::Limit::new("picture").algorithm(*algorithm).lock_num(4));
        let mut line = format!("{:18}", algorithm.name());
        for call in 0..31 {
            line.push(if limit.charge().check().await.is_ok() { '#' } else { '.' });
            line += if call == 0 { "   " } else { "" };
            limits.advance(Duration::from_millis(if call == 0 { 8000 } else { 500 }));
        }
        assert!(include_str!("../../docs/algorithms.md").contains(&line), "{line}");
    }
}

#[repeat_limit(plain, name = "twice", lock_time = 1)]
async fn each_second() -> Result<(), Rejected> {
    Ok(())
}

#[repeat_limit(plain, name = "twice", lock_time = 60)]
async fn each_minute() -> Result<(), Rejected> {
    Ok(())
}

#[tokio::test]
async fn conflicting_declarations_of_one_name_are_logged() {
    let (_limits, log) = (TestLimiter::install(), tempfile::NamedTempFile::new().unwrap());
    let _logging =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish());
    for _ in 0..2 {
        assert!(each_second().await.is_ok() && each_minute().await.is_ok());
    }
    assert_eq!(std::fs::read_to_string(log.path()).unwrap().matches("they count apart").count(), 1);
}

#[tokio::test]
async fn each_expression_ends_its_borrows_and_the_key_comes_last() {
    struct Account {
        name: String,
        quota: u64,
    }

    #[repeat_limit(plain, lock_num = account.try_lock().unwrap().quota, cost = async { 1 }.await,
        message = account.try_lock().unwrap().name, key = (account.try_lock().unwrap().name, account.try_lock().unwrap().quota))]
    async fn locking(account: &std::sync::Mutex<Account>) -> Result<(), Rejected> {
        Ok(())
    }

    #[repeat_limit(plain, lock_num = account.quota, key = std::convert::identity(account).name)]
    async fn moving(account: Account) -> Result<(), Rejected> {
        Ok(())
    }

    let (_limiter, account) = (TestLimiter::install(), || Account { name: "ann".into(), quota: 1 });
    let shared = account().into();
    assert!(locking(&shared).boxed().await.is_ok() && moving(account()).await.is_ok());
    assert_eq!(locking(&shared).await.unwrap_err().message(), "ann");
    assert!(moving(account()).await.is_err());
}
