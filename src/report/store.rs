//! Reading and writing reports.
