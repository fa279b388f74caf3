//! A reverse proxy that rate-limits any HTTP service, by rules kept in a database.
//!
//! [`records`] from the [`database`] are compiled into [`rules`]. The [`proxy`] and the [`admin`]
//! port's check endpoint turn what they receive into a [`request`], and the [`gateway`] decides it.
//! All counting is `ratelimit-runtime`'s.

mod admin;
mod cli;
mod cors;
mod database;
mod explain;
#[cfg(test)]
mod fuzz;
mod gateway;
mod overrides;
mod proxy;
mod records;
mod reload;
mod request;
mod rules;
mod statistics;
mod sync;

use std::{io::IsTerminal, process::ExitCode};

use clap::Parser;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// A proxied request is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = cli::Arguments::parse();
    let level = if arguments.serves() { LevelFilter::INFO } else { LevelFilter::ERROR };
    let filter = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    let filter = "sqlx=error".parse().into_iter().fold(filter, EnvFilter::add_directive);
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    log.with_ansi(std::io::stderr().is_terminal()).with_writer(std::io::stderr).init();

    match arguments.run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", describe(&error));
            ExitCode::FAILURE
        }
    }
}

/// The causes of `error` in a row, but for those that the one before already quotes.
fn describe(error: &anyhow::Error) -> String {
    error
        .chain()
        .skip(1)
        .map(ToString::to_string)
        .fold(error.to_string(), |text, cause| if text.ends_with(&cause) { text } else { format!("{text}: {cause}") })
}
