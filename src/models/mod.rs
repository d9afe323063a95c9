//! Models: their configs, their tensors, and the graph of each stage.

mod config;
pub(crate) mod dit;
mod linear;
mod network;
pub(crate) mod shapes;
pub(crate) mod transformer;

pub(crate) use config::Config;
pub(crate) use network::{Load, Network, Request};
