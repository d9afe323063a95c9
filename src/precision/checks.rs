//! Refusing an override that could never apply to a model.

use anyhow::{Result, anyhow, ensure};

use super::pattern::{ProjectionName, block_of};
use super::stage::Stage;
use super::tuning::takes_x_memory;
use super::variant::{LayerKeys, Override, Variant};
use crate::graph::Site;
use crate::ops::Op;

impl Variant {
    /// Refuses an override that could never apply to a model of these stages.
    pub fn check_overrides(&self, stages: &[Stage]) -> Result<()> {
        let sites: Vec<Site> = stages.iter().flat_map(Stage::sites).collect();
        for (number, change) in (1..).zip(&self.overrides) {
            let name = &self.name;
            change
                .check(&sites)
                .and_then(|()| change.check_layout(stages))
                .map_err(|why| anyhow!("override {number} of variant {name:?} {why}"))?;
        }
        Ok(())
    }
}

impl Override {
    /// Refuses a key of the layout that none of the calls that it covers would read.
    fn check_layout(&self, stages: &[Stage]) -> Result<()> {
        let is_placed =
            self.activation_memory.is_none() || stages.iter().any(|own| self.covers(&own.path));
        ensure!(
            is_placed,
            "sets `activation_memory`, which belongs to whole layers, and covers none"
        );
        let is_norm: fn(&Op) -> bool = |op| matches!(op, Op::LayerNorm(_) | Op::RmsNorm(_));
        let is_attention: fn(&Op) -> bool = |op| matches!(op, Op::Sdpa(_));
        for (key, is_set, reads) in [
            ("x_memory", self.x_memory.is_some(), takes_x_memory as fn(&Op) -> bool),
            ("x_shard", self.x_shard.is_some(), takes_x_memory),
            ("fused_residual", self.fused_residual.is_some(), is_norm),
            ("mul_activation", self.mul_activation.is_some(), |op| matches!(op, Op::Mul(_))),
            ("mul_dtype", self.mul_dtype.is_some(), |op| matches!(op, Op::Mul(_))),
            ("table_memory", self.table_memory.is_some(), |op| matches!(op, Op::Rotary(_))),
            ("q_dtype", self.q_dtype.is_some(), is_attention),
            ("sdpa_grid", self.sdpa_grid.is_some(), is_attention),
            ("output_concat_heads", self.output_concat_heads.is_some(), is_attention),
        ] {
            let mut steps = stages.iter().flat_map(|stage| &stage.graph.program.steps);
            ensure!(
                !is_set
                    || steps
                        .any(|own| reads(&own.op) && own.site.iter().any(|site| self.covers(site))),
                "sets `{key}`, which none of the calls that it covers takes"
            );
        }
        Ok(())
    }

    fn check(&self, sites: &[Site]) -> Result<()> {
        let last = self.blocks.as_ref().and_then(|blocks| blocks.0.last());
        let deepest = sites.iter().filter_map(block_of).max().unwrap_or(0);
        if let Some(last) = last {
            ensure!(*last <= deepest, "names block {last}; the model has 0-{deepest}");
        }
        let listed = self.projections.as_deref();
        ensure!(listed != Some(&[]), "has an empty list of projections");
        ensure!(self.sites.as_deref() != Some(&[]), "has an empty list of sites");
        ensure!(
            listed.is_none() || self.over_layer(LayerKeys::default()) == LayerKeys::default(),
            "sets a norm, the attention or another call, which belongs to no projection; split it in two"
        );
        ensure!(
            self.fused_activation.is_none()
                || listed.is_none_or(|list| list == [ProjectionName::Ff1]),
            "fuses an activation, and only ff1 is followed by one"
        );
        ensure!(
            last.is_none() || !listed.unwrap_or_default().contains(&ProjectionName::Head),
            "names both blocks and the head, which is in no block; split it in two"
        );
        for pattern in self.sites.iter().flatten() {
            ensure!(
                sites.iter().any(|site| pattern.matches(site) && self.covers(site)),
                "names {:?}, which matches none of the sites that it covers",
                String::from(pattern.clone())
            );
        }
        Ok(())
    }
}
