#![doc = include_str!("../README.md")]

mod build_id;
mod call;
mod configs;
mod device;
mod error;
mod object;
mod operations;
mod prepared;
mod runtime;
mod tensor;

pub use call::{Argument, Call};
pub use configs::{
    Activation, ComputeConfig, CoreGrid, DType, DType as Format, FusedActivation, Mcast, Memory,
    MemoryConfig, ProgramConfig, Shard, Sharding, Xy,
};
pub use device::{Device, DeviceInfo, DeviceOptions, Trace};
pub use error::{Error, ErrorKind, Result};
pub use object::Object;
pub use operations::{Attention, Linear};
pub use prepared::PreparedCall;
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
