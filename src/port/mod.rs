//! The user's own ttnn program. It runs under real ttnn, a watcher in Python reports each call, and
//! this room computes the values that a card would hold.

mod buffers;
mod cache_write;
mod call;
mod contents;
mod launch;
mod ledger;
mod message;
mod outcome;
mod padding;
mod readers;
mod reading;
mod resolved;
mod server;
mod traps;
mod view;

pub use launch::{Ending, UserProgram};
pub use server::RunPolicy;
