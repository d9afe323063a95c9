//! Resizing as PIL does it. The `image` crate rounds at other steps, which moves pixels by a level.

use std::f64::consts::PI;

use image::{Rgb, RgbImage};
use ndarray::{Array2, ArrayView2};

/// For each output, the inputs that it is made of, with weights that sum to 1.
type Taps = Vec<Vec<(usize, f64)>>;

/// PIL weighs 8-bit pixels in fixed point, with this many bits after the point.
const FRACTION_BITS: u32 = 22;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    Lanczos,
    Bilinear,
    Bicubic,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match (self, distance.abs()) {
            (_, x) if x >= self.radius() => 0.0,
            (Self::Bilinear, x) => 1.0 - x,
            (Self::Bicubic, x) if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => -0.5 * (x - 1.0) * (x - 2.0) * (x - 2.0),
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }

    pub fn taps(self, from: usize, to: usize) -> Taps {
        let step = from as f64 / to as f64;
        // A wider filter keeps a shrunken image from aliasing.
        let spread = step.max(1.0);
        let of_output = |output: usize| {
            let (centre, reach) = ((output as f64 + 0.5) * step, self.radius() * spread);
            let inputs = (centre - reach + 0.5) as usize..from.min((centre + reach + 0.5) as usize);
            let weight = |input: usize| self.weight((input as f64 + 0.5 - centre) / spread);
            let total: f64 = inputs.clone().map(weight).sum();
            inputs.map(|input| (input, weight(input) / total)).collect()
        };
        (0..to).map(of_output).collect()
    }

    /// Resizes across and then down, rounding to 8 bits after each.
    pub fn resize(self, image: &RgbImage, [height, width]: [usize; 2]) -> RgbImage {
        let transposed_pass = |image: &RgbImage, to: usize| {
            let taps = self.taps(image.width() as usize, to);
            RgbImage::from_fn(image.height(), to as u32, |line, output| {
                Rgb([0, 1, 2].map(|channel| {
                    let terms = taps[output as usize].iter().map(|&(input, weight)| {
                        let fixed = (weight * f64::from(1 << FRACTION_BITS)).round() as i64;
                        fixed * i64::from(image.get_pixel(input as u32, line)[channel])
                    });
                    let rounded =
                        (terms.sum::<i64>() + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
                    rounded.clamp(0, 255) as u8
                }))
            })
        };
        transposed_pass(&transposed_pass(image, width), height)
    }
}

/// Resizes a square grid of rows by the taps down it and across it.
pub fn resized(grid: ArrayView2<f64>, side: usize, [rows, cols]: [Taps; 2]) -> Array2<f64> {
    let [down, across] = [rows.len(), cols.len()];
    let mut result = Array2::zeros((down * across, grid.ncols()));
    for (index, mut target) in result.rows_mut().into_iter().enumerate() {
        for &(row, row_weight) in &rows[index / across] {
            for &(col, col_weight) in &cols[index % across] {
                target.scaled_add(row_weight * col_weight, &grid.row(row * side + col));
            }
        }
    }
    result
}
