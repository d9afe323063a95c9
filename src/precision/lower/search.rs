//! The search for a layer's fastest layout. Each change is judged by the whole layer that results, so
//! its moves and its room in L1 count.

use std::rc::Rc;

use anyhow::Result;

use super::doubts::Doubts;
use super::layer::{LayerLayout, StatedLayer, StepChoices};
use crate::graph::{Graph, Step};
use crate::hardware::l1::RESERVED_BYTES;
use crate::hardware::{Card, Grid, Placement, TILE, tiles};
use crate::ops::{Op, Sdpa, Signature};

/// A change must save this share of the layer's time. Less is not worth other bits or more calls.
pub(super) const LEAST_GAIN: f64 = 0.002;
/// Attention was compared with the simulator up to chunks of this many tiles.
const MAX_CHUNK_TILES: usize = 16;

/// A layout that may win, with its calls and their predicted time.
#[derive(Clone)]
pub(super) struct TimedLayout {
    pub layout: LayerLayout,
    graph: Rc<Graph>,
    pub us: f64,
}

pub(super) struct LayerSearch<'a> {
    pub layer: &'a StatedLayer<'a>,
    card: &'a Card,
    doubts: Doubts<'a>,
    pub best: TimedLayout,
}

impl<'a> LayerSearch<'a> {
    pub fn fastest(
        layer: &'a StatedLayer<'a>,
        card: &'a Card,
        keeps_home: bool,
    ) -> Result<LayerLayout> {
        let (layout, graph) = layer.plain()?;
        let Some(us) = legal_us(&graph, layer.grid, card) else { return Ok(layout) };
        let doubts = Doubts::of(&graph.program, layer.tuning, layer.grid, card);
        let best = TimedLayout { layout, graph: graph.into(), us };
        let mut search = Self { layer, card, doubts, best };

        let may_move = !keeps_home && layer.activation_memory != Some(Placement::Dram);
        if may_move && layer.activation_memory.is_none() && !layer.stage.tries_l1 {
            search.attempt(|layout| layout.activations = Placement::L1);
        }
        for (place, step) in layer.steps().iter().enumerate() {
            search.fuse(place, &step.op);
            if let Op::Sdpa(_) = step.op {
                search.cut_attention(place);
            }
        }
        if may_move {
            search.move_tables();
            search.shard_weights();
            search.shard_activations();
        }
        Ok(search.best.layout)
    }

    /// `from` with a change, unless ttnn refuses it or it brings a doubt.
    pub fn changed(
        &self,
        from: &LayerLayout,
        change: impl FnOnce(&mut LayerLayout),
    ) -> Option<TimedLayout> {
        let (layer, mut layout) = (self.layer, from.clone());
        change(&mut layout);
        for (StepChoices { keys, matmul, .. }, stated) in layout.steps.iter_mut().zip(&layer.stated)
        {
            *keys = keys.unless(stated.keys);
            *matmul = matmul.unless(stated.setting.map(|own| own.keys).unwrap_or_default());
        }
        if layout == *from {
            return None;
        }
        let graph = layer.lowered(&layout).ok()?;
        let us = legal_us(&graph, layer.grid, self.card)?;
        let is_sure = graph.program.steps.iter().all(|step| self.doubts.admit(step));
        is_sure.then(|| TimedLayout { layout, graph: graph.into(), us })
    }

    /// Keeps a change to the best layout if it is faster.
    fn attempt(&mut self, change: impl FnOnce(&mut LayerLayout)) {
        let changed = self.changed(&self.best.layout, change);
        self.best.yield_to(changed);
    }

    /// Tries each way in which the step at `place` can take over a neighbour.
    fn fuse(&mut self, place: usize, op: &Op) {
        let (layer, on) = (self.layer, Some(true));
        match (op, layer.sole_reader(place)) {
            (Op::Sdpa(_), Some((_, Op::ConcatHeads(_)))) => {
                self.attempt(|layout| layout.steps[place].keys.output_concat_heads = on)
            }
            (Op::Matmul(_), _) if layer.head_split(place).is_some() => {
                self.attempt(|layout| layout.steps[place].matmul.create_heads = on)
            }
            (Op::Activate(activate), reader) => {
                // The two exclude each other, so both start from the same layout.
                let start = self.best.layout.clone();
                if let Some((mul, Op::Mul(_))) = reader {
                    self.attempt(|layout| layout.steps[mul].keys.mul_activation = on);
                }
                let is_matmul = |&maker: &usize| layer.stated[maker].setting.is_some();
                if let Some(matmul) = layer.maker(place, 0).filter(is_matmul) {
                    let function = Some(activate.function);
                    let fused = self.changed(&start, |own| {
                        own.steps[matmul].matmul.fused_activation = function
                    });
                    self.best.yield_to(fused);
                }
            }
            _ if layer.residual_sum(place).is_some() => {
                self.attempt(|layout| layout.steps[place].keys.fused_residual = on)
            }
            _ => {}
        }
    }

    /// Finds attention's fastest chunks, and then their fastest grid. These touch no other call.
    fn cut_attention(&mut self, place: usize) {
        let (layer, graph) = (self.layer, self.best.graph.clone());
        let (site, stated) = (Some(layer.site(place)), layer.stated[place].keys);
        let Some(step @ &Step { op: Op::Sdpa(own), .. }) =
            graph.program.steps.iter().find(|step| step.site.as_ref() == site)
        else {
            return;
        };
        let time = |mut call: Sdpa| {
            stated.set_attention(&mut call);
            let step = Step { op: call.into(), ..step.clone() };
            let buffers = step.op.check(&step.types, layer.grid).ok()? - RESERVED_BYTES;
            let fits = buffers + step.types.l1_bytes(layer.grid) <= step.types.l1_room;
            let us = step.op.predict_us(&step.types, layer.grid, self.card)?;
            (fits && self.doubts.admit(&step)).then_some((us, call))
        };
        let fastest = |calls: Vec<Sdpa>| {
            let best = calls.into_iter().filter_map(time).min_by(|a, b| a.0.total_cmp(&b.0));
            best.map_or(own, |(_, call)| call)
        };
        let cut = fastest(attention_cuts(own, &step.types));
        let on_grid = |grid| Sdpa { grid: Some(grid), ..cut };
        let spread =
            fastest([cut].into_iter().chain(part_grids(layer.grid).map(on_grid)).collect());

        for call in [cut, spread].into_iter().filter(|call| *call != own) {
            self.attempt(|layout| {
                let keys = &mut layout.steps[place].keys;
                (keys.q_chunk, keys.k_chunk) = (Some(call.q_chunk), Some(call.k_chunk));
                keys.sdpa_grid = call.grid;
            });
        }
    }

    /// Each rotary embedding fetches a tile of both tables for every tile that it turns.
    fn move_tables(&mut self) {
        let steps = self.layer.steps();
        self.attempt(|layout| {
            for (choices, step) in layout.steps.iter_mut().zip(steps) {
                if let Op::Rotary(_) = step.op {
                    choices.keys.table_memory = Some(Placement::L1);
                }
            }
        });
    }

    /// A single row of tiles can meet weights that are sharded over the DRAM banks. That kernel would
    /// need its bias sharded too.
    fn shard_weights(&mut self) {
        for (place, step) in self.layer.steps().iter().enumerate() {
            if matches!(step.op, Op::Matmul(case) if case.batch * tiles(case.m) == 1 && !case.bias)
            {
                self.attempt(|layout| {
                    let (keys, columns) =
                        (&mut layout.steps[place].matmul, Some(Placement::L1WidthSharded));
                    (keys.a_memory, keys.out_memory) = (columns, columns);
                    keys.w_memory = Some(Placement::DramWidthSharded);
                });
            }
        }
    }
}

impl TimedLayout {
    /// Becomes the rival if that is clearly faster.
    pub fn yield_to(&mut self, rival: Option<Self>) {
        if let Some(rival) = rival.filter(|rival| rival.us < self.us * (1.0 - LEAST_GAIN)) {
            *self = rival;
        }
    }
}

fn legal_us(graph: &Graph, grid: Grid, card: &Card) -> Option<f64> {
    let times = graph.program.steps.iter().map(|step| step.op.predict_us(&step.types, grid, card));
    graph.program.refusal(grid).is_none().then(|| times.sum())?
}

/// The call as it is, and with any other chunks that are worth trying. Those of the keys are no more
/// than it has, because each rounds the running sums once more.
pub fn attention_cuts(own: Sdpa, types: &Signature) -> Vec<Sdpa> {
    let [queries, keys] = [0, 1].map(|role| types.inputs[role].matrices()[1]);
    let steps = move |k_chunk: usize| keys.div_ceil(k_chunk);
    let k_chunks = move || chunks(keys).filter(move |&size| steps(size) <= steps(own.k_chunk));
    let with_keys = |q_chunk| k_chunks().map(move |k_chunk| Sdpa { q_chunk, k_chunk, ..own });
    [own].into_iter().chain(chunks(queries).flat_map(with_keys)).collect()
}

/// The smallest chunk for each number of chunks, and the powers of two that ports use.
fn chunks(rows: usize) -> impl Iterator<Item = usize> {
    let count = tiles(rows);
    let is_useful = move |size: &usize| {
        size.is_power_of_two() || count.div_ceil(count.div_ceil(*size)) == *size
    };
    (1..=count.min(MAX_CHUNK_TILES)).filter(is_useful).map(|size| size * TILE)
}

/// The grid less some of its rows, and the 8x8 that many ports keep from earlier cards.
pub fn part_grids([columns, rows]: Grid) -> impl Iterator<Item = Grid> {
    (1..rows).rev().map(move |rows| [columns, rows]).chain([[columns.min(8), rows.min(8)]])
}
