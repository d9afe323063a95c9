//! The loops that put a weight's values where the device takes them. Each touches a whole model.

use super::HeadLayout;
use crate::tensix::matrix::{prefetch, vectorised};
use crate::tensor::random::{Stream, bell};
use crate::tensor::{Tensor, round_to_bf16};

/// Pads the heads that lie side by side in each row.
pub fn spread(heads: HeadLayout, matrix: &Tensor) -> Tensor {
    let sources = HeadLayout::sources(Some(heads), matrix.cols());
    Tensor::from_rows([matrix.rows(), sources.len()], |index, row| {
        let values = matrix.row(index);
        row.iter_mut().zip(&sources).for_each(|(to, from)| *to = from.map_or(0.0, |at| values[at]));
    })
}

/// Transposes, pads and perhaps rounds to bf16 in one pass. An absent source gives a column of zeros.
pub fn as_columns(sources: &[Option<&[f32]>], rounds: bool) -> Tensor {
    // A square is one cache line each way.
    const SIDE: usize = 16;
    let (depth, width) =
        (sources.iter().flatten().next().map_or(0, |row| row.len()), sources.len());
    Tensor::from_chunks([1, 1, depth, width], SIDE * width, |band, rows| {
        let height = rows.len() / width;
        vectorised(
            #[inline(always)]
            || {
                for (first, group) in (0..).step_by(SIDE).zip(sources.chunks(SIDE)) {
                    for next in sources[first..].iter().skip(2 * SIDE).take(SIDE).flatten() {
                        prefetch(&next[band * SIDE]);
                    }
                    let mut square = [[0.0; SIDE]; SIDE];
                    for (line, source) in square.iter_mut().zip(group) {
                        let Some(rest) = source.map(|own| &own[band * SIDE..]) else { continue };
                        match rest.first_chunk() {
                            Some(whole) => *line = *whole,
                            None => line[..height].copy_from_slice(rest),
                        }
                    }
                    if rounds {
                        square.as_flattened_mut().iter_mut().for_each(|x| *x = round_to_bf16(*x));
                    }
                    for (offset, row) in (0..SIDE).zip(rows.chunks_exact_mut(width)) {
                        let copy = |(to, line): (&mut f32, &[f32; SIDE])| *to = line[offset];
                        match row[first..].first_chunk_mut::<SIDE>() {
                            Some(whole) => whole.iter_mut().zip(&square).for_each(copy),
                            None => row[first..].iter_mut().zip(&square).for_each(copy),
                        }
                    }
                }
            },
        );
    })
}

/// One output of a made-up layer. Any of its weights can be made without the others.
#[derive(Clone, Copy)]
pub struct MadeUpOutput {
    pub weights: Stream,
    pub gain: f32,
}

impl MadeUpOutput {
    pub const PADDING: Self = Self { weights: Stream::starting_at(0), gain: 0.0 };

    /// The layer as a checkpoint would hold it, `[outputs, inputs]`.
    pub fn as_rows(outputs: &[Self], inputs: usize) -> Tensor {
        let offsets = Vec::from_iter((0..inputs as u64).map(Stream::offset));
        Tensor::from_rows([outputs.len(), inputs], |index, row| {
            let (start, gain) = (outputs[index].weights.start(), outputs[index].gain);
            vectorised(
                #[inline(always)]
                || {
                    for (value, &offset) in row.iter_mut().zip(&offsets) {
                        *value = weight(start, offset, gain);
                    }
                },
            );
        })
    }

    /// The layer as the device takes it, with a row of zeros for each absent input.
    pub fn as_columns(outputs: &[Self], inputs: &[Option<usize>]) -> Tensor {
        let (starts, gains): (Vec<_>, Vec<_>) =
            outputs.iter().map(|own| (own.weights.start(), own.gain)).unzip();
        Tensor::from_rows([inputs.len(), outputs.len()], |index, row| {
            let Some(input) = inputs[index] else { return };
            let offset = Stream::offset(input as u64);
            vectorised(
                #[inline(always)]
                || {
                    for (value, (&start, &gain)) in row.iter_mut().zip(starts.iter().zip(&gains)) {
                        *value = weight(start, offset, gain);
                    }
                },
            );
        })
    }
}

#[inline(always)]
fn weight(start: u64, offset: u64, gain: f32) -> f32 {
    // Adding zero keeps padding at +0.
    round_to_bf16(bell(Stream::word_at(start, offset)) * gain + 0.0)
}
