//! `nlp_create_qkv_heads`: the heads of q, k and v, side by side in `[batch, 1, seq, *]`, as three
//! head-major tensors. On `[batch, seq, *]` it is `split_query_key_value_and_split_heads`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::hardware::rule::require;
use crate::hardware::{Card, DType, Grid, Placement, Spec, l1, tiles};
use crate::ops::cost::{Regime, Work};
use crate::ops::decoding::one_to_a_core;
use crate::ops::movement::{moved_back, moved_exactly, whole_tiles};
use crate::ops::{Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature, Takes};
use crate::tensix::formats::{packed_rows, truncate_to_tf32};
use crate::tensor::Tensor;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QkvHeads {
    pub heads: usize,
    /// Without this, there are as many heads of keys and of values as of queries. With 0, there are
    /// only queries.
    #[serde(default)]
    pub kv_heads: Option<usize>,
    /// The keys come out as `[batch, heads, head_dim, seq]`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub transpose_k_heads: bool,
}

impl QkvHeads {
    pub fn new(heads: usize, kv_heads: Option<usize>) -> Self {
        Self { heads, kv_heads, transpose_k_heads: false }
    }

    pub fn counts(&self) -> [usize; 3] {
        let kv_heads = self.kv_heads.unwrap_or(self.heads);
        [self.heads, kv_heads, kv_heads]
    }

    /// The heads of each result.
    fn results(&self) -> impl Iterator<Item = (usize, usize)> {
        self.counts().into_iter().enumerate().filter(|&(_, heads)| heads > 0)
    }

    /// The input that holds a head of q, k or v, and its place among that input's heads. Shards hold
    /// whole groups: some heads of queries, and then the keys and the values that they share.
    fn source(&self, inputs: &Inputs<Spec>, part: usize, head: usize) -> (usize, usize) {
        let ([heads, kv_heads, _], has_kv) = (self.counts(), inputs.optional(1).is_some());
        let (group, is_sharded) =
            (heads / kv_heads.max(1), inputs[0].memory.placement.is_sharded());
        match (has_kv, is_sharded, part) {
            (false, true, 0) => (0, head / group * (group + 2) + head % group),
            (false, true, _) => (0, head * (group + 2) + group + part - 1),
            (_, _, 0) => (0, head),
            (false, false, _) => (0, heads + (part - 1) * kv_heads + head),
            (true, false, _) => (1, (part - 1) * kv_heads + head),
            (true, true, _) => (1, 2 * head + part - 1),
        }
    }

    fn rearrange(&self, types: &Signature, inputs: &[&Tensor]) -> Vec<Tensor> {
        let ([batch, seq, _], size) = (types.inputs[0].matrices(), types.outputs[0].cols());
        let part = |(part, heads): (usize, usize)| {
            let split = Tensor::from_rows([batch, heads, seq, size], |index, row| {
                let (input, place) = self.source(&types.inputs, part, index / seq % heads);
                let fused = inputs[input].row(index / seq / heads * seq + index % seq);
                row.copy_from_slice(&fused[place * size..][..size]);
            });
            if part == 1 && self.transpose_k_heads { split.transposed() } else { split }
        };
        self.results().map(part).collect()
    }
}

impl Operation for QkvHeads {
    fn name(&self) -> &'static str {
        "nlp_create_qkv_heads"
    }

    /// With a `kv`, `x` holds only the queries.
    fn roles(&self) -> Roles {
        Roles { required: &["x"], optional: &["kv"] }
    }

    fn takes(&self) -> Takes {
        Takes { shards: true, ..Takes::PLAIN }
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let (x, kv, counts) = (&inputs[0], inputs.optional(1), self.counts());
        let ([batch, seq, own], cols) = (x.matrices(), inputs.present().map(Spec::cols).sum());
        ensure!(
            self.heads > 0
                && counts.iter().all(|&count| count <= cols)
                && cols.is_multiple_of(counts.iter().sum()),
            "{cols} columns are not {counts:?} heads of one size"
        );
        let is_plain = kv.is_none() && x.shape.len() == 4 && !x.memory.placement.is_sharded();
        ensure!(
            counts[1] > 0 || is_plain && !self.transpose_k_heads,
            "without heads of keys, it takes one interleaved tensor of four dimensions"
        );
        let size = cols / counts.iter().sum::<usize>();
        if let Some(kv) = kv {
            let fits = own == self.heads * size
                && kv.matrices()[..2] == [batch, seq]
                && kv.format == x.format;
            ensure!(
                fits,
                "`kv` of {:?} in {} does not go with queries of {:?} in {}",
                kv.shape,
                kv.format,
                x.shape,
                x.format
            );
        }
        let is_grouped = self.heads.is_multiple_of(counts[1]);
        ensure!(
            is_grouped || !x.memory.placement.is_sharded(),
            "{counts:?} heads do not form groups"
        );
        let result = |(part, heads): (usize, usize)| {
            let [rows, cols] =
                if part == 1 && self.transpose_k_heads { [size, seq] } else { [seq, size] };
            let spec = x.reshaped([batch, heads, rows, cols]);
            let Some(shard) = x.memory.shard else { return spec };
            let is_blocks = x.memory.placement == Placement::L1BlockSharded;
            let cores = if is_blocks { (shard.grid[0] * shard.grid[1]).max(1) } else { heads };
            spec.placed(one_to_a_core(
                Placement::L1HeightSharded,
                cores,
                [batch * heads * rows / cores, cols],
            ))
        };
        Ok(self.results().map(result).collect())
    }

    fn call(&self, types: &Signature, _: Grid) -> Call {
        let (name, transpose) = match types.inputs[0].shape.len() {
            3 => ("transformer.split_query_key_value_and_split_heads", "transpose_key"),
            _ => ("experimental.nlp_create_qkv_heads", "transpose_k_heads"),
        };
        let call = Call::on(name, types.inputs.present().count())
            .with("num_heads", self.heads)
            .with("num_kv_heads", self.counts()[1]);
        types.placing(call.with(transpose, self.transpose_k_heads))
    }

    fn returned_tensors(&self, _: &Signature) -> usize {
        self.counts().len()
    }

    fn check(&self, types: &Signature, _: Grid) -> Result<u64, String> {
        types.refuse_bfp4()?;
        let x = &types.inputs[0];
        require!(
            x.shape.len() != 4 || x.shape[1] <= 1,
            "it takes [batch, 1, seq, width], not {:?}",
            x.shape
        );
        whole_tiles(types.outputs[0].cols())?;
        // The kernel holds two runs of a head's tiles, or four tiles in each of three steps that transpose.
        let head = tiles(types.outputs[0].cols());
        let run = [8, 4].into_iter().find(|&run| head.is_multiple_of(run)).unwrap_or(2);
        let bytes = match (x.memory.placement.is_sharded(), self.transpose_k_heads) {
            (true, true) => types.outputs[1].l1_bytes([1, 1]) as usize,
            (true, false) => 0,
            (false, true) => 12 * x.format.tile_bytes(),
            (false, false) => 2 * run * x.format.tile_bytes(),
        };
        l1::buffers_end(bytes)
    }

    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let width = types.inputs.present().map(|spec| tiles(spec.cols())).sum();
        let keeps_rows = self.transpose_k_heads || types.inputs.optional(1).is_some();
        let head = if keeps_rows { width } else { tiles(types.outputs[0].cols()) };
        Some(Work::heads(types, width, head, grid).us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        Some(
            Regime::copy(types).with(true, "heads").with(self.transpose_k_heads, "transposed keys"),
        )
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let is_sharded = types.inputs[0].memory.placement.is_sharded();
        if whole_tiles(types.outputs[0].cols()).is_err() {
            return Some("splitting into heads that are not whole tiles".into());
        }
        (is_sharded && types.inputs.optional(1).is_some()).then(|| "a sharded `kv`".into())
    }

    /// Only transposed keys pass through the registers.
    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, _: Grid) -> Result<Vec<Tensor>> {
        let mut parts =
            self.rearrange(types, &Vec::from_iter(inputs.present().map(|held| &**held)));
        if self.transpose_k_heads {
            let format = types.inputs[0].format;
            parts[1] = packed_rows(parts[1].shape(), format, |index, row| {
                for (register, &key) in row.iter_mut().zip(parts[1].row(index)) {
                    let is_lost = format == DType::Fp32 && key.abs() < f32::MIN_POSITIVE;
                    *register = if is_lost { 0.0 } else { truncate_to_tf32(key) };
                }
            });
        }
        Ok(parts)
    }

    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        moved_exactly(types, inputs, |inputs| Ok(self.rearrange(types, inputs)))
    }

    fn backward(&self, types: &Signature, _: &Inputs<Exact>, at: &[Matrix]) -> Result<Vec<Matrix>> {
        moved_back(types, at, |inputs| Ok(self.rearrange(types, inputs)))
    }
}
