//! Mutated rule files and requests: nothing panics, and the promises hold.

use http::{HeaderMap, Method};
use ratelimit_runtime::{Config, Limiter};
use test_support::mutations;

use crate::{
    records::file,
    request::{Request, body_parameters},
    rules::{Charges, RuleSet},
};

const RULES: [&str; 3] = [
    "[[route]]\nservice = 's'\nhost = 'a.example'\npath = '/a/{id}'\nupstreams = ['http://[::1]:80', 'h2c://b']\n",
    "[[rule]]\nname = 'a'\npath = '/a/{id}'\nby = 'path:id'\nonly = ['x', 'sha256:00']\nlock_time = '1m 5s'\nlock_num = 1000000000000000\n\
     [[rule]]\nname = 'b'\nby = ['query', 'body:x', 'cookie:x']\nlock_time = 1\nlock_num = 1\nalgorithm = 'token_bucket'\nburst = 3\n",
    "[[rule]]\nname = 'c'\nby = 'ip'\nmode = 'deny_list'\nlist = ['10.0.0.0/8', '::ffff:1.2.3.4']\nstatus = 451\nmethods = ['GET']\n\
     [[rule]]\nname = 'd'\nby = 'url'\nexempt = ['/a/b']\nexcept_paths = ['/help']\n",
];

fn rules() -> String {
    RULES.concat().replace(", 'sha256:00'", "")
}

#[test]
fn a_file_that_imports_also_compiles_and_exports_as_itself() {
    let (valid, mut imported) = (rules(), 0);
    for text in mutations(&[&valid, RULES[0], RULES[1], RULES[2]]) {
        let Ok(records) = file::parse(&text) else { continue };
        assert!(RuleSet::compile(&records, None).is_ok(), "{text}");
        assert_eq!(file::parse(&file::write(&records).unwrap()), Ok(records), "{text}");
        imported += 1;
    }
    assert!(imported > 50);
}

#[test]
fn a_request_is_spared_only_under_the_literal_path() {
    let (rules, limiter) =
        (RuleSet::compile(&file::parse(&rules()).unwrap(), None).unwrap(), Limiter::new(Config::default()).unwrap());
    let samples =
        ["/a/x/../b?x=1&X[]=2|{\"x\":[1.5,\"a\"],\"y\":{}}", "/help/a;b/%2e%2e/c?x|x=1;x=%32", "/help/topic|"];
    let (headers, mut spared) = (HeaderMap::new(), 0);
    for text in mutations(&samples) {
        let (target, body) = text.split_once('|').unwrap_or((&text, ""));
        let Ok(mut request) = Request::new(&Method::GET, "a.example", target, &headers, [1, 2, 3, 4].into()) else {
            continue;
        };
        request.body = body_parameters(&headers, request.query, &body.to_owned().into()).unwrap_or_default();
        for rule in rules.matching(&request).rules {
            drop(rule.judge(&request, &limiter, &mut Charges::new()));
            if rule.spares(&request).is_some() {
                assert!(target.starts_with("/help") && request.path.normalised().starts_with("/help"), "{target}");
                spared += 1;
            }
        }
    }
    assert!(spared > 50);
}
