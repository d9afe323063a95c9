//! Pickles that torch would never write: they ask for code, or for too much.

use crate::{archive_of, assert_refused, open_bytes, tensor};

fn integer(value: i64) -> Vec<u8> {
    [b"\x8a\x08", &value.to_le_bytes()[..]].concat()
}

fn tuple(values: &[i64]) -> Vec<u8> {
    [b"(".to_vec(), values.iter().copied().flat_map(integer).collect(), b"t".to_vec()].concat()
}

/// The instructions that push a view of the archive's storage.
fn view(offset: i64, shape: &[i64], strides: &[i64]) -> Vec<u8> {
    let call = b"ctorch._utils\n_rebuild_tensor_v2\n(";
    let storage = b"(\x8c\x07storagectorch\nFloatStorage\n\x8c\x010\x8c\x03cpuK\x18tQ";
    [call, &storage[..], &integer(offset), &tuple(shape), &tuple(strides), b"\x89}tR"].concat()
}

fn read(instructions: &[u8]) -> anyhow::Result<gr00t_bench::tensor::Tensor> {
    open_bytes(&archive_of(&[b"\x80\x02", instructions, b"."].concat()))?.read("tensor")
}

#[test]
fn a_pickle_that_asks_for_code_is_refused_and_runs_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("ran");
    let command = format!("touch {}", marker.display());
    let argument = [b"X", &(command.len() as u32).to_le_bytes()[..], command.as_bytes()].concat();
    for (function, name) in [
        (&b"cos\nsystem\n"[..], "os.system"),
        (b"\x8c\x08builtins\x8c\x04eval\x93", "builtins.eval"),
        (b"ctorch.storage\n_load_from_bytes\n", "_load_from_bytes"),
        (b"ctorch\nload\n", "torch.load"),
        (b"(ios\nsystem\n", "instruction 0x69"),
        (b"\x82\x01", "instruction 0x82"),
    ] {
        let call = [function, &argument, b"\x85R"].concat();
        assert_refused(read(&call), &["given", "refused", name]);
        assert_refused(open_bytes(&[b"\x80\x02", &call[..], b"."].concat()), &["refused", name]);
    }
    assert!(!marker.exists());
}

#[test]
fn a_view_must_stay_inside_its_storage() {
    assert_eq!(read(&view(20, &[2, 2], &[1, 2])).unwrap(), tensor(&[2, 2], &[20, 22, 21, 23]));
    for (instructions, cause) in [
        (view(21, &[2, 2], &[1, 2]), "past the end"),
        (view(0, &[25], &[1]), "past the end"),
        (view(0, &[1 << 30], &[1]), "past the end"),
        (view(i64::MAX, &[1], &[1]), "past the end"),
        (view(0, &[4], &[i64::MAX]), "limit"),
        (view(0, &[2], &[-1]), "negative"),
        (view(0, &[2, 2], &[1]), "differ in length"),
    ] {
        assert_refused(read(&instructions), &["given", cause]);
    }
}

#[test]
fn limits_are_refused_before_memory_is_taken() {
    let nested = [view(0, &[1], &[1]), vec![0x85; 200_000]].concat();
    let cyclic = b"]q\x00h\x00a".to_vec();
    // Each level holds the one below twice, so thirty levels unfold to a billion objects.
    let doubling = |leaf: &[u8]| [leaf, &b"q\x00h\x00\x86".repeat(30)].concat();
    let long_key = [b"}X\x00\x10\x00\x00", &[b'k'; 4096][..], b"Ns"].concat();
    for (instructions, cause) in [
        (view(0, &[1 << 20, 1 << 20], &[0, 0]), "limit of 1073741824 values"),
        (view(0, &[1 << 40, 1 << 40, 0], &[0, 0, 0]), "limit of 1073741824 values"),
        (view(0, &[1; 17], &[1; 17]), "limit of 16 dimensions"),
        (nested, "nested deeper than the limit of 32"),
        (cyclic, "nested deeper than the limit of 32"),
        (doubling(b"N"), "limit of 4194304 objects"),
        (doubling(&view(0, &[1], &[1])), "limit of 200000 tensors"),
        (long_key, "limit of 1024 bytes"),
        (b"X\xff\xff\xff\xffshort".to_vec(), "truncated"),
    ] {
        assert_refused(read(&instructions), &["given", cause]);
    }
}
