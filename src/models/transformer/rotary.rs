//! Rotary position embeddings, with the scalings that transformers has for Llama and Qwen.

use std::f64::consts::TAU;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use ndarray::Array2;

use crate::models::Config;

/// A head `x` becomes `x * cos + [-second half, first half] * sin`.
#[derive(Clone, PartialEq)]
pub struct RotaryTables {
    head_dim: usize,
    theta: f64,
    /// The length of the sequences that the model was trained on before it was stretched.
    trained: f64,
    factor: f64,
    /// Both tables are multiplied by it.
    amplitude: f64,
    scaling: Scaling,
}

#[derive(Debug, Clone, PartialEq)]
enum Scaling {
    Linear,
    Dynamic,
    /// Pairs that turn fewer than `slow` times in the trained length are stretched in full, and
    /// those that turn more than `fast` times are kept.
    Llama3 {
        slow: f64,
        fast: f64,
    },
    Yarn {
        slow: f64,
        fast: f64,
        truncate: bool,
    },
    Long {
        short: Vec<f64>,
        long: Vec<f64>,
    },
}

/// Stored journals know a model by a hash of this text.
impl fmt::Debug for RotaryTables {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { head_dim, theta, trained, factor, amplitude, scaling } = self;
        write!(
            out,
            "Rotary {{ head_dim: {head_dim}, theta: {theta:?}, trained: {trained:?}, \
             factor: {factor:?}, amplitude: {amplitude:?}, scaling: {scaling:?} }}"
        )
    }
}

impl RotaryTables {
    /// Transformers 4 saves `rope_scaling` beside `rope_theta`, and 5 joins them in `rope_parameters`.
    pub fn settings(config: &Config) -> Config {
        let scaling = config.nested("rope_scaling").filter(|scaling| !scaling.is_empty());
        scaling.or(config.nested("rope_parameters")).unwrap_or_default()
    }

    /// Reads `rope_theta` from the first config that has the key.
    pub(super) fn theta(configs: &[&Config]) -> Result<f64> {
        match configs.iter().find(|config| config.has_key("rope_theta")) {
            Some(own) => own.get(&["rope_theta"])?.context("`rope_theta` is null, not a number"),
            None => Ok(10_000.0),
        }
    }

    pub(super) fn from_config(config: &Config, head_dim: usize, positions: usize) -> Result<Self> {
        ensure!(head_dim.is_multiple_of(2), "heads of {head_dim} cannot be rotated in pairs");
        let rope = Self::settings(config);
        ensure!(rope.parts().next().is_none(), "`rope_parameters` by layer type are not modelled");
        let number = |key: &str| -> Result<Option<f64>> {
            let (inner, outer) = (rope.get(&[key])?, || config.get(&[key]));
            Ok(match key {
                "partial_rotary_factor" => inner.or(outer()?),
                "original_max_position_embeddings" => outer()?.or(inner),
                _ => inner,
            })
        };
        let needed = |key| number(key)?.with_context(|| format!("the RoPE scaling lacks `{key}`"));
        if let Some(share) = number("partial_rotary_factor")?.filter(|&share| share != 1.0) {
            bail!("`partial_rotary_factor` is {share}, which is not modelled");
        }

        let positions = positions as f64;
        let mut trained = number("original_max_position_embeddings")?.unwrap_or(positions);
        let stretch = number("factor")?.unwrap_or(positions / trained);
        let kind = rope.get::<String>(&["rope_type", "type"])?;
        let (scaling, factor, amplitude) = match kind.as_deref().unwrap_or("default") {
            "default" => (Scaling::Linear, 1.0, 1.0),
            "linear" => (Scaling::Linear, needed("factor")?, 1.0),
            "dynamic" => {
                trained = positions;
                (Scaling::Dynamic, needed("factor")?, 1.0)
            }
            "llama3" => {
                let (slow, fast) = (needed("low_freq_factor")?, needed("high_freq_factor")?);
                ensure!(slow <= fast, "`low_freq_factor` is above `high_freq_factor`");
                (Scaling::Llama3 { slow, fast }, needed("factor")?, 1.0)
            }
            "yarn" => {
                let gain = |weight: f64| 1.0 + 0.1 * weight * stretch.max(1.0).ln();
                let weights = number("mscale")?.zip(number("mscale_all_dim")?);
                let weights = weights.filter(|&(own, all)| own != 0.0 && all != 0.0);
                let usual = weights.map_or(gain(1.0), |(own, all)| gain(own) / gain(all));
                let scaling = Scaling::Yarn {
                    slow: number("beta_slow")?.unwrap_or(1.0),
                    fast: number("beta_fast")?.unwrap_or(32.0),
                    truncate: rope.get(&["truncate"])?.unwrap_or(true),
                };
                (scaling, stretch, number("attention_factor")?.unwrap_or(usual))
            }
            "longrope" => {
                let factors = |key| -> Result<Vec<f64>> {
                    let list = rope.get(&[key])?.filter(|list: &Vec<_>| 2 * list.len() == head_dim);
                    list.with_context(|| format!("`{key}` must list {} factors", head_dim / 2))
                };
                let scaling = Scaling::Long {
                    short: factors("short_factor")?,
                    long: factors("long_factor")?,
                };
                let usual = (1.0 + stretch.max(1.0).ln() / trained.ln()).sqrt();
                (scaling, stretch, number("attention_factor")?.unwrap_or(usual))
            }
            other => bail!("`rope_type` is {other:?}, which is not modelled"),
        };
        let theta = Self::theta(&[&rope, config])?;
        let is_positive = [theta, trained, factor].iter().all(|&value| value > 0.0);
        ensure!(
            is_positive,
            "`rope_theta`, the RoPE factor and the trained length must be above 0"
        );
        Ok(Self { head_dim, theta, trained, factor, amplitude, scaling })
    }

    /// Returns how many tokens the model takes, given its `max_position_embeddings`. Under three of
    /// the scalings, a config may state the length from before the stretch.
    pub(super) fn reach(&self, positions: usize) -> usize {
        let stretched = |length: f64| positions.max((length * self.factor) as usize);
        match self.scaling {
            Scaling::Linear | Scaling::Dynamic => stretched(positions as f64),
            Scaling::Yarn { .. } => stretched(self.trained),
            Scaling::Llama3 { .. } | Scaling::Long { .. } => positions,
        }
    }

    /// Returns the table of that `name`, `cos` or `sin`, as `[tokens, head_dim]` with equal halves.
    pub(super) fn table(
        &self,
        name: &str,
        tokens: usize,
        turn: impl Fn(usize, usize) -> [usize; 2],
    ) -> Array2<f64> {
        let (pairs, wave) = (self.head_dim / 2, if name == "sin" { f64::sin } else { f64::cos });
        let speeds: Vec<f64> = (0..pairs).map(|pair| self.speed(pair, tokens as f64)).collect();
        Array2::from_shape_fn((tokens, self.head_dim), |(row, col)| {
            let [position, pair] = turn(row, col % pairs);
            self.amplitude * wave(position as f64 * speeds[pair])
        })
    }

    /// How far a pair turns from one position to the next, in radians.
    fn speed(&self, pair: usize, tokens: f64) -> f64 {
        let Self { theta, trained, factor, .. } = *self;
        let (size, index) = (self.head_dim as f64, pair as f64);
        let at_base = |base: f64| base.powf(-2.0 * index / size);
        let plain = at_base(theta);
        let stretched_by =
            |share: f64| plain * (1.0 + share.clamp(0.0, 1.0) * (1.0 / factor - 1.0));
        match self.scaling {
            Scaling::Linear => plain / factor,
            Scaling::Dynamic => {
                let growth = 1.0 + factor * (tokens / trained - 1.0).max(0.0);
                at_base(theta * growth.powf(size / (size - 2.0)))
            }
            Scaling::Llama3 { slow, fast } => {
                stretched_by((fast - plain * trained / TAU) / (fast - slow))
            }
            Scaling::Yarn { slow, fast, truncate } => {
                let pair_turning = |times: f64| size / 2.0 * (trained / (times * TAU)).log(theta);
                let (first, last) = (pair_turning(fast), pair_turning(slow));
                let (first, last) =
                    if truncate { (first.floor(), last.ceil()) } else { (first, last) };
                let (first, last) = (first.max(0.0), last.min(size - 1.0));
                stretched_by((index - first) / if first == last { 0.001 } else { last - first })
            }
            Scaling::Long { ref short, ref long } => {
                plain / if tokens > trained { long[pair] } else { short[pair] }
            }
        }
    }
}
