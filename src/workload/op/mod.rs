//! Any single operation but the matmul and attention. All that it knows of one comes from `ops/`.

mod axes;
mod call;
mod case;
pub mod inputs;
mod timed;

pub use axes::{NamedOp, OpAxes};
pub use call::StatedCall;
pub use case::OpCase;
pub use timed::TimedCall;
