//! Models as their files describe them.

mod config;
pub(crate) mod shapes;

pub(crate) use config::Config;
