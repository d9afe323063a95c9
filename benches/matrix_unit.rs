//! The emulator's rate with every output computed, beside sgemm's: `cargo bench --bench matrix_unit`.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use gr00t_bench::hardware::{DType, Fidelity};
use gr00t_bench::metrics::median;
use gr00t_bench::tensix::formats::upload;
use gr00t_bench::tensix::matmul::{Arithmetic, Order, Product};
use gr00t_bench::tensix::matrix::MatrixKernel;
use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::distribution::Distribution;
use gr00t_bench::tensor::files::write_safetensors;
use gr00t_bench::views::console;
use serde_json::json;

const M: usize = 1024;
const K: usize = 2048;
const N: usize = 2048;
const RUNS: usize = 9;

/// G multiply-adds a second, on all cores.
fn rate(product: &mut impl FnMut() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    product()?;
    Ok((M * K * N) as f64 / started.elapsed().as_nanos() as f64)
}

#[allow(unsafe_code)]
fn sgemm(a: &Tensor, w: &Tensor, output: &mut [f32]) {
    assert_eq!([a.data().len(), w.data().len(), output.len()], [M * K, K * N, M * N]);
    let (a, w, output) = (a.data().as_ptr(), w.data().as_ptr(), output.as_mut_ptr());
    let (k, n, threads) = (K as isize, N as isize, gemm::Parallelism::Rayon(0));
    // SAFETY: the three matrices are row-major, and their sizes were just checked.
    unsafe {
        gemm::gemm(
            M, N, K, output, 1, n, false, a, 1, k, w, 1, n, 0.0, 1.0, false, false, false, threads,
        );
    }
}

/// The medians of `product`'s rate and of sgemm's, and their ratio. The two take turns, so that a busy
/// host slows both.
fn beside_sgemm(
    a: &Tensor,
    w: &Tensor,
    mut product: impl FnMut() -> Result<()>,
) -> Result<[String; 3]> {
    let mut output = vec![0.0; M * N];
    let mut reference = || {
        sgemm(a, w, black_box(&mut output));
        Ok(())
    };
    let (mut own, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        own.push(rate(&mut product)?);
        theirs.push(rate(&mut reference)?);
    }
    let [own, theirs] = [own, theirs].map(|rates| median(&rates).unwrap_or_default());
    Ok([format!("{own:.1}"), format!("{theirs:.1}"), format!("{:.3}", own / theirs)])
}

/// The whole `replay` command, with its start-up and both files.
fn replay(a: &Tensor, w: &Tensor, packer_l1_acc: bool) -> Result<[String; 3]> {
    let folder = tempfile::tempdir()?;
    let [cases, results] =
        ["cases", "results"].map(|name| folder.path().join(format!("{name}.safetensors")));
    let case = json!([{
        "id": "product", "op": "matmul", "inputs": {"a": "a", "w": "w"}, "config": {"family": "auto"},
        "a_dtype": "bf16", "w_dtype": "bfp8", "fidelity": "HiFi2", "fp32_acc": true, "packer_l1_acc": packer_l1_acc,
    }]);
    let metadata = [("format", "gr00t-bench-vectors/1"), ("cases", &case.to_string())];
    write_safetensors(&cases, &[("a".into(), a), ("w".into(), w)], &metadata)?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_gr00t-bench"));
    command
        .args(["replay", "--backend", "emulator", "--out"])
        .args([results, cases])
        .stdout(Stdio::null());
    beside_sgemm(a, w, || {
        let output = command.output()?;
        ensure!(output.status.success(), "replay: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })
}

fn main() -> Result<()> {
    let a = upload(&Distribution::Normal.activations(0, &Vec::from_iter(0..M), K), DType::Bf16);
    let w = upload(&Distribution::Normal.weights(0, K, &Vec::from_iter(0..N)), DType::Bfp8);
    let product = Product { a: &a, w: &w, bias: None, tile_columns: None };
    let mut lines = Vec::new();
    let mut add = |what: &str, fidelity: Fidelity, fp32_acc: bool, rates: [String; 3]| {
        lines.push([[what.into(), fidelity.to_string(), fp32_acc.to_string()], rates].concat());
    };
    add("replay", Fidelity::HiFi2, true, replay(&a, &w, false)?);
    add("replay, packer_l1_acc", Fidelity::HiFi2, true, replay(&a, &w, true)?);

    // The scalar and portable kernels would take minutes.
    let is_fast = |kernel: &MatrixKernel| !["scalar", "portable"].contains(&kernel.name());
    for kernel in MatrixKernel::available().into_iter().rev().filter(is_fast) {
        for (fidelity, fp32_acc) in
            Fidelity::ALL.iter().flat_map(|&own| [(own, false), (own, true)])
        {
            let arithmetic = Arithmetic { fidelity, fp32_acc, order: Order::Straight };
            let rates = beside_sgemm(&a, &w, || {
                product.compute(arithmetic, kernel).map(|sums| drop(black_box(sums)))
            })?;
            add(kernel.name(), fidelity, fp32_acc, rates);
        }
    }
    console::print(format_args!("{M}x{K}x{N}, G multiply-adds a second"))?;
    console::print(console::table(
        &["run", "fidelity", "fp32_acc", "rate", "sgemm", "ratio"],
        lines,
    ))
}
