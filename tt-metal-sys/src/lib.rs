//! A small C API over ttnn.
