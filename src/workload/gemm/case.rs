//! One batched GEMM: its ttnn calls, its integer operands and their reference.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use half::bf16;
use serde_json::json;

use crate::graph::{Graph, Program, Value};
use crate::hardware::{BackendKind, DType, Matmul, Placements, Spec, TILE, tiles};
use crate::metrics::{Figure, Measure};
use crate::ops::matmul::fastest_config;
use crate::ops::product;
use crate::ops::{Concat, Permute, Slice};
use crate::record::{GemmKeys, GemmRates, Kind, Layout, Method, Row, Status};
use crate::sweep::file::distinct;
use crate::tensor::Tensor;
use crate::tensor::distribution::Distribution::Integers;
use crate::tensor::product::view;
use crate::tensor::random::Stream;
use crate::workload::graph_sweep::{CaseFindings, GraphCase, GraphSweep, TileSample};
use crate::workload::matmul::check_size;
use crate::workload::measurement::rounded;
use crate::workload::{Conditions, Overview};

/// An element is wrong if it is off by more than this, plus this share of the reference.
const TOLERANCE: f64 = 1e-2;
const SAMPLED_ENTRIES: usize = 2;
/// An input of more values than this (256 MiB) is put together on the device.
const MAX_UPLOADED_VALUES: usize = 1 << 26;
/// This swaps the batch and row dimensions of `[1, b, m, *]`, in either direction.
const SWAP_BATCH_AND_ROWS: [usize; 4] = [0, 2, 1, 3];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct GemmCase {
    pub layout: Layout,
    pub b: usize,
    pub method: Method,
    /// This is the one batched call, or each entry's. Inputs and outputs are bf16.
    pub matmul: Matmul,
}

impl GemmCase {
    /// Places the cases on the card. An entry's best config is searched for once, whatever the batch.
    pub fn sweep(mut cases: Vec<Self>, conditions: Conditions) -> Result<GraphSweep<Self>> {
        let Conditions { grid, memory, check, mut gate, card, .. } = conditions.clone();
        let mut tuned = HashMap::new();
        for Self { matmul, method, b, .. } in &mut cases {
            matmul.device_grid = grid;
            matmul.memory = Placements { a: memory, w: memory, out: memory };
            if *method == Method::Batched {
                matmul.batch = *b;
            } else {
                matmul.config =
                    *tuned.entry(*matmul).or_insert_with(|| fastest_config(matmul, &card));
            }
        }
        // Stored reports hash this limit apart from the others.
        let max_err = gate.0.remove(&Measure::Err);
        let identity = json!([gate, max_err, check]);
        let overview = Overview::new(Kind::BatchedGemm, identity, ["weights", "inputs"]);
        GraphSweep::new(overview, cases, conditions)
    }

    fn flop(&self) -> f64 {
        2.0 * self.b as f64 * (self.matmul.m * self.matmul.n) as f64 * self.matmul.k as f64
    }

    fn part(&self, conditions: &Conditions) -> TileSample {
        let seed = conditions.samples().then_some(conditions.seed);
        let entries = Stream::new(conditions.seed, "sampled entries")
            .choose(seed.map_or(self.b, |_| SAMPLED_ENTRIES), self.b);
        TileSample::new(entries, self.matmul.m, self.matmul.n, seed)
    }

    /// The entries of a large input are windows of one matrix, each a tile lower than the last, so
    /// that the host never holds them all. This gives that matrix's rows.
    fn shared_rows(&self, conditions: &Conditions) -> Option<usize> {
        let (b, Matmul { m, k, .. }) = (self.b, self.matmul);
        let rows = m + (b - 1) * TILE;
        (!conditions.samples() && b * m * k > MAX_UPLOADED_VALUES && rows < b * m).then_some(rows)
    }

    /// Returns an entry's input, or its weights as `[k, n]`, which the host transposes once.
    fn entry(&self, is_input: bool, entry: usize, part: &TileSample, seed: u64) -> Tensor {
        let seed = Stream::new(seed, "batch entries").word(entry as u64);
        match is_input {
            true => Integers.activations(seed, &part.rows, self.matmul.k),
            false => Integers.weights(seed, self.matmul.k, &part.columns),
        }
    }

    /// Goes between `[1, b, m, *]` and the layout's order, in either direction.
    fn reordered(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        match self.layout {
            Layout::Bmn => Ok(x),
            Layout::Mbn => graph.apply(Permute { order: SWAP_BATCH_AND_ROWS.into() }, [x]),
        }
    }

    fn calls(&self, [b, m, n]: [usize; 3], shared_rows: Option<usize>) -> Result<Program> {
        let (matmul @ Matmul { k, memory, .. }, mut graph) = (self.matmul, Graph::outline());
        let shape = match (shared_rows, self.layout) {
            (Some(rows), _) => [1, 1, rows, k],
            (None, Layout::Bmn) => [1, b, m, k],
            (None, Layout::Mbn) => [1, m, b, k],
        };
        let mut x = graph.declare(Spec::new(shape, DType::Bf16).placed(memory.a));
        if shared_rows.is_some() {
            let window =
                |start| graph.apply(Slice { axis: 2, start, end: start + m, step: 1 }, [x]);
            let windows = (0..b * TILE).step_by(TILE).map(window).collect::<Result<Vec<_>>>()?;
            x = graph.apply(Concat { axis: 1 }, windows)?;
            x = self.reordered(&mut graph, x)?;
            graph.start_timed_part();
        }
        let x = self.reordered(&mut graph, x)?;
        let weights = |batch| Spec::new([1, batch, k, n], matmul.w_dtype).placed(memory.w);
        let y = if self.method == Method::Batched || b == 1 {
            let w = graph.declare(weights(b));
            graph.apply(matmul, [x, w])?
        } else {
            let product = |start| {
                let entry = graph.apply(Slice { axis: 1, start, end: start + 1, step: 1 }, [x])?;
                let w = graph.declare(weights(1));
                graph.apply(matmul, [entry, w])
            };
            let products = (0..b).map(product).collect::<Result<Vec<_>>>()?;
            graph.apply(Concat { axis: 1 }, products)?
        };
        let y = self.reordered(&mut graph, y)?;
        graph.output(y);
        Ok(graph.program)
    }
}

impl GraphCase for GemmCase {
    type Keys = GemmKeys;
    /// The exact products are rounded once, to the output's format.
    type Exact = bf16;

    fn planned(&self, conditions: &Conditions) -> Result<Row<GemmKeys>> {
        let Self { layout, b, method, matmul } = *self;
        let Matmul { m, n, k, w_dtype: dtype, compute, config, .. } = matmul;
        let keys = GemmKeys {
            layout,
            b,
            m,
            n,
            k,
            dtype,
            method,
            config,
            compute,
            gflop: Some(rounded(self.flop() / 1e9, 2)),
            err: None,
            tiles_scored: None,
            tiles_total: Some(b * tiles(m) * tiles(n)),
            after_timing: Default::default(),
            rates: GemmRates::default(),
        };
        let shape = format!("{layout}/b{b}/m{m}_n{n}_k{k}");
        let mut row =
            Row::planned(format!("{shape}/{dtype}/{}/{method}", compute.label()), shape, keys);
        let assessment = self.calls([b, m, n], None)?.assess(conditions.grid, &conditions.card);
        row.times.predicted_us = assessment.predicted_us;
        assessment.refusal.into_iter().for_each(|why| row.fail(Status::Illegal, why.reason));
        Ok(row)
    }

    fn peak_bytes(cases: &[&Self], conditions: &Conditions) -> Result<usize> {
        let (case, Matmul { m, k, n, .. }) = (cases[0], cases[0].matmul);
        check_size([m, k, n], case.b, conditions.samples())?;
        let [b, m, n] = case.part(conditions).sizes();
        let formats = distinct(cases.iter().map(|case| case.matmul.w_dtype)).len();
        let operands =
            4 * k * (2 * case.shared_rows(conditions).unwrap_or(b * m) + (1 + formats) * b * n);
        // The emulator keeps the result of every step.
        let steps =
            if conditions.backend == BackendKind::Emulator { 16 * b * m * (k + n) } else { 0 };
        Ok(operands + steps + 14 * b * m * n + 12 * m * (k + n))
    }

    fn program(&self, conditions: &Conditions) -> Result<Program> {
        self.calls(self.part(conditions).sizes(), self.shared_rows(conditions))
    }

    fn tensor(&self, input: usize, conditions: &Conditions) -> Result<Arc<Tensor>> {
        let (part, seed) = (self.part(conditions), conditions.seed);
        let entry = |&entry: &usize| self.entry(input == 0, entry, &part, seed);
        let all =
            || Tensor::concat(&Vec::from_iter(&Vec::from_iter(part.entries.iter().map(entry))), 1);
        Ok(Arc::new(match (input, self.shared_rows(conditions)) {
            (0, Some(rows)) => Integers.activations(seed, &Vec::from_iter(0..rows), self.matmul.k),
            (0, None) if self.layout == Layout::Mbn => {
                let by_entry = all()?;
                by_entry.permuted(&SWAP_BATCH_AND_ROWS)?
            }
            (1.., _) if self.method == Method::PerEntry => entry(&part.entries[input - 1]),
            _ => all()?,
        }))
    }

    fn sample(&self, conditions: &Conditions) -> Option<TileSample> {
        Some(self.part(conditions))
    }

    fn reference(&self, _: &Graph, conditions: &Conditions) -> Result<Vec<bf16>> {
        let (part, seed, Matmul { m, k, .. }) =
            (self.part(conditions), conditions.seed, self.matmul);
        let of_entry = |&entry: &usize| {
            let x = match self.shared_rows(conditions) {
                Some(_) => {
                    Integers.activations(seed, &Vec::from_iter(entry * TILE..entry * TILE + m), k)
                }
                None => self.entry(true, entry, &part, seed),
            };
            let w = self.entry(false, entry, &part, seed);
            product(view(x.data(), k).into(), view(w.data(), w.cols()).into())
        };
        Ok(part.entries.iter().flat_map(of_entry).map(|sum| bf16::from_f32(sum as f32)).collect())
    }

    fn comparable<'a>(&self, outputs: &'a [Tensor]) -> Result<Cow<'a, Tensor>> {
        let output = outputs.first().context("there is no output")?;
        Ok(match self.layout {
            Layout::Bmn => Cow::Borrowed(output),
            Layout::Mbn => Cow::Owned(output.permuted(&SWAP_BATCH_AND_ROWS)?),
        })
    }

    fn own_figure(output: &[f32], reference: &[bf16]) -> Option<Figure> {
        let is_close = |(&got, &want): (&f32, &bf16)| {
            f64::from(got - want.to_f32()).abs() <= TOLERANCE * (1.0 + want.to_f64().abs())
        };
        let wrong = output.iter().zip(reference).filter(|&pair| !is_close(pair)).count();
        Some((Measure::Err, Some(wrong as f64 / reference.len() as f64)))
    }

    fn record(&self, keys: &mut GemmKeys, found: CaseFindings, conditions: &Conditions) {
        keys.err = found.own_figure;
        keys.tiles_scored = found.is_scored.then(|| self.part(conditions).tiles());
    }

    fn derive_rates(&self, row: &mut Row<GemmKeys>, _: f64) {
        let Matmul { m, n, k, w_dtype, .. } = self.matmul;
        // Each input, weight and output element counts once, without padding.
        let weight_size = w_dtype.tile_bytes() as f64 / 1024.0;
        let bytes = self.b as f64 * (2.0 * (m * k + m * n) as f64 + weight_size * (n * k) as f64);
        let times = [row.times.trace_us, row.times.eager_us, row.times.predicted_us];
        let rates = |amount: f64| times.map(|us| us.map(|us| amount / us / 1e6));
        let GemmRates { tflops_trace, tflops_eager, predicted_tflops, .. } = &mut row.keys.rates;
        [*tflops_trace, *tflops_eager, *predicted_tflops] = rates(self.flop());
        let GemmRates { tbs_trace, tbs_eager, predicted_tbs, .. } = &mut row.keys.rates;
        [*tbs_trace, *tbs_eager, *predicted_tbs] = rates(bytes);
    }
}
