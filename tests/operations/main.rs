//! The operations other than the matmul: their predicted times, `op`, and attention's LLM axes.

#[path = "../common/mod.rs"]
mod common;

mod attention;
mod decoder;
mod normalising;
mod sweep;
mod times;

use common::{Folder, golden};
use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{TensorFile, write_safetensors};
use serde_json::Value;

fn number(row: &Value, key: &str) -> f64 {
    row[key].as_f64().unwrap_or_else(|| panic!("no {key} in {row}"))
}

/// A case that was recorded on the simulator.
struct Recorded {
    keys: Value,
    /// Each input has its role's name.
    inputs: Vec<(String, Tensor)>,
    output: Tensor,
}

impl Recorded {
    fn all(file: &str) -> Vec<Self> {
        let file =
            TensorFile::open(golden(&format!("vectors/{file}.safetensors")).as_ref()).unwrap();
        let cases: Vec<Value> = serde_json::from_str(file.metadata("cases").unwrap()).unwrap();
        let read = |keys: Value| {
            let input = |(role, name): (&String, &Value)| {
                (role.clone(), file.read(name.as_str().unwrap()).unwrap())
            };
            let inputs = keys["inputs"].as_object().unwrap().iter().map(input).collect();
            let output = file.read(&format!("expected.{}", keys["id"].as_str().unwrap())).unwrap();
            Self { keys, inputs, output }
        };
        cases.into_iter().map(read).collect()
    }

    /// Returns a folder with the inputs in `in.safetensors`.
    fn folder(&self) -> Folder {
        let tensors =
            Vec::from_iter(self.inputs.iter().map(|(role, tensor)| (role.clone(), tensor)));
        let folder = Folder::new();
        write_safetensors(&folder.path("in.safetensors"), &tensors, &[]).unwrap();
        folder
    }

    /// Returns each flag with the value of its key, which is false if the case lacks it.
    fn flags(&self, flags: &[(&str, &str)]) -> String {
        let value = |key: &str| self.keys.get(key).unwrap_or(&Value::Bool(false));
        flags.iter().map(|(flag, key)| format!(" --{flag} {}", value(key))).collect()
    }
}
