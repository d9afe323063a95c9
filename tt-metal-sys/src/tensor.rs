//! Tensors on the device. On the host, their values are row-major floats.

use crate::Argument::Input;
use crate::error::check;
use crate::{Argument, Call, DType, Device, Error, Memory, Object, PreparedCall, Result, ffi};

/// Its buffer is released with the last tensor that shares it.
#[derive(Debug, Clone)]
pub struct Tensor {
    // Dropped first, while the device is open.
    object: Object,
    device: Device,
}

fn array(device: &Device, values: &[f32], shape: &[usize]) -> Result<Object> {
    // SAFETY: `values` holds the count that is passed.
    let create = |result| unsafe { ffi::ttm_array(values.as_ptr(), values.len(), result) };
    let flat = Object::new(device.object().runtime(), create)?;
    flat.call(&Call::new("reshape").arg(shape.to_vec()), &[])
}

impl Tensor {
    /// A tensor that a call returned.
    pub fn new(device: &Device, object: Object) -> Self {
        Self { object, device: device.clone() }
    }

    pub fn object(&self) -> &Object {
        &self.object
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Converts `values` to tiles on the host and copies them to the device. Padding is zero.
    pub fn upload(
        device: &Device,
        values: &[f32],
        shape: &[usize],
        dtype: DType,
        memory: Memory,
    ) -> Result<Self> {
        let layout = Argument::member("TILE_LAYOUT");
        Self::upload_as(device, values, shape, [dtype.into(), layout, memory.interleaved()])
    }

    /// As [`Tensor::upload`], in any dtype, layout and memory config of ttnn's.
    pub fn upload_as(
        device: &Device,
        values: &[f32],
        shape: &[usize],
        [dtype, layout, memory]: [Argument; 3],
    ) -> Result<Self> {
        let convert = Call::on("Tensor", 1).arg(dtype).with("layout", layout);
        let host = device.object().runtime().call(&convert, &[&array(device, values, shape)?])?;
        Ok(Self::new(device, host.call(&Call::on("to", 1).arg(memory), &[device.object()])?))
    }

    /// Waits for the device, and returns the values without padding.
    pub fn download(&self) -> Result<Vec<f32>> {
        let read = || {
            let mut host = self.object.call(&Call::new("cpu"), &[])?;
            host = host.runtime().call(&Call::on("to_dtype", 1).arg(DType::Float32), &[&host])?;
            host.call(&Call::new("to").arg(Argument::member("ROW_MAJOR_LAYOUT")), &[])
        };
        let host = read().map_err(Error::into_fault)?;
        let mut values = vec![0.0; self.shape()?.iter().product()];
        // SAFETY: the tensor is live, and `values` has room for the count that is passed.
        check(unsafe { ffi::ttm_read(host.raw(), values.as_mut_ptr(), values.len()) })?;
        Ok(values)
    }

    /// Overwrites every element, in place and from the host.
    pub fn fill(&self, value: f32) -> Result<()> {
        let (runtime, shape) = (self.object.runtime(), self.shape()?);
        let (dtype, layout) = (self.object.get("dtype")?, self.object.get("layout")?);
        let host = if dtype.describe()?.ends_with("BFLOAT16") {
            // This takes a fifth of the memory that the way through an f32 array does.
            let full = Call::new("full").arg(shape).arg(value).arg(Input(0)).arg(Input(1));
            runtime.call(&full, &[&dtype, &layout])
        } else {
            let array = array(&self.device, &vec![value; shape.iter().product()], &shape)?;
            runtime
                .call(&Call::on("Tensor", 2).with("layout", Input(2)), &[&array, &dtype, &layout])
        };
        let copy = Call::on("copy_host_to_device_tensor", 2);
        let copied = host.and_then(|host| runtime.call(&copy, &[&host, &self.object]));
        copied.map(drop).map_err(Error::into_fault)
    }

    pub fn shape(&self) -> Result<Vec<usize>> {
        self.object.get("shape")?.items()?.iter().map(|size| Ok(size.number()? as usize)).collect()
    }

    /// Where the buffer starts. An operation that moves nothing may share its input's buffer.
    pub fn address(&self) -> Result<u64> {
        self.object.call(&Call::new("buffer_address"), &[])?.number()
    }
}

impl PreparedCall {
    /// Queues an operation, and returns the `count` tensors that it gives. The input after the
    /// last tensor is the device.
    pub fn tensors(
        &self,
        device: &Device,
        inputs: &[Option<&Tensor>],
        count: usize,
    ) -> Result<Vec<Tensor>> {
        let tensors = inputs.iter().map(|x| x.map(Tensor::object));
        let result = self.run(&Vec::from_iter(tensors.chain([Some(device.object())])))?;
        let parts = match count {
            0 => Vec::new(),
            1 => vec![result],
            _ => result.items()?,
        };
        Ok(parts.into_iter().map(|part| Tensor::new(device, part)).collect())
    }
}
