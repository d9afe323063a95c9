//! What each operation leaves in the padding of its result's tiles. Padding shares an exponent with
//! the last columns of a block format, and some calls turn it into values.
//!
//! To carry it through a step, the inputs grow by one row or column of their padding, and the
//! results shrink again. The rules come from ttnn 0.81.1 on the simulator.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::Result;

use super::call::WatchedCall;
use super::view::matrix;
use crate::graph::Step;
use crate::hardware::{Spec, TILE};
use crate::ops::{Held, Inputs, Op, Reshape, Signature};
use crate::tensor::Tensor;
use crate::tensor::padded::{Below, Padded, junk};

/// What becomes of the padding on one side.
#[derive(Clone, PartialEq)]
enum Course {
    /// That of the inputs at these roles is treated as their values are.
    Carried(Vec<usize>),
    /// The operation's own arithmetic has it.
    Computed,
    Filled(f32),
    Unknown,
}

use Course::{Carried, Computed, Filled, Unknown};

/// The courses below the last row and beside the last column.
fn courses(step: &Step, inputs: &Inputs<Padded>, call: &WatchedCall) -> [Course; 2] {
    let (specs, out) = (&step.types.inputs, &step.types.outputs[0]);
    let (x, rank) = (&specs[0], specs[0].shape.len());
    let ([_, rows, cols], [_, out_rows, out_cols]) = (x.matrices(), out.matrices());
    let those = |roles: &[usize], test: &dyn Fn(usize) -> bool| {
        Vec::from_iter(roles.iter().copied().filter(|&r| specs.optional(r).is_some() && test(r)))
    };
    let is_padded = |role: usize| !inputs[role].values.has_zero_padding();
    let first = || Carried(vec![0]);
    let zeros = || [Filled(0.0), Filled(0.0)];
    let is_clean = inputs.present().all(Padded::is_clean);
    let moved = |keeps: bool| match keeps {
        _ if is_clean => Filled(0.0),
        true => Carried(Vec::from_iter(0..specs.0.len())),
        false => Unknown,
    };
    // A move that goes by way of rows makes new tiles.
    let is_retiled = call.launched("Tilize");
    let stated = call.number("pad_value").unwrap_or(0.0);
    let filled = || [Filled(stated), Filled(stated)];
    // ttnn clears a block format's padding after a reshape, and leaves anything in another's.
    let reshaped = || if out.format.is_block() { zeros() } else { [Unknown, Unknown] };
    let reduced = |axes: Vec<usize>, neutral: f32| {
        let is_reduced = |back| axes.iter().any(|axis| axis + back == rank);
        let left = |back, size| if is_reduced(back) { 1 } else { size };
        if [out_rows, out_cols] != [left(2, rows), left(1, cols)] {
            return reshaped();
        }
        [2, 1].map(|back| Filled(if is_reduced(back) { 0.0 } else { neutral }))
    };
    match &step.op {
        Op::Activate(_) | Op::Rdiv(_) | Op::Typecast(_) | Op::CloneAs(_) => [first(), Computed],
        Op::ToMemory(_) | Op::QkvHeads(_) | Op::ConcatHeads(_) => [moved(true), Computed],
        Op::Add(_) | Op::Subtract(_) | Op::Mul(_) | Op::Divide(_) => {
            let beside = if out.format.is_integer() { Unknown } else { Computed };
            [Carried(those(&[0, 1], &|role| specs[role].matrices()[1] == out_rows)), beside]
        }
        Op::Matmul(case) => {
            let is_plain = case.fused_activation.is_none() && those(&[1, 2], &is_padded).is_empty();
            [first(), if is_plain { Filled(0.0) } else { Carried(those(&[1, 2], &|_| true)) }]
        }
        Op::LayerNorm(_) | Op::RmsNorm(_) => {
            let vectors = those(&[1, 2], &|role| specs[role].cols() == cols && is_padded(role));
            [Carried(those(&[0, 3], &|_| true)), Carried(vectors)]
        }
        Op::Softmax(softmax) if softmax.dim.rem_euclid(rank as isize) as usize + 1 == rank => {
            [if softmax.is_causal_mask { Unknown } else { first() }, Computed]
        }
        Op::Sum(op) => reduced(op.axes(x), 0.0),
        Op::Average(op) => reduced(op.axes(x), 0.0),
        Op::Max(op) => reduced(op.axes(x), f32::NEG_INFINITY),
        // A mask lets the queries see the padding of the keys.
        Op::Sdpa(_) if specs.optional(3).is_some() && !is_clean => {
            [Carried(vec![1, 2]), Carried(vec![3])]
        }
        Op::Pad(pad) => [(); 2].map(|()| Filled(pad.value.0 as f32)),
        Op::Fill(fill) => [(); 2].map(|()| Filled(fill.value.0 as f32)),
        Op::Embedding(_) => zeros(),
        Op::ToLayout(_) => filled(),
        Op::Slice(_) | Op::Reshape(_) if call.launched("FillPad") => filled(),
        Op::Permute(permute) => match permute.order[rank.saturating_sub(2)..] {
            [a, b] if a.min(b) + 2 == rank => [moved(true), moved(true)],
            [_, last] if last + 1 == rank => [Filled(stated), moved(true)],
            [_, last] if last + 2 == rank && stated == 0.0 => [moved(true), Computed],
            _ if stated == 0.0 => zeros(),
            _ => [Unknown, Unknown],
        },
        Op::Concat(concat) if concat.axis + 1 == rank && is_retiled => [moved(false), Filled(0.0)],
        Op::Slice(_) | Op::Concat(_) | Op::Repeat(_) | Op::Reshape(_) if is_retiled => zeros(),
        // What a slice cuts off within a tile stays there.
        Op::Slice(slice) => [2, 1].map(|back| match slice.axis + back == rank {
            true if slice.end < x.shape[slice.axis] => Unknown,
            is_cut => moved(!is_cut),
        }),
        Op::Concat(_) | Op::Repeat(_) => [moved(rows == out_rows), moved(cols == out_cols)],
        Op::Reshape(_) => {
            let is_whole = rows.is_multiple_of(TILE) && out_rows.is_multiple_of(TILE);
            let is_view = cols == out_cols && (rows == out_rows || is_whole);
            if is_view { [moved(true), moved(true)] } else { reshaped() }
        }
        Op::RotaryLlama(_) => [moved(false), Unknown],
        _ => [Unknown, Unknown],
    }
}

/// Says whether the padding below an input ends up among the result's values, or beside them.
fn exposes_rows(op: &Op) -> bool {
    match op {
        Op::Permute(permute) => !permute.order.ends_with(&[permute.order.len() - 1]),
        Op::QkvHeads(split) => split.transpose_k_heads,
        Op::Sdpa(_) => true,
        _ => false,
    }
}

/// The value that a call first writes over the padding of its input, in place.
pub fn written_to_input(call: &WatchedCall) -> Option<f32> {
    call.launches.first().filter(|launch| launch.name.contains("FillPad"))?;
    match call.name.strip_prefix("ttnn.")? {
        "max" => Some(f32::NEG_INFINITY),
        "min" => Some(f32::INFINITY),
        "pad" => call.number("value"),
        "sum" | "mean" => Some(0.0),
        _ => None,
    }
}

fn size(spec: &Spec) -> [usize; 2] {
    matrix(&spec.shape)
}

fn is_ragged(spec: &Spec) -> [bool; 2] {
    size(spec).map(|size| !spec.row_major && !size.is_multiple_of(TILE))
}

/// One pass through a call's graph. Whatever is not known is zero in the first pass, and junk in a
/// second, so the results that depend on it are those that differ.
pub struct PaddedPass<'a> {
    call: &'a WatchedCall,
    with_junk: bool,
    pub met_unknown: Cell<bool>,
    /// Some whole rows of a result are not known.
    pub met_unknown_rows: Cell<bool>,
}

impl<'a> PaddedPass<'a> {
    pub fn new(call: &'a WatchedCall, with_junk: bool) -> Self {
        Self { call, with_junk, met_unknown: false.into(), met_unknown_rows: false.into() }
    }

    pub fn step(&self, step: &Step, inputs: &Inputs<Padded>) -> Result<Vec<Padded>> {
        let [mut below, beside] = courses(step, inputs, self.call);
        let specs = &step.types.inputs;
        let mut has_unknown_below = false;
        if let Carried(roles) = &below {
            let mut ragged = roles
                .iter()
                .filter(|&&role| specs.optional(role).is_some_and(|spec| is_ragged(spec)[0]));
            let is_flat = ragged.clone().any(|&role| specs[role].shape.len() < 2);
            has_unknown_below = ragged.any(|&role| matches!(inputs[role].below, Below::Unknown));
            if is_flat || has_unknown_below && !exposes_rows(&step.op) {
                below = Unknown;
            } else if has_unknown_below {
                self.met_unknown.set(true);
            }
        }
        let held = self.grown(step, inputs, [&below, &beside])?;
        let mut results = self.emulate(step, &held)?;

        let is_from_zeros = matches!((&step.op, &inputs[0].below), (Op::Rotary(_), Below::Zeros));
        let unknown = step.op.unknown_rows(&step.types, &held);
        if !unknown.is_empty() && !is_from_zeros {
            self.met_unknown.set(true);
            self.met_unknown_rows.set(true);
            results[0].fill_with_junk(if self.with_junk { &unknown } else { &[] });
        }
        let below = if has_unknown_below { Unknown } else { below };
        let pairs = results.into_iter().zip(&step.types.outputs);
        pairs.map(|(result, spec)| self.shrunk(result, spec, [&below, &beside])).collect()
    }

    fn grown(
        &self,
        step: &Step,
        inputs: &Inputs<Padded>,
        courses: [&Course; 2],
    ) -> Result<Inputs<Held>> {
        let grow = |role: usize, input: &Padded| -> Result<Arc<Tensor>> {
            let spec = &step.types.inputs[role];
            let grown = [0, 1].map(|side| match (courses[side], size(spec)[side]) {
                (Carried(roles), own) if roles.contains(&role) && is_ragged(spec)[side] => {
                    if let Op::Sdpa(_) = step.op {
                        own.next_multiple_of(TILE)
                    } else {
                        own + 1
                    }
                }
                (_, own) => own,
            });
            if grown == size(spec) {
                return Ok(input.values.clone());
            }
            Ok(input.grown(grown, self.with_junk).reshape(resized(&spec.shape, grown))?.into())
        };
        let held = |(role, input): (usize, &Option<Padded>)| {
            let tensor = input.as_ref().map(|input| grow(role, input)).transpose()?;
            Ok(tensor.map(Held::whole))
        };
        inputs.0.iter().enumerate().map(held).collect::<Result<_>>().map(Inputs)
    }

    /// The step on inputs that may have grown.
    fn emulate(&self, step: &Step, held: &Inputs<Held>) -> Result<Vec<Tensor>> {
        let mut pairs = step.types.inputs.present().zip(held.present());
        if pairs.all(|(spec, held)| size(spec) == [held.rows(), held.cols()]) {
            return step.op.emulate(&step.types, held, self.call.grid);
        }
        let mut types: Signature = step.types.clone();
        for (spec, held) in types.inputs.0.iter_mut().flatten().zip(held.present()) {
            spec.shape = held.shape().to_vec();
        }
        let op = match &step.op {
            Op::Reshape(Reshape { shape }) => {
                let ([rows, cols], own) = (size(&types.inputs[0]), size(&step.types.inputs[0]));
                let rows = size(&step.types.outputs[0])[0] + rows - own[0];
                Reshape { shape: resized(shape, [rows, cols]) }.into()
            }
            op => op.clone(),
        };
        for (spec, grown) in types.outputs.iter_mut().zip(op.outputs(&types.inputs)?) {
            spec.shape = grown.shape;
        }
        op.emulate(&types, held, self.call.grid)
    }

    fn shrunk(&self, result: Tensor, spec: &Spec, [below, beside]: [&Course; 2]) -> Result<Padded> {
        let (shrunk, [has_rows, has_cols]) = (Padded::shrunk(result, size(spec)), is_ragged(spec));
        let mut values = Arc::unwrap_or_clone(shrunk.values).reshape(spec.shape.clone())?;
        match *beside {
            _ if !has_cols => values = values.padded_with(0.0),
            Filled(value) => values = values.padded_with(value),
            Unknown => {
                self.met_unknown.set(true);
                values = values.padded_with(if self.with_junk { junk(0) } else { 0.0 });
            }
            Carried(_) | Computed => {}
        }
        let below = match *below {
            _ if !has_rows => Below::Zeros,
            Filled(value) => Below::filled(&values, value),
            Unknown => Below::Unknown,
            Carried(_) | Computed => shrunk.below,
        };
        Ok(Padded { values: values.into(), below })
    }
}

/// `shape` with matrices of another size. A single row of one dimension stays so.
fn resized(shape: &[usize], [rows, cols]: [usize; 2]) -> Vec<usize> {
    match shape {
        [_] if rows == 1 => vec![cols],
        _ => [&shape[..shape.len().saturating_sub(2)], &[rows, cols]].concat(),
    }
}
