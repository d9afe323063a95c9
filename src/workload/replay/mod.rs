//! Vector files: single operations with the bits that the hardware gives for them.

mod case;
pub mod tally;

use std::collections::BTreeSet;
use std::ops::DerefMut;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::case::{UPLOAD, VectorCase};
use crate::backend::{BackendError, Executor};
use crate::case_keys::KeyCheck;
use crate::hardware::{Grid, P150_GRID, Placement, Platform};
use crate::ops::Op;
use crate::sweep::file::GridSize;
use crate::tensor::Tensor;
use crate::tensor::files::{TensorFile, write_safetensors};

const FORMAT: &str = "gr00t-bench-vectors/1";

pub struct VectorFile {
    tensors: TensorFile,
    cases: Vec<VectorCase>,
    /// The grid that the vectors were recorded on, which decides ttnn's automatic configs.
    pub grid: Grid,
    /// Where the tensors lie that a case leaves in DRAM. It decides what an `auto` matmul fuses.
    pub memory: Placement,
}

/// One case's result.
pub struct Replayed {
    pub id: String,
    pub op: &'static str,
    pub output: Result<Tensor, BackendError>,
    pub comparison: Agreement,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Agreement {
    /// The file has no expected result, or the backend gave none.
    NotCompared,
    Identical,
    Different(String),
}

impl VectorFile {
    /// Reads and checks the list of cases; no case runs from a file with a bad one.
    pub fn open(path: &Path) -> Result<Self> {
        let tensors = TensorFile::open(path)?;
        let read = || {
            let format = tensors.metadata("format").unwrap_or("not given");
            ensure!(
                format == FORMAT,
                "its format is {format}, and this gr00t-bench reads {FORMAT}"
            );
            let listed = tensors.metadata("cases").context("its metadata has no `cases`")?;
            let listed: Vec<serde_json::Value> =
                serde_json::from_str(listed).context("`cases` is not a JSON list")?;
            let grid = match tensors.metadata("grid") {
                Some(text) => {
                    text.trim_matches(['[', ']'])
                        .parse::<GridSize>()
                        .map_err(anyhow::Error::msg)
                        .context("`grid`")?
                        .0
                }
                None => P150_GRID,
            };
            let mut cases: Vec<VectorCase> = Vec::new();
            let check = KeyCheck::default();
            let mut ids = std::collections::HashSet::new();
            for (index, json) in listed.iter().enumerate() {
                let name = json
                    .get("id")
                    .map_or_else(|| format!("number {}", index + 1), ToString::to_string);
                let case = VectorCase::parse(json, &tensors, grid, &check)
                    .with_context(|| format!("case {name}"))?;
                ensure!(ids.insert(case.id.clone()), "two cases have the id {name}");
                cases.push(case);
            }
            let memory = tensors.metadata("memory").map_or(Ok(Placement::Dram), str::parse);
            let memory = memory.map_err(anyhow::Error::msg)?;
            ensure!(!memory.is_sharded(), "its `memory` is {memory}, and must be dram or l1");
            Ok((cases, grid, memory))
        };
        let (cases, grid, memory) =
            read().with_context(|| format!("{} is not a usable vector file", path.display()))?;
        Ok(Self { tensors, cases, grid, memory })
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.cases.iter().map(|case| case.id.as_str())
    }

    /// Runs the cases one by one as the iterator is read.
    pub fn replay_on<'a>(
        &'a self,
        mut backend: impl DerefMut<Target: Executor> + 'a,
    ) -> impl Iterator<Item = Result<Replayed>> + 'a {
        self.cases.iter().map(move |case| {
            let op = case.operation(&self.tensors, backend.platform().grid)?;
            let (tag, operands) =
                (op.as_ref().map_or(UPLOAD, Op::tag), case.operands(op.as_ref(), &self.tensors)?);
            let output = case::graph(case, op, operands)
                .and_then(|mut graph| {
                    if self.memory == Placement::L1 {
                        graph.program.move_to_l1();
                    }
                    backend.run(&graph)?.pop().context("no output came back")
                })
                .map_err(BackendError::from);
            let expected = format!("expected.{}", case.id);
            let comparison = match &output {
                Ok(output) if backend.platform().computes() && self.tensors.contains(&expected) => {
                    compare(output, &self.tensors.read(&expected)?)
                }
                _ => Agreement::NotCompared,
            };
            Ok(Replayed { id: case.id.clone(), op: tag, output, comparison })
        })
    }

    /// Writes these cases and their inputs as a new vector file, with `results` as the expected bits.
    pub fn record(
        &self,
        path: &Path,
        results: &[(String, Tensor)],
        platform: &Platform,
    ) -> Result<()> {
        let names: BTreeSet<&String> =
            self.cases.iter().flat_map(|case| case.inputs.values()).collect();
        let read = |name: &String| Ok((name.clone(), self.tensors.read(name)?));
        let inputs = names.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let expected = results.iter().map(|(id, result)| (format!("expected.{id}"), result));
        let tensors: Vec<_> =
            inputs.iter().map(|(name, input)| (name.clone(), input)).chain(expected).collect();
        let (version, [columns, rows]) =
            (platform.ttnn_version.as_deref().unwrap_or("unknown"), platform.grid);
        let metadata = [
            ("format", FORMAT),
            (
                "arch",
                platform.facts.get("arch").and_then(|arch| arch.as_str()).unwrap_or("unknown"),
            ),
            ("grid", &format!("{columns}x{rows}")),
            ("memory", self.memory.name()),
            ("recorded_with", &format!("ttnn {version}, {}", platform.label())),
            ("cases", self.tensors.metadata("cases").unwrap_or_default()),
        ];
        write_safetensors(path, &tensors, &metadata)
    }
}

fn compare(output: &Tensor, expected: &Tensor) -> Agreement {
    let significant = |tensor: &Tensor| {
        tensor.shape().iter().copied().skip_while(|&size| size == 1).collect::<Vec<_>>()
    };
    if significant(output) != significant(expected) {
        return Agreement::Different(format!(
            "the shape is {:?}, not {:?}",
            output.shape(),
            expected.shape()
        ));
    }
    let pairs = output.data().iter().zip(expected.data()).enumerate();
    let mut differences = pairs.filter(|(_, (got, want))| got.to_bits() != want.to_bits());
    let Some((index, (got, want))) = differences.next() else { return Agreement::Identical };
    Agreement::Different(format!(
        "{} of {} values, first at [{}, {}]: {got:e}, not {want:e}",
        1 + differences.count(),
        output.data().len(),
        index / output.cols(),
        index % output.cols()
    ))
}
