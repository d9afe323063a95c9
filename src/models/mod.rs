//! Models: their configs, their tensors, and the graph of each stage.

mod config;
pub mod dit;
mod linear;
mod network;
mod prefix;
pub mod shapes;
pub mod transformer;

pub use config::Config;
pub use network::{Load, Network, Request};
