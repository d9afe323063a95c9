//! ttnn's operations. Each has one module that says all there is to know of it, and a line in
//! `list`.

mod activation;
mod add;
mod concat;
mod concat_heads;
mod cost;
mod exact;
mod held;
mod list;
pub mod matmul;
mod movement;
mod mul;
mod norm;
mod operation;
mod permute;
mod qkv_heads;
mod reshape;
mod rotary;
mod sdpa;
mod signature;
mod slice;
mod to_memory;
mod typecast;

pub use tt_metal_sys::{Argument, Call};

use self::cost::Work;
pub use self::exact::{Exact, Matrix, mapped, narrow, times, widen};
pub use self::held::Held;
pub use self::list::*;
pub use self::norm::Norm;
pub use self::operation::Operation;
pub use self::signature::{Inputs, Roles, Signature};
