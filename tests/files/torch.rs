//! Files that real torch wrote.

use gr00t_bench::tensor::files::TensorFile;

use crate::{assert_refused, fixture, open_bytes, tensor};

fn open(name: &str) -> TensorFile {
    TensorFile::open(&fixture(name)).unwrap()
}

#[test]
fn a_lone_tensor_is_read_however_it_was_wrapped() {
    let expected = tensor(&[2, 3, 4], &(0..24).collect::<Vec<_>>());
    for name in ["bare.pt", "parameter.pt", "with_attribute.pt", "tuple.pt", "from_gpu.pt"] {
        let file = open(name);
        let tensors: Vec<_> = file.names().iter().map(|key| file.read(key).unwrap()).collect();
        assert_eq!(tensors, std::slice::from_ref(&expected), "{name}");
    }
}

#[test]
fn every_dtype_is_read_from_both_formats() {
    for file in ["dtypes.pt", "dtypes.safetensors"].map(open) {
        assert_eq!(file.names().len(), 14);
        for name in &file.names() {
            let expected = match name.as_bytes() {
                b"bool" => [0, 0, 1, 1],
                b"float8" => [-3, 0, 1, 96],
                [b'u', ..] => [3, 0, 1, 100],
                _ => [-3, 0, 1, 100],
            };
            assert_eq!(file.read(name).unwrap(), tensor(&[4], &expected), "{name}");
        }
    }
    assert_eq!(open("dtypes.safetensors").metadata("origin"), Some("torch"));
}

#[test]
fn strides_and_storage_offsets_are_honoured_in_every_container() {
    let expected = [
        ("transposed", tensor(&[4, 3], &[0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11])),
        ("permuted", tensor(&[2, 2, 3], &[1, 5, 9, 13, 17, 21, 2, 6, 10, 14, 18, 22])),
        ("offset", tensor(&[2, 4], &[16, 17, 18, 19, 20, 21, 22, 23])),
        ("stepped", tensor(&[2, 2, 2], &[1, 3, 9, 11, 13, 15, 21, 23])),
        ("expanded", tensor(&[3, 2], &[4, 5, 4, 5, 4, 5])),
        ("scalar", tensor(&[], &[23])),
        ("empty", tensor(&[2, 0, 4], &[])),
    ];
    for file in ["views.pt", "views_protocol4.pt", "views_legacy.pt", "views_deflated.pt"] {
        for (name, tensor) in &expected {
            assert_eq!(&open(file).read(name).unwrap(), tensor, "{name} of {file}");
        }
    }
}

#[test]
fn nested_containers_give_dotted_names_and_plain_values_are_passed_over() {
    let file = open("nested.pt");
    assert_eq!(file.names(), ["höhe.1.7", "model.bias", "model.weight"]);
    assert_eq!(file.read("model.weight").unwrap().data(), [1.5, -2.0]);
    assert_eq!(file.read("höhe.1.7").unwrap().data(), [7.0]);
    assert_refused(file.read("weight"), &["nested.pt", "no tensor \"weight\"", "model.weight"]);
}

#[test]
fn saved_objects_are_refused_by_name() {
    for (file, asked) in
        [("whole_module.pt", "torch.nn.modules.linear.Linear"), ("with_object.pt", "Namespace")]
    {
        assert_refused(TensorFile::open(&fixture(file)), &[file, "refused", asked, "state_dict"]);
    }
}

#[test]
fn a_file_cut_at_any_length_is_called_truncated() {
    for name in ["bare.pt", "views_legacy.pt", "dtypes.safetensors"] {
        let bytes = std::fs::read(fixture(name)).unwrap();
        for length in 1..bytes.len() {
            assert_refused(open_bytes(&bytes[..length]), &["given", "truncated"]);
        }
    }
}

#[test]
fn the_format_is_known_by_content_not_by_name() {
    let folder = tempfile::tempdir().unwrap();
    for (real, name) in [("dtypes.pt", "model.safetensors"), ("dtypes.safetensors", "模型 1.pt")]
    {
        let path = folder.path().join(name);
        std::fs::copy(fixture(real), &path).unwrap();
        let read = TensorFile::open(&path).unwrap().read("int8").unwrap();
        assert_eq!(read.data(), [-3.0, 0.0, 1.0, 100.0]);
    }
}
