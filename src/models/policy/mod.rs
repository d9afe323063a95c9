//! GR00T from pixels to actions.

mod backbone;
mod groups;
mod head;
mod input;
pub mod made_up;
mod network;
mod observations;
mod robot;
mod store;
mod tower;

pub use groups::ActionGroup;
pub use input::{Frame, InputSizes, patch_count};
pub use network::{Observed, Policy, TowerAlone};
pub use observations::{Observations, images, joined};
pub use robot::Robot;
pub use store::Store;
pub use tower::VisionTower;
