//! `scaled_dot_product_attention_decode`: the queries of one token for each user, which are
//! `[1, users, heads, head_dim]`, attend to a K/V cache. With a page table it is ttnn's paged form.

use anyhow::{Result, bail, ensure};
use ndarray::Axis;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::hardware::rule::require;
use crate::hardware::{
    Card, ComputeConfig, DType, Grid, P150_GRID, Spec, TILE, l1, sdpa_config, tiles,
};
use crate::ops::cost::{Jobs, Regime, Work};
use crate::ops::decoding::{
    check_pages, check_positions, check_tiled, indices, positions, row_bytes,
};
use crate::ops::exact::softmax;
use crate::ops::matmul::math_cycles;
use crate::ops::{Call, Exact, Held, Inputs, Matrix, Operation, Roles, Signature, Takes};
use crate::tensix::ops::{CacheLayout, DecodeAttention, Visible};
use crate::tensor::Tensor;

const POSITIONS: usize = 3;
const PAGES: usize = 4;
const MASK: usize = 5;

/// ttnn's tree of cores has six levels.
const MOST_CORES_PER_HEAD: usize = 64;
const LARGEST_DEFAULT_CHUNK: usize = 512;
/// The length of a typical call's cache.
const TYPICAL_KEYS: usize = 1024;

/// A setting that is absent is as in a call without a program config.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SdpaDecode {
    pub scale: f64,
    /// In keys. In a paged call, 0 makes the chunk grow with the position.
    #[serde(default)]
    pub k_chunk: Option<usize>,
    #[serde(default)]
    pub grid: Option<Grid>,
    #[serde(default)]
    pub max_cores_per_head_batch: Option<usize>,
    #[serde(flatten, serialize_with = "ComputeConfig::in_full")]
    pub compute: ComputeConfig,
    pub is_causal: bool,
    pub exp_approx_mode: bool,
    #[serde(default)]
    pub sliding_window_size: Option<usize>,
    /// Each user's position, for a call that has no tensor of them.
    #[serde(default)]
    pub cur_pos: Vec<u32>,
}

/// The sizes of a call.
struct DecodeShape {
    users: usize,
    heads: usize,
    kv_heads: usize,
    width: usize,
    /// The positions that each user's cache holds.
    capacity: usize,
}

impl DecodeShape {
    fn of(inputs: &Inputs<Spec>) -> Self {
        let ([users, heads, width], k) = (inputs[0].matrices(), &inputs[1].shape);
        let capacity = k[2] * inputs.optional(PAGES).map_or(1, Spec::cols);
        Self { users, heads, kv_heads: k[1], width, capacity }
    }
}

impl SdpaDecode {
    /// The most cores that may share a head.
    fn most_cores(&self, inputs: &Inputs<Spec>, [columns, rows]: Grid) -> usize {
        let default = if inputs.optional(PAGES).is_some() { 1 } else { columns * rows };
        self.max_cores_per_head_batch.unwrap_or(default)
    }

    fn kernel(&self, inputs: &Inputs<Spec>, device: Grid) -> DecodeAttention {
        let (shape, grid) = (DecodeShape::of(inputs), self.grid.unwrap_or(device));
        let k_chunk = match (self.k_chunk, inputs.optional(PAGES)) {
            (Some(0), Some(_)) => None,
            (None, Some(_)) => Some(TILE),
            (None | Some(0), None) => {
                Some(LARGEST_DEFAULT_CHUNK.min(1 << shape.capacity.trailing_zeros()))
            }
            (stated, _) => stated,
        };
        let cores = grid[0].saturating_mul(grid[1]) / shape.users / shape.kv_heads;
        DecodeAttention {
            scale: self.scale as f32,
            k_chunk,
            cores_per_head: cores.min(self.most_cores(inputs, device)).max(1),
            window: self.sliding_window_size.filter(|&size| size > 0),
            compute: self.compute,
            exp_approx: self.exp_approx_mode,
            half_tiles: self.is_causal
                && shape.heads <= TILE / 2
                && inputs[0].format == DType::Bf16,
            q_dtype: inputs[0].format,
        }
    }

    /// What a core's circular buffers take.
    fn buffer_bytes(&self, types: &Signature, kernel: &DecodeAttention) -> usize {
        let [q, k, v] = [0, 1, 2].map(|role| types.inputs[role].format.tile_bytes());
        let (shape, bf16) = (DecodeShape::of(&types.inputs), DType::Bf16.tile_bytes());
        let (rows, width, chunk) =
            (tiles(shape.heads), tiles(shape.width), kernel.chunk_tiles(usize::MAX));
        let mask = types.inputs.optional(MASK).map_or(bf16, |mask| mask.format.tile_bytes());
        let masks = mask * if kernel.window.is_some() { 2 } else { 1 };
        // Each of the other cores may send an output, a maximum and a sum.
        let received = (kernel.cores_per_head - 1) * (width + 2);
        let working = rows * (chunk + 4 * width + 11 + received) + 2;
        let small = 2 * rows * width * q + rows * chunk * masks + working * bf16;
        let output =
            if types.outputs[0].memory.placement.is_sharded() { 0 } else { rows * width * q };
        let [positions, pages] =
            [POSITIONS, PAGES].map(|role| types.inputs.optional(role).map_or(0, row_bytes));
        small / if kernel.half_tiles { 2 } else { 1 }
            + 2 * chunk * width * (k + v)
            + output
            + bf16
            + 2 * positions
            + pages
    }

    fn positions(&self, types: &Signature, tensor: Option<&Tensor>) -> Result<Vec<Option<usize>>> {
        let shape = DecodeShape::of(&types.inputs);
        match self.is_causal {
            true => positions(tensor, &self.cur_pos, shape.users),
            false => Ok(vec![Some(shape.capacity - 1); shape.users]),
        }
    }
}

impl Operation for SdpaDecode {
    fn name(&self) -> &'static str {
        "scaled_dot_product_attention_decode"
    }

    fn roles(&self) -> Roles {
        Roles { required: &["q", "k", "v"], optional: &["positions", "pages", "mask"] }
    }

    fn defaults(q: &Spec) -> Value {
        json!({
            "scale": (q.cols() as f64).powf(-0.5), "fidelity": "HiFi2", "fp32_acc": false,
            "math_approx_mode": true, "is_causal": true, "exp_approx_mode": true,
        })
    }

    /// Each head has keys of its own, and every user is at the end of them.
    fn typical_inputs(&self, q: &Spec) -> Vec<Spec> {
        let [users, heads, width] = q.matrices();
        let cache = Spec::new([users, heads, TYPICAL_KEYS, width], q.format);
        let positions = (self.is_causal && self.cur_pos.is_empty()).then(|| indices([users]));
        [q.clone(), cache.clone(), cache].into_iter().chain(positions).collect()
    }

    fn typical_values(&self, role: usize, noise: Tensor) -> Tensor {
        if role == POSITIONS { noise.map(|_| (TYPICAL_KEYS - 1) as f32) } else { noise }
    }

    fn takes(&self) -> Takes {
        Takes::ALL
    }

    fn outputs(&self, inputs: &Inputs<Spec>) -> Result<Vec<Spec>> {
        let [q, k, v] = [0, 1, 2].map(|role| &inputs[role].shape);
        let (&[1, users, heads, width], &[caches, kv_heads, keys, k_width]) = (&q[..], &k[..])
        else {
            bail!(
                "it takes q of [1, users, heads, head_dim] and a cache of four dimensions, not {q:?} and {k:?}"
            );
        };
        let has_caches = inputs.optional(PAGES).is_some() || caches == users;
        ensure!(
            has_caches && k == v && k_width == width && heads.is_multiple_of(kv_heads),
            "q of {q:?} cannot attend to k of {k:?} and v of {v:?}"
        );
        ensure!(
            width.is_multiple_of(TILE) && keys.is_multiple_of(TILE),
            "a cache of {k:?} is not modelled; use whole tiles"
        );
        check_tiled(inputs, 3)?;
        (0..3).try_for_each(|role| inputs[role].dtype().map(drop))?;
        inputs.optional(PAGES).map_or(Ok(()), |pages| check_pages(pages, &inputs[1], users))?;
        if self.is_causal {
            ensure!(inputs.optional(MASK).is_none(), "causal attention takes no mask");
            check_positions(inputs.optional(POSITIONS), &self.cur_pos, "cur_pos", users)?;
        }
        if let Some(mask) = inputs.optional(MASK) {
            let scores = [heads, DecodeShape::of(inputs).capacity];
            ensure!(
                mask.shape.len() == 4 && mask.shape[2..] == scores,
                "a mask of {:?} does not fit scores of {scores:?}",
                mask.shape
            );
        }
        ensure!(
            self.k_chunk.is_none_or(
                |keys| keys == 0 || keys.is_power_of_two() && (TILE..=1 << 16).contains(&keys)
            ),
            "`k_chunk` must be a power of two from {TILE} to 65536"
        );
        Ok(vec![Spec::new(q.clone(), inputs[0].format)])
    }

    fn call(&self, types: &Signature, grid: Grid) -> Call {
        let chunks = [TILE, self.kernel(&types.inputs, grid).k_chunk.unwrap_or(0)];
        let config = sdpa_config(self.grid.unwrap_or(grid), chunks, self.exp_approx_mode)
            .with("max_cores_per_head_batch", self.most_cores(&types.inputs, grid));
        let call = match types.input(PAGES) {
            Some(pages) => {
                Call::on("transformer.paged_scaled_dot_product_attention_decode", 3).arg(pages)
            }
            None => Call::on("transformer.scaled_dot_product_attention_decode", 3)
                .with("cur_pos", self.cur_pos.clone()),
        };
        let call = call
            .with("is_causal", self.is_causal)
            .with_some("attn_mask", types.input(MASK))
            .with_some("cur_pos_tensor", types.input(POSITIONS))
            .with("scale", self.scale)
            .with("sliding_window_size", self.sliding_window_size)
            .with("program_config", config);
        types.placing(call.with("compute_kernel_config", self.compute))
    }

    fn check(&self, types: &Signature, device: Grid) -> Result<u64, String> {
        let (kernel, shape) = (self.kernel(&types.inputs, device), DecodeShape::of(&types.inputs));
        let grid = self.grid.unwrap_or(device);
        let (cores, is_paged) =
            (grid[0].saturating_mul(grid[1]), types.inputs.optional(PAGES).is_some());
        let divides = kernel.k_chunk.is_some_and(|keys| shape.capacity.is_multiple_of(keys));
        require!(
            [1, 2].iter().all(|&role| !types.inputs[role].memory.placement.is_in_l1()),
            "the cache must be in DRAM"
        );
        require!(
            shape.kv_heads == 1 || kernel.q_dtype == DType::Bf16,
            "with several heads of keys, the queries must be bf16"
        );
        let follows_positions = is_paged && self.is_causal;
        require!(divides || follows_positions, "`k_chunk` must divide the length of the cache");
        require!(
            !follows_positions || types.inputs.optional(POSITIONS).is_some(),
            "a paged call needs a tensor of `positions`"
        );
        require!(
            (shape.users..=device[0] * device[1]).contains(&cores),
            "`grid` must lie within the device, and have a core for each user"
        );
        require!(
            self.max_cores_per_head_batch != Some(0),
            "`max_cores_per_head_batch` must not be 0"
        );
        require!(
            kernel.cores_per_head <= MOST_CORES_PER_HEAD,
            "at most {MOST_CORES_PER_HEAD} cores may share a head; set `max_cores_per_head_batch`"
        );
        l1::buffers_end(self.buffer_bytes(types, &kernel))
    }

    /// Each job is one chunk of one head's keys. The cores of a head then merge their results.
    fn predict_us(&self, types: &Signature, grid: Grid, card: &Card) -> Option<f64> {
        let (kernel, shape) = (self.kernel(&types.inputs, grid), DecodeShape::of(&types.inputs));
        let last = self.cur_pos.iter().max().map_or(shape.capacity - 1, |&last| last as usize);
        let (chunk, timing) = (kernel.chunk_tiles(last), &card.op_timing);
        let (heads, chunks) =
            (shape.users * shape.kv_heads, tiles(kernel.seen(last).len()).div_ceil(chunk));
        let [columns, rows] = self.grid.unwrap_or(grid);
        // A core that serves several heads takes an even share of one user's.
        let per_user = (columns.saturating_mul(rows) / shape.users).clamp(1, shape.kv_heads);
        let sharers = (1..=per_user).rfind(|&count| shape.kv_heads.is_multiple_of(count));
        let cores = shape.users * sharers.unwrap_or(1) * kernel.cores_per_head;
        let jobs = Jobs::new((heads * chunks) as f64, [cores, 1]);
        let merges = kernel.cores_per_head.min(chunks).next_power_of_two().ilog2();
        let [chunk, depth, height] =
            [chunk, tiles(shape.width), tiles(shape.heads)].map(|n| n as f64);
        let per_score = 2.0 * depth * math_cycles(self.compute) + timing.score_cycles;
        let rescale = timing.rescale_cycles + depth * timing.function_cycles();
        let work = Work {
            cores: jobs.cores,
            reads: [1, 2]
                .map(|role| jobs.transfer(&types.inputs[role], chunk * depth, chunk * depth))
                .into(),
            writes: vec![Jobs::new(heads as f64, [cores, 1]).transfer(
                &types.outputs[0],
                depth,
                depth,
            )],
            reader_us: 0.0,
            compute_cycles: height
                * (jobs.rounds * (chunk * per_score + rescale) + 2.0 * f64::from(merges) * rescale),
            steps: 2.0 * jobs.rounds,
            serial_us: timing.attention_start_us,
        };
        Some(work.us(card))
    }

    fn regime(&self, types: &Signature, _: Grid) -> Option<Regime> {
        let (shape, last) = (DecodeShape::of(&types.inputs), self.cur_pos.iter().max());
        let regime = Regime::new("decode attention", [&types.inputs[1]], &types.outputs[0])
            .with(
                self.is_causal && last.is_none(),
                "no `cur_pos`, so the cache is taken to be full",
            )
            .with(types.inputs.optional(MASK).is_some(), "a mask")
            .sized("keys", last.map_or(shape.capacity, |&last| last as usize + 1))
            .sized("heads of keys", shape.users * shape.kv_heads);
        Some(regime.sized("head size", shape.width))
    }

    fn unverified(&self, types: &Signature) -> Option<String> {
        let kernel = self.kernel(&types.inputs, P150_GRID);
        let is_windowed_mask = kernel.window.is_some() && !self.is_causal;
        kernel
            .unverified(types.inputs[0].cols())
            .or_else(|| is_windowed_mask.then(|| "a sliding window without positions".into()))
    }

    /// A user at position -1 is skipped.
    fn unknown_rows(&self, types: &Signature, inputs: &Inputs<Held>) -> Vec<usize> {
        let heads = DecodeShape::of(&types.inputs).heads;
        let positions = self.positions(types, inputs.tensor(POSITIONS)).unwrap_or_default();
        (0..positions.len() * heads).filter(|row| positions[row / heads].is_none()).collect()
    }

    fn emulate(&self, types: &Signature, inputs: &Inputs<Held>, grid: Grid) -> Result<Vec<Tensor>> {
        let [given, pages, mask] = [POSITIONS, PAGES, MASK].map(|role| inputs.tensor(role));
        let visible = Visible { last: &self.positions(types, given)?, mask };
        let layout = CacheLayout::new(&types.inputs[1].shape, pages);
        let kernel = self.kernel(&types.inputs, grid);
        Ok(vec![kernel.compute(&inputs[0], [&inputs[1], &inputs[2]], layout, visible)?])
    }

    /// As on the device, the mask is scaled with the scores.
    fn reference(&self, types: &Signature, inputs: &Inputs<Exact>) -> Result<Vec<Matrix>> {
        let [given, pages] =
            [POSITIONS, PAGES].map(|role| inputs.optional(role).map(Exact::tensor));
        let (positions, shape) =
            (self.positions(types, given.as_ref())?, DecodeShape::of(&types.inputs));
        let layout = CacheLayout::new(&types.inputs[1].shape, pages.as_ref());
        let (kernel, group) = (self.kernel(&types.inputs, [1, 1]), shape.heads / shape.kv_heads);
        let mut result = Matrix::zeros(types.outputs[0].stacked());
        let groups: Vec<_> = result.axis_chunks_iter_mut(Axis(0), group).enumerate().collect();
        groups.into_par_iter().try_for_each(|(index, mut outputs)| {
            let (user, kv_head) = (index / shape.kv_heads, index % shape.kv_heads);
            let Some(seen) = positions[user].map(|last| kernel.seen(last)) else { return Ok(()) };
            let rows = seen
                .clone()
                .map(|key| layout.row(user, kv_head, key))
                .collect::<Result<Vec<_>>>()?;
            let [k, v] = [1, 2].map(|role| inputs[role].picked(&rows));
            let mut scores = inputs[0].rows(index * group, group).dot(&k.t());
            if let Some((mask, spec)) = inputs.optional(MASK).zip(types.inputs.optional(MASK)) {
                let first = user % spec.shape[0] * shape.heads + kv_head * group;
                scores += &mask.rows(first, group).slice(ndarray::s![.., seen]);
            }
            scores *= self.scale;
            scores.rows_mut().into_iter().for_each(softmax);
            outputs.assign(&scores.dot(&v));
            anyhow::Ok(())
        })?;
        Ok(vec![result])
    }
}
