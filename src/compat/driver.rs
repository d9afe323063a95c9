//! The released trait for the software that drives a device.

use std::path::Path;
use std::time::Instant;

use super::backend::Op;
use crate::backend::device::DeviceOptions;
use crate::backend::device::worker::{Call, DeviceDriver, Installation, Result, Ttnn, serve_with};
use crate::graph::Step;
use crate::hardware::{DType, Platform, Spec};
use crate::ops::{Inputs, Signature};
use crate::tensor::Tensor;

/// An open device. Work is queued until `synchronize` or `download`.
pub trait Driver: Sized {
    type Runtime;
    type Buffer;
    type Trace;

    fn load(python: &Path) -> Result<(Self::Runtime, Installation)>;
    fn open(runtime: Self::Runtime, options: &DeviceOptions) -> Result<(Self, Platform)>;
    fn close(self) -> Result<()>;
    fn upload(&self, tensor: &Tensor, dtype: DType) -> Result<Self::Buffer>;
    fn download(&self, buffer: &Self::Buffer) -> Result<Tensor>;
    fn fill(&self, buffer: &Self::Buffer, value: f32) -> Result<()>;
    fn shape(&self, buffer: &Self::Buffer) -> Result<Vec<usize>>;
    fn address(&self, buffer: &Self::Buffer) -> Result<u64>;
    fn prepare(&self, op: &Op) -> Result<Call<Self::Buffer>>;
    fn synchronize(&self) -> Result<()>;
    fn capture(&self, record: impl FnOnce() -> Result<()>) -> Result<Self::Trace>;
    fn replay(&self, trace: &Self::Trace) -> Result<()>;

    fn now(&self) -> Instant {
        Instant::now()
    }
}

/// Answers the supervisor, whose socket is standard input, until it says to close or hangs up.
pub fn serve<D: Driver>() -> anyhow::Result<()> {
    serve_with::<Adapted<D>>()
}

struct Adapted<D>(D);

/// The methods that the two traits share.
macro_rules! forward {
    ($inner:ty as $trait:ident, $wrap:expr, $($field:tt)?) => {
        fn load(python: &Path) -> Result<(Self::Runtime, Installation)> { <$inner as $trait>::load(python) }
        fn open(runtime: Self::Runtime, options: &DeviceOptions) -> Result<(Self, Platform)> {
            <$inner as $trait>::open(runtime, options).map(|(inner, platform)| ($wrap(inner), platform))
        }
        fn close(self) -> Result<()> { $trait::close(self$(.$field)?) }
        fn download(&self, of: &Self::Buffer) -> Result<Tensor> { $trait::download(&(*self)$(.$field)?, of) }
        fn fill(&self, of: &Self::Buffer, value: f32) -> Result<()> { $trait::fill(&(*self)$(.$field)?, of, value) }
        fn shape(&self, of: &Self::Buffer) -> Result<Vec<usize>> { $trait::shape(&(*self)$(.$field)?, of) }
        fn address(&self, of: &Self::Buffer) -> Result<u64> { $trait::address(&(*self)$(.$field)?, of) }
        fn synchronize(&self) -> Result<()> { $trait::synchronize(&(*self)$(.$field)?) }
        fn capture(&self, record: impl FnOnce() -> Result<()>) -> Result<Self::Trace> {
            $trait::capture(&(*self)$(.$field)?, record)
        }
        fn replay(&self, trace: &Self::Trace) -> Result<()> { $trait::replay(&(*self)$(.$field)?, trace) }
        fn now(&self) -> Instant { $trait::now(&(*self)$(.$field)?) }
    };
}

impl<D: Driver> DeviceDriver for Adapted<D> {
    type Runtime = D::Runtime;
    type Buffer = D::Buffer;
    type Trace = D::Trace;

    forward!(D as Driver, Self, 0);

    fn upload(&self, tensor: &Tensor, spec: &Spec) -> Result<D::Buffer> {
        let dtype = spec.format.dtype().filter(|_| !spec.memory.placement.is_sharded());
        self.0.upload(
            tensor,
            dtype.ok_or_else(|| anyhow::anyhow!("this driver cannot hold {spec:?}"))?,
        )
    }

    fn prepare(&self, step: &Step) -> Result<Call<D::Buffer>> {
        self.0.prepare(&Op::of(step)?)
    }
}

impl Driver for Ttnn {
    type Runtime = tt_metal_sys::Runtime;
    type Buffer = tt_metal_sys::Tensor;
    type Trace = tt_metal_sys::Trace;

    forward!(Self as DeviceDriver, std::convert::identity,);

    fn upload(&self, tensor: &Tensor, dtype: DType) -> Result<Self::Buffer> {
        DeviceDriver::upload(self, tensor, &Spec::new(tensor.shape(), dtype))
    }

    fn prepare(&self, op: &Op) -> Result<Call<Self::Buffer>> {
        let ((op, inputs), types) =
            (op.successor(), Signature { inputs: Inputs(vec![]), outputs: vec![] });
        DeviceDriver::prepare(self, &Step { op, inputs, types, site: None })
    }
}
