//! The emulator's rate with every output computed, beside sgemm's: `cargo bench --bench matrix_unit`.

use std::hint::black_box;

use anyhow::Result;
use gr00t_bench::console;
use gr00t_bench::hardware::{DType, Fidelity};
use gr00t_bench::metrics::median;
use gr00t_bench::tensix::formats::upload;
use gr00t_bench::tensix::matmul::{Arithmetic, Order, Product};
use gr00t_bench::tensix::matrix::Kernel;
use gr00t_bench::tensor::product::view;
use gr00t_bench::workload::matmul::Distribution;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

const M: usize = 256;
const K: usize = 2048;
const N: usize = 2048;
const RUNS: usize = 5;

/// G multiply-adds for each second of CPU time, which other work on the host disturbs less than wall time.
fn rate<T>(product: impl FnOnce() -> Result<T>) -> Result<f64> {
    let spent = || getrusage(UsageWho::RUSAGE_SELF).map(|own| own.user_time() + own.system_time());
    let before = spent()?;
    black_box(product()?);
    Ok((M * K * N) as f64 / (spent()? - before).num_nanoseconds() as f64)
}

fn main() -> Result<()> {
    let a = upload(&Distribution::Normal.activations(0, &Vec::from_iter(0..M), K), DType::Bf16);
    let w = upload(&Distribution::Normal.weights(0, K, &Vec::from_iter(0..N)), DType::Bfp8);
    let product = Product { a: &a, w: &w, bias: None, tile_columns: None };
    let mut lines = Vec::new();
    for kernel in Kernel::available().into_iter().rev() {
        let is_slow = ["scalar", "portable"].contains(&kernel.name());
        let (fidelities, runs) =
            if is_slow { (&[Fidelity::HiFi2][..], 1) } else { (Fidelity::ALL, RUNS) };
        for (fidelity, fp32_acc) in
            fidelities.iter().flat_map(|&fidelity| [(fidelity, false), (fidelity, true)])
        {
            let arithmetic = Arithmetic { fidelity, fp32_acc, order: Order::Straight };
            let (mut emulated, mut sgemm) = (Vec::new(), Vec::new());
            for _ in 0..runs {
                emulated.push(rate(|| product.compute(arithmetic, kernel))?);
                sgemm.push(rate(|| Ok(view(a.data(), K).dot(&view(w.data(), N))))?);
            }
            let [emulated, sgemm] = [emulated, sgemm].map(|all| median(&all).unwrap_or_default());
            lines.push(vec![
                kernel.name().into(),
                fidelity.to_string(),
                fp32_acc.to_string(),
                format!("{emulated:.2}"),
                format!("{sgemm:.1}"),
                format!("{:.3}", emulated / sgemm),
            ]);
        }
    }
    console::print(format_args!("{M}x{K}x{N}, G multiply-adds a CPU second"))?;
    console::print(console::table(
        &["kernel", "fidelity", "fp32_acc", "rate", "sgemm", "ratio"],
        lines,
    ))
}
