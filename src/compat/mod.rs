//! Released signatures, as thin adapters over the types that succeeded them.

pub(crate) mod hardware;
pub mod program;
