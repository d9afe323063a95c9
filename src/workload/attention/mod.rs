//! Joint attention.
