//! The emulator's rate with every output computed: `cargo bench --bench matrix_unit`.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use gr00t_bench::hardware::{DType, Fidelity};
use gr00t_bench::metrics::median;
use gr00t_bench::tensix::formats::upload;
use gr00t_bench::tensix::matmul::{Arithmetic, Order, Product};
use gr00t_bench::tensix::matrix::MatrixKernel;
use gr00t_bench::tensor::distribution::Distribution;
use gr00t_bench::views::console;

const M: usize = 1024;
const K: usize = 2048;
const N: usize = 2048;
const RUNS: usize = 9;

/// The median rate in G multiply-adds a second, on all cores.
fn rate(mut product: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut rates = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        product()?;
        rates.push((M * K * N) as f64 / started.elapsed().as_nanos() as f64);
    }
    Ok(median(&rates).unwrap_or_default())
}

fn main() -> Result<()> {
    let a = upload(&Distribution::Normal.activations(0, &Vec::from_iter(0..M), K), DType::Bf16);
    let w = upload(&Distribution::Normal.weights(0, K, &Vec::from_iter(0..N)), DType::Bfp8);
    let product = Product { a: &a, w: &w, bias: None, tile_columns: None };
    let mut lines = Vec::new();

    // The scalar and portable kernels would take minutes.
    let is_fast = |kernel: &MatrixKernel| !["scalar", "portable"].contains(&kernel.name());
    for kernel in MatrixKernel::available().into_iter().rev().filter(is_fast) {
        for (fidelity, fp32_acc) in
            Fidelity::ALL.iter().flat_map(|&own| [(own, false), (own, true)])
        {
            let arithmetic = Arithmetic { fidelity, fp32_acc, order: Order::Straight };
            let rate =
                rate(|| product.compute(arithmetic, kernel).map(|sums| drop(black_box(sums))))?;
            lines.push(vec![
                kernel.name().into(),
                fidelity.to_string(),
                fp32_acc.to_string(),
                format!("{rate:.1}"),
            ]);
        }
    }
    console::print(format_args!("{M}x{K}x{N}, G multiply-adds a second"))?;
    console::print(console::table(&["kernel", "fidelity", "fp32_acc", "rate"], lines))
}
