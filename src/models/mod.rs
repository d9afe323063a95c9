//! Models: their configs, their tensors, and the graph of each stage.

mod builder;
mod config;
pub mod dit;
mod network;
pub mod policy;
mod prefix;
pub mod shapes;
pub mod source;
pub mod transformer;
mod weights;

pub use config::Config;
pub use network::{Form, Loader, Network};
