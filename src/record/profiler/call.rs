//! From one line of a profile to the matmul that ran.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::attributes::Attributes;
use super::flow::CallId;
use super::settings::MatmulAttributes;
use super::sheet::Sheet;
use super::tensors::{self, ACTIVATIONS, AFTER_BIAS, BIAS, OUTPUT, WEIGHTS};
use super::{ATTRIBUTES, CORES, FIDELITY, config, convolution};
use crate::hardware::{
    Activation, Broadcast, Card, ComputeConfig, Grid, Matmul, MatmulConfig, MatmulFamily,
    Placement, Placements, ShardSpec, Spec, TILE,
};
use crate::ops::matmul::{Blocking, a_spec, assess, cores_used, resolve_profiled};
use crate::record::{SourceLine, Tally};

const MATMUL_CODES: [&str; 2] = ["Matmul", "MatmulDeviceOperation"];
const MINIMAL_CODES: [&str; 2] = ["MinimalMatmulOp", "MinimalMatmulDeviceOperation"];

/// Lines that give equal calls ran the same program.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ProfiledCall {
    name: String,
    /// The error says why the line gives no case.
    case: Result<Matmul, String>,
    obstacle: Option<&'static str>,
    /// These attributes are set, and this release does not know them.
    unknown: Vec<String>,
    has_core_grid: bool,
    /// The core count is kept only for `auto`, where it shows which config ttnn chose.
    cores: Option<usize>,
    is_gelu_form_unknown: bool,
}

/// This is one distinct matmul of a profile, with all its calls.
pub struct ProfiledMatmul {
    /// The name gives the sizes, as in `32x320x256x1024`, where a batch comes first.
    pub name: String,
    /// Its config is explicit, unless ttnn fell back on the kernel that no config names.
    pub case: Option<Matmul>,
    /// This says what the case leaves out of the call, or why there is no case.
    pub obstacle: Option<String>,
    /// The call may come from `conv2d`, which takes no config for it.
    pub is_like_convolution: bool,
    pub calls: MatmulCalls,
    pub remarks: Vec<String>,
}

/// These say which calls a distinct matmul stands for.
pub struct MatmulCalls {
    pub id: CallId,
    pub code: String,
    pub tally: Tally,
    /// A profile gives the first of their lines, and a program's run their place.
    pub lines: Vec<u64>,
    pub place: Option<SourceLine>,
}

impl ProfiledCall {
    pub fn read(sheet: &Sheet, op_code: &str) -> Result<Self> {
        let text = sheet.text(ATTRIBUTES).unwrap_or_default();
        let line = LineReader { sheet, op_code, attributes: MatmulAttributes::parse(&text) };
        let case = line.case().map_err(|error| error.to_string());
        let holds = |test: &dyn Fn(&Matmul) -> bool| case.as_ref().is_ok_and(test);
        let is_preallocated = holds(&|case| line.further_inputs([case.batch, case.m, case.n])[1]);
        let is_gelu = holds(&|case| case.fused_activation == Some(Activation::Gelu));
        Ok(Self {
            name: line.name().unwrap_or_else(|_| op_code.into()),
            obstacle: line
                .attributes
                .obstacle()
                .or(is_preallocated.then_some("its output is preallocated")),
            unknown: line.attributes.unknown(),
            cores: sheet
                .count(CORES)?
                .filter(|_| holds(&|case| case.config.family() == MatmulFamily::Auto)),
            has_core_grid: line.attributes.call.get("user_core_coord").is_some(),
            is_gelu_form_unknown: is_gelu
                && line.activation().is_some_and(|unary| unary.get("param").is_none()),
            case,
        })
    }

    /// Says whether `conv2d` could have made this call.
    pub fn is_like_convolution(&self, device_grid: Grid, card: &Card) -> bool {
        let case = self.case.iter().map(|&case| Matmul { device_grid, ..case });
        let mut legal = case.filter(|case| assess(case, card).predicted_us.is_some());
        !self.has_core_grid && legal.any(|case| convolution::could_make(&case))
    }

    /// Fills in what the line left open. `shards` are those that the activations were made with.
    pub fn settle(
        self,
        device_grid: Grid,
        shards: Option<ShardSpec>,
        calls: MatmulCalls,
        card: &Card,
    ) -> ProfiledMatmul {
        let Self { name, case, mut obstacle, unknown, cores, is_gelu_form_unknown, .. } = self;
        let not_modelled = |key| format!("it sets {key}, which is not modelled");
        let mut remarks: Vec<_> = unknown.iter().map(not_modelled).collect();
        let (is_like_convolution, tally) = (false, calls.tally);
        let mut case = match case {
            Ok(case) => Matmul { device_grid, ..case },
            Err(why) => {
                return ProfiledMatmul {
                    name,
                    case: None,
                    obstacle: Some(why),
                    is_like_convolution,
                    calls,
                    remarks,
                };
            }
        };
        let with_shards = Matmul { a_shard: shards, ..case };
        if shards.is_some() && with_shards.check_limits().is_ok() {
            let assessment = assess(&with_shards, card);
            case.a_shard = shards.filter(|_| assessment.error.or(assessment.warning).is_none());
        }
        if case.config.family() == MatmulFamily::Auto && assess(&case, card).kernel.is_some() {
            case.config = resolve_profiled(&case, cores.unwrap_or_else(|| cores_used(&case)));
            let is_confirmed = cores.is_none_or(|cores| cores == cores_used(&case));
            let lacks_shards = case.memory.a.is_sharded() && case.a_shard.is_none();
            if lacks_shards || (case.memory.out.is_sharded() && !is_confirmed) {
                obstacle = obstacle.or(Some("it has no config, and its shards are not known"));
            } else if !is_confirmed {
                remarks.push("ttnn's own choice ran on other cores than it does today".into());
            }
        }
        case.config = config::without_defaults(&case);
        case.w_shard = weight_shards(&case);
        if is_gelu_form_unknown {
            let fast = Matmul { fused_activation: Some(Activation::GeluApprox), ..case };
            let miss =
                |case| assess(case, card).predicted_us.map(|us| (us - tally.mean_us()).abs());
            case = if miss(&fast) < miss(&case) { fast } else { case };
            remarks.push("the form of GELU is guessed from the time, so keep your own".into());
        }
        ProfiledMatmul {
            name,
            case: Some(case),
            obstacle: obstacle.map(Into::into),
            is_like_convolution,
            calls,
            remarks,
        }
    }
}

/// `reuse` needs weights that are sharded in L1 to lie on the cores of their activations.
fn weight_shards(case: &Matmul) -> Option<ShardSpec> {
    let is_reuse = case.config.family() == MatmulFamily::Reuse;
    if !(is_reuse && case.memory.w.is_sharded() && case.memory.w.is_in_l1()) {
        return None;
    }
    let ([mt, kt, _], per_core) = (case.tiles(), Blocking::of(case).per_core);
    let shape = [per_core[0].div_ceil(mt) * kt, per_core[1]];
    a_spec(case).memory.shard.map(|a| ShardSpec { shape, ..a })
}

struct LineReader<'a> {
    sheet: &'a Sheet,
    op_code: &'a str,
    attributes: MatmulAttributes<'a>,
}

impl LineReader<'_> {
    /// Returns the batch, rows and columns of the activations and the weights, as they multiply.
    fn operand_sizes(&self) -> Result<[[usize; 3]; 2]> {
        let sizes = |role, transpose| -> Result<_> {
            let [outer, inner, y, x] = tensors::shape(self.sheet, role)?;
            let [rows, cols] = if self.attributes.call.is_on(transpose) { [x, y] } else { [y, x] };
            Ok([outer * inner, rows, cols])
        };
        Ok([sizes(ACTIVATIONS, "transpose_a")?, sizes(WEIGHTS, "transpose_b")?])
    }

    fn name(&self) -> Result<String> {
        let [[a_batch, m, k], [w_batch, _, n]] = self.operand_sizes()?;
        let batch = Some(a_batch.max(w_batch)).filter(|&batch| batch > 1);
        Ok(format!("{}{m}x{k}x{n}", batch.map(|batch| format!("{batch}x")).unwrap_or_default()))
    }

    fn case(&self) -> Result<Matmul> {
        let Self { sheet, op_code, attributes: MatmulAttributes { call, config, compute } } = self;
        let is_among =
            |codes: [&str; 2]| codes.iter().any(|code| code.eq_ignore_ascii_case(op_code));
        let is_minimal = is_among(MINIMAL_CODES);
        ensure!(is_minimal || is_among(MATMUL_CODES), "it is a {op_code}");
        self.attributes.check_kernel()?;
        let (a, w) = (tensors::read(sheet, ACTIVATIONS)?, tensors::read(sheet, WEIGHTS)?);
        let [[a_batch, m, k], [w_batch, depth, n]] = self.operand_sizes()?;
        ensure!(k.div_ceil(TILE) == depth.div_ceil(TILE), "its operands differ in K");
        let broadcast = match [a_batch, w_batch] {
            _ if a_batch == w_batch => None,
            [_, 1] => Some(Broadcast::Weights),
            [1, _] => Some(Broadcast::Activations),
            _ => bail!("only part of its batch is broadcast"),
        };
        let compute = compute.as_ref().context("its attributes have no compute_kernel_config")?;
        let out = self.output(&a, is_minimal)?;
        let [a_place, w_place, out_place] = [&a, &w, &out].map(|spec| spec.memory.placement);
        let mut case = Matmul {
            batch: a_batch.max(w_batch),
            broadcast,
            a_dtype: a.format,
            out_dtype: out.format,
            bias: self.further_inputs([a_batch.max(w_batch), m, n])[0],
            fused_activation: self
                .activation()
                .as_ref()
                .map(config::read_activation)
                .transpose()?,
            memory: Placements { a: a_place, w: w_place, out: out_place },
            ..Matmul::new([m, k, n], w.format, self.compute(compute)?)
        };
        case.check_limits()?;
        case.config = match call.pair("user_core_coord") {
            _ if !config.class.is_empty() => config::read(config)?,
            _ if is_minimal => config::default_minimal(&case),
            Some(grid) if !grid.contains(&0) => MatmulConfig::AutoOnGrid(grid),
            _ => MatmulConfig::Auto,
        };
        Ok(case)
    }

    fn compute(&self, compute: &Attributes) -> Result<ComputeConfig> {
        let fidelity = compute.name("math_fidelity").map(Into::into);
        let fidelity = fidelity.or_else(|| self.sheet.text(FIDELITY)).unwrap_or_default();
        Ok(ComputeConfig {
            fidelity: fidelity.parse().map_err(|_| anyhow!("its fidelity is {fidelity:?}"))?,
            fp32_acc: compute.is_on("fp32_dest_acc_en"),
            packer_l1_acc: compute.is_on("packer_l1_acc"),
            math_approx_mode: compute.is_on("math_approx_mode"),
        })
    }

    /// The attributes, and then ttnn's defaults, stand in for the output's own columns.
    fn output(&self, a: &Spec, is_minimal: bool) -> Result<Spec> {
        let cell = |key| self.sheet.text(&format!("{OUTPUT}_{key}"));
        let format =
            cell("DATATYPE").or_else(|| self.attributes.call.name("output_dtype").map(Into::into));
        let memory = cell("MEMORY").or_else(|| {
            let memory = self.attributes.call.nested("output_mem_config")?;
            Some(
                format!("{}_{}", memory.name("buffer_type")?, memory.name("memory_layout")?).into(),
            )
        });
        let default = if is_minimal { a.memory.placement } else { Placement::Dram };
        let spec = Spec::new([], format.map_or(Ok(a.format), |name| tensors::format(&name))?);
        Ok(spec.placed(memory.map_or(Ok(default), |name| tensors::placement(&name))?))
    }

    /// Returns the activation that the kernel itself applies. `user_fused_activation` is a later
    /// operation unless it comes with a core grid, but it may hold a parameter that a config omits.
    fn activation(&self) -> Option<Attributes<'_>> {
        let own = self.attributes.config.nested("fused_activation");
        let own = own.or_else(|| self.attributes.call.nested("fused_activation"));
        let users = self.attributes.call.nested("user_fused_activation");
        match users.filter(|_| self.attributes.call.get("user_core_coord").is_some()) {
            Some(users) if self.attributes.config.class.is_empty() => Some(users),
            Some(users)
                if own.as_ref().is_some_and(|own| own.name("op_type") == users.name("op_type")) =>
            {
                Some(users)
            }
            _ => own,
        }
    }

    /// After the operands come the bias and the preallocated output, if the call has them. Returns
    /// whether it has each.
    fn further_inputs(&self, output: [usize; 3]) -> [bool; 2] {
        let is_there = |role| tensors::is_listed(self.sheet, role);
        if !is_there(BIAS) {
            return [false, is_there(AFTER_BIAS)];
        }
        let is_output = tensors::shape(self.sheet, BIAS).is_ok_and(|[outer, inner, rows, cols]| {
            // A bias is one row, which an older profile pads to a tile.
            let bias_rows = if tensors::has_logical_sizes(self.sheet, BIAS) { 1 } else { TILE };
            [outer * inner, rows, cols] == output && outer * inner * rows > bias_rows
        });
        [!is_output, is_output || is_there(AFTER_BIAS)]
    }
}
