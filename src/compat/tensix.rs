//! Released methods of the arithmetic's types.

use super::hardware::{MatmulCase, ProgramConfig};
use crate::hardware::{DType, Matmul, l1, tiles};
use crate::tensix::matmul::Arithmetic;
use crate::tensix::ops::SdpaShape;

impl Arithmetic {
    /// `config` is the case's config with `auto` resolved.
    pub fn of(case: &MatmulCase, config: &ProgramConfig) -> Self {
        let case = Matmul { config: (*config).into(), ..case.into() };
        Matmul { batch: 1, ..case }.recipe().sums
    }
}

impl SdpaShape {
    /// Why ttnn would refuse to join a batch of one's heads.
    pub fn concat_refusal(&self) -> Option<String> {
        l1::buffers_end(2 * self.heads * tiles(self.head_dim) * DType::Bf16.tile_bytes()).err()
    }
}
