//! The DiT.
