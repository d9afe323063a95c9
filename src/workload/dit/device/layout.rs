//! A stage's operations as the device sees them: padded sizes, settings, and predicted cost.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::hardware::{
    Card, ComputeConfig, DType, Fidelity, Grid, LayerNormConfig, MatmulCase, ProgramConfig,
    SdpaConfig, tiles,
};
use crate::program::{assess, fastest_config, predict_sdpa_us, predict_stream_us};
use crate::report::grouped;
use crate::tensix::ops::{SdpaShape, unverified_layer_norm, unverified_sdpa};
use crate::workload::dit::{
    Architecture, Blocks, Override, Problem, Projection, Setting, Stage, Variant,
};

/// Attention's chunk size, to which rows and context tokens are padded.
const CHUNK: usize = 64;

pub struct Layout<'a> {
    pub architecture: &'a Architecture,
    pub rows: usize,
    pub tokens: usize,
    pub grid: Grid,
    pub card: Card,
    /// Blocks repeat their shapes, and each search for a config takes a while.
    tuned_configs: RefCell<HashMap<MatmulCase, ProgramConfig>>,
}

/// What can be said of a stage without running it.
#[derive(Debug, Default, Serialize)]
pub struct Forecast {
    /// The operations that run at every denoising step.
    pub predicted_us: Option<f64>,
    /// The context's keys and values, which are computed once for all steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hoisted_predicted_us: Option<f64>,
    /// The program configs that are not ttnn's own choice.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub configs: BTreeMap<Projection, ProgramConfig>,
    #[serde(skip)]
    pub weight_bytes: f64,
    #[serde(skip)]
    pub refusal: Option<String>,
    #[serde(skip)]
    pub extrapolated: Option<String>,
}

pub fn layer_norm_config(eps: f64) -> LayerNormConfig {
    LayerNormConfig { eps: eps as f32, compute: ComputeConfig::new(Fidelity::HiFi4, true) }
}

impl<'a> Layout<'a> {
    pub fn new(problem: &'a Problem, grid: Grid, card: Card) -> Self {
        Self {
            architecture: problem.architecture(),
            rows: problem.rows().next_multiple_of(CHUNK),
            tokens: problem.context.tokens.rows().next_multiple_of(CHUNK),
            grid,
            card,
            tuned_configs: RefCell::default(),
        }
    }

    /// A stage's matmuls, in order. Only self-attention can have its Q, K and V `fused`.
    pub fn matmuls(&self, stage: Stage, fused: bool) -> Vec<Projection> {
        match stage {
            Stage::Block(_) if fused && !self.architecture.is_cross(stage) => {
                vec![Projection::Qkv, Projection::Out, Projection::Ff1, Projection::Ff2]
            }
            _ => stage.layers().to_vec(),
        }
    }

    pub fn key_rows(&self, stage: Stage) -> usize {
        if self.architecture.is_cross(stage) { self.tokens } else { self.rows }
    }

    pub fn case(&self, stage: Stage, projection: Projection, setting: Setting) -> MatmulCase {
        let architecture = self.architecture;
        let [mut n, mut k] = architecture.shape(stage, projection);
        if projection.makes_heads() {
            n = projection.parts().len() * architecture.padded_width();
        } else if projection == Projection::Out {
            k = architecture.padded_width();
        }
        let m = if architecture.is_hoisted(stage, projection) { self.tokens } else { self.rows };
        let case = MatmulCase {
            bias: true,
            device_grid: self.grid,
            config: setting.config,
            ..MatmulCase::new([m, k, n], setting.w_dtype, setting.compute)
        };
        if !setting.tuned || case.config != ProgramConfig::Auto {
            return case;
        }
        let mut known = self.tuned_configs.borrow_mut();
        let config = *known.entry(case).or_insert_with(|| fastest_config(&case, &self.card));
        MatmulCase { config, ..case }
    }

    /// `variant` with its tuned configs written out, so that another card description cannot
    /// change its bits.
    pub fn pinned(&self, variant: &Variant, stages: &[Stage]) -> Variant {
        let mut pinned = Variant { tuned: false, ..variant.clone() };
        let matmuls = stages.iter().filter(|_| variant.tuned).flat_map(|&stage| {
            self.matmuls(stage, variant.fuses_qkv(stage)).into_iter().map(move |projection| {
                let case = self.case(stage, projection, variant.setting(stage, projection));
                (stage, projection, case.config)
            })
        });
        for same in grouped(matmuls, |&(_, projection, config)| (projection, config)) {
            let block = |&(stage, ..): &(Stage, _, _)| match stage {
                Stage::Block(block) => Some(block),
                Stage::Head => None,
            };
            pinned.overrides.push(Override {
                blocks: same.iter().map(block).collect::<Option<_>>().map(Blocks),
                projections: Some(vec![same[0].1]),
                config: Some(same[0].2),
                ..Override::default()
            });
        }
        pinned
    }

    fn sdpa_shape(&self, stage: Stage) -> SdpaShape {
        SdpaShape {
            heads: self.architecture.heads,
            queries: self.rows,
            keys: self.key_rows(stage),
            head_dim: self.architecture.padded_head_dim(),
            masked: true,
        }
    }

    pub fn sdpa_config(&self, variant: &Variant) -> SdpaConfig {
        SdpaConfig {
            // The true head size, not the padded one.
            scale: (self.architecture.head_dim as f64).powf(-0.5) as f32,
            q_chunk: CHUNK,
            k_chunk: CHUNK,
            compute: variant.sdpa_compute(),
        }
    }

    pub fn kv_dtype(&self, stage: Stage, variant: &Variant) -> DType {
        variant.kv_dtype.filter(|_| self.architecture.is_cross(stage)).unwrap_or_default()
    }

    pub fn forecast(&self, stage: Stage, variant: &Variant) -> Forecast {
        let matmuls = self.matmuls(stage, variant.fuses_qkv(stage));
        let mut forecast = Forecast {
            predicted_us: Some(self.other_operations_us(stage, variant, &matmuls)),
            hoisted_predicted_us: self.architecture.is_cross(stage).then_some(0.0),
            ..Forecast::default()
        };
        for projection in matmuls {
            let case = self.case(stage, projection, variant.setting(stage, projection));
            let assessment = assess(&case, &self.card);
            if case.config != ProgramConfig::Auto {
                forecast.configs.insert(projection, case.config);
            }
            let total = match self.architecture.is_hoisted(stage, projection) {
                true => &mut forecast.hoisted_predicted_us,
                false => &mut forecast.predicted_us,
            };
            *total = total.zip(assessment.predicted_us).map(|(total, us)| total + us);
            let placed = |reason: String| format!("{stage} {projection}: {reason}");
            forecast.weight_bytes += case.weight_bytes();
            forecast.refusal = forecast.refusal.or(assessment.error.map(placed));
            forecast.extrapolated = forecast.extrapolated.or(assessment.extrapolated.map(placed));
        }
        if stage != Stage::Head {
            let (shape, config) = (self.sdpa_shape(stage), self.sdpa_config(variant));
            let refusal = shape.refusal(self.kv_dtype(stage, variant), &config, Some(self.grid));
            let refusal = refusal.or_else(|| shape.concat_refusal());
            forecast.refusal =
                forecast.refusal.or(refusal.map(|reason| format!("{stage} attention: {reason}")));
        }
        forecast
    }

    /// The stage's settings whose emulation was never checked against the simulator.
    pub fn unverified(&self, stage: Stage, variant: &Variant) -> impl Iterator<Item = String> {
        let architecture = self.architecture;
        let shape = self.sdpa_shape(stage);
        let attention =
            unverified_sdpa(&shape, &self.sdpa_config(variant)).filter(|_| stage != Stage::Head);
        let norm =
            unverified_layer_norm(architecture.width(), &layer_norm_config(architecture.norm_eps));
        norm.into_iter().chain(attention)
    }

    /// The timed operations that are not matmuls; all but attention only stream activations.
    fn other_operations_us(&self, stage: Stage, variant: &Variant, matmuls: &[Projection]) -> f64 {
        let (architecture, card) = (self.architecture, &self.card);
        let stream = |operands: f64, cols: usize| {
            let bytes = (tiles(self.rows) * tiles(cols) * DType::Bf16.tile_bytes()) as f64;
            predict_stream_us(operands * bytes, bytes, card)
        };
        let norm = stream(1.0, architecture.width());
        if stage == Stage::Head {
            return norm;
        }
        let head_shuffle = stream(1.0, architecture.padded_width());
        // A reshape and a permute for each of Q, K and V that comes from a matmul of its own.
        let splitting = match matmuls[0] {
            Projection::Qkv => stream(1.0, 3 * architecture.padded_width()),
            _ if architecture.is_cross(stage) => 2.0 * head_shuffle,
            _ => 6.0 * head_shuffle,
        };
        let attention = predict_sdpa_us(
            architecture.heads,
            self.rows,
            self.key_rows(stage),
            architecture.padded_head_dim(),
            self.kv_dtype(stage, variant),
            &self.sdpa_config(variant),
            self.grid,
            card,
        );
        let (add, gelu) =
            (stream(2.0, architecture.width()), stream(1.0, architecture.feed_forward));
        2.0 * (norm + add) + splitting + attention + head_shuffle + gelu
    }
}
