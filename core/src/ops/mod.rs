//! ttnn's operations. Each has one module that says all there is to know of it, and a line in
//! `list`.

mod activation;
mod binary;
pub mod cache;
mod clone;
mod concat;
mod cost;
mod create;
mod decoding;
mod embedding;
mod exact;
mod fill;
mod heads;
mod held;
mod list;
pub mod matmul;
mod movement;
mod norm;
mod operation;
mod pad;
mod permute;
mod product;
mod rdiv;
mod reduction;
mod repeat;
mod reshape;
mod rotary;
mod sdpa;
mod signature;
mod slice;
mod softmax;
mod to_layout;
mod to_memory;
mod typecast;

pub use tt_metal_sys::{Argument, Call};

pub use self::binary::{Binary, Scalar};
pub use self::cache::CacheUpdate;
pub use self::cost::Regime;
use self::cost::Work;
pub use self::exact::{Exact, Matrix, mapped, narrow, times, widen};
pub use self::held::Held;
pub use self::list::*;
pub use self::norm::Norm;
pub use self::operation::{Operation, Takes};
pub use self::product::{Factor, product};
pub use self::reduction::Reduction;
pub use self::signature::{Inputs, Roles, Signature};
