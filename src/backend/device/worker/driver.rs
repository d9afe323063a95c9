//! What a worker needs from the software that drives a device.

use std::path::Path;
use std::time::Instant;

use crate::backend::BackendError;
use crate::backend::device::DeviceOptions;
use crate::backend::device::protocol::Installation;
use crate::graph::Step;
use crate::hardware::{Platform, Spec};
use crate::tensor::Tensor;

pub type Result<T> = std::result::Result<T, BackendError>;

/// Queues one operation, whose configs are already built, on its inputs by role.
pub type Launch<Buffer> = Box<dyn Fn(&[Option<&Buffer>]) -> Result<Vec<Buffer>>>;

/// An open device. Work is queued until `synchronize` or `download`.
pub trait Driver: Sized {
    /// The loaded software, before it has a device.
    type Runtime;
    /// A tensor on the device, freed when dropped.
    type Buffer;
    /// Recorded calls, released when dropped.
    type Trace;

    fn load(python: &Path) -> Result<(Self::Runtime, Installation)>;
    fn open(runtime: Self::Runtime, options: &DeviceOptions) -> Result<(Self, Platform)>;
    fn close(self) -> Result<()>;

    fn upload(&self, tensor: &Tensor, spec: &Spec) -> Result<Self::Buffer>;
    /// A tensor whose values do not matter.
    fn allocate(&self, spec: &Spec) -> Result<Self::Buffer> {
        self.upload(&Tensor::zeros(spec.shape.clone()), spec)
    }

    fn download(&self, buffer: &Self::Buffer) -> Result<Tensor>;
    fn fill(&self, buffer: &Self::Buffer, value: f32) -> Result<()>;
    fn shape(&self, buffer: &Self::Buffer) -> Result<Vec<usize>>;
    fn address(&self, buffer: &Self::Buffer) -> Result<u64>;

    fn prepare(&self, step: &Step) -> Result<Launch<Self::Buffer>>;
    fn synchronize(&self) -> Result<()>;
    /// Records the calls that `record` makes, in place of running them.
    fn capture(&self, record: impl FnOnce() -> Result<()>) -> Result<Self::Trace>;
    fn replay(&self, trace: &Self::Trace) -> Result<()>;

    fn now(&self) -> Instant {
        Instant::now()
    }
}
