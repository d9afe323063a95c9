//! A measured time of any operation but the matmul, as `calibrate` fits it.

use std::ops::Range;

use crate::hardware::{Card, Grid};
use crate::ops::matmul::calibrate::{self, TimedCase};
use crate::ops::{Op, Signature};

#[derive(Clone)]
pub struct TimedCall {
    pub op: Op,
    pub types: Signature,
    pub grid: Grid,
    /// Without this, it ran on a card like the one that is fitted.
    pub dram_banks: Option<usize>,
    pub us: f64,
    pub source: Option<String>,
}

impl TimedCall {
    /// Returns `start` fitted to the calls. It then covers them, and whatever it covered before.
    pub fn calibrate(start: &Card, calls: &[Self]) -> Card {
        let mut card = calibrate::fitted(start, calls);
        let regimes = calls.iter().filter_map(|call| call.op.regime(&call.types, call.grid));
        regimes.for_each(|regime| regime.cover(&mut card));
        card
    }
}

impl TimedCase for TimedCall {
    const CONSTANTS: Range<usize> = Card::OP_CONSTANTS;
    /// There are few such times for each constant, so the fit holds closer to its start.
    const PRIOR: f64 = 0.5;
    type Shape = (&'static str, Vec<usize>);

    fn shape(&self) -> Self::Shape {
        let first = self.types.inputs.optional(0).unwrap_or(&self.types.outputs[0]);
        (self.op.tag(), first.shape.clone())
    }

    fn us(&self) -> f64 {
        self.us
    }

    /// A view takes no time whatever the constants, and so tells the fit nothing.
    fn predicted_us(&self, card: &Card) -> f64 {
        let card = card.timing_with_banks(self.dram_banks.unwrap_or(card.dram_banks));
        self.op.predict_us(&self.types, self.grid, &card).filter(|&us| us > 0.0).unwrap_or(self.us)
    }

    fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }

    fn operation(&self) -> Option<&'static str> {
        Some(self.op.tag())
    }
}
