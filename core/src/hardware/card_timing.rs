//! The timing model's constants: what each means, and a nominal value to start a fit from.

use serde::{Deserialize, Serialize};

macro_rules! constants {
    ($(#[$meta:meta])* $vis:vis struct $type:ident; $($name:ident = $nominal:literal, $meaning:literal;)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
        $(#[$meta])*
        #[serde(deny_unknown_fields)]
        $vis struct $type {
            $(#[doc = $meaning] pub $name: f64,)+
        }

        impl $type {
            pub const NOMINAL: Self = Self { $($name: $nominal,)+ };
            /// Each constant's name and meaning, in the order of [`Self::values`].
            pub const MEANINGS: &[(&str, &str)] = &[$((stringify!($name), $meaning),)+];

            pub fn values(&self) -> Vec<f64> {
                vec![$(self.$name,)+]
            }

            /// Replaces each constant with `change(its place, its value)`.
            pub fn map(&self, change: impl Fn(usize, f64) -> f64) -> Self {
                let mut places = 0..;
                Self { $($name: change(places.next().unwrap_or_default(), self.$name),)+ }
            }
        }
    };
}

constants! {
    /// The constants that `ops/matmul/timing/` combines. Rates are in GB/s, which is bytes per ns,
    /// and DRAM's are those of eight banks.
    pub struct MatmulTiming;
    launch_us = 2.0, "Starting a program and seeing it end";
    step_us = 0.5, "A sender's wait for DRAM and for its receivers, in each K step";
    receiver_us = 0.01, "What each receiver of a multicast adds to that wait";
    tile_read_us = 0.03, "One core fetching one tile from DRAM";
    multicast_gbs = 64.0, "One core multicasting a block";
    forward_gbs = 50.0, "One core passing a block to the next, in minimal";
    dram_read_gbs = 410.0, "All reads on the better NoC: the weights, or minimal's larger operand";
    dram_read_other_gbs = 330.0, "All reads on the other NoC";
    dram_write_gbs = 275.0, "All writes of the output";
    dram_write_1d_gbs = 200.0, "The same in mcast1d, whose cores all write on one NoC";
    burst_slowdown = 0.005, "What each tile of a step's depth adds to its DRAM time, as a share";
    k_conflict_exponent = 0.4, "Slowdown when a K step reads 1/n of the DRAM banks: n to this power";
    n_conflict_exponent = 0.2, "The same for weights and output in narrow blocks along N";
    core_write_gbs = 20.0, "One core writing its output";
    write_flush_us = 0.3, "Waiting for a group of writes to leave the core";
    subblock_cycles = 15.0, "Setting up a subblock for one tile of K";
    pack_cycles = 60.0, "The packer adding one fp32 tile of partial sums in L1, beside the math";
    reload_cycles = 170.0, "Storing and reloading one such tile instead, while the math waits";
    finish_cycles = 80.0, "One tile's last pass: adding the bias, or minimal's copy to the output";
}

constants! {
    /// The constants that the released [`MatmulTiming`] has no room for. A card file that leaves one out
    /// takes the built-in value.
    #[serde(default)]
    pub struct ExtraTiming;
    l1_step_us = 0.25, "A sender's wait in each K step, where its operand is interleaved in L1";
    shard_step_us = 0.5, "The same where it holds a shard, and takes over from the sender before it";
    l1_read_gbs = 400.0, "All of a matmul's reads of an operand that is interleaved in L1";
    l1_write_gbs = 1000.0, "All writes of an output that is interleaved in L1";
    l1_flush_us = 0.2, "Waiting for a group of those writes to leave the core";
    bank_read_gbs = 60.0, "One DRAM bank serving the core beside it, in dram_sharded";
    subblock_step_cycles = 30.0, "Handing a subblock to the packer, in each K step";
    step_cycles = 200.0, "Starting a K step on a core";
    queue_share = 0.8, "The share of all senders' time at memory that each waits before it multicasts";
    write_delay_share = 0.6, "The share of a block's last K step that passes before its writes are under way";
    unhidden_write_share = 0.3, "The share of a block's write that minimal fails to hide, if K takes one step";
    silu_cycles = 1600.0, "SiLU on one tile";
    gelu_cycles = 2500.0, "GELU on one tile, in its exact or its tanh form";
    gelu_approx_cycles = 250.0, "GELU on one tile, from the lookup table";
    fp32_activation_factor = 1.7, "How many times longer those take under 32-bit accumulation";
    sustained_slowdown = 0.2, "The share by which a long product's math slows, as the card lowers its clock";
    sustained_us = 20000.0, "The time of math at which half of that slowdown is reached";
}

constants! {
    /// The constants of every operation but the matmul, which `ops/cost/` combines.
    /// A card file that leaves one out takes the built-in value.
    #[serde(default)]
    pub struct OpTiming;
    start_us = 0.15, "Starting a kernel";
    core_start_us = 0.004, "What each of its cores adds to that";
    dram_wait_us = 0.36, "A core's wait for DRAM to answer";
    l1_wait_us = 0.26, "Its wait for another core's L1";
    core_gbs = 35.0, "One core reading or writing";
    dram_queue_gbs = 850.0, "All cores' bytes of DRAM lengthen each one's waits at this rate";
    l1_queue_gbs = 1700.0, "The same for their bytes of L1";
    reads_gbs = 450.0, "The most that eight DRAM banks give";
    writes_gbs = 350.0, "The most that they take";
    mixed_gbs = 390.0, "The most that they give and take together, in equal parts";
    tile_cycles = 150.0, "Unpacking one tile, a simple operation on it, and packing it";
    silu_tile_cycles = 1400.0, "What SiLU adds to the cheapest function";
    gelu_tile_cycles = 2400.0, "What GELU adds, in its exact or its tanh form";
    retile_cycles = 4500.0, "Assembling one tile from the rows of others";
    norm_pass_cycles = 30.0, "One of a norm's passes over one tile, beyond its products and transfers";
    norm_row_cycles = 3000.0, "A norm's reductions and square root, for one row of tiles";
    score_cycles = 80.0, "The maximum, approximate exponential and sum of one tile of scores";
    exact_exp_cycles = 8.0, "What the exact exponential adds to that";
    mask_cycles = 130.0, "Adding one tile of a mask";
    fill_cycles = 4.0, "Filling one word of a mask's padding";
    rescale_cycles = 750.0, "Updating the running softmax of one row of tiles, in each key chunk";
    fp32_pass_factor = 1.8, "How many times longer scores and a norm's passes take in 32 bits";
    write_wait_us = 0.25, "A core's wait for a write to leave it";
    request_us = 0.04, "A core asking for a piece of a tile, or for a row";
    request_bytes = 250.0, "The bytes that DRAM could serve in the time that such a write wastes";
    bank_clash_share = 0.5, "What DRAM's time grows by, as a share, while all cores ask the same bank";
    drift_tiles = 30.0, "The tiles of a core's run at which half of that is left";
    vector_cycles = 150.0, "What the cheapest function on the vector unit adds to a tile";
    vector_pair_cycles = 700.0, "What combining two tiles there adds, as an exact product does";
    sigmoid_tile_cycles = 1000.0, "What the sigmoid adds to the cheapest function";
    exp_tile_cycles = 350.0, "What the exponential, tanh or a division adds";
    root_tile_cycles = 800.0, "What a square root adds";
    norm_gather_us = 1.0, "The cores of a sharded norm gathering and sharing one statistic";
    softmax_row_cycles = 4000.0, "A softmax's reductions and reciprocal, for one row of tiles";
    softmax_pass_cycles = 200.0, "Its passes over one tile, beyond their products";
    rotary_start_us = 1.0, "Setting up the Llama form of the rotary embedding";
    attention_start_us = 4.0, "Setting up attention's scales and masks";
    least_score_cycles = 200.0, "The least that a tile of scores takes, however small the heads";
    compute_start_us = 0.25, "What a compute kernel adds to the start of one that only moves values";
    spread_cycles = 14.0, "A reader copying one word of a row to another row of its tile";
    write_factor = 1.8, "How many times longer a write holds DRAM than a read, while there are both";
    norm_block_cycles = 150.0, "An interleaved norm handing one block of tiles to its next pass";
    norm_sharer_us = 0.03, "What each core adds to a sharded norm's gathering";
    lockstep_share = 1.0, "What DRAM's time grows by, as a share, if all cores keep asking the same bank";
    least_read_bytes = 800.0, "A read of a row takes DRAM at least as long as this many bytes";
    pad_cycles = 3.0, "Filling one word of a tile's padding, as rows become tiles";
}

impl OpTiming {
    /// One tile through the cheapest function of the vector unit.
    pub fn function_cycles(&self) -> f64 {
        self.tile_cycles + self.vector_cycles
    }

    pub fn width_factor(&self, fp32_acc: bool) -> f64 {
        if fp32_acc { self.fp32_pass_factor } else { 1.0 }
    }
}
