//! The part of the search that keeps tensors in shards from one call to the next. All norms and
//! elementwise calls on tensors of one shape form a run, whose members may share one kind of shard.

use super::layer::{LayerLayout, StepChoices};
use super::search::{LayerSearch, TimedLayout};
use super::shards::{even_shards, norm_shards};

use crate::groups::grouped;
use crate::hardware::{Memory, Spec};
use crate::ops::Op;
use crate::precision::tuning::takes_x_memory;

/// So many shards of each placement are searched in full, of those that are fastest by themselves.
const FINALISTS: usize = 2;

/// One call's use of a run's shards.
#[derive(Clone, Copy)]
enum ShardUse {
    Works(usize),
    Reads(usize),
    Writes(usize),
}

impl ShardUse {
    fn is_on(self, layout: &LayerLayout, memory: Memory) -> bool {
        memory.shard
            == match self {
                Self::Works(step) => layout.steps[step].keys.x_shard,
                Self::Reads(step) => layout.steps[step].matmul.a_shard,
                Self::Writes(step) => layout.steps[step].out_shard,
            }
    }

    /// Without a `memory`, the call goes back to what it did in `start`.
    fn set(self, layout: &mut LayerLayout, memory: Option<Memory>, start: &LayerLayout) {
        let (Self::Works(step) | Self::Reads(step) | Self::Writes(step)) = self;
        let (StepChoices { keys, matmul, out_shard }, before) =
            (&mut layout.steps[step], start.steps[step].matmul);
        let (placement, shard) =
            (memory.map(|own| own.placement), memory.and_then(|own| own.shard));
        match self {
            Self::Works(_) => (keys.x_memory, keys.x_shard) = (placement, shard),
            Self::Reads(_) => {
                (matmul.a_memory, matmul.a_shard) = (placement.or(before.a_memory), shard)
            }
            Self::Writes(_) => {
                (matmul.out_memory, *out_shard) = (placement.or(before.out_memory), shard)
            }
        }
    }
}

impl LayerSearch<'_> {
    pub fn shard_activations(&mut self) {
        let layer = self.layer;
        // Hoisted results wait for their stage's turn, which they cannot do in L1.
        let timed = layer.graph.program.timed_from..layer.steps().len();
        let members = timed.filter(|&place| {
            let step = &layer.steps()[place];
            let is_repeated = |spec: &Spec| spec.shape != step.types.outputs[0].shape;
            let is_free = layer.stated[place].keys.x_memory.is_none();
            let repeats = !is_norm(&step.op) && step.types.inputs.present().any(is_repeated);
            takes_x_memory(&step.op) && is_free && !repeats && step.types.is_plain()
        });
        for run in grouped(members, |&place| &layer.steps()[place].types.outputs[0].shape) {
            let start = self.best.layout.clone();
            for (memory, alone) in self.finalists(&run, &start) {
                let found = self.descend(&run, memory, alone, &start);
                self.best.yield_to(Some(found));
            }
        }
    }

    /// The shards in which the run's norms are fastest, or all its calls if it has no norm. Each comes
    /// with the layout in which only those are sharded.
    fn finalists(&self, run: &[usize], start: &LayerLayout) -> Vec<(Memory, TimedLayout)> {
        let steps = self.layer.steps();
        let norms = Vec::from_iter(run.iter().copied().filter(|&place| is_norm(&steps[place].op)));
        let (x, leaders) =
            (&steps[run[0]].types.outputs[0], if norms.is_empty() { run } else { &norms });
        let shards = if norms.is_empty() { even_shards } else { norm_shards };
        let all = shards(x, self.layer.grid);
        let mut finalists = Vec::new();
        for mut alike in
            grouped(all, |memory| (memory.placement, memory.shard.map(|own| own.col_major)))
        {
            // Shards several times as large as need be leave most cores idle.
            let size = |memory: &Memory| x.clone().placed(*memory).l1_bytes(self.layer.grid);
            let least = alike.iter().map(size).min().unwrap_or(0);
            alike.retain(|memory| size(memory) <= 4 * least);
            let alone = |memory| {
                let uses = Vec::from_iter(leaders.iter().copied().map(ShardUse::Works));
                Some((memory, self.switched(start, &uses, Some(memory), start)?))
            };
            let mut timed: Vec<_> = alike.into_iter().filter_map(alone).collect();
            timed.sort_by(|a, b| a.1.us.total_cmp(&b.1.us));
            finalists.extend(timed.into_iter().take(FINALISTS));
        }
        finalists
    }

    fn switched(
        &self,
        from: &LayerLayout,
        uses: &[ShardUse],
        memory: Option<Memory>,
        start: &LayerLayout,
    ) -> Option<TimedLayout> {
        self.changed(from, |layout| uses.iter().for_each(|own| own.set(layout, memory, start)))
    }

    /// Lets the run's other calls, and the matmuls around them, join its shards or leave them.
    fn descend(
        &self,
        run: &[usize],
        memory: Memory,
        mut best: TimedLayout,
        start: &LayerLayout,
    ) -> TimedLayout {
        let layer = self.layer;
        let is_matmul = |step: &usize| layer.stated[*step].setting.is_some();
        let writers =
            |step: usize| (0..2).filter_map(move |role| layer.maker(step, role)).filter(is_matmul);
        let writes = |step: usize| Vec::from_iter(writers(step).map(ShardUse::Writes));
        let reads = |step: usize| {
            Vec::from_iter(
                layer.readers(step).iter().copied().filter(is_matmul).map(ShardUse::Reads),
            )
        };
        let works = |step: usize| vec![ShardUse::Works(step)];
        let all = |uses: &dyn Fn(usize) -> Vec<ShardUse>| {
            Vec::from_iter(run.iter().flat_map(|&step| uses(step)))
        };

        // A move is saved only when the calls on both of its sides change, so groups come first.
        let (members, writing, reading) = (all(&works), all(&writes), all(&reads));
        for groups in [&[&members[..]][..], &[&members, &writing], &[&members, &writing, &reading]]
        {
            best.yield_to(self.switched(start, &groups.concat(), Some(memory), start));
        }
        for &step in run {
            for uses in
                [[works(step), writes(step)].concat(), works(step), writes(step), reads(step)]
            {
                let is_on = uses.iter().all(|own| own.is_on(&best.layout, memory));
                best.yield_to(self.switched(
                    &best.layout,
                    &uses,
                    (!is_on).then_some(memory),
                    start,
                ));
            }
        }
        best
    }
}

fn is_norm(op: &Op) -> bool {
    matches!(op, Op::LayerNorm(_) | Op::RmsNorm(_))
}
