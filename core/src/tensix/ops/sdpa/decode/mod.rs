//! ttnn's `scaled_dot_product_attention_decode`: one query for each head of each user. Several cores
//! share a head's keys, and their partial results are merged in a tree.

mod attention;
mod partial;
mod settings;

pub use attention::Visible;
pub use settings::DecodeAttention;
