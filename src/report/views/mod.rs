//! Comparisons, merges, pages and exports.
