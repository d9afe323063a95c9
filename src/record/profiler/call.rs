//! From one line of a profile to the matmul that ran.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::attributes::Attributes;
use super::sheet::Sheet;
use super::tensors::{self, ACTIVATIONS, BIAS, OUTPUT, WEIGHTS};
use super::{ATTRIBUTES, CORES, FIDELITY, config};
use crate::hardware::{
    Activation, Broadcast, Card, ComputeConfig, Grid, Matmul, MatmulConfig, MatmulFamily,
    Placement, Placements, ShardSpec, Spec, TILE,
};
use crate::ops::matmul::{Blocking, a_spec, assess, cores_used, resolve_profiled};
use crate::record::Tally;

const MATMUL_CODES: [&str; 2] = ["Matmul", "MatmulDeviceOperation"];
const MINIMAL_CODES: [&str; 2] = ["MinimalMatmulOp", "MinimalMatmulDeviceOperation"];

/// Lines that give equal calls ran the same program.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Call {
    name: String,
    /// The error says why the line gives no case.
    case: Result<Matmul, String>,
    obstacle: Option<&'static str>,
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
    pub remarks: Vec<String>,
    pub tally: Tally,
}

impl Call {
    pub fn read(sheet: &Sheet, op_code: &str) -> Result<Self> {
        let text = sheet.text(ATTRIBUTES).unwrap_or_default();
        let attributes = Attributes::parse(&text);
        let config = attributes.nested("program_config").or_else(|| attributes.nested("config"));
        let line = Line { sheet, op_code, attributes, config: config.unwrap_or_default() };
        let case = line.case().map_err(|error| error.to_string());
        let is_auto = case.as_ref().is_ok_and(|case| case.config.family() == MatmulFamily::Auto);
        let is_gelu =
            case.as_ref().is_ok_and(|case| case.fused_activation == Some(Activation::Gelu));
        Ok(Self {
            name: line.name().unwrap_or_else(|_| op_code.into()),
            case,
            obstacle: line.obstacle(),
            cores: sheet.count(CORES)?.filter(|_| is_auto),
            is_gelu_form_unknown: is_gelu
                && line.activation().is_some_and(|unary| unary.get("param").is_none()),
        })
    }

    /// Fills in what the line left open. `shards` are those that the activations were made with.
    pub fn settle(
        self,
        device_grid: Grid,
        shards: Option<ShardSpec>,
        tally: Tally,
        card: &Card,
    ) -> ProfiledMatmul {
        let Self { name, case, mut obstacle, cores, is_gelu_form_unknown } = self;
        let mut remarks = Vec::new();
        let mut case = match case {
            Ok(case) => Matmul { device_grid, ..case },
            Err(why) => {
                return ProfiledMatmul { name, case: None, obstacle: Some(why), remarks, tally };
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
            remarks,
            tally,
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

struct Line<'a> {
    sheet: &'a Sheet,
    op_code: &'a str,
    attributes: Attributes<'a>,
    /// This is empty where ttnn chose.
    config: Attributes<'a>,
}

impl Line<'_> {
    /// Returns the batch, rows and columns of the activations and the weights, as they multiply.
    fn operand_sizes(&self) -> Result<[[usize; 3]; 2]> {
        let sizes = |role, transpose| -> Result<_> {
            let [outer, inner, y, x] = tensors::shape(self.sheet, role)?;
            let [rows, cols] = if self.attributes.is_on(transpose) { [x, y] } else { [y, x] };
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
        let Self { sheet, op_code, attributes, config } = self;
        let is_among =
            |codes: [&str; 2]| codes.iter().any(|code| code.eq_ignore_ascii_case(op_code));
        let is_minimal = is_among(MINIMAL_CODES);
        ensure!(is_minimal || is_among(MATMUL_CODES), "it is a {op_code}");
        self.check_kernel()?;
        let (a, w) = (tensors::read(sheet, ACTIVATIONS)?, tensors::read(sheet, WEIGHTS)?);
        let [[a_batch, m, k], [w_batch, depth, n]] = self.operand_sizes()?;
        ensure!(k.div_ceil(TILE) == depth.div_ceil(TILE), "its operands differ in K");
        let broadcast = match [a_batch, w_batch] {
            _ if a_batch == w_batch => None,
            [_, 1] => Some(Broadcast::Weights),
            [1, _] => Some(Broadcast::Activations),
            _ => bail!("only part of its batch is broadcast"),
        };
        let compute = attributes.nested("compute_kernel_config");
        let compute = compute.context("its attributes have no compute_kernel_config")?;
        let out = self.output(&a, is_minimal)?;
        let [a_place, w_place, out_place] = [&a, &w, &out].map(|spec| spec.memory.placement);
        let mut case = Matmul {
            batch: a_batch.max(w_batch),
            broadcast,
            a_dtype: a.format,
            out_dtype: out.format,
            bias: tensors::columns(BIAS).any(|column| sheet.text(&column).is_some()),
            fused_activation: self
                .activation()
                .as_ref()
                .map(config::read_activation)
                .transpose()?,
            memory: Placements { a: a_place, w: w_place, out: out_place },
            ..Matmul::new([m, k, n], w.format, self.compute(&compute)?)
        };
        case.check_limits()?;
        case.config = match attributes.pair("user_core_coord") {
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
            cell("DATATYPE").or_else(|| self.attributes.name("output_dtype").map(Into::into));
        let memory = cell("MEMORY").or_else(|| {
            let memory = self.attributes.nested("output_mem_config")?;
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
        let own = self.config.nested("fused_activation");
        let own = own.or_else(|| self.attributes.nested("fused_activation"));
        let users = self.attributes.nested("user_fused_activation");
        match users.filter(|_| self.attributes.get("user_core_coord").is_some()) {
            Some(users) if self.config.class.is_empty() => Some(users),
            Some(users)
                if own.as_ref().is_some_and(|own| own.name("op_type") == users.name("op_type")) =>
            {
                Some(users)
            }
            _ => own,
        }
    }

    /// Refuses the settings that make the call another kernel than those that are modelled.
    fn check_kernel(&self) -> Result<()> {
        let Self { attributes, config, .. } = self;
        let is_plain_tile = attributes.pair("output_tile").is_none_or(|tile| tile == [TILE; 2]);
        ensure!(is_plain_tile, "its tiles are not 32x32");
        ensure!(!config.is_on("gather_in0"), "it gathers its activations round a ring");
        ensure!(attributes.get("global_cb").is_none(), "its weights are prefetched");
        let fuses_more =
            attributes.is_on("fuse_swiglu") || attributes.get("fused_ternary_scalar").is_some();
        ensure!(!fuses_more, "it fuses SwiGLU or addcmul");
        let workers = config.numbers("num_workers_per_dram_bank");
        ensure!(workers.first() <= Some(&1), "it has several workers for each DRAM bank");
        Ok(())
    }

    /// Names a setting that leaves the time much as it is, but that another config might not take.
    fn obstacle(&self) -> Option<&'static str> {
        let Self { attributes, config, .. } = self;
        let is_on = |key| attributes.is_on(key) || config.is_on(key);
        let is_moved = config.pair("allowed_worker_cores").is_some_and(|first| first != [0, 0]);
        let obstacles = [
            (is_on("transpose_a") || is_on("transpose_b"), "it transposes an operand"),
            (is_on("untilize_out"), "its output is row-major"),
            (attributes.numbers("chunks").first() > Some(&1), "it splits its output"),
            (is_moved || attributes.get("sub_device_id").is_some(), "it runs on a sub-device"),
        ];
        obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle))
    }
}
