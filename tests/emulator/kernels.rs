//! Seeded property tests: every kernel gives the scalar kernel's bits.

use gr00t_bench::hardware::Fidelity;
use gr00t_bench::tensix::matmul::{Arithmetic, Order, Product};
use gr00t_bench::tensix::matrix::{
    ActivationTile, MatrixKernel, Tile, WeightTile, scalar, tile_of,
};
use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::random::Stream;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const BF16: u32 = 0xffff_0000;

/// A recipe for a tensor's values.
#[derive(Debug, Clone, Copy)]
struct Values {
    seed: u64,
    /// Exponent fields are spread over this many from `lowest`, and clamped to 0 and 255.
    lowest: i32,
    spread: usize,
    /// Few mantissa bits make ties and exact cancellations common.
    mantissa_mask: u32,
    zeros_in_8: usize,
    signed: bool,
}

impl Values {
    fn tensor(self, rows: usize, cols: usize, format_mask: u32) -> Tensor {
        let [bits, exponents, zeros] =
            ["bits", "exponents", "zeros"].map(|name| Stream::new(self.seed, name));
        let value = |index| {
            let sign = if self.signed { bits.word(index) as u32 & 1 << 31 } else { 0 };
            let exponent =
                (self.lowest + exponents.below(index, self.spread) as i32).clamp(0, 255) as u32;
            let magnitude = exponent << 23 | bits.word(index) as u32 & self.mantissa_mask;
            f32::from_bits(
                (sign | if zeros.below(index, 8) < self.zeros_in_8 { 0 } else { magnitude })
                    & format_mask,
            )
        };
        Tensor::new([rows, cols], (0..(rows * cols) as u64).map(value).collect()).unwrap()
    }

    fn tile(self, rows: usize, format_mask: u32) -> Tile {
        tile_of(self.tensor(rows, 32, format_mask).data(), 32, [0, 0])
    }
}

/// Mostly everyday sizes, which the vector kernels take; also their limits, and beyond.
fn values() -> impl Strategy<Value = Values> {
    let lowest = prop_oneof![6 => 105..135, 2 => 76..92, 2 => 140..166, 1 => -10..266];
    let spread = prop_oneof![4 => 1..6usize, 4 => 6..24usize, 1 => 24..256usize];
    let mantissa_mask = select(vec![0x7f_ffff, 0x7f_ffff, 0x7f_0000, 0x60_0000, 0x41_0000, 0]);
    (
        any::<u64>(),
        lowest,
        spread,
        mantissa_mask,
        select(vec![0, 0, 0, 1, 4, 7, 8]),
        prop::bool::weighted(0.8),
    )
        .prop_map(|(seed, lowest, spread, mantissa_mask, zeros_in_8, signed)| Values {
            seed,
            lowest,
            spread,
            mantissa_mask,
            zeros_in_8,
            signed,
        })
}

fn arithmetic() -> impl Strategy<Value = Arithmetic> {
    let order = (0..4, 1..4usize).prop_map(|(kind, k_block)| match kind {
        0 => Order::Straight,
        1 => Order::Packed { k_block },
        2 => Order::PackedThenReloaded { k_block },
        _ => Order::Snake { k_block, n_block: 1, n_per_core: 2 },
    });
    (select(Fidelity::ALL), any::<bool>(), order)
        .prop_map(|(fidelity, fp32_acc, order)| Arithmetic { fidelity, fp32_acc, order })
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(150),
        failure_persistence: None,
        ..ProptestConfig::with_cases(cases)
    }
}

/// The first place where the bits differ, with both values.
fn difference(left: &[f32], right: &[f32]) -> Option<(usize, f32, f32)> {
    assert_eq!(left.len(), right.len());
    let index =
        left.iter().zip(right).position(|(left, right)| left.to_bits() != right.to_bits())?;
    Some((index, left[index], right[index]))
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn tile_products_equal_the_scalar_kernel(
        a in values(),
        w in values(),
        dst in values(),
        rows in prop_oneof![Just(32), 1..32usize],
        Arithmetic { fidelity, fp32_acc, .. } in arithmetic(),
    ) {
        let (a, w) = (a.tile(rows, !0), w.tile(32, !0));
        let start = dst.tile(32, if fp32_acc { !0 } else { BF16 });
        let mut expected = start;
        scalar::multiply_accumulate(&mut expected, &a, &w, fidelity, fp32_acc);
        for kernel in MatrixKernel::available().into_iter().skip(1) {
            let mut sums = start;
            kernel.multiply_accumulate(&mut sums, &ActivationTile::new(&a), &WeightTile::new(&w), fidelity, fp32_acc);
            prop_assert_eq!(difference(sums.as_flattened(), expected.as_flattened()), None, "{}", kernel.name());
        }
    }
}

/// The vector kernels skip the accumulator's roundings where they can show that none happens. Groups
/// of nearly equal products, some far larger than others, bring the sums to the edge of that proof.
#[test]
fn groups_of_unlike_sizes_equal_the_scalar_kernel() {
    for seed in 0..600 {
        let (stream, mut draws) = (Stream::new(seed, "groups"), 0..);
        let mut below = |bound| stream.below(draws.next().unwrap(), bound) as u32;
        let (spread, size, sum_above) = (1 + below(7) as usize, 127 + 16 * below(2), below(14));
        let nearly_two = |exponent: u32, below_two: u32| exponent << 23 | (1023 - below_two) << 13;
        let [mut a, mut w, mut start] = [[[0.0; 32]; 32]; 3];
        for group in a.as_flattened_mut().chunks_mut(8) {
            let (sign, exponent) = (below(2) << 31, size + below(spread));
            group.fill_with(|| f32::from_bits(sign | nearly_two(exponent, below(64))));
        }
        w.as_flattened_mut().fill_with(|| f32::from_bits(nearly_two(size, below(64))));
        let (exponent, zeros) = (2 * size - 127 + sum_above, below(16));
        let mut sum = || below(2) << 31 | exponent << 23 | below(1 << 23) >> zeros << zeros;
        start.as_flattened_mut().fill_with(|| f32::from_bits(sum()));

        let fidelity = if seed % 4 == 0 { Fidelity::LoFi } else { Fidelity::HiFi2 };
        let mut expected = start;
        scalar::multiply_accumulate(&mut expected, &a, &w, fidelity, true);
        let (a, w) = (ActivationTile::new(&a), WeightTile::new(&w));
        for kernel in MatrixKernel::available().into_iter().skip(1) {
            let mut sums = start;
            kernel.multiply_accumulate(&mut sums, &a, &w, fidelity, true);
            assert_eq!(difference(sums.as_flattened(), expected.as_flattened()), None, "{seed}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn ragged_matmuls_equal_the_scalar_kernel(
        (a, w, bias) in (values(), values(), prop::option::of(values())),
        (m, k, n) in (1..70usize, 1..200usize, 1..70usize),
        arithmetic in arithmetic(),
    ) {
        let (a, w, bias) = (a.tensor(m, k, BF16), w.tensor(k, n, BF16), bias.map(|bias| bias.tensor(1, n, BF16)));
        let product = Product { a: &a, w: &w, bias: bias.as_ref(), tile_columns: None };
        let expected = product.compute(arithmetic, MatrixKernel::Scalar).unwrap();
        for kernel in MatrixKernel::available().into_iter().skip(1) {
            let result = product.compute(arithmetic, kernel).unwrap();
            prop_assert_eq!(difference(result.data(), expected.data()), None, "{}", kernel.name());
        }
    }
}

/// A value near 2^`exponent` whose mantissa ends in zeros, and often starts with a run of ones.
fn short_value(exponent: i32, [sign, mantissa, ones, zeros]: [u64; 4], width: u64) -> f32 {
    let ones = !(0x7f_ffff >> (ones % (2 * width)).saturating_sub(width));
    let mantissa = (mantissa as u32 | ones) & 0x7f_ffff & !0 << (23 - width + zeros % width);
    f32::from_bits((sign as u32) << 31 | ((127 + exponent) as u32) << 23 | mantissa)
}

/// The kernels add without rounding only where no output of a patch needs it. Here every output is
/// the same sum, so one that is just past that limit cannot hide behind its neighbours.
#[test]
fn sums_that_barely_need_rounding_equal_the_scalar_kernel() {
    for seed in 0..40_000 {
        let stream = Stream::new(seed, "sums");
        let words =
            |place: usize| std::array::from_fn(|word| stream.word((4 * place + word) as u64));
        let below = |place: usize, limit: usize| stream.below(1000 + place as u64, limit) as i32;
        let spread = 1 + below(0, 16) as usize;
        let activations: [f32; 32] =
            std::array::from_fn(|k| short_value(-below(1 + k / 8, spread), words(k), 7));
        let weights: [f32; 32] = std::array::from_fn(|k| short_value(0, words(32 + k), 10));
        let start = short_value(below(5, 24) - 10, words(64), 23);
        let fidelity = [Fidelity::LoFi, Fidelity::HiFi2][below(6, 2) as usize];

        let halves = activations.as_chunks().0.iter().zip(weights.as_chunks().0);
        let expected = (0..fidelity.phases()).fold(start, |sum, phase| {
            halves.clone().fold(sum, |sum, (a, w)| scalar::dot_step(sum, a, w, phase, true))
        });
        let a = ActivationTile::new(&tile_of(&activations, 32, [0, 0]));
        let w = WeightTile::new(&weights.map(|weight| [weight; 32]));
        for kernel in MatrixKernel::available().into_iter().skip(1) {
            let mut sums = tile_of(&[start; 32], 32, [0, 0]);
            kernel.multiply_accumulate(&mut sums, &a, &w, fidelity, true);
            assert_eq!(
                difference(&sums[0], &[expected; 32]),
                None,
                "{}, seed {seed}",
                kernel.name()
            );
        }
    }
}

#[test]
fn a_tile_with_a_few_rows_near_underflow_equals_the_scalar_kernel() {
    let tile = |seed| tile_of(everyday(seed, 32, 32).data(), 32, [0, 0]);
    let (mut a, w, mut start) = (tile(1), tile(2), tile(3));
    for (row, power) in [(0, -80), (7, -100), (8, -122), (31, 100)] {
        a[row] = a[row].map(|value| value * 2f32.powi(power));
        start[row] = [0.0; 32];
    }
    start[12] = start[12].map(|value| value * 2f32.powi(90));
    let mut expected = start;
    scalar::multiply_accumulate(&mut expected, &a, &w, Fidelity::HiFi4, true);
    for kernel in MatrixKernel::available() {
        let (mut sums, a, w) = (start, ActivationTile::new(&a), WeightTile::new(&w));
        kernel.multiply_accumulate(&mut sums, &a, &w, Fidelity::HiFi4, true);
        assert_eq!(difference(sums.as_flattened(), expected.as_flattened()), None, "{kernel:?}");
    }
}

fn everyday(seed: u64, rows: usize, cols: usize) -> Tensor {
    Values { seed, lowest: 120, spread: 8, mantissa_mask: 0x7f_0000, zeros_in_8: 0, signed: true }
        .tensor(rows, cols, BF16)
}

const SNAKE: Arithmetic = Arithmetic {
    fidelity: Fidelity::HiFi2,
    fp32_acc: false,
    order: Order::Snake { k_block: 1, n_block: 1, n_per_core: 2 },
};

#[test]
fn the_thread_count_changes_no_bit() {
    let (a, w) = (everyday(1, 300, 130), everyday(2, 130, 170));
    let on_threads = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            Product { a: &a, w: &w, bias: None, tile_columns: None }
                .compute(SNAKE, MatrixKernel::fastest())
                .unwrap()
        })
    };
    let alone = on_threads(1);
    for threads in [2, 7] {
        assert_eq!(difference(on_threads(threads).data(), alone.data()), None);
    }
}

#[test]
fn a_sampled_tile_has_the_bits_that_it_has_in_the_whole() {
    let (a, w) = (everyday(3, 96, 160), everyday(4, 160, 128));
    let whole = Product { a: &a, w: &w, bias: None, tile_columns: None }
        .compute(SNAKE, MatrixKernel::fastest())
        .unwrap();
    let expected = whole.sliced(0, 32, 64).unwrap().sliced(1, 96, 128).unwrap();
    let (a, w) = (a.sliced(0, 32, 64).unwrap(), w.sliced(1, 96, 128).unwrap());
    let sample = |column: usize| {
        Product { a: &a, w: &w, bias: None, tile_columns: Some(&[column]) }
            .compute(SNAKE, MatrixKernel::fastest())
            .unwrap()
    };
    assert_eq!(sample(3), expected);
    assert_ne!(sample(2), expected, "an even column sums its K blocks in the other order");
}
