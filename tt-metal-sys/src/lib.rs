#![doc = include_str!("../README.md")]

mod build_id;
mod config;
mod device;
mod error;
mod memory;
mod ops;
mod product;
mod runtime;
mod tensor;

pub use config::{
    Activation, ComputeConfig, CoreGrid, DType, Fidelity, Format, FusedActivation, Memory,
    ProgramConfig,
};
pub use device::{Device, DeviceInfo, Trace};
pub use error::{Error, ErrorKind, Result};
pub use ffi::{
    ttm_chunks as Chunks, ttm_device_options as DeviceOptions, ttm_mcast as Mcast,
    ttm_minimal as Minimal, ttm_xy as Xy,
};
pub use memory::{MemoryConfig, Shard, Sharding};
pub use ops::Attention;
pub use product::{Linear, Matmul};
pub use runtime::{Runtime, die_on_fault_signals};
pub use tensor::Tensor;

/// The raw bindings of `include/ttm.h`.
#[allow(non_camel_case_types, clippy::undocumented_unsafe_blocks)]
pub mod ffi {
    #[cfg(not(feature = "bindgen"))]
    include!("bindings.rs");
    #[cfg(feature = "bindgen")]
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

#[cfg(feature = "bindgen")]
#[test]
fn the_committed_bindings_are_what_bindgen_makes() {
    assert!(
        include_str!("bindings.rs") == include_str!(concat!(env!("OUT_DIR"), "/bindings.rs")),
        "the bindings are stale; run: cp {}/bindings.rs {}/src/bindings.rs",
        env!("OUT_DIR"),
        env!("CARGO_MANIFEST_DIR"),
    );
}
