//! What can be said of a program without running it.

use super::{Program, Site, Step};
use crate::hardware::l1::buffer_limit;
use crate::hardware::{Card, Grid, Spec};

/// Something that is true of one step.
#[derive(Debug, Clone)]
pub struct Remark {
    /// The step's operation.
    pub step: &'static str,
    pub site: Option<Site>,
    pub reason: String,
}

#[derive(Debug, Clone)]
pub struct Assessment {
    /// The first reason for which ttnn refuses the program.
    pub refusal: Option<Remark>,
    /// The time of the timed part, and of the steps before it.
    pub predicted_us: Option<f64>,
    pub hoisted_predicted_us: Option<f64>,
}

impl Step {
    fn remark(&self, reason: String) -> Remark {
        Remark { step: self.op.name(), site: self.site.clone(), reason }
    }
}

impl Program {
    pub fn assess(&self, grid: Grid, card: &Card) -> Assessment {
        let total = |steps: &[Step]| -> Option<f64> {
            steps.iter().map(|step| step.op.predict_us(&step.types, grid, card)).sum()
        };
        let (hoisted, timed) = self.steps.split_at(self.timed_from);
        Assessment {
            refusal: self.dram_overflow(card).or_else(|| self.refusal(grid)),
            predicted_us: total(timed),
            hoisted_predicted_us: total(hoisted).filter(|_| !hoisted.is_empty()),
        }
    }

    /// The first step that ttnn refuses, or whose buffers reach the tensors that are then in L1.
    pub fn refusal(&self, grid: Grid) -> Option<Remark> {
        let in_l1 = self.resident(|spec| spec.l1_bytes(grid) as f64);
        self.steps.iter().zip(in_l1).find_map(|(step, tensors)| {
            let limit = buffer_limit(tensors as u64);
            let reason = match step.op.check(&step.types, grid) {
                Ok(end) if end <= limit => return None,
                Ok(end) => format!(
                    "a core's buffers clash with the tensors in its L1: these take {tensors} B and \
                     start at {limit} B, and the buffers end at {end} B"
                ),
                Err(reason) => reason,
            };
            Some(step.remark(reason))
        })
    }

    fn dram_overflow(&self, card: &Card) -> Option<Remark> {
        let in_dram =
            |spec: &Spec| if spec.memory.placement.is_in_l1() { 0.0 } else { spec.bytes() };
        let mut totals = self.steps.iter().zip(self.resident(in_dram));
        let (step, bytes) = totals.find(|&(_, bytes)| bytes > card.dram_bytes as f64)?;
        let room = card.dram_bytes;
        Some(step.remark(format!("its tensors take {bytes} B, and the card's DRAM has {room} B")))
    }

    /// The steps that lie outside the data that the timing model was fitted to.
    pub fn extrapolated(&self, grid: Grid, card: &Card) -> impl Iterator<Item = Remark> {
        let outside =
            move |step: &Step| Some(step.remark(step.op.extrapolated(&step.types, grid, card)?));
        self.steps.iter().filter_map(outside)
    }

    /// How the steps lie outside what the emulator was compared with the simulator on.
    pub fn unverified(&self) -> impl Iterator<Item = String> {
        self.steps.iter().filter_map(|step| step.op.unverified(&step.types))
    }
}
