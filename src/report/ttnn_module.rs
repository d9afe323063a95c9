//! Winners as a Python module.
