//! A robot policy, from pixels to actions.

pub mod score;
