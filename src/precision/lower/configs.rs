//! The fastest program config of each matmul. A model repeats its shapes, and each search takes a while.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::hardware::{Card, Matmul, MatmulConfig, ShardSpec};
use crate::ops::matmul::{
    Blocking, Kernel, a_spec, fastest_where, measured_kernels, out_spec, refusal,
};
use crate::precision::tuning::TuningScope;

/// A case, the shards that it should write, and which kernels it may use.
type ConfigQuery = (Matmul, Option<ShardSpec>, TuningScope);

pub(super) struct ConfigFinder {
    card: Card,
    found: Mutex<HashMap<ConfigQuery, MatmulConfig>>,
}

impl ConfigFinder {
    pub fn new(card: Card) -> Self {
        Self { card, found: Mutex::default() }
    }

    /// It is `auto` if no config is legal.
    pub fn fastest(
        &self,
        case: &Matmul,
        out: Option<ShardSpec>,
        tuning: TuningScope,
    ) -> MatmulConfig {
        let (query, found) = ((*case, out, tuning), || self.found.lock().expect("no panic"));
        let known = found().get(&query).copied();
        known.unwrap_or_else(|| {
            let config = self.search(query).unwrap_or(MatmulConfig::Auto);
            found().insert(query, config);
            config
        })
    }

    fn search(&self, (case, out, tuning): ConfigQuery) -> Option<MatmulConfig> {
        // The cores that compute for `dram_sharded` are not those that hold its result.
        let writes = |layout: &Blocking| {
            out.filter(|_| layout.kernel != Kernel::DramSharded).is_none_or(|shard| {
                layout.per_core == shard.shape
                    && shard.col_major == (layout.kernel == Kernel::Mcast2dTransposed)
            })
        };
        let among = |is_allowed: &dyn Fn(&Blocking) -> bool| {
            fastest_where(&case, &self.card, &|layout| writes(layout) && is_allowed(layout))
        };
        let any_kernel = || among(&|layout| layout.bank_workers == 1);
        match tuning {
            TuningScope::Unmeasured => among(&|_| true),
            TuningScope::Layers => {
                let measured = measured_kernels(&case, &self.card.fitted);
                among(&|own| measured.contains(&(own.kernel, own.bank_workers))).or_else(any_kernel)
            }
            TuningScope::Off | TuningScope::Matmuls => any_kernel(),
        }
    }

    /// The case itself if its config fits beside its `l1_taken`. Otherwise it gets the fastest that
    /// does, and that reads and writes the same shards.
    pub fn fitted(&self, case: &Matmul, tuning: TuningScope) -> Matmul {
        if refusal(case).is_none() {
            return *case;
        }
        let [a, out] = [a_spec(case), out_spec(case)].map(|spec| spec.memory);
        let open = Matmul { a_shard: a.shard, config: MatmulConfig::Auto, ..*case };
        let fitted = Matmul { config: self.fastest(&open, out.shard, tuning), ..open };
        if out_spec(&fitted).memory == out { fitted } else { *case }
    }
}
