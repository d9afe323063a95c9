//! A model as a chain of stages, each of which is a graph.

use std::ops::Range;

use anyhow::Result;
use serde_json::Value;

use crate::graph::{Graph, Program, Stage};
use crate::hardware::{Card, P150_GRID};
use crate::precision::{Chooser, Variant};

/// This says what a graph gets for its weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Load {
    /// The graph is an outline.
    Nothing,
    /// A port rounds its weights to bf16 before it converts them.
    Rounded,
    /// The reference takes them as they are stored, and pads no rows.
    Exact,
}

/// One graph is asked for with these.
#[derive(Clone)]
pub struct Request<'a> {
    pub stage: Stage,
    /// The graph has one output for each of these chunks.
    pub chunks: Range<usize>,
    pub variant: &'a Variant,
    pub chooser: &'a Chooser,
    pub load: Load,
}

pub trait Network {
    fn stages(&self) -> Vec<Stage>;

    /// Returns the rows and columns that a stage gives for one sequence, without padding.
    fn output(&self, stage: Stage) -> [usize; 2];

    /// A stage's columns are computed in this many equal chunks, which can run as separate graphs.
    fn chunks(&self, _stage: Stage) -> usize {
        1
    }

    /// Returns a graph whose entry is yet to be fed.
    fn graph(&self, request: Request) -> Result<Graph>;

    /// Tells these sizes and weights from any others.
    fn identity(&self) -> Result<Value>;

    /// Returns the whole stage as `variant` runs it, without its tensors.
    fn outline(&self, stage: Stage, variant: &Variant, chooser: &Chooser) -> Result<Program> {
        let chunks = 0..self.chunks(stage);
        Ok(self.graph(Request { stage, chunks, variant, chooser, load: Load::Nothing })?.program)
    }

    /// Returns the graph for the reference, to which no setting or card makes a difference.
    fn exact(&self, stage: Stage, chunks: Range<usize>) -> Result<Graph> {
        let (variant, chooser) = (&Variant::default(), &Chooser::new(P150_GRID, Card::default()));
        self.graph(Request { stage, chunks, variant, chooser, load: Load::Exact })
    }
}
