//! What becomes of the keys in a user's case that its reader does not take.

mod signatures;

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use crate::hardware::Matmul;
use crate::names;
use crate::ops::Call;

enum Unread {
    /// The key would change the result, so it may only state its default, in one of these spellings.
    NotModelled(&'static [&'static str]),
    /// The key is another name for one of ours. It may repeat that key's value, or its default.
    Synonym(&'static str, &'static [&'static str]),
    /// The key changes nothing for an operation that does not read it.
    NoEffect,
}
use Unread::{NoEffect, NotModelled, Synonym};

const DRAM: &[&str] = &["dram", "DRAM_MEMORY_CONFIG", "ttnn.DRAM_MEMORY_CONFIG"];
const BF16: &[&str] = &["bf16", "bfloat16", "ttnn.bfloat16"];

/// Keys that are wrong for any operation that does not read them, whatever ttnn calls them.
const KEYS: &[(&[&str], Unread)] = &[
    (&["memory", "memory_config", "out_memory"], Synonym("out_memory", DRAM)),
    (&["a_shard", "core_grid", "program_config", "config"], NotModelled(&[])),
    (&["compute_kernel_config", "sliding_window_size", "attn_mask"], NotModelled(&[])),
    (&["fused_activation", "activation"], NotModelled(&["none"])),
    (&["math_approx_mode", "exp_approx_mode", "dst_full_sync_en"], NotModelled(&["false"])),
    (&["is_causal", "causal", "transpose_a", "transpose_b"], NotModelled(&["false"])),
    (&["fast_and_approximate_mode", "untilize_out", "bias", "residual"], NotModelled(&["false"])),
    (&["l1_taken"], NotModelled(&["0"])),
    (&["a_dtype", "w_dtype", "out_dtype", "q_dtype", "kv_dtype", "x_dtype"], NotModelled(BF16)),
    (&["bias_dtype", "mask_dtype"], NotModelled(BF16)),
    (&["k_dtype", "v_dtype"], Synonym("kv_dtype", BF16)),
    (&["dtype", "output_dtype"], Synonym("out_dtype", BF16)),
    (&["in0_dtype", "input_dtype", "activation_dtype"], Synonym("a_dtype", BF16)),
    (&["in1_dtype", "weight_dtype", "b_dtype"], Synonym("w_dtype", BF16)),
    (&["math_fidelity"], Synonym("fidelity", &[])),
    (&["fp32_dest_acc_en"], Synonym("fp32_acc", &[])),
    (&["grid", "compute_with_storage_grid_size"], Synonym("device_grid", &[])),
    (&["batch_size"], Synonym("batch", &[])),
    (&["has_bias"], Synonym("bias", &[])),
    (&["epsilon"], Synonym("eps", &[])),
    (&["q_chunk_size"], Synonym("q_chunk", &[])),
    (&["k_chunk_size"], Synonym("k_chunk", &[])),
    (&["fidelity", "fp32_acc", "packer_l1_acc", "eps"], NoEffect),
];

/// A matmul case reads these keys, but does not write them while they have their defaults.
const OMITTED_AT_DEFAULT: &str =
    "broadcast math_approx_mode fused_activation memory a_shard w_shard l1_taken dram_banks";

/// Every key that a matmul case reads, with its value.
pub fn of_matmul(case: &Matmul) -> Map<String, Value> {
    let mut keys = crate::record::fields(case);
    for key in OMITTED_AT_DEFAULT.split(' ') {
        keys.entry(key).or_insert(Value::Null);
    }
    keys.insert("batch".into(), case.batch.into());
    keys.insert("family".into(), case.config.family().name().into());
    keys
}

/// Judges the keys of one file's cases. A file tends to repeat its mistake in every case, so each
/// warning is given once.
#[derive(Default)]
pub struct KeyCheck {
    warned: RefCell<BTreeSet<String>>,
}

impl KeyCheck {
    /// Reads a matmul case, and returns it with the keys that only label it.
    pub fn read_matmul(&self, json: &Value) -> Result<(Matmul, Map<String, Value>)> {
        let case = Matmul::from_json(json)?;
        Ok((case, self.labels(json, &of_matmul(&case), Some(&case.ttnn_call()))?))
    }

    /// The keys of `stated` that are not among those `read`. One that disagrees with the case's
    /// `call`, or would change the result, is an error. One that looks misspelt gets a warning.
    pub fn labels(
        &self,
        stated: &Value,
        read: &Map<String, Value>,
        call: Option<&Call>,
    ) -> Result<Map<String, Value>> {
        let own = |key: &str| match key {
            "out_memory" => read.get(key).or_else(|| read.get("memory")?.get("out")),
            _ => read.get(key),
        };
        let mut labels = stated.as_object().cloned().unwrap_or_default();
        labels.retain(|key, _| !read.contains_key(key));
        for (key, value) in labels.iter().filter(|(_, value)| !value.is_null()) {
            let row =
                KEYS.iter().find(|(keys, _)| keys.iter().any(|known| names::same(known, key)));
            let in_call = call.and_then(|call| signatures::value_in(call, key));
            match (row.map(|(_, unread)| unread), in_call) {
                (_, Some(python)) if signatures::agree(value, &python) => {}
                (Some(Synonym(ours, _)), _) if own(ours) == Some(value) => {}
                (Some(Synonym(ours, defaults)), _)
                    if own(ours).into_iter().chain([value]).all(|v| is_default(v, defaults)) => {}
                (Some(Synonym(ours, _)), _) if read.contains_key(*ours) => bail!(
                    "`{key}` is {value}, but this case takes that from `{ours}`; state it there"
                ),
                (_, Some(python)) => bail!(
                    "`{key}` is {value}, which is not modelled: the case's other keys and its \
                     inputs give ttnn {key}={python}"
                ),
                (Some(NotModelled(defaults)), _) if is_default(value, defaults) => {}
                // It differs from a key that the case reads only in its letter case.
                _ if read.keys().any(|known| names::same(known, key)) => self.near_miss(key, read),
                (Some(NoEffect), _) => {
                    self.warn(format!("`{key}` has no effect on an operation that it is given to"));
                }
                (Some(_), _) => {
                    bail!("`{key}` is {value}, which is not modelled and would change the result")
                }
                (None, _) => self.near_miss(key, read),
            }
        }
        Ok(labels)
    }

    fn near_miss(&self, key: &str, read: &Map<String, Value>) {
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
            self.warn(format!("the key {key:?} is taken as a label; did you mean `{meant}`?"));
        }
    }

    pub fn warn(&self, warning: String) {
        if self.warned.borrow_mut().insert(warning.clone()) {
            log::warn!("{warning}");
        }
    }
}

fn is_default(value: &Value, spellings: &[&str]) -> bool {
    match value {
        Value::Object(parts) => parts.values().all(|part| is_default(part, spellings)),
        Value::String(text) => spellings.iter().any(|spelling| names::same(spelling, text)),
        other => spellings.contains(&other.to_string().as_str()),
    }
}
