//! A device that multiplies and adds on the host, keeps time by a scripted clock, and goes wrong on
//! cue. Like a real one it queues its work, and hands out freed buffers with their old contents.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use gr00t_bench::backend::BackendError;
use gr00t_bench::backend::device::DeviceOptions;
use gr00t_bench::backend::device::worker::{Driver, Installation, Launch, Result};
use gr00t_bench::graph::Step;
use gr00t_bench::hardware::{DeviceKind, Fidelity, Platform, Spec};
use gr00t_bench::ops::Op;
use gr00t_bench::ops::product;
use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::product::view;
use nix::sys::signal::{Signal, raise};
use serde_json::json;

use crate::script::{Board, Fault, Script, VICTIM};

// What things cost, in microseconds.
const COMPILE: u64 = 2_000_000;
const TRANSFER: u64 = 500_000;
/// The host's share of an eager call.
const DISPATCH: u64 = 50;
/// The device's share of a matmul, for each fidelity phase.
const PHASE: u64 = 20;
const ADD: u64 = 5;
const LAUNCH_TRACE: u64 = 8;
const SYNCHRONIZE: u64 = 4;
/// Added to a trace's replays in turn.
const REPLAY_NOISE: [u64; 6] = [900, 0, 8, 400, 4, 12];

type Contents = Rc<RefCell<Vec<f32>>>;

pub struct Buffer {
    address: usize,
    shape: Vec<usize>,
    contents: Contents,
    /// The place is taken for as long as this is held.
    _claim: Rc<()>,
}

#[derive(Clone)]
struct Kernel {
    operands: [Contents; 2],
    result: Contents,
    /// K, N and the fidelity of a product; `None` for a sum.
    product: Option<(usize, usize, Fidelity)>,
}

pub struct Trace {
    kernels: Vec<Kernel>,
    replays: Cell<usize>,
    board: Board,
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.board.note("release");
    }
}

struct Device {
    board: Board,
    script: Script,
    memory: Vec<(Contents, Rc<()>)>,
    compiled: RefCell<Vec<Option<Fidelity>>>,
    recording: RefCell<Option<Vec<Kernel>>>,
    epoch: Instant,
    host_us: Cell<u64>,
    busy_until_us: Cell<u64>,
}

pub struct Scripted(Rc<Device>);

impl Device {
    fn spend(&self, us: u64) {
        self.host_us.set(self.host_us.get() + us);
    }

    fn occupy(&self, us: u64) {
        self.busy_until_us.set(self.busy_until_us.get().max(self.host_us.get()) + us);
    }

    fn allocate(&self, shape: Vec<usize>) -> Result<Buffer> {
        let memory = &self.memory;
        let address = memory.iter().position(|(_, claim)| Rc::strong_count(claim) == 1);
        let address = address.ok_or(BackendError::Illegal("Out of Memory: no room".into()))?;
        let (contents, claim) = memory[address].clone();
        contents.borrow_mut().resize(shape.iter().product(), 0.0);
        Ok(Buffer { address, shape, contents, _claim: claim })
    }

    fn fault_of(&self, kernel: &Kernel) -> Option<Fault> {
        self.script
            .fault
            .filter(|_| kernel.product.is_some_and(|(.., fidelity)| fidelity == VICTIM))
    }

    fn meets(&self, trace: &Trace, fault: Fault) -> bool {
        trace.kernels.iter().any(|kernel| self.fault_of(kernel) == Some(fault))
    }

    fn dispatch(&self, kernel: Kernel) -> Result<()> {
        let program = kernel.product.map(|(.., fidelity)| fidelity);
        let is_compiled = self.compiled.borrow().contains(&program);
        if let Some(recording) = self.recording.borrow_mut().as_mut() {
            assert!(is_compiled, "a program-cache miss under capture crashes ttnn");
            if self.fault_of(&kernel) == Some(Fault::SegfaultWhenCaptured) {
                self.strike(Fault::Segfault)?;
            }
            recording.push(kernel);
            return Ok(());
        }
        self.compiled.borrow_mut().push(program);
        self.spend(if is_compiled { DISPATCH } else { COMPILE });
        if let Some(fault) = self.fault_of(&kernel) {
            self.strike(fault)?;
        }
        self.run(&kernel, false);
        Ok(())
    }

    fn strike(&self, fault: Fault) -> Result<()> {
        if self.script.wedges {
            self.board.wedge();
        }
        match fault {
            Fault::Hang => {
                let mut compiler = Command::new("sleep").arg("600").spawn().unwrap();
                self.board.note(&format!("process {}", compiler.id()));
                self.board.note("hang");
                compiler.wait().unwrap();
            }
            Fault::Segfault => raise(Signal::SIGSEGV).unwrap(),
            Fault::Exit => {
                Command::new("echo").arg("fatal: undefined instruction").status().unwrap();
                std::process::exit(0);
            }
            Fault::Refusal => return Err(BackendError::Illegal("buffers grow beyond L1".into())),
            Fault::Exception => return Err(BackendError::Failed("cores did not answer".into())),
            _ => {}
        }
        Ok(())
    }

    fn run(&self, kernel: &Kernel, is_replay: bool) {
        let [a, b] = kernel.operands.each_ref().map(|operand| operand.borrow().clone());
        let mut values: Vec<f32> = match kernel.product {
            Some((k, n, _)) => product(view(&a, k).into(), view(&b, n).into())
                .into_iter()
                .map(|sum| sum as f32)
                .collect(),
            None => a.iter().zip(&b).map(|(a, b)| a + b).collect(),
        };
        match (self.fault_of(kernel), is_replay) {
            (Some(Fault::OneWrongElement), _) | (Some(Fault::WrongWhenReplayed), true) => {
                values[100] += 1e3
            }
            (Some(Fault::SkippedRow), _) | (Some(Fault::SkippedRowWhenReplayed), true) => {
                values.truncate(values.len() - kernel.product.unwrap().1);
            }
            _ => {}
        }
        if self.board.is_wedged() {
            values[0] += 1e3;
        }
        kernel.result.borrow_mut().iter_mut().zip(values).for_each(|(old, new)| *old = new);
        self.occupy(kernel.product.map_or(ADD, |(.., fidelity)| PHASE * fidelity.phases() as u64));
    }
}

impl Driver for Scripted {
    type Runtime = Board;
    type Buffer = Buffer;
    type Trace = Trace;

    fn load(python: &Path) -> Result<(Board, Installation)> {
        let board = python.ancestors().find(|folder| folder.join("script").exists()).unwrap();
        Ok((Board(board.into()), Installation::default()))
    }

    fn open(board: Board, options: &DeviceOptions) -> Result<(Self, Platform)> {
        let script = board.script();
        board.note(&format!("process {}", std::process::id()));
        board.note(&format!("open {}", json!(options)));
        board.note(&format!("folder {}", std::env::current_dir().unwrap().display()));
        // As ttnn does.
        Command::new("sh")
            .args(["-c", "echo chatter; echo chatter >&2; mkdir generated"])
            .status()
            .unwrap();
        if let Ok(pid) = std::fs::read_to_string(board.0.join("holder")) {
            let say = |line: &str| Command::new("echo").arg(line).status().unwrap();
            say(&format!(
                "warning | UMD | Waiting for lock 'CHIP_IN_USE_0_PCIe' which is currently held by \
                 thread TID: 1, PID: {pid} (robust_mutex.cpp:471)"
            ));
            while board.0.join("holder").exists() {
                std::thread::sleep(Duration::from_millis(10));
            }
            say("info | UMD | Starting devices in cluster completed.");
        }
        if let Some(message) = script.open_error {
            return Err(BackendError::Failed(message));
        }
        let build = std::fs::read_to_string(board.0.join("build")).ok();
        let facts = [("dram_grid_size", json!([8, 1])), ("ttnn_build_id", json!(build))];
        let platform = Platform {
            kind: Some(script.kind),
            grid: script.grid,
            ttnn_version: Some("9.9.9".into()),
            board_id: None,
            facts: facts.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        };
        let device = Device {
            memory: (0..script.capacity).map(|_| Default::default()).collect(),
            board,
            script,
            compiled: Default::default(),
            recording: Default::default(),
            epoch: Instant::now(),
            host_us: Default::default(),
            busy_until_us: Default::default(),
        };
        Ok((Self(device.into()), platform))
    }

    fn close(self) -> Result<()> {
        self.0.board.note("close");
        Ok(())
    }

    fn upload(&self, tensor: &Tensor, _: &Spec) -> Result<Buffer> {
        let buffer = self.0.allocate(tensor.shape().into())?;
        self.0.spend(TRANSFER);
        self.0.board.note(&format!("upload {:?}", [tensor.rows(), tensor.cols()]));
        buffer.contents.borrow_mut().copy_from_slice(tensor.data());
        Ok(buffer)
    }

    fn download(&self, buffer: &Buffer) -> Result<Tensor> {
        self.0.spend(TRANSFER);
        Ok(Tensor::new(buffer.shape.clone(), buffer.contents.borrow().clone())?)
    }

    fn fill(&self, buffer: &Buffer, value: f32) -> Result<()> {
        self.0.spend(TRANSFER);
        buffer.contents.borrow_mut().fill(value);
        Ok(())
    }

    fn shape(&self, buffer: &Buffer) -> Result<Vec<usize>> {
        Ok(buffer.shape.clone())
    }

    fn address(&self, buffer: &Buffer) -> Result<u64> {
        Ok(buffer.address as u64)
    }

    fn prepare(&self, step: &Step) -> Result<Launch<Buffer>> {
        let product = match &step.op {
            Op::Matmul(case) => Some((case.k, case.n, case.compute.fidelity)),
            _ => None,
        };
        // Any other operation stands in as a sum of its first input with itself, for each result.
        let second = usize::from(matches!(step.op, Op::Matmul(_) | Op::Add(_)));
        let (device, outputs) = (self.0.clone(), step.types.outputs.clone());
        Ok(Box::new(move |inputs| {
            let operands = [0, second].map(|role| inputs[role].unwrap().contents.clone());
            let compute = |spec: &Spec| {
                let (result, operands) = (device.allocate(spec.shape.clone())?, operands.clone());
                device.dispatch(Kernel { operands, result: result.contents.clone(), product })?;
                Ok(result)
            };
            outputs.iter().map(compute).collect()
        }))
    }

    fn synchronize(&self) -> Result<()> {
        self.0.host_us.set(self.0.host_us.get().max(self.0.busy_until_us.get()) + SYNCHRONIZE);
        Ok(())
    }

    fn capture(&self, record: impl FnOnce() -> Result<()>) -> Result<Trace> {
        self.0.board.note("capture");
        self.0.recording.replace(Some(Vec::new()));
        let recorded = record();
        let kernels = self.0.recording.take().unwrap();
        let trace = Trace { kernels, replays: Cell::new(0), board: self.0.board.clone() };
        if self.0.meets(&trace, Fault::TraceRegionFull) {
            return Err(BackendError::Illegal("only 1024B is allocated for trace region.".into()));
        }
        recorded.map(|()| trace)
    }

    fn replay(&self, trace: &Trace) -> Result<()> {
        assert_ne!(self.0.script.kind, DeviceKind::Mock, "a replay crashes the mock");
        self.0.board.note("replay");
        if self.0.meets(trace, Fault::HangWhenReplayed) {
            self.0.strike(Fault::Hang)?;
        }
        let turn = trace.replays.replace(trace.replays.get() + 1);
        self.0.spend(LAUNCH_TRACE + REPLAY_NOISE[turn % REPLAY_NOISE.len()]);
        trace.kernels.iter().for_each(|kernel| self.0.run(kernel, true));
        Ok(())
    }

    fn now(&self) -> Instant {
        self.0.epoch + Duration::from_micros(self.0.host_us.get())
    }
}
