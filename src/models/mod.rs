//! Models: their configs, their tensors, and the graph of each stage.

mod config;
pub(crate) mod dit;
mod linear;
pub(crate) mod shapes;

pub(crate) use config::Config;
