//! `predict` and the exported configs against ttnn: its recorded verdicts, and the mock device.

mod common;

use std::process::Command;

use common::{Finished, Folder, golden, json_lines};
use gr00t_bench::tensor::random::Stream;
use serde_json::{Value, json};

/// Where ttnn 0.81.1 puts a core's first buffer: any overflow's figure less the buffers' sizes.
const FIRST_BUFFER: u64 = 111_744;

fn numbers(text: &str) -> Vec<u64> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter_map(|word| word.parse().ok()).collect()
}

/// Holds `predict` to the `error` of each line, and to its `buffers` where it has them.
fn assert_agrees(path: &str) {
    let verdicts = json_lines(&std::fs::read_to_string(path).unwrap());
    let predicted = json_lines(&Folder::new().run(&format!("predict '{path}'")).exits(0).stdout);
    assert_eq!(predicted.len(), verdicts.len());
    for (ours, theirs) in predicted.iter().zip(&verdicts) {
        let both = format!("\n{ours}\n{theirs}");
        assert_eq!(ours["error"].is_null(), theirs["error"].is_null(), "{both}");
        if let Some((_, figures)) = theirs["error"].as_str().and_then(|e| e.split_once("grow to")) {
            assert_eq!(numbers(ours["error"].as_str().unwrap()), numbers(figures), "{both}");
            assert_eq!(ours["l1_bytes"], numbers(figures)[0], "{both}");
            assert!(ours["predicted_us"].as_f64().unwrap() > 0.0, "{both}");
        }
        let Some(buffers) = theirs["buffers"].as_array().filter(|sizes| !sizes.is_empty()) else {
            continue;
        };
        let sizes: Vec<u64> = buffers.iter().map(|size| size.as_u64().unwrap()).collect();
        assert_eq!(ours["l1_bytes"], FIRST_BUFFER + sizes.iter().sum::<u64>(), "{both}");
        if theirs["config"]["family"] == "auto" {
            // The third buffer is the output block, which with the total fixes the K block.
            let side = |side: usize| ours["config"]["out_block"][side].as_u64().unwrap();
            let tile = match theirs["out_dtype"].as_str() {
                Some("bfp8") => 1088,
                Some("bfp4") => 576,
                _ => 2048,
            };
            assert_eq!(side(0) * side(1) * tile, sizes[2], "{both}");
        }
    }
}

#[test]
fn recorded_verdicts_and_bytes_are_reproduced() {
    for file in ["random-configs", "default-sweep", "mock-verdicts"] {
        assert_agrees(&golden(&format!("matmul/{file}.jsonl")));
    }
}

struct Dice(Stream, u64);

impl Dice {
    /// From 1 to `most`.
    fn roll(&mut self, most: usize) -> usize {
        self.1 += 1;
        1 + self.0.below(self.1, most)
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.roll(count) == 1
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(choices.len()) - 1]
    }

    /// Nearly always a divisor of `whole`.
    fn part(&mut self, whole: usize, most: usize) -> usize {
        let divisors: Vec<usize> = (1..=most).filter(|part| whole.is_multiple_of(*part)).collect();
        if self.one_in(20) { self.roll(most) } else { self.pick(&divisors) }
    }

    /// Mostly an even share.
    fn share(&mut self, tiles: usize, cores: usize) -> usize {
        let even = tiles.div_ceil(cores);
        if self.one_in(5) { self.roll(2 * even + 2) } else { even }
    }

    fn config(&mut self, family: &str, [mt, kt, nt]: [usize; 3]) -> Value {
        let grid = if self.one_in(2) { [11, 10] } else { [self.roll(12), self.roll(11)] };
        let flag = self.one_in(2);
        let (direction, [along_m, along_n]) = match (family, flag) {
            ("auto", _) => return json!({ "family": family }),
            ("minimal", _) => {
                let [m, k, n] = [16; 3].map(|most| self.roll(most));
                return json!({
                    "family": family, "grid": grid, "M_block": m, "K_block": k, "N_block": n,
                    "subblock": [self.part(m, 4), self.part(n, 4)],
                });
            }
            ("mcast2d", true) => ("transpose_mcast", grid),
            ("mcast2d", false) => ("transpose_mcast", [grid[1], grid[0]]),
            (_, true) => ("mcast_in0", [1, grid[0] * grid[1]]),
            (_, false) => ("mcast_in0", [grid[0] * grid[1], 1]),
        };
        let per_core = [self.share(mt, along_m), self.share(nt, along_n)];
        let block =
            if self.one_in(2) { per_core } else { per_core.map(|side| self.part(side, 32)) };
        json!({
            "family": family, "grid": grid, direction: flag, "in0_block_w": self.part(kt, 32),
            "per_core_M": per_core[0], "per_core_N": per_core[1], "out_block": block,
            "out_subblock": [self.part(block[0], 4), self.part(block[1], 4)],
        })
    }

    fn case(&mut self, family: &str) -> Value {
        let tiles =
            [(); 3].map(|()| self.pick(&[1, 2, 3, 4, 8, 11, 22, 33, 48, 64, 135, 176, 384]));
        let [m, k, n] = tiles.map(|count| 32 * count - self.pick(&[0, 0, 0, 5, 16]));
        let [a, w, out] = [(); 3].map(|()| self.pick(&["bf16", "bf16", "bfp8", "bfp4"]));
        // A batch's bias is a second operation, whose buffers would be listed with the matmul's.
        let (batch, bias) = if self.one_in(10) { (2, false) } else { (1, self.one_in(2)) };
        json!({
            "M": m, "K": k, "N": n, "batch": batch, "bias": bias, "a_dtype": a, "w_dtype": w,
            "out_dtype": out, "fidelity": self.pick(&["LoFi", "HiFi2", "HiFi4"]),
            "fp32_acc": self.one_in(2), "packer_l1_acc": self.one_in(2),
            "config": self.config(family, tiles),
        })
    }
}

fn run_python(folder: &Folder, script: &str, arguments: [&str; 2]) {
    let python = std::env::var_os("GR00T_BENCH_PYTHON").expect("set GR00T_BENCH_PYTHON");
    let mut command = Command::new(python);
    command.arg(format!("{}/tests/mock/{script}", env!("CARGO_MANIFEST_DIR"))).args(arguments);
    Finished::of(command.current_dir(folder.path(".")).env("TT_LOGGER_LEVEL", "error")).exits(0);
}

#[test]
#[ignore = "needs ttnn and its mock device"]
fn ttnn_agrees_on_fresh_random_configs() {
    let (folder, mut dice) = (Folder::new(), Dice(Stream::new(4, "legality"), 0));
    let families = ["auto", "mcast2d", "mcast1d", "minimal"];
    let cases = families.iter().cycle().take(400).map(|family| dice.case(family).to_string());
    folder.write("cases.jsonl", cases.collect::<Vec<_>>().join("\n"));
    run_python(&folder, "verdicts.py", ["cases.jsonl", "verdicts.jsonl"]);

    let path = folder.path("verdicts.jsonl");
    let verdicts = json_lines(&std::fs::read_to_string(&path).unwrap());
    for family in families {
        for bias in [false, true] {
            let is_kind =
                |case: &&Value| case["config"]["family"] == family && case["bias"] == bias;
            let sized = verdicts.iter().filter(is_kind).filter(|case| case["buffers"][0].is_u64());
            assert!(sized.count() >= 5, "too few legal {family} cases to mean anything");
        }
    }
    assert_agrees(path.to_str().unwrap());
}

#[test]
#[ignore = "needs ttnn and its mock device"]
fn ttnn_runs_every_exported_entry() {
    let folder = Folder::new();
    let shapes = "--shape 32x96x4096 --shape 197x160x4304 --shape 4096x64x64 --shape 2048x64x12288";
    for (index, line) in [
        "tune --presets lofi_fp32acc",
        "tune --families mcast2d --bias --dtypes bf16 --fidelities HiFi4",
        "tune --families mcast1d --a-dtypes bfp8 --dtypes bfp8 --fidelities HiFi2",
        "tune --families minimal --bias --dtypes bfp8 --fidelities HiFi2",
        "prefill-matmul --families auto --dtypes bfp8",
    ]
    .iter()
    .enumerate()
    {
        folder.emulate(&format!("{line} {shapes} --out {index}.json")).exits(0);
        let module = folder.run(&format!("export {index}.json --format ttnn")).exits(0).stdout;
        folder.write("configs.py", module);
        run_python(&folder, "run_export.py", ["configs.py", "names.json"]);
        assert_eq!(folder.json("names.json").as_array().unwrap().len(), 4, "{line}");
    }
}
