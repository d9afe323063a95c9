//! Checkpoints on disk: one file or shards, whole or not.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use gr00t_bench::tensor::files::{Checkpoint, write_safetensors};
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::{assert_refused, fixture, tensor};

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const INDEX: &str = "model.safetensors.index.json";

/// Layer N's weight is the single value N times `scale`.
fn write_layers(path: &Path, layers: &[i32], scale: i32) {
    let weights: Vec<_> = layers.iter().map(|layer| tensor(&[1, 1], &[layer * scale])).collect();
    let names = layers.iter().map(|layer| format!("layers.{layer}.weight"));
    write_safetensors(path, &names.zip(&weights).collect::<Vec<_>>(), &[]).unwrap();
}

fn sharded() -> TempDir {
    let folder = tempdir().unwrap();
    write_layers(&folder.path().join(SHARDS[0]), &[1, 2], 1);
    write_layers(&folder.path().join(SHARDS[1]), &[10], 1);
    let index = json!({"weight_map": {
        "layers.1.weight": SHARDS[0], "layers.10.weight": SHARDS[1], "layers.2.weight": SHARDS[0],
    }});
    fs::write(folder.path().join(INDEX), format!("\u{feff}{index}\r\n")).unwrap();
    folder
}

fn open(path: impl AsRef<Path>) -> anyhow::Result<Checkpoint> {
    Checkpoint::open(path.as_ref().to_str().unwrap())
}

#[test]
fn every_layout_gives_the_same_weights_and_fingerprint() {
    let (indexed, unindexed, single, cache) =
        (sharded(), sharded(), tempdir().unwrap(), tempdir().unwrap());
    fs::remove_file(unindexed.path().join(INDEX)).unwrap();
    fs::write(unindexed.path().join(format!("._{}", SHARDS[0])), "left by macOS").unwrap();
    let one_file = single.path().join("größe.safetensors");
    write_layers(&one_file, &[1, 2, 10], 1);
    let snapshot = cache.path().join("snapshots/abc");
    fs::create_dir_all(&snapshot).unwrap();
    fs::create_dir(cache.path().join("refs")).unwrap();
    fs::write(cache.path().join("refs/main"), "abc").unwrap();
    for (blob, name) in [INDEX, SHARDS[0], SHARDS[1]].iter().enumerate() {
        fs::copy(indexed.path().join(name), cache.path().join(blob.to_string())).unwrap();
        symlink(format!("../../{blob}"), snapshot.join(name)).unwrap();
    }

    let fingerprint = open(&one_file).unwrap().fingerprint();
    let folders = [&indexed, &unindexed, &single, &cache].map(|folder| folder.path().to_owned());
    for source in folders.iter().chain([&snapshot, &snapshot.join(INDEX), &one_file]) {
        let checkpoint = open(source).unwrap();
        let names = checkpoint.matching("layers.*.weight").unwrap();
        let values: Vec<f32> =
            names.iter().map(|name| checkpoint.read(name).unwrap().data()[0]).collect();
        assert_eq!(values, [1.0, 2.0, 10.0], "{source:?}");
        assert_eq!(checkpoint.fingerprint(), fingerprint, "{source:?}");
    }
    write_layers(&one_file, &[1, 2, 10], 3);
    assert_ne!(open(&one_file).unwrap().fingerprint(), fingerprint);
}

#[test]
fn a_pytorch_checkpoint_is_found_with_its_config() {
    let folder = tempdir().unwrap();
    fs::copy(fixture("nested.pt"), folder.path().join("pytorch_model.bin")).unwrap();
    fs::copy(fixture("with_object.pt"), folder.path().join("training_args.bin")).unwrap();
    assert_eq!(open(&folder).unwrap().config().unwrap(), None);
    fs::write(folder.path().join("config.json"), "{\"layers\": 2}").unwrap();
    let checkpoint = open(&folder).unwrap();
    assert_eq!(checkpoint.read("model.bias").unwrap().data(), [0.25]);
    assert_eq!(checkpoint.config().unwrap(), Some(json!({"layers": 2})));
}

#[test]
fn a_bad_shard_troubles_only_those_who_need_it() {
    let folder = sharded();
    let shard = folder.path().join(SHARDS[1]);
    let check = |cause: &str| {
        let checkpoint = open(&folder).unwrap();
        assert_eq!(checkpoint.read("layers.2.weight").unwrap().data(), [2.0]);
        assert_refused(
            checkpoint.read("layers.10.weight"),
            &[SHARDS[1], "layers.10.weight", cause],
        );
    };
    let whole = fs::read(&shard).unwrap();
    fs::write(&shard, &whole[..whole.len() - 1]).unwrap();
    check("truncated");
    fs::write(&shard, "version https://git-lfs.github.com/spec/v1\n").unwrap();
    check("Git LFS pointer");
    write_layers(&shard, &[11], 1);
    check("has no tensor");
    fs::remove_file(&shard).unwrap();
    check("is missing");
    symlink("../../blobs/gone", &shard).unwrap();
    check("link to ../../blobs/gone");
}

#[test]
fn a_folder_that_is_incomplete_or_ambiguous_says_how() {
    let folder = sharded();
    let checkpoint = open(&folder).unwrap();
    assert_refused(
        checkpoint.read("model.layers.2.weight"),
        &["no tensor", "3: \"layers.2.weight\""],
    );
    assert_refused(checkpoint.matching("*.bias"), &["no tensor \"*.bias\""]);
    assert_refused(checkpoint.matching("layers.[1"), &["not a valid pattern"]);

    let index = folder.path().join(INDEX);
    for (text, cause) in [
        ("{\"weight_map\": {\"x\": \"../x.safetensors\"}}", "not a file beside it"),
        ("{}", "no weight_map"),
        ("{\"weight_map\": {", "not valid JSON"),
    ] {
        fs::write(&index, text).unwrap();
        assert_refused(open(&folder), &[INDEX, cause]);
    }
    fs::remove_file(index).unwrap();
    fs::remove_file(folder.path().join(SHARDS[0])).unwrap();
    assert_refused(open(&folder), &[SHARDS[0], "missing"]);
    write_layers(&folder.path().join("tuned.safetensors"), &[10], 2);
    assert_refused(open(&folder), &["both", "tuned.safetensors"]);
    assert_refused(open(tempdir().unwrap()), &["no safetensors or PyTorch file"]);
}
