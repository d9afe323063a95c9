//! What supervisor and worker say to each other. A message is a length and JSON; tensors' values
//! follow it as raw floats. Each request gets any number of `Working` replies and then one other,
//! except that a timed run sends `TimedEagerly` on its way to `Ran`.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::DeviceOptions;
use crate::backend::{BackendError, TimingPlan};
use crate::graph::Program;
use crate::hardware::{Platform, Spec};
use crate::tensor::Tensor;

const MAX_MESSAGE_BYTES: usize = 1 << 28;

#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerRequest {
    /// `scratch` is the worker's folder, which it removes if the process `supervisor` is killed.
    Load {
        python: OsString,
        supervisor: u32,
        scratch: OsString,
    },
    Open(Box<DeviceOptions>),
    /// The values follow, for a device that computes.
    Upload {
        id: u64,
        spec: Spec,
    },
    Free(Vec<u64>),
    /// Runs the program once from poisoned buffers, or times it.
    Run {
        program: Program,
        inputs: Vec<u64>,
        timing: Option<TimingPlan>,
    },
    Close,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// A sign of life, which says what comes next.
    Working(String),
    Loaded(Installation),
    Opened(Platform),
    /// Microseconds a call, one sample a repetition. Sent before the trace, which may kill the worker.
    TimedEagerly(Vec<f64>),
    /// The outputs' values follow, on a device that computes.
    Ran {
        shapes: Vec<Vec<usize>>,
        traced: Traced,
    },
    Done,
    Error(BackendError),
}

/// The ttnn that a worker found.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Installation {
    pub version: Option<String>,
    pub directory: Option<PathBuf>,
}

/// How replaying a trace went.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Traced {
    /// Microseconds a call, one sample a repetition.
    pub us: Vec<f64>,
    pub error: Option<String>,
}

pub fn send(stream: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    stream.write_all(&[&json.len().to_ne_bytes()[..], &json].concat())
}

pub fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    let mut length = [0; size_of::<usize>()];
    stream.read_exact(&mut length)?;
    let length = usize::from_ne_bytes(length);
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut json = vec![0; length];
    stream.read_exact(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

pub fn send_values(stream: &mut impl Write, values: &[f32]) -> io::Result<()> {
    stream.write_all(bytemuck::cast_slice(values))
}

pub fn receive_values(stream: &mut impl Read, shape: Vec<usize>) -> io::Result<Tensor> {
    let mut tensor = Tensor::zeros(shape);
    stream.read_exact(bytemuck::cast_slice_mut(tensor.data_mut()))?;
    Ok(tensor)
}
