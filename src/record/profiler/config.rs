//! A matmul's configs and activation among the profiler's attributes, in both directions.

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::attributes::{ABSENT, Attributes, dictionary, object};
use crate::hardware::{Activation, Matmul, MatmulConfig, MatmulFamily, Minimal};
use crate::ops::matmul::{Fusion, resolve};
use crate::record::fields;

pub(super) const GRID: &str = "compute_with_storage_grid_size";
pub(super) const FLAGS: [&str; 3] = ["transpose_mcast", "mcast_in0", "fuse_batch"];
pub(super) const SIZES: [&str; 13] = [
    "in0_block_w",
    "out_subblock_h",
    "out_subblock_w",
    "out_block_h",
    "out_block_w",
    "per_core_M",
    "per_core_N",
    "num_workers_per_dram_bank",
    "M_block_size",
    "K_block_size",
    "N_block_size",
    "subblock_h",
    "subblock_w",
];

pub(super) fn read(config: &Attributes) -> Result<MatmulConfig> {
    // Only `auto` leads to this kernel.
    if config.class == "MatmulMultiCoreProgramConfig" {
        return Ok(MatmulConfig::Auto);
    }
    let family: MatmulFamily =
        config.class.parse().map_err(|_| anyhow!("its config is a {}", config.class))?;
    let sizes = SIZES.map(|key| (key, json!(config.numbers(key).first())));
    let flags = FLAGS.map(|key| (key, json!(config.flag(key))));
    let others = [("family", json!(family)), (GRID, json!(config.pair(GRID)))];
    let keys = sizes.into_iter().chain(flags).chain(others);
    let keys: Map<_, _> = keys.map(|(key, value)| (key.to_string(), value)).collect();
    Ok(MatmulConfig::deserialize(Value::from(keys))?)
}

/// Returns the case's config without the keys that only repeat their defaults.
pub(super) fn without_defaults(case: &Matmul) -> MatmulConfig {
    let mut config = case.config;
    if let MatmulConfig::Mcast2d { blocks, fuse_batch, .. }
    | MatmulConfig::Mcast1d { blocks, fuse_batch, .. } = &mut config
    {
        blocks.out_block.take_if(|block| *block == [blocks.per_core_m, blocks.per_core_n]);
        fuse_batch.take_if(|fuses| case.batch == 1 || *fuses == (case.w_batch() == 1));
    }
    config
}

/// Returns what `minimal_matmul` does when it is given no config.
pub(super) fn default_minimal(case: &Matmul) -> MatmulConfig {
    let subblock = match (case.compute.fp32_acc, case.batch * case.m > case.n) {
        (true, _) => [2, 2],
        (false, true) => [4, 2],
        (false, false) => [2, 4],
    };
    MatmulConfig::Minimal(Minimal { m_block: 8, k_block: 8, n_block: 8, subblock, grid: None })
}

/// GELU's parameter asks for its fast form.
pub(super) fn read_activation(unary: &Attributes) -> Result<Activation> {
    let name = unary.name("op_type").context("its fused activation has no name")?;
    match name.parse() {
        Ok(Activation::Gelu) if unary.numbers("param").first() > Some(&0) => {
            Ok(Activation::GeluApprox)
        }
        Ok(activation) if activation.is_gate() => Ok(activation),
        _ => bail!("it fuses {name}"),
    }
}

fn activation(activation: Option<Activation>) -> String {
    let (name, parameter) = match activation {
        None => return ABSENT.into(),
        Some(Activation::GeluApprox) => ("gelu", "{1}"),
        Some(Activation::Gelu) => ("gelu", "{0}"),
        Some(other) => (other.name(), "{}"),
    };
    let name = format!("UnaryOpType::{}", name.to_uppercase());
    object("BasicUnaryWithParam<float>", &[("op_type", name.as_str()), ("param", parameter)])
}

/// Writes the attributes of a case, with `auto` made explicit as recent releases do.
pub(super) fn write(case: &Matmul) -> String {
    let fusion = Fusion::of(case);
    let compute = [
        ("math_fidelity", case.compute.fidelity.to_string()),
        ("math_approx_mode", u8::from(case.compute.math_approx_mode).to_string()),
        ("fp32_dest_acc_en", u8::from(case.compute.fp32_acc).to_string()),
        ("packer_l1_acc", u8::from(case.compute.packer_l1_acc).to_string()),
    ];
    dictionary(&[
        ("compute_kernel_config", object("ComputeKernelConfig", &compute)),
        ("output_dtype", format!("DataType::{}", case.out_dtype.ttnn_name().to_uppercase())),
        ("program_config", program_config(case, fusion.fused_activation)),
        ("user_fused_activation", activation(fusion.separate_activation)),
    ])
}

fn program_config(case: &Matmul, fused: Option<Activation>) -> String {
    let config = resolve(case);
    let Some(class) = config.family().ttnn_class() else { return ABSENT.into() };
    let mut keys = fields(config);
    if let MatmulConfig::Mcast2d { blocks, .. } | MatmulConfig::Mcast1d { blocks, .. } = config {
        keys.insert("out_block".into(), json!(blocks.out_block()));
        keys.insert("fuse_batch".into(), json!(config.fuses_batch(case.w_batch())));
    }
    let spelt = |(key, value): (String, Value)| match value {
        Value::Array(sides) if key == "grid" => {
            vec![(GRID.into(), format!("(x={};y={})", sides[0], sides[1]))]
        }
        Value::Array(sides) => vec![
            (format!("{key}_h"), sides[0].to_string()),
            (format!("{key}_w"), sides[1].to_string()),
        ],
        Value::Bool(flag) => vec![(key, u8::from(flag).to_string())],
        Value::Number(size) if key.ends_with("_block") => vec![(key + "_size", size.to_string())],
        Value::Number(size) => vec![(key, size.to_string())],
        _ => Vec::new(),
    };
    let mut keys: Vec<(String, String)> = keys.into_iter().flat_map(spelt).collect();
    keys.push(("fused_activation".into(), activation(fused)));
    object(class, &keys)
}
