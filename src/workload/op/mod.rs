//! Any single operation but the matmul and attention. All that it knows of one comes from `ops/`.

mod axes;
mod call;
mod case;
pub mod inputs;

pub use axes::{NamedOp, OpAxes};
pub use call::{StatedCall, TimedCall};
pub use case::OpCase;
