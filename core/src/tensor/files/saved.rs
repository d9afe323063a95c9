//! How to know a file from `--save-outputs`.

use super::TensorFile;
use crate::output::FileKind;

/// Only such a file has this key in its metadata. Its value says which run or case it is of.
pub const SAVED_BY: &str = "gr00t_bench_run";

pub const SAVED_OUTPUTS: FileKind = FileKind {
    name: "one that --save-outputs wrote",
    recognises: |path, _| {
        TensorFile::open(path).is_ok_and(|file| file.metadata(SAVED_BY).is_some())
    },
};
