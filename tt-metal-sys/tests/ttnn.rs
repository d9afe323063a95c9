//! The wrapper against the real ttnn. A process loads it once, so this is one test.

use std::path::Path;

use tt_metal_sys::{
    ComputeConfig, DType, Device, DeviceOptions, ErrorKind, Fidelity, Matmul, Memory, Runtime,
    Tensor, Xy,
};

#[test]
#[ignore = "needs ttnn and its mock device: run .ci/device"]
fn ttnn_allocates_refuses_and_frees_through_the_wrapper() -> Result<(), Box<dyn std::error::Error>>
{
    // ttnn writes into the working folder.
    std::env::set_current_dir(env!("CARGO_TARGET_TMPDIR"))?;
    let python = std::env::var("GR00T_BENCH_PYTHON")?;
    let runtime = Runtime::load(Path::new(&python))?;
    assert_eq!(Runtime::load(Path::new(&python)).unwrap_err().kind, ErrorKind::Misuse);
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

    assert_eq!(device.clone().close().unwrap_err().kind, ErrorKind::Misuse);
    drop((a, w));
    Ok(device.close()?)
}
