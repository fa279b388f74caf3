//! The console, as an operator uses it.

use test_support::{Redis, Request};

use crate::{
    browser::Browser,
    overrides::{service, until_quota},
    rig::{Rig, TOKEN},
};

#[test]
fn an_operator_adds_a_rule_sees_its_denials_and_overrides_a_handler() {
    let redis = Redis::start();
    let rig = Rig::new().with("RATELIMIT_REDIS_URL", &redis.url());
    let (gateway, (_service, service_port)) = (rig.serve("rule = []"), service("actix", &redis.url()));
    let browser = Browser::open(&format!("http://127.0.0.1:{}/", gateway.admin));
    let field = |name| format!("//dialog//*[@name='{name}']");

    browser.fill("//input[@name='token']", "wrong\n");
    browser.until_shown("#notice", "not the admin token");
    browser.fill("//input[@name='token']", &format!("{TOKEN}\n"));
    browser.until_shown("#state", "Redis: connected");

    let name = "<img src=x onerror=alert(1)>";
    browser.click("//button[.='Add rule']");
    for (input, text) in [("name", name), ("path", "/login"), ("by", "ip"), ("lock_num", "2"), ("lock_time", "soon\n")]
    {
        browser.fill(&field(input), text);
    }
    browser.until_shown("dialog [name=lock_time] + .error", "a duration");
    assert_eq!(browser.evaluate("document.activeElement.name"), "lock_time");
    browser.fill(&field("lock_time"), "1h\n");
    browser.until_shown("#rules", name);
    assert_eq!(browser.evaluate("document.images.length"), 0);

    gateway.until("/login", 429);
    gateway.expect(&[("/login", 429), ("/login", 429)]);
    browser.until_shown("#rules", "3 denied");
    browser.until_shown("#denied", "127.0.0.1");
    assert_eq!(browser.evaluate("document.querySelector('#rules path.denied').getBBox().height > 0"), true);
    browser.fill("//form[@id='explain']//*[@name='ip']", "127.0.0.1");
    browser.fill("//form[@id='explain']//*[@name='url']", "/login\n");
    browser.until_shown("#explanation", "429 Too Many Requests");

    browser.click("//button[.='Look or reset']");
    browser.click("//dialog//button[.='Reset']");
    browser.until_shown("dialog output", "Used 0 of 2");
    browser.click("//dialog//button[.='Close']");
    gateway.expect(&[("/login", 200), ("/login", 200), ("/login", 429)]);
    browser.click("//ul[@id='rules']//*[@name='shadow']");
    gateway.until("/login", 200);
    browser.until_shown("#rules", "1 shadowed");
    browser.click("//ul[@id='rules']//*[@name='enabled']");
    browser.until_shown("#changes", "enabled: unset → false");

    let hello = Request::get("/hello");
    assert_eq!(hello.statuses(service_port, 4), [200, 200, 200, 429]);
    browser.until_shown("#handlers", "1 denied");
    browser.click("//ul[@id='handlers']//button[.='Override']");
    browser.fill(&field("lock_num"), "50\n");
    browser.until_shown("#handlers", "Overridden: 50");
    until_quota(&hello, service_port, Some("50"));
    browser.click("//ul[@id='handlers']//button[.='Override']");
    browser.click("//dialog//button[.='Clear override']");
    until_quota(&hello, service_port, Some("3"));

    browser.pose_as_phone();
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 375);
}
