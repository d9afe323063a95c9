//! The matmul: ttnn's automatic choice, candidates, legality and L1 use, and the timing model.

mod assessment;
mod auto;
mod blocking;
pub mod calibrate;
mod call;
mod candidates;
mod coverage;
mod divisors;
mod fusion;
mod l1;
mod legality;
mod lines;
mod op;
mod output;
mod shards;
mod space;
mod subblocks;
mod timing;

pub use super::to_memory::conversion_us;
pub use assessment::{MatmulAssessment, assess};
pub use auto::resolve;
pub use blocking::{Blocking, Kernel, cores_used, resolve_profiled};
pub use candidates::{Candidate, candidates, why_no_candidates};
pub use coverage::measured_kernels;
pub(super) use divisors::gcd;
pub use fusion::Fusion;
pub use legality::{broken_rule, refusal, shards_hold};
pub use lines::parse_lines;
pub use output::out_spec;
pub(super) use shards::first_cores;
use shards::on_card;
pub use shards::{a_spec, w_spec};
pub use space::{
    Placed, fastest_at_each_depth, fastest_config, fastest_in, fastest_placed, fastest_reblocked,
    fastest_where, spare_l1_bytes,
};
pub use timing::{Bound, bank_share, math_cycles, overlap};

pub use crate::hardware::Matmul;
