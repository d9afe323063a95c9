//! What is made from finished reports: tables, merges, comparisons, exports and the HTML page.

pub mod compare;
pub mod console;
pub mod export;
pub mod html;
pub mod merge;
pub mod tables;

mod markdown;
mod template;
mod xml;

/// Returns the `rel_l2` that a PCC stands for when the gain is 1.
fn pcc_error(pcc: f64) -> f64 {
    (2.0 * (1.0 - pcc)).max(0.0).sqrt()
}
