//! The search for the fastest setting that meets an accuracy budget.

pub mod measurements;
pub mod model;
