//! `explain`.

use std::{net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use clap::Args;
use ratelimit_runtime::Health;

use crate::{
    database::Location,
    explain::{Question, explain},
    proxy::Upstream,
    rules::{Route, RuleSet},
};

#[derive(Args)]
#[command(
    after_help = "For example:\n  ratelimit-gateway explain POST /sms --ip 203.0.113.7 -H 'x-api-key: k1' --body phone=5550100"
)]
pub(super) struct Explain {
    /// Such as GET.
    method: String,
    /// A path with its query, or a whole URL to give the host too.
    url: String,
    /// The address that the request comes from.
    #[arg(long, default_value = "127.0.0.1")]
    ip: IpAddr,
    /// A header, as 'name: value'. Give it once for each.
    #[arg(long = "header", short = 'H')]
    headers: Vec<String>,
    /// A form or a JSON body.
    #[arg(long, default_value = "", hide_default_value = true)]
    body: String,
    /// The --upstream that the gateway is served with.
    #[arg(long, value_name = "URL")]
    upstream: Option<Upstream>,
}

impl Explain {
    pub(super) async fn run(self, database: &Location) -> Result<String> {
        let Self { method, url, ip, headers, body, upstream } = self;
        let (limiter, records) = (super::limiter()?, database.open().await?.load().await?);
        let last_resort = upstream.map(|upstream| Arc::new(Route::last_resort(upstream)));
        let rules = RuleSet::compile(&records, last_resort).context("the database has bad rows")?;
        let mut text = explain(&rules, limiter, &Question { method, url, ip, headers, body }).await?.to_string();
        if limiter.health() == Health::InProcess {
            text += "\nWithout RATELIMIT_REDIS_URL a running gateway's counts cannot be seen from here; its console shows them.\n";
        }
        Ok(text)
    }
}
