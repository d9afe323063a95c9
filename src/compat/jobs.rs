//! The released ways to set up a workload or a search.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::axes::{Configs, Setting, attention::Case};
use super::gate::{Gate, GateLimits};
use super::hardware::{Family, MatmulCase, ProgramConfig};
use super::program::Candidate;
use super::report::Kind;
use crate::hardware::{BackendKind, Card, ComputeConfig, DType, Grid, P150_GRID};
use crate::metrics::{Limits, Measure};
use crate::tune::{self, Screened, SearchSpace, Tuning};
use crate::workload::Conditions;
use crate::workload::attention::sweep_file::AttentionCase;
use crate::workload::attention::{Attention, Inputs};
use crate::workload::gemm::{BatchedGemm, GemmCase};
use crate::workload::matmul::{Check, MatmulSweep, MatmulTrial, Problem, trial};

pub(super) fn conditions(card: Card, grid: Grid, gate: Limits, validate: bool) -> Conditions {
    let (backend, check) = (BackendKind::Emulator, Check::Sample);
    Conditions {
        backend,
        card,
        grid,
        seed: 0,
        gate,
        check,
        validate,
        memory: Default::default(),
        only_lists: true,
    }
}

#[derive(Clone)]
pub struct Trial {
    pub problem: Arc<Problem>,
    pub case: MatmulCase,
    pub variant: String,
    pub layout: Option<String>,
    pub cores_used: Option<usize>,
}

impl Trial {
    pub fn of_candidate(problem: &Arc<Problem>, case: MatmulCase, candidate: Candidate) -> Self {
        let Candidate { variant, config, layout, cores_used } = candidate;
        let case = MatmulCase { config, ..case };
        Self { problem: Arc::clone(problem), case, variant, layout, cores_used }
    }

    pub fn explicit(problem: &Arc<Problem>, case: MatmulCase) -> Self {
        Self::of(MatmulTrial::explicit(problem, case.into()))
    }

    pub fn id(&self) -> String {
        self.clone().successor().id()
    }

    pub(super) fn of(trial: MatmulTrial) -> Self {
        let MatmulTrial { problem, case, variant, layout, cores_used, .. } = trial;
        let case = case.try_into().expect("released settings give released cases");
        Self { problem, case, variant, layout, cores_used }
    }

    fn successor(self) -> MatmulTrial {
        let Self { problem, case, variant, layout, cores_used } = self;
        MatmulTrial { variant, layout, cores_used, ..MatmulTrial::explicit(&problem, case.into()) }
    }
}

pub fn config_label(config: &ProgramConfig) -> String {
    trial::spelt_out(&(*config).into())
}

#[derive(Debug, Clone)]
pub struct MatmulSettings {
    pub kind: Kind,
    pub seed: u64,
    pub gate: Gate,
    pub check: Check,
    pub card: Card,
    pub validate: bool,
    pub aiclk_mhz: f64,
}

impl MatmulSettings {
    fn conditions(&self, backend: BackendKind) -> Conditions {
        let base = conditions(self.card.clone(), P150_GRID, self.gate.into(), self.validate);
        Conditions { backend, seed: self.seed, check: self.check, ..base }
    }
}

impl MatmulSweep {
    pub fn new(trials: Vec<Trial>, settings: MatmulSettings, backend: BackendKind) -> Result<Self> {
        let trials = trials.into_iter().map(Trial::successor).collect();
        Self::of(settings.kind.into(), trials, settings.conditions(backend), settings.aiclk_mhz)
    }
}

pub struct GemmSettings {
    pub seed: u64,
    pub gate: Gate,
    pub max_err: f64,
    pub check: Check,
    pub card: Card,
    pub grid: Grid,
    pub validate: bool,
}

impl BatchedGemm {
    pub fn new(cases: Vec<GemmCase>, settings: GemmSettings, backend: BackendKind) -> Result<Self> {
        let GemmSettings { seed, gate, max_err, check, card, grid, validate } = settings;
        let mut base = conditions(card, grid, gate.into(), validate);
        base.gate.0.insert(Measure::Err, Some(max_err));
        Self::of(cases, Conditions { backend, seed, check, ..base })
    }
}

pub struct Options {
    pub gate: GateLimits,
    pub seed: u64,
    pub grid: Grid,
    pub card: Card,
    pub validate: bool,
    pub sample: bool,
    pub inputs: Option<Arc<Inputs>>,
    pub save_outputs: Option<PathBuf>,
}

impl Attention {
    pub fn new(cases: Vec<Case>, options: Options) -> Self {
        let Options { gate, seed, grid, card, validate, sample, inputs, save_outputs } = options;
        let check = if sample { Check::Sample } else { Check::Full };
        let base = conditions(card, grid, gate.limits(), validate);
        let successor = |Case { group, shape, setting }| AttentionCase {
            group,
            problem: shape.into(),
            setting: setting.map(|setting| setting.successor()),
        };
        let cases = cases.into_iter().map(successor).collect();
        Self::of(cases, Conditions { seed, check, ..base }, inputs, save_outputs)
    }
}

pub struct Space {
    pub a_dtypes: Vec<DType>,
    pub w_dtypes: Vec<DType>,
    pub computes: Vec<ComputeConfig>,
    pub families: Vec<Family>,
    pub grid: Grid,
    pub card: Card,
}

pub fn screen(
    problem: Problem,
    space: &Space,
    gate: Gate,
    seed: u64,
    top: usize,
) -> Result<Screened> {
    let Space { a_dtypes, w_dtypes, computes, families, grid, card } = space;
    let distribution = problem.inputs.distribution;
    let lengths = [a_dtypes.len(), w_dtypes.len(), computes.len(), families.len()];
    let setting = |(a, w, compute, family): (usize, usize, usize, usize)| {
        let (a_dtype, w_dtype, compute) = (a_dtypes[a], w_dtypes[w], computes[compute]);
        let configs = Configs::Candidates(families[family]);
        Setting { a_dtype, w_dtype, distribution, configs, compute }.successor()
    };
    let settings: Vec<_> = ndarray::indices(lengths).into_iter().map(setting).collect();
    let conditions = Conditions { seed, ..conditions(card.clone(), *grid, gate.into(), true) };
    Screened::of(&SearchSpace::new(&Arc::new(problem), &settings, &conditions), top)
}

impl Tuning {
    /// Each shape remembers the families that it was screened with.
    pub fn new(
        shapes: &[Screened],
        _families: &[Family],
        settings: MatmulSettings,
        backend: BackendKind,
    ) -> Result<Self> {
        Self::of(shapes.to_vec(), settings.conditions(backend), settings.aiclk_mhz)
    }
}

pub fn read_measurements(path: &Path) -> Result<Vec<(MatmulCase, f64)>> {
    let released = |(case, us)| Ok((MatmulCase::try_from(case).map_err(anyhow::Error::msg)?, us));
    tune::measurements::read_file(path)?.times.into_iter().map(released).collect()
}
