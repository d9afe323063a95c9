//! Safetensors files, and the things that pass for them.

use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{TensorFile, ensure_finite, write_safetensors};
use serde_json::json;

use crate::{assert_refused, open_bytes, safetensors_bytes, tensor};

#[test]
fn data_is_read_at_every_alignment_and_header_length() {
    let header = json!({
        "flag": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]},
        "x": {"dtype": "F32", "shape": [2], "data_offsets": [1, 9]},
    });
    let data = [&[1][..], &1.5f32.to_le_bytes(), &(-2f32).to_le_bytes()].concat();
    // A header of 0x280 bytes makes the file start as a pickle does.
    for padding in 0..600 {
        let file = open_bytes(&safetensors_bytes(&header, padding, &data)).unwrap();
        assert_eq!(file.read("x").unwrap().data(), [1.5, -2.0], "padding {padding}");
    }
}

#[test]
fn a_tensor_longer_than_the_read_buffer_keeps_its_order() {
    let values: Vec<i32> = (0..200_003).collect();
    let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let header =
        json!({"x": {"dtype": "I32", "shape": [values.len()], "data_offsets": [0, data.len()]}});
    let file = open_bytes(&safetensors_bytes(&header, 0, &data)).unwrap();
    assert!(file.read("x").unwrap() == tensor(&[values.len()], &values));
}

#[test]
fn what_is_not_a_tensor_file_is_named_for_what_it_is() {
    let lfs = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n";
    let entry = |shape: u64, end: u64| {
        let header = json!({"x": {"dtype": "F32", "shape": [shape], "data_offsets": [0, end]}});
        safetensors_bytes(&header, 0, &[0; 8])
    };
    for (bytes, cause) in [
        (lfs.to_vec(), "Git LFS pointer"),
        (Vec::new(), "empty"),
        (b"<!DOCTYPE html><title>404</title>".to_vec(), "web page"),
        (b"{\"error\": \"Entry not found\"}".to_vec(), "JSON text"),
        (b"\x93NUMPY\x01\x00v\x00{'descr'".to_vec(), "NumPy"),
        (b"\x80\x02}X\x01\x00\x00\x00aK\x01s.".to_vec(), "plain pickle"),
        ([&(1u64 << 32).to_le_bytes()[..], b"{}"].concat(), "limit of 100 MiB"),
        (entry(3, 8), "header is damaged"),
        (entry(1 << 38, 1 << 40), "truncated"),
    ] {
        assert_refused(open_bytes(&bytes), &["given", cause]);
    }
    assert_refused(TensorFile::open(&std::env::temp_dir()), &["folder"]);
}

#[test]
fn written_files_are_narrow_only_where_nothing_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/out.safetensors");
    let (narrow, wide) = (tensor(&[2], &[1, -2]), tensor(&[1, 1], &[257]));
    write_safetensors(&path, &[("n".into(), &narrow), ("w".into(), &wide)], &[("k", "v")]).unwrap();
    let bytes = std::fs::read(&path).unwrap();
    let file = ::safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(file.tensor("n").unwrap().data(), [0x80, 0x3f, 0x00, 0xc0]);
    assert_eq!(file.tensor("w").unwrap().data(), 257f32.to_le_bytes());
    assert_eq!(TensorFile::open(&path).unwrap().metadata("k"), Some("v"));
}

#[test]
fn a_file_that_shrinks_while_open_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.safetensors");
    write_safetensors(&path, &[("x".into(), &Tensor::zeros([100]))], &[]).unwrap();
    let file = TensorFile::open(&path).unwrap();
    std::fs::write(&path, "").unwrap();
    assert_refused(file.read("x"), &["x.safetensors", "shorter"]);
}

#[test]
fn a_non_finite_value_is_located() {
    let mut input = Tensor::zeros([2, 3]);
    ensure_finite(&input, "the input").unwrap();
    input.data_mut()[3..5].copy_from_slice(&[f32::NAN, f32::INFINITY]);
    assert_refused(ensure_finite(&input, "the input"), &["the input holds NaN at [1, 0]", ": 2"]);
}
