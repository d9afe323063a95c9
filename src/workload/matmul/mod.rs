//! Single matmuls: any list of settings over any list of shapes.

mod axes;
pub mod layers;
mod pairing;
mod problem;
pub mod sweep_file;
pub mod trial;

pub use axes::{ConfigSource, Fused, MatmulAxes, MatmulSetting};
pub use problem::{MatmulProblem, check_size};
pub use sweep_file::{MatmulSweepFile, ShapeGroup};
pub use trial::MatmulTrial;
