//! Random calls of the operations other than the matmul. Many are near to the limits of L1.

use serde_json::{Value, json};

use crate::dice::Dice;

/// Each operation has as many turns as it is named here.
pub const TURNS: &str = "sdpa sdpa sdpa sdpa sdpa sdpa layer_norm layer_norm rms_norm rms_norm rotary \
    add mul activation typecast qkv_heads concat_heads to_memory permute reshape slice concat";

pub const OPERANDS: &[&str] = &["bf16", "bf16", "bf16", "bfp8", "bfp8", "bfp4"];
pub const FORMATS: &[&str] = &["bf16", "bf16", "bfp8", "bfp4", "fp32"];

pub fn tensor(shape: &[usize], dtype: &str, memory: &str) -> Value {
    json!({ "shape": shape, "dtype": dtype, "memory": memory })
}

impl Dice {
    pub fn memory(&mut self) -> &'static str {
        self.pick(&["dram", "l1"])
    }

    pub fn rows(&mut self) -> usize {
        self.pick(&[1, 32, 50, 128, 197, 384, 512, 1000, 1024, 2048, 4096])
    }

    /// The largest of these fill L1.
    pub fn shape(&mut self) -> [usize; 4] {
        let cols = self.pick(&[7, 64, 700, 1024, 2048, 4096]);
        [self.pick(&[1, 1, 2]), self.pick(&[1, 3, 8]), self.rows(), cols]
    }

    fn attention(&mut self) -> Value {
        let (is_causal, memory) = (!self.one_in(3), self.pick(&["dram", "dram", "l1"]));
        let (batch, kv_heads, queries) =
            (self.pick(&[1, 1, 2]), self.pick(&[1, 4, 8]), self.rows());
        let keys = if is_causal != self.one_in(20) { queries } else { self.rows() };
        let (heads, width) =
            (kv_heads * self.pick(&[1, 2, 4]), self.pick(&[32, 64, 128, 256, 384]));
        let kv = tensor(&[batch, kv_heads, keys, width], self.pick(OPERANDS), memory);
        let q = tensor(&[batch, heads, queries, width], self.pick(OPERANDS), memory);
        let mut inputs = vec![q, kv.clone(), kv];
        if self.one_in(if is_causal { 30 } else { 2 }) {
            let shape = [1, self.pick(&[1, heads]), queries, keys];
            inputs.push(tensor(&shape, self.pick(OPERANDS), self.memory()));
        }
        let [q_chunk, k_chunk] = [(); 2].map(|()| self.pick(&[32, 64, 96, 128, 128, 256, 512]));
        json!({
            "inputs": inputs, "is_causal": is_causal, "q_chunk": q_chunk, "k_chunk": k_chunk,
            // At LoFi, gr00t-bench also refuses chunks that ttnn accepts and then hangs on.
            "fidelity": self.pick(&["HiFi2", "HiFi4"]), "fp32_acc": self.one_in(3),
            "exp_approx_mode": self.one_in(2), "out_memory": self.memory(),
            "grid": self.pick(&[[11, 10], [11, 10], [8, 8], [9, 7]]),
        })
    }

    fn norm(&mut self) -> Value {
        let width = if self.one_in(2) { 128 * self.roll(64) } else { self.roll(12_000) };
        let shape = [1, self.pick(&[1, 1, 2, 4]), self.rows(), width];
        let x = tensor(&shape, self.pick(OPERANDS), self.memory());
        let [weight, bias] = [4, 2].map(|odds| {
            let vector = tensor(&[1, width], self.pick(&["bf16", "bf16", "bfp8"]), self.memory());
            (!self.one_in(odds)).then_some(vector)
        });
        json!({ "inputs": [x, weight, bias], "fp32_acc": self.one_in(2), "out_memory": self.memory() })
    }

    /// Heads are whole tiles, since gr00t-bench refuses the others, which ttnn garbles.
    pub fn call(&mut self, op: &str) -> Value {
        let (shape, dtype, memory) = (self.shape(), self.pick(FORMATS), self.memory());
        let (x, [batch, _, rows, cols]) = (tensor(&shape, dtype, memory), shape);
        let (heads, width) = (self.pick(&[1, 4, 12, 32]), self.pick(&[32, 64, 128, 192, 256, 512]));
        let (axis, out_memory) = (self.roll(4) - 1, self.memory());
        let mut case = match op {
            "sdpa" => self.attention(),
            "layer_norm" | "rms_norm" => self.norm(),
            "rotary" => {
                let x = tensor(&[1, heads, rows, width], self.pick(OPERANDS), memory);
                let table = tensor(&[1, 1, rows, width], self.pick(&OPERANDS[..4]), self.memory());
                json!({ "inputs": [x, table, table], "out_memory": out_memory })
            }
            "add" | "mul" => {
                let b = self.pick(&[shape, [1, 1, 1, cols]]);
                let inputs = [x, tensor(&b, self.pick(FORMATS), self.memory())];
                json!({ "inputs": inputs, "out_dtype": self.pick(FORMATS), "out_memory": out_memory })
            }
            "activation" => {
                let function = self.pick(&["relu", "silu", "gelu", "gelu_approx", "gelu_tanh"]);
                return json!({ "op": function, "inputs": [x], "out_memory": out_memory });
            }
            "typecast" => json!({ "inputs": [x], "dtype": self.pick(FORMATS) }),
            "qkv_heads" => {
                let kv_heads = self.part(heads, 8);
                let x = tensor(&[batch, 1, rows, (heads + 2 * kv_heads) * width], dtype, memory);
                json!({ "inputs": [x], "heads": heads, "kv_heads": kv_heads })
            }
            "concat_heads" => {
                json!({ "inputs": [tensor(&[batch, heads, rows, width], dtype, memory)] })
            }
            "to_memory" => json!({ "inputs": [x], "to": self.destination(shape) }),
            "permute" => {
                let orders = [[0, 1, 2, 3], [1, 0, 2, 3], [0, 1, 3, 2], [1, 0, 3, 2], [0, 2, 1, 3]];
                json!({ "inputs": [x], "order": self.pick(&orders) })
            }
            "reshape" => {
                let all = batch * shape[1];
                let shapes = [[all, rows, cols], [1, all * rows, cols], [all, cols, rows]];
                json!({ "inputs": [x], "shape": self.pick(&shapes) })
            }
            "slice" => {
                let end = self.roll(shape[axis]);
                let start = self.roll(end) - 1;
                let start = self.pick(&[0, start / 32 * 32, start]);
                json!({ "inputs": [x], "axis": axis, "start": start, "end": end })
            }
            "concat" => json!({ "inputs": vec![x; self.roll(3)], "axis": axis }),
            _ => panic!("there are no dice for {op}"),
        };
        case["op"] = op.into();
        case
    }

    fn destination(&mut self, [batch, heads, rows, cols]: [usize; 4]) -> Value {
        let sharded = ["l1_width_sharded", "l1_height_sharded", "l1_block_sharded"];
        let placement = match self.roll(4) {
            1 => return json!({ "placement": self.memory() }),
            2 => "dram_width_sharded",
            _ => self.pick(&sharded),
        };
        let grid = if placement.starts_with("dram") { [8, 1] } else { self.grid() };
        let tiles = [batch * heads * rows.div_ceil(32), cols.div_ceil(32)];
        json!({ "placement": placement, "shard": self.shard(placement, tiles, grid, false) })
    }
}
