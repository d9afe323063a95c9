//! Linear layers as checkpoints hold them, and as the device takes them.

use crate::hardware::TILE;
use crate::tensor::{Tensor, round_to_bf16};

/// The weight is `[out, in]`.
pub struct Linear {
    pub weight: Tensor,
    pub bias: Vec<f32>,
}

/// This says where a head's values lie among the zeros that pad it.
#[derive(Debug, Clone, Copy)]
pub struct HeadLayout {
    pub size: usize,
    pub padded: usize,
    /// The head is cut into this many equal pieces, and each is padded at its end.
    pub pieces: usize,
}

/// A head of this size is padded at its end, to whole tiles.
impl From<usize> for HeadLayout {
    fn from(size: usize) -> Self {
        Self { size, padded: size.next_multiple_of(TILE), pieces: 1 }
    }
}

impl HeadLayout {
    pub const UNPADDED: Self = Self { size: 1, padded: 1, pieces: 1 };

    /// For each place in the padded form of `count` values, returns the value that lies there.
    pub fn sources(self, count: usize) -> impl Iterator<Item = Option<usize>> {
        let (size, padded) = (self.size / self.pieces, self.padded / self.pieces);
        (0..count / size * padded)
            .map(move |at| (at % padded < size).then_some(at / padded * size + at % padded))
    }

    /// Pads the heads that lie side by side in each row.
    pub fn spread(self, matrix: &Tensor) -> Tensor {
        let sources: Vec<_> = self.sources(matrix.cols()).collect();
        Tensor::from_rows([matrix.rows(), sources.len()], |index, row| {
            let values = matrix.row(index);
            row.iter_mut()
                .zip(&sources)
                .for_each(|(to, from)| *to = from.map_or(0.0, |at| values[at]));
        })
    }
}

impl Linear {
    /// Returns the layer for inputs whose heads are padded.
    pub fn taking_padded_heads(self, heads: impl Into<HeadLayout>) -> Self {
        Self { weight: heads.into().spread(&self.weight), ..self }
    }

    /// Returns the `[in, out]` weight and the bias of one matmul that computes `layers` side by side.
    /// With `heads`, each head of the output is padded.
    pub fn side_by_side(
        layers: &[Self],
        heads: Option<impl Into<HeadLayout>>,
        to_bf16: bool,
    ) -> [Tensor; 2] {
        let layout = heads.map_or(HeadLayout::UNPADDED, Into::into);
        let mut outputs: Vec<Option<(&Self, usize)>> = Vec::new();
        for layer in layers {
            outputs.extend(layout.sources(layer.weight.rows()).map(|row| Some((layer, row?))));
        }
        let rows = outputs.iter().map(|output| output.map(|(layer, row)| layer.weight.row(row)));
        let rows: Vec<_> = rows.collect();
        let weight =
            if to_bf16 { as_columns(&rows, round_to_bf16) } else { as_columns(&rows, |x| x) };
        let bias = Tensor::from_rows([1, 1, 1, outputs.len()], |_, values| {
            for (value, output) in values.iter_mut().zip(&outputs) {
                *value =
                    output.and_then(|(layer, row)| layer.bias.get(row).copied()).unwrap_or(0.0);
            }
        });
        [weight, bias]
    }
}

/// This touches every weight of a model, so it transposes, pads and converts in one pass.
fn as_columns(sources: &[Option<&[f32]>], convert: impl Fn(f32) -> f32 + Sync) -> Tensor {
    // A square is one cache line each way.
    const SIDE: usize = 16;
    let (depth, width) =
        (sources.iter().flatten().next().map_or(0, |row| row.len()), sources.len());
    Tensor::from_chunks([1, 1, depth, width], SIDE * width, |band, rows| {
        let height = rows.len() / width;
        for (first, sources) in (0..).step_by(SIDE).zip(sources.chunks(SIDE)) {
            let mut square = [[0.0; SIDE]; SIDE];
            for (line, source) in square.iter_mut().zip(sources) {
                let values = source.map_or(&[][..], |source| &source[band * SIDE..][..height]);
                line.iter_mut().zip(values).for_each(|(to, &from)| *to = convert(from));
            }
            for (offset, row) in rows.chunks_mut(width).enumerate() {
                for (to, line) in row[first..].iter_mut().zip(&square) {
                    *to = line[offset];
                }
            }
        }
    })
}
