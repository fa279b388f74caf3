//! Makes `cargo test` compile and run the Rust examples of the README and the manual.
#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("attribute.md")]
mod attribute {}

#[doc = include_str!("redis.md")]
mod redis {}
