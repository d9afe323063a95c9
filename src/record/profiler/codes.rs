//! From an op code and its attributes to the operation that we model, with its inputs in the order
//! of its roles.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::attributes::{Attributes, numbers};
use super::config::GRID;
use crate::hardware::{Activation, DType, Grid, MAX_GRID_SIDE, ShardSpec, Spec, TILE};
use crate::ops::{Inputs, Op};
use crate::record::fields;

pub const NOT_MODELLED: &str = "its operation is not modelled";

/// Each of these, if set, makes the call another kernel than the one that is modelled.
const OTHER_KERNELS: [&str; 10] = [
    "use_mla",
    "use_welford",
    "chunk_start_idx",
    "chunk_start_idx_tensor",
    "is_windowed",
    "fused_activation",
    "is_quant_op",
    "is_where_op",
    "throttle_level",
    "dst_full_sync_en",
];

/// A line lists only the inputs that are there, in ttnn's own order.
pub(super) struct ListedCall<'a> {
    pub attributes: Attributes<'a>,
    pub inputs: Vec<Spec>,
    pub output: &'a Spec,
}

/// Returns an op code without the endings that releases of ttnn have added and dropped.
fn stem(code: &str) -> String {
    let code = code.to_lowercase();
    let ending =
        ["deviceoperation", "operation", "op"].iter().find_map(|end| code.strip_suffix(end));
    ending.unwrap_or(&code).into()
}

/// Says whether any call with this op code is modelled.
pub(super) fn is_modelled(code: &str) -> bool {
    let any = Spec::new([1; 4], DType::Bf16);
    let call =
        ListedCall { attributes: Attributes::default(), inputs: vec![any.clone()], output: &any };
    !call.read(code).is_err_and(|error| error.to_string() == NOT_MODELLED)
}

impl ListedCall<'_> {
    pub fn read(mut self, code: &str) -> Result<(Op, Inputs<Spec>)> {
        let (call, stem) = (&self.attributes, stem(code));
        let (x, out) = (self.inputs[0].clone(), self.output);
        let resized = Vec::from_iter((0..4).filter(|&axis| x.shape[axis] != out.shape[axis]));
        let count = |key| call.numbers(key).first().copied();
        let heads = json!({"heads": count("num_q_heads"), "kv_heads": count("num_kv_heads")});
        // A tensor after these roles is a preallocated output.
        let first = |count: usize| Vec::from_iter((0..count).map(Some));
        let (tag, keys, roles) = match stem.as_str() {
            "binaryng" | "binary" => self.binary()?,
            "unary" | "unaryng" => match (self.text("op_chain"), self.functions("op_chain")) {
                (chain, _) if chain.contains("::FILL") => {
                    ("full_like", json!({"value": 0}), first(1))
                }
                (chain, _) if chain.contains("::TYPECAST") => {
                    ("typecast", json!({"dtype": out.format}), first(1))
                }
                (chain, _) if chain.contains("::ADD_UNARY") => {
                    ("add", json!({"scalar": 1}), first(1))
                }
                (chain, _) if chain.contains("::MUL_UNARY") => {
                    ("mul", json!({"scalar": 1}), first(1))
                }
                (_, functions) => match functions?[..] {
                    [function] => (function.name(), json!({}), first(1)),
                    _ => bail!("it applies a chain of functions"),
                },
            },
            "layernorm" => self.norm()?,
            "sdpa" | "scaleddotproductattention" => self.attention()?,
            "sdpadecode" | "scaleddotproductattentiondecode" => self.decoding_attention(),
            "softmax" => self.softmax(),
            "reduce" | "fastreducenc" => {
                let tag = match call.name("math_op").unwrap_or("SUM") {
                    "SUM" => "sum",
                    "AVG" => "mean",
                    "MAX" => "max",
                    other => bail!("it reduces by {other}"),
                };
                let dims = if resized.is_empty() { vec![3] } else { resized };
                (tag, json!({"dims": dims, "keepdim": true}), first(1))
            }
            "rotaryembeddinghf" if call.is_on("is_decode_mode") => bail!("it is in decode mode"),
            "rotaryembedding" | "rotaryembeddinghf" => {
                ("rotary", json!({"token_index": count("token_idx")}), first(3))
            }
            "rotaryembeddingllama" => {
                ("rotary_llama", json!({"is_decode_mode": call.is_on("is_decode_mode")}), first(4))
            }
            "nlpcreateheads" | "createqkvheads" => {
                let mut keys = heads;
                keys["transpose_k_heads"] = call.is_on("transpose_k_heads").into();
                ("qkv_heads", keys, first(2))
            }
            "nlpcreateqkvheadsdecode" | "nlpcreateheadsdecode" => {
                ("qkv_heads_decode", heads, first(1))
            }
            "nlpconcatheads" | "concatenateheads" => ("concat_heads", json!({}), first(1)),
            "nlpconcatheadsdecode" => {
                ("concat_heads_decode", json!({"heads": count("num_heads")}), first(1))
            }
            "updatekvcache" | "updatecache" if call.name("op_type") == Some("UPDATE") => {
                ("update_cache", json!({"update_idx": count("update_idx")}), first(2))
            }
            "updatekvcache" | "updatecache" => ("fill_cache", json!({}), first(2)),
            "pagedfillcache" => ("fill_cache", json!({}), first(4)),
            "pagedupdatecache" if call.name("op_type") == Some("FILL") => {
                ("fill_cache", json!({}), first(4))
            }
            "pagedupdatecache" => {
                let listed = call.numbers("update_idxs");
                let indices = if listed.is_empty() { [Some(3), Some(2)] } else { [Some(2), None] };
                (
                    "paged_update_cache",
                    json!({"update_idxs": listed}),
                    [first(2), indices.into()].concat(),
                )
            }
            "embeddings" | "embedding" => {
                ("embedding", json!({"row_major": out.row_major}), vec![Some(1), Some(0)])
            }
            "typecast" => ("typecast", json!({"dtype": out.format}), first(1)),
            "tilize" | "tilizewithvalpadding" | "untilize" | "untilizewithunpadding" => {
                ("to_layout", json!({"row_major": out.row_major, "dtype": out.format}), first(1))
            }
            "interleavedtosharded" | "shardedtointerleaved" | "reshard" | "copy"
                if x.memory != out.memory =>
            {
                ("to_memory", json!({"to": out.memory}), first(1))
            }
            "clone"
            | "copy"
            | "move"
            | "reshard"
            | "interleavedtosharded"
            | "shardedtointerleaved" => ("clone", json!({"dtype": out.format}), first(1)),
            "reshape" | "reshapeview" => ("reshape", json!({"shape": out.shape}), first(1)),
            "permute" | "transpose" => ("permute", json!({"order": self.order()?}), first(1)),
            "slice" => ("slice", self.slice(&resized), first(1)),
            "concat" => {
                let axis =
                    *resized.first().context("it joins along a dimension that is not listed")?;
                ("concat", json!({"axis": axis}), first(self.inputs.len()))
            }
            "pad" => {
                let after = |axis: usize| [0, out.shape[axis].saturating_sub(x.shape[axis])];
                ("pad", json!({"padding": ([0, 1, 2, 3].map(after))}), first(1))
            }
            "repeat" => {
                let times = [0, 1, 2, 3].map(|axis| out.shape[axis] / x.shape[axis]);
                ("repeat", json!({"times": times}), first(1))
            }
            _ => bail!(NOT_MODELLED),
        };
        let [config, compute] = ["program_config", "compute_kernel_config"]
            .map(|key| self.attributes.nested(key).unwrap_or_default());
        let mut in_use =
            [&self.attributes, &config, &compute].into_iter().flat_map(Attributes::keys_in_use);
        if let Some(key) = in_use.find(|key| OTHER_KERNELS.contains(key)) {
            bail!("it sets {key}");
        }
        let mut all = fields(json!({
            "op": tag,
            "fidelity": compute.name("math_fidelity"),
            "fp32_acc": compute.flag("fp32_dest_acc_en"),
            "packer_l1_acc": compute.flag("packer_l1_acc"),
            "math_approx_mode": compute.flag("math_approx_mode"),
        }));
        all.extend(fields(keys));
        take_blocks_as_shards(&mut self.inputs, &config);
        if tag == "embedding" {
            // Their ranks are 2, and a profile gives every tensor four dimensions.
            for spec in &mut self.inputs {
                spec.shape = <[usize; 2]>::from(spec.stacked()).into();
            }
        }
        let listed = |place: Option<usize>| self.inputs.get(place?).cloned();
        Ok((Op::with_defaults(&all, &x)?, Inputs(roles.into_iter().map(listed).collect())))
    }

    fn text(&self, key: &str) -> &str {
        self.attributes.get(key).unwrap_or_default()
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.text(key).parse().ok().filter(|number: &f64| number.is_finite())
    }

    fn config(&self) -> Attributes<'_> {
        self.attributes.nested("program_config").unwrap_or_default()
    }

    /// Reads a list of `UnaryWithParam`.
    fn functions(&self, key: &str) -> Result<Vec<Activation>> {
        let read = |text: &str| {
            let (name, rest) = text.split_once([';', ',', ')']).unwrap_or((text, ""));
            let stated = rest.split(['}', ')']).next().unwrap_or_default();
            let stated = Vec::from_iter(numbers(stated).map(|number| number as f64));
            let name = if name == "POWER" { "POWER_ITERATIVE" } else { name };
            let named = || Activation::ALL.iter().copied().filter(|own| own.ttnn_unary().0 == name);
            // The plain form of a function comes before those that a parameter chooses.
            let chosen = named().find(|own| own.ttnn_unary().1 == stated);
            let plain = named().next().filter(|_| name != "POWER_ITERATIVE");
            chosen.or(plain).with_context(|| format!("it applies {name}"))
        };
        self.text(key).split("UnaryOpType::").skip(1).map(read).collect()
    }

    fn binary(&self) -> Result<ReadOperation> {
        let tag = match self.attributes.name("binary_op_type").unwrap_or_default() {
            "ADD" => "add",
            "SUB" | "RSUB" => "subtract",
            "MUL" => "mul",
            "DIV" => "divide",
            other => bail!("its operator is {other}"),
        };
        let either = |keys: [&str; 2]| -> Result<_> {
            Ok([self.functions(keys[0])?, self.functions(keys[1])?].concat())
        };
        let has_scalar = self.attributes.get("scalar").is_some() || self.inputs.len() == 1;
        let keys = json!({
            "out_dtype": self.output.format,
            "scalar": has_scalar.then(|| self.number("scalar").unwrap_or(1.0)),
            "lhs_activations": either(["lhs_activations", "input_tensor_a_activation"])?,
            "rhs_activations": self.functions("rhs_activations")?,
            "activations": either(["post_activations", "activations"])?,
        });
        Ok((tag, keys, vec![Some(0), (!has_scalar).then_some(1)]))
    }

    fn norm(&self) -> Result<ReadOperation> {
        let stage = self.attributes.name("distributed_norm_stage");
        ensure!(
            stage.is_none_or(|stage| stage == "NOT_DISTRIBUTED"),
            "it is distributed over chips"
        );
        let (config, x) = (self.config(), &self.inputs[0]);
        let is_rms = self.attributes.name("norm_type") == Some("RMSNORM");
        // The residual comes first. Within one row of tiles, a weight can have its shape too.
        let has_residual = self.inputs.get(1).is_some_and(|second| {
            let is_no_vector = x.stacked().0 > TILE
                || second.memory.placement.is_sharded()
                || self.inputs.len() > if is_rms { 2 } else { 3 };
            second.shape == x.shape && is_no_vector
        });
        let keys = json!({
            "eps": self.number("eps"),
            "subblock_w": x.memory.shard.map(|_| config.numbers("subblock_w").first().copied().unwrap_or(1)),
            "in_place": x.memory.shard.is_some() && config.is_on("inplace"),
            "legacy_reduction": config.is_on("legacy_reduction"),
        });
        let roles = if has_residual { vec![0, 2, 3, 1] } else { vec![0, 1, 2] };
        Ok((
            if is_rms { "rms_norm" } else { "layer_norm" },
            keys,
            roles.into_iter().map(Some).collect(),
        ))
    }

    fn attention_keys(&self) -> Value {
        json!({
            "scale": self.number("scale"),
            "is_causal": self.attributes.is_on("is_causal"),
            "exp_approx_mode": self.config().flag("exp_approx_mode").unwrap_or(true),
            "grid": stated_grid(&self.config()),
        })
    }

    fn attention(&self) -> Result<ReadOperation> {
        let keys_seen = self.inputs.get(1).map(|k| k.shape[2]);
        let window = self.attributes.numbers("sliding_window_size").first().copied();
        ensure!(
            window.is_none_or(|size| size == 0 || Some(size) >= keys_seen),
            "it has a sliding window"
        );
        ensure!(self.inputs.len() <= 4, "it has a page table or a sink");
        let mut keys = self.attention_keys();
        for key in ["q_chunk", "k_chunk"] {
            keys[key] = json!(self.config().numbers(&format!("{key}_size")).first());
        }
        keys["output_concat_heads"] = self.attributes.is_on("output_concat_heads").into();
        Ok(("sdpa", keys, (0..4).map(Some).collect()))
    }

    fn decoding_attention(&self) -> ReadOperation {
        let (call, mut keys) = (&self.attributes, self.attention_keys());
        keys["k_chunk"] = json!(call.numbers("k_chunk_size").first());
        keys["max_cores_per_head_batch"] =
            json!(self.config().numbers("max_cores_per_head_batch").first());
        keys["sliding_window_size"] = json!(call.numbers("sliding_window_size").first());
        keys["cur_pos"] = json!(call.numbers("cur_pos"));
        let rest = || 3..self.inputs.len();
        let mut indices =
            Vec::from_iter(rest().filter(|&place| self.inputs[place].format.is_integer()));
        let pages = if call.is_on("paged_attention") { indices.pop() } else { None };
        let mask = rest().find(|&place| !self.inputs[place].format.is_integer());
        let mask = mask.filter(|_| !call.is_on("is_causal"));
        ("sdpa_decode", keys, vec![Some(0), Some(1), Some(2), indices.pop(), pages, mask])
    }

    fn softmax(&self) -> ReadOperation {
        let call = &self.attributes;
        // `dim` counts the tensor's own dimensions, and a profile pads those to four.
        let rank = 4 - self.inputs[0].shape.iter().take_while(|&&size| size == 1).count().min(3);
        let dim = call.numbers("dim").first().copied().filter(|&dim| dim < rank - 1);
        let keys = json!({
            "dim": dim.filter(|_| !self.text("dim").starts_with('-')),
            "numeric_stable": call.flag("numeric_stable"),
            "in_place": call.is_on("inplace"),
            "subblock_w": self.config().numbers("subblock_w").first(),
            "scale": self.number("scale"),
            "is_causal_mask": call.is_on("is_causal_mask"),
            "is_shared_mask": call.is_on("is_scale_causal_mask_hw_dims_softmax"),
        });
        ("softmax", keys, vec![Some(0), Some(1)])
    }

    fn order(&self) -> Result<Vec<usize>> {
        let mut order = vec![0, 1, 2, 3];
        if let Some(name) = self.attributes.name("dim") {
            let axes = Vec::from_iter(name.chars().filter_map(|letter| "NCHW".find(letter)));
            let [one, other] = axes[..] else { bail!("it transposes {name}") };
            order.swap(one, other);
            return Ok(order);
        }
        let own = self.attributes.numbers("dims");
        let leading = 4_usize.checked_sub(own.len()).context("it has more than four dimensions")?;
        order.splice(leading.., own.iter().map(|axis| axis.saturating_add(leading)));
        Ok(order)
    }

    /// Of several cuts, that along the last dimension decides how the values move.
    fn slice(&self, resized: &[usize]) -> Value {
        let axis = resized.last().copied().unwrap_or(3);
        let along = |key| self.attributes.numbers(key).into_iter().rev().nth(3 - axis);
        let (start, step) = (along("slice_start").unwrap_or(0), along("step").unwrap_or(1));
        let span = (self.output.shape[axis] - 1).saturating_mul(step).saturating_add(1);
        let end = start.saturating_add(span).min(self.inputs[0].shape[axis]);
        json!({"axis": axis, "start": start, "end": end, "step": step})
    }
}

/// This is an operation's tag, its keys, and for each role the place of its input on the line.
type ReadOperation = (&'static str, Value, Vec<Option<usize>>);

fn stated_grid(config: &Attributes) -> Option<Grid> {
    config.pair(GRID).filter(|grid| grid.iter().all(|side| (1..=MAX_GRID_SIDE).contains(side)))
}

/// The config of a sharded norm or softmax states the shards of its tensors.
fn take_blocks_as_shards(inputs: &mut [Spec], config: &Attributes) {
    let side = |key| config.numbers(key).first().copied().filter(|side| (1..4096).contains(side));
    let grid = stated_grid(config);
    let (Some(grid), Some(height), Some(width)) = (grid, side("block_h"), side("block_w")) else {
        return;
    };
    for shard in inputs.iter_mut().filter_map(|spec| spec.memory.shard.as_mut()) {
        *shard = ShardSpec { grid, shape: [height, width], ..*shard };
    }
}
