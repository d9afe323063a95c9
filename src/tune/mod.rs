//! The search for the fastest setting that meets an accuracy budget: the timing model ranks, the
//! emulator rejects, and a card measures the few that lead.

pub mod advice;
pub mod headroom;
pub mod measurements;
pub mod model;
mod screen;
mod screener;
mod search;
mod space;
mod workload;

pub use search::search;
pub use space::searched_axes;
