//! The emulator's rate on 128x2048x2048 with every output computed: `cargo bench --bench matrix_unit`.

use std::time::Instant;

use anyhow::Result;
use gr00t_bench::console;
use gr00t_bench::hardware::{DType, Fidelity};
use gr00t_bench::metrics::median;
use gr00t_bench::tensix::formats::upload;
use gr00t_bench::tensix::matmul::{Arithmetic, Order, Product};
use gr00t_bench::tensix::matrix::Kernel;
use gr00t_bench::workload::matmul::Distribution;

const M: usize = 128;
const K: usize = 2048;
const N: usize = 2048;

/// Tenstorrent's simulator at HiFi2 on one AVX2 core, in G multiply-adds a second.
const SIMULATOR_RATE: f64 = 0.12;

fn main() -> Result<()> {
    let a = upload(&Distribution::Normal.activations(0, &Vec::from_iter(0..M), K), DType::Bf16);
    let w = upload(&Distribution::Normal.weights(0, K, &Vec::from_iter(0..N)), DType::Bf16);
    let product = Product { a: &a, w: &w, bias: None, tile_columns: None };
    let mut lines = Vec::new();
    for kernel in Kernel::available() {
        let is_slow = matches!(kernel, Kernel::Scalar | Kernel::Portable);
        let (fidelities, runs) =
            if is_slow { (&[Fidelity::HiFi2][..], 1) } else { (Fidelity::ALL, 101) };
        for (fidelity, fp32_acc) in
            fidelities.iter().flat_map(|&fidelity| [(fidelity, false), (fidelity, true)])
        {
            let rate =
                |_| {
                    let started = Instant::now();
                    std::hint::black_box(product.compute(
                        Arithmetic { fidelity, fp32_acc, order: Order::Straight },
                        kernel,
                    )?);
                    anyhow::Ok((M * K * N) as f64 / started.elapsed().as_secs_f64() / 1e9)
                };
            let rates = (0..runs).map(rate).collect::<Result<Vec<f64>>>()?;
            let typical = median(&rates).unwrap_or_default();
            lines.push(vec![
                kernel.name().into(),
                fidelity.to_string(),
                fp32_acc.to_string(),
                format!("{typical:.2}"),
                format!("{:.2}", rates.iter().copied().fold(0.0, f64::max)),
                if fidelity == Fidelity::HiFi2 {
                    format!("{:.0}", typical / SIMULATOR_RATE)
                } else {
                    "-".into()
                },
            ]);
        }
    }
    console::print(format_args!(
        "{M}x{K}x{N} on {} threads, G multiply-adds a second",
        rayon::current_num_threads()
    ))?;
    console::print(console::table(
        &["kernel", "fidelity", "fp32_acc", "median", "best", "x simulator"],
        lines,
    ))
}
