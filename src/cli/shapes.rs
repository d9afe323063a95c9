//! The flags that choose a matmul's shapes and tensors.

use anyhow::{Result, ensure};
use serde::{Serialize, Serializer};

use crate::names::{self, List};
use crate::notes;
use crate::sweep::file::{Size, distinct, named, parse_sizes};
use crate::workload::matmul::layers::{self, WeightLayout};
use crate::workload::matmul::sweep_file::problems_of;
use crate::workload::matmul::{MatmulProblem, ShapeGroup};

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Shapes")]
pub struct ShapeFlags {
    /// The sweep's groups to run; the built-in ones are llm, siglip and qwenvit [default: all]
    #[arg(long, value_name = "LIST", conflicts_with_all = ["shape", "weights"])]
    groups: Option<List<String>>,

    /// Rows (M) for every group or layer [default with --weights: the activations', or 256]
    #[arg(long, value_name = "LIST", conflicts_with = "shape")]
    rows: Option<List<Size>>,

    /// A shape to run instead of the groups; may be repeated
    #[arg(long, value_name = "MxKxN", value_parser = parse_sizes::<3>, conflicts_with = "weights")]
    shape: Vec<[usize; 3]>,

    /// Weights from a safetensors or .pt file, a checkpoint folder or a Hugging Face id; KEY may be
    /// a pattern such as `*.mlp.*.weight`, and each layer it matches is a shape
    #[arg(long, value_name = "SOURCE:KEY", help_heading = "Real tensors")]
    weights: Option<String>,

    /// How the weights are stored: out-in as in torch.nn.Linear, or in-out as in GPT-2 [default: out-in]
    #[arg(long, value_name = "LAYOUT", help_heading = "Real tensors")]
    #[serde(serialize_with = "or_default")]
    weights_layout: Option<WeightLayout>,

    /// Activations of [..., in] for those weights: one tensor for all layers, or several that are
    /// named after their layers
    #[arg(long, value_name = "SOURCE:KEY", help_heading = "Real tensors")]
    pub activations: Option<String>,
}

fn or_default<S: Serializer>(layout: &Option<WeightLayout>, to: S) -> Result<S::Ok, S::Error> {
    layout.unwrap_or_default().serialize(to)
}

impl ShapeFlags {
    pub fn rows(&self) -> RowsFlag<'_> {
        RowsFlag::new("--rows", &[], &self.rows)
    }

    /// clap's own `requires` lapses beside a flag that conflicts with `--weights`, such as `--shape`.
    pub fn check(&self) -> Result<()> {
        if self.weights.is_none() {
            ensure!(self.activations.is_none(), "--activations needs --weights to multiply by");
            ensure!(self.weights_layout.is_none(), "--weights-layout needs --weights");
        }
        Ok(())
    }

    /// Sets the rows of `groups` from `--rows` and then from `others`, and returns the chosen shapes.
    pub fn problems(
        &self,
        groups: &mut [ShapeGroup],
        others: &[RowsFlag],
    ) -> Result<Vec<MatmulProblem>> {
        let own = self.rows();
        let flags = || [&own].into_iter().chain(others).filter(|flag| !flag.rows.is_empty());
        flags().try_for_each(|flag| flag.apply(groups))?;
        let problems = if let Some(weights) = &self.weights {
            let layout = self.weights_layout.unwrap_or_default();
            let layers = layers::paired(weights, layout, self.activations.as_deref())?;
            MatmulProblem::of_layers(&layers, &own.rows)?
        } else if !self.shape.is_empty() {
            let custom = |&dims| MatmulProblem::new("custom", "matmul", dims);
            distinct(&self.shape).into_iter().map(custom).collect()
        } else if let Some(List(wanted)) = &self.groups {
            problems_of(&named("group", groups, wanted, |group| &group.name)?)?
        } else {
            problems_of(groups)?
        };
        for flag in flags() {
            let is_set = |each: &MatmulProblem| {
                flag.is_for(&each.group) && flag.rows.contains(&each.dims[0])
            };
            if !problems.iter().any(is_set) {
                notes::no_effect(flag.flag, "on the chosen shapes");
            }
        }
        Ok(problems)
    }
}

/// A flag replaces the `rows` of the groups that it is for, or of all if it names none.
pub struct RowsFlag<'a> {
    pub flag: &'a str,
    pub groups: &'a [&'a str],
    pub rows: Vec<usize>,
}

impl<'a> RowsFlag<'a> {
    pub fn new(flag: &'a str, groups: &'a [&'a str], rows: &Option<List<Size>>) -> Self {
        Self {
            flag,
            groups,
            rows: rows.iter().flat_map(|list| &list.0).map(|size| size.0).collect(),
        }
    }

    pub fn is_for(&self, group: &str) -> bool {
        self.groups.is_empty() || self.groups.iter().any(|name| names::same(name, group))
    }

    pub fn apply(&self, groups: &mut [ShapeGroup]) -> Result<()> {
        ensure!(
            groups.iter().any(|group| self.is_for(&group.name)),
            "{} is for the group {}, which the sweep lacks; use --rows",
            self.flag,
            self.groups.join(" or ")
        );
        let meant = groups.iter_mut().filter(|group| self.is_for(&group.name));
        meant.for_each(|group| group.rows.clone_from(&self.rows));
        Ok(())
    }
}
