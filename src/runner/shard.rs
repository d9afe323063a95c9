//! Splitting a sweep among cards.

use std::collections::HashMap;

use crate::record::{Kind, Row, Status, SweepShard};

/// Every case costs this much besides its own time for one call, because compiling and checking
/// take about as long as the 160 timed calls of a 2 ms operation.
const OVERHEAD_US: u64 = 2000;

/// Keeps the rows of one shard. The costliest shape left goes to the least loaded shard, so every host
/// works out the same split on its own.
pub fn select<K>(rows: Vec<Row<K>>, kind: Kind, shard: SweepShard) -> Vec<Row<K>> {
    // A network's variants are all one shape, so only splitting that shape can share them out.
    let unit = |row: &Row<K>| if kind.has_variants() { row.id.clone() } else { row.shape.clone() };
    let mut costs: HashMap<String, u64> = HashMap::new();
    for row in &rows {
        // Costs are whole numbers, so that no host's rounding can change the order.
        let predicted = row.times.predicted_us.unwrap_or(0.0).min(1e12) as u64;
        *costs.entry(unit(row)).or_default() +=
            if row.status == Status::Illegal { 1 } else { OVERHEAD_US + predicted };
    }
    let mut units: Vec<(&String, &u64)> = costs.iter().collect();
    units.sort_by_key(|&(name, &cost)| (std::cmp::Reverse(cost), name));

    let mut loads = vec![0; shard.count];
    let mut owners = HashMap::new();
    for (name, cost) in units {
        let lightest = (0..shard.count).min_by_key(|&index| loads[index]).unwrap_or(0);
        loads[lightest] += cost;
        owners.insert(name, lightest + 1);
    }
    rows.into_iter().filter(|row| owners.get(&unit(row)) == Some(&shard.index)).collect()
}
