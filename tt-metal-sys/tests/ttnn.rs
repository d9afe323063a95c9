//! The wrapper against the real ttnn. A process loads it once, so this is one test.
//! The mock checks shapes, formats and placements. On the simulator or a card, values are checked too.

use std::path::Path;
use std::process::Command;

use tt_metal_sys::*;

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_allocates_refuses_and_frees_through_the_wrapper()
-> std::result::Result<(), Box<dyn std::error::Error>> {
    // ttnn writes into the working folder.
    std::env::set_current_dir(env!("CARGO_TARGET_TMPDIR"))?;
    let python = std::env::var("GR00T_BENCH_PYTHON")?;
    let runtime = Runtime::load(Path::new(&python))?;
    assert_eq!(Runtime::load(Path::new(&python)).unwrap_err().kind, ErrorKind::Misuse);
    assert_eq!(runtime.ttnn_build_id(), Some(ids_by_readelf(&runtime.ttnn_directory().unwrap())));
    let options = DeviceOptions { num_command_queues: 1, ..Default::default() };
    let device = Device::open(&runtime, &options)?;
    assert_eq!(device.info()?.compute_grid, Xy { x: 11, y: 10 });

    let (a, w) = (filled(&device, &[3, 40, 64], 1.0)?, filled(&device, &[64, 50], 1.0)?);
    let settings = Linear::new(compute(&runtime)?, DType::Bfloat8B);
    let product = a.linear(&w, None, &settings)?;
    assert_holds(&product, &[3, 40, 50], &["BFLOAT8_B", "DRAM"], 64.0);
    let address = product.address()?;
    drop(product);
    assert_eq!(a.linear(&w, None, &settings)?.address()?, address, "the buffer was not freed");

    let refusal = w.linear(&w, None, &settings).unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::Refused);
    assert!(refusal.message.starts_with("The width of the first tensor"), "{refusal}");
    assert!(!refusal.message.contains("backtrace"), "{refusal}");
    let short = Tensor::upload(&device, &[1.0; 5], &[32, 32], DType::Bfloat16, Memory::Dram);
    assert_eq!(short.unwrap_err().kind, ErrorKind::Failed);
    let unknown = runtime.call(&Call::new("experimental.no_such_call"), &[]).unwrap_err();
    assert!(unknown.kind == ErrorKind::Failed && unknown.message.contains("no_such_call"));

    every_form_of_tensor(&device)?;
    calls_by_name(&device)?;
    typed_methods(&runtime, &device)?;
    assert_eq!(device.clone().close().unwrap_err().kind, ErrorKind::Misuse);
    drop((a, w));
    Ok(device.close()?)
}

fn ids_by_readelf(ttnn: &Path) -> String {
    let line = "readelf -n _ttnn.*.so build/lib/_ttnncpp.so build/lib/libtt_metal.so";
    let notes = Command::new("sh").args(["-c", line]).current_dir(ttnn).output().unwrap().stdout;
    let notes = String::from_utf8_lossy(&notes);
    let ids = notes.lines().filter_map(|line| line.trim().strip_prefix("Build ID: "));
    ids.collect::<Vec<_>>().join("+")
}

fn filled(device: &Device, shape: &[usize], value: f32) -> Result<Tensor> {
    let values = vec![value; shape.iter().product()];
    Tensor::upload(device, &values, shape, DType::Bfloat16, Memory::Dram)
}

fn compute(runtime: &Runtime) -> Result<ComputeConfig> {
    let fidelity = Argument::member("MathFidelity.HiFi4");
    let config = Call::new("WormholeComputeKernelConfig").with("math_fidelity", fidelity);
    runtime.call(&config, &[]).map(ComputeConfig)
}

/// ttnn describes the tensor with all of `words`, and each of its values is near `expected`.
#[track_caller]
fn assert_holds(tensor: &Tensor, shape: &[usize], words: &[&str], expected: f32) {
    let property = |name| tensor.object().get(name).unwrap().describe().unwrap();
    let memory = tensor.memory_config().unwrap().describe().unwrap();
    let form = [property("dtype"), property("layout"), memory].join(" ");
    assert!(words.iter().all(|word| form.contains(word)), "{words:?} are not all in {form}");
    assert_eq!(tensor.shape().unwrap(), shape);
    let is_mock = std::env::var_os("TT_METAL_MOCK_CLUSTER_DESC_PATH").is_some();
    for value in tensor.download().unwrap() {
        assert!(is_mock || (value - expected).abs() <= 0.02, "{value} is not {expected}");
    }
}

fn every_form_of_tensor(device: &Device) -> Result<()> {
    let shard = Shard { grid: Xy { x: 2, y: 2 }, shape: [32, 32], col_major: true };
    let blocks = Memory::L1.sharded(Sharding::Block, Some(shard));
    for (dtype, layout, value) in [
        ("bfloat16", "ROW_MAJOR", -1.5),
        ("bfloat4_b", "TILE", -1.5),
        ("float32", "TILE", 65_537.0),
        ("float32", "ROW_MAJOR", 65_537.0),
        ("int32", "TILE", -65_537.0),
        ("uint32", "ROW_MAJOR", 65_537.0),
    ] {
        let [format, order] = [dtype, &format!("{layout}_LAYOUT")].map(Argument::member);
        let form = [format, order, blocks.clone().into()];
        let tensor = Tensor::upload_as(device, &[value; 4096], &[64, 64], form)?;
        let words = [&dtype.to_uppercase(), layout, "BLOCK_SHARDED", "COL_MAJOR"];
        assert_holds(&tensor, &[64, 64], &words, value);
        tensor.fill(2.0)?;
        assert_holds(&tensor, &[64, 64], &words, 2.0);
    }
    Ok(())
}

fn calls_by_name(device: &Device) -> Result<()> {
    let x = filled(device, &[1, 1, 32, 64], 2.0)?;
    let run = |call: Call, count| {
        PreparedCall::new(device.object().runtime(), &call)?.tensors(device, &[Some(&x)], count)
    };
    let halves = run(Call::on("split", 1).arg(32).with("dim", -1), 2)?;
    assert_holds(&halves[1], &[1, 1, 32, 32], &[], 2.0);
    let joined = run(Call::new("concat").arg([0, 0].map(Argument::Input)).with("dim", 2), 1)?;
    assert_holds(&joined[0], &[1, 1, 64, 64], &[], 2.0);
    let padded = run(Call::on("pad", 1).arg([[0, 0], [0, 1], [0, 0], [0, 0]]).arg(2.0), 1)?;
    assert_holds(&padded[0], &[1, 2, 32, 64], &[], 2.0);
    let scaled = run(Call::on("multiply_", 1).arg(0.25), 1)?;
    assert_eq!(scaled[0].address()?, x.address()?);
    assert_holds(&x, &[1, 1, 32, 64], &[], 0.5);
    Ok(())
}

fn typed_methods(runtime: &Runtime, device: &Device) -> Result<()> {
    let (shape, l1) = ([1, 1, 32, 32], MemoryConfig::interleaved(runtime, Memory::L1)?);
    let x = filled(device, &shape, -1.0)?;
    assert_holds(&x.add(&x)?, &shape, &["DRAM"], -2.0);
    assert_holds(&x.mul(&x, Some(Format::Bfloat8B), Some(&l1))?, &shape, &["L1", "FLOAT8"], 1.0);
    assert_holds(&x.activate(Activation::Silu, Some(&l1))?, &shape, &["L1"], -0.2689);
    let shard = Shard::new(Xy { x: 1, y: 1 }, [32, 32]);
    let wide = MemoryConfig::sharded(runtime, Memory::L1, Sharding::Width, Some(shard))?;
    assert_holds(&x.to_memory_config(&wide)?, &shape, &["WIDTH_SHARDED"], -1.0);

    let blocks = Mcast {
        grid: shard.grid,
        in0_block_w: 1,
        out_subblock_h: 1,
        out_subblock_w: 1,
        out_block_h: 1,
        out_block_w: 1,
        per_core_m: 1,
        per_core_n: 1,
        fuse_batch: true,
    };
    let gelu = FusedActivation::new(runtime, Activation::Gelu)?;
    let mut linear = Linear::new(compute(runtime)?, Format::Float32);
    linear.program = Some(ProgramConfig::mcast2d_fused(runtime, &blocks, false, Some(&gelu))?);
    let w = filled(device, &[32, 32], 1.0 / 32.0)?;
    assert_holds(&x.linear(&w, None, &linear)?, &shape, &["FLOAT32"], -0.1587);
    // ttnn takes a core grid or a program config, but not both.
    linear.core_grid = Some(CoreGrid::new(runtime, shard.grid)?);
    assert_eq!(x.linear(&w, None, &linear).unwrap_err().kind, ErrorKind::Refused);

    let chunks = Call::new("SDPAProgramConfig").with("compute_with_storage_grid_size", shard.grid);
    let chunks = runtime.call(&chunks.with("q_chunk_size", 32).with("k_chunk_size", 32), &[])?;
    let mut attention = Attention::new(1.0, ProgramConfig(chunks), compute(runtime)?);
    (attention.is_causal, attention.memory) = (true, Some(l1));
    assert_holds(&x.attention([&x, &x], None, &attention)?, &shape, &["L1"], -1.0);
    Ok(())
}
