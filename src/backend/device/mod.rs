//! The device backend.
