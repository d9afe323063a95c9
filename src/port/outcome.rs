//! What one call gives: its values, and how far they are from f64.

use anyhow::Result;

use super::contents::{BufferContents, Proof, Specials};
use super::padding::PaddedPass;
use super::reading::CallGraph;
use super::resolved::Resolved;
use super::view;
use crate::graph::Step;
use crate::metrics::Accuracy;
use crate::ops::Exact;
use crate::tensor::Tensor;

const ON_UNKNOWNS: &str = "its values depend on padding whose contents are not known";

#[derive(Default)]
pub struct CallOutcome {
    pub outputs: Vec<BufferContents>,
    /// This says why a card may give other values.
    pub doubt: Option<String>,
    /// This and the next are the worst among the outputs.
    pub own: Option<Accuracy>,
    pub accumulated_rel_l2: Option<f64>,
    /// This is "NaN" or "infinity", if the call made one.
    pub special: Option<&'static str>,
}

impl CallOutcome {
    pub fn of(
        resolved: &Resolved,
        graph: &CallGraph,
        inputs: &[BufferContents],
        check: bool,
    ) -> Result<Self> {
        let call = &resolved.call;
        let pass = PaddedPass::new(call, false);
        let held = inputs.iter().map(|input| input.held.clone());
        let emulated = graph.evaluate(held, |step, inputs| pass.step(step, inputs))?;
        let in_f64 = |start: fn(&BufferContents) -> Exact| {
            graph.evaluate(inputs.iter().map(start), Step::in_f64)
        };
        let is_read = |place: &usize| graph.reads(*place);
        let read =
            Vec::from_iter((0..inputs.len()).filter(is_read).map(|place| inputs[place].clone()));
        let (own, whole) = match check {
            false => (Vec::new(), Vec::new()),
            true => {
                let own = in_f64(BufferContents::as_held)?;
                let has_drifted = read.iter().any(|input| input.reference.is_some());
                (own.clone(), if has_drifted { in_f64(BufferContents::reference)? } else { own })
            }
        };
        let scores = emulated.iter().zip(&own).map(|(held, own)| own.accuracy_of(&held.values));
        let own = scores.reduce(worse);

        let is_comparable = read.iter().all(|input| input.proof != Proof::Impossible);
        let proof = if is_comparable { Proof::Given } else { Proof::Impossible };
        let mut whole = whole.into_iter();
        let contents = |held| BufferContents::new(held, whole.next(), proof);
        let mut outputs = Vec::from_iter(emulated.into_iter().map(contents));
        let mut doubt = read.iter().find_map(|input| input.doubt);
        if pass.met_unknown.get() || read.iter().any(|input| input.probe.is_some()) {
            // Unknown rows are followed until the host reads them, since most programs drop them.
            let may_differ =
                pass.met_unknown_rows.get() || read.iter().any(BufferContents::has_unknown_values);
            match probed(resolved, graph, inputs, &outputs) {
                Ok(probed)
                    if may_differ || !probed.iter().any(BufferContents::has_unknown_values) =>
                {
                    outputs = probed;
                }
                _ => doubt = Some(ON_UNKNOWNS),
            }
        }
        let outputs = (outputs.into_iter().zip(&call.results))
            .map(|(contents, real)| view::reshaped(contents, real.held_shape()))
            .collect::<Result<_>>()?;
        let doubt = resolved.doubt.clone().or(doubt.map(String::from));
        Ok(Self { own, ..Self::unscored(&read, outputs, doubt, check) })
    }

    /// The outcome of two steps of one call.
    pub fn and(mut self, other: Self) -> Self {
        self.outputs.extend(other.outputs);
        Self {
            outputs: self.outputs,
            doubt: self.doubt.or(other.doubt),
            own: self.own.into_iter().chain(other.own).reduce(worse),
            accumulated_rel_l2: (self.accumulated_rel_l2.into_iter())
                .chain(other.accumulated_rel_l2)
                .reduce(f64::max),
            special: self.special.or(other.special),
        }
    }

    /// A call whose own error is not known.
    pub fn unscored(
        inputs: &[BufferContents],
        outputs: Vec<BufferContents>,
        doubt: Option<String>,
        check: bool,
    ) -> Self {
        let errors =
            outputs.iter().filter(|_| check).filter_map(BufferContents::accumulated_rel_l2);
        let special = new_special(inputs.iter().map(|input| input.specials), &outputs);
        Self { accumulated_rel_l2: errors.reduce(f64::max), special, outputs, doubt, own: None }
    }

    /// `given` has the program's values before ttnn rounded them. An infinity among them is meant,
    /// as in a mask.
    pub fn of_upload(
        held: Tensor,
        given: Option<Tensor>,
        padding: Option<f32>,
        check: bool,
    ) -> Self {
        let meant = Specials { nan: false, ..Specials::of(given.as_ref().unwrap_or(&held)) };
        let reference = given
            .filter(|given| check && !given.has_same_bits(&held))
            .map(|given| Exact::Given(given.into()));
        let contents = BufferContents::new(held, reference, Proof::Given);
        let contents = match padding {
            Some(value) => contents.padded_with(value),
            None => contents.with_unknown_padding(),
        };
        let own = check.then(|| contents.reference().accuracy_of(&contents.held.values));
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

fn worse(a: Accuracy, b: Accuracy) -> Accuracy {
    if b.rel_l2 > a.rel_l2 { b } else { a }
}

/// The outputs, each with what it would be if all that is not known were junk.
fn probed(
    resolved: &Resolved,
    graph: &CallGraph,
    inputs: &[BufferContents],
    outputs: &[BufferContents],
) -> Result<Vec<BufferContents>> {
    let pass = PaddedPass::new(&resolved.call, true);
    let inputs = inputs.iter().map(|input| input.in_probe().clone());
    let probes = graph.evaluate(inputs, |step, inputs| pass.step(step, inputs))?;
    Ok(outputs.iter().zip(probes).map(|(output, probe)| output.clone().probed(probe)).collect())
}
