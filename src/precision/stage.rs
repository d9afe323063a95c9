//! What runs as one graph: a block of a model, or its head.

use super::pattern::QKV_PARTS;
use crate::graph::{Graph, Remark, Site};
use crate::hardware::Matmul;
use crate::ops::Op;

/// A model builds a stage in bf16 and DRAM, and lowering gives it the calls of a variant.
#[derive(Debug, Clone)]
pub struct Stage {
    /// The start of each of its sites, such as `llm.block3`.
    pub path: Site,
    /// The part of the model under which reports add up its time.
    pub part: &'static str,
    /// One inference runs its timed steps this often.
    pub repeats: usize,
    /// Whether the steps before those count in an inference's time, once.
    pub counts_hoisted: bool,
    /// An outline in which every input has an origin, and every step a site.
    pub graph: Graph,
    /// The rows and columns that it gives for one sequence, without padding.
    pub output: [usize; 2],
    /// Its outputs are equal chunks of those columns, and wait with the weights for the host.
    pub gives_logits: bool,
    /// Its activations go to L1 if ttnn takes the whole stage that way.
    pub tries_l1: bool,
    /// A result in L1 is given the card's `core_grid`. Left to itself, ttnn uses only a few cores.
    pub fills_grid: bool,
}

impl Stage {
    /// The stage as one of a `part` of a larger model.
    pub fn within(mut self, part: &'static str) -> Self {
        let sites = self.graph.program.steps.iter_mut().filter_map(|step| step.site.as_mut());
        sites.chain([&mut self.path]).for_each(|site| *site = Site::new(part).join(&site));
        Self { part, ..self }
    }

    /// The same stage with other calls.
    pub fn with_graph(&self, graph: Graph) -> Self {
        Self { graph, path: self.path.clone(), ..*self }
    }

    /// The path's last name, such as `block3`.
    pub fn name(&self) -> &str {
        self.path.split_last().1
    }

    /// The path as a message gives it.
    pub fn place(&self) -> String {
        self.path.to_string().replace('.', " ")
    }

    /// Says where a remark on the graph applies, as in `llm block3 ff1.gate: ...`.
    pub fn placed(&self, Remark { step, site, reason }: Remark) -> String {
        let step = site.as_ref().map_or(step, |site| site.below(&self.path));
        format!("{} {step}: {reason}", self.place())
    }

    /// The columns are computed in this many chunks, each of which can run as a graph of its own.
    pub fn chunks(&self) -> usize {
        if self.gives_logits { self.graph.program.outputs.len() } else { 1 }
    }

    /// The part of the graph that computes one chunk.
    pub fn chunk(&self, chunk: usize) -> Graph {
        if self.chunks() > 1 { self.graph.for_output(chunk) } else { self.graph.clone() }
    }

    /// How often a step counts in the time of one inference.
    pub fn timed_runs(&self, step: usize) -> usize {
        if step < self.graph.program.timed_from { self.counts_hoisted.into() } else { self.repeats }
    }

    /// Each matmul with its step and its projection, which is the first name below the stage. Those
    /// that share a projection share a planned setting.
    pub fn matmuls(&self) -> impl Iterator<Item = (usize, &str, &Matmul)> {
        self.graph.program.steps.iter().enumerate().filter_map(|(place, step)| match &step.op {
            Op::Matmul(case) => Some((place, self.projection(step.site.as_ref()?), case)),
            _ => None,
        })
    }

    pub fn projection<'a>(&self, site: &'a Site) -> &'a str {
        site.below(&self.path).split('.').next().unwrap_or_default()
    }

    /// Every site that an override can name.
    pub fn sites(&self) -> impl Iterator<Item = Site> {
        self.graph.program.steps.iter().flat_map(|step| &step.site).flat_map(|site| {
            let parts = QKV_PARTS.iter().filter(|_| site.split_last().1 == "qkv");
            parts.map(|part| site.sibling(part)).chain([site.clone()])
        })
    }
}
