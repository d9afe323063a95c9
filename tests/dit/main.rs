//! `dit-block` and `dit-plan`.

#[path = "../common/mod.rs"]
mod common;
mod files;
mod layers;
mod placements;
mod plan;
mod real_size;
mod stack;
mod timing;
mod variants;

use std::collections::BTreeMap;
use std::path::Path;

use common::{Finished, Folder, golden};
use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{TensorFile, write_safetensors};
use serde_json::Value;

type Tensors = BTreeMap<String, Tensor>;

const WEIGHTS: &str = "checkpoint/model.safetensors";
const TAPS: &str = "taps/all.safetensors";
const PRECISE: &str = "bf16_HiFi4_fp32acc";

fn read_tensors(path: impl AsRef<Path>) -> Tensors {
    let file = TensorFile::open(path.as_ref()).unwrap();
    file.names().into_iter().map(|name| (name.clone(), file.read(&name).unwrap())).collect()
}

fn write_tensors(path: &Path, tensors: &Tensors) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let named: Vec<_> = tensors.iter().map(|(name, tensor)| (name.clone(), tensor)).collect();
    write_safetensors(path, &named, &[]).unwrap();
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// A copy of the four-block diffusers model in `golden/dit/tiny`, with its taps at t = 0 and 250.
struct Tiny(Folder);

impl Tiny {
    fn new() -> Self {
        let folder = Folder::new();
        for (from, to) in [
            (WEIGHTS, WEIGHTS),
            ("checkpoint/config.json", "checkpoint/config.json"),
            ("taps.safetensors", TAPS),
        ] {
            std::fs::create_dir_all(folder.path(to).parent().unwrap()).unwrap();
            std::fs::copy(golden(&format!("dit/tiny/{from}")), folder.path(to)).unwrap();
        }
        Self(folder)
    }

    fn edit(self, file: &str, change: impl FnOnce(&mut Tensors)) -> Self {
        let mut tensors = read_tensors(self.0.path(file));
        change(&mut tensors);
        write_tensors(&self.0.path(file), &tensors);
        self
    }

    fn configure(self, change: impl FnOnce(&mut Value)) -> Self {
        let mut config = self.0.json("checkpoint/config.json");
        change(&mut config);
        self.0.write("checkpoint/config.json", config.to_string());
        self
    }

    fn run(&self, line: &str) -> Finished {
        self.0.emulate(&format!("{line} --checkpoint checkpoint --golden taps --out report.json"))
    }

    /// The results of a `dit-block` run that must succeed.
    #[track_caller]
    fn results(&self, flags: &str) -> Value {
        self.run(&format!("dit-block {flags}")).exits(0);
        self.0.json("report.json")["results"].take()
    }

    /// The row of the most precise variant.
    #[track_caller]
    fn precise(&self, flags: &str) -> Value {
        self.results(&format!("--variants {PRECISE} {flags}"))[format!("variant_{PRECISE}")].take()
    }
}
