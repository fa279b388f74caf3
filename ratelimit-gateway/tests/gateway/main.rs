//! The real binary, over real sockets.
#![cfg(test)]

mod admin;
mod browser;
mod command_line;
mod console;
mod databases;
mod overrides;
mod proxy;
mod rig;
mod rules;
mod spellings;
mod upstream;
