//! What becomes of the keys in a user's case that its reader does not take.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use crate::hardware::Matmul;
use crate::names;

enum Unread {
    /// The key would change the result, so it may only state its default, in one of these spellings.
    NotModelled(&'static [&'static str]),
    /// The key is another name for one of ours, and may only repeat that key's value.
    Synonym(&'static str),
    /// The key changes nothing for an operation that does not read it.
    NoEffect,
}
use Unread::{NoEffect, NotModelled, Synonym};

const DRAM: &[&str] = &["dram", "DRAM_MEMORY_CONFIG", "ttnn.DRAM_MEMORY_CONFIG"];
const BF16: &[&str] = &["bf16", "bfloat16", "ttnn.bfloat16"];

/// A row applies only to a case that does not read the key, so a key that becomes modelled needs no
/// more than a field in that case.
const KEYS: &[(&[&str], Unread)] = &[
    (&["memory", "memory_config", "out_memory"], NotModelled(DRAM)),
    (&["a_shard", "core_grid", "program_config", "compute_kernel_config"], NotModelled(&[])),
    (&["output_tile", "sliding_window_size", "attn_mask"], NotModelled(&[])),
    (&["fused_activation", "activation"], NotModelled(&["none"])),
    (
        &["math_approx_mode", "exp_approx_mode", "fast_and_approximate_mode"],
        NotModelled(&["false"]),
    ),
    (&["is_causal", "causal", "transpose_a", "transpose_b"], NotModelled(&["false"])),
    (&["dst_full_sync_en", "untilize_out"], NotModelled(&["false"])),
    (&["a_dtype", "w_dtype", "out_dtype", "q_dtype", "kv_dtype"], NotModelled(BF16)),
    (&["dtype", "output_dtype"], Synonym("out_dtype")),
    (&["in0_dtype", "input_dtype", "activation_dtype"], Synonym("a_dtype")),
    (&["in1_dtype", "weight_dtype", "b_dtype"], Synonym("w_dtype")),
    (&["math_fidelity"], Synonym("fidelity")),
    (&["fp32_dest_acc_en"], Synonym("fp32_acc")),
    (&["grid", "compute_with_storage_grid_size"], Synonym("device_grid")),
    (&["batch_size"], Synonym("batch")),
    (&["has_bias"], Synonym("bias")),
    (&["epsilon"], Synonym("eps")),
    (&["q_chunk_size"], Synonym("q_chunk")),
    (&["k_chunk_size"], Synonym("k_chunk")),
    (&["fidelity", "fp32_acc", "packer_l1_acc", "config", "bias", "eps"], NoEffect),
];

/// A matmul case reads these keys, but does not write them while they have their defaults.
const OMITTED_AT_DEFAULT: [&str; 8] = [
    "broadcast",
    "math_approx_mode",
    "fused_activation",
    "memory",
    "a_shard",
    "w_shard",
    "l1_taken",
    "dram_banks",
];

/// Reads a matmul case, and returns it with the keys that only label it.
pub fn read_matmul(json: &Value) -> Result<(Matmul, Map<String, Value>)> {
    let case = Matmul::from_json(json)?;
    Ok((case, labels(json, &of_matmul(&case))?))
}

/// Every key that a matmul case reads, with its value.
pub fn of_matmul(case: &Matmul) -> Map<String, Value> {
    let mut keys = crate::record::fields(case);
    for key in OMITTED_AT_DEFAULT {
        keys.entry(key).or_insert(Value::Null);
    }
    keys.insert("batch".into(), case.batch.into());
    keys.insert("family".into(), case.config.family().name().into());
    keys
}

/// The keys of `stated` that are not among those `read`. One that would change the result is an
/// error, and one that looks misspelt gets a warning.
pub fn labels(stated: &Value, read: &Map<String, Value>) -> Result<Map<String, Value>> {
    let mut labels = stated.as_object().cloned().unwrap_or_default();
    labels.retain(|key, _| !read.contains_key(key));
    for (key, value) in labels.iter().filter(|(_, value)| !value.is_null()) {
        match KEYS.iter().find(|(keys, _)| keys.iter().any(|known| names::same(known, key))) {
            Some((_, NotModelled(defaults))) if is_default(value, defaults) => {}
            Some((_, Synonym(ours))) if read.get(*ours) == Some(value) => {}
            Some((_, Synonym(ours)))
                if is_default(value, BF16) && read.get(*ours).is_none_or(|own| own == "bf16") => {}
            Some((_, Synonym(ours))) if read.contains_key(*ours) => {
                bail!("`{key}` is {value}, but this case takes that from `{ours}`; state it there")
            }
            Some((_, NoEffect)) if !read.keys().any(|known| names::same(known, key)) => {
                warn_once(format!("`{key}` has no effect on an operation that it is given to"));
            }
            Some((_, NotModelled(_) | Synonym(_))) => {
                bail!("`{key}` is {value}, which is not modelled and would change the result")
            }
            _ => warn_of_near_miss(key, read),
        }
    }
    Ok(labels)
}

fn is_default(value: &Value, spellings: &[&str]) -> bool {
    match value {
        Value::Object(parts) => parts.values().all(|part| is_default(part, spellings)),
        Value::String(text) => spellings.iter().any(|spelling| names::same(spelling, text)),
        other => spellings.contains(&other.to_string().as_str()),
    }
}

fn warn_of_near_miss(key: &str, read: &Map<String, Value>) {
    let bare = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let listed = KEYS.iter().flat_map(|(keys, _)| keys.iter().copied());
    let near = read.keys().map(String::as_str).chain(listed).filter_map(|known| {
        let (key, bare_known) = (bare(key), bare(known));
        // A name may be one edit off for each five letters, and a long one no more than two.
        let allowed = ((key.len().max(bare_known.len()) + 1) / 5).min(2);
        let edits = strsim::damerau_levenshtein(&key, &bare_known);
        (edits <= allowed).then_some((edits, known))
    });
    if let Some((_, meant)) = near.min_by_key(|&(edits, _)| edits) {
        warn_once(format!("the key {key:?} is taken as a label; did you mean `{meant}`?"));
    }
}

/// A file tends to repeat its mistake in every case.
pub fn warn_once(warning: String) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().is_ok_and(|mut given| given.insert(warning.clone())) {
        log::warn!("{warning}");
    }
}
