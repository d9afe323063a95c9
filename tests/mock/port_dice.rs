//! Random calls of the operations that ports use beside a transformer layer's, and of sharded ones.

use serde_json::{Value, json};

use crate::call_dice::{FORMATS, OPERANDS, tensor};
use crate::dice::Dice;

/// Each operation has as many turns as it is named here.
pub const TURNS: &str = "layer_norm layer_norm layer_norm layer_norm rms_norm rms_norm rms_norm \
    softmax softmax softmax subtract divide function rdiv reduction embedding qkv_heads_decode \
    concat_heads_decode rotary_llama fill_cache update_cache paged_update_cache sdpa_decode \
    sdpa_decode repeat pad clone to_layout full_like create";

const BLOCK: &str = "l1_block_sharded";
const HEIGHT: &str = "l1_height_sharded";
const WIDTH: &str = "l1_width_sharded";

fn in_rows(shape: &[usize], dtype: &str) -> Value {
    json!({ "shape": shape, "dtype": dtype, "row_major": true })
}

/// One shard of this many tiles for each user.
fn by_user(shape: [usize; 4], dtype: &str, users: usize, tiles: [usize; 2]) -> Value {
    let shard = json!({ "grid": [users.min(8), users.div_ceil(8)], "shape": tiles });
    json!({ "shape": shape, "dtype": dtype, "memory": HEIGHT, "shard": shard })
}

impl Dice {
    fn sharded(&mut self, shape: [usize; 4], dtype: &str, placement: &str) -> Value {
        let tiles = [shape[0] * shape[1] * shape[2].div_ceil(32), shape[3].div_ceil(32)];
        let fitting = [self.part(tiles[1], 11), self.part(tiles[0], 10)];
        let grid = match placement {
            _ if self.one_in(5) => self.grid(),
            WIDTH => [fitting[0], self.part(tiles[1].div_ceil(fitting[0]), 10)],
            HEIGHT => [self.part(tiles[0].div_ceil(fitting[1]), 11), fitting[1]],
            _ => fitting,
        };
        let turned = placement == BLOCK && self.one_in(4);
        let shard = self.shard(placement, tiles, grid, turned);
        json!({ "shape": shape, "dtype": dtype, "memory": placement, "shard": shard })
    }

    fn subblock_of(&mut self, x: &Value) -> usize {
        let most = self.pick(&[4, 4, 8, 12]);
        self.part(x["shard"]["shape"][1].as_u64().unwrap_or(1) as usize, most)
    }

    fn any_norm(&mut self) -> Value {
        let width = self.pick(&[64, 200, 768, 1000, 1024, 1536, 2048, 4096]);
        let (shape, dtype) = ([self.pick(&[1, 1, 2]), 1, self.rows(), width], self.pick(FORMATS));
        let placement =
            self.pick(&[BLOCK, BLOCK, BLOCK, BLOCK, WIDTH, WIDTH, HEIGHT, "dram", "l1"]);
        let is_sharded = placement.ends_with("sharded");
        let x = match is_sharded {
            true => self.sharded(shape, dtype, placement),
            false if self.one_in(4) => in_rows(&shape, self.pick(&["bf16", "fp32"])),
            false => tensor(&shape, dtype, placement),
        };
        let in_pieces = self.one_in(3);
        let [weight, bias] = [5, 2].map(|odds| {
            let vector = match in_pieces != self.one_in(20) {
                true => in_rows(&[1, 1, width.div_ceil(32), 32], self.pick(&["bf16", "fp32"])),
                false => tensor(&[1, width], self.pick(&["bf16", "bf16", "bfp8", "fp32"]), "dram"),
            };
            (!self.one_in(odds)).then_some(vector)
        });
        let residual = if self.one_in(10) { tensor(&shape, "bf16", "dram") } else { x.clone() };
        let inputs = json!([x, weight, bias, self.one_in(3).then_some(residual)]);
        let mut case = json!({ "inputs": inputs, "fp32_acc": self.one_in(2) });
        if is_sharded {
            case["subblock_w"] = self.subblock_of(&x).into();
            case["in_place"] = self.one_in(3).into();
        }
        case
    }

    fn softmax(&mut self) -> Value {
        let (mut shape, dtype) = (self.shape(), self.pick(FORMATS));
        let (has_mask, is_causal) = (self.one_in(2), self.one_in(2));
        let mut case = json!({ "fp32_acc": self.one_in(2), "numeric_stable": self.one_in(2) });
        let x = if self.one_in(3) {
            shape[2..].copy_from_slice(&[self.pick(&[32, 128, 384]), self.pick(&[64, 384, 1024])]);
            let mut x = self.sharded(shape, dtype, HEIGHT);
            x["shard"]["shape"][1] = (shape[3] / 32).into();
            (case["subblock_w"], case["in_place"]) = (self.subblock_of(&x).into(), true.into());
            x
        } else {
            case["dim"] = if has_mask { -1 } else { self.pick(&[-1, -1, -2, 1]) }.into();
            case["in_place"] = (case["dim"] == -1 && self.one_in(2)).into();
            tensor(&shape, dtype, self.memory())
        };
        let mask = [shape[0], 1, if is_causal { shape[2] } else { 32 }, shape[3]];
        let mask = tensor(&mask, self.pick(&OPERANDS[..4]), "dram");
        case["inputs"] = json!([x, has_mask.then_some(mask)]);
        case["is_causal_mask"] = (has_mask && is_causal).into();
        case
    }

    fn decoding(&mut self, op: &str) -> Value {
        let (users, kv_heads) = (self.pick(&[1, 2, 8, 32]), self.pick(&[1, 2, 8]));
        let (heads, width) = (kv_heads * self.pick(&[1, 3, 4]), self.pick(&[32, 64, 128, 256]));
        let (length, dtype) = (self.pick(&[64, 256, 1024]), self.pick(FORMATS));
        let cache = tensor(&[users, kv_heads, length, width], dtype, "dram");
        let (own, tiles) = (self.pick(&["bf16", "bf16", "bf16", "fp32", "bfp8"]), [1, width / 32]);
        let (positions, fp32_acc) = (in_rows(&[users], "int32"), self.one_in(2));
        let pages = self.one_in(3).then(|| in_rows(&[users, 4], "int32"));
        match op {
            "qkv_heads_decode" => {
                let x = tensor(&[1, 1, users, (heads + 2 * kv_heads) * width], own, self.memory());
                json!({ "inputs": [x], "heads": heads, "kv_heads": kv_heads })
            }
            "concat_heads_decode" => {
                json!({ "inputs": [by_user([1, users, heads, width], own, users, tiles)] })
            }
            "rotary_llama" if self.one_in(2) => {
                let x = by_user([1, users, heads, width], own, users, tiles);
                let table = by_user([1, users, 1, width], "bf16", users, tiles);
                let turn = by_user([1, 1, users * 32, 32], "bf16", users, [1, 1]);
                json!({ "inputs": [x, table, table, turn], "is_decode_mode": true, "fp32_acc": fp32_acc })
            }
            "rotary_llama" => {
                let [x, table, turn] = [[heads, length, width], [1, length, width], [1, 32, 32]]
                    .map(|[count, rows, cols]| tensor(&[1, count, rows, cols], "bf16", "dram"));
                json!({ "inputs": [x, table, table, turn], "fp32_acc": fp32_acc })
            }
            "fill_cache" => {
                let x = tensor(&[1, kv_heads, self.roll(length), width], dtype, self.memory());
                json!({ "inputs": [cache, x, pages], "batch_idx": users - 1 })
            }
            "update_cache" => {
                let x = tensor(&[1, kv_heads, users, width], own, self.memory());
                json!({ "inputs": [cache, x], "update_idx": 5, "fp32_acc": fp32_acc })
            }
            "paged_update_cache" => {
                let x = by_user([1, users, kv_heads, width], own, users, tiles);
                json!({ "inputs": [cache, x, pages, positions], "fp32_acc": fp32_acc })
            }
            _ => {
                let q = tensor(&[1, users, heads, width], self.pick(&OPERANDS[..4]), "dram");
                let cache = tensor(&[users, kv_heads, length, width], self.pick(OPERANDS), "dram");
                json!({
                    "inputs": [q, cache, cache, positions, pages], "fp32_acc": fp32_acc,
                    "k_chunk": self.pick(&[32, 64, 128, 512]), "grid": self.pick(&[[11, 10], [8, 8], [8, 4]]),
                    "max_cores_per_head_batch": self.pick(&[1, 4, 16, 110]),
                })
            }
        }
    }

    pub fn port_call(&mut self, op: &'static str) -> Value {
        let (shape, dtype, memory) = (self.shape(), self.pick(FORMATS), self.memory());
        let (x, [_, _, rows, cols]) = (tensor(&shape, dtype, memory), shape);
        let op = match op {
            "function" => self.pick(&["exp", "rsqrt_approx", "sigmoid", "tanh", "square", "pow3"]),
            "reduction" => self.pick(&["sum", "mean", "max"]),
            "create" => self.pick(&["zeros", "ones", "full", "arange"]),
            op => op,
        };
        let mut case = match op {
            "layer_norm" | "rms_norm" => self.any_norm(),
            "softmax" => self.softmax(),
            "subtract" | "divide" => {
                let b = self.pick(&[shape, [1, 1, 1, cols], [1, 1, rows, 1], [1, 1, 1, 1]]);
                let mut case = json!({ "inputs": [x, tensor(&b, self.pick(FORMATS), "dram")] });
                if self.one_in(3) {
                    case = json!({ "inputs": [x], "scalar": 1.5 });
                }
                case[self.pick(&["activations", "lhs_activations"])] =
                    json!(self.pick::<&[&str]>(&[&[], &["relu"]]));
                case
            }
            "rdiv" => json!({ "inputs": [x], "scalar": 2 }),
            "sum" | "mean" | "max" => {
                let dims = self.pick::<&[i32]>(&[&[-1], &[-2], &[1], &[2, 3], &[]]);
                json!({ "inputs": [x], "dims": dims, "keepdim": true, "fp32_acc": self.one_in(2) })
            }
            "embedding" => {
                let table = in_rows(&[1000, cols], self.pick(&["bf16", "bf16", "bf16", "fp32"]));
                let ids = in_rows(&[2, rows], self.pick(&["uint32", "uint32", "uint32", "int32"]));
                json!({ "inputs": [table, ids], "row_major": self.one_in(2) })
            }
            "repeat" => {
                let x = tensor(&[1, 2, rows.min(200), cols.min(700)], dtype, memory);
                json!({ "inputs": [x], "times": self.pick(&[[2, 1, 1, 1], [1, 1, 3, 1], [1, 2, 1, 2]]) })
            }
            "pad" => {
                let after = [self.pick(&[0, 5, 32]), self.pick(&[3, 64])];
                json!({ "inputs": [x], "padding": [[0, 0], [0, 0], [0, after[0]], [0, after[1]]] })
            }
            "clone" => json!({ "inputs": [x], "dtype": self.pick(FORMATS) }),
            "to_layout" if self.one_in(2) => json!({ "inputs": [x], "row_major": true }),
            "to_layout" => json!({ "inputs": [in_rows(&shape, "bf16")], "row_major": false }),
            "full_like" => json!({ "inputs": [x], "value": 2 }),
            "zeros" | "ones" => {
                json!({ "shape": [rows, cols], "dtype": dtype, "out_memory": memory })
            }
            "full" => json!({ "shape": [rows, cols], "dtype": dtype, "value": 2.5 }),
            "arange" => json!({ "end": cols, "dtype": self.pick(&["bf16", "bfp8", "int32"]) }),
            _ if op.contains("_decode") || op.ends_with("_cache") || op == "rotary_llama" => {
                self.decoding(op)
            }
            _ => json!({ "inputs": [x] }),
        };
        case["op"] = op.into();
        case
    }
}
