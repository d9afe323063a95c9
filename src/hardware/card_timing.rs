//! The timing model's constants: what each means, and a nominal value to start a fit from.

use serde::{Deserialize, Serialize};

macro_rules! constants {
    ($($name:ident = $nominal:literal, $meaning:literal;)+) => {
        /// `docs/tuning.md` shows how they combine. Rates are in GB/s, which is bytes per ns.
        #[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Timing {
            $(#[doc = $meaning] pub $name: f64,)+
        }

        impl Timing {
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
    subblock_cycles = 5.0, "Setting up a subblock for one tile of K";
    pack_cycles = 60.0, "The packer adding one fp32 tile of partial sums in L1, beside the math";
    reload_cycles = 170.0, "Storing and reloading one such tile instead, while the math waits";
    finish_cycles = 80.0, "One tile's last pass: adding the bias, or minimal's copy to the output";
}
