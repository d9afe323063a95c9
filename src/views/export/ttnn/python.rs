//! One matmul's arguments as Python for ttnn.

use crate::hardware::{Activation, Grid, Matmul, MatmulConfig, Mcast, Memory, Placement};
use crate::ops::matmul::{Fusion, a_spec, resolve, w_spec};

const NONE: &str = "None";

/// The expressions that one call of ttnn takes.
pub(super) struct Arguments {
    /// This is `auto` only where spelling ttnn's choice out would change what is fused.
    pub config: MatmulConfig,
    pub program_config: String,
    pub compute_kernel_config: String,
    /// A program config that fuses the activation holds it itself, and this is then `None`.
    pub activation: String,
    pub core_grid: String,
    /// Those of the activations, the weights and the output.
    pub memory_configs: [String; 3],
}

impl Arguments {
    /// Lines after the first of each expression start with `indent`.
    pub fn of(case: &Matmul, indent: &str) -> Self {
        // `auto` is spelt out where it can be, so that a later ttnn cannot choose otherwise.
        let (fusion, explicit) = (Fusion::of(case), Matmul { config: resolve(case), ..*case });
        let is_same =
            Fusion::of(&explicit).fused_bias == fusion.fused_bias && !case.memory.any_sharded();
        let config = if is_same { explicit.config } else { case.config };
        let holds_activation = fusion.fused_activation.is_some()
            && matches!(
                config,
                MatmulConfig::Mcast2d { .. }
                    | MatmulConfig::Mcast1d { .. }
                    | MatmulConfig::DramSharded { .. }
            );
        let [inside, outside] = [holds_activation, !holds_activation]
            .map(|here| activation(case.fused_activation.filter(|_| here)));
        // Every field is given, since ttnn's defaults depend on the other arguments.
        let compute = [
            ("math_fidelity", format!("ttnn.MathFidelity.{}", case.compute.fidelity)),
            ("math_approx_mode", boolean(case.compute.math_approx_mode)),
            ("fp32_dest_acc_en", boolean(case.compute.fp32_acc)),
            ("packer_l1_acc", boolean(case.compute.packer_l1_acc)),
        ];
        Self {
            config,
            program_config: program_config(&Matmul { config, ..*case }, inside, indent),
            // ttnn uses this class for Blackhole too.
            compute_kernel_config: call("WormholeComputeKernelConfig", &compute, indent),
            activation: outside,
            core_grid: match config {
                MatmulConfig::AutoOnGrid([x, y]) => format!("ttnn.CoreGrid(x={x}, y={y})"),
                _ => NONE.into(),
            },
            // ttnn derives the shards of an output itself.
            memory_configs: [a_spec(case).memory, w_spec(case).memory, case.memory.out.into()]
                .map(memory_config),
        }
    }
}

/// Writes the Python that builds one case's configs.
pub fn snippet(case: &Matmul) -> String {
    let (config, activation, function) = match case.config {
        MatmulConfig::Minimal(_) => {
            ("config", "fused_activation", "ttnn.experimental.minimal_matmul")
        }
        _ if case.bias => ("program_config", "activation", "ttnn.linear"),
        _ => ("program_config", "activation", "ttnn.matmul"),
    };
    let (arguments, plain) =
        (Arguments::of(case, ""), Matmul::new([1; 3], case.w_dtype, case.compute));
    let placed = |role: &str, placement: Placement| match placement {
        Placement::Dram => role.to_owned(),
        _ => format!("{role} in {placement}"),
    };
    let [.., memory_config] = arguments.memory_configs;
    let settings = [
        (config, arguments.program_config, true),
        ("compute_kernel_config", arguments.compute_kernel_config, true),
        (activation, arguments.activation.clone(), arguments.activation != NONE),
        ("core_grid", arguments.core_grid.clone(), arguments.core_grid != NONE),
        (
            "dtype",
            format!("ttnn.{}", case.out_dtype.ttnn_name()),
            case.out_dtype != plain.out_dtype,
        ),
        ("memory_config", memory_config, case.memory != plain.memory),
    ];
    let lines = settings
        .iter()
        .filter(|(.., shown)| *shown)
        .map(|(name, value, _)| format!("\n{name} = {value}"));
    format!(
        "# For {function}, with ttnn.{} {} and ttnn.{} {}{}",
        case.a_dtype.ttnn_name(),
        placed("activations", case.memory.a),
        case.w_dtype.ttnn_name(),
        placed("weights", case.memory.w),
        lines.collect::<String>()
    )
}

pub(super) fn boolean(value: bool) -> String {
    if value { "True" } else { "False" }.into()
}

fn call(class: &str, arguments: &[(&str, String)], indent: &str) -> String {
    let lines: String =
        arguments.iter().map(|(name, value)| format!("{indent}    {name}={value},\n")).collect();
    format!("ttnn.{class}(\n{lines}{indent})")
}

fn activation(function: Option<Activation>) -> String {
    function.map_or(NONE.into(), |function| crate::ops::Argument::from(function).python(&[], None))
}

/// A config with a shard spec calls the module's own `shards`.
fn memory_config(Memory { placement, shard }: Memory) -> String {
    let buffer = if placement.is_in_l1() { "L1" } else { "DRAM" };
    let Some((_, layout)) = placement.name().split_once('_') else {
        return format!("ttnn.{buffer}_MEMORY_CONFIG");
    };
    let place =
        format!("ttnn.TensorMemoryLayout.{}, ttnn.BufferType.{buffer}", layout.to_uppercase());
    let pair = |[first, second]: [usize; 2]| format!("({first}, {second})");
    match shard {
        Some(shard) => {
            format!(
                "shards({place}, {}, {}, {})",
                pair(shard.grid),
                pair(shard.shape),
                boolean(shard.col_major)
            )
        }
        None => format!("ttnn.MemoryConfig({place})"),
    }
}

fn program_config(case: &Matmul, activation: String, indent: &str) -> String {
    let grid = |[columns, rows]: Grid| {
        ("compute_with_storage_grid_size", format!("ttnn.CoreCoord({columns}, {rows})"))
    };
    let size = |name, tiles: usize| (name, tiles.to_string());
    let subblocks = |blocks: Mcast| {
        let [height, width] = blocks.out_subblock;
        let depth = size("in0_block_w", blocks.in0_block_w);
        vec![
            grid(blocks.grid),
            depth,
            size("out_subblock_h", height),
            size("out_subblock_w", width),
        ]
    };
    let per_core = |m, n| vec![size("per_core_M", m), size("per_core_N", n)];
    let fused = ("fused_activation", activation);
    let multicast = |blocks: Mcast, direction, chosen| {
        let out_block = vec![
            size("out_block_h", blocks.out_block()[0]),
            size("out_block_w", blocks.out_block()[1]),
        ];
        let fuse_batch = ("fuse_batch", boolean(case.config.fuses_batch(case.w_batch())));
        let last = vec![(direction, boolean(chosen)), fuse_batch, fused.clone()];
        [subblocks(blocks), out_block, per_core(blocks.per_core_m, blocks.per_core_n), last]
            .concat()
    };
    let arguments = match case.config {
        MatmulConfig::Auto | MatmulConfig::AutoOnGrid(_) => Vec::new(),
        MatmulConfig::Mcast2d { blocks, transpose_mcast, .. } => {
            multicast(blocks, "transpose_mcast", transpose_mcast)
        }
        MatmulConfig::Mcast1d { blocks, mcast_in0, .. } => {
            multicast(blocks, "mcast_in0", mcast_in0)
        }
        MatmulConfig::DramSharded { in0_block_w, per_core_m, per_core_n } => {
            [vec![size("in0_block_w", in0_block_w)], per_core(per_core_m, per_core_n), vec![fused]]
                .concat()
        }
        MatmulConfig::Reuse(blocks) => {
            [subblocks(blocks), per_core(blocks.per_core_m, blocks.per_core_n)].concat()
        }
        MatmulConfig::Minimal(blocks) => vec![
            size("M_block_size", blocks.m_block),
            size("K_block_size", blocks.k_block),
            size("N_block_size", blocks.n_block),
            size("subblock_h", blocks.subblock[0]),
            size("subblock_w", blocks.subblock[1]),
            grid(blocks.grid.unwrap_or(case.device_grid)),
        ],
    };
    case.config.family().ttnn_class().map_or(NONE.into(), |class| call(class, &arguments, indent))
}
