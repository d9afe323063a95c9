//! The projector between GR00T's tower and its LLM, which is only ever timed.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::prefill::in_l1_if_it_fits;
use crate::graph::{Graph, Projection, Stage};
use crate::hardware::{Activation, DType, Placement, Spec};
use crate::models::{Network, Request};
use crate::precision::Layer;

/// Its rows are neighbouring patches side by side. It applies a layer norm, a linear layer, the exact
/// GELU and a second linear layer. Both linear layers have a bias and `width` outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Projector {
    pub rows: usize,
    pub inputs: usize,
    pub width: usize,
}

impl Projector {
    fn placed(&self, request: &Request, place: Placement) -> Result<Graph> {
        let (&Request { stage, variant, chooser, .. }, mut graph) = (request, Graph::outline());
        let (row, home) = (Spec::new([1, 1, 1, self.inputs], DType::Bf16), chooser.home);
        let x = graph.declare(row.reshaped([1, 1, self.rows, self.inputs]).placed(place));
        graph.entry = Some(x);
        let [weight, bias] = [(); 2].map(|()| graph.declare(row.clone().placed(home)));
        let mut y = graph.apply(variant.layer(stage).norm::<false>(1e-5), [x, weight, bias])?;
        for (site, activation) in
            [(Projection::Ff1, Some(Activation::Gelu)), (Projection::Ff2, None)]
        {
            let setting = chooser.spread_out(variant.setting(stage, site), place);
            let operands = &|| bail!("no weights");
            let layer =
                Layer { site, setting, outputs: self.width, has_bias: true, activation, operands };
            y = chooser.linear(&mut graph, y, layer)?;
        }
        graph.output(y);
        chooser.finish(&mut graph.program, variant.tuned);
        Ok(graph)
    }
}

impl Network for Projector {
    fn stages(&self) -> Vec<Stage> {
        vec![Stage::Head]
    }

    fn output(&self, _: Stage) -> [usize; 2] {
        [self.rows, self.width]
    }

    fn graph(&self, request: Request) -> Result<Graph> {
        self.placed(&request, in_l1_if_it_fits(&request, |place| self.placed(&request, place))?)
    }

    fn identity(&self) -> Result<Value> {
        Ok(json!([self.rows, self.inputs, self.width]))
    }
}
