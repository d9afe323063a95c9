//! The released forms of sweep files, their axes and their settings.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::gate::{GateLimits, GateOptions};
use super::hardware::{Family, ProgramConfig};
use super::jobs::{Trial, conditions};
use crate::hardware::{ComputeConfig, DType, Fidelity, Grid, Matmul, MatmulConfig, Preset};
use crate::sweep::axes::{AxisTable, ComputeFlags, axis_of, choices, flag_axis, switch_axis};
use crate::sweep::file::{self, Axis, Limit, RunTable, Size, Version, distinct, named};
use crate::workload::matmul::{
    ConfigSource, Distribution, ListedConfig, MatmulAxes, MatmulSetting, Problem,
};

/// Converts the values of an axis to a type that can hold them all.
fn recast<A: Copy, B: TryFrom<A>>(axis: &Option<Axis<A>>) -> Option<Axis<B>> {
    axis_of(axis.as_ref()?.0.iter().filter_map(|&value| B::try_from(value).ok()))
}

/// Defines a table of axes, and its conversion to and from its successor.
macro_rules! released_axes {
    ($name:ident = $successor:ty { $($axis:ident: $type:ty),+ }) => {
        #[derive(Debug, Clone, Default, PartialEq, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name { $(pub $axis: Option<Axis<$type>>),+ }

        #[allow(clippy::needless_update, dead_code)]
        impl $name {
            fn successor(&self) -> $successor {
                type Successor = $successor;
                Successor { $($axis: recast(&self.$axis),)+ ..Default::default() }
            }

            fn of(axes: &$successor) -> Self {
                Self { $($axis: recast(&axes.$axis)),+ }
            }
        }
    };
}

released_axes!(
    Axes = MatmulAxes {
        w_dtype: DType,
        a_dtype: DType,
        preset: Preset,
        fidelity: Fidelity,
        fp32_acc: bool,
        packer_l1_acc: bool,
        distribution: Distribution,
        family: Family,
        config: ProgramConfig
    }
);

impl Axes {
    pub fn over(self, base: &Self) -> Self {
        Self::of(&self.successor().over(&base.successor()))
    }

    pub fn computes(&self) -> Vec<ComputeConfig> {
        distinct(self.settings().unwrap_or_default().iter().map(|setting| setting.compute))
    }

    pub fn settings(&self) -> Result<Vec<Setting>> {
        expand(self, &[], &Self::default())
    }
}

impl ComputeFlags {
    pub fn axes(&self) -> Axes {
        let (preset, fidelity) = (flag_axis(&self.presets), flag_axis(&self.fidelities));
        let [fp32_acc, packer_l1_acc] = [&self.fp32_acc, &self.packer_l1_acc].map(switch_axis);
        Axes { preset, fidelity, fp32_acc, packer_l1_acc, ..Axes::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Configs {
    Candidates(Family),
    Explicit(ProgramConfig),
}

impl From<ProgramConfig> for ListedConfig {
    fn from(config: ProgramConfig) -> Self {
        MatmulConfig::from(config).into()
    }
}

impl TryFrom<ListedConfig> for ProgramConfig {
    type Error = String;

    fn try_from(ListedConfig { source, .. }: ListedConfig) -> Result<Self, String> {
        if let ConfigSource::Explicit(config) = source { config.try_into() } else { Ok(Self::Auto) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Setting {
    pub w_dtype: DType,
    pub a_dtype: DType,
    pub distribution: Distribution,
    pub configs: Configs,
    pub compute: ComputeConfig,
}

impl Setting {
    fn of(MatmulSetting { case, distribution, configs, .. }: MatmulSetting) -> Option<Self> {
        let configs = match configs {
            ConfigSource::Candidates(family) => Configs::Candidates(family.try_into().ok()?),
            ConfigSource::Explicit(config) => Configs::Explicit(config.try_into().ok()?),
        };
        let (w_dtype, a_dtype) = (case.w_dtype.dtype()?, case.a_dtype.dtype()?);
        Some(Self { w_dtype, a_dtype, distribution, configs, compute: case.compute })
    }

    pub(super) fn successor(&self) -> MatmulSetting {
        let configs = match self.configs {
            Configs::Candidates(family) => ConfigSource::Candidates(family.into()),
            Configs::Explicit(config) => ConfigSource::Explicit(config.into()),
        };
        let plain = Matmul::new([1; 3], self.w_dtype, self.compute);
        let case = Matmul { a_dtype: self.a_dtype.into(), ..plain };
        MatmulSetting { case, distribution: self.distribution, configs }
    }
}

pub fn expand(flags: &Axes, tuples: &[Axes], crossed: &Axes) -> Result<Vec<Setting>> {
    let tuples: Vec<_> = tuples.iter().map(Axes::successor).collect();
    let settings = flags.successor().settings(&tuples, &crossed.successor())?;
    Ok(settings.into_iter().filter_map(Setting::of).collect())
}

pub fn first_given<T: Clone + Eq + std::hash::Hash, const LAYERS: usize>(
    layers: [&Option<Axis<T>>; LAYERS],
) -> Vec<T> {
    layers.into_iter().filter(|axis| axis.is_some()).take(1).flat_map(choices).flatten().collect()
}

/// Defines a sweep file, whose keys may all be left out.
macro_rules! released_file {
    ($name:ident { $($key:ident: $type:ty),+ }) => {
        #[derive(Debug, Clone, Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            pub version: Version,
            pub run: RunTable,
            pub gate: GateOptions,
            $(pub $key: $type),+
        }
    };
}

pub mod matmul {
    use super::*;
    pub use crate::workload::matmul::shapes::Group;
    use crate::workload::matmul::{MatmulSweepFile, shapes, sweep_file};

    released_file!(MatmulFile { axes: Axes, settings: Vec<Axes>, groups: Vec<Group> });

    impl MatmulFile {
        pub fn load(path: Option<&Path>) -> Result<Self> {
            let mut sweep: Self = file::load(path, sweep_file::BUILT_IN)?;
            if sweep.groups.is_empty() {
                sweep.groups = MatmulSweepFile::load(None)?.groups;
            }
            Ok(sweep)
        }

        pub fn set_rows(&mut self, flag: &str, groups: &[&str], rows: &[usize]) -> Result<()> {
            shapes::RowsFlag { flag, groups, rows: rows.to_vec() }.apply(&mut self.groups)
        }

        pub fn keep_groups(&mut self, wanted: &[String]) -> Result<()> {
            named("group", &self.groups, wanted, |group| &group.name).map(|kept| self.groups = kept)
        }

        pub fn problems(&self) -> Result<Vec<Problem>> {
            shapes::problems_of(&self.groups)
        }
    }

    pub fn trials(problems: &[Problem], settings: &[Setting], grid: Grid) -> Result<Vec<Trial>> {
        let settings: Vec<_> = settings.iter().map(Setting::successor).collect();
        let conditions = conditions(Default::default(), grid, Default::default(), true);
        Ok(sweep_file::trials(problems, &settings, &conditions)?
            .into_iter()
            .map(Trial::of)
            .collect())
    }
}

pub mod gemm {
    use super::*;
    use crate::workload::gemm::sweep_file::{BUILT_IN, BatchAxes};
    use crate::workload::gemm::{GemmCase, Layout, Method};

    released_file!(GemmFile { max_err: Option<Limit>, axes: GemmAxes });
    released_axes!(
        GemmAxes = BatchAxes {
            dtype: DType,
            layout: Layout,
            batch: Size,
            mnk: [Size; 3],
            method: Method,
            preset: Preset,
            fidelity: Fidelity,
            fp32_acc: bool,
            packer_l1_acc: bool
        }
    );

    impl GemmFile {
        pub fn load(path: Option<&Path>) -> Result<Self> {
            file::load(path, BUILT_IN)
        }

        pub fn cases(&self, flags: &GemmAxes, compute_flags: Axes) -> Result<Vec<GemmCase>> {
            let Axes { preset, fidelity, fp32_acc, packer_l1_acc, .. } = compute_flags;
            let flags =
                BatchAxes { preset, fidelity, fp32_acc, packer_l1_acc, ..flags.successor() };
            flags.cases(&self.axes.successor())
        }
    }
}

pub mod attention {
    use super::*;
    use crate::compat::converted;
    use crate::hardware::SdpaConfig;
    use crate::workload::attention::Shape;
    pub use crate::workload::attention::sweep_file::Chunk;
    use crate::workload::attention::sweep_file::*;

    released_axes!(
        Axes = AttentionAxes {
            fidelity: Fidelity,
            fp32_acc: bool,
            kv_dtype: DType,
            q_chunk: Chunk,
            k_chunk: Chunk
        }
    );

    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
    pub struct Setting {
        pub kv_dtype: DType,
        pub fidelity: Fidelity,
        pub fp32_acc: bool,
        pub q_chunk: usize,
        pub k_chunk: usize,
    }

    impl Setting {
        pub fn config(&self, shape: &Shape) -> SdpaConfig {
            self.successor().config(shape)
        }

        pub(in crate::compat) fn successor(self) -> AttentionSetting {
            let Self { kv_dtype, fidelity, fp32_acc, q_chunk, k_chunk } = self;
            AttentionSetting {
                kv_dtype,
                fidelity,
                fp32_acc,
                q_chunk,
                k_chunk,
                ..AttentionSetting::GR00T
            }
        }

        fn of(setting: AttentionSetting) -> Self {
            let AttentionSetting { kv_dtype, fidelity, fp32_acc, q_chunk, k_chunk, .. } = setting;
            Self { kv_dtype, fidelity, fp32_acc, q_chunk, k_chunk }
        }
    }

    #[derive(Debug, Clone)]
    pub struct Case {
        pub group: String,
        pub shape: Shape,
        pub setting: Option<Setting>,
    }

    #[derive(Debug, Deserialize)]
    #[serde(try_from = "AttentionSweepFile")]
    pub struct Sweep {
        pub run: RunTable,
        pub gate: GateLimits,
        file: AttentionSweepFile,
    }

    impl TryFrom<AttentionSweepFile> for Sweep {
        type Error = anyhow::Error;

        fn try_from(file: AttentionSweepFile) -> Result<Self> {
            Ok(Self { run: file.run, gate: converted(&file.gate)?, file })
        }
    }

    impl Sweep {
        pub fn load(path: Option<&Path>) -> Result<Self> {
            AttentionSweepFile::load(path)?.try_into()
        }

        pub fn cases(&self, names: &[String], shapes: &[Shape], flags: &Axes) -> Result<Vec<Case>> {
            let released = |AttentionCase { group, problem, setting }| {
                let case = Case { group, shape: problem.shape, setting: setting.map(Setting::of) };
                let fits =
                    problem == case.shape.into() && setting == case.setting.map(Setting::successor);
                anyhow::ensure!(
                    fits,
                    "the sweep has axes that `Case` cannot hold; run it as a command"
                );
                Ok(case)
            };
            self.file.cases(names, shapes, &flags.successor())?.into_iter().map(released).collect()
        }
    }
}
