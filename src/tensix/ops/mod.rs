//! The operations other than matmul.
