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

    let upload = |shape: &[usize]| {
        let values = vec![1.0; shape.iter().product()];
        Tensor::upload(&device, &values, shape, DType::Bfloat16, Memory::Dram)
    };
    let (a, w) = (upload(&[3, 40, 64])?, upload(&[64, 50])?);
    let compute = ComputeConfig::new(&runtime, Fidelity::HiFi2, false, true, false)?;
    let settings = Matmul { program: None, compute, dtype: DType::Bfloat8B, memory: Memory::Dram };
    let product = a.matmul(&w, None, &settings)?;
    assert_eq!(product.shape()?, [3, 40, 50]);
    product.fill(f32::NAN)?;
    assert_eq!(product.download()?.len(), 3 * 40 * 50);

    let address = product.address()?;
    drop(product);
    assert_eq!(a.matmul(&w, None, &settings)?.address()?, address, "the buffer was not freed");

    let refusal = w.matmul(&w, None, &settings).unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::Refused);
    assert!(refusal.message.starts_with("The width of the first tensor"), "{refusal}");
    assert!(!refusal.message.contains("backtrace"), "{refusal}");
    let short = Tensor::upload(&device, &[1.0; 5], &[32, 32], DType::Bfloat16, Memory::Dram);
    assert_eq!(short.unwrap_err().kind, ErrorKind::Failed);

    let computes = std::env::var_os("TT_METAL_MOCK_CLUSTER_DESC_PATH").is_none();
    let bench = Bench { runtime: &runtime, device: &device, computes };
    bench.placements()?;
    bench.products()?;
    bench.elementwise()?;
    bench.attention()?;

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

struct Bench<'a> {
    runtime: &'a Runtime,
    device: &'a Device,
    computes: bool,
}

const fn xy(x: u32, y: u32) -> Xy {
    Xy { x, y }
}

/// Quarters from -1.5 to 1.5, which bf16 and bfp8 hold exactly.
fn pattern(index: usize) -> f32 {
    (index * 7 % 13) as f32 / 4.0 - 1.5
}

/// Each activation, as its definition gives it at -1.
const AT_MINUS_ONE: [(Activation, f32); 5] = [
    (Activation::Relu, 0.0),
    (Activation::Silu, -0.2689),
    (Activation::Gelu, -0.1587),
    (Activation::GeluApprox, -0.1587),
    (Activation::GeluTanh, -0.1588),
];

#[track_caller]
fn assert_placed(tensor: &Tensor, format: Format, words: &[&str]) {
    assert_eq!(tensor.format().unwrap(), format);
    let memory = tensor.memory_config().unwrap().describe().unwrap();
    assert!(words.iter().all(|word| memory.contains(word)), "{words:?} are not all in {memory}");
}

const IN_L1: &[&str] = &["INTERLEAVED", "L1"];

impl Bench<'_> {
    fn l1(&self) -> Result<MemoryConfig> {
        MemoryConfig::interleaved(self.runtime, Memory::L1)
    }

    fn sharded(
        &self,
        memory: Memory,
        way: Sharding,
        grid: Xy,
        shape: [u32; 2],
    ) -> Result<MemoryConfig> {
        MemoryConfig::sharded(self.runtime, memory, way, Some(Shard::new(grid, shape)))
    }

    fn compute(&self) -> Result<ComputeConfig> {
        ComputeConfig::new(self.runtime, Fidelity::HiFi4, false, true, false)
    }

    /// A bf16 tensor in DRAM.
    fn tensor(&self, shape: &[usize], value: impl Fn(usize) -> f32) -> Result<Tensor> {
        let values: Vec<f32> = (0..shape.iter().product()).map(value).collect();
        Tensor::upload(self.device, &values, shape, DType::Bfloat16, Memory::Dram)
    }

    #[track_caller]
    fn assert_values(&self, tensor: &Tensor, tolerance: f32, expected: impl Fn(usize) -> f32) {
        let values = tensor.download().unwrap();
        for (index, value) in values.into_iter().enumerate().filter(|_| self.computes) {
            let expected = expected(index);
            assert!((value - expected).abs() <= tolerance, "{value} at {index} is not {expected}");
        }
    }

    fn placements(&self) -> Result<()> {
        let mut by_columns = Shard::new(xy(2, 4), [32, 64]);
        by_columns.col_major = true;
        let block =
            MemoryConfig::sharded(self.runtime, Memory::L1, Sharding::Block, Some(by_columns))?;
        let (shape, l1) = ([1, 1, 64, 256], Memory::L1);
        let values: Vec<f32> = (0..64 * 256).map(pattern).collect();
        for (memory, words) in [
            (self.l1()?, IN_L1),
            (self.sharded(l1, Sharding::Width, xy(4, 1), [64, 64])?, &["WIDTH_SHARDED", "L1"]),
            (self.sharded(l1, Sharding::Height, xy(1, 2), [32, 256])?, &["HEIGHT_SHARDED", "L1"]),
            (block, &["BLOCK_SHARDED", "COL_MAJOR"]),
            (
                self.sharded(Memory::Dram, Sharding::Width, xy(8, 1), [64, 32])?,
                &["WIDTH_SHARDED", "DRAM"],
            ),
        ] {
            for format in [Format::Bfloat16, Format::Bfloat8B, Format::Bfloat4B, Format::Float32] {
                let tensor = Tensor::upload_into(self.device, &values, &shape, format, &memory)?;
                assert_placed(&tensor, format, words);
                self.assert_values(&tensor, 0.0, pattern);
                tensor.fill(f32::NAN)?;
                let is_poisoned = tensor.download()?.iter().all(|value| !value.is_finite());
                assert!(is_poisoned || !self.computes, "{format:?} in {words:?}");
            }
            let moved = self.tensor(&shape, pattern)?.to_memory_config(&memory)?;
            assert_placed(&moved, Format::Bfloat16, words);
            self.assert_values(&moved, 0.0, pattern);
        }

        let fine = Tensor::upload_into(
            self.device,
            &[0.1; 1024],
            &[32, 32],
            Format::Float32,
            &self.l1()?,
        )?;
        self.assert_values(&fine, 0.0, |_| 0.1);
        let too_few = self.sharded(l1, Sharding::Width, xy(2, 1), [64, 64])?;
        let refusal = Tensor::upload_into(self.device, &values, &shape, Format::Bfloat16, &too_few);
        assert_eq!(refusal.unwrap_err().kind, ErrorKind::Refused);
        let no_cores = self.sharded(l1, Sharding::Width, xy(0, 1), [64, 64]);
        assert_eq!(no_cores.unwrap_err().kind, ErrorKind::Misuse);
        Ok(())
    }

    /// Every element of each product is -1 before its activation.
    fn products(&self) -> Result<()> {
        let runtime = self.runtime;
        let (a, w) =
            (self.tensor(&[1, 1, 32, 64], |_| 0.25)?, self.tensor(&[1, 1, 64, 256], |_| -0.0625)?);
        let blocks = Mcast {
            grid: xy(2, 1),
            in0_block_w: 1,
            out_subblock_h: 1,
            out_subblock_w: 1,
            out_block_h: 1,
            out_block_w: 4,
            per_core_m: 1,
            per_core_n: 4,
            fuse_batch: true,
        };
        let mut settings = Linear::new(self.compute()?, Format::Float32);
        settings.memory = Some(self.l1()?);
        let check = |product: Tensor, words, expected| {
            assert_eq!(product.shape().unwrap(), [1, 1, 32, 256]);
            assert_placed(&product, Format::Float32, words);
            self.assert_values(&product, 0.02, |_| expected);
        };
        for (activation, expected) in AT_MINUS_ONE {
            let fused = FusedActivation::new(runtime, activation)?;
            settings.program =
                Some(ProgramConfig::mcast2d_fused(runtime, &blocks, false, Some(&fused))?);
            check(a.linear(&w, None, &settings)?, IN_L1, expected);
        }
        let (silu, after_silu) =
            (FusedActivation::new(runtime, Activation::Silu)?, AT_MINUS_ONE[1].1);
        settings.program = Some(ProgramConfig::mcast1d_fused(runtime, &blocks, true, Some(&silu))?);
        check(a.linear(&w, None, &settings)?, IN_L1, after_silu);
        settings.program = Some(ProgramConfig::reuse(runtime, xy(1, 1), 2, [1, 2], [1, 8])?);
        check(a.linear(&w, None, &settings)?, IN_L1, -1.0);

        let sharded_a =
            a.to_memory_config(&self.sharded(Memory::L1, Sharding::Width, xy(2, 1), [32, 32])?)?;
        let banks = self.sharded(Memory::Dram, Sharding::Width, xy(8, 1), [64, 32])?;
        settings.program = Some(ProgramConfig::dram_sharded(runtime, 1, [1, 4], Some(&silu))?);
        let sharded_w = w.to_memory_config(&banks)?;
        assert_eq!(
            sharded_a.linear(&sharded_w, None, &settings).unwrap_err().kind,
            ErrorKind::Refused
        );
        settings.memory = Some(MemoryConfig::sharded(runtime, Memory::L1, Sharding::Width, None)?);
        check(sharded_a.linear(&sharded_w, None, &settings)?, &["WIDTH_SHARDED"], after_silu);

        (settings.program, settings.memory, settings.activation) =
            (None, Some(self.l1()?), Some(silu));
        check(a.linear(&w, None, &settings)?, IN_L1, after_silu);
        let minimal = Minimal {
            grid: xy(2, 2),
            m_block: 1,
            k_block: 1,
            n_block: 2,
            subblock_h: 1,
            subblock_w: 1,
        };
        settings.program = Some(ProgramConfig::minimal(runtime, &minimal)?);
        check(a.minimal_linear(&w, None, &settings)?, IN_L1, after_silu);
        (settings.program, settings.core_grid) = (None, Some(CoreGrid::new(runtime, xy(4, 2))?));
        let bias = self.tensor(&[1, 256], |_| 2.0)?;
        check(a.linear(&w, Some(&bias), &settings)?, IN_L1, 1.0 + after_silu);
        assert_eq!(a.minimal_linear(&w, None, &settings).unwrap_err().kind, ErrorKind::Misuse);
        // ttnn takes a core grid or a program config, but not both.
        settings.program = Some(ProgramConfig::mcast2d(runtime, &blocks, false)?);
        assert_eq!(a.linear(&w, None, &settings).unwrap_err().kind, ErrorKind::Refused);
        Ok(())
    }

    fn elementwise(&self) -> Result<()> {
        let (l1, compute, shape) = (self.l1()?, self.compute()?, [1, 1, 32, 64]);
        let (x, minus_one) = (self.tensor(&shape, pattern)?, self.tensor(&shape, |_| -1.0)?);
        let check = |result: Tensor, format, expected: &dyn Fn(usize) -> f32| {
            assert_placed(&result, format, IN_L1);
            self.assert_values(&result, 0.03, expected);
        };
        let (l1, bf16, bfp8) = (Some(&l1), Format::Bfloat16, Format::Bfloat8B);
        check(x.add_into(&minus_one, None, l1)?, bf16, &|index| pattern(index) - 1.0);
        check(x.mul(&minus_one, Some(bfp8), l1)?, bfp8, &|index| -pattern(index));
        check(x.typecast_into(Format::Float32, l1)?, Format::Float32, &pattern);
        for (activation, expected) in AT_MINUS_ONE {
            check(minus_one.activate(activation, l1)?, bf16, &|_| expected);
        }
        assert_placed(&x.mul(&x, None, None)?, bf16, &["DRAM"]);

        // These rows have a mean of 4, a deviation of 3 and a root mean square of 5.
        let rows = self.tensor(&shape, |index| [1.0, 7.0][index % 2])?;
        let weight = self.tensor(&[1, 64], |_| 2.0)?;
        let normed = rows.layer_norm_into(Some(&weight), None, 1e-6, &compute, l1)?;
        check(normed, bf16, &|index| [-2.0, 2.0][index % 2]);
        let normed = rows.rms_norm(Some(&weight), None, 1e-6, &compute, l1)?;
        check(normed, bf16, &|index| [0.4, 2.8][index % 2]);

        // A quarter turn swaps the halves and negates one.
        let turned =
            x.rotary_embedding([&self.tensor(&shape, |_| 0.0)?, &minus_one], &compute, l1)?;
        check(turned, bf16, &|index| {
            if index % 64 < 32 { pattern(index + 32) } else { -pattern(index - 32) }
        });
        Ok(())
    }

    /// With zero queries, each row is the mean of the values up to it, which here are the row numbers.
    fn attention(&self) -> Result<()> {
        let l1 = self.l1()?;
        let value = |index| if index % 128 < 96 { 0.0 } else { (index / 128) as f32 };
        let [q, k, v] =
            self.tensor(&[1, 1, 64, 128], value)?.create_qkv_heads_into(2, 1, Some(&l1))?;
        assert_eq!([q.shape()?, k.shape()?], [[1, 2, 64, 32], [1, 1, 64, 32]]);
        assert_placed(&v, Format::Bfloat16, IN_L1);

        let chunks = Chunks { grid: xy(2, 1), q_chunk: 32, k_chunk: 32, exp_approx_mode: false };
        let mut settings =
            Attention::new(1.0, ProgramConfig::sdpa(self.runtime, &chunks)?, self.compute()?);
        (settings.is_causal, settings.memory) = (true, Some(l1));
        let heads = q.attention([&k, &v], None, &settings)?;
        assert_placed(&heads, Format::Bfloat16, IN_L1);
        let dram = MemoryConfig::interleaved(self.runtime, Memory::Dram)?;
        let joined = heads.concat_heads_into(Some(&dram))?;
        assert_eq!(joined.shape()?, [1, 1, 64, 64]);
        assert_placed(&joined, Format::Bfloat16, &["DRAM"]);
        self.assert_values(&joined, 0.5, |index| (index / 64) as f32 / 2.0);
        Ok(())
    }
}
