//! `gr00t-bench op`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;

use super::axes::{axis, switches};
use super::options::CheckOptions;
use super::outcome::{Outcome, show};
use super::run_options::RunOptions;
use super::session::Session;
use crate::backend::device::lossy_path;
use crate::hardware::{DType, Fidelity, Placement, Spec};
use crate::names::{self, List};
use crate::ops::Op;
use crate::sweep::axes::axis_of;
use crate::sweep::file::{RunTable, distinct, sizes};
use crate::sweep::gate::{StandardGate, StatedGate};
use crate::workload::Check;
use crate::workload::op::{NamedOp, OpAxes, OpCase, inputs};

/// These have commands of their own, or make no sense on one tensor in one place.
const NOT_SWEPT: [(&str, &str); 4] = [
    ("matmul", "use prefill-matmul or tune"),
    ("sdpa", "use attention"),
    ("concat", "`predict` gives its time"),
    ("to_memory", "`predict` gives its time"),
];

/// Check and time one operation at each dtype, placement, fidelity and approximation
#[derive(clap::Args, Serialize)]
#[command(after_help = "Examples:
  gr00t-bench op rms_norm --shape 512x2048 --set eps=1e-6
  gr00t-bench op rotary --shape 1x16x512x128 --dtypes bf16 --placements l1
  gr00t-bench op typecast --shape 512x2048 --dtypes bf16 --set dtype=bfp8
  gr00t-bench op qkv_heads --shape 512x4096 --set heads=16 --set kv_heads=8
  gr00t-bench op silu --inputs activations.safetensors")]
#[command(mut_arg("check", |check| check.hide(true)))]
pub struct OpArgs {
    #[arg(value_parser = parse_name, help = format!("The operation: {}", swept().join(", ")))]
    name: String,

    /// The first input's shape, such as 512x2048; may be repeated
    #[arg(long, value_name = "SIZES", value_parser = parse_shape, required_unless_present = "inputs")]
    shape: Vec<OneShape>,

    /// A safetensors or .pt file with a tensor for each role: x, a and b, weight, bias, cos and sin
    #[arg(long, value_name = "FILE", conflicts_with = "shape")]
    #[serde(serialize_with = "lossy_path")]
    inputs: Option<PathBuf>,

    /// One of the operation's own keys, such as eps, heads or typecast's dtype; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_key)]
    set: Vec<(String, Value)>,

    /// The activations' formats, of bf16, bfp8, bfp4 and fp32 [default: bf16,bfp8]
    #[arg(long, alias = "dtype", value_name = "LIST")]
    dtypes: Option<List<DType>>,

    /// Where the activations and results are interleaved, of dram and l1 [default: both]
    #[arg(long, alias = "placement", value_name = "LIST", conflicts_with = "memory")]
    placements: Option<List<Placement>>,

    /// Of LoFi, HiFi2, HiFi3 and HiFi4, if the operation has them [default: LoFi,HiFi2,HiFi4]
    #[arg(long, alias = "fidelity", value_name = "LIST")]
    fidelities: Option<List<Fidelity>>,

    /// 32-bit accumulation, if the operation has it: true, false or both [default: both]
    #[arg(long, value_name = "LIST", value_parser = switches)]
    fp32_acc: Option<List<bool>>,

    /// math_approx_mode, if the operation has it: true, false or both [default: both]
    #[arg(long, alias = "math-approx-mode", value_name = "LIST", value_parser = switches)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    math_approx: Option<List<bool>>,

    #[command(flatten)]
    #[serde(flatten)]
    check: CheckOptions,

    #[command(flatten)]
    #[serde(skip)]
    gate: StatedGate,

    #[command(flatten)]
    #[serde(skip)]
    run: RunOptions,
}

/// The alias keeps clap from taking one shape for a list of values.
type OneShape = Vec<usize>;

fn swept() -> Vec<&'static str> {
    let mut tags = Op::tags();
    tags.retain(|tag| NOT_SWEPT.iter().all(|(other, _)| other != tag));
    tags.sort_unstable();
    tags
}

fn parse_name(text: &str) -> Result<String, String> {
    if let Some((tag, instead)) = NOT_SWEPT.iter().find(|(tag, _)| names::same(tag, text)) {
        return Err(format!("this command does not sweep {tag}; {instead}"));
    }
    let known = swept().into_iter().find(|tag| names::same(tag, text));
    known.map(String::from).ok_or_else(|| names::unknown("operation", text, swept()))
}

fn parse_shape(text: &str) -> Result<OneShape, String> {
    inputs::of_four_dimensions(&sizes(text)?).map_err(|error| error.to_string())
}

/// A value is JSON, or else a name.
fn parse_key(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as eps=1e-6")?;
    Ok((key.trim().into(), serde_json::from_str(value).unwrap_or_else(|_| value.trim().into())))
}

pub fn run(args: OpArgs) -> Result<Outcome> {
    let named = NamedOp { name: args.name.clone(), keys: args.set.iter().cloned().collect() };
    ensure!(named.keys.len() == args.set.len(), "--set gives one key twice");
    if Op::CREATING.contains(&&*args.name) {
        let sets_form = ["shape", "dtype"].iter().any(|key| named.keys.contains_key(*key));
        ensure!(
            args.inputs.is_none() && !sets_form,
            "{} takes no tensor; give its result with --shape and --dtypes",
            args.name
        );
    } else {
        for dtype in args.dtypes.iter().flat_map(|List(all)| all) {
            ensure!(!dtype.is_integer(), "{dtype} inputs are not swept");
        }
    }
    let placements = args.placements.iter().flat_map(|List(placements)| placements);
    ensure!(
        placements.clone().all(|placement| !placement.is_sharded()),
        "only a matmul is modelled on shards; --placements takes dram and l1"
    );
    let flags = OpAxes {
        dtype: axis(&args.dtypes),
        placement: axis_of(placements.copied().chain(args.run.backend.device.stated_memory())),
        fidelity: axis(&args.fidelities),
        fp32_acc: axis(&args.fp32_acc),
        math_approx_mode: axis(&args.math_approx),
    };
    // An operation has the same roles at any shape.
    let read = |path| inputs::read(path, &named.on(&Spec::new([1], DType::Bf16), Value::Null)?);
    let given = args.inputs.as_deref().map(read).transpose()?;
    let own_shape = given.iter().map(|tensors| tensors[0].shape().to_vec());
    let mut cases = named.cases(&distinct(own_shape.chain(args.shape.clone())), &flags)?;
    cases.iter_mut().for_each(|case| case.own.clone_from(&given));

    // The emulator is fast enough on these operations to score every value.
    let check =
        if args.check.check(&args.gate.0) == Check::None { Check::None } else { Check::Full };
    let gate = args.gate.over(&StatedGate::<StandardGate>::default())?;
    let out = format!("results/op_{}.json", args.name);
    let session = Session::new(&args.run, out, RunTable::default(), gate, check)?;
    let mut workload = OpCase::sweep(cases, session.conditions.clone())?;
    show(session.execute(&mut workload, &args, Value::Null)?, args.run.verbose, |_| true)
}
