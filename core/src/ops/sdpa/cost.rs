//! Attention's time. Each job is one chunk of one head's queries, and walks through the key chunks.

use super::Sdpa;
use crate::hardware::{Card, Grid, Spec, TILE, tiles};
use crate::ops::Signature;
use crate::ops::cost::{Jobs, Regime, Transfer, Work};
use crate::ops::matmul::{math_cycles, overlap};

/// ttnn's readers wait so that all cores together have about 512 reads of 1,152 bytes in flight.
const READS_IN_FLIGHT: [usize; 2] = [512, 1152];

/// A product at LoFi is no faster than this, in which its tiles are unpacked.
const UNPACK_CYCLES: f64 = 32.0;

fn tiles_per_wait(spec: &Spec, [columns, rows]: Grid) -> f64 {
    let [reads, bytes] = READS_IN_FLIGHT;
    (reads / (columns * rows).max(1) * bytes / spec.format.tile_bytes()).max(1) as f64
}

impl Sdpa {
    pub(super) fn work<'a>(&self, types: &'a Signature, grid: Grid, card: &Card) -> Work<'a> {
        let (timing, fp32_acc) = (&card.op_timing, self.compute.fp32_acc);
        let (q, k, mask) = (&types.inputs[0], &types.inputs[1], types.inputs.optional(3));
        let ([heads, queries, head_dim], [_, keys, _]) = (q.matrices(), k.matrices());
        let [q_tiles, k_tiles, depth, q_chunk, k_chunk] =
            [queries, keys, head_dim, self.q_chunk, self.k_chunk].map(|n| tiles(n).max(1) as f64);
        let (q_chunks, k_chunks) = ((q_tiles / q_chunk).ceil(), (k_tiles / k_chunk).ceil());

        // A causal chunk stops at its own last row. Cores take early and late chunks in turn, and
        // always in pairs if the chunks pair up.
        let in_pairs = self.is_causal && q_chunks % 2.0 == 0.0;
        let mut jobs = Jobs::new(heads as f64 * q_chunks / if in_pairs { 2.0 } else { 1.0 }, grid);
        if in_pairs {
            jobs = Jobs { count: 2.0 * jobs.count, rounds: 2.0 * jobs.rounds, ..jobs };
        }
        let causal_steps = |chunk: u32| (f64::from(chunk) * q_chunk / k_chunk).ceil().min(k_chunks);
        let mean_steps = match self.is_causal {
            true => (1..=q_chunks as u32).map(causal_steps).sum::<f64>() / q_chunks,
            false => k_chunks,
        };
        let steps = jobs.rounds * mean_steps + jobs.rounds % 2.0 * (k_chunks - mean_steps);

        let rows = q_tiles / q_chunks;
        let own_rows = |spec| jobs.transfer(spec, rows * depth, tiles_per_wait(spec, grid));
        let step_tiles = 2.0 * depth * k_tiles / k_chunks;
        // The cores of one head pass its keys and values along, unless each needs another part.
        let is_chained = !self.is_causal && q_chunks > jobs.rounds;
        // The cores that DRAM serves worst stay slow, even once most others have finished.
        let all_steps = match self.is_causal {
            true => 0.75 * jobs.cores * steps + 0.25 * jobs.count * mean_steps,
            false => heads as f64 * q_chunks.min(jobs.rounds) * mean_steps,
        };
        let core_tiles = steps * step_tiles;
        let keys_and_values = Transfer::new(
            k,
            all_steps * step_tiles,
            core_tiles,
            core_tiles / tiles_per_wait(k, grid),
        );
        // To pass a chunk on, a core waits for the next to have room, and then for the chunk to leave.
        let forwarding_us = core_tiles * k.format.tile_bytes() as f64 / 1e3 / timing.core_gbs
            + 2.0 * steps * (timing.l1_wait_us + timing.write_wait_us);
        let mask = mask.map(|mask| {
            jobs.transfer(mask, rows * k_tiles, tiles_per_wait(mask, grid).min(k_chunk))
        });
        // The reader writes minus infinity, word by word, where a chunk reaches beyond the mask.
        let padding_words = mask.as_ref().map_or(0.0, |mask| {
            let padding = steps * q_chunk * k_chunk - mask.core_tiles;
            padding * mask.spec.format.tile_bytes() as f64 / 4.0
        });

        // Only the 16-bit kernel, left to itself, skips the padding of the last key chunk.
        let skips_padding = !(fp32_acc || self.is_causal || mask.is_some());
        let step_width = if skips_padding { k_tiles / k_chunks } else { k_chunk };
        let masked_steps = match &mask {
            Some(_) => steps,
            None if fp32_acc && !keys.is_multiple_of(self.k_chunk) => jobs.rounds,
            None => 0.0,
        };
        let softmax = timing.score_cycles * timing.width_factor(fp32_acc)
            + if self.exp_approx_mode { 0.0 } else { timing.exact_exp_cycles };
        let per_score = overlap([
            2.0 * depth * math_cycles(self.compute).max(UNPACK_CYCLES) + softmax,
            timing.least_score_cycles,
        ]);
        // The 32-bit kernel rescales its output in a pass of its own.
        let rescale =
            timing.rescale_cycles + if fp32_acc { depth * timing.function_cycles() } else { 0.0 };
        Work {
            cores: jobs.cores,
            reads: [own_rows(q), keys_and_values].into_iter().chain(mask).collect(),
            writes: vec![own_rows(&types.outputs[0])],
            reader_us: padding_words * timing.fill_cycles / card.clock_mhz
                + if is_chained { forwarding_us } else { 0.0 },
            compute_cycles: steps * q_chunk * (step_width * per_score + rescale)
                + masked_steps * q_chunk * k_chunk * timing.mask_cycles,
            // The values arrive while the scores are computed.
            steps: 2.0 * steps,
            serial_us: timing.attention_start_us,
        }
    }

    pub(super) fn settings(&self, types: &Signature) -> Regime {
        let (q, k) = (&types.inputs[0], &types.inputs[1]);
        let padded = |spec: &Spec| spec.matrices()[1].next_multiple_of(TILE);
        Regime::new("attention", types.inputs.present().take(3), &types.outputs[0])
            .with(self.is_causal, "causal")
            .with(types.inputs.optional(3).is_some(), "a mask")
            .with(self.output_concat_heads, "joined heads")
            .sized("queries", padded(q))
            .sized("keys", padded(k))
            .sized("head size", q.cols())
            .sized("q_chunk", self.q_chunk)
            .sized("k_chunk", self.k_chunk)
    }
}
