//! The search for the fastest matmul setting within an accuracy budget.
