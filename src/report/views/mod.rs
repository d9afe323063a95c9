//! What is made from finished reports: merges, comparisons, exports and the HTML page.

pub mod compare;
pub mod export;
pub mod html;
pub mod merge;
pub mod original;

mod command;
mod markdown;
mod row_parts;
mod xml;
