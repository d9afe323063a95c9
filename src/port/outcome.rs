//! What one call gives: its values, and how far they are from f64.

use std::sync::Arc;

use anyhow::Result;

use super::buffers::{BufferContents, Proof, Specials};
use super::reading::Translation;
use super::resolved::Resolved;
use crate::metrics::Accuracy;
use crate::ops::{Exact, Held};
use crate::tensor::Tensor;

#[derive(Default)]
pub struct CallOutcome {
    pub outputs: Vec<BufferContents>,
    /// This says why a card may give other values.
    pub doubt: Option<String>,
    /// This and the next are the worst among the outputs.
    pub own: Option<Accuracy>,
    pub accumulated_rel_l2: Option<f64>,
    pub special: Option<&'static str>,
}

impl CallOutcome {
    pub fn of(
        resolved: &Resolved,
        graph: &Translation,
        inputs: &[BufferContents],
        check: bool,
    ) -> Result<Self> {
        let call = &resolved.call;
        let held = |tensor: Arc<Tensor>| Held { tensor, tile_columns: None };
        let emulated = graph.evaluate(
            inputs.iter().map(|input| held(input.held.clone())),
            |step, inputs| {
                let results = step.op.emulate(&step.types, inputs, call.grid)?;
                Ok(results.into_iter().map(|tensor| held(tensor.into())).collect())
            },
        )?;
        let in_f64 = |start: fn(&BufferContents) -> Exact| {
            graph.evaluate(inputs.iter().map(start), |step, inputs| {
                let results = step.op.reference(&step.types, inputs)?;
                Ok(results.into_iter().map(|matrix| Exact::Computed(matrix.into())).collect())
            })
        };
        let is_read = |place: &usize| graph.reads(*place);
        let read =
            Vec::from_iter((0..inputs.len()).filter(is_read).map(|place| inputs[place].clone()));
        let (own, whole) = match check {
            false => (Vec::new(), Vec::new()),
            true => {
                let own = in_f64(|input| Exact::Given(input.held.clone()))?;
                let has_drifted = read.iter().any(|input| input.reference.is_some());
                (own.clone(), if has_drifted { in_f64(BufferContents::reference)? } else { own })
            }
        };
        let scores = emulated.iter().zip(&own).map(|(held, own)| accuracy(held, own));
        let own = scores.reduce(|a, b| if b.rel_l2 > a.rel_l2 { b } else { a });

        let is_comparable = read.iter().all(|input| input.proof != Proof::Impossible);
        let proof = if is_comparable { Proof::Given } else { Proof::Impossible };
        let mut whole = whole.into_iter();
        let outputs = (emulated.into_iter().zip(&call.results))
            .map(|(held, real)| {
                BufferContents::new(held.tensor, whole.next(), proof).reshaped(real.held_shape())
            })
            .collect::<Result<_>>()?;
        let doubt =
            resolved.doubt.clone().or(read.iter().find_map(|input| input.doubt).map(String::from));
        Ok(Self { own, ..Self::unscored(&read, outputs, doubt, check) })
    }

    /// A call whose own error is not known.
    pub fn unscored(
        inputs: &[BufferContents],
        outputs: Vec<BufferContents>,
        doubt: Option<String>,
        check: bool,
    ) -> Self {
        let errors = outputs.iter().filter(|_| check).filter_map(accumulated);
        let special = new_special(inputs.iter().map(|input| input.specials), &outputs);
        Self { accumulated_rel_l2: errors.reduce(f64::max), special, outputs, doubt, own: None }
    }

    /// `given` has the program's values before ttnn rounded them. An infinity among them is meant,
    /// as in a mask.
    pub fn of_upload(held: Tensor, given: Option<Tensor>, check: bool) -> Self {
        let meant = Specials { nan: false, ..Specials::of(given.as_ref().unwrap_or(&held)) };
        let reference =
            given.filter(|given| *given != held).map(|given| Exact::Given(given.into()));
        let contents = BufferContents::new(held.into(), reference, Proof::Given);
        let own = check.then(|| accuracy(&contents.held, &contents.reference()));
        let outputs = vec![contents];
        Self {
            accumulated_rel_l2: own.as_ref().and_then(|own| own.rel_l2),
            special: new_special([meant], &outputs),
            outputs,
            doubt: None,
            own,
        }
    }
}

fn new_special(
    before: impl IntoIterator<Item = Specials>,
    after: &[BufferContents],
) -> Option<&'static str> {
    let before = Vec::from_iter(before);
    let is_new = |has: fn(&Specials) -> bool| {
        after.iter().any(|output| has(&output.specials)) && !before.iter().any(has)
    };
    let nan = is_new(|specials| specials.nan).then_some("NaN");
    nan.or(is_new(|specials| specials.infinity).then_some("infinity"))
}

fn accuracy(held: &Tensor, reference: &Exact) -> Accuracy {
    match reference {
        Exact::Given(tensor) => Accuracy::of(held.data(), tensor.data(), held.cols()),
        Exact::Computed(matrix) => {
            let matrix = matrix.as_standard_layout();
            Accuracy::of(held.data(), matrix.as_slice().unwrap_or_default(), held.cols())
        }
    }
}

pub fn accumulated(contents: &BufferContents) -> Option<f64> {
    contents
        .reference
        .as_ref()
        .map_or(Some(0.0), |reference| accuracy(&contents.held, reference).rel_l2)
}

/// `emulated` with the card's own values in each row of zeros, which stands for one that is not known.
pub fn with_unknown_rows(emulated: &Tensor, real: &Tensor) -> Tensor {
    Tensor::from_rows(emulated.shape(), |index, row| {
        let is_known = emulated.row(index).iter().any(|&value| value != 0.0);
        row.copy_from_slice(if is_known { emulated } else { real }.row(index));
    })
}

/// Says how a card's values differ from the emulator's, if they do.
pub fn difference(emulated: &Tensor, real: &Tensor) -> Option<String> {
    let pairs = || emulated.data().iter().zip(real.data());
    let differs = |(own, real): &(&f32, &f32)| own != real && !(own.is_nan() && real.is_nan());
    let (own, first) = pairs().find(differs)?;
    let (count, all) = (pairs().filter(differs).count(), real.data().len());
    Some(format!("{count} of {all} values differ, first {first} where the emulator has {own}"))
}
