//! Models: their configs, their tensors, and the graph of each stage.

mod config;
pub(crate) mod dit;
mod linear;
pub(crate) mod shapes;
#[allow(dead_code, unused_imports, reason = "no command runs a whole model yet")]
pub(crate) mod transformer;

pub(crate) use config::Config;
