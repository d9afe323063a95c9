//! How to know a file from `--save-outputs`.

use super::TensorFile;
use crate::output::FileKind;

pub const SAVED_OUTPUTS: FileKind = FileKind {
    name: "one that --save-outputs wrote",
    recognises: |path, _| {
        let is_output = |name: &String| name == "output" || name == "out" || name.ends_with(".out");
        TensorFile::open(path).is_ok_and(|file| file.names().iter().all(is_output))
    },
};
