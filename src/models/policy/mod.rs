//! A whole robot policy.

pub mod groups;
